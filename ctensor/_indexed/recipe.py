"""What an aggregation computes, decided from its options and dtypes before any data is read."""

from __future__ import annotations

import math
import numbers
import operator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ctensor._array.calling.types import DType
from ctensor._array.convert import copy_of
from ctensor._array.dispatch import call
from ctensor._core.device import CPU
from ctensor._core.device import device as Device
from ctensor._core.dtype import as_dtype
from ctensor._core.storage import Storage
from ctensor._indexed.hints import unknown_op
from ctensor._indexed.ops import BOOL, FLOAT64, OPS, ORDERED_OPS, SUMMARY, WIDE, Kind
from ctensor._indexed.results import Vacancy, evaluate
from ctensor._indexed.states import Fields, Reducer

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

COMPARED_AS: dict[DType, DType] = {
    BOOL: np.dtype(np.uint8),
    np.dtype(np.float16): np.dtype(np.float32),
}


class Statistic(NamedTuple):
    """One op of a call, with everything about its result decided."""

    op: str
    reducer: Reducer
    dtype: DType
    fill: Any  # None where the reducer's own result for an empty bin stands
    stored: DType  # that of `out`, if there is one
    narrowed: list[DType]  # the integer dtypes that might not hold it
    least: int = 1  # a bin with fewer values gets `fill`


class Recipe(NamedTuple):
    """The reducers that one pass runs, and the results that are read from their states."""

    wanted: list[Statistic]
    reducers: list[Reducer]
    counter: Reducer  # is among the reducers if another cannot tell which bins are empty
    skip_nan: bool
    ddof: float

    def cell_bytes(self) -> int:
        return sum(reducer.size for reducer in self.reducers)

    def for_rows(self, values: DType) -> tuple[Recipe, bool]:
        """For updates that are whole rows: a recipe, and whether it needs each bin's count.

        One count then serves a row, so a cell need not hold its own.
        """
        wanted = [leaner(statistic, values, self.wanted) for statistic in self.wanted]
        reducers = [item for item in reducers_of(wanted, self.counter) if item != self.counter]
        if not reducers:
            return self, False
        is_counted = wanted != self.wanted or self.counter in self.reducers
        return self._replace(wanted=wanted, reducers=reducers), is_counted

    def for_sifted_rows(self) -> Recipe:
        """For rows with gaps: bare extremes beside a count for each cell need no branch."""
        wanted = [
            leaner(statistic, FLOAT64, self.wanted)
            if OPS[statistic.op].kind is Kind.MEMBER and statistic.reducer.dtype == FLOAT64
            else statistic
            for statistic in self.wanted
        ]
        return self._replace(wanted=wanted, reducers=reducers_of(wanted, self.counter))

    def finish(
        self, tables: list[Storage], shape: tuple[int, ...], counts: Tensor | None = None
    ) -> list[Tensor]:
        """One result for each op. They may reuse, and overwrite, the reducers' tables."""
        states = {
            reducer: reducer.read(table, shape)
            for reducer, table in zip(self.reducers, tables, strict=True)
        }
        if counts is not None:
            states[self.counter] = {"count": counts}
        counted = states.get(self.counter, {})
        results = {}
        with np.errstate(divide="ignore", invalid="ignore", under="ignore"):
            # The others read the counts, so those are overwritten last.
            for statistic in sorted(self.wanted, key=lambda item: item.reducer == self.counter):
                fields = states[statistic.reducer]
                results[statistic.op] = finish(statistic, fields, counted, shape, self.ddof)
        return [results[statistic.op] for statistic in self.wanted]


def read_ops(op: Any) -> tuple[str, ...]:
    ops = tuple(op) if isinstance(op, tuple | list) else (op,)
    for name in ops:
        if not isinstance(name, str) or (name not in OPS and name not in ORDERED_OPS):
            raise unknown_op(name, [*OPS, *ORDERED_OPS])
    if not ops or len(set(ops)) < len(ops):
        raise ValueError(f"op must name at least one op, and each only once, but is {op!r}")
    return ops


def one_per_op(given: Any, ops: tuple[str, ...], what: str, shared: bool = True) -> list[Any]:
    if not isinstance(given, tuple | list):
        given = [given] * (len(ops) if shared or given is None else 1)
    if len(given) != len(ops):
        raise ValueError(f"{what} needs one entry for each of the {len(ops)} ops")
    return list(given)


def promoted_as(given: Any, tensor: Tensor | None) -> Any:
    """What an operand counts as in promotion: its dtype, unless it is a Python number or None."""
    if type(given) is int and given < 0:  # it must keep its sign beside an unsigned operand
        return np.dtype(np.int8)
    return given if tensor is None or type(given) in (int, float, complex) else tensor.dtype


def write_recipe(
    ops: tuple[str, ...],
    values: DType,
    operands: list[Any],
    dtype: Any,
    fill_value: Any,
    skipna: bool,
    ddof: float,
    targets: list[Tensor | None] | None = None,
    device: Device = CPU,
    fuse: bool = True,
    min_count: int = 0,
) -> Recipe:
    """`operands` is what `promoted_as` gives for the values and the weights."""
    operands = [operand for operand in operands if operand is not None]
    targets = targets or [None] * len(ops)
    wanted = describe(ops, values, operands, dtype, fill_value, targets, device)
    wanted = fused(wanted) if fuse else wanted
    if least := read_min_count(min_count):
        wanted = [with_min_count(statistic, least) for statistic in wanted]
    if not isinstance(ddof, numbers.Real):
        raise TypeError(f"ddof must be a real number, not {ddof!r}")
    counter = Reducer("count", WIDE[values.kind], False)
    reducers = reducers_of(wanted, counter)
    return Recipe(wanted, reducers, counter, bool(skipna) and values.kind in "fc", float(ddof))


def reducers_of(wanted: list[Statistic], counter: Reducer) -> list[Reducer]:
    reducers = [statistic.reducer for statistic in wanted]
    if any(map(needs_counter, wanted)):
        reducers.append(counter)
    return list(dict.fromkeys(reducers))


def read_min_count(min_count: int) -> int:
    try:
        least = operator.index(min_count)
    except TypeError:
        raise TypeError(f"min_count must be an integer, not {min_count!r}") from None
    if least < 0:
        raise ValueError(f"min_count cannot be negative, but is {least}")
    return min(least, 2**62)


def with_min_count(statistic: Statistic, least: int) -> Statistic:
    op, dtype, fill = OPS[statistic.op], statistic.dtype, statistic.fill
    if statistic.op == "count":
        return statistic
    if fill is None:
        is_float_total = op.kind is Kind.TOTAL and dtype.kind in "fc"
        empty = math.nan if is_float_total else op.empty_value(dtype)
        fill = read_fill(statistic.op, empty, dtype)
    return statistic._replace(fill=fill, least=least)


def leaner(statistic: Statistic, values: DType, wanted: list[Statistic]) -> Statistic:
    """The statistic with its op's lean reducer, unless another op needs the full one anyway."""
    op, reducer = OPS[statistic.op], statistic.reducer
    is_shared = sum(other.reducer == reducer for other in wanted) > 1
    if op.lean is None or reducer.name != op.reducer or reducer.weighted or is_shared:
        return statistic
    dtype = COMPARED_AS.get(values, values) if op.kind is Kind.MEMBER else reducer.dtype
    lean = Reducer(op.lean, dtype, False)
    # Two results cannot both be written over one table.
    is_taken = any(other.reducer == lean for other in wanted)
    return statistic if is_taken else statistic._replace(reducer=lean)


def describe(
    ops: tuple[str, ...],
    values: DType,
    operands: list[Any],
    dtype: Any,
    fill_value: Any,
    targets: list[Tensor | None],
    device: Device,
) -> list[Statistic]:
    has_weights = len(operands) > 1
    for kind in map(np.result_type, operands):
        if kind.kind not in WIDE:
            raise TypeError(f"aggregate is not defined for {kind}; convert it with astype()")
    if has_weights and not any(OPS[name].weighted for name in ops):
        *most, last = (name for name, op in OPS.items() if op.weighted)
        raise ValueError(f"weights apply to {', '.join(most)} and {last}, not to {', '.join(ops)}")
    dtypes = one_per_op(dtype, ops, "dtype")
    if len(ops) > 1 and not isinstance(dtype, tuple | list):
        dtypes = [dtype if callable(OPS[name].dtype) else None for name in ops]
    fills = one_per_op(fill_value, ops, "fill_value")
    wanted = []
    for name, asked, target, fill in zip(ops, dtypes, targets, fills, strict=True):
        op = OPS[name]
        weighted = has_weights and op.weighted
        if weighted and op.kind is Kind.ESTIMATE and np.result_type(operands[1]).kind == "c":
            raise TypeError(f"the weights of {name} must be real")
        source = np.result_type(*operands) if weighted else values
        natural = op.dtype(source) if callable(op.dtype) else op.dtype
        result = result_dtype(name, natural, asked, target, device)
        stored = result if target is None else target.dtype
        if stored != result:
            read_fill(name, fill, stored)  # it must fit both
        narrowed = [
            kind
            for kind in (result, stored)
            if kind.kind in "iu" and op.kind is not Kind.TOTAL and not np.can_cast(natural, kind)
        ]
        reducer, fill = op.reducer_for(source, result, weighted), read_fill(name, fill, result)
        wanted.append(Statistic(name, reducer, result, fill, stored, narrowed))
    return wanted


def fused(wanted: list[Statistic]) -> list[Statistic]:
    """Let SUMMARY serve the ops that it can, if it replaces the moments and two more reducers."""
    served = {
        item.op: item.reducer.name
        for item in wanted
        if OPS[item.op].read_summary and item.reducer.dtype == FLOAT64 and not item.reducer.weighted
    }
    if len(set(served.values())) < 3 or "moments" not in served.values():
        return wanted
    return [item._replace(reducer=SUMMARY) if item.op in served else item for item in wanted]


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
        return np.array(OPS[op].empty_value(dtype), dtype) if OPS[op].kind is Kind.MEMBER else None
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
    return statistic.fill is not None and statistic.reducer.tally(statistic.least) is None


def vacancy_of(statistic: Statistic, fields: Fields, counted: Fields) -> Vacancy | None:
    if statistic.fill is None:
        return None
    name = statistic.reducer.tally(statistic.least)
    if name is not None:
        return Vacancy(fields[name], 0 if name == "position" else statistic.least, statistic.fill)
    return Vacancy(counted["count"], statistic.least, statistic.fill)


def finish(
    statistic: Statistic, fields: Fields, counted: Fields, shape: tuple[int, ...], ddof: float
) -> Tensor:
    op, reducer = OPS[statistic.op], statistic.reducer
    if reducer.weighted and "spread" in fields and call(np.any, call(np.less, fields["weight"], 0)):
        raise ValueError(f"the weights of {statistic.op} cannot be negative")
    read = op.read_summary if op.read_summary and reducer == SUMMARY else op.read
    formula, vacancy = read(counted | fields, ddof), vacancy_of(statistic, fields, counted)
    if statistic.narrowed and 0 not in shape:
        found = formula.values
        require_fit(statistic, call(np.where, vacancy.bins(), 0, found) if vacancy else found)
    result = evaluate(formula, vacancy, shape, statistic.dtype)
    return result if result.dtype == statistic.stored else copy_of(result, statistic.stored)


def require_fit(statistic: Statistic, result: Tensor) -> None:
    for value in (int(call(np.min, result)), int(call(np.max, result))):
        for dtype in statistic.narrowed:
            if not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
                raise OverflowError(
                    f"{statistic.op!r} gives {value}, which does not fit in {dtype}"
                )
