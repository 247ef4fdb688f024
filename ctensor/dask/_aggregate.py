"""Checks a call of `aggregate`, and hands each kind of op to the module that builds its graph."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, Unpack, overload

import numpy as np

from ctensor._array.calling.types import ArrayLike, Axis, DType, DTypeLike, Scalar, ShapeLike
from ctensor._array.foreign import is_lazy
from ctensor._array.times import read_times
from ctensor._indexed.aggregate import aggregate as aggregate_in_memory
from ctensor._indexed.foreign_operands import exact_beside_nulls, labels_of_updates, require_aligned
from ctensor._indexed.ops import OPS, ORDERED_OPS, one_per_op, read_ops
from ctensor._indexed.request import parse
from ctensor._indexed.time_ops import TimeOps
from ctensor._indexed.types import RAISE, AggregateOp, Modes, Summation, named_results
from ctensor.dask._chunks import Operand, dask_array, each_chunk, in_memory, is_known, read_operand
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
    """`ctensor.aggregate` over Dask arrays: a lazy Dask array, or a named tuple of them.

    `index`, `values`, `weights` and `where` are Dask arrays of ndarrays or Tensors, in any chunks,
    or arrays in memory. Lazy labels need `size`, since inferring it would read them.

    With an index in memory, which may be a Plan or Bins, the result is chunked along its bins too,
    and each chunk depends only on the input that touches it. `source`, median, quantile and nunique
    need such an index. The arg ops give flat positions in the whole index. The same chunks give the
    same bits on any scheduler, and with `summation="exact"` so do any chunks.
    """
    dask_array()
    ops = read_ops(op)
    unfolded = [name for name in ops if name in ORDERED_OPS]
    axis_labels = labels_of_updates(index, values, source, weights, where)
    values, dtype = read_values(values, ops, skipna, dtype, fill_value, min_count)
    weights, where = read_operand(weights), read_operand(where)
    may_skip = where is not None or is_masked(values) or is_masked(weights)
    bins = read_index(index, size, source, mode, bool(unfolded), may_skip)
    if unfolded and not bins.is_located:
        raise UnchunkableOpError(
            f"{unfolded[0]} does not run under Dask with a lazy index, since it must bring each "
            "bin's values together; compute() the labels or the coordinates first"
        )
    if source is None and not getattr(values, "ndim", 0):
        bins = bins._replace(source=None)  # a scalar is the same, whichever row a Plan names
    times = values.dtype.newbyteorder("=") if has_times(values) else None
    if times is not None and weights is not None:
        raise TypeError("dates and durations take no weights under Dask")

    # Two calls raise now what would otherwise be raised by every task. The first has the operands'
    # shapes, and reads nothing. The second finds the results' dtypes, from one element.
    parts = [np.broadcast_to(0, outline(x).shape) if bins.edges else x for x in bins.parts]
    operands = {"values": values, "source": bins.source, "weights": weights, "where": where}
    shared: dict[str, Any] = {"axis": axis, "mode": bins.mode, "summation": summation}
    outlines = {name: outline(data) for name, data in operands.items()}
    request = parse(tuple(map(outline, parts)), size=bins.part_sizes, **outlines, **shared)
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
    results: dict[str, Array] = {}
    for build, own in (folded, options.only(OPS)), (ordered, options.only(ORDERED_OPS)):
        if own.ops:
            time_ops = None if times is None else TimeOps(own.ops, times, None, skipna)
            results |= each_op(build(updates, updates.reader(summation, time_ops), own), own)
    return results[op] if isinstance(op, str) else named_results(ops, *map(results.get, ops))


def read_values(
    values: Any, ops: tuple[str, ...], skipna: bool, dtype: Any, fill_value: Any, min_count: int
) -> tuple[Any, Any]:
    """The values and the `dtype` argument with which to go on."""
    if not is_lazy(values) and (times := read_times(values)):
        if times.zone is not None:
            raise TypeError(
                f"a Dask array cannot keep the time zone {times.zone}; convert the dates to UTC, "
                "and remove the zone"
            )
        array, hidden = times.array, times.hidden
        return array if hidden is None else np.ma.array(array, mask=hidden), dtype
    values, dtype = exact_beside_nulls(values, ops, skipna, dtype, fill_value, min_count)
    return read_operand(values), dtype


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


def each_op(blocks: Array, options: Options) -> dict[str, Array]:
    """An array for each op, from one whose blocks are lists of their results."""
    axes, results = tuple(range(blocks.ndim)), {}
    for at, (op, dtype) in enumerate(zip(options.ops, options.dtypes, strict=True)):
        leading = dict(enumerate(np.shape(options.q) if op == "quantile" else (), blocks.ndim))
        pick, operands = operator.itemgetter(at), [Operand(blocks, axes)]
        results[op] = each_chunk(pick, op, (*leading, *axes), operands, dtype, new_axes=leading)
    return results
