"""Reads tables of reducer states, by the layout that C++ reports."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from ctensor._array.calling.types import DType
from ctensor._array.views import view_of_storage
from ctensor._core.storage import Storage
from ctensor._indexed.reduce import state_fields, state_size

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

Fields = dict[str, "Tensor"]
# The fields that count a bin's values, and those that only tell whether it got one.
COUNTS = ("count", "weight")
TALLIES = (*COUNTS, "position", "seen")


class Reducer(NamedTuple):
    name: str
    dtype: DType
    weighted: bool

    @property
    def size(self) -> int:
        return state_size(self.name, self.dtype)

    @property
    def fields(self) -> Mapping[str, tuple[DType, int]]:
        return state_fields(self.name, self.dtype)

    def tally(self, least: int) -> str | None:
        """The field that tells whether a bin has `least` values, if there is one."""
        names = () if self.weighted else COUNTS if least > 1 else TALLIES
        return next((name for name in names if name in self.fields), None)

    def read(self, states: Storage, shape: tuple[int, ...]) -> Fields:
        steps = [self.size * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        fields = {}
        for name, (dtype, offset) in self.fields.items():
            start = offset // dtype.itemsize if states.nbytes else 0
            strides = [step // dtype.itemsize for step in steps]
            fields[name] = view_of_storage(states, dtype, start, shape, strides)
        return fields
