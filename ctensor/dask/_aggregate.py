"""Checks a call and builds its graph: one pass per chunk, then a fixed tree of merges."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload

import numpy as np

from ctensor._array.calling.types import ArrayLike, Axis, DTypeLike, Scalar, ShapeLike
from ctensor._array.foreign import is_lazy
from ctensor._indexed.aggregate import aggregation_of
from ctensor._indexed.foreign_operands import exact_beside_nulls, labels_of_updates, require_aligned
from ctensor._indexed.grid.binning import BinsBase
from ctensor._indexed.grid.edges import AxisBins
from ctensor._indexed.hints import size_conflict
from ctensor._indexed.indexer import PlanBase, read_sizes
from ctensor._indexed.ops import OPS, ORDERED_OPS, Kind, read_ops
from ctensor._indexed.request import parse
from ctensor._indexed.spellings.operands import as_labels
from ctensor._indexed.types import RAISE, AggregateOp, Modes, Summation, named_results
from ctensor.dask import _tasks
from ctensor.dask._bins import Bins
from ctensor.dask._chunks import (
    Operand,
    as_dask,
    as_dask_operand,
    dask_array,
    merged,
    pairs,
    trailing,
    unified,
)

if TYPE_CHECKING:
    from dask.array import Array

    class Aggregates(tuple[Array, ...]):
        """The lazy results of several ops, in order and by name."""

        count: Array  # type: ignore[assignment]

        def __getattr__(self, op: str) -> Array: ...


class UnchunkableOpError(NotImplementedError, ValueError):
    """Not implemented, and a ValueError like any other op that this function does not take."""


class Options(TypedDict, total=False):
    axis: Axis
    weights: ArrayLike | None
    where: ArrayLike | None
    mode: Modes
    summation: Summation
    fill_value: Scalar | Sequence[Scalar | None] | None
    dtype: DTypeLike | Sequence[DTypeLike | None] | None
    skipna: bool
    ddof: float
    min_count: int


# fmt: off
@overload
def aggregate(index: ArrayLike | Bins, values: ArrayLike = 1, op: AggregateOp = "sum", *,
              size: ShapeLike | None = None, **options: Unpack[Options]) -> Array: ...
@overload
def aggregate(index: ArrayLike | Bins, values: ArrayLike = 1, op: Sequence[AggregateOp] = ..., *,
              size: ShapeLike | None = None, **options: Unpack[Options]) -> Aggregates: ...
# fmt: on
def aggregate(
    index: ArrayLike | Bins,
    values: ArrayLike = 1,
    op: AggregateOp | Sequence[AggregateOp] = "sum",
    *,
    size: ShapeLike | None = None,
    axis: Axis = 0,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    mode: Modes = RAISE,
    summation: Summation = "reproducible",
    fill_value: Scalar | Sequence[Scalar | None] | None = None,
    dtype: DTypeLike | Sequence[DTypeLike | None] | None = None,
    skipna: bool = False,
    ddof: float = 0,
    min_count: int = 0,
) -> Array | Aggregates:
    """`ctensor.aggregate` over Dask arrays: a lazy Dask array, or a named tuple of them.

    `index`, `values`, `weights` and `where` are Dask arrays of ndarrays or Tensors, in any chunks,
    or arrays in memory. Unless `index` is `ctensor.dask.Bins`, `size` is required, since inferring
    it would read the data. The arg ops give flat positions in the whole index. The same chunks give
    the same bits on any scheduler.
    """
    da = dask_array()
    ops = read_ops(op)
    for name in filter(ORDERED_OPS.__contains__, ops):
        raise UnchunkableOpError(
            f"{name} does not run under Dask, since it needs all of a group's values at once; "
            "rechunk so that the indexed axis is whole, and call ctensor.aggregate in map_blocks"
        )
    labels = labels_of_updates(index, values, None, weights, where)
    values, dtype = exact_beside_nulls(values, ops, skipna, dtype, fill_value, min_count)
    parts, sizes, bins = read_index(index, size, mode)
    mode = mode if bins is None else "drop"
    values, weights, where = map(as_dask_operand, (values, weights, where))

    # A request for one element raises now what would otherwise be raised by every task.
    outline = [np.zeros((1,) * part.ndim, part.dtype if bins is None else int) for part in parts]
    sample = parse(
        tuple(outline),
        sample_of(values),
        size=(1,) * len(sizes),
        axis=axis,
        weights=sample_of(weights),
        where=sample_of(where),
        mode=mode,
        summation=summation,
    )
    aggregation = aggregation_of(sample, ops, dtype, fill_value, skipna, ddof, min_count, None)
    indexed = tuple(range(sample.axis, sample.axis + len(sample.index_shape)))
    require_aligned(labels, len(indexed), len(sample.after), has_source=False)
    every_axis = tuple(range(len(sample.updates_shape)))
    operands = [
        trailing("values", values, every_axis),
        trailing("weights", weights, every_axis if ndim_of(weights) > len(indexed) else indexed),
        trailing("where", where, every_axis if ndim_of(where) > len(indexed) else indexed),
        *(trailing("index", part, indexed) for part in parts),
    ]
    require_broadcastable(operands)
    operands, chunks = unified(operands, len(every_axis))

    shape = tuple(sum(chunks[d]) for d in indexed)
    known = not any(map(math.isnan, shape))
    interleaved = any(len(chunks[d]) > 1 for d in indexed[1:])
    if interleaved:
        aggregation = aggregation.for_any_order()
    needs_positions = any(OPS[name].kind is Kind.POSITION for name in ops) or (
        interleaved and any(OPS[name].kind is Kind.MEMBER for name in ops)
    )
    if needs_positions and not known:
        raise ValueError(f"op {op!r} needs known chunk sizes; call compute_chunk_sizes() first")
    shared = _tasks.Shared(
        aggregation,
        sample.values.dtype,
        sizes,
        sample.axis,
        mode,
        summation,
        bins,
        shape if needs_positions else None,
        interleaved,
    )
    for d in indexed if known else ():
        starts = np.cumsum((0, *chunks[d][:-1]))
        operands.append(Operand("start", da.from_array(starts, chunks=1), (d,)))

    partials = da.blockwise(
        partial(_tasks.reduce_chunk, shared),
        every_axis,
        *pairs(operands),
        align_arrays=False,
        token="aggregate-chunk",
        meta=np.empty((0,) * len(every_axis), object),
    )
    results = results_of(shared, partials, indexed)
    return results[0] if isinstance(op, str) else named_results(ops, *results)


def read_index(
    index: Any, size: object, mode: Modes
) -> tuple[tuple[Array, ...], tuple[int, ...], tuple[AxisBins, ...] | None]:
    """The labels or coordinates of each axis, the number of bins on each, and any edges."""
    if isinstance(index, Bins):
        BinsBase._require_mode(mode)
        if size is not None and read_sizes(size, len(index._sizes)) != index._sizes:
            raise size_conflict(size, "Bins", index._sizes)
        return index._columns, index._sizes, index._axes
    parts = index if isinstance(index, tuple) else (index,)
    if any(isinstance(part, PlanBase) for part in parts):
        raise TypeError("a Plan cannot be cut into chunks; pass the labels themselves")
    if any(isinstance(part, BinsBase) for part in parts):
        raise TypeError("ctensor.Bins cannot be cut into chunks; use ctensor.dask.Bins")
    if size is None:
        raise TypeError("size is required, since inferring it would read the whole index")
    lazy = tuple(as_dask(part if is_lazy(part) else as_labels(part)) for part in parts)
    return lazy, read_sizes(size, len(parts)), None


def ndim_of(data: object) -> int:
    return getattr(data, "ndim", 0)


def sample_of(data: Any) -> Any:
    """One zero with an array's dtype and dimensions. Anything else stands for itself."""
    return np.zeros((1,) * data.ndim, data.dtype) if hasattr(data, "ndim") else data


def require_broadcastable(operands: list[Operand]) -> None:
    """The index and the values set the extents, which the others may not enlarge."""
    extents: dict[int, Any] = {}
    for name, data, axes in sorted(operands, key=lambda item: item.name not in ("index", "values")):
        for axis, extent in zip(axes or (), getattr(data, "shape", ()), strict=True):
            if name in ("index", "values") and extents.get(axis, 1) == 1:
                extents[axis] = extent
            elif extent not in (1, extents[axis]) and not math.isnan(extent + extents[axis]):
                shapes = ", ".join(f"{n} {d.shape}" for n, d, a in operands if a is not None)
                raise ValueError(f"shape mismatch: cannot line up {shapes}")


def results_of(shared: _tasks.Shared, partials: Array, indexed: tuple[int, ...]) -> list[Array]:
    """One array for each op. The kept axes keep their chunks, and the bins are one chunk."""
    blockwise, every_axis = dask_array().blockwise, tuple(range(partials.ndim))
    aggregation = shared.aggregation
    states = merged(partials, indexed, partial(_tasks.merge_partials, shared))
    new_axes = dict(enumerate(shared.sizes, partials.ndim))
    axes = (*every_axis[: shared.axis], *new_axes, *every_axis[shared.axis + len(indexed) :])
    finished = blockwise(
        partial(_tasks.finish, shared),
        axes,
        states,
        every_axis,
        new_axes=new_axes,
        align_arrays=False,
        token="aggregate-finish",
        meta=np.empty((0,) * len(axes), object),
    )
    return [
        blockwise(
            operator.itemgetter(at),
            axes,
            finished,
            axes,
            align_arrays=False,
            token=op,
            meta=np.empty((0,) * len(axes), dtype),
        )
        for at, (op, dtype) in enumerate(zip(aggregation.ops, aggregation.dtypes, strict=True))
    ]
