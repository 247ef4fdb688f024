from typing import TypeAlias

import numpy as np

_Cut: TypeAlias = tuple[int, np.ndarray, np.ndarray]

def cut_rows(rows: np.ndarray, row_count: int) -> _Cut: ...
def worth_gathering(rows: np.ndarray, row_count: int, col_count: int, cut: _Cut) -> bool: ...
def gather(
    rows: np.ndarray,
    cols: np.ndarray,
    values: np.ndarray,
    row_count: int,
    col_count: int,
    cut: _Cut,
    memory: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
