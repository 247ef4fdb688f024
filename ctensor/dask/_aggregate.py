"""Checks a call of `aggregate`, and hands each kind of op to the module that builds its graph."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, Unpack, overload

import numpy as np

from ctensor._array.calling.types import ArrayLike, Axis, DType, DTypeLike, Scalar, ShapeLike
from ctensor._array.foreign import is_lazy
from ctensor._array.times import common_zone, finest, in_zone, read_times
from ctensor._indexed.aggregate import aggregate as aggregate_in_memory
from ctensor._indexed.foreign_operands import exact_beside_nulls, labels_of_updates, require_aligned
from ctensor._indexed.ops import ORDERED_OPS, one_per_op, read_ops
from ctensor._indexed.request import parse
from ctensor._indexed.time_ops import TimeOps, is_missing
from ctensor._indexed.types import RAISE, AggregateOp, Modes, Summation, named_results
from ctensor.dask._chunks import (
    Operand,
    dask_array,
    each_chunk,
    in_memory,
    is_known,
    lazy_zone,
    read_operand,
)
from ctensor.dask._folded import folded
from ctensor.dask._index import read_index
from ctensor.dask._ordered import ordered
from ctensor.dask._updates import Options, Updates

if TYPE_CHECKING:
    from dask.array import Array

    from ctensor._indexed.grid.bins import Bins as BinsInMemory
    from ctensor._indexed.plan import Plan
    from ctensor.dask._bins import Bins

    class Aggregates(tuple[Array, ...]):
        """The lazy results of several ops, in order and by name."""

        count: Array  # type: ignore[assignment]

        def __getattr__(self, op: str) -> Array: ...

    AnyIndex: TypeAlias = ArrayLike | Plan | BinsInMemory | Bins


class UnchunkableOpError(NotImplementedError, ValueError):
    """Not implemented, and a ValueError like any other op that this function does not take."""


class Keywords(TypedDict, total=False):
    axis: Axis
    source: ArrayLike | None
    weights: ArrayLike | None
    where: ArrayLike | None
    mode: Modes
    summation: Summation
    fill_value: Scalar | Sequence[Scalar | None] | None
    dtype: DTypeLike | Sequence[DTypeLike | None] | None
    skipna: bool
    ddof: float
    min_count: int
    q: ArrayLike | None


# fmt: off
@overload
def aggregate(index: AnyIndex, values: ArrayLike = 1, op: AggregateOp = "sum", *,
              size: ShapeLike | None = None, **options: Unpack[Keywords]) -> Array: ...
@overload
def aggregate(index: AnyIndex, values: ArrayLike = 1, op: Sequence[AggregateOp] = ..., *,
              size: ShapeLike | None = None, **options: Unpack[Keywords]) -> Aggregates: ...
# fmt: on
def aggregate(
    index: AnyIndex,
    values: ArrayLike = 1,
    op: AggregateOp | Sequence[AggregateOp] = "sum",
    *,
    size: ShapeLike | None = None,
    axis: Axis = 0,
    source: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    mode: Modes = RAISE,
    summation: Summation = "reproducible",
    fill_value: Scalar | Sequence[Scalar | None] | None = None,
    dtype: DTypeLike | Sequence[DTypeLike | None] | None = None,
    skipna: bool = False,
    ddof: float = 0,
    min_count: int = 0,
    q: ArrayLike | None = None,
) -> Array | Aggregates:
    """Compute a statistic for each group of values in Dask arrays, as `ctensor.aggregate` does.

    Returns a lazy Dask array, or a named tuple of them if `op` is a tuple.

    index: the label of each value, which is an integer from 0 that names its bin. It may be a Dask
        array, an array in memory, a tuple of those, a `Plan`, `Bins` or `ctensor.dask.Bins`.
    values, weights, where: Dask arrays, or arrays in memory. Their chunks need not match.
    size: the number of bins. It is required if the labels are a Dask array.
    summation: with "exact", the result does not depend on the chunks. By default, the same chunks
        give exactly the same numbers on any scheduler.

    The other arguments are those of `ctensor.aggregate`, except that there is no `out`. "argmin"
    and "argmax" give flat positions in the whole index.

    Keep the index in memory if it fits. The result is then chunked along its bins, and each chunk
    reads only the input that it needs. `source`, "median", "quantile", "nunique" and weighted sums
    and means of dates or durations need an index in memory. With those, every label must be valid
    for `mode`, even one that `where` skips. If `source` does not follow the order of the chunks,
    lazy `weights` and `where` are joined along the index in one task.

    >>> labels, values = da.arange(6, chunks=2) % 2, da.arange(6.0, chunks=3)
    >>> ct.dask.aggregate(labels, values, "mean", size=2).compute()
    array([2., 3.])
    """
    dask_array()
    ops = read_ops(op)
    axis_labels = labels_of_updates(index, values, source, weights, where)
    values, dtype, zone = read_values(values, ops, skipna, dtype, fill_value, min_count)
    fill_value = fill_value if zone is None else in_utc(fill_value, zone)
    # A weighted mean of dates keeps every tick only by a second pass over its bin.
    weighted = ("sum", "mean") if weights is not None and has_times(values) else ()
    unfolded = [name for name in ops if name in ORDERED_OPS or name in weighted]
    weights, where = read_operand(weights), read_operand(where)
    may_skip = where is not None or is_masked(values) or is_masked(weights)
    bins = read_index(index, size, source, mode, bool(unfolded), may_skip)
    if unfolded and not bins.is_located:
        what = f"a weighted {unfolded[0]} of times" if unfolded[0] in weighted else unfolded[0]
        raise UnchunkableOpError(
            f"{what} does not run under Dask with a lazy index, since it must bring each "
            "bin's values together; compute() the labels or the coordinates first"
        )
    if source is None and not getattr(values, "ndim", 0):
        bins = bins._replace(source=None)  # a scalar is the same, whichever row a Plan names

    # Two calls raise now what would otherwise be raised by every task. The first has the operands'
    # shapes, and reads nothing. The second finds the results' dtypes, from one element.
    parts = [np.broadcast_to(0, outline(x).shape) if bins.edges else x for x in bins.parts]
    operands = {"values": values, "source": bins.source, "weights": weights, "where": where}
    shared: dict[str, Any] = {"axis": axis, "mode": bins.mode, "summation": summation}
    outlines = {name: outline(data) for name, data in operands.items()}
    outlines |= {"index": tuple(map(outline, parts)), "size": bins.part_sizes, **shared}
    request = parse(**outlines)
    if weighted:  # ticks are folded without weights
        del outlines["weights"]
        request = parse(**outlines)
    ndim, has_source = len(request.index_shape), bins.source is not None
    require_aligned(axis_labels, ndim, len(request.after), has_source)
    shared |= {name: one_of(data) for name, data in operands.items()}
    shared |= {"op": ops, "size": (1,) * len(parts), "fill_value": fill_value, "dtype": dtype}
    shared |= {"skipna": skipna, "ddof": ddof, "min_count": min_count, "q": q}
    trial = aggregate_in_memory(tuple(map(one_of, parts)), **shared)
    dtypes = tuple(result.dtype for result in trial)
    q = q if q is None or type(q) in (int, float) else np.array(q)  # the caller may change theirs
    options = Options(ops, dtypes, fills_of(fill_value, ops, dtypes), skipna, ddof, min_count, q)

    updates = Updates(request, bins, values, weights, where)
    unit = unit_of(values, dtypes) if has_times(values) else None
    results: dict[str, Array] = {}
    for build, names in (folded, set(ops) - set(unfolded)), (ordered, set(unfolded)):
        if names:
            own = options.only(names)
            times = None if unit is None else TimeOps(own.ops, unit, None, skipna)
            results |= each_op(build(updates, updates.reader(summation, times), own), own, zone)
    return results[op] if isinstance(op, str) else named_results(ops, *map(results.get, ops))


def read_values(
    values: Any, ops: tuple[str, ...], skipna: bool, dtype: Any, fill_value: Any, min_count: int
) -> tuple[Any, Any, Any]:
    """The values and the `dtype` argument with which to go on, and the zone of any dates."""
    if not is_lazy(values) and (times := read_times(values)):
        array, hidden = times.array, times.hidden
        return array if hidden is None else np.ma.array(array, mask=hidden), dtype, times.zone
    values, dtype = exact_beside_nulls(values, ops, skipna, dtype, fill_value, min_count)
    return read_operand(values), dtype, lazy_zone(values)


def in_utc(fill_value: Any, zone: Any) -> Any:
    """Tasks work in UTC, and only the results get their zone back."""
    if isinstance(fill_value, tuple | list):
        return [in_utc(each, zone) for each in fill_value]
    if is_missing(fill_value) or not (times := read_times(fill_value)):
        return fill_value
    common_zone([zone, times.zone])
    return times.array


def unit_of(values: Any, results: tuple[DType, ...]) -> DType:
    """A finer unit for a result must also be that of the arithmetic."""
    units = [dtype for dtype in results if dtype.kind in "mM"]
    return functools.reduce(finest, units, values.dtype.newbyteorder("="))


def has_times(data: Any) -> bool:
    return hasattr(data, "dtype") and data.dtype.kind in "mM"


def is_masked(data: Any) -> bool:
    return np.ma.isMaskedArray(data if in_memory(data) else data._meta)


def outline(data: Any) -> Any:
    """A plain array of numbers that stands for an operand. A size that is not known is 1."""
    if not hasattr(data, "ndim"):
        return data
    if in_memory(data) and not has_times(data):
        return np.asarray(data)
    dtype = np.int64 if has_times(data) else data.dtype.newbyteorder("=")
    return np.broadcast_to(np.ones((), dtype), [n if is_known(n) else 1 for n in data.shape])


def one_of(data: Any) -> Any:
    """One zero with an array's dtype and dimensions. Anything else stands for itself."""
    return np.zeros((1,) * data.ndim, data.dtype) if hasattr(data, "ndim") else data


def fills_of(fill_value: Any, ops: tuple[str, ...], dtypes: tuple[DType, ...]) -> tuple[Any, ...]:
    fills = one_per_op(fill_value, ops, "fill_value")
    are_times = [dtype.kind in "mM" for dtype in dtypes]
    if any(are_times) and not isinstance(fill_value, tuple | list | int):
        # One date or NaT for all the ops cannot be meant for counts and positions.
        return tuple(fill_value if is_time else None for is_time in are_times)
    return tuple(fills)


def each_op(blocks: Array, options: Options, zone: Any) -> dict[str, Array]:
    """An array for each op, from one whose blocks are lists of their results."""
    axes, results = tuple(range(blocks.ndim)), {}
    for at, (op, dtype) in enumerate(zip(options.ops, options.dtypes, strict=True)):
        leading = dict(enumerate(np.shape(options.q) if op == "quantile" else (), blocks.ndim))
        own_zone = zone if dtype.kind == "M" else None
        task, kind = functools.partial(pick, at, own_zone), dtype if own_zone is None else object
        operands = [Operand(blocks, axes)]
        results[op] = each_chunk(task, op, (*leading, *axes), operands, kind, new_axes=leading)
    return results


def pick(at: int, zone: Any, results: list[Any]) -> Any:
    return in_zone(results[at], zone)
