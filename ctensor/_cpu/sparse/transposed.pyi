import numpy as np

def transposed_times_vector(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, col_count: int, dense: np.ndarray
) -> np.ndarray | None: ...
def transpose(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    col_count: int,
    indptr_dtype: np.dtype,
    indices_dtype: np.dtype,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
