from collections.abc import Sequence
from typing import Any, TypeVar, overload

from ctensor._tensor import Tensor

_Out = TypeVar("_Out")

def gather(
    table: object,
    indices: Sequence[object],
    axes: int | Sequence[int],
    position: int,
    *,
    mode: Any = "raise",
    out: object = None,
    along: bool = False,
) -> Tensor: ...
@overload
def take(
    x: object, indices: object, axis: int | None = None, out: None = None, mode: str = "raise"
) -> Tensor: ...
@overload
def take(
    x: object, indices: object, axis: int | None = None, out: _Out = ..., mode: str = "raise"
) -> _Out: ...
