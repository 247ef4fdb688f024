from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._core.device import DeviceLike
from ctensor._core.storage import Storage

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

def operand(data: object, device: DeviceLike) -> Tensor: ...
def state_size(op: str, dtype: np.dtype[Any]) -> int: ...
def state_fields(op: str, dtype: np.dtype[Any]) -> Mapping[str, tuple[np.dtype[Any], int]]: ...
def reduce(
    shape: Sequence[int],
    index: object,
    axis: int,
    values: Tensor,
    reducers: Sequence[tuple[str, np.dtype[Any], bool]],
    *,
    mode: object,
    summation: str,
    source: object,
    weights: Tensor | None,
    where: object,
    skip_nan: bool,
) -> list[Storage]: ...
