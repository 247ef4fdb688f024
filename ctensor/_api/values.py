"""A tensor as Python's numbers, lists and bytes, and its copies and pickles."""

from __future__ import annotations

import copyreg
import math
import os
from collections.abc import Iterator
from copy import deepcopy
from typing import IO, TYPE_CHECKING, Any, SupportsIndex

from ctensor._api.conversion import clone
from ctensor._array.calling.arguments import on_host
from ctensor._array.calling.types import Order
from ctensor._array.convert import as_tensor, copy_of
from ctensor._array.dispatch import as_scalar
from ctensor._array.tensor import become, is_scalar
from ctensor._array.views import same_view

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


def tolist(self: Tensor) -> Any:
    """The elements as nested lists of Python numbers."""
    return on_host(self).tolist()


def tobytes(self: Tensor, order: Order | None = "C") -> bytes:
    """The raw bytes of the elements, in order C, F or A."""
    return on_host(self).tobytes(order)


def tofile(
    self: Tensor, fid: str | os.PathLike[str] | IO[Any], sep: str = "", format: str = "%s"
) -> None:
    """Write the bare elements to a file: as bytes, or as text if `sep` is given."""
    on_host(self).tofile(fid, sep, format)


def item(self: Tensor, *index: SupportsIndex | tuple[SupportsIndex, ...]) -> Any:
    """The only element, or the one at a flat position or an index, as a Python number."""
    if not self.is_cuda:
        return on_host(self).item(*index)
    if not index and self.numel() != 1:
        raise ValueError(f"item() needs one element, but the shape is {self.shape}")
    key: Any = index[0] if len(index) == 1 and isinstance(index[0], tuple) else index
    return on_host(self.flat[key[0]] if len(key) == 1 else self[key]).item()


def _only_element(tensor: Tensor, kind: str) -> Any:
    if tensor.numel() != 1:
        raise TypeError(
            f"only a tensor with one element converts to {kind}, but the shape is {tensor.shape}"
        )
    return on_host(tensor).item()


def to_bool(self: Tensor) -> bool:
    if self.numel() != 1:
        raise ValueError(
            f"the truth value of a tensor of shape {self.shape} is ambiguous; "
            "use any(), all() or size"
        )
    return bool(on_host(self).item())


def to_int(self: Tensor) -> int:
    return int(_only_element(self, "int"))


def to_float(self: Tensor) -> float:
    return float(_only_element(self, "float"))


def to_complex(self: Tensor) -> complex:
    return complex(_only_element(self, "complex"))


def to_index(self: Tensor) -> int:
    if self.ndim or self.dtype.kind not in "iu":
        raise TypeError("only a 0-d integer tensor can be used as an integer")
    return on_host(self).item()


def iterate(self: Tensor) -> Iterator[Tensor]:
    if self.ndim == 0:
        raise TypeError("iteration over a 0-d tensor")
    return map(same_view(self).__getitem__, range(len(self)))


def size_in_memory(self: Tensor) -> int:
    """The object and its own elements, as Dask counts an ndarray. An expanded axis counts once."""
    extents = (n if step else min(n, 1) for n, step in zip(self.shape, self.stride(), strict=True))
    held = min(math.prod(extents) * self.itemsize, self.storage().nbytes)
    return object.__sizeof__(self) + held


def shallow_copy(self: Tensor) -> Tensor:
    twin = self.__new__(type(self))
    become(twin, as_scalar(copy_of(self)) if is_scalar(self) else clone(self))
    if hasattr(self, "__dict__"):
        twin.__dict__.update(self.__dict__)
    return twin


def deep_copy(self: Tensor, memo: dict[int, Any]) -> Tensor:
    twin = memo[id(self)] = self.__copy__()
    if hasattr(self, "__dict__"):
        twin.__dict__.update(deepcopy(self.__dict__, memo))
    return twin


def reduce(self: Tensor) -> tuple[Any, ...]:
    # NumPy sends a contiguous array out of band under protocol 5.
    values = (self if self.flags.forc else clone(self)).asnumpy()
    state = {"values": values, "device": str(self.device), "scalar": is_scalar(self)}
    if hasattr(self, "__dict__"):
        state["attributes"] = self.__dict__
    return copyreg.__newobj__, (type(self),), state  # type: ignore[attr-defined]


def set_state(self: Tensor, state: dict[str, Any]) -> None:
    tensor = as_tensor(state["values"]).to(state["device"])
    become(self, as_scalar(copy_of(tensor)) if state["scalar"] else tensor)
    if "attributes" in state:
        self.__dict__.update(state["attributes"])
