"""The objects behind `Tensor.flags` and `Tensor.flat`."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from types import EllipsisType
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ctensor._api.memory import set_writable
from ctensor._array.calling.arguments import is_integer, on_host
from ctensor._array.calling.types import Array, ArrayLike, DTypeLike
from ctensor._array.tensor import is_readonly

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

FlatKey: TypeAlias = ArrayLike | slice | EllipsisType

FLAG_NAMES = {
    "C": "C_CONTIGUOUS",
    "F": "F_CONTIGUOUS",
    "O": "OWNDATA",
    "W": "WRITEABLE",
    "A": "ALIGNED",
    "X": "WRITEBACKIFCOPY",
}
DERIVED_FLAG_NAMES = {"B": "BEHAVED", "CA": "CARRAY", "FA": "FARRAY"}


class Flags:
    """A tensor's layout in NumPy's terms, as attributes or as keys. Only `writeable` can be set."""

    __slots__ = ("_tensor",)

    aligned = True
    owndata = False  # the Storage does
    writebackifcopy = False

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    @property
    def c_contiguous(self) -> bool:
        """Whether the elements lie without gaps in row-major order."""
        return self._tensor.is_contiguous("C")

    @property
    def f_contiguous(self) -> bool:
        """Whether the elements lie without gaps in column-major order."""
        return self._tensor.is_contiguous("F")

    contiguous = c_contiguous
    fortran = f_contiguous

    @property
    def forc(self) -> bool:
        """Whether the tensor is contiguous in either order."""
        return self.c_contiguous or self.f_contiguous

    @property
    def behaved(self) -> bool:
        """Whether the tensor is aligned, as all are, and writeable."""
        return self.writeable

    @property
    def carray(self) -> bool:
        """Whether the tensor is writeable and row-major."""
        return self.writeable and self.c_contiguous

    @property
    def farray(self) -> bool:
        """Whether the tensor is writeable and column-major, but not also row-major."""
        return self.writeable and self.f_contiguous and not self.c_contiguous

    @property
    def writeable(self) -> bool:
        """Whether writes through this tensor are allowed."""
        return not is_readonly(self._tensor)

    @writeable.setter
    def writeable(self, allowed: bool) -> None:
        set_writable(self._tensor, allowed)

    def __getitem__(self, key: str) -> bool:
        names = FLAG_NAMES | DERIVED_FLAG_NAMES
        name = names.get(key, key)
        if name not in (*names.values(), "CONTIGUOUS", "FORTRAN", "FORC"):
            raise KeyError(f"unknown flag {key!r}")
        return getattr(self, name.lower())

    def __setitem__(self, key: str, value: bool) -> None:
        if FLAG_NAMES.get(key, key) != "WRITEABLE":
            raise KeyError(f"flag {key!r} cannot be set")
        self.writeable = value

    def __repr__(self) -> str:
        return "".join(f"  {name} : {self[name]}\n" for name in FLAG_NAMES.values())


class Flat:
    """A tensor's elements in row-major order: an iterator that can also be indexed and assigned."""

    __slots__ = ("base", "index")

    def __init__(self, tensor: Tensor) -> None:
        self.base: Tensor = tensor
        self.index: int = 0

    def __len__(self) -> int:
        return self.base.numel()

    def __iter__(self) -> Iterator[Tensor]:
        return self

    def __next__(self) -> Tensor:
        if self.index >= len(self):
            raise StopIteration
        self.index += 1
        return self[self.index - 1]

    def _coordinates(self, position: Any) -> tuple[Any, ...]:
        position, count = operator.index(position), len(self)
        if not -count <= position < count:
            raise IndexError(f"index {position} is out of bounds for size {count}")
        return np.unravel_index(position % count, self.base.shape)

    def _positions(self, key: FlatKey) -> Array:
        if isinstance(key, slice) or key is Ellipsis:
            return np.arange(*(key if isinstance(key, slice) else slice(None)).indices(len(self)))
        positions = np.asarray(on_host(key))
        if positions.dtype.kind == "b" and positions.shape == (len(self),):
            return np.flatnonzero(positions)
        if isinstance(key, tuple) or (positions.dtype.kind not in "iu" and positions.size):
            raise IndexError("flat takes one index: integers, a slice, or a mask of its length")
        return positions if positions.size else positions.astype(np.intp)

    def __getitem__(self, key: FlatKey) -> Tensor:
        if is_integer(key):
            return self.base[self._coordinates(key)]
        return self.base.take(self._positions(key))

    def __setitem__(self, key: FlatKey, values: ArrayLike) -> None:
        if is_integer(key):
            self.base[self._coordinates(key)] = values
        else:
            self.base.put(self._positions(key), values)

    def copy(self) -> Tensor:
        """The elements as a new vector."""
        return self.base.flatten()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self.base.reshape(-1, copy=copy).numpy(), dtype, copy=copy and None)
