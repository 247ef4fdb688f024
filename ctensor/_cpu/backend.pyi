from collections.abc import Callable
from typing import Any, type_check_only

import numpy as np

from ctensor._core.storage import Backend, Strided

@type_check_only
class PackedMask:
    @property
    def count(self) -> int: ...
    def locate(self, out: Strided) -> None: ...
    def select(self, source: Strided, out: Strided) -> None: ...
    def place(self, target: Strided, values: Strided) -> None: ...

class CpuBackend(Backend):
    loop_tables: dict[object, object]
    reductions: dict[object, Callable[[tuple[Any, ...], dict[str, Any]], Any]]
    power_ufunc: Callable[[np.dtype[Any], complex], np.ufunc | None]
    pack_mask: Callable[[Strided], PackedMask]

HOST: CpuBackend
