import numpy as np

def in_bounds(coordinates: tuple[np.ndarray, ...], extents: tuple[int, ...]) -> bool: ...
def is_canonical(indptr: np.ndarray, indices: np.ndarray, col_count: int) -> bool: ...
def expand_rows(indptr: np.ndarray, indices: np.ndarray, dtype: np.dtype) -> np.ndarray: ...
def times_dense(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, dense: np.ndarray
) -> np.ndarray: ...
def times_sparse(
    left_indptr: np.ndarray,
    left_indices: np.ndarray,
    left_values: np.ndarray,
    right_indptr: np.ndarray,
    right_indices: np.ndarray,
    right_values: np.ndarray,
    col_count: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
