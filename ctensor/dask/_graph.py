"""Checks a call and builds its graph: one pass per chunk, then a fixed tree of merges."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict, Unpack, overload

import numpy as np

from ctensor._base.access import as_index
from ctensor._base.plan import PlanBase
from ctensor._base.reduce import operand
from ctensor._core.device import CPU
from ctensor._ops.calling.types import ArrayLike, Axis, DTypeLike, Scalar, ShapeLike
from ctensor._ops.scatter.aggregate import line_up, named_results
from ctensor._ops.scatter.ops import OPS, Kind
from ctensor._ops.scatter.recipe import promoted_as, read_ops, write_recipe
from ctensor._ops.scatter.sizes import read_sizes
from ctensor._ops.scatter.types import AggregateOp, Modes, Summation
from ctensor.dask import _tasks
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


# fmt: off
@overload
def aggregate(index: ArrayLike, values: ArrayLike = 1, op: AggregateOp = "sum", *,
              size: ShapeLike, **options: Unpack[Options]) -> Array: ...
@overload
def aggregate(index: ArrayLike, values: ArrayLike = 1, op: Sequence[AggregateOp] = ..., *,
              size: ShapeLike, **options: Unpack[Options]) -> Aggregates: ...
# fmt: on
def aggregate(
    index: ArrayLike,
    values: ArrayLike = 1,
    op: AggregateOp | Sequence[AggregateOp] = "sum",
    *,
    size: ShapeLike,
    axis: Axis = 0,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    mode: Modes = "raise",
    summation: Summation = "reproducible",
    fill_value: Scalar | Sequence[Scalar | None] | None = None,
    dtype: DTypeLike | Sequence[DTypeLike | None] | None = None,
    skipna: bool = False,
    ddof: float = 0,
) -> Array | Aggregates:
    """`ctensor.aggregate` over Dask arrays: a lazy Dask array, or a named tuple of them.

    `index`, `values`, `weights` and `where` are Dask arrays of ndarrays or Tensors, in any chunks,
    or arrays in memory. `size` is required, since inferring it would read the data. The arg ops
    give flat positions in the whole index. The same chunks give the same bits on any scheduler.
    """
    da = dask_array()
    ops = read_ops(op)
    parts: tuple[Any, ...] = index if isinstance(index, tuple) else (index,)
    if any(isinstance(part, PlanBase) for part in parts):
        raise TypeError("a Plan cannot be cut into chunks; pass the labels themselves")
    if size is None:
        raise TypeError("size is required, since inferring it would read the whole index")
    sizes = read_sizes(size, len(parts))
    parts = tuple(as_dask(part if hasattr(part, "dtype") else as_index(part)) for part in parts)
    values, weights, where = map(as_dask_operand, (values, weights, where))

    data = operand(sample_of(values), CPU)
    factors = None if weights is None else operand(sample_of(weights), CPU)
    sample_index = tuple(map(sample_of, parts))
    _, axis, _, after = line_up(sample_index, data, axis, None)
    indexed = tuple(range(axis, axis + max(part.ndim for part in parts)))
    every_axis = tuple(range(axis + len(indexed) + len(after)))
    operands = [
        trailing("values", values, every_axis),
        trailing("weights", weights, indexed),
        trailing("where", where, indexed),
        *(trailing("index", part, indexed) for part in parts),
    ]
    require_broadcastable(operands)
    operands, chunks = unified(operands, len(every_axis))

    # The fused reducer keeps no positions, by which ties between interleaved chunks are settled.
    consecutive = all(len(chunks[d]) == 1 for d in indexed[1:])
    promoted = [promoted_as(values, data), promoted_as(weights, factors)]
    recipe = write_recipe(
        ops, data.dtype, promoted, dtype, fill_value, skipna, ddof, fuse=consecutive
    )
    job = Job(recipe, data.dtype, sizes, axis, mode, summation, consecutive=consecutive)
    # A trial on one element raises now what would otherwise be raised by every task.
    trial = job._replace(sizes=(1,) * len(sizes))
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
    results = merge_tree(job, partials, chunks[:axis], chunks[axis + len(indexed) :])
    return results[0] if isinstance(op, str) else named_results(ops, *results)


def dask_array() -> Any:
    try:
        import dask.array
    except ImportError as error:
        raise ImportError('ctensor.dask needs Dask: pip install "dask[array]"') from error
    return dask.array


def as_dask(data: Any) -> Any:
    da = dask_array()
    if hasattr(data, "__dask_graph__"):
        return da.asarray(data)
    return da.from_array(np.asanyarray(data), chunks=-1)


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
        raise ValueError(f"{name} of shape {data.shape} has more dimensions than the index")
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
    _, arrays = dask_array().unify_chunks(*pairs(operands))
    operands = [item._replace(data=array) for item, array in zip(operands, arrays, strict=True)]
    chunks = [(1,)] * ndim
    for _, data, axes in operands:
        for own, axis in enumerate(axes or ()):
            if data.chunks[own] != (1,):
                chunks[axis] = data.chunks[own]
    return operands, tuple(chunks)


def blocks(counts: Any) -> list[tuple[int, ...]]:
    return list(itertools.product(*map(range, counts)))


def merge_tree(job: Job, partials: Any, before: Chunks, after: Chunks) -> list[Any]:
    """One array for each op. The kept axes keep their chunks, and the bins are one chunk."""
    from dask.base import tokenize
    from dask.highlevelgraph import HighLevelGraph

    token = tokenize(partials)
    merge, finish = partial(_tasks.merge_partials, job), partial(_tasks.finish, job)
    indexed = blocks(partials.numblocks[len(before) : partials.ndim - len(after)])
    tree: dict[Any, Any] = {}
    finished = {}
    for head, tail in itertools.product(blocks(map(len, before)), blocks(map(len, after))):
        level = [(partials.name, *head, *middle, *tail) for middle in indexed]
        while len(level) > 1:
            groups = [level[start : start + FAN_IN] for start in range(0, len(level), FAN_IN)]
            level = [(f"aggregate-merge-{token}", len(tree) + k) for k in range(len(groups))]
            tree.update((key, (merge, *group)) for key, group in zip(level, groups, strict=True))
        block = (*head, *(0,) * len(job.sizes), *tail)
        finished[block] = (f"aggregate-finish-{token}", *block)
        tree[finished[block]] = (finish, level[0])
    shared = HighLevelGraph.from_collections(f"aggregate-{token}", tree, [partials])

    chunks = (*before, *((size,) for size in job.sizes), *after)
    results = []
    for at, statistic in enumerate(job.recipe.wanted):
        name = f"{statistic.op}-{token}"
        pick = operator.itemgetter(at)
        layer: Any = {(name, *block): (pick, key) for block, key in finished.items()}
        graph = HighLevelGraph(
            {**shared.layers, name: layer}, {**shared.dependencies, name: {f"aggregate-{token}"}}
        )
        meta = np.empty((0,) * len(chunks), statistic.dtype)
        results.append(dask_array().Array(graph, name, chunks, meta=meta))
    return results
