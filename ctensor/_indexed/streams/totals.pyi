from typing import Self, final

import numpy as np
from numpy.typing import NDArray

from ctensor._indexed.request import Request
from ctensor._indexed.states import States
from ctensor._indexed.streams.reducers import Reducers
from ctensor._indexed.streams.schema import Schema

MOST_UPDATES: int

@final
class Totals:
    def __new__(cls, reducers: Reducers, schema: Schema, sizes: tuple[int, ...]) -> Self: ...
    @property
    def states(self) -> States: ...
    @property
    def updates(self) -> int: ...
    @property
    def reducers(self) -> Reducers: ...
    @property
    def schema(self) -> Schema: ...
    @property
    def is_dense(self) -> bool: ...
    def add(self, request: Request, schema: Schema) -> None: ...
    def merge(
        self, bins: NDArray[np.int64], part: States, updates: int, schema: Schema
    ) -> None: ...
    def part(self) -> tuple[NDArray[np.int64], States]: ...
