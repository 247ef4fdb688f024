"""What the arguments of `Tensor(...)` and of the typed constructors mean."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ctensor._api.convert.casting import converted
from ctensor._api.creation.sources import asarray
from ctensor._array.calling.arguments import integers, is_integer, size_arguments
from ctensor._array.calling.types import DeviceLike, DTypeLike
from ctensor._array.convert import new
from ctensor._array.views import view_of_storage
from ctensor._core.sizes import Size
from ctensor._core.storage import Storage

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


def initial_tensor(
    arguments: tuple[Any, ...], dtype: DTypeLike | None, device: DeviceLike | None
) -> Tensor:
    """The tensor for: nothing, sizes, a Size, a Storage or data, each with an optional dtype."""
    if not arguments:
        return new(0, dtype, device)
    source, rest = arguments[0], arguments[1:]
    if rest and is_integer(source) and is_integer(rest[0]):
        shape, rest = size_arguments(arguments)
        source = Size(integers(shape))
    if len(rest) + (dtype is not None) > 1 or (rest and is_integer(rest[0])):
        raise TypeError("expected either data or sizes, and at most one dtype")
    dtype = rest[0] if rest else dtype
    if isinstance(source, Size):
        return new(source, dtype, device, zeroed=True)
    if isinstance(source, Storage):
        whole = view_of_storage(source, source.dtype, 0, len(source))
        return converted(whole, dtype, device, copy=False)
    return asarray(source, dtype, device=device)
