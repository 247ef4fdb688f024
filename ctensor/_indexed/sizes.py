"""Names that have moved. This goes once its last users import them from their new homes."""

from collections.abc import Sequence
from typing import Any

from ctensor._indexed.bounds import require_room
from ctensor._indexed.indexer import modes_of, read_sizes
from ctensor._indexed.request import device_of
from ctensor._indexed.small import implied_size

__all__ = ["device_of", "modes_of", "read_sizes", "require_room"]


def infer_sizes(indices: Sequence[Any], mode: object) -> tuple[int, ...]:
    """One more than each index's largest label."""
    for name in modes_of(mode, 1):
        if name in ("wrap", "clip"):
            raise ValueError(f"mode {name!r} needs size")
    return tuple(map(implied_size, indices))
