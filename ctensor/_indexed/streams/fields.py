"""States as named arrays, which do not depend on the reducers that ran.

They are an Aggregator's stored form (docs/files.md), and carry its totals to a wider dtype.
"""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from ctensor._array.calling.types import Array, DType
from ctensor._core.reducers import Reducer
from ctensor._indexed.ops import EXACT_REDUCERS, FLOAT64, INT64, OPS, Kind, Statistic
from ctensor._indexed.states import States
from ctensor._indexed.streams.exact_fields import read_sums, write_sums
from ctensor._indexed.streams.schema import Reducers

# By statistic, then by field: an array in the shape of a part, with 0 in its empty cells.
# Exact sums have those of exact_fields.py.
Fields: TypeAlias = dict[str, dict[str, Array]]

# The members of each reducer's State, in order. They have the reducer's dtype, unless listed below.
MEMBERS = {
    "sum": "sum",
    "prod": "product",
    "scaled prod": "mantissa exponent",
    "count": "count",
    "truth": "seen",
    "mean": "sum weight",
    "integer mean": "sum wraps count",
    "moments": "mean spread weight",
    "summary": "mean spread weight sum min max",
    "logsumexp": "sum peak",
    **dict.fromkeys(("min", "max"), "value"),
    **dict.fromkeys(("first", "last", "argmin", "argmax"), "value position"),
    **{name: "count" for names in EXACT_REDUCERS.values() for name in names},  # and then sums
}
DTYPES: dict[str, DType] = dict.fromkeys(("exponent", "count", "seen", "position", "wraps"), INT64)
DTYPES |= dict.fromkeys(("weight", "spread", "peak"), FLOAT64)
# The fields of each op, of which it stores those that its reducer has.
FIELDS = {
    "sum": "sum",
    "prod": "product mantissa exponent",
    "mean": "sum wraps weight",
    "logsumexp": "sum peak",
    **dict.fromkeys(("var", "std"), "mean spread origin weight"),
    **dict.fromkeys(("any", "all"), "seen"),
    **dict.fromkeys(("min", "max", "first", "last"), "value"),
    **dict.fromkeys(("argmin", "argmax"), "value position"),
}


def state_dtype(reducer: Reducer) -> DType:
    members = {name: DTYPES.get(name, reducer.dtype) for name in MEMBERS[reducer.name].split()}
    if reducer.name == "moments" and reducer.dtype.kind in "iu":
        members |= {"mean": FLOAT64, "origin": reducer.dtype}
    return np.dtype(list(members.items()))


def members_of(statistic: Statistic) -> dict[str, str]:
    """For each field that it stores, the member of its reducer's State. Counts are stored once."""
    reducer, op = statistic.reducer, statistic.op
    if reducer.name == "summary" and OPS[op].kind is Kind.MEMBER:
        return {"value": op}
    stored = set(state_dtype(reducer).names or ()) - (set() if reducer.weighted else {"weight"})
    return {name: name for name in FIELDS.get(op, "").split() if name in stored}


def dtypes_of(reducers: Reducers) -> dict[str, dict[str, DType]]:
    """Those of the fields that `read_fields` gives, apart from exact sums."""
    return {
        key: {name: state_dtype(each.reducer)[member] for name, member in members_of(each).items()}
        for key, each in reducers.held.items()
    } | {"count": {"count": INT64}}


def tables_of(part: States) -> dict[Reducer, Array]:
    dtypes = {reducer: state_dtype(reducer) for reducer in part.aggregation.reducers}
    return {
        reducer: array[..., : dtype.itemsize].view(dtype).reshape(part.shape)
        for (reducer, dtype), array in zip(dtypes.items(), part.arrays(), strict=True)
    }


def read_fields(reducers: Reducers, part: States) -> Fields:
    counting = reducers.reading([reducers.held["count"]])
    counts = part.read_as(counting).finalize(keep=True)[0].numpy()
    tables, is_occupied, sums = tables_of(part), counts > 0, read_sums(reducers.held, part)
    return {
        key: sums[key]
        or {
            name: np.where(is_occupied, tables[statistic.reducer][member], 0)
            for name, member in members_of(statistic).items()
        }
        for key, statistic in reducers.held.items()
    } | {"count": {"count": counts}}


def write_fields(reducers: Reducers, fields: Fields, part: States) -> None:
    """Fill an empty part. The fields may be those of narrower dtypes, or lack weights."""
    counts, tables = fields["count"]["count"], tables_of(part)
    is_occupied = counts > 0
    defaults = {"count": counts, "weight": counts, "position": np.zeros((), INT64)}
    for table in tables.values():
        for name in defaults.keys() & set(table.dtype.names or ()):
            np.copyto(table[name], defaults[name], where=is_occupied)
    write_sums(reducers.held, fields, part)
    for key, statistic in reducers.held.items():
        members = members_of(statistic)
        given = promoted(key, statistic, fields) if members else {}
        for name in members.keys() & given.keys():
            column = tables[statistic.reducer][members[name]]
            np.copyto(column, exactly(given[name], column.dtype, key), where=is_occupied)


def promoted(key: str, statistic: Statistic, fields: Fields) -> dict[str, Array]:
    """A statistic's fields, in the terms of floats if it has turned from integers to those."""
    given = fields[key]
    if statistic.reducer.dtype.kind not in "fc":
        return given
    if f"float {key}" in fields:
        exactly(given.get("sum", np.zeros(0)), FLOAT64, key)
        return fields[f"float {key}"]
    if "origin" in given:
        return given | {"mean": given["mean"] + exactly(given["origin"], FLOAT64, key)}
    if "wraps" in given:
        return given | {"sum": exactly(given["sum"], FLOAT64, key) + given["wraps"] * 2.0**64}
    return given


def exactly(array: Array, dtype: DType, what: str) -> Array:
    """`array` as `dtype`. Raises if that would round an integer. Between integers, it may wrap."""
    if array.dtype.kind not in "iu" or dtype.kind in "iu":
        return array.astype(dtype, copy=False)
    large = array[(array > 2**53) | (array < -(2**53))] if array.itemsize == 8 else array[:0]
    with np.errstate(invalid="ignore"):
        floats = large.astype(FLOAT64)
        is_rounded = (floats.astype(large.dtype) != large) | (floats >= np.iinfo(large.dtype).max)
    for value in large[is_rounded][:1]:
        raise ValueError(
            f"these batches must be combined as {dtype}, which would round {value} ({what}); give "
            "them all one dtype with astype()"
        )
    return array.astype(dtype)
