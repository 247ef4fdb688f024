"""Element-wise functions that are not ufuncs."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, Unpack, overload

import numpy as np

from ctensor._api.conversion import as_floating, at_least_single, with_dtype
from ctensor._api.memory import complex_part
from ctensor._api.wrapping import implemented_by, in_any_dialect, wraps_numpy
from ctensor._array.calling.dialect import dialects, flag_at
from ctensor._array.calling.out import deliver
from ctensor._array.calling.types import ArrayLike, Out, Scalar, UfuncOptions
from ctensor._array.convert import as_tensor, copy_of, new, same_labels
from ctensor._array.dispatch import call, on_device
from ctensor._array.foreign_calls import require_product_units
from ctensor._array.tensor import is_scalar, seal_scalar
from ctensor._array.views import same_view
from ctensor._indexed.spellings.masks import nonzero

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

__all__ = [
    "addcdiv", "addcmul", "allclose", "angle", "around", "array_equal", "array_equiv", "choose",
    "clamp", "clamp_max", "clamp_min", "clip", "erf", "frac", "i0", "imag", "isclose", "iscomplex",
    "isneginf", "isposinf", "isreal", "lerp", "logit", "nan_to_num", "piecewise", "real",
    "real_if_close", "relu", "round", "rsqrt", "sigmoid", "sinc", "where",
]  # fmt: skip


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
    return call(np.divide, 1, call(np.sqrt, as_floating(x)), out=out)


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
    tensor = as_floating(x)
    with np.errstate(over="ignore"):  # an infinite denominator gives the right 0
        result = 1 / (1 + call(np.exp, -at_least_single(tensor)))
    return deliver(with_dtype(result, tensor.dtype), out)


@dialects
def logit(x: ArrayLike, /, eps: float | None = None, *, out: Out = None) -> Tensor:
    """The inverse of `sigmoid`. `eps` first keeps `x` that far from 0 and 1."""
    p = as_floating(x) if eps is None else clip(as_floating(x), eps, 1 - eps)
    with np.errstate(divide="ignore"):
        return call(np.log, p / (1 - p), out=out)


@dialects
def erf(x: ArrayLike, /, *, out: Out = None) -> Tensor:
    """The error function. It uses SciPy if that is installed, and is slow otherwise."""
    try:
        function = importlib.import_module("scipy.special").erf
    except ImportError:
        function = np.vectorize(math.erf, otypes="d")
    tensor = as_floating(x)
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


@wraps_numpy(np.round)
def round(a: ArrayLike, decimals: int = 0, out: Out = None) -> Tensor: ...
@wraps_numpy(np.angle)
def angle(z: ArrayLike, deg: bool = False) -> Tensor: ...
@wraps_numpy(np.sinc)
def sinc(x: ArrayLike) -> Tensor: ...
@wraps_numpy(np.i0)
def i0(x: ArrayLike) -> Tensor: ...
@wraps_numpy(np.isposinf)
def isposinf(x: ArrayLike, out: Out = None) -> Tensor: ...
@wraps_numpy(np.isneginf)
def isneginf(x: ArrayLike, out: Out = None) -> Tensor: ...
@wraps_numpy(np.isreal)
def isreal(x: ArrayLike) -> Tensor: ...
@wraps_numpy(np.iscomplex)
def iscomplex(x: ArrayLike) -> Tensor: ...
@wraps_numpy(np.isclose, other="b")
def isclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-05,
    atol: ArrayLike = 1e-08,
    equal_nan: bool = False,
) -> Tensor: ...
@wraps_numpy(np.allclose, other="b")
def allclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-05,
    atol: ArrayLike = 1e-08,
    equal_nan: bool = False,
) -> bool: ...
@wraps_numpy(np.array_equiv)
def array_equiv(a1: ArrayLike, a2: ArrayLike) -> bool: ...
@wraps_numpy(np.real_if_close)
def real_if_close(a: ArrayLike, tol: ArrayLike = 100) -> Tensor: ...
@wraps_numpy(np.piecewise)
def piecewise(
    x: ArrayLike,
    condlist: ArrayLike,
    funclist: Sequence[Callable[..., ArrayLike] | Scalar],
    *args: object,
    **kw: object,
) -> Tensor: ...
@wraps_numpy(np.choose)
def choose(
    a: ArrayLike,
    choices: ArrayLike,
    out: Out = None,
    mode: Literal["raise", "wrap", "clip"] = "raise",
) -> Tensor: ...
@implemented_by(flag_at(1, "copy", "nan")(in_any_dialect(np.nan_to_num)))
def nan_to_num(
    x: ArrayLike,
    copy: bool = True,
    nan: ArrayLike = 0.0,
    posinf: ArrayLike | None = None,
    neginf: ArrayLike | None = None,
) -> Tensor: ...


around = round


def choose_method(
    self: Tensor,
    /,
    *args: ArrayLike | str | None,
    choices: ArrayLike | None = None,
    out: Out = None,
    mode: Literal["raise", "wrap", "clip"] = "raise",
) -> Tensor:
    """`ctensor.choose`. As for an ndarray, the choices may also be separate arguments."""
    if choices is not None:
        args = (*args, choices)
    if len(args) > 1 and (args[1] is None or isinstance(args[-1], str)):  # `out`, then `mode`
        named = dict(zip(("out", "mode"), args[1:], strict=False))
        return call(np.choose, self, args[0], **{"out": out, "mode": mode, **named})
    return call(np.choose, self, args[0] if len(args) == 1 else args, out=out, mode=mode)
