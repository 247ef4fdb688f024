from typing import TYPE_CHECKING

from ctensor._base.tensor import TensorBase
from ctensor._core.device import DeviceLike
from ctensor._ops.calling.types import DTypeLike, ShapeLike

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

def as_tensor(data: object) -> Tensor: ...
def wrap(result: object) -> Tensor: ...
def share(array: object) -> Tensor: ...
def new(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    *,
    zeroed: bool = False,
    fortran: bool = False,
) -> Tensor: ...
def copy_of(
    tensor: TensorBase,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    order: str = "C",
) -> Tensor: ...
def cast_for_assignment(value: object, target: TensorBase) -> Tensor: ...
def assign(target: TensorBase, value: object) -> int: ...
def writable_target(target: object) -> Tensor: ...
def write_back(target: object, written: TensorBase) -> int: ...
