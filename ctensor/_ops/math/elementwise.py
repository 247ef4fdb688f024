"""Element-wise functions that are not ufuncs."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._base.convert import as_tensor, copy_of, new
from ctensor._base.dispatch import call, on_device
from ctensor._base.tensor import is_scalar, seal_scalar
from ctensor._base.views import same_view
from ctensor._ops.calling.arguments import named_operand
from ctensor._ops.calling.lifting import (
    at_least_single,
    deliver,
    floating,
    lifted,
    lifted_any,
    with_dtype,
)
from ctensor._ops.shape.memory import complex_part

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

round = around = lifted(np.round)
angle = lifted(np.angle)
sinc = lifted(np.sinc)
i0 = lifted(np.i0)
nan_to_num = lifted(np.nan_to_num)
isposinf = lifted(np.isposinf)
isneginf = lifted(np.isneginf)
isreal = lifted(np.isreal)
iscomplex = lifted(np.iscomplex)
isclose = lifted(np.isclose)
real_if_close = lifted(np.real_if_close)
piecewise = lifted(np.piecewise)
choose = lifted(np.choose)
allclose: Callable[..., bool] = lifted_any(np.allclose)
array_equiv: Callable[..., bool] = lifted_any(np.array_equiv)


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    """Whether two array-likes have the same shape and the same elements."""
    if equal_nan or not on_device(a1, a2):
        return call(np.array_equal, a1, a2, equal_nan)
    return as_tensor(a1).shape == as_tensor(a2).shape and bool(call(np.all, call(np.equal, a1, a2)))


def where(condition: Any, input: Any = None, other: Any = None, *, out: Any = None) -> Any:
    """`input` where `condition` holds, else `other`. Given only the condition, its `nonzero`."""
    if input is None and other is None:
        return as_tensor(condition).nonzero()
    if input is None or other is None:
        raise ValueError("either both or neither of the two choices should be given")
    return deliver(call(np.where, condition, input, other), out)


@named_operand
def clip(x: Any, /, min: Any = None, max: Any = None, out: Any = None, **keywords: Any) -> Tensor:
    """Limit the values to the range from `min` to `max`. Either may be None, for no limit."""
    min = keywords.pop("a_min", None) if min is None else min
    max = keywords.pop("a_max", None) if max is None else max
    if min is None and max is None and not keywords:
        return deliver(copy_of(as_tensor(x), order="K"), out)
    return call(np.clip, x, min, max, out=out, **keywords)


clamp = clip


def clamp_min(x: Any, /, min: Any, *, out: Any = None) -> Tensor:
    """Raise the values below `min` to it."""
    return clip(x, min, None, out)


def clamp_max(x: Any, /, max: Any, *, out: Any = None) -> Tensor:
    """Lower the values above `max` to it."""
    return clip(x, None, max, out)


@named_operand
def real(x: Any, /) -> Tensor:
    """A view of the real parts."""
    tensor = as_tensor(x)
    return complex_part(tensor, 0) if tensor.dtype.kind == "c" else tensor


@named_operand
def imag(x: Any, /) -> Tensor:
    """A view of the imaginary parts; for a real tensor, read-only zeros."""
    tensor = as_tensor(x)
    if tensor.dtype.kind == "c":
        return complex_part(tensor, 1)
    zeros = new(tensor.shape, tensor.dtype, tensor.device, zeroed=True)
    return seal_scalar(zeros) if is_scalar(tensor) else same_view(zeros, True)


@named_operand
def rsqrt(x: Any, /, *, out: Any = None) -> Tensor:
    """`1 / sqrt(x)`."""
    return call(np.divide, 1, call(np.sqrt, floating(x)), out=out)


@named_operand
def frac(x: Any, /, *, out: Any = None) -> Tensor:
    """The fractional part, with the sign of `x`."""
    return call(np.subtract, x, call(np.trunc, x), out=out)


@named_operand
def relu(x: Any, /, *, out: Any = None) -> Tensor:
    """`maximum(x, 0)`."""
    return call(np.maximum, x, 0, out=out)


@named_operand
def sigmoid(x: Any, /, *, out: Any = None) -> Tensor:
    """The logistic function, `1 / (1 + exp(-x))`."""
    tensor = floating(x)
    with np.errstate(over="ignore"):  # an infinite denominator gives the right 0
        result = 1 / (1 + call(np.exp, -at_least_single(tensor)))
    return deliver(with_dtype(result, tensor.dtype), out)


@named_operand
def logit(x: Any, /, eps: float | None = None, *, out: Any = None) -> Tensor:
    """The inverse of `sigmoid`. `eps` first keeps `x` that far from 0 and 1."""
    p = floating(x) if eps is None else clip(floating(x), eps, 1 - eps)
    with np.errstate(divide="ignore"):
        return call(np.log, p / (1 - p), out=out)


@named_operand
def erf(x: Any, /, *, out: Any = None) -> Tensor:
    """The error function. It uses SciPy if that is installed, and is slow otherwise."""
    try:
        function = importlib.import_module("scipy.special").erf
    except ImportError:
        function = np.vectorize(math.erf, otypes="d")
    tensor = floating(x)
    return deliver(with_dtype(call(function, tensor), tensor.dtype), out)


def lerp(start: Any, /, end: Any, weight: Any, *, out: Any = None) -> Tensor:
    """`start + weight * (end - start)`, which is exactly `end` at weight 1."""
    span = call(np.subtract, end, start)
    if not isinstance(weight, int | float):
        weight = as_tensor(weight)
        result = call(np.where, weight < 0.5, start + span * weight, end - span * (1 - weight))
        return deliver(result, out)
    if weight < 0.5:
        return call(np.add, start, span * weight, out=out)
    return call(np.subtract, end, span * (1 - weight), out=out)


def addcmul(x: Any, /, tensor1: Any, tensor2: Any, value: Any = 1, *, out: Any = None) -> Tensor:
    """`x + value * tensor1 * tensor2`."""
    return call(np.add, x, call(np.multiply, tensor1, tensor2) * value, out=out)


def addcdiv(x: Any, /, tensor1: Any, tensor2: Any, value: Any = 1, *, out: Any = None) -> Tensor:
    """`x + value * tensor1 / tensor2`."""
    return call(np.add, x, call(np.divide, tensor1, tensor2) * value, out=out)
