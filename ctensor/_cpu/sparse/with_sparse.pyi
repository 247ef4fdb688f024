import numpy as np

def times_sparse(
    left: tuple[np.ndarray, ...], right: tuple[np.ndarray, ...], col_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
