from collections.abc import Iterable
from typing import TYPE_CHECKING, Never, final

from ctensor._array.calling.types import Axis
from ctensor._core.device import device as Device
from ctensor._indexed.indexer import Indexer

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

@final
class Request:
    index: Indexer
    values: Tensor
    weights: Tensor | None
    where: Tensor | None
    source: Tensor | None
    axis: int
    device: Device
    sizes: tuple[int, ...]
    bins: int
    shape: tuple[int, ...]
    before: tuple[int, ...]
    after: tuple[int, ...]
    index_shape: tuple[int, ...]
    updates_shape: tuple[int, ...]
    extents: tuple[int, int, int]
    def __init__(self, *args: Never) -> None: ...
    def require_valid(self) -> int: ...
    def require_room(self, cell_bytes: float) -> int: ...
    def flat_values(self) -> Tensor: ...
    def flat_where(self) -> Tensor | None: ...
    def rows(self) -> Tensor | None: ...
    def labels(self) -> Tensor: ...
    def labels_in_place(self) -> tuple[Tensor, bool]: ...
    def sorted(self) -> tuple[Tensor, Tensor | None]: ...

def parse(
    index: object,
    values: object,
    *,
    size: object = None,
    axis: Axis = 0,
    source: object = None,
    weights: object = None,
    where: object = None,
    mode: object = ...,
    summation: str = "reproducible",
    targets: Iterable[Tensor | None] | None = None,
) -> Request: ...
def parse_index(
    index: object, size: object, source: object, mode: object
) -> tuple[Request, Tensor | None]: ...
def implied_size(labels: Tensor) -> int: ...
def device_of(*operands: object) -> Device: ...
def operand(data: object, device: Device) -> Tensor: ...
