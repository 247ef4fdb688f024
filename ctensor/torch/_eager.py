"""A fast path for the commonest calls, with the bits of the operators `sum` and `gather`.

On a thousand rows, the general path spends three times as long in Python as in its kernels.
Arguments that it cannot take, bad ones among them, give None and are left to that path.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from ctensor._array.calling.types import Array
from ctensor._array.convert import as_tensor, assign, new
from ctensor._array.tensor import host
from ctensor._core.device import CPU
from ctensor._indexed.aggregate import aggregate
from ctensor._indexed.bounds import STRICT, NegativeLabelError, require_room
from ctensor._indexed.gather import gather
from ctensor._indexed.plan import Plan
from ctensor._indexed.request import implied_size
from ctensor._indexed.scatter import scatter_into
from ctensor._indexed.types import RAISE
from ctensor.torch._bridge import extent, readable
from ctensor.torch._groups import group_gather
from ctensor.torch._internals import apply_at_one_level, are_plain


def eager_sum(src: Any, index: Any, dim: Any, size: Any, mean: bool) -> torch.Tensor | None:
    """Sums or means by a vector of labels."""
    if not (suits(src, index) and type(dim) is int):
        return None
    values, labels = readable(src), readable(index).copy()  # the caller may change the index
    if not (-values.ndim <= dim < values.ndim and labels.shape == (values.shape[dim],)):
        return None
    if size is None:
        size = implied_size(as_tensor(labels))
        require_room(size, (size,), True, CPU)
    if type(size) is not int or size < 1:
        return None
    try:
        return summed(src, values, labels, dim % values.ndim, size, mean)
    except NegativeLabelError:
        return None


def eager_segment_sum(src: Any, indptr: Any, mean: bool) -> torch.Tensor | None:
    """Sums or means between a vector of offsets that covers all the rows."""
    if not suits(src, indptr):
        return None
    offsets = readable(indptr).copy()
    if src.ndim == 0 or offsets.ndim != 1 or len(offsets) < 2 or offsets[-1] != len(src):
        return None
    try:
        plan = Plan.from_offsets(offsets)
    except ValueError:
        return None
    return summed(src, readable(src), plan, 0, len(offsets) - 1, mean)


def suits(src: Any, index: Any) -> bool:
    return (
        not torch.compiler.is_dynamo_compiling()
        and isinstance(src, torch.Tensor)
        and isinstance(index, torch.Tensor)
        and are_plain(src, index)
        and src.dtype in (torch.float32, torch.float64)
        and index.dtype in (torch.int64, torch.int32)
        and src.numel() > 0
    )


@np.errstate(all="ignore")
def summed(
    src: torch.Tensor, values: Array, index: Array | Plan, dim: int, size: int, mean: bool
) -> torch.Tensor:
    """`values` is a view of `src`."""
    shape = (*values.shape[:dim], size, *values.shape[dim + 1 :])
    byte_count = values.nbytes // values.shape[dim] * size
    require_room(byte_count, shape, False, CPU)
    is_small = byte_count < 1 << 17  # a larger table takes recycled memory, which threads clear
    table = new(shape, values.dtype, zeroed=is_small)
    if not is_small:
        assign(table, 0)
    mode: Any = RAISE if isinstance(index, Plan) else STRICT
    scatter_into(table, index, values, axis=dim, mode=mode)
    sums = torch.from_numpy(host(table))
    if src.requires_grad:
        labels = host(index._labels) if isinstance(index, Plan) else index
        sums = apply_at_one_level(Sum)(src, (sums, labels, dim))  # no transform is active
    if not mean:
        return sums
    counts = index.counts if isinstance(index, Plan) else aggregate(index, 1, "count", size=size)
    divisors = np.maximum(host(counts), 1).reshape(size, *[1] * (len(shape) - dim - 1))
    return sums.div_(torch.from_numpy(divisors))


class Sum(torch.autograd.Function):
    """Joins finished sums to `src`."""

    @staticmethod
    def forward(ctx: Any, src: torch.Tensor, how: tuple[torch.Tensor, Array, int]) -> torch.Tensor:
        sums, ctx.labels, ctx.dim = how
        return sums

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        labels, dim = ctx.labels, ctx.dim
        if (
            torch.compiler.is_dynamo_compiling()
            or torch.is_grad_enabled()
            or not are_plain(gradient)
        ):
            index, like = torch.from_numpy(labels), extent(len(labels), gradient)
            return group_gather(gradient, index, like, dim, "labels"), None
        return torch.from_numpy(host(gather(readable(gradient), (labels,), dim, dim))), None
