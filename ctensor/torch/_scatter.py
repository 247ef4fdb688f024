"""torch_scatter's `scatter` and its named forms, and the steps that its other functions share."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np
import torch

from ctensor._array.tensor import host
from ctensor._indexed.bounds import NegativeLabelError
from ctensor._indexed.plan import Plan
from ctensor._indexed.request import parse
from ctensor.torch._bridge import (
    cast,
    computed_as,
    differ,
    drop_where_hint,
    extent,
    is_inexact,
    negative_index_error,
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
    """Combine the values of `src` that have the same `index`, into one bin for each index.

    src: the values, in a PyTorch tensor.
    index: for each position along `dim`, the number of its bin, from 0. A `ctensor.Plan` of such
        a vector also works. An index with more axes lines up with the first axes of `src`, and
        broadcasts.
    dim: the axis of `src` that is grouped. The default is the last, so pass 0 to combine rows.
    out: a tensor whose values are combined with the result, in place. "mean" divides them by the
        count too. If the call raises an error, `out` is unchanged.
    dim_size: the number of bins, unless there is an `out`. By default, the largest index plus 1.
    reduce: "sum" (or "add"), "mean", "min", "max" or "mul". An empty bin gives 0, or 1 for "mul".
        If several values tie for a minimum or maximum, the first gets the whole gradient.

    >>> src = torch.tensor([1.0, 2.0, 4.0], requires_grad=True)
    >>> means = ctt.scatter(src, torch.tensor([0, 0, 2]), reduce="mean")
    >>> means.tolist()
    [1.5, 0.0, 4.0]
    >>> means.sum().backward()
    >>> src.grad.tolist()
    [0.5, 0.5, 1.0]
    """
    if reduce in ("sum", "add", "mean") and out is None:
        found = eager_sum(src, index, dim, dim_size, reduce == "mean")
        if found is not None:
            return found
    return scattered(src, group(src, index, dim, out, dim_size), reduce, out)


def scatter_sum(
    src: torch.Tensor, index: Index, dim: int = -1, out: Out = None, dim_size: int | None = None
) -> torch.Tensor:
    """Sum the values that have the same `index`. The arguments are those of `scatter`.

    >>> ctt.scatter_sum(torch.tensor([1.0, 2.0, 4.0]), torch.tensor([0, 0, 2]))
    tensor([3., 0., 4.])
    """
    return scatter(src, index, dim, out, dim_size, "sum")


def scatter_add(
    src: torch.Tensor, index: Index, dim: int = -1, out: Out = None, dim_size: int | None = None
) -> torch.Tensor:
    """Sum the values that have the same `index`. This is another name for `scatter_sum`.

    >>> ctt.scatter_add(torch.tensor([1.0, 2.0, 4.0]), torch.tensor([0, 0, 2]))
    tensor([3., 0., 4.])
    """
    return scatter(src, index, dim, out, dim_size, "sum")


def scatter_mul(
    src: torch.Tensor, index: Index, dim: int = -1, out: Out = None, dim_size: int | None = None
) -> torch.Tensor:
    """Multiply the values that have the same `index`. The arguments are those of `scatter`.

    >>> ctt.scatter_mul(torch.tensor([1.0, 2.0, 4.0]), torch.tensor([0, 0, 2]))
    tensor([2., 1., 4.])
    """
    return scatter(src, index, dim, out, dim_size, "mul")


def scatter_mean(
    src: torch.Tensor, index: Index, dim: int = -1, out: Out = None, dim_size: int | None = None
) -> torch.Tensor:
    """Average the values that have the same `index`. The arguments are those of `scatter`.

    The mean of integers is an integer, rounded down.

    >>> ctt.scatter_mean(torch.tensor([1.0, 2.0, 4.0]), torch.tensor([0, 0, 2]))
    tensor([1.5000, 0.0000, 4.0000])
    """
    return scatter(src, index, dim, out, dim_size, "mean")


def scatter_min(
    src: torch.Tensor, index: Index, dim: int = -1, out: Out = None, dim_size: int | None = None
) -> Pair:
    """Find the minimum of the values that have the same `index`, and its position along `dim`.

    The arguments are those of `scatter`. If values tie, the first one counts. The position is
    `src.size(dim)` for an empty bin, and where `out` keeps its own value.

    >>> ctt.scatter_min(torch.tensor([1.0, 2.0, 4.0]), torch.tensor([0, 0, 2]))
    (tensor([1., 0., 4.]), tensor([0, 3, 2]))
    """
    found, places = located(src, group(src, index, dim, out, dim_size), "min", out)
    return deliver(found, src, out), places


def scatter_max(
    src: torch.Tensor, index: Index, dim: int = -1, out: Out = None, dim_size: int | None = None
) -> Pair:
    """Find the maximum of the values that have the same `index`, and its position along `dim`.

    The arguments are those of `scatter`. If values tie, the first one counts. The position is
    `src.size(dim)` for an empty bin, and where `out` keeps its own value.

    >>> ctt.scatter_max(torch.tensor([1.0, 2.0, 4.0]), torch.tensor([0, 0, 2]))
    (tensor([2., 0., 4.]), tensor([1, 3, 2]))
    """
    found, places = located(src, group(src, index, dim, out, dim_size), "max", out)
    return deliver(found, src, out), places


def group(
    src: torch.Tensor, index: Index, dim: int, out: Out, dim_size: int | None, form: str = "labels"
) -> Groups:
    """Reads the arguments. Operators check the index's shape and values, also in a traced graph."""
    require_tensor(src, "src")
    try:
        dim = operator.index(dim)
    except TypeError:
        raise TypeError(
            f"dim must be an integer, not {type(dim).__name__}; the order is (src, index, dim)"
        ) from None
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
            raise ValueError(
                f"{index} does not match src of shape {tuple(src.shape)} at dim {dim}; it needs "
                "one label for each position along dim (pass dim=0 to combine rows)"
            )
        if dim_size is not None and differ(like.shape, (dim_size,)):
            what = "dim_size" if out is None else "the length of out"
            raise ValueError(f"{what} is {dim_size}, but must be the Plan's size, {len(like)}")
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
        raise TypeError(f"out holds {out.dtype}, but src holds {src.dtype}; use src.to(out.dtype)")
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
    try:
        checked = torch.from_numpy(host(parse(readable(index), 0, size=out.size(dim)).labels()))
    except NegativeLabelError as error:
        raise negative_index_error(error) from None
    except TypeError as error:
        drop_where_hint(error)
        raise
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
