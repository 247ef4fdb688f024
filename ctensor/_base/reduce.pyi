from collections.abc import Sequence
from typing import Any

from ctensor._core.device import DeviceLike
from ctensor._core.storage import Storage
from ctensor._tensor import Tensor

def operand(data: object, device: DeviceLike) -> Tensor: ...
def state_size(op: str, dtype: Any) -> int: ...
def reduce(
    shape: Sequence[int],
    index: object,
    axis: int,
    values: Tensor,
    reducers: list[Any],
    *,
    mode: Any,
    summation: str,
    source: object,
    weights: Tensor | None,
    where: object,
    skip_nan: bool,
) -> list[Storage]: ...
