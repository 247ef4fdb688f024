"""The options and the named results of the scatter family."""

from __future__ import annotations

import functools
from collections import namedtuple
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, cast

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

ScatterOp: TypeAlias = Literal["set", "sum", "prod", "min", "max", "and", "or"]
AggregateOp: TypeAlias = Literal[
    "sum", "prod", "min", "max", "any", "all", "count", "mean", "var", "std", "first", "last",
    "argmin", "argmax", "logsumexp", "median", "quantile", "nunique",
]  # fmt: skip
AccumulateOp: TypeAlias = Literal["sum", "prod", "min", "max", "count", "last"]
TakeMode: TypeAlias = Literal["raise", "wrap", "clip"]
Mode: TypeAlias = Literal[TakeMode, "drop"]
Modes: TypeAlias = Mode | Sequence[Mode]
Summation: TypeAlias = Literal["reproducible", "serial", "fastest", "exact"]


class _Default(str):
    """The default mode, which unlike an explicit "raise" gives way to that of a Plan or Bins."""


RAISE = cast(Mode, _Default("raise"))


class Aggregates(tuple["Tensor", ...]):
    """The results of several ops, in order and by name. It has only the ops that were asked for."""

    __slots__ = ()
    _fields: tuple[AggregateOp, ...]
    _asdict: Callable[[], dict[AggregateOp, Tensor]]
    sum: Tensor
    prod: Tensor
    min: Tensor
    max: Tensor
    any: Tensor
    all: Tensor
    count: Tensor  # type: ignore[assignment]
    mean: Tensor
    var: Tensor
    std: Tensor
    first: Tensor
    last: Tensor
    argmin: Tensor
    argmax: Tensor
    logsumexp: Tensor
    median: Tensor
    quantile: Tensor
    nunique: Tensor

    if not TYPE_CHECKING:  # which keeps the tuple's own signatures

        def __getitem__(self, key):
            if isinstance(key, str):
                raise TypeError(f"read a result as an attribute, as in stats.{key}, or by position")
            return super().__getitem__(key)

    def __reduce__(self) -> tuple[object, ...]:
        return named_results, (self._fields, *self)


@functools.cache
def result_class(ops: tuple[str, ...]) -> type[Any]:
    fields = namedtuple("Aggregates", ops)  # type: ignore[misc]
    return type("Aggregates", (fields, Aggregates), {"__slots__": (), "__module__": "ctensor"})


def named_results(ops: tuple[str, ...], *results: Any) -> Any:
    """Pickles of a named result call this, so its module and name are a stored format."""
    return result_class(ops)(*results)
