"""Scatters, message passing and grids on PyTorch tensors, with gradients.

`ctensor` itself has no gradients. The functions here take and return PyTorch tensors, and work
with autograd. They include every function of torch_scatter, so `import ctensor.torch as
torch_scatter` ports a program. The examples assume `import ctensor.torch as ctt`.
"""

from ctensor import _names
from ctensor.torch._composite import (
    scatter_log_softmax,
    scatter_logsumexp,
    scatter_softmax,
    scatter_std,
)
from ctensor.torch._grids import deposit, interpolate
from ctensor.torch._propagate import propagate, take_dot
from ctensor.torch._scatter import (
    scatter,
    scatter_add,
    scatter_max,
    scatter_mean,
    scatter_min,
    scatter_mul,
    scatter_sum,
)
from ctensor.torch._segments import (
    gather_coo,
    gather_csr,
    segment_add_coo,
    segment_add_csr,
    segment_coo,
    segment_csr,
    segment_max_coo,
    segment_max_csr,
    segment_mean_coo,
    segment_mean_csr,
    segment_min_coo,
    segment_min_csr,
    segment_sum_coo,
    segment_sum_csr,
)

__all__ = [
    "deposit",
    "gather_coo",
    "gather_csr",
    "interpolate",
    "propagate",
    "scatter",
    "scatter_add",
    "scatter_log_softmax",
    "scatter_logsumexp",
    "scatter_max",
    "scatter_mean",
    "scatter_min",
    "scatter_mul",
    "scatter_softmax",
    "scatter_std",
    "scatter_sum",
    "segment_add_coo",
    "segment_add_csr",
    "segment_coo",
    "segment_csr",
    "segment_max_coo",
    "segment_max_csr",
    "segment_mean_coo",
    "segment_mean_csr",
    "segment_min_coo",
    "segment_min_csr",
    "segment_sum_coo",
    "segment_sum_csr",
    "take_dot",
]

_names.publish(globals())
