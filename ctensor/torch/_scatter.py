"""torch_scatter's `scatter` and its named forms, and the steps that its other functions share."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np
import torch

from ctensor._array.tensor import host
from ctensor._indexed.plan import Plan
from ctensor._indexed.request import parse
from ctensor.torch._bridge import (
    cast,
    computed_as,
    differ,
    extent,
    is_inexact,
    read_size,
    readable,
    require_tensor,
)
from ctensor.torch._complex import divided, times
from ctensor.torch._eager import eager_sum
from ctensor.torch._extremes import extremes, pick, winners
from ctensor.torch._groups import Groups, group_count, group_product, group_sum, reach
from ctensor.torch._index import resized
from ctensor.torch._internals import are_plain
from ctensor.torch._plans import tensors_of

Reduce: TypeAlias = Literal["sum", "add", "mean", "min", "max", "mul"]
Index: TypeAlias = torch.Tensor | Plan
Out: TypeAlias = torch.Tensor | None
Pair: TypeAlias = tuple[torch.Tensor, torch.Tensor]

REDUCES = ("sum", "add", "mean", "min", "max", "mul")
PLACES_PER_LABEL = 4  # with more, finding the distinct labels costs less than a pass over `out`
DIGIT_BITS = 22  # sums of up to 2^40 such digits fit in 64 bits


def scatter(
    src: torch.Tensor,
    index: Index,
    dim: int = -1,
    out: Out = None,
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
    if reduce in ("sum", "add", "mean") and out is None:
        found = eager_sum(src, index, dim, dim_size, reduce == "mean")
        if found is not None:
            return found
    return scattered(src, group(src, index, dim, out, dim_size), reduce, out)


def scatter_sum(
    src: torch.Tensor, index: Index, dim: int = -1, out: Out = None, dim_size: int | None = None
) -> torch.Tensor:
    """`scatter` with `reduce="sum"`."""
    return scatter(src, index, dim, out, dim_size, "sum")


def scatter_add(
    src: torch.Tensor, index: Index, dim: int = -1, out: Out = None, dim_size: int | None = None
) -> torch.Tensor:
    """Another name for `scatter_sum`."""
    return scatter(src, index, dim, out, dim_size, "sum")


def scatter_mul(
    src: torch.Tensor, index: Index, dim: int = -1, out: Out = None, dim_size: int | None = None
) -> torch.Tensor:
    """`scatter` with `reduce="mul"`."""
    return scatter(src, index, dim, out, dim_size, "mul")


def scatter_mean(
    src: torch.Tensor, index: Index, dim: int = -1, out: Out = None, dim_size: int | None = None
) -> torch.Tensor:
    """`scatter` with `reduce="mean"`."""
    return scatter(src, index, dim, out, dim_size, "mean")


def scatter_min(
    src: torch.Tensor, index: Index, dim: int = -1, out: Out = None, dim_size: int | None = None
) -> Pair:
    """The minima, and their first positions along `dim`, as in `scatter_max`."""
    found, places = located(src, group(src, index, dim, out, dim_size), "min", out)
    return deliver(found, src, out), places


def scatter_max(
    src: torch.Tensor, index: Index, dim: int = -1, out: Out = None, dim_size: int | None = None
) -> Pair:
    """The maxima, and their first positions along `dim`.

    The position is `src.size(dim)` for an empty bin, and where `out` keeps its own value.
    """
    found, places = located(src, group(src, index, dim, out, dim_size), "max", out)
    return deliver(found, src, out), places


def group(
    src: torch.Tensor, index: Index, dim: int, out: Out, dim_size: int | None, form: str = "labels"
) -> Groups:
    """Reads the arguments. Operators check the index's shape and values, also in a traced graph."""
    require_tensor(src, "src")
    dim = operator.index(dim)
    if not -src.ndim <= dim < src.ndim:
        raise np.exceptions.AxisError(dim, src.ndim, "dim")
    dim %= src.ndim
    if out is not None:
        dim_size = size_of_out(out, src, dim)
    elif dim_size is not None:
        dim_size = read_size(dim_size, "dim_size")
    if isinstance(index, Plan):
        labels, _, like = tensors_of(index, src)
        if (labels.ndim, like.ndim) != (1, 1) or differ(labels.shape, (src.size(dim),)):
            raise ValueError(f"{index} does not match src of shape {tuple(src.shape)} at dim {dim}")
        if dim_size is not None and differ(like.shape, (dim_size,)):
            raise ValueError(f"size {dim_size} conflicts with the Plan's own, {len(like)}")
        return Groups(labels, like, dim, "dropping")
    require_tensor(index, "index", src.device)
    if src.requires_grad and index.ndim == 1:  # the caller may change it before the backward pass
        index = index.clone()
    if dim_size is None:
        return Groups(index, reach(index, form), dim, form)
    return Groups(index, extent(dim_size, src), dim, form)


def size_of_out(out: torch.Tensor, src: torch.Tensor, dim: int) -> int:
    require_tensor(out, "out", src.device)
    if out.dtype != src.dtype:
        raise TypeError(f"out holds {out.dtype}, but src holds {src.dtype}")
    if out.ndim != src.ndim or differ(resized(out.shape, dim, 0), resized(src.shape, dim, 0)):
        raise ValueError(
            f"out has shape {tuple(out.shape)}, which must equal that of src, {tuple(src.shape)}, "
            f"except along dim {dim}"
        )
    return out.size(dim)


def require_reduce(reduce: str, dtype: torch.dtype, known: tuple[str, ...] = REDUCES) -> None:
    if reduce not in known:
        raise ValueError(f"unknown reduce {reduce!r}; expected one of {', '.join(known)}")
    if (reduce in ("min", "max") and dtype.is_complex) or (
        reduce == "mean" and dtype == torch.bool
    ):
        raise TypeError(f"{reduce} is not defined for {dtype}")


def deliver(result: torch.Tensor, src: torch.Tensor, out: Out) -> torch.Tensor:
    return cast(result, src.dtype) if out is None else out.copy_(result)


def scattered(src: torch.Tensor, groups: Groups, reduce: str, out: Out) -> torch.Tensor:
    """Of a large `out`, an eager call touches only the places that its labels name."""
    index, _, dim, form = groups
    if (
        out is None
        or torch.compiler.is_compiling()
        or form == "dropping"
        or not are_plain(src, index, out)
        or index.ndim != 1
        or len(index) * PLACES_PER_LABEL >= out.size(dim)
    ):
        return deliver(reduced(src, groups, reduce, out), src, out)
    checked = torch.from_numpy(host(parse(readable(index), 0, size=out.size(dim)).labels()))
    named, labels = checked.long().unique(return_inverse=True)
    groups = Groups(labels, extent(len(named), src), dim, form)
    found = reduced(src, groups, reduce, out.index_select(dim, named))
    return out.index_copy_(dim, named, cast(found, out.dtype))


def reduced(src: torch.Tensor, groups: Groups, reduce: str, start: Out) -> torch.Tensor:
    """Each group's members, reduced together with its value in `start`."""
    require_reduce(reduce, src.dtype)
    members = cast(src, computed_as(src.dtype))
    if reduce == "min" or reduce == "max":
        if start is None:
            return extremes(members, *groups, None, reduce)
        return located(src, groups, reduce, start)[0]
    if reduce == "mul":
        found = group_product(members, *groups)
        return found if start is None else times(found, start.clone())  # `out` is about to lose it
    if reduce == "mean":
        counts = group_count(members, *groups)
        return mean_of(lambda terms: group_sum(terms, *groups), members, start, counts)
    found = group_sum(members, *groups)
    return found if start is None else found + start


def located(src: torch.Tensor, groups: Groups, which: str, start: Out) -> Pair:
    """Each group's extreme, and its position. A value in `start` counts as the first member."""
    require_reduce(which, src.dtype)
    members, count = cast(src, computed_as(src.dtype)), src.size(groups.dim)
    places = winners(members, *groups, None, which, None)
    found = pick(members, places, groups.dim)
    if start is None:
        return found, places.clone() if found.requires_grad else places
    holds = (start <= found if which == "min" else start >= found) | start.isnan()
    holds = holds | (places == count)
    return torch.where(holds, start, found), torch.where(holds, count, places)


def mean_of(
    total: Callable[..., torch.Tensor], terms: torch.Tensor, start: Out, counts: torch.Tensor
) -> torch.Tensor:
    """`(total(terms) + start) / counts`. Integers round down, and an empty group keeps its sum."""
    counts = counts.clamp(min=1)

    def summed(part: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
        return total(part(terms)) if start is None else total(part(terms)) + part(start)

    if is_inexact(terms.dtype):
        return divided(summed(lambda x: x), counts)
    if terms.dtype.itemsize < 8:
        return summed(lambda x: x.long()) // counts
    # The sums may not fit in 64 bits, so this is a long division.
    low = (1 << DIGIT_BITS) - 1
    top = -1 if terms.dtype.is_signed else (1 << 64 - 2 * DIGIT_BITS) - 1
    rest = summed(lambda x: x.long() >> 2 * DIGIT_BITS & top)
    means = rest // counts
    for digits in (
        summed(lambda x: x.long() >> DIGIT_BITS & low),
        summed(lambda x: x.long() & low),
    ):
        rest = (rest % counts << DIGIT_BITS) + digits
        means = (means << DIGIT_BITS) + rest // counts
    return means
