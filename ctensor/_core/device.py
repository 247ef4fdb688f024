"""Device names."""

from __future__ import annotations

import operator
import re
from typing import TypeAlias


class device:
    """Where a tensor lives: `device("cpu")`, `device("cuda:1")` or `device("cuda", 1)`.

    "cuda" alone, like the integer 0, means "cuda:0". A device equals its full name as a string.
    """

    __slots__ = ("_index", "_type")
    __module__ = "ctensor"
    _type: str
    _index: int | None

    def __init__(self, type: DeviceLike, index: int | None = None) -> None:
        if isinstance(type, int) and not isinstance(type, bool):
            name = f"cuda:{type}"
        else:
            name = str(type) if index is None else f"{type}:{operator.index(index)}"
        match = re.fullmatch(r"cpu(?::0)?|(cuda)(?::([0-9]{1,9}))?", name)
        if match is None:
            raise ValueError(f"unknown device {name!r}; expected 'cpu', 'cuda' or 'cuda:<index>'")
        self._type = match[1] or "cpu"
        self._index = int(match[2] or 0) if match[1] else None

    @property
    def type(self) -> str:
        """Either "cpu" or "cuda"."""
        return self._type

    @property
    def index(self) -> int | None:
        """The GPU's number, or None for the CPU."""
        return self._index

    def __str__(self) -> str:
        return self._type if self._index is None else f"{self._type}:{self._index}"

    def __repr__(self) -> str:
        return f"device({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return str(self) == str(other) if isinstance(other, device | str) else NotImplemented

    def __hash__(self) -> int:
        return hash(str(self))

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return device, (str(self),)


DeviceLike: TypeAlias = device | str | int
CPU = device("cpu")
