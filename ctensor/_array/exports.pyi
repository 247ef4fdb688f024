from typing import Any

from numpy.typing import DTypeLike, NDArray

from ctensor._array.tensor import TensorBase

DLPACK_CPU: int
DLPACK_CUDA: int
DLPACK_CUDA_MANAGED: int

def numpy(self: TensorBase, *, force: bool = False) -> NDArray[Any]: ...
def as_array(
    self: TensorBase, dtype: DTypeLike | None = None, copy: bool | None = None
) -> NDArray[Any]: ...
def array_interface(self: TensorBase) -> dict[str, Any]: ...
def dlpack(
    self: TensorBase,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any: ...
def dlpack_device(self: TensorBase) -> tuple[int, int]: ...
