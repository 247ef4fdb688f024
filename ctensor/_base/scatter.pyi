from collections.abc import Sequence
from typing import TypeVar

_Target = TypeVar("_Target")

RAISE: str

class Inputs: ...

def scatter_into(
    target: _Target,
    index: object,
    values: object,
    op: str = "sum",
    *,
    axis: int = 0,
    source: object = None,
    weights: object = None,
    where: object = None,
    mode: str | Sequence[str] = "raise",
    summation: str = "reproducible",
) -> _Target: ...
def scatter(
    target: object,
    indices: Sequence[object],
    axes: int | Sequence[int],
    position: int,
    values: object,
    op: str,
    *,
    mode: str | Sequence[str] = "raise",
    summation: str = "reproducible",
    weights: object = None,
    where: object = None,
    source: object = None,
    along: bool = False,
    assigning: bool = False,
    negate: bool = False,
) -> None: ...
