"""Fourier transforms: `numpy.fft` for tensors, and the Array API's `fft` extension."""

from __future__ import annotations

import typing as _typing

import numpy as _np

from ctensor._array.calling.dialect import dialects as _dialects
from ctensor._array.calling.lifting import lifted as _lifted
from ctensor._array.calling.lifting import named_after as _named_after
from ctensor._array.convert import as_tensor as _as_tensor
from ctensor._array.convert import copy_of as _copy_of
from ctensor._array.dispatch import run as _run
from ctensor._core.dtype import as_dtype as _as_dtype

if _typing.TYPE_CHECKING:
    from ctensor._array.calling.types import DeviceLike, DTypeLike
    from ctensor._tensor import Tensor

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift",
    "ihfft", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip


def _over_axes(transform: _typing.Callable[..., object]) -> _typing.Callable[..., object]:
    """A transform of several axes, which may also be given one axis or one length alone."""

    def listing(*args: object, **keywords: object) -> object:
        def listed(value: object) -> object:
            return (value,) if isinstance(value, int | _np.integer) else value

        for name in keywords.keys() & {"s", "axes"}:
            keywords[name] = listed(keywords[name])
        return _run(transform, (*args[:1], *map(listed, args[1:3]), *args[3:]), keywords)

    return _dialects(axis="axes")(_named_after(transform, listing))


fft = _lifted(_np.fft.fft)
ifft = _lifted(_np.fft.ifft)
rfft = _lifted(_np.fft.rfft)
irfft = _lifted(_np.fft.irfft)
hfft = _lifted(_np.fft.hfft)
ihfft = _lifted(_np.fft.ihfft)

fft2 = _over_axes(_np.fft.fft2)
ifft2 = _over_axes(_np.fft.ifft2)
rfft2 = _over_axes(_np.fft.rfft2)
irfft2 = _over_axes(_np.fft.irfft2)
fftn = _over_axes(_np.fft.fftn)
ifftn = _over_axes(_np.fft.ifftn)
rfftn = _over_axes(_np.fft.rfftn)
irfftn = _over_axes(_np.fft.irfftn)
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
