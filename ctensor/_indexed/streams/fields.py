"""States as named arrays, which do not depend on the reducers that ran.

They are an Aggregator's stored form (docs/files.md), and carry its totals to a wider dtype. Only
this module knows how the reducers lay out their states.
"""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from ctensor._array.calling.types import Array, DType
from ctensor._core.reducers import Reducer
from ctensor._indexed.ops import EXACT_REDUCERS, FLOAT64, INT64, OPS, Kind, Statistic
from ctensor._indexed.states import States, empty_states
from ctensor._indexed.streams.reducers import Reducers

# By statistic, then by field: an array in the shape of a part, with 0 in its empty cells. An exact
# sum has two: "terms", with a further axis, and rows of "digits".
Fields: TypeAlias = dict[str, dict[str, Array]]

EXACT = {name for names in EXACT_REDUCERS.values() for name in names}
DIGIT_BITS = 52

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
    **dict.fromkeys(EXACT, "count"),  # and then their sums
}
DTYPES: dict[str, DType] = dict.fromkeys(("exponent", "count", "seen", "position", "wraps"), INT64)
DTYPES |= dict.fromkeys(("weight", "spread", "peak"), FLOAT64)
# The fields of each op, of which it stores those that its reducer has.
FIELDS = {
    "sum": "sum wraps",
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


def sums_of(statistic: Statistic) -> list[str]:
    """The names of the exact sums that it stores."""
    reducer, op = statistic.reducer, statistic.op
    if reducer.name not in EXACT or op == "count":
        return []
    is_stored = {
        "real": True,
        "imag": reducer.dtype.kind == "c",
        "weight": reducer.weighted and op != "sum",
        "squares": op in ("var", "std"),
    }
    return [name for name in is_stored if is_stored[name]]


def field_dtypes(reducers: Reducers) -> dict[str, dict[str, DType]]:
    """Those of the fields that `read_fields` gives."""
    found = {}
    for key, statistic in reducers.held.items():
        state = state_dtype(statistic.reducer)
        found[key] = {name: state[member] for name, member in members_of(statistic).items()}
        for name in sums_of(statistic):
            found[key] |= {f"{name} terms": FLOAT64, f"{name} digits": INT64}
    return found | {"count": {"count": INT64}}


def tables_of(part: States) -> dict[Reducer, Array]:
    """A view of each reducer's states, as records."""
    dtypes = {reducer: state_dtype(reducer) for reducer in part.aggregation.reducers}
    return {
        reducer: array[..., : dtype.itemsize].view(dtype).reshape(part.shape)
        for (reducer, dtype), array in zip(dtypes.items(), part.arrays(), strict=True)
    }


def terms_in(part: States, table: int, name: str) -> Array:
    """A view of the doubles of an exact sum, which lie along a last axis."""
    terms = part.arrays()[table].view(np.float64)[..., part.sums(table)[name]]
    return terms.reshape(*part.shape, terms.shape[-1])


def read_fields(reducers: Reducers, part: States) -> Fields:
    """The part must be private."""
    counting = reducers.reading([reducers.held["count"]])
    counts = part.read_as(counting).finalize(keep=True)[0].numpy()
    part.canonicalize()
    fields: Fields = {}
    tables, is_occupied = tables_of(part), counts > 0
    for key, statistic in reducers.held.items():
        states, table = tables[statistic.reducer], list(tables).index(statistic.reducer)
        members = members_of(statistic).items()
        fields[key] = {name: np.where(is_occupied, states[member], 0) for name, member in members}
        for name in sums_of(statistic):
            terms = terms_in(part, table, name)
            used = 1 + sum(bool(terms[..., k].any()) for k in range(1, terms.shape[-1]))
            fields[key][f"{name} terms"] = terms[..., :used].copy()
            fields[key][f"{name} digits"] = part.digits(table, name)
    return fields | {"count": {"count": counts}}


def part_of(reducers: Reducers, fields: Fields, axis: int) -> States:
    """The inverse of `read_fields`. The bins lie along `axis`."""
    counts = fields["count"]["count"]
    shape, is_occupied = counts.shape, counts > 0
    part = empty_states(reducers.aggregation, shape[:axis], (shape[axis],), shape[axis + 1 :])
    tables = tables_of(part)
    unstored = {"count": counts, "weight": counts, "position": np.zeros((), INT64)}
    for states in tables.values():
        for name in unstored.keys() & set(states.dtype.names or ()):
            np.copyto(states[name], unstored[name], where=is_occupied)
    sums: dict[tuple[int, str], dict[str, Array]] = {}  # several statistics may share one
    for key, statistic in reducers.held.items():
        for name, member in members_of(statistic).items():
            np.copyto(tables[statistic.reducer][member], fields[key][name], where=is_occupied)
        table = list(tables).index(statistic.reducer)
        sums |= {(table, name): fields[key] for name in sums_of(statistic)}
    for (table, name), given in sums.items():
        terms, room = given[f"{name} terms"], terms_in(part, table, name)
        fitting = min(terms.shape[-1], room.shape[-1])
        room[..., :fitting] = terms[..., :fitting]
        part.add_digits(table, name, given[f"{name} digits"])
        part.add_digits(table, name, digits_of(terms[..., fitting:]))
    return part


def digits_of(terms: Array) -> Array:
    """Rows of (cell, place, digit) that add up to the same as these finite terms."""
    (at,) = terms.ravel().nonzero()
    cells, numbers = at // max(terms.shape[-1], 1), terms.ravel()[at]
    places = (np.frexp(numbers)[1] - 53) // DIGIT_BITS  # that of a number's lowest bit
    high, low = np.divmod(np.ldexp(numbers, -DIGIT_BITS * places), 2.0**DIGIT_BITS)
    return np.hstack([(cells, places, low), (cells, places + 1, high)]).T.astype(np.int64)
