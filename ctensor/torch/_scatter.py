"""torch_scatter's `scatter` and `scatter_softmax`."""

from __future__ import annotations

import math
import operator
from typing import Literal, TypeAlias, get_args

import numpy as np
import torch

from ctensor._array.pytorch import is_recording
from ctensor._indexed.access import as_index
from ctensor._indexed.bounds import require_room
from ctensor._indexed.plan import Plan
from ctensor._indexed.request import parse
from ctensor.torch._bridge import (
    computed_as,
    ours,
    require_tensor,
    untraced,
)
from ctensor.torch._extremes import Extreme, extremes
from ctensor.torch._groups import Groups, Product, Softmax, Sum, mean_of

Reduce: TypeAlias = Literal["sum", "add", "mean", "min", "max", "mul"]


@untraced
def scatter(
    src: torch.Tensor,
    index: torch.Tensor | Plan,
    dim: int = -1,
    out: torch.Tensor | None = None,
    dim_size: int | None = None,
    reduce: Reduce = "sum",
) -> torch.Tensor:
    """Reduce the elements of `src` that `index` sends to the same place along `dim`.

    index: a vector along `dim`, or its Plan. With more axes, it lines up with the first axes of
        `src`, and broadcasts.
    out: if given, it is combined with the result in place, and returned. "mean" divides its
        contents too by the count. A refused call leaves it unchanged.
    dim_size: the extent of the result along `dim`, unless there is an `out`. By default, one more
        than the largest index.
    reduce: "sum" (or "add"), "mean", "min", "max" or "mul". An empty bin gives 0, or 1 for "mul".
        Of equal extremes, the first gets the gradient.
    """
    dim = read_dim(src, dim)
    require_reduce(reduce, src.dtype)
    if out is not None:
        dim_size = size_of_out(out, src, dim)
    members, groups, shape = group(src.to(computed_as(src.dtype, reduce)), index, dim, dim_size)

    def fold(members: torch.Tensor, before: torch.Tensor | None = None) -> torch.Tensor:
        if reduce == "min" or reduce == "max":
            found = extremes(members, groups, reduce)
        else:
            found = (Product if reduce == "mul" else Sum).apply(members, groups)
        return (
            found
            if before is None
            else combined(before.reshape(found.shape), found, groups, reduce)
        )

    terms = [members] if out is None else [members, out.to(members.dtype)]
    result = mean_of(fold, terms, groups.counts(members.ndim)) if reduce == "mean" else fold(*terms)
    return result.view(shape).to(src.dtype) if out is None else out.copy_(result.reshape(shape))


@untraced
def scatter_softmax(
    src: torch.Tensor, index: torch.Tensor | Plan, dim: int = -1, dim_size: int | None = None
) -> torch.Tensor:
    """The softmax over the elements of `src` that have the same `index` along `dim`.

    The arguments are as in `scatter`. A group of only -inf gives zeros.
    """
    dim = read_dim(src, dim)
    if not src.is_floating_point():
        raise ValueError(f"scatter_softmax needs floating-point values, not {src.dtype}")
    scores, groups, _ = group(src.to(computed_as(src.dtype)), index, dim, dim_size)
    return Softmax.apply(scores, groups).view(src.shape).to(src.dtype)


def read_dim(src: torch.Tensor, dim: int) -> int:
    require_tensor(src, "src")
    return np.lib.array_utils.normalize_axis_index(operator.index(dim), src.ndim, "dim")


def require_reduce(reduce: str, dtype: torch.dtype) -> None:
    if reduce not in get_args(Reduce):
        expected = ", ".join(get_args(Reduce))
        raise ValueError(f"unknown reduce {reduce!r}; expected one of {expected}")
    if (reduce in get_args(Extreme) and dtype.is_complex) or (reduce, dtype) == (
        "mean",
        torch.bool,
    ):
        raise TypeError(f"{reduce} is not defined for {dtype}")


def require_same_device(plan: Plan, values: torch.Tensor) -> None:
    if plan.device != (device := ours(values.new_empty(0, dtype=torch.uint8)).device):
        raise ValueError(f"the Plan is on {plan.device}, but the values are on {device}; use to()")


def size_of_out(out: torch.Tensor, src: torch.Tensor, dim: int) -> int:
    require_tensor(out, "out", src.device)
    if out.dtype != src.dtype:
        raise TypeError(f"out holds {out.dtype}, but src holds {src.dtype}")
    if out.ndim != src.ndim or any(out.size(d) != src.size(d) for d in range(out.ndim) if d != dim):
        raise ValueError(
            f"out has shape {tuple(out.shape)}, which must equal that of src, {tuple(src.shape)}, "
            f"except along dim {dim}"
        )
    return int(out.size(dim))


def group(
    src: torch.Tensor, index: torch.Tensor | Plan, dim: int, dim_size: int | None
) -> tuple[torch.Tensor, Groups, tuple[int, ...]]:
    """`src` with its members along one axis, their groups, and the shape of one value a group."""
    before, after = src.shape[:dim], src.shape[dim + 1 :]
    if isinstance(index, Plan):
        if index.shape != (src.size(dim),) or not isinstance(index.size, int):
            raise ValueError(f"{index} does not match src of shape {tuple(src.shape)} at dim {dim}")
        require_same_device(index, src)
        (size,) = parse(index, 0, size=dim_size).sizes
        return src, Groups(index._without_source(), size, dim), (*before, size, *after)

    spread = spread_over(index, src, dim)
    varying = [d for d in range(src.ndim) if spread.stride(d) and src.size(d) > 1]
    is_vector = set(varying) <= {dim} or src.numel() == 0
    leading = 1 + max(dim, *varying) if not is_vector else 0
    if not is_vector:
        given = spread[(..., *[0] * (src.ndim - leading))]
    elif src.numel():
        given = spread[(*[0] * dim, slice(None), *[0] * len(after))]
    else:
        given = index.expand(src.size(dim)) if index.ndim < 2 else index.new_zeros(src.size(dim))
    labels = as_index(ours(given))
    request = parse(labels, 0, size=dim_size)
    (size,) = request.sizes
    shape = (*before, size, *after)
    require_room(math.prod(shape) * src.element_size(), (size,), dim_size is None, labels.device)
    if is_vector:
        if is_recording(src):  # a copy, so that the caller may change the index meanwhile
            labels = request.labels()
        return src, Groups(labels, size, dim), shape

    # The axes along which the index varies become one, whose labels number the result's places.
    places = [
        torch.arange(extent, device=src.device).view(extent, *[1] * (leading - d - 1))
        for d, extent in enumerate(src.shape[:leading])
    ]
    indices = [labels if d == dim else ours(each) for d, each in enumerate(places)]
    labels = parse(tuple(indices), 0, size=shape[:leading]).labels()
    return src.flatten(0, leading - 1), Groups(labels, math.prod(shape[:leading]), 0), shape


def spread_over(index: torch.Tensor, src: torch.Tensor, dim: int) -> torch.Tensor:
    require_tensor(index, "index", src.device)
    lined = (*[1] * (dim if index.ndim == 1 else 0), *index.shape)
    lined += (1,) * (src.ndim - len(lined))
    if len(lined) > src.ndim or any(n not in (1, src.size(d)) for d, n in enumerate(lined)):
        raise ValueError(
            f"index of shape {tuple(index.shape)} does not broadcast to src of shape "
            f"{tuple(src.shape)} along dim {dim}"
        )
    return index.view(lined).expand(src.shape)


def combined(
    before: torch.Tensor, found: torch.Tensor, groups: Groups, reduce: Reduce
) -> torch.Tensor:
    """What `out` held, reduced together with what the members gave."""
    if reduce == "mul":
        return before.clone() * found  # the backward pass needs what `out` is about to lose
    if reduce not in get_args(Extreme):
        return before + found
    wins = (found < before if reduce == "min" else found > before) | found.isnan()
    return torch.where(wins & (groups.counts(found.ndim) > 0), found, before)
