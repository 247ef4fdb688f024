import numpy as np

def select(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    col_count: int,
    rows: np.ndarray,
    cols: np.ndarray | range,
    indices_dtype: np.dtype,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
def locate(
    indptr: np.ndarray,
    indices: np.ndarray,
    col_count: int,
    rows: np.ndarray,
    cols: np.ndarray,
    ascending: bool,
) -> np.ndarray: ...
def clear_rows_columns(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, fixed: np.ndarray
) -> None: ...
