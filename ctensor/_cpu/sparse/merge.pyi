import numpy as np

def merge(
    left: tuple[np.ndarray, ...],
    right: tuple[np.ndarray, ...],
    col_count: int,
    adding: bool,
    indptr_dtype: np.dtype,
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None: ...
