import numpy as np
from numpy.typing import DTypeLike, NDArray

def merge(
    op: str, dtype: DTypeLike, states: NDArray[np.int64], later: NDArray[np.int64]
) -> None: ...
