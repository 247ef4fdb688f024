from typing import Any

import numpy as np

from ctensor._base.keys import Indexable

DLPACK_CPU: int
DLPACK_CUDA: int
DLPACK_CUDA_MANAGED: int

class Exportable(Indexable):
    def numpy(self, *, force: bool = False) -> np.ndarray: ...
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray: ...
    def _lend_storage(self) -> None: ...
    @property
    def __array_interface__(self) -> dict[str, Any]: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
