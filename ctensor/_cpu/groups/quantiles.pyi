import enum
from typing import final

from ctensor._core.storage import Strided

class Blend(enum.IntEnum):
    MIDPOINT = 0
    LINEAR = 1
    LOWER = 2

@final
class Selection:
    def __new__(
        cls,
        values: Strided,
        results: list[tuple[float, Blend, Strided]],
        distinct: Strided | None,
        counts: Strided | None,
        skipna: bool,
    ) -> Selection: ...
    def by_order(
        self, offsets: Strided, order: Strided | None, rows: Strided | None, mask: Strided | None
    ) -> None: ...
    def by_labels(self, labels: Strided, bins: int, strict: bool) -> bool: ...
