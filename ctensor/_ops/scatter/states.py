"""Reads tables of reducer states, by the layout that C++ reports."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ctensor._base.dispatch import call
from ctensor._base.reduce import state_fields, state_size
from ctensor._base.views import view_of_storage
from ctensor._core.storage import Storage
from ctensor._ops.calling.types import DType

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

Fields = dict[str, "Tensor"]
# The fields that tell whether a bin got a value, and what they hold until it does.
UNTOUCHED = {"position": -1, "count": 0, "seen": 0, "weight": 0}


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

    def knows_emptiness(self) -> bool:
        return not self.weighted and not UNTOUCHED.keys().isdisjoint(self.fields)

    def read(self, states: Storage, shape: tuple[int, ...]) -> Fields:
        steps = [self.size * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        fields = {}
        for name, (dtype, offset) in self.fields.items():
            start = offset // dtype.itemsize if states.nbytes else 0
            strides = [step // dtype.itemsize for step in steps]
            fields[name] = view_of_storage(states, dtype, start, shape, strides)
        return fields


def empty_bins(fields: Fields) -> Tensor:
    name = next(name for name in UNTOUCHED if name in fields)
    return call(np.equal, fields[name], UNTOUCHED[name])
