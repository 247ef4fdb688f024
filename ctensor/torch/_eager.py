"""A fast path for the commonest calls, with the bits of the operators `sum` and `gather`.

On a thousand rows, the general path spends three times as long in Python as in its kernels.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch

from ctensor._array.convert import as_tensor, assign
from ctensor._array.tensor import host
from ctensor._indexed.aggregate import aggregate
from ctensor._indexed.bounds import STRICT
from ctensor._indexed.gather import gather
from ctensor._indexed.request import implied_size
from ctensor._indexed.scatter import scatter_into
from ctensor.torch._bridge import as_array, extent
from ctensor.torch._groups import group_gather
from ctensor.torch._operator import are_plain

FEW_ELEMENTS = 1 << 16  # one thread clears so many
MOST_ELEMENTS = 1 << 24  # of a result. A larger one gains nothing, and may not fit in memory.


def eager_sum(src: Any, index: Any, dim: Any, size: Any, mean: bool) -> torch.Tensor | None:
    """Sums or means of plain floats by a vector of int64 or int32. None for other arguments."""
    if torch.compiler.is_dynamo_compiling() or type(index) is not torch.Tensor:
        return None
    if not (isinstance(src, torch.Tensor) and are_plain(src, index)):
        return None
    shape = list(src.shape)
    if not (
        src.dtype in (torch.float32, torch.float64)
        and index.dtype in (torch.int64, torch.int32)
        and type(dim) is int
        and -len(shape) <= dim < len(shape)
        and index.shape == (shape[dim],)
        and shape[dim]
    ):
        return None
    labels = index.numpy().copy()  # the caller may change it before the backward pass
    shape[dim] = size = implied_size(as_tensor(labels)) if size is None else size
    if type(size) is not int or not 0 < math.prod(shape) <= MOST_ELEMENTS:
        return None
    dim %= len(shape)
    sums = apply(src, (labels, dim, shape))
    if not mean:
        return sums
    counts = np.maximum(host(aggregate(labels, 1, "count", size=size)), 1)
    return sums / torch.from_numpy(counts.reshape(size, *[1] * (len(shape) - dim - 1)))


class Sum(torch.autograd.Function):
    @staticmethod
    @np.errstate(all="ignore")
    def forward(ctx: Any, src: torch.Tensor, how: tuple[Any, int, list[int]]) -> torch.Tensor:
        labels, dim, shape = how
        ctx.how = labels, dim, src.shape
        result = src.new_empty(shape)
        sums = as_array(result)
        if sums.size > FEW_ELEMENTS:
            assign(as_tensor(sums), 0)
        else:
            sums.fill(0)
        scatter_into(sums, labels, src.numpy(), axis=dim, mode=STRICT)  # type: ignore[arg-type]
        return result

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        labels, dim, shape = ctx.how
        if (
            torch.compiler.is_dynamo_compiling()
            or torch.is_grad_enabled()
            or not are_plain(gradient)
        ):
            index, like = torch.from_numpy(labels), extent(shape[dim], gradient)
            return group_gather(gradient, index, like, dim, "labels"), None
        result = gradient.new_empty(shape)
        gather(gradient.numpy(), (labels,), dim, dim, out=result.numpy())
        return result, None


apply = super(torch.autograd.Function, Sum).apply  # `are_plain` has ruled out any transform
