from typing import final

import numpy as np

MAX_EXTENT: int

@final
class SlotMap:
    @property
    def entry_count(self) -> int: ...
    @property
    def slot_count(self) -> int: ...
    def sum(self, values: np.ndarray, sums: np.ndarray) -> None: ...
    def slots(self) -> np.ndarray: ...

def analyse(
    rows: np.ndarray, cols: np.ndarray, row_count: int, col_count: int
) -> tuple[SlotMap, np.ndarray, np.ndarray]: ...
def sum_triplets(
    rows: np.ndarray, cols: np.ndarray, values: np.ndarray, row_count: int, col_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
