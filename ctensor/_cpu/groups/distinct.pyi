from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

def number_rows(
    columns: list[NDArray[np.generic]],
    masked: NDArray[np.uint8] | None,
    sort: bool,
    dropna: bool,
    allocate: Callable[[int], Iterable[NDArray[np.generic]]],
    wide: bool,
) -> NDArray[np.signedinteger]: ...
