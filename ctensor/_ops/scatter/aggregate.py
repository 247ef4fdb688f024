"""Group-by reductions into a new tensor."""

from __future__ import annotations

import functools
import math
import numbers
from collections import namedtuple
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ctensor._base.access import as_index
from ctensor._base.convert import as_tensor, assign, copy_of, writable_target, write_back
from ctensor._base.dispatch import call
from ctensor._base.plan import PlanBase
from ctensor._base.reduce import operand, reduce, state_size
from ctensor._base.scatter import RAISE
from ctensor._base.views import stretched
from ctensor._core.device import device as Device
from ctensor._core.dtype import as_dtype
from ctensor._ops.scatter import statistics
from ctensor._ops.scatter.bins import device_of, infer_sizes, read_sizes, require_room
from ctensor._ops.scatter.statistics import DType, Fields, Reducer

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


class Statistic(NamedTuple):
    """One op of a call, with everything about its result decided."""

    op: str
    reducer: Reducer
    dtype: DType
    fill: Any  # None where the reducer's own result for an empty bin stands


def aggregate(
    index: Any,
    values: Any = 1,
    op: str | tuple[str, ...] = "sum",
    *,
    size: int | tuple[int, ...] | None = None,
    axis: int = 0,
    source: Any = None,
    weights: Any = None,
    where: Any = None,
    mode: str | tuple[str, ...] = RAISE,
    summation: str = "reproducible",
    fill_value: Any = None,
    dtype: Any = None,
    skipna: bool = False,
    ddof: float = 0,
    out: Any = None,
) -> Any:
    """Reduce `values` by the labels in `index`, into a new tensor.

    index: non-negative integers of any shape, a tuple of them for a grid of bins, or a Plan.
    values: a scalar, or an array whose axes from `axis` broadcast against `index`; its other axes
        are kept. With `source`, update k reads `values[source[k]]` along `axis`.
    op: sum, prod, min, max, any, all, count, mean, var, std, first, last, argmin, argmax or
        logsumexp. A tuple of them makes one pass and returns a named tuple; `fill_value`, `dtype`
        and `out` may then be tuples too.
    size: the number of bins; by default, that of `out` or one more than the largest label.
    weights, where: broadcast against `index`. Weights apply to sum, mean, var and std.
    fill_value: what empty bins get instead of their op's default.
    skipna: leave NaN values out.
    ddof: var and std divide by the count, or the total weight, less this.

    `mode` and `summation` are as in `scatter_into`. If the call raises, `out` is unchanged.
    """
    ops = read_ops(op)
    outs = one_per_op(out, ops, "out", shared=False)
    targets = [None if given is None else writable_target(given) for given in outs]
    parts = index if isinstance(index, tuple) else (index,)
    device = device_of(values, weights, source, where, *parts, *targets)
    data = operand(values, device)
    factors = None if weights is None else operand(weights, device)
    weak = [
        given if type(given) in (int, float, complex) else tensor.dtype
        for given, tensor in ((values, data), (weights, factors))
        if tensor is not None
    ]
    wanted = describe(ops, data.dtype, weak, dtype, fill_value, targets, device)
    if not isinstance(ddof, numbers.Real):
        raise TypeError(f"ddof must be a real number, not {ddof!r}")
    reducers = list(dict.fromkeys(statistic.reducer for statistic in wanted))
    counter = Reducer("count", statistics.WIDE[data.dtype.kind], False)
    if counter not in reducers and any(needs_counter(statistic) for statistic in wanted):
        reducers.append(counter)

    index, axis, before, after = line_up(index, data, axis, source)
    sizes = bin_sizes(index, size, mode, targets, len(before))
    shape = (*before, *sizes, *after)
    for target in targets:
        if target is not None and target.shape != shape:
            raise ValueError(f"out has shape {target.shape}, but the result has shape {shape}")
    cell_bytes = sum(state_size(reducer.name, reducer.dtype) for reducer in reducers)
    require_room(math.prod(shape) * cell_bytes, sizes, size is None, device)

    tables = reduce(
        (*before, math.prod(sizes), *after) if isinstance(index, PlanBase) else shape,
        index,
        axis,
        data,
        reducers,
        mode=mode,
        summation=summation,
        source=source,
        weights=factors,
        where=where,
        skip_nan=bool(skipna) and data.dtype.kind in "fc",
    )
    states = {
        reducer: statistics.read_fields(reducer, table, shape)
        for reducer, table in zip(reducers, tables, strict=True)
    }
    with np.errstate(all="ignore"):
        results = [finish(statistic, states, counter, float(ddof)) for statistic in wanted]
    for at, target in enumerate(targets):
        if target is not None:
            assign(target, results[at])
            write_back(outs[at], target)
            results[at] = outs[at]
    return results[0] if isinstance(op, str) else named_results(ops, *results)


def read_ops(op: Any) -> tuple[str, ...]:
    ops = tuple(op) if isinstance(op, tuple | list) else (op,)
    for name in ops:
        if not isinstance(name, str) or name not in statistics.REDUCER_OF:
            known = ", ".join(statistics.REDUCER_OF)
            raise ValueError(f"unknown op {name!r}; expected one of {known}")
    if not ops or len(set(ops)) < len(ops):
        raise ValueError(f"op must name at least one op, and each only once, but is {op!r}")
    return ops


def one_per_op(given: Any, ops: tuple[str, ...], what: str, shared: bool = True) -> list[Any]:
    if not isinstance(given, tuple | list):
        given = [given] * (len(ops) if shared or given is None else 1)
    if len(given) != len(ops):
        raise ValueError(f"{what} needs one entry for each of the {len(ops)} ops")
    return list(given)


def describe(
    ops: tuple[str, ...],
    values: DType,
    operands: list[Any],
    dtype: Any,
    fill_value: Any,
    targets: list[Tensor | None],
    device: Device,
) -> list[Statistic]:
    """`operands` is the values' dtype and then any weights'; Python numbers stand for themselves."""
    has_weights = len(operands) > 1
    for kind in map(np.result_type, operands):
        if kind.kind not in statistics.WIDE:
            raise TypeError(f"aggregate is not defined for {kind}; convert it with astype()")
    if has_weights and not set(ops) & set(statistics.WEIGHTED):
        raise ValueError(f"weights apply to sum, mean, var and std, not to {', '.join(ops)}")
    dtypes = one_per_op(dtype, ops, "dtype")
    if len(ops) > 1 and not isinstance(dtype, tuple | list):
        dtypes = [None if op in statistics.FIXED_DTYPE else dtype for op in ops]
    reducers, results = {}, {}
    for op, asked, target in zip(ops, dtypes, targets, strict=True):
        weighted = has_weights and op in statistics.WEIGHTED
        if weighted and op != "sum" and np.result_type(operands[1]).kind == "c":
            raise TypeError(f"the weights of {op} must be real")
        source = np.result_type(*operands) if weighted else values
        results[op] = result_dtype(op, statistics.natural_dtype(op, source), asked, target, device)
        reducers[op] = statistics.choose_reducer(op, source, results[op], weighted)
    reducers = statistics.fuse(reducers)
    return [
        Statistic(op, reducers[op], results[op], read_fill(op, fill, results[op]))
        for op, fill in zip(ops, one_per_op(fill_value, ops, "fill_value"), strict=True)
    ]


def result_dtype(
    op: str, natural: DType, asked: Any, target: Tensor | None, device: Device
) -> DType:
    result = natural
    if target is not None and target.device != device:
        raise ValueError(f"operands are on different devices, {device} and {target.device}")
    for dtype in (asked, None if target is None else target.dtype):
        if dtype is not None:
            narrower = as_dtype(dtype)
            both_integers = result.kind in "iu" and narrower.kind in "iu"
            if not both_integers and not np.can_cast(result, narrower, "same_kind"):
                raise TypeError(f"cannot give the {result} result of {op!r} as {narrower}")
            result = narrower
    return result if asked is None else as_dtype(asked)


def read_fill(op: str, fill: Any, dtype: DType) -> Any:
    if fill is None:
        default = math.nan if dtype.kind in "fc" else 0
        return np.array(default, dtype) if op in statistics.PICKED else None
    number = fill.item() if hasattr(fill, "item") else fill
    if not isinstance(number, numbers.Number):
        raise TypeError(f"fill_value must be a number, not {fill!r}")
    fill = number
    problem = f"fill_value {fill!r} does not fit in the {dtype} result of {op!r}"
    if dtype.kind != "c" and fill.imag:
        raise ValueError(problem)
    if dtype.kind in "biu":
        if not isinstance(fill, int) and not float(fill.real).is_integer():
            raise ValueError(problem)
        fill = int(fill.real)
        lowest, highest = (
            (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        )
        if not lowest <= fill <= highest:
            raise OverflowError(problem)
    try:
        with np.errstate(over="raise"):
            return np.array(fill if dtype.kind == "c" else fill.real, dtype)
    except FloatingPointError:
        raise OverflowError(problem) from None


def needs_counter(statistic: Statistic) -> bool:
    return statistic.fill is not None and not statistics.knows_emptiness(statistic.reducer)


def line_up(
    index: Any, values: Tensor, axis: int, source: Any
) -> tuple[Any, int, tuple[int, ...], tuple[int, ...]]:
    """The index as tensors or a Plan, its axis, and the values' extents before and after it."""
    if isinstance(index, PlanBase):
        if index._labels is None:
            raise ValueError("the Plan was never initialised")
        shape = index._labels.shape
        source = source if index._source is None else index._source
    else:
        index = tuple(map(as_index, index if isinstance(index, tuple) else (index,)))
        try:
            shape = np.broadcast_shapes(*(part.shape for part in index))
        except ValueError:
            shapes = " ".join(str(part.shape) for part in index)
            raise IndexError(
                f"shape mismatch: indices of shapes {shapes} do not broadcast"
            ) from None
    covered = 1 if source is not None else len(shape) if values.ndim else 0
    axis = np.lib.array_utils.normalize_axis_index(axis, values.ndim + (covered == 0))
    if axis + covered > values.ndim:
        raise ValueError(
            f"values of shape {values.shape} needs {covered} axes from axis {axis} "
            f"to match an index of shape {shape}"
        )
    matched = values.shape[axis : axis + covered]
    if source is None and covered and 1 in shape and isinstance(index, tuple):
        shape = tuple(
            theirs if ours == 1 else ours for ours, theirs in zip(shape, matched, strict=True)
        )
        index = tuple(stretched(part, shape) for part in index)
    return index, axis, values.shape[:axis], values.shape[axis + covered :]


def bin_sizes(
    index: Any, size: Any, mode: Any, targets: list[Tensor | None], axis: int
) -> tuple[int, ...]:
    if isinstance(index, PlanBase):
        if size is not None and read_sizes(size, len(index._sizes)) != index._sizes:
            raise ValueError(f"size {size} conflicts with the Plan's own, {index.size}")  # type: ignore[attr-defined]
        return index._sizes
    if size is not None:
        return read_sizes(size, len(index))
    for target in targets:
        if target is not None and target.ndim >= axis + len(index):
            return target.shape[axis : axis + len(index)]
    return infer_sizes(index, mode)


def finish(
    statistic: Statistic, states: dict[Reducer, Fields], counter: Reducer, ddof: float
) -> Tensor:
    fields = states[statistic.reducer]
    result = statistics.RESULT[statistic.op](fields, ddof)
    if result.dtype != statistic.dtype or result.storage().nbytes != result.nbytes:
        result = copy_of(result, statistic.dtype)
    if statistic.fill is None:
        return result
    empty = statistics.empty_bins(states[counter] if needs_counter(statistic) else fields)
    return call(np.where, empty, copy_of(as_tensor(statistic.fill), device=result.device), result)


@functools.cache
def result_class(ops: tuple[str, ...]) -> type[Any]:
    fields = namedtuple("Aggregates", ops)  # type: ignore[misc]
    fields.__reduce__ = lambda self: (named_results, (ops, *self))  # type: ignore[method-assign]
    return fields


def named_results(ops: tuple[str, ...], *results: Any) -> Any:
    """Pickles of a named result call this, so its module and name are a stored format."""
    return result_class(ops)(*results)
