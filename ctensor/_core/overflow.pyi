from collections.abc import Callable
from types import TracebackType
from typing import Self, TypeVar, TypeVarTuple

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")

def report_overflow(name: bytes) -> int: ...
def watched(
    name: bytes, kernel: Callable[[*_Arguments], _Result], *arguments: *_Arguments
) -> _Result: ...

class Deferred:
    def __new__(cls, name: bytes | None = None, *, when: bool = True) -> Self: ...
    @property
    def overflowed(self) -> bool: ...
    def __enter__(self) -> Self: ...
    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None: ...
