from typing import TYPE_CHECKING

from ctensor._core.device import DeviceLike

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

def as_index(index: object, what: str = "index", device: DeviceLike | None = None) -> Tensor: ...
