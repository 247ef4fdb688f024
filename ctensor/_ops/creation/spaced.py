"""Evenly spaced values."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._base.tensor import TensorBase
from ctensor._core.dtype import as_dtype
from ctensor._ops.calling.arguments import (
    ArrayLike,
    Device,
    DTypeLike,
    constructor,
    on_host,
    one_of,
    with_default_float,
)
from ctensor._ops.creation.sources import asarray

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


def _placed(values: np.ndarray, bounds: tuple[Any, ...], dtype: Any, device: Device) -> Tensor:
    """Values computed from `bounds`, on `device` or else where the bounds are."""
    if device is None:
        device = next((x.device for x in bounds if isinstance(x, TensorBase) and x.is_cuda), None)
    return asarray(with_default_float(values, bounds) if dtype is None else values, device=device)


@constructor
def arange(
    start: Any = None,
    stop: Any = None,
    step: Any = 1,
    dtype: DTypeLike = None,
    *,
    device: Device = None,
    end: Any = None,
) -> Tensor:
    """Values from `start` (or 0) up to but not including `stop`, `step` apart."""
    stop = one_of(stop, end, "stop and end")
    if stop is None:
        start, stop = None, start
    if stop is None:
        raise TypeError("arange() needs a stop")
    bounds = (0 if start is None else start, stop, 1 if step is None else step)
    first, last, gap = (on_host(x)[()] if isinstance(x, TensorBase) else x for x in bounds)
    values = np.arange(first, last, gap, dtype=None if dtype is None else as_dtype(dtype))
    return _placed(values, bounds, dtype, device)


def _spacing(stop: Any, end: Any, num: int | None, steps: int | None) -> tuple[Any, int]:
    stop, num = one_of(stop, end, "stop and end"), one_of(num, steps, "num and steps")
    if stop is None:
        raise TypeError("expected a stop")
    return stop, 50 if num is None else num


@constructor
def linspace(
    start: ArrayLike,
    stop: ArrayLike = None,
    num: int | None = None,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike = None,
    axis: int = 0,
    *,
    device: Device = None,
    end: ArrayLike = None,
    steps: int | None = None,
) -> Any:
    """`num` (50) evenly spaced values from `start` to `stop`; with `retstep`, their spacing too."""
    stop, num = _spacing(stop, end, num, steps)
    low, high = on_host(start), on_host(stop)
    values, step = np.linspace(low, high, num, endpoint, retstep=True, dtype=dtype, axis=axis)
    result = _placed(values, (start, stop), dtype, device)
    return (result, asarray(step, device=result.device)[()]) if retstep else result


@constructor
def logspace(
    start: ArrayLike,
    stop: ArrayLike = None,
    num: int | None = None,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: DTypeLike = None,
    axis: int = 0,
    *,
    device: Device = None,
    end: ArrayLike = None,
    steps: int | None = None,
) -> Tensor:
    """`base` to the power of `linspace(start, stop, num)`. PyTorch's `base` needs its keyword."""
    stop, num = _spacing(stop, end, num, steps)
    low, high = on_host(start), on_host(stop)
    values = np.logspace(low, high, num, endpoint, on_host(base), dtype, axis)
    return _placed(values, (start, stop, base), dtype, device)


def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike = None,
    axis: int = 0,
    *,
    device: Device = None,
) -> Tensor:
    """`num` values from `start` to `stop`, each a constant multiple of the one before."""
    values = np.geomspace(on_host(start), on_host(stop), num, endpoint, dtype, axis)
    return _placed(values, (start, stop), dtype, device)
