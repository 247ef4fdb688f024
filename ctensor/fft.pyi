from typing import Literal, TypeAlias

from ctensor._array.calling.dialect import dialects
from ctensor._array.calling.types import (
    ArrayLike,
    Axes,
    Axis,
    DeviceLike,
    DTypeLike,
    Out,
    ShapeLike,
)
from ctensor._tensor import Tensor

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift",
    "ihfft", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip

_Norm: TypeAlias = Literal["backward", "ortho", "forward"]

@dialects
def fft(
    a: ArrayLike, n: int | None = None, axis: Axis = -1, norm: _Norm | None = None, out: Out = None
) -> Tensor: ...
@dialects
def ifft(
    a: ArrayLike, n: int | None = None, axis: Axis = -1, norm: _Norm | None = None, out: Out = None
) -> Tensor: ...
@dialects
def rfft(
    a: ArrayLike, n: int | None = None, axis: Axis = -1, norm: _Norm | None = None, out: Out = None
) -> Tensor: ...
@dialects
def irfft(
    a: ArrayLike, n: int | None = None, axis: Axis = -1, norm: _Norm | None = None, out: Out = None
) -> Tensor: ...
@dialects
def hfft(
    a: ArrayLike, n: int | None = None, axis: Axis = -1, norm: _Norm | None = None, out: Out = None
) -> Tensor: ...
@dialects
def ihfft(
    a: ArrayLike, n: int | None = None, axis: Axis = -1, norm: _Norm | None = None, out: Out = None
) -> Tensor: ...
@dialects
def fft2(
    a: ArrayLike,
    s: ShapeLike | None = None,
    axes: Axes = (-2, -1),
    norm: _Norm | None = None,
    out: Out = None,
) -> Tensor: ...
@dialects
def ifft2(
    a: ArrayLike,
    s: ShapeLike | None = None,
    axes: Axes = (-2, -1),
    norm: _Norm | None = None,
    out: Out = None,
) -> Tensor: ...
@dialects
def rfft2(
    a: ArrayLike,
    s: ShapeLike | None = None,
    axes: Axes = (-2, -1),
    norm: _Norm | None = None,
    out: Out = None,
) -> Tensor: ...
@dialects
def irfft2(
    a: ArrayLike,
    s: ShapeLike | None = None,
    axes: Axes = (-2, -1),
    norm: _Norm | None = None,
    out: Out = None,
) -> Tensor: ...
@dialects
def fftn(
    a: ArrayLike,
    s: ShapeLike | None = None,
    axes: Axes | None = None,
    norm: _Norm | None = None,
    out: Out = None,
) -> Tensor: ...
@dialects
def ifftn(
    a: ArrayLike,
    s: ShapeLike | None = None,
    axes: Axes | None = None,
    norm: _Norm | None = None,
    out: Out = None,
) -> Tensor: ...
@dialects
def rfftn(
    a: ArrayLike,
    s: ShapeLike | None = None,
    axes: Axes | None = None,
    norm: _Norm | None = None,
    out: Out = None,
) -> Tensor: ...
@dialects
def irfftn(
    a: ArrayLike,
    s: ShapeLike | None = None,
    axes: Axes | None = None,
    norm: _Norm | None = None,
    out: Out = None,
) -> Tensor: ...
@dialects
def fftshift(x: ArrayLike, axes: Axes | None = None) -> Tensor: ...
@dialects
def ifftshift(x: ArrayLike, axes: Axes | None = None) -> Tensor: ...
def fftfreq(
    n: int, d: float = 1.0, device: DeviceLike | None = None, *, dtype: DTypeLike | None = None
) -> Tensor: ...
def rfftfreq(
    n: int, d: float = 1.0, device: DeviceLike | None = None, *, dtype: DTypeLike | None = None
) -> Tensor: ...
