"""The ops of `aggregate`: their dtypes, what an empty bin gives, and which reducers compute them.

Nothing here reads data. states.pyx calls it once for each combination of options.
"""

from __future__ import annotations

import enum
import math
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ctensor._array.calling.types import Array, DType
from ctensor._core.dtype import as_dtype
from ctensor._core.reducers import EXACT_SUMMATION, Reducer, reducer_of
from ctensor._indexed.hints import unknown_op

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

BOOL, INT64, FLOAT64 = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float64)
WIDE = {"b": INT64, "i": INT64, "u": np.dtype(np.uint64), "f": FLOAT64, "c": np.dtype(complex)}
COMPARED_AS: dict[DType, DType] = {
    BOOL: np.dtype(np.uint8),
    np.dtype(np.float16): np.dtype(np.float32),
}


class Kind(enum.Enum):
    TOTAL = "exact for integers, which wrap"
    ESTIMATE = "computed in floating point, with real weights"
    MEMBER = "one of the bin's values, so the state of an empty bin holds no result"
    POSITION = "a place in the index"
    TALLY = "a count or a truth"


class Op(NamedTuple):
    kind: Kind
    reducer: str  # as reducer_list.h names it
    dtype: DType | Callable[[DType], DType]  # fixed, or found from the values' dtype
    empty: float  # what an empty bin gives; NaN stands for 0 in a dtype without it
    weighted: bool = False
    for_integers: str | None = None  # the reducer for 64-bit integers, which floats would round
    for_rows: str | None = None  # one with a plain number as its state, which needs a count too

    def empty_value(self, dtype: DType) -> float:
        return 0 if math.isnan(self.empty) and dtype.kind not in "fc" else self.empty

    def reducer_for(self, values: DType, result: DType, weighted: bool, summation: int) -> Reducer:
        wide = WIDE[values.kind]
        if self.for_integers and values == wide and values.kind in "iu" and not weighted:
            return reducer_of(self.for_integers, wide, summation)
        in_floats = self.kind is Kind.ESTIMATE or (self.kind is Kind.TOTAL and result.kind in "fc")
        return reducer_of(self.reducer, inexact(wide) if in_floats else wide, summation, weighted)


def same(values: DType) -> DType:
    return values


def widened(values: DType) -> DType:
    return WIDE[values.kind] if values.kind in "biu" else values


def inexact(values: DType) -> DType:
    return FLOAT64 if values.kind in "biu" else values


def real(values: DType) -> DType:
    return np.finfo(inexact(values)).dtype


def is_narrow(dtype: DType) -> bool:
    return dtype not in (FLOAT64, WIDE["c"])


# The reducer named here is not always the one that runs: `fused` puts one in place of several,
# and `with_plain_states` picks a simpler one for rows.
OPS = {
    "sum": Op(Kind.TOTAL, "sum", widened, 0, weighted=True),
    "prod": Op(Kind.TOTAL, "prod", widened, 1),
    "min": Op(Kind.MEMBER, "argmin", same, math.nan, for_rows="min"),
    "max": Op(Kind.MEMBER, "argmax", same, math.nan, for_rows="max"),
    "any": Op(Kind.TALLY, "truth", BOOL, False),
    "all": Op(Kind.TALLY, "truth", BOOL, True),
    "count": Op(Kind.TALLY, "count", INT64, 0),
    "mean": Op(
        Kind.ESTIMATE, "mean", inexact, math.nan, True, for_integers="integer mean", for_rows="sum"
    ),
    "var": Op(Kind.ESTIMATE, "moments", real, math.nan, True, for_integers="moments"),
    "std": Op(Kind.ESTIMATE, "moments", real, math.nan, True, for_integers="moments"),
    "first": Op(Kind.MEMBER, "first", same, math.nan),
    "last": Op(Kind.MEMBER, "last", same, math.nan),
    "argmin": Op(Kind.POSITION, "argmin", INT64, -1),
    "argmax": Op(Kind.POSITION, "argmax", INT64, -1),
    "logsumexp": Op(Kind.ESTIMATE, "logsumexp", inexact, -math.inf),
}

# What replaces each reducer of floats under `summation="exact"`, without weights and with them.
EXACT_REDUCERS = {
    "sum": ("exact sum", "exact sum"),
    "mean": ("exact sum", "exact weighted mean"),
    "var": ("exact moments", "exact weighted moments"),
    "std": ("exact moments", "exact weighted moments"),
}
INEXACT_OPS = ("prod", "logsumexp")
# From so many cells, a compact sum gains more in the caches than it loses on hard data.
FEWEST_COMPACT_CELLS = 1 << 18

# These fold nothing, so they have no reducer. Each gives this for an empty bin.
ORDERED_OPS = {"median": math.nan, "quantile": math.nan, "nunique": 0}


class Statistic(NamedTuple):
    """One op of a call, with everything about its result decided."""

    op: str
    reducer: Reducer
    dtype: DType
    stored: DType  # that of `out`, if there is one
    fill: Array | None = None  # None where the reducer's own result for an empty bin stands
    min_count: int = 1  # a bin with fewer values gets `fill`
    must_fit: tuple[DType, ...] = ()  # the integer dtypes that might not hold it

    @property
    def result(self) -> str:
        """Which of its reducer's results it takes."""
        name = "position" if OPS[self.op].kind is Kind.POSITION else self.op
        if name == "sum" and "odd" in self.reducer.results and is_narrow(self.dtype):
            return "odd"
        return name if name in self.reducer.results else "value"

    @property
    def own_count(self) -> str | None:
        """The result of its reducer that tells whether a bin has enough values, if there is one."""
        names = ["count", "occupied"] if self.min_count == 1 else ["count"]
        offered = () if self.reducer.weighted else self.reducer.results
        return next((name for name in names if name in offered), None)

    @property
    def needs_counter(self) -> bool:
        is_used = self.fill is not None or self.reducer.name == OPS[self.op].for_rows
        return is_used and self.own_count is None


# Reading the options.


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
        raise ValueError(
            f"{what} needs one entry for each of the {len(ops)} ops, but has {len(given)}; a list "
            "or tuple here gives each op its own"
        )
    return list(given)


def require_numbers(dtype: DType) -> None:
    if dtype.kind not in WIDE:
        raise TypeError(f"aggregate is not defined for {dtype}; convert it with astype()")


def promoted(values: Any, data: Tensor, weights: Any, factors: Tensor) -> DType:
    """The dtype of a value times its weight. Each comes as it was given, and as a tensor."""
    operands = []
    for given, tensor in (values, data), (weights, factors):
        require_numbers(tensor.dtype)
        if type(given) is int and given < 0:  # it must keep its sign beside an unsigned operand
            operands.append(np.dtype(np.int8))
        else:
            operands.append(given if type(given) in (int, float, complex) else tensor.dtype)
    return np.result_type(*operands)


def read_count(given: Any, what: str) -> int:
    try:
        count = operator.index(given)
    except TypeError:
        raise TypeError(f"{what} must be an integer, not {given!r}") from None
    if count < 0:
        raise ValueError(f"{what} cannot be negative, but is {count}")
    return count


def read_min_count(min_count: int) -> int:
    return min(read_count(min_count, "min_count"), 2**62)


def read_ddof(ddof: float) -> float:
    if not isinstance(ddof, numbers.Real):
        raise TypeError(f"ddof must be a real number, not {ddof!r}")
    return float(ddof)


def result_dtype(op: str, natural: DType, asked: Any, stored: DType | None) -> DType:
    """`asked`, or else `stored`, which is the dtype of `out`, or else `natural`."""
    result = natural
    for dtype in (asked, stored):
        if dtype is not None:
            narrower = as_dtype(dtype)
            both_integers = result.kind in "iu" and narrower.kind in "iu"
            if not both_integers and not np.can_cast(result, narrower, "same_kind"):
                raise TypeError(f"cannot give the {result} result of {op!r} as {narrower}")
            result = narrower
    return result if asked is None else as_dtype(asked)


def read_fill(op: str, fill: Any, dtype: DType) -> Array:
    number = fill.item() if hasattr(fill, "item") else fill
    if not isinstance(number, numbers.Number) or np.ma.is_masked(fill):
        raise TypeError(f"fill_value must be a number, not {fill!r}")
    fill = number
    problem = f"fill_value {fill!r} does not fit in the {dtype} result of {op!r}"
    if dtype.kind != "c" and fill.imag:
        raise ValueError(problem)
    if dtype.kind in "biu":
        if not isinstance(fill, int) and not float(fill.real).is_integer():
            raise ValueError(f"{problem}; convert the values to floats, or fill with an integer")
        fill = int(fill.real)
        lowest, highest = (
            (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        )
        if not lowest <= fill <= highest:
            raise OverflowError(problem)
    with np.errstate(over="ignore"):  # bfloat16 would not report it
        stored = np.array(fill if dtype.kind == "c" else fill.real, dtype)
    if np.isinf(stored) and abs(fill) != math.inf:
        raise OverflowError(problem)
    return stored


def default_fill(name: str, dtype: DType, min_count: int) -> float | None:
    """What a bin with too few values gets, unless its reducer gives that by itself."""
    op = OPS[name]
    if min_count and op.kind is Kind.TOTAL and dtype.kind in "fc":
        return math.nan
    return op.empty_value(dtype) if min_count or op.kind is Kind.MEMBER else None


def read_statistics(
    ops: tuple[str, ...],
    values: DType,
    weights: DType | None,
    product: DType | None,
    dtype: Any,
    fill_value: Any,
    min_count: int,
    out_dtypes: Sequence[DType | None] | None,
    summation: int,
) -> list[Statistic]:
    """Check the options of a call. `product` is the dtype of a value times its weight."""
    require_numbers(values)
    if weights is not None and not any(OPS[name].weighted for name in ops):
        *most, last = (name for name, op in OPS.items() if op.weighted)
        raise ValueError(f"weights apply to {', '.join(most)} and {last}, not to {', '.join(ops)}")
    dtypes = one_per_op(dtype, ops, "dtype")
    if len(ops) > 1 and not isinstance(dtype, tuple | list):
        dtypes = [dtype if callable(OPS[name].dtype) else None for name in ops]
    fills, outs = one_per_op(fill_value, ops, "fill_value"), one_per_op(out_dtypes, ops, "out")
    min_count = read_min_count(min_count)
    statistics = []
    for name, asked, out, fill in zip(ops, dtypes, outs, fills, strict=True):
        op = OPS[name]
        weighted = weights is not None and op.weighted
        if weights is not None and weights.kind == "c" and weighted and op.kind is Kind.ESTIMATE:
            raise TypeError(f"the weights of {name} must be real")
        source = product if weighted and product is not None else values
        natural = op.dtype(source) if callable(op.dtype) else op.dtype
        result = result_dtype(name, natural, asked, out)
        stored = result if out is None else out
        least = 0 if name == "count" else min_count
        if fill is None:
            fill = default_fill(name, result, least)
        elif stored != result:
            read_fill(name, fill, stored)  # it must fit both
        must_fit = tuple(
            kind
            for kind in (result, stored)
            if kind.kind in "iu" and op.kind is not Kind.TOTAL and not np.can_cast(natural, kind)
        )
        reducer = op.reducer_for(source, result, weighted, summation)
        fill = None if fill is None else read_fill(name, fill, result)
        statistics.append(Statistic(name, reducer, result, stored, fill, max(least, 1), must_fit))
    return with_exact_sums(statistics, values) if summation == EXACT_SUMMATION else statistics


def refuse_inexact(op: str) -> None:
    if op in INEXACT_OPS:
        raise ValueError(f"summation 'exact' is for sum, mean, var and std, not for {op!r}")


def with_exact_sums(statistics: Sequence[Statistic], values: DType) -> list[Statistic]:
    """The reducers for `summation="exact"`. Those of other ops and integer sums round nothing."""
    has_moments = any(item.op in ("var", "std") for item in statistics)
    changed = []
    for item in statistics:
        refuse_inexact(item.op)
        dtype, weighted = item.reducer.dtype, item.reducer.weighted
        if item.op == "sum" and item.dtype.kind not in "biufc":
            raise TypeError(f"an exact sum cannot be rounded to {item.dtype}")
        if item.op in EXACT_REDUCERS and item.dtype.kind not in "biu":
            name = EXACT_REDUCERS["var" if has_moments and not weighted else item.op][weighted]
            if values.kind in "iu" and values.itemsize == 8 and not weighted:
                dtype = values  # which float64 would round
            item = item._replace(reducer=reducer_of(name, dtype, weighted=weighted))
        changed.append(item)
    return changed


# Faster reducers that give the same results. Each function takes statistics and returns them with
# their reducers replaced.


def has_usual_reducer(statistic: Statistic) -> bool:
    return statistic.reducer.name == OPS[statistic.op].reducer and not statistic.reducer.weighted


def fused(statistics: Sequence[Statistic], name: str) -> list[Statistic]:
    """For single values: unweighted float64 moments share one state with a sum, mean or extreme."""
    summary = reducer_of(name, FLOAT64)
    covered = [
        statistic
        for statistic in statistics
        if statistic.op in summary.results
        and statistic.reducer.dtype == FLOAT64
        and has_usual_reducer(statistic)
    ]
    names = {statistic.reducer.name for statistic in covered} - {"count"}
    ops = {statistic.op for statistic in covered} if "moments" in names and len(names) > 1 else ()
    return [item._replace(reducer=summary) if item.op in ops else item for item in statistics]


def with_plain_states(
    statistics: Sequence[Statistic], values: DType, whole_rows: bool
) -> list[Statistic]:
    """For rows: states that are plain numbers, whose loops vectorise, beside a table of counts.

    Whole rows share one count for each bin. Rows with gaps need one for each cell, which pays only
    for the extremes of floats.
    """
    changed = []
    for statistic in statistics:
        op, reducer = OPS[statistic.op], statistic.reducer
        is_shared = sum(other.reducer == reducer for other in statistics) > 1
        if op.for_rows and has_usual_reducer(statistic) and not is_shared:
            if whole_rows and op.kind is Kind.MEMBER:
                reducer = reducer_of(op.for_rows, COMPARED_AS.get(values, values))
            elif whole_rows or (op.kind is Kind.MEMBER and reducer.dtype == FLOAT64):
                reducer = reducer_of(op.for_rows, reducer.dtype)
        changed.append(statistic._replace(reducer=reducer))
    return changed


def with_own_emptiness(
    statistics: Sequence[Statistic], values: DType, skipna: bool
) -> list[Statistic]:
    """For extremes of floats in one call: a number for each, which can say that it is empty."""
    if len(statistics) == 2 and not skipna:
        return [item._replace(reducer=reducer_of("range", FLOAT64)) for item in statistics]
    prefix, dtype = ("nan", COMPARED_AS.get(values, values)) if skipna else ("marked ", FLOAT64)
    return [item._replace(reducer=reducer_of(prefix + item.op, dtype)) for item in statistics]


def with_scaled_products(statistics: Sequence[Statistic]) -> list[Statistic]:
    """For parts that are merged: products of floats that cannot overflow before their result."""
    return [
        item._replace(reducer=reducer_of("scaled prod", item.reducer.dtype))
        if item.op == "prod" and item.reducer.dtype.kind in "fc"
        else item
        for item in statistics
    ]


def with_compact_sums(statistics: Sequence[Statistic]) -> list[Statistic]:
    """For states that end with their call: exact sums without a count, where none is needed."""
    usual = reducer_of("exact sum", FLOAT64).id
    users = [item for item in statistics if item.reducer.id == usual or item.op == "count"]
    if [(item.op, item.min_count) for item in users] != [("sum", 1)]:
        return list(statistics)
    compact = reducer_of("exact compact sum", FLOAT64, weighted=users[0].reducer.weighted)
    return [item._replace(reducer=compact) if item is users[0] else item for item in statistics]


def with_shared_count(statistics: Sequence[Statistic]) -> list[Statistic]:
    """Read the op "count" from another op's states, if those count their values."""
    for other in statistics:
        if other.own_count == "count":
            return [
                item._replace(reducer=other.reducer) if item.op == "count" else item
                for item in statistics
            ]
    return list(statistics)
