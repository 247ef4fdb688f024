"""Checks a call and builds its graph: one pass per chunk, then a fixed tree of merges."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict, Unpack, overload

import numpy as np

from ctensor._array.calling.types import ArrayLike, Axis, DTypeLike, Scalar, ShapeLike
from ctensor._array.foreign import is_lazy
from ctensor._core.device import CPU
from ctensor._indexed.aggregate import named_results
from ctensor._indexed.grid.binning import BinsBase
from ctensor._indexed.grid.edges import AxisBins
from ctensor._indexed.lineup import line_up
from ctensor._indexed.nullable import exact_beside_nulls
from ctensor._indexed.ops import OPS, ORDERED_OPS, Kind
from ctensor._indexed.plan_base import PlanBase
from ctensor._indexed.recipe import promoted_as, read_ops, write_recipe
from ctensor._indexed.reduce import operand
from ctensor._indexed.scatter import RAISE
from ctensor._indexed.sizes import read_sizes
from ctensor._indexed.skipping import labels_of_updates, require_aligned
from ctensor._indexed.spellings.operands import as_labels
from ctensor._indexed.types import AggregateOp, Modes, Summation
from ctensor.dask import _tasks
from ctensor.dask._bins import Bins
from ctensor.dask._lazy import as_dask, dask_array
from ctensor.dask._tasks import Job

if TYPE_CHECKING:
    from dask.array import Array

    class Aggregates(tuple[Array, ...]):
        """The lazy results of several ops, in order and by name."""

        count: Array  # type: ignore[assignment]

        def __getattr__(self, op: str) -> Array: ...


# A constant, unlike Dask's own split_every, because the shape of the tree decides the rounding.
FAN_IN = 4

Chunks = tuple[tuple[Any, ...], ...]


class UnchunkableOpError(NotImplementedError, ValueError):
    """Not implemented, and a ValueError like any other op that this function does not take."""


class Operand(NamedTuple):
    name: str
    data: Any
    axes: tuple[int, ...] | None  # which axes of the updates it has; None if it is no array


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

    data = operand(sample_of(values), CPU)
    factors = None if weights is None else operand(sample_of(weights), CPU)
    sample_index = tuple(map(sample_of, parts))
    outline = tuple(np.zeros(part.shape, int) for part in sample_index)
    _, axis, _, after = line_up(outline, data, axis, None)
    indexed = tuple(range(axis, axis + max(part.ndim for part in parts)))
    require_aligned(labels, len(indexed), len(after), has_source=False)
    every_axis = tuple(range(axis + len(indexed) + len(after)))
    operands = [
        trailing("values", values, every_axis),
        trailing("weights", weights, every_axis if ndim_of(weights) > len(indexed) else indexed),
        trailing("where", where, every_axis if ndim_of(where) > len(indexed) else indexed),
        *(trailing("index", part, indexed) for part in parts),
    ]
    require_broadcastable(operands)
    operands, chunks = unified(operands, len(every_axis))

    # The fused reducer keeps no positions, by which ties between interleaved chunks are settled.
    consecutive = all(len(chunks[d]) == 1 for d in indexed[1:])
    promoted = [promoted_as(values, data), promoted_as(weights, factors)]
    recipe = write_recipe(
        ops,
        data.dtype,
        promoted,
        dtype,
        fill_value,
        skipna,
        ddof,
        fuse=consecutive,
        min_count=min_count,
    )
    job = Job(recipe, data.dtype, sizes, axis, mode, summation, bins, consecutive=consecutive)
    # A trial on one element raises now what would otherwise be raised by every task.
    trial = job._replace(
        sizes=(1,) * len(sizes), bins=bins and (AxisBins(np.arange(2)),) * len(bins)
    )
    _tasks.reduce_chunk(trial, data, factors, sample_of(where), *sample_index)

    shape = tuple(sum(chunks[d]) for d in indexed)
    known = not any(map(math.isnan, shape))
    picks = any("position" in reducer.fields for reducer in recipe.reducers)
    if any(OPS[name].kind is Kind.POSITION for name in ops) or (picks and not consecutive):
        if not known:
            raise ValueError(f"op {op!r} needs known chunk sizes; call compute_chunk_sizes() first")
        job = job._replace(index_shape=shape)
    for d in indexed if known else ():
        starts = np.cumsum((0, *chunks[d][:-1]))
        operands.append(Operand("start", da.from_array(starts, chunks=1), (d,)))

    partials = da.blockwise(
        partial(_tasks.reduce_chunk, job),
        every_axis,
        *pairs(operands),
        align_arrays=False,
        token="aggregate-chunk",
        meta=np.empty((0,) * len(every_axis), object),
    )
    results = results_of(job, partials, indexed)
    return results[0] if isinstance(op, str) else named_results(ops, *results)


def read_index(
    index: Any, size: object, mode: Modes
) -> tuple[tuple[Array, ...], tuple[int, ...], tuple[AxisBins, ...] | None]:
    """The labels or coordinates of each axis, the number of bins on each, and any edges."""
    if isinstance(index, Bins):
        BinsBase._require_mode(None if mode is RAISE else mode)
        if size is not None and read_sizes(size, len(index._sizes)) != index._sizes:
            raise ValueError(f"size {size} conflicts with the Bins' own, {index.size}")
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


def as_dask_operand(given: object) -> Any:
    return given if given is None or type(given) in (int, float, complex) else as_dask(given)


def sample_of(data: Any) -> Any:
    """One zero with an array's dtype and dimensions. Anything else stands for itself."""
    return np.zeros((1,) * data.ndim, data.dtype) if hasattr(data, "ndim") else data


def trailing(name: str, data: Any, axes: tuple[int, ...]) -> Operand:
    """`data` on the last of `axes`, where broadcasting puts it."""
    if not hasattr(data, "ndim"):
        return Operand(name, data, None)
    if data.ndim > len(axes):
        raise ValueError(f"{name} of shape {data.shape} has more dimensions than the updates")
    return Operand(name, data, axes[len(axes) - data.ndim :])


def pairs(operands: list[Operand]) -> list[Any]:
    """The arguments of `blockwise`."""
    return [item for _, data, axes in operands for item in (data, axes)]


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


def unified(operands: list[Operand], ndim: int) -> tuple[list[Operand], Chunks]:
    """The operands cut at the same places, and their chunks along each axis."""
    along: list[list[tuple[Any, ...]]] = [[] for _ in range(ndim)]
    for _, data, axes in operands:
        for own, axis in enumerate(axes or ()):
            if data.shape[own] != 1:
                along[axis].append(data.chunks[own])
    chunks = tuple(map(common_chunks, along))

    def recut(operand: Operand) -> Operand:
        _, data, axes = operand
        wanted = {
            own: (1,) if data.shape[own] == 1 else chunks[axis]
            for own, axis in enumerate(axes or ())
            if not math.isnan(data.shape[own])
        }
        changes = {own: sizes for own, sizes in wanted.items() if sizes != data.chunks[own]}
        return operand._replace(data=data.rechunk(changes)) if changes else operand

    return list(map(recut, operands)), chunks


def common_chunks(each: list[tuple[Any, ...]]) -> tuple[Any, ...]:
    """Chunks that end wherever any of `each` does."""
    unknown = [math.isnan(sum(sizes)) for sizes in each]
    if any(unknown):
        if not all(unknown) or len(set(map(len, each))) > 1:
            raise ValueError("cannot line up chunks of unknown size; call compute_chunk_sizes()")
        return each[0]
    if len(set(each)) <= 1:
        return each[0] if each else (1,)
    ends = sorted({end for sizes in each for end in itertools.accumulate(sizes, initial=0)})
    return tuple(end - start for start, end in itertools.pairwise(ends)) or (0,)


def merged(partials: Array, axes: tuple[int, ...], merge: Callable[..., object]) -> Array:
    """One block along `axes`, from `merge(*blocks)` over a tree that only the chunks decide."""
    cut = [axis for axis in axes if partials.numblocks[axis] > 1]
    if not cut:
        return partials
    step = partial(_tasks.merge_blocks, merge)
    result: Array = dask_array().reduction(
        partials,
        step,
        step,
        axis=tuple(cut),
        keepdims=True,
        dtype=object,
        split_every=dict.fromkeys(cut, FAN_IN if len(cut) == 1 else 2),
        name="merge",
        concatenate=False,
        meta=np.empty((0,) * partials.ndim, object),
    )
    return result


def results_of(job: Job, partials: Array, indexed: tuple[int, ...]) -> list[Array]:
    """One array for each op. The kept axes keep their chunks, and the bins are one chunk."""
    blockwise, every_axis = dask_array().blockwise, tuple(range(partials.ndim))
    states = merged(partials, indexed, partial(_tasks.merge_partials, job))
    new_axes = dict(enumerate(job.sizes, partials.ndim))
    axes = (*every_axis[: job.axis], *new_axes, *every_axis[job.axis + len(indexed) :])
    finished = blockwise(
        partial(_tasks.finish, job),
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
            token=statistic.op,
            meta=np.empty((0,) * len(axes), statistic.dtype),
        )
        for at, statistic in enumerate(job.recipe.wanted)
    ]
