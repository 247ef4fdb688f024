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
    """`scatter` along the last axis of `index`, which lines up with the first axes of `src`.

    It is meant for an index that ascends along that axis. Any other is sorted first.
    """
    return scattered(src, sorted_groups(src, index, out, dim_size), reduce, out)


def segment_sum_coo(
    src: torch.Tensor, index: torch.Tensor, out: Out = None, dim_size: int | None = None
) -> torch.Tensor:
    """`segment_coo` with `reduce="sum"`."""
    return segment_coo(src, index, out, dim_size, "sum")


def segment_add_coo(
    src: torch.Tensor, index: torch.Tensor, out: Out = None, dim_size: int | None = None
) -> torch.Tensor:
    """Another name for `segment_sum_coo`."""
    return segment_coo(src, index, out, dim_size, "sum")


def segment_mean_coo(
    src: torch.Tensor, index: torch.Tensor, out: Out = None, dim_size: int | None = None
) -> torch.Tensor:
    """`segment_coo` with `reduce="mean"`."""
    return segment_coo(src, index, out, dim_size, "mean")


def segment_min_coo(
    src: torch.Tensor, index: torch.Tensor, out: Out = None, dim_size: int | None = None
) -> Pair:
    """The minima of `segment_coo`, and their positions as in `scatter_min`."""
    found, places = located(src, sorted_groups(src, index, out, dim_size), "min", out)
    return deliver(found, src, out), places


def segment_max_coo(
    src: torch.Tensor, index: torch.Tensor, out: Out = None, dim_size: int | None = None
) -> Pair:
    """The maxima of `segment_coo`, and their positions as in `scatter_max`."""
    found, places = located(src, sorted_groups(src, index, out, dim_size), "max", out)
    return deliver(found, src, out), places


def gather_coo(src: torch.Tensor, index: torch.Tensor, out: Out = None) -> torch.Tensor:
    """`src` at `index` along its last axis, which gives each member its segment's value."""
    dim = last_axis(src, index, "index")
    require_length(out, src, dim, index.size(dim))
    table = cast(src, computed_as(src.dtype))
    return deliver(
        group_gather(table, index, extent(index.size(dim), src), dim, "sorted"), src, out
    )


def segment_csr(
    src: torch.Tensor, indptr: torch.Tensor, out: Out = None, reduce: Reduce = "sum"
) -> torch.Tensor:
    """Reduce `src[indptr[k] : indptr[k + 1]]` for each `k`, along the last axis of `indptr`.

    indptr: lines up with the first axes of `src`, and broadcasts. It must not decrease.
    out: if given, it takes the result. Its contents play no part.
    reduce: as in `scatter`.
    """
    if reduce in ("sum", "add", "mean") and out is None:
        found = eager_segment_sum(src, indptr, reduce == "mean")
        if found is not None:
            return found
    return deliver(reduced(src, segments(src, indptr, out), reduce, None), src, out)


def segment_sum_csr(src: torch.Tensor, indptr: torch.Tensor, out: Out = None) -> torch.Tensor:
    """`segment_csr` with `reduce="sum"`."""
    return segment_csr(src, indptr, out, "sum")


def segment_add_csr(src: torch.Tensor, indptr: torch.Tensor, out: Out = None) -> torch.Tensor:
    """Another name for `segment_sum_csr`."""
    return segment_csr(src, indptr, out, "sum")


def segment_mean_csr(src: torch.Tensor, indptr: torch.Tensor, out: Out = None) -> torch.Tensor:
    """`segment_csr` with `reduce="mean"`."""
    return segment_csr(src, indptr, out, "mean")


def segment_min_csr(src: torch.Tensor, indptr: torch.Tensor, out: Out = None) -> Pair:
    """The minima of `segment_csr`, and their positions as in `scatter_min`."""
    found, places = located(src, segments(src, indptr, out), "min", None)
    return deliver(found, src, out), places


def segment_max_csr(src: torch.Tensor, indptr: torch.Tensor, out: Out = None) -> Pair:
    """The maxima of `segment_csr`, and their positions as in `scatter_max`."""
    found, places = located(src, segments(src, indptr, out), "max", None)
    return deliver(found, src, out), places


def gather_csr(src: torch.Tensor, indptr: torch.Tensor, out: Out = None) -> torch.Tensor:
    """Repeat `src[k]` from `indptr[k]` up to `indptr[k + 1]`, along the last axis of `indptr`.

    A place in no segment gets 0, or keeps its value in `out`.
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
