import numpy as np

def combine(
    operation: str, left: tuple[np.ndarray, ...], right: tuple[np.ndarray, ...], col_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
