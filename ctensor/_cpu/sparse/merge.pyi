import numpy as np

def merge(
    left: tuple[np.ndarray, ...],
    right: tuple[np.ndarray, ...],
    col_count: int,
    ufunc: np.ufunc,
    indptr_dtype: np.dtype,
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None: ...
