"""Values that NumPy reads as attributes and PyTorch calls as methods."""

from __future__ import annotations

import math
import operator
from typing import overload


class Size(tuple[int, ...]):
    """A shape, as `Tensor.size()` returns it. Constructors read it as a shape, not as data."""

    __slots__ = ()
    __module__ = "ctensor"

    def numel(self) -> int:
        """The number of elements in a tensor of this shape."""
        return math.prod(self)

    def __repr__(self) -> str:
        return f"Size({list(self)})"


class Count(int):
    """An int that returns itself when called, and pickles as a plain int."""

    __slots__ = ()

    def __call__(self) -> int:
        return int(self)

    def __reduce__(self) -> tuple[type[int], tuple[int]]:
        return int, (int(self),)


class ElementCount(Count):
    """`Tensor.size`: the element count which, when called, gives the shape or one extent."""

    _shape: tuple[int, ...]

    @overload  # type: ignore[override]
    def __call__(self, dim: None = None) -> Size: ...
    @overload
    def __call__(self, dim: int) -> int: ...
    def __call__(self, dim: int | None = None) -> Size | int:
        if dim is None:
            return Size(self._shape)
        ndim = len(self._shape)
        if not -ndim <= operator.index(dim) < ndim:
            raise IndexError(f"dim {dim} is out of bounds for a tensor of {ndim} dimensions")
        return self._shape[dim]
