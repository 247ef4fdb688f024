"""Evenly spaced values."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from ctensor._api.creation.sources import asarray
from ctensor._array.calling.arguments import on_host, placement, with_default_float
from ctensor._array.calling.dialect import dialects, flag_at
from ctensor._array.calling.out import deliver
from ctensor._array.calling.types import Array, ArrayLike, DeviceLike, DTypeLike, Out, Real
from ctensor._array.convert import same_labels
from ctensor._array.tensor import TensorBase
from ctensor._core.dtype import as_dtype

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


def _placed(
    values: Array, bounds: tuple[object, ...], dtype: DTypeLike | None, device: DeviceLike | None
) -> Tensor:
    """Values computed from `bounds`, on `device` or else where the bounds are."""
    if device is None:
        device = next((x.device for x in bounds if isinstance(x, TensorBase) and x.is_cuda), None)
    return asarray(with_default_float(values, bounds) if dtype is None else values, device=device)


@dialects(end="stop")
def arange(
    start: Real | None = None,
    stop: Real | None = None,
    step: Real | None = 1,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike | None = None,
    end: Real | None = None,
    out: Out = None,
    requires_grad: bool = False,
) -> Tensor:
    """Values from `start` (or 0) up to but not including `stop`, `step` apart."""
    dtype, device = placement(dtype, device, out, requires_grad)
    if stop is None:
        start, stop = None, start
    if stop is None:
        raise TypeError("arange() needs a stop")
    bounds = (0 if start is None else start, stop, 1 if step is None else step)
    numbers: list[Any] = [x[()] if type(x) is np.ndarray else x for x in map(on_host, bounds)]
    values = np.arange(*numbers, dtype=None if dtype is None else as_dtype(dtype))
    return deliver(_placed(values, bounds, dtype, device), out, resize=True)


def _spacing(start: ArrayLike, stop: ArrayLike | None, num: int | None) -> tuple[Any, Any, int]:
    if stop is None:
        raise TypeError("expected a stop")
    same_labels(start, stop)
    return on_host(start), on_host(stop), 50 if num is None else num


@overload
def linspace(
    start: ArrayLike,
    stop: ArrayLike | None = None,
    num: int | None = None,
    endpoint: bool = True,
    retstep: Literal[False] = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: DeviceLike | None = None,
    end: ArrayLike | None = None,
    steps: int | None = None,
    out: Out = None,
    requires_grad: bool = False,
) -> Tensor: ...
@overload
def linspace(*args: object, retstep: Literal[True], **others: object) -> tuple[Tensor, Tensor]: ...
@dialects(end="stop", steps="num")
def linspace(
    start: ArrayLike,
    stop: ArrayLike | None = None,
    num: int | None = None,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: DeviceLike | None = None,
    end: ArrayLike | None = None,
    steps: int | None = None,
    out: Out = None,
    requires_grad: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """`num` (50) evenly spaced values from `start` to `stop`; with `retstep`, their spacing too."""
    dtype, device = placement(dtype, device, out, requires_grad)
    low, high, num = _spacing(start, stop, num)
    values, step = np.linspace(low, high, num, endpoint, retstep=True, dtype=dtype, axis=axis)
    result = deliver(_placed(values, (start, stop), dtype, device), out, resize=True)
    return (result, asarray(step, device=result.device)[()]) if retstep else result


@dialects(end="stop", steps="num")
@flag_at(3, "endpoint", "base")
def logspace(
    start: ArrayLike,
    stop: ArrayLike | None = None,
    num: int | None = None,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: DeviceLike | None = None,
    end: ArrayLike | None = None,
    steps: int | None = None,
    out: Out = None,
    requires_grad: bool = False,
) -> Tensor:
    """`base` to the power of `linspace(start, stop, num)`. PyTorch's `base` needs its keyword."""
    dtype, device = placement(dtype, device, out, requires_grad)
    low, high, num = _spacing(start, stop, num)
    values = np.logspace(low, high, num, endpoint, on_host(base), dtype, axis)
    return deliver(_placed(values, (start, stop, base), dtype, device), out, resize=True)


def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: DeviceLike | None = None,
) -> Tensor:
    """`num` values from `start` to `stop`, each a constant multiple of the one before."""
    same_labels(start, stop)
    values = np.geomspace(on_host(start), on_host(stop), num, endpoint, dtype, axis)
    return _placed(values, (start, stop), dtype, device)
