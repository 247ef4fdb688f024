from collections.abc import Sequence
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
        positions: tuple[Strided, ...],
        geometry: tuple[int, Sequence[float], Sequence[float], Sequence[str]],
        values: Strided,
        masked: Strided | None,
        sizes: tuple[int, ...] | None = None,
        derivatives: Sequence[Sequence[int]] = (),
    ) -> Self: ...
    def stencils(self) -> NDArray[np.int64]: ...
    def bounds(self, axis: int) -> tuple[float, float]: ...
    def refuses(self, axis: int, position: Strided) -> bool: ...

def needs_float64(refused: int) -> bool: ...
def any_overlaps(written: object, *read: object) -> bool: ...
