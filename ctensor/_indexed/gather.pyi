from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from ctensor._array.calling.types import ArrayLike, Axis, Scalar, Target
from ctensor._indexed.types import Mode

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

_Out = TypeVar("_Out", bound=Target)

def gather(
    table: object,
    indices: Sequence[object],
    axes: int | Sequence[int],
    position: int,
    *,
    mode: object = "raise",
    out: object = None,
    along: bool = False,
    fill: object = None,
) -> Tensor: ...
@overload
def take(
    x: ArrayLike,
    indices: ArrayLike,
    axis: Axis | None = None,
    out: None = None,
    mode: Mode = "raise",
    *,
    fill_value: Scalar = 0,
    index: None = None,
) -> Tensor: ...
@overload
def take(
    x: ArrayLike,
    indices: ArrayLike,
    axis: Axis | None = None,
    out: _Out = ...,
    mode: Mode = "raise",
    *,
    fill_value: Scalar = 0,
) -> _Out: ...
@overload
def take(
    x: ArrayLike, *, input: None = None, index: ArrayLike, out: Tensor | None = None
) -> Tensor: ...
@overload
def take(
    x: None = None,
    indices: None = None,
    *,
    input: ArrayLike,
    index: ArrayLike,
    out: Tensor | None = None,
) -> Tensor: ...
def coordinates(
    index: Tensor, shape: tuple[int, ...], mode: object
) -> tuple[NDArray[np.intp], ...]: ...
