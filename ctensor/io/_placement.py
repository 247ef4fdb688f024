"""`map_location`: which device each loaded storage goes to."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ctensor._array.convert import as_tensor
from ctensor._array.views import view_of_storage
from ctensor._core.device import CPU, DeviceLike, device
from ctensor._core.storage import Storage, backend_for
from ctensor.io._arrays import MAX_AXES
from ctensor.io._errors import FROM_CALLER

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

MapLocation: TypeAlias = (
    DeviceLike | Mapping[Any, DeviceLike] | Callable[[Storage, str], Storage | None] | None
)


def device_or_name(location: Any) -> device | str:
    """A device, or the name of one that ctensor does not have, such as "mps:0"."""
    try:
        return device(location)
    except ValueError:
        return str(location)


class Placement:
    def __init__(self, map_location: MapLocation) -> None:
        self._function: Callable[[Storage, str], Storage | None] | None = None
        self._table: dict[device | str, device | str] = {}
        self._everything: device | None = None
        if isinstance(map_location, Mapping):
            self._table = {device_or_name(old): device(new) for old, new in map_location.items()}
        elif callable(map_location):
            self._function = map_location
        elif map_location is not None:
            self._everything = device(map_location)
            backend_for(self._everything)

    def storage(self, read: Callable[[], np.ndarray], location: str) -> Storage:
        """A storage for the vector that `read` gives, which is not read if it has nowhere to go."""
        target = CPU if self._function else self._device_for(location)
        storage = as_tensor(read()).storage()
        try:
            chosen = self._function(storage, location) if self._function else storage.to(target)
            if chosen is None:
                return storage.to(self._device_for(location))
            if not isinstance(chosen, Storage):
                raise TypeError(
                    f"map_location must return a Storage or None, not {type(chosen).__name__}"
                )
            if (chosen.dtype, len(chosen)) != (storage.dtype, len(storage)):
                raise ValueError(f"map_location was given {storage} but returned {chosen}")
            return chosen
        except Exception as error:
            if FROM_CALLER not in getattr(error, "__notes__", ()):
                error.add_note(FROM_CALLER)
            raise

    def tensor(self, array: np.ndarray) -> Tensor | np.ndarray:
        """A tensor for a dense array from a format that records no device, if one can hold it."""
        if array.ndim > MAX_AXES:
            return array
        whole = as_tensor(array)
        storage = self.storage(lambda: np.asarray(whole), "cpu")
        return view_of_storage(storage, whole.dtype, 0, whole.shape, whole.stride())

    def _device_for(self, location: str) -> device:
        saved = device_or_name(location)
        target: device | str = self._everything or self._table.get(saved) or saved
        try:
            backend_for(target)
        except (RuntimeError, ValueError) as cause:
            error = RuntimeError(
                f"cannot load a tensor saved on {location:.50} to {target!s:.50}, which is not "
                f'available here; pass map_location="cpu" to load it on the CPU'
            )
            error.add_note(FROM_CALLER)
            raise error from cause
        return device(target)
