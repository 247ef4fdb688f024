"""Scatters and message passing on PyTorch's own tensors, with gradients."""

from ctensor import _names
from ctensor.torch._propagate import propagate
from ctensor.torch._scatter import scatter, scatter_softmax

__all__ = ["propagate", "scatter", "scatter_softmax"]

_names.publish(globals())
