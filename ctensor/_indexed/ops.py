"""The ops of `aggregate`, one record each."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ctensor._array.calling.types import DType
from ctensor._array.dispatch import call
from ctensor._indexed.groups.logarithm import log_of_totals
from ctensor._indexed.results import Formula
from ctensor._indexed.states import Fields, Reducer

BOOL, INT64, FLOAT64 = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float64)
WIDE = {"b": INT64, "i": INT64, "u": np.dtype(np.uint64), "f": FLOAT64, "c": np.dtype(complex)}
SUMMARY = Reducer("summary", FLOAT64, False)

# Turns a state's fields and `ddof` into the formula of a result.
Reader = Callable[[Fields, float], Formula]


class Kind(enum.Enum):
    TOTAL = "exact for integers, which wrap"
    ESTIMATE = "computed in floating point, with real weights"
    MEMBER = "one of the bin's values, so the state of an empty bin holds no result"
    POSITION = "a place in the index"
    TALLY = "a count or a truth"


class Op(NamedTuple):
    kind: Kind
    reducer: str  # as reducer_list.h names it; its C++ state gives the fields
    read: Reader
    dtype: DType | Callable[[DType], DType]  # fixed, or found from the values' dtype
    empty: float  # what an empty bin gives; NaN stands for 0 in a dtype without it
    weighted: bool = False
    read_summary: Reader | None = None  # if SUMMARY can stand in for its reducer
    exact: str | None = None  # the reducer for 64-bit integers, which floats would round
    lean: str | None = None  # a smaller one, for use beside a count of each bin's values

    def empty_value(self, dtype: DType) -> float:
        return 0 if math.isnan(self.empty) and dtype.kind not in "fc" else self.empty

    def reducer_for(self, values: DType, result: DType, weighted: bool) -> Reducer:
        in_floats = self.kind is Kind.ESTIMATE or (self.kind is Kind.TOTAL and result.kind in "fc")
        wide = WIDE[values.kind]
        if self.exact and values == wide and values.kind in "iu" and not weighted:
            return Reducer(self.exact, wide, False)
        return Reducer(self.reducer, inexact(wide) if in_floats else wide, weighted)


def same(values: DType) -> DType:
    return values


def widened(values: DType) -> DType:
    return WIDE[values.kind] if values.kind in "biu" else values


def inexact(values: DType) -> DType:
    return FLOAT64 if values.kind in "biu" else values


def real(values: DType) -> DType:
    return np.finfo(inexact(values)).dtype


def field(name: str) -> Reader:
    return lambda fields, _: Formula(fields[name])


def total(fields: Fields, _: float) -> Formula:
    return Formula(fields["sum"], unsigned_zero=fields["sum"].dtype.kind in "fc")


def some(fields: Fields, _: float) -> Formula:
    return Formula(call(np.equal, call(np.bitwise_and, fields["seen"], 1), 1))


def every(fields: Fields, _: float) -> Formula:
    return Formula(call(np.less, fields["seen"], 2))


def mean(fields: Fields, _: float) -> Formula:
    sums = fields["sum"]
    if "wraps" in fields:
        sums = call(np.add, call(np.multiply, fields["wraps"], 2.0**64), sums)
    return Formula(sums, fields["weight" if "weight" in fields else "count"])


def variance(fields: Fields, ddof: float) -> Formula:
    return Formula(fields["spread"], fields["weight"], ddof)


def deviation(fields: Fields, ddof: float) -> Formula:
    return Formula(fields["spread"], fields["weight"], ddof, root=True)


def log_total(fields: Fields, _: float) -> Formula:
    return Formula(call(np.add, log_of_totals(fields["sum"]), fields["peak"]))


OPS = {
    "sum": Op(Kind.TOTAL, "sum", total, widened, 0, True, field("sum")),
    "prod": Op(Kind.TOTAL, "prod", field("prod"), widened, 1),
    "min": Op(
        Kind.MEMBER, "argmin", field("value"), same, math.nan, False, field("lowest"), lean="min"
    ),
    "max": Op(
        Kind.MEMBER, "argmax", field("value"), same, math.nan, False, field("highest"), lean="max"
    ),
    "any": Op(Kind.TALLY, "truth", some, BOOL, False),
    "all": Op(Kind.TALLY, "truth", every, BOOL, True),
    "count": Op(Kind.TALLY, "count", field("count"), INT64, 0, False, field("weight")),
    "mean": Op(Kind.ESTIMATE, "mean", mean, inexact, math.nan, True, mean, "exact mean", "sum"),
    "var": Op(Kind.ESTIMATE, "moments", variance, real, math.nan, True, variance, "moments"),
    "std": Op(Kind.ESTIMATE, "moments", deviation, real, math.nan, True, deviation, "moments"),
    "first": Op(Kind.MEMBER, "first", field("value"), same, math.nan),
    "last": Op(Kind.MEMBER, "last", field("value"), same, math.nan),
    "argmin": Op(Kind.POSITION, "argmin", field("position"), INT64, -1),
    "argmax": Op(Kind.POSITION, "argmax", field("position"), INT64, -1),
    "logsumexp": Op(Kind.ESTIMATE, "logsumexp", log_total, inexact, -math.inf),
}

# These fold nothing, so they have no reducer: see ordered.py. Each gives this for an empty bin.
ORDERED_OPS = {"median": math.nan, "quantile": math.nan, "nunique": 0}
