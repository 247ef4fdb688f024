from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ctensor._array.tensor import TensorBase
from ctensor._core.device import DeviceLike
from ctensor._core.storage import Backend
from ctensor._indexed.types import Mode

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

class PlanBase:
    _labels: Tensor
    _offsets: Tensor
    _order: Tensor | None
    _source: Tensor | None
    _grouped_source: Tensor | None
    _source_span: int
    _layout: Any
    _sizes: tuple[int, ...]
    _modes: tuple[Mode, ...]
    def _install(
        self,
        labels: Tensor,
        offsets: Tensor,
        order: Tensor | None,
        source: Tensor | None,
        grouped_source: Tensor | None,
        source_span: int,
        layout: object,
        sizes: tuple[int, ...],
        modes: tuple[Mode, ...],
    ) -> None: ...

def locate(
    indices: Sequence[object], sizes: int | Sequence[int], mode: object, device: DeviceLike
) -> Tensor: ...
def backend_of(tensor: TensorBase) -> Backend: ...
def frozen(tensor: TensorBase) -> Tensor: ...
