from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._array.tensor import TensorBase
from ctensor._indexed.types import Mode

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

export_to_torch: Any

class Indexer:
    _name: str
    @property
    def _sizes(self) -> tuple[int, ...]: ...
    @property
    def _shape(self) -> tuple[int, ...]: ...
    @property
    def _source(self) -> Tensor | None: ...
    @property
    def _source_span(self) -> int: ...
    def _sorted(self) -> tuple[Tensor, Tensor | None] | None: ...

class PlanBase(Indexer):
    _labels: Tensor
    _offsets: Tensor
    _order: Tensor | None
    _grouped_source: Tensor | None
    _modes: tuple[Mode, ...]
    @property
    def _torch_tensors(self) -> tuple[Any, ...]: ...
    def _install(
        self,
        labels: Tensor,
        offsets: Tensor,
        order: Tensor | None,
        source: Tensor | None,
        source_span: int | None,
        sizes: tuple[int, ...],
        modes: tuple[Mode, ...],
    ) -> None: ...

def read_sizes(size: object, count: int) -> tuple[int, ...]: ...
def modes_of(mode: object, count: int) -> tuple[Any, ...]: ...
def narrowest(largest: int) -> type[np.signedinteger[Any]]: ...
def shaped(tensor: Tensor, shape: int | tuple[int, ...]) -> Tensor: ...
def sort_labels(labels: Tensor, bins: int) -> tuple[Tensor, Tensor | None]: ...
def frozen(tensor: TensorBase) -> Tensor: ...
