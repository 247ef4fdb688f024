"""What an .npz file loads as."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from ctensor.io._errors import BadFileError


@dataclass(frozen=True)
class Unreadable:
    """Holds the place of a sound member that may not or cannot be loaded."""

    reason: str


def readable(value: Any) -> Any:
    if type(value) is Unreadable:
        raise BadFileError(value.reason)
    return value


class Members(dict[str, Any]):
    """A dict that also serves where NumPy's NpzFile did. An unreadable member raises when read."""

    @property
    def files(self) -> list[str]:
        """The names of the members."""
        return list(self)

    def close(self) -> None:
        """Does nothing: the file was closed when it had been loaded."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getitem__(self, name: str) -> Any:
        return readable(super().__getitem__(name))

    def __iter__(self) -> Iterator[str]:
        # With this overridden, dict(), | and ** read through __getitem__.
        return super().__iter__()

    def __reduce__(self) -> tuple[type[Self], tuple[dict[str, Any]]]:
        return type(self), (dict(self),)

    def copy(self) -> Self:
        return type(self)(self)

    def get(self, name: str, default: Any = None, /) -> Any:
        return readable(super().get(name, default))

    def setdefault(self, name: str, default: Any = None, /) -> Any:
        return readable(super().setdefault(name, default))

    def pop(self, name: str, /, *default: Any) -> Any:
        self.get(name)
        return super().pop(name, *default)

    def popitem(self) -> tuple[str, Any]:
        self.get(next(reversed(self), ""))
        return super().popitem()

    def values(self) -> Any:
        self._require_readable()
        return super().values()

    def items(self) -> Any:
        self._require_readable()
        return super().items()

    def _require_readable(self) -> None:
        for value in super().values():
            readable(value)
