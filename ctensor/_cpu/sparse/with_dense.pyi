import numpy as np

def times_dense(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    col_count: int,
    dense: np.ndarray,
    out: np.ndarray | None,
    check_first: bool,
) -> np.ndarray | None: ...
