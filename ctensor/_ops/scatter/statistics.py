"""The ops of `aggregate`: which reducer each needs, and how its states become a result.

The record layouts are those of include/ctensor/statistics.h.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ctensor._base.dispatch import call
from ctensor._base.reduce import state_size
from ctensor._base.views import view_of_storage
from ctensor._core.storage import Storage

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

DType = np.dtype[Any]
INT64, FLOAT64 = np.dtype(np.int64), np.dtype(np.float64)
WIDE = {"b": INT64, "i": INT64, "u": np.dtype(np.uint64), "f": FLOAT64, "c": np.dtype(complex)}

REDUCER_OF = {
    "sum": "sum",
    "prod": "prod",
    "min": "argmin",
    "max": "argmax",
    "any": "truth",
    "all": "truth",
    "count": "count",
    "mean": "mean",
    "var": "moments",
    "std": "moments",
    "first": "first",
    "last": "last",
    "argmin": "argmin",
    "argmax": "argmax",
    "logsumexp": "logsumexp",
}
WEIGHTED = ("sum", "mean", "var", "std")
INEXACT = ("mean", "var", "std", "logsumexp")
FIXED_DTYPE: dict[str, DType] = {"count": INT64, "argmin": INT64, "argmax": INT64}
FIXED_DTYPE |= {"any": np.dtype(bool), "all": np.dtype(bool)}
SUMMARY_OPS = ("sum", "mean", "var", "std", "min", "max", "count")

# The fields of each state: v has the values' wide dtype, f is float64 and i is int64.
PICK = {"value": "v", "position": "i"}
FIELDS = {
    "sum": {"sum": "v"},
    "prod": {"prod": "v"},
    "count": {"count": "i"},
    "truth": {"seen": "i"},
    "first": PICK,
    "last": PICK,
    "argmin": PICK,
    "argmax": PICK,
    "mean": {"sum": "v", "weight": "f"},
    "moments": {"mean": "v", "spread": "f", "weight": "f"},
    "logsumexp": {"sum": "v", "peak": "f"},
    "summary": dict.fromkeys(("mean", "spread", "weight", "sum", "min", "max"), "f"),
}


class Reducer(NamedTuple):
    name: str
    dtype: DType
    weighted: bool


Fields = dict[str, "Tensor"]


def natural_dtype(op: str, values: DType) -> DType:
    """The dtype of NumPy's matching reduction; `values` is already promoted with any weights."""
    if op in FIXED_DTYPE:
        return FIXED_DTYPE[op]
    if values.kind in "biu":
        return FLOAT64 if op in INEXACT else WIDE[values.kind] if op in ("sum", "prod") else values
    return np.finfo(values).dtype if op in ("var", "std") else values


def choose_reducer(op: str, values: DType, result: DType, weighted: bool) -> Reducer:
    wide = WIDE[values.kind]
    if wide.kind in "iu" and (op in INEXACT or (op in ("sum", "prod") and result.kind in "fc")):
        wide = FLOAT64
    return Reducer(REDUCER_OF[op], wide, weighted)


def fuse(reducers: dict[str, Reducer]) -> dict[str, Reducer]:
    """Let one `summary` reducer serve the ops that it can, when it would replace at least three."""
    served = [
        op
        for op, reducer in reducers.items()
        if op in SUMMARY_OPS and reducer.dtype == FLOAT64 and not reducer.weighted
    ]
    replaced = {reducers[op].name for op in served}
    if len(replaced) < 3 or "moments" not in replaced:
        return reducers
    return reducers | dict.fromkeys(served, Reducer("summary", FLOAT64, False))


def read_fields(reducer: Reducer, states: Storage, shape: tuple[int, ...]) -> Fields:
    size, offset = state_size(reducer.name, reducer.dtype), 0
    steps = [size * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    fields = {}
    for name, code in FIELDS[reducer.name].items():
        dtype = {"v": reducer.dtype, "f": FLOAT64, "i": INT64}[code]
        start = offset // dtype.itemsize if states.nbytes else 0
        strides = [step // dtype.itemsize for step in steps]
        fields[name] = view_of_storage(states, dtype, start, shape, strides)
        offset += dtype.itemsize
    return fields


def knows_emptiness(reducer: Reducer) -> bool:
    return not reducer.weighted and reducer.name not in ("sum", "prod", "logsumexp")


def empty_bins(fields: Fields) -> Tensor:
    if "position" in fields:
        return call(np.less, fields["position"], 0)
    tally = next(fields[name] for name in ("count", "seen", "weight") if name in fields)
    return call(np.equal, tally, 0)


def variance(fields: Fields, ddof: float) -> Tensor:
    weight = fields["weight"]
    freedom = call(np.maximum, call(np.subtract, weight, ddof), 0.0) if ddof else weight
    quotient = call(np.divide, fields["spread"], freedom)
    return call(np.where, empty_bins(fields), math.nan, quotient) if ddof < 0 else quotient


def total(fields: Fields) -> Tensor:
    # A sum starts from -0.0, where an empty bin must read 0.0.
    sums = fields["sum"]
    return call(np.add, sums, 0, out=sums) if len(fields) == 1 and sums.dtype.kind in "fc" else sums


def chosen(name: str) -> Callable[[Fields, float], Tensor]:
    return lambda fields, _: fields[name if name in fields else "value"]


# What each op gives in wide form. Only the ops in PICKED leave their empty bins unset.
RESULT: dict[str, Callable[[Fields, float], Tensor]] = {
    "sum": lambda fields, _: total(fields),
    "prod": chosen("prod"),
    "min": chosen("min"),
    "max": chosen("max"),
    "first": chosen("value"),
    "last": chosen("value"),
    "argmin": chosen("position"),
    "argmax": chosen("position"),
    "count": lambda fields, _: fields["count" if "count" in fields else "weight"],
    "any": lambda fields, _: call(np.equal, call(np.bitwise_and, fields["seen"], 1), 1),
    "all": lambda fields, _: call(np.less, fields["seen"], 2),
    "mean": lambda fields, _: call(np.divide, fields["sum"], fields["weight"]),
    "var": variance,
    "std": lambda fields, ddof: call(np.sqrt, variance(fields, ddof)),
    "logsumexp": lambda fields, _: call(np.add, call(np.log, fields["sum"]), fields["peak"]),
}
PICKED = ("min", "max", "first", "last")
