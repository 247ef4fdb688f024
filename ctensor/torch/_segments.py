"""torch_scatter's reductions of consecutive members, and the gathers that undo them."""

from __future__ import annotations

import torch

from ctensor.torch._bridge import cast, computed_as, differ, extent, require_tensor
from ctensor.torch._eager import eager_segment_sum
from ctensor.torch._groups import Groups, group_gather, reach
from ctensor.torch._scatter import (
    Out,
    Pair,
    Reduce,
    deliver,
    group,
    located,
    reduced,
    scattered,
    size_of_out,
)


def segment_coo(
    src: torch.Tensor,
    index: torch.Tensor,
    out: Out = None,
    dim_size: int | None = None,
    reduce: Reduce = "sum",
) -> torch.Tensor:
    """Combine the values of `src` that have the same `index`, where the index is sorted.

    index: the bin of each value. Its axes line up with the first axes of `src`, and its last axis
        is the one that is grouped. An unsorted index gives the right result too, more slowly.
    out, dim_size, reduce: as in `scatter`.

    >>> src, index = torch.tensor([1.0, 2.0, 4.0]), torch.tensor([0, 0, 2])
    >>> ctt.segment_coo(src, index, reduce="max")
    tensor([2., 0., 4.])
    """
    return scattered(src, sorted_groups(src, index, out, dim_size), reduce, out)


def segment_sum_coo(
    src: torch.Tensor, index: torch.Tensor, out: Out = None, dim_size: int | None = None
) -> torch.Tensor:
    """Sum the values of each bin of a sorted `index`, with the arguments of `segment_coo`.

    >>> ctt.segment_sum_coo(torch.tensor([1.0, 2.0, 4.0]), torch.tensor([0, 0, 2]))
    tensor([3., 0., 4.])
    """
    return segment_coo(src, index, out, dim_size, "sum")


def segment_add_coo(
    src: torch.Tensor, index: torch.Tensor, out: Out = None, dim_size: int | None = None
) -> torch.Tensor:
    """Sum the values of each bin of a sorted `index`, exactly as `segment_sum_coo` does.

    >>> ctt.segment_add_coo(torch.tensor([1.0, 2.0, 4.0]), torch.tensor([0, 0, 2]))
    tensor([3., 0., 4.])
    """
    return segment_coo(src, index, out, dim_size, "sum")


def segment_mean_coo(
    src: torch.Tensor, index: torch.Tensor, out: Out = None, dim_size: int | None = None
) -> torch.Tensor:
    """Average the values of each bin of a sorted `index`, with the arguments of `segment_coo`.

    >>> ctt.segment_mean_coo(torch.tensor([1.0, 2.0, 4.0]), torch.tensor([0, 0, 2]))
    tensor([1.5000, 0.0000, 4.0000])
    """
    return segment_coo(src, index, out, dim_size, "mean")


def segment_min_coo(
    src: torch.Tensor, index: torch.Tensor, out: Out = None, dim_size: int | None = None
) -> Pair:
    """Find each bin's minimum and its position, as `scatter_min` does, for a sorted `index`.

    The arguments are those of `segment_coo`.

    >>> ctt.segment_min_coo(torch.tensor([1.0, 2.0, 4.0]), torch.tensor([0, 0, 2]))
    (tensor([1., 0., 4.]), tensor([0, 3, 2]))
    """
    found, places = located(src, sorted_groups(src, index, out, dim_size), "min", out)
    return deliver(found, src, out), places


def segment_max_coo(
    src: torch.Tensor, index: torch.Tensor, out: Out = None, dim_size: int | None = None
) -> Pair:
    """Find each bin's maximum and its position, as `scatter_max` does, for a sorted `index`.

    The arguments are those of `segment_coo`.

    >>> ctt.segment_max_coo(torch.tensor([1.0, 2.0, 4.0]), torch.tensor([0, 0, 2]))
    (tensor([2., 0., 4.]), tensor([1, 3, 2]))
    """
    found, places = located(src, sorted_groups(src, index, out, dim_size), "max", out)
    return deliver(found, src, out), places


def gather_coo(src: torch.Tensor, index: torch.Tensor, out: Out = None) -> torch.Tensor:
    """Give each entry of a sorted `index` the value that its bin has in `src`.

    For a vector `index`, this is `src[index]`. With more axes, it lines up as in `segment_coo`.
    If you pass `out`, the result overwrites it.

    >>> ctt.gather_coo(torch.tensor([1.0, 2.0, 4.0]), torch.tensor([0, 0, 2]))
    tensor([1., 1., 4.])
    """
    dim = last_axis(src, index, "index")
    require_length(out, src, dim, index.size(dim))
    table = cast(src, computed_as(src.dtype))
    return deliver(
        group_gather(table, index, extent(index.size(dim), src), dim, "sorted"), src, out
    )


def segment_csr(
    src: torch.Tensor, indptr: torch.Tensor, out: Out = None, reduce: Reduce = "sum"
) -> torch.Tensor:
    """Combine the values in each segment `src[indptr[k] : indptr[k + 1]]`.

    indptr: where each segment starts, and then where the last one ends. It must not decrease. Its
        axes line up with the first axes of `src`, and its last axis is the one that is grouped.
    out: a tensor that the result overwrites.
    reduce: as in `scatter`.

    >>> src, indptr = torch.tensor([1.0, 2.0, 4.0]), torch.tensor([0, 2, 2, 3])
    >>> ctt.segment_csr(src, indptr, reduce="max")
    tensor([2., 0., 4.])
    """
    if reduce in ("sum", "add", "mean") and out is None:
        found = eager_segment_sum(src, indptr, reduce == "mean")
        if found is not None:
            return found
    return deliver(reduced(src, segments(src, indptr, out), reduce, None), src, out)


def segment_sum_csr(src: torch.Tensor, indptr: torch.Tensor, out: Out = None) -> torch.Tensor:
    """Sum the values in each segment of `src`, with the arguments of `segment_csr`.

    >>> ctt.segment_sum_csr(torch.tensor([1.0, 2.0, 4.0]), torch.tensor([0, 2, 2, 3]))
    tensor([3., 0., 4.])
    """
    return segment_csr(src, indptr, out, "sum")


def segment_add_csr(src: torch.Tensor, indptr: torch.Tensor, out: Out = None) -> torch.Tensor:
    """Sum the values in each segment of `src`, exactly as `segment_sum_csr` does.

    >>> ctt.segment_add_csr(torch.tensor([1.0, 2.0, 4.0]), torch.tensor([0, 2, 2, 3]))
    tensor([3., 0., 4.])
    """
    return segment_csr(src, indptr, out, "sum")


def segment_mean_csr(src: torch.Tensor, indptr: torch.Tensor, out: Out = None) -> torch.Tensor:
    """Average the values in each segment of `src`, with the arguments of `segment_csr`.

    >>> ctt.segment_mean_csr(torch.tensor([1.0, 2.0, 4.0]), torch.tensor([0, 2, 2, 3]))
    tensor([1.5000, 0.0000, 4.0000])
    """
    return segment_csr(src, indptr, out, "mean")


def segment_min_csr(src: torch.Tensor, indptr: torch.Tensor, out: Out = None) -> Pair:
    """Find each segment's minimum and its position in `src`, as `scatter_min` does for bins.

    The arguments are those of `segment_csr`.

    >>> ctt.segment_min_csr(torch.tensor([1.0, 2.0, 4.0]), torch.tensor([0, 2, 2, 3]))
    (tensor([1., 0., 4.]), tensor([0, 3, 2]))
    """
    found, places = located(src, segments(src, indptr, out), "min", None)
    return deliver(found, src, out), places


def segment_max_csr(src: torch.Tensor, indptr: torch.Tensor, out: Out = None) -> Pair:
    """Find each segment's maximum and its position in `src`, as `scatter_max` does for bins.

    The arguments are those of `segment_csr`.

    >>> ctt.segment_max_csr(torch.tensor([1.0, 2.0, 4.0]), torch.tensor([0, 2, 2, 3]))
    (tensor([2., 0., 4.]), tensor([1, 3, 2]))
    """
    found, places = located(src, segments(src, indptr, out), "max", None)
    return deliver(found, src, out), places


def gather_csr(src: torch.Tensor, indptr: torch.Tensor, out: Out = None) -> torch.Tensor:
    """Repeat each `src[k]` over the positions from `indptr[k]` up to `indptr[k + 1]`.

    `indptr` is as in `segment_csr`. If you pass `out`, the result is written into it. A position
    outside every segment gets 0, or keeps its value in `out`.

    >>> ctt.gather_csr(torch.tensor([1.0, 2.0, 4.0]), torch.tensor([0, 2, 2, 3]))
    tensor([1., 1., 4.])
    """
    dim = last_axis(src, indptr, "indptr")
    like = reach(indptr, "offsets") if out is None else extent(size_of_out(out, src, dim), src)
    found = group_gather(cast(src, computed_as(src.dtype)), indptr, like, dim, "offsets")
    if out is not None:
        everywhere = torch.ones((), dtype=torch.bool, device=src.device).expand(src.shape)
        found = torch.where(group_gather(everywhere, indptr, like, dim, "offsets"), found, out)
    return deliver(found, src, out)


def sorted_groups(src: torch.Tensor, index: torch.Tensor, out: Out, size: int | None) -> Groups:
    return group(src, index, last_axis(src, index, "index"), out, size, "sorted")


def segments(src: torch.Tensor, indptr: torch.Tensor, out: Out) -> Groups:
    dim = last_axis(src, indptr, "indptr")
    return group(src, indptr, dim, out, indptr[..., 1:].size(-1), "offsets")


def last_axis(src: torch.Tensor, index: torch.Tensor, what: str) -> int:
    require_tensor(src, "src")
    require_tensor(index, what, src.device)
    if not 1 <= index.ndim <= src.ndim:
        raise ValueError(f"{what} needs from 1 to {src.ndim} axes, as src has, not {index.ndim}")
    return index.ndim - 1


def require_length(out: Out, src: torch.Tensor, dim: int, length: int) -> None:
    if out is not None and differ((size_of_out(out, src, dim),), (length,)):
        raise ValueError(f"out has length {out.size(dim)} along dim {dim}, but needs {length}")
