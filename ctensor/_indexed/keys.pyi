from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ctensor._array.tensor import TensorBase
from ctensor._cpu.backend import PackedMask

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

def is_integer_key(item: object) -> bool: ...
def leading_indices(array: object, key: object) -> tuple[Any, ...] | None: ...
def place_where(target: TensorBase, bits: PackedMask, values: TensorBase) -> None: ...
def register_subscripts(
    reader: Callable[[Tensor, Any], Tensor], writer: Callable[[Tensor, Any, Any], None]
) -> None: ...
