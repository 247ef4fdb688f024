"""The fields of exact sums, which depend on the true sums alone.

Each sum has "terms", doubles along a last axis, and "digits", rows of (cell, place, digit) that add
digit * 2^(52 place). Nearly every sum fits in its terms.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ctensor._array.calling.types import Array
from ctensor._indexed.ops import Statistic
from ctensor._indexed.states import States

SUMS = {
    "sum": ("real", "imag"),
    "mean": ("real", "imag", "weight"),
    **dict.fromkeys(("var", "std"), ("real", "imag", "weight", "squares")),
}


class Sum(NamedTuple):
    key: str  # of its statistic
    name: str
    table: int
    terms: Array  # a view of the states


def sums_of(held: Mapping[str, Statistic], part: States) -> Iterator[Sum]:
    """The exact sums that the statistics need. Several may share one."""
    arrays = part.arrays()
    for key, statistic in held.items():
        table = part.aggregation.reducers.index(statistic.reducer)
        for name, words in part.sums(table).items():
            if name in SUMS.get(statistic.op, ()):
                terms = arrays[table].view(np.float64)[..., words]
                yield Sum(key, name, table, terms.reshape(*part.shape, terms.shape[-1]))


def read_sums(held: Mapping[str, Statistic], part: States) -> dict[str, dict[str, Array]]:
    """By statistic, then by field. The part must be private."""
    part.canonicalize()
    fields: dict[str, dict[str, Array]] = {key: {} for key in held}
    for key, name, table, terms in sums_of(held, part):
        fields[key] |= {f"{name} terms": terms.copy(), f"{name} digits": part.digits(table, name)}
    return fields


def write_sums(
    held: Mapping[str, Statistic], fields: Mapping[str, Mapping[str, Array]], part: States
) -> None:
    """Fill an empty part. The fields may have fewer terms, or lack weights or an imaginary part."""
    distinct = {(each.table, each.name): each for each in sums_of(held, part)}
    for key, name, table, terms in distinct.values():
        given = fields.get(f"float {key}", fields[key])  # a sum of integers may have wrapped
        if (found := given.get(f"{name} terms")) is not None:
            terms[..., : found.shape[-1]] = found
            part.add_digits(table, name, given[f"{name} digits"])
        elif name == "weight":
            terms[..., 0] = fields["count"]["count"]
