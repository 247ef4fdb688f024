from typing import Any, NamedTuple

import numpy as np

RESULTS: tuple[str, ...]
EXACT_SUMMATION: int

class Reducer(NamedTuple):
    name: str
    id: int
    dtype: np.dtype[Any]
    weighted: bool
    results: tuple[str, ...]

def find_reducer(op: str, cell_dtype: int, value_dtype: int, summation: int) -> int: ...
def reducer_of(
    op: str, dtype: np.dtype[Any], summation: int = -1, weighted: bool = False
) -> Reducer: ...
