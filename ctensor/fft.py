"""Fourier transforms: `numpy.fft` for tensors, and the Array API's `fft` extension."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np

from ctensor._api.wrapping import implemented_by, in_any_dialect, named_after, typed_as, wraps_numpy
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
from ctensor._array.convert import as_tensor, copy_of
from ctensor._array.dispatch import run
from ctensor._core.dtype import as_dtype

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift",
    "ihfft", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip


_Norm: TypeAlias = Literal["backward", "ortho", "forward"]


def _over_axes(transform: Callable[..., object]) -> Callable[..., object]:
    """A transform of several axes, which may also be given one axis or one length alone."""

    def listing(*args: object, **keywords: object) -> object:
        def listed(value: object) -> object:
            return (value,) if isinstance(value, int | np.integer) else value

        for name in keywords.keys() & {"s", "axes"}:
            keywords[name] = listed(keywords[name])
        return run(transform, (*args[:1], *map(listed, args[1:3]), *args[3:]), keywords)

    return dialects(axis="axes")(named_after(transform, listing))


@wraps_numpy(np.fft.fft)
def fft(
    a: ArrayLike, n: int | None = None, axis: Axis = -1, norm: _Norm | None = None, out: Out = None
) -> Tensor: ...


ifft = typed_as(fft, in_any_dialect(np.fft.ifft))
rfft = typed_as(fft, in_any_dialect(np.fft.rfft))
irfft = typed_as(fft, in_any_dialect(np.fft.irfft))
hfft = typed_as(fft, in_any_dialect(np.fft.hfft))
ihfft = typed_as(fft, in_any_dialect(np.fft.ihfft))


@implemented_by(_over_axes(np.fft.fft2))
def fft2(
    a: ArrayLike,
    s: ShapeLike | None = None,
    axes: Axes = (-2, -1),
    norm: _Norm | None = None,
    out: Out = None,
) -> Tensor: ...


ifft2 = typed_as(fft2, _over_axes(np.fft.ifft2))
rfft2 = typed_as(fft2, _over_axes(np.fft.rfft2))
irfft2 = typed_as(fft2, _over_axes(np.fft.irfft2))


@implemented_by(_over_axes(np.fft.fftn))
def fftn(
    a: ArrayLike,
    s: ShapeLike | None = None,
    axes: Axes | None = None,
    norm: _Norm | None = None,
    out: Out = None,
) -> Tensor: ...


ifftn = typed_as(fftn, _over_axes(np.fft.ifftn))
rfftn = typed_as(fftn, _over_axes(np.fft.rfftn))
irfftn = typed_as(fftn, _over_axes(np.fft.irfftn))


@wraps_numpy(np.fft.fftshift, axis="axes")
def fftshift(x: ArrayLike, axes: Axes | None = None) -> Tensor: ...
@wraps_numpy(np.fft.ifftshift, axis="axes")
def ifftshift(x: ArrayLike, axes: Axes | None = None) -> Tensor: ...


def fftfreq(
    n: int, d: float = 1.0, device: DeviceLike | None = None, *, dtype: DTypeLike | None = None
) -> Tensor:
    """The frequency of each output of an `n`-point `fft`, for samples `d` apart."""
    return copy_of(as_tensor(np.fft.fftfreq(n, float(d))), as_dtype(dtype), device)


def rfftfreq(
    n: int, d: float = 1.0, device: DeviceLike | None = None, *, dtype: DTypeLike | None = None
) -> Tensor:
    """The frequency of each output of an `n`-point `rfft`, for samples `d` apart."""
    return copy_of(as_tensor(np.fft.rfftfreq(n, float(d))), as_dtype(dtype), device)


def __dir__() -> list[str]:
    return list(__all__)
