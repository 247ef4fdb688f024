"""Element-wise functions that are not ufuncs."""

from __future__ import annotations

import importlib
import math
from typing import TYPE_CHECKING, Unpack, overload

import numpy as np

from ctensor._api.shape.memory import complex_part
from ctensor._array.calling.dialect import dialects
from ctensor._array.calling.lifting import at_least_single, floating, with_dtype
from ctensor._array.calling.out import deliver
from ctensor._array.calling.types import ArrayLike, Out, Scalar, UfuncOptions
from ctensor._array.convert import as_tensor, copy_of, new, same_labels
from ctensor._array.dispatch import call, on_device
from ctensor._array.screening import require_product_units
from ctensor._array.tensor import is_scalar, seal_scalar
from ctensor._array.views import same_view
from ctensor._indexed.spellings.masks import nonzero

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


@dialects
def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> bool:
    """Whether two array-likes have the same shape and the same elements."""
    if equal_nan or not on_device(a1, a2):
        return call(np.array_equal, a1, a2, equal_nan)
    return as_tensor(a1).shape == as_tensor(a2).shape and bool(call(np.all, call(np.equal, a1, a2)))


@overload
def where(condition: ArrayLike) -> tuple[Tensor, ...]: ...
@overload
def where(
    condition: ArrayLike, input: ArrayLike, other: ArrayLike, *, out: Out = None
) -> Tensor: ...
def where(
    condition: ArrayLike,
    input: ArrayLike | None = None,
    other: ArrayLike | None = None,
    *,
    out: Out = None,
) -> Tensor | tuple[Tensor, ...]:
    """`input` where `condition` holds, else `other`. Given only the condition, its `nonzero`."""
    if input is None and other is None:
        return nonzero(condition)
    if input is None or other is None:
        raise ValueError("either both or neither of the two choices should be given")
    return deliver(call(np.where, condition, input, other), out)


class ClipOptions(UfuncOptions, total=False):
    """A ufunc's keywords, and NumPy's older names for the limits."""

    a_min: ArrayLike | None
    a_max: ArrayLike | None


@dialects(a_min="min", a_max="max")
def clip(
    x: ArrayLike,
    /,
    min: ArrayLike | None = None,
    max: ArrayLike | None = None,
    out: Out = None,
    **keywords: Unpack[ClipOptions],
) -> Tensor:
    """Limit the values to the range from `min` to `max`. Either may be None, for no limit."""
    if min is None and max is None and not keywords:
        return deliver(copy_of(as_tensor(x), order="K"), out)
    return call(np.clip, x, min, max, out=out, **keywords)


clamp = clip


@dialects
def clamp_min(x: ArrayLike, /, min: ArrayLike, *, out: Out = None) -> Tensor:
    """Raise the values below `min` to it."""
    return clip(x, min, None, out)


@dialects
def clamp_max(x: ArrayLike, /, max: ArrayLike, *, out: Out = None) -> Tensor:
    """Lower the values above `max` to it."""
    return clip(x, None, max, out)


@dialects(val="x")
def real(x: ArrayLike, /) -> Tensor:
    """A view of the real parts."""
    tensor = as_tensor(x)
    return complex_part(tensor, 0) if tensor.dtype.kind == "c" else tensor


@dialects(val="x")
def imag(x: ArrayLike, /) -> Tensor:
    """A view of the imaginary parts; for a real tensor, read-only zeros."""
    tensor = as_tensor(x)
    if tensor.dtype.kind == "c":
        return complex_part(tensor, 1)
    zeros = new(tensor.shape, tensor.dtype, tensor.device, zeroed=True)
    return seal_scalar(zeros) if is_scalar(tensor) else same_view(zeros, True)


@dialects
def rsqrt(x: ArrayLike, /, *, out: Out = None) -> Tensor:
    """`1 / sqrt(x)`."""
    return call(np.divide, 1, call(np.sqrt, floating(x)), out=out)


@dialects
def frac(x: ArrayLike, /, *, out: Out = None) -> Tensor:
    """The fractional part, with the sign of `x`."""
    return call(np.subtract, x, call(np.trunc, x), out=out)


@dialects
def relu(x: ArrayLike, /, *, out: Out = None) -> Tensor:
    """`maximum(x, 0)`."""
    return call(np.maximum, x, 0, out=out)


@dialects
def sigmoid(x: ArrayLike, /, *, out: Out = None) -> Tensor:
    """The logistic function, `1 / (1 + exp(-x))`."""
    tensor = floating(x)
    with np.errstate(over="ignore"):  # an infinite denominator gives the right 0
        result = 1 / (1 + call(np.exp, -at_least_single(tensor)))
    return deliver(with_dtype(result, tensor.dtype), out)


@dialects
def logit(x: ArrayLike, /, eps: float | None = None, *, out: Out = None) -> Tensor:
    """The inverse of `sigmoid`. `eps` first keeps `x` that far from 0 and 1."""
    p = floating(x) if eps is None else clip(floating(x), eps, 1 - eps)
    with np.errstate(divide="ignore"):
        return call(np.log, p / (1 - p), out=out)


@dialects
def erf(x: ArrayLike, /, *, out: Out = None) -> Tensor:
    """The error function. It uses SciPy if that is installed, and is slow otherwise."""
    try:
        function = importlib.import_module("scipy.special").erf
    except ImportError:
        function = np.vectorize(math.erf, otypes="d")
    tensor = floating(x)
    return deliver(with_dtype(call(function, tensor), tensor.dtype), out)


@dialects
def lerp(start: ArrayLike, /, end: ArrayLike, weight: ArrayLike, *, out: Out = None) -> Tensor:
    """`start + weight * (end - start)`, which is exactly `end` at weight 1."""
    same_labels(start, end, weight)
    span = call(np.subtract, end, start)
    if not isinstance(weight, int | float):
        weight = as_tensor(weight)
        result = call(np.where, weight < 0.5, start + span * weight, end - span * (1 - weight))
        return deliver(result, out)
    if weight < 0.5:
        return call(np.add, start, span * weight, out=out)
    return call(np.subtract, end, span * (1 - weight), out=out)


@dialects
def addcmul(
    x: ArrayLike, /, tensor1: ArrayLike, tensor2: ArrayLike, value: Scalar = 1, *, out: Out = None
) -> Tensor:
    """`x + value * tensor1 * tensor2`."""
    same_labels(x, tensor1, tensor2, value)
    require_product_units(x, tensor1, tensor2, in_numpy=True)
    return call(np.add, x, call(np.multiply, tensor1, tensor2) * value, out=out)


@dialects
def addcdiv(
    x: ArrayLike, /, tensor1: ArrayLike, tensor2: ArrayLike, value: Scalar = 1, *, out: Out = None
) -> Tensor:
    """`x + value * tensor1 / tensor2`."""
    if isinstance(tensor1, int | float) and not np.isscalar(value):
        raise TypeError(
            "addcdiv() does not take PyTorch's old order, with the factor first; write "
            "addcdiv(x, tensor1, tensor2, value=factor)"
        )
    same_labels(x, tensor1, tensor2, value)
    require_product_units(tensor1, x, tensor2, in_numpy=True)
    return call(np.add, x, call(np.divide, tensor1, tensor2) * value, out=out)
