from typing import Self, final

import numpy as np
from numpy.typing import NDArray

from ctensor._core.storage import Strided

MODES: dict[str, int]

@final
class GridCall:
    def __new__(
        cls,
        grid: Strided,
        axes: list[tuple[Strided, float, float, str]],
        values: Strided,
        masked: Strided | None,
        order: int,
        sizes: tuple[int, ...] | None = None,
    ) -> Self: ...
    def stencils(self) -> NDArray[np.int64]: ...
    def bounds(self, axis: int) -> tuple[float, float]: ...
    def refuses(self, axis: int, position: Strided) -> bool: ...

def may_overlap(a: Strided, b: Strided) -> bool: ...
