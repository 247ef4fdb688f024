"""Fourier transforms: `numpy.fft` for tensors, and the Array API's `fft` extension."""

from __future__ import annotations

import typing as _typing

import numpy as _np

from ctensor._base.convert import as_tensor as _as_tensor
from ctensor._base.convert import copy_of as _copy_of
from ctensor._core.dtype import as_dtype as _as_dtype
from ctensor._ops.calling.lifting import lifted as _lifted

if _typing.TYPE_CHECKING:
    from ctensor._ops.calling.types import DeviceLike, DTypeLike
    from ctensor._tensor import Tensor

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift",
    "ihfft", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip

fft = _lifted(_np.fft.fft)
ifft = _lifted(_np.fft.ifft)
rfft = _lifted(_np.fft.rfft)
irfft = _lifted(_np.fft.irfft)
hfft = _lifted(_np.fft.hfft)
ihfft = _lifted(_np.fft.ihfft)

fft2 = _lifted(_np.fft.fft2, axis="axes")
ifft2 = _lifted(_np.fft.ifft2, axis="axes")
rfft2 = _lifted(_np.fft.rfft2, axis="axes")
irfft2 = _lifted(_np.fft.irfft2, axis="axes")
fftn = _lifted(_np.fft.fftn, axis="axes")
ifftn = _lifted(_np.fft.ifftn, axis="axes")
rfftn = _lifted(_np.fft.rfftn, axis="axes")
irfftn = _lifted(_np.fft.irfftn, axis="axes")
fftshift = _lifted(_np.fft.fftshift, axis="axes")
ifftshift = _lifted(_np.fft.ifftshift, axis="axes")


def fftfreq(
    n: int, d: float = 1.0, device: DeviceLike | None = None, *, dtype: DTypeLike | None = None
) -> Tensor:
    """The frequency of each output of an `n`-point `fft`, for samples `d` apart."""
    return _copy_of(_as_tensor(_np.fft.fftfreq(n, float(d))), _as_dtype(dtype), device)


def rfftfreq(
    n: int, d: float = 1.0, device: DeviceLike | None = None, *, dtype: DTypeLike | None = None
) -> Tensor:
    """The frequency of each output of an `n`-point `rfft`, for samples `d` apart."""
    return _copy_of(_as_tensor(_np.fft.rfftfreq(n, float(d))), _as_dtype(dtype), device)


def __dir__() -> list[str]:
    return list(__all__)
