"""The options of the scatter family."""

from collections.abc import Sequence
from typing import Literal, TypeAlias, cast

ScatterOp: TypeAlias = Literal["set", "sum", "prod", "min", "max", "and", "or"]
AggregateOp: TypeAlias = Literal[
    "sum", "prod", "min", "max", "any", "all", "count", "mean", "var", "std", "first", "last",
    "argmin", "argmax", "logsumexp", "median", "quantile", "nunique",
]  # fmt: skip
AccumulateOp: TypeAlias = Literal["sum", "prod", "min", "max", "count", "last"]
TakeMode: TypeAlias = Literal["raise", "wrap", "clip"]
Mode: TypeAlias = Literal[TakeMode, "drop"]
Modes: TypeAlias = Mode | Sequence[Mode]
Summation: TypeAlias = Literal["reproducible", "serial", "fastest"]


class _Default(str):
    """The default mode, which unlike an explicit "raise" gives way to that of a Plan or Bins."""


RAISE = cast(Mode, _Default("raise"))
