"""The table of ufuncs, under their NumPy, Array API and PyTorch names."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._api.conversion import as_floating, with_dtype
from ctensor._api.ufunc import Binary, Power, Product, Quotient, Scaled, TwoResults, Ufunc, Unary
from ctensor._array.calling.dialect import dialects
from ctensor._array.calling.types import ArrayLike
from ctensor._array.convert import as_tensor
from ctensor._array.dispatch import call

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

__all__ = [
    "abs", "absolute", "acos", "acosh", "add", "arccos", "arccosh", "arcsin", "arcsinh", "arctan",
    "arctan2", "arctanh", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_and", "bitwise_count",
    "bitwise_invert", "bitwise_left_shift", "bitwise_not", "bitwise_or", "bitwise_right_shift",
    "bitwise_xor", "cbrt", "ceil", "conj", "conjugate", "copysign", "cos", "cosh", "deg2rad",
    "degrees", "div", "divide", "divmod", "eq", "equal", "exp", "exp2", "expm1", "fabs", "fix",
    "float_power", "floor", "floor_divide", "fmax", "fmin", "fmod", "frexp", "gcd", "ge", "greater",
    "greater_equal", "gt", "heaviside", "hypot", "invert", "isfinite", "isinf", "isnan", "lcm",
    "ldexp", "le", "left_shift", "less", "less_equal", "log", "log1p", "log2", "log10", "logaddexp",
    "logaddexp2", "logical_and", "logical_not", "logical_or", "logical_xor", "lt", "matmul",
    "maximum", "minimum", "mod", "modf", "mul", "multiply", "ne", "neg", "negative", "nextafter",
    "not_equal", "positive", "pow", "power", "rad2deg", "radians", "reciprocal", "remainder",
    "right_shift", "rint", "sign", "signbit", "sin", "sinh", "spacing", "sqrt", "square", "sub",
    "subtract", "tan", "tanh", "true_divide", "trunc", "vecdot",
]  # fmt: skip


def _scaled(ufunc: np.ufunc) -> Callable[..., Tensor]:
    def scaled(a: Any, b: Any, *, alpha: Any, **keywords: Any) -> Tensor:
        """`alpha=` multiplies the second operand first."""
        if type(b) in (bool, int, float, complex):
            b = b * alpha  # still a Python number, so it does not widen the result
        elif type(alpha) is not int or alpha != 1:
            dtype = np.result_type(as_tensor(a).dtype, as_tensor(b).dtype)
            b = call(np.multiply, with_dtype(b, dtype), alpha)
        return call(ufunc, a, b, **keywords)

    return scaled


def _rounded_quotient(a: Any, b: Any, *, rounding_mode: str | None, **keywords: Any) -> Tensor:
    """`rounding_mode=` is None, "floor" or "trunc"."""
    if rounding_mode is None:
        return call(np.divide, a, b, **keywords)
    if rounding_mode == "floor":
        return call(np.floor_divide, a, b, **keywords)
    if rounding_mode != "trunc":
        raise ValueError(f"rounding_mode must be None, 'floor' or 'trunc', not {rounding_mode!r}")
    if as_tensor(a).dtype.kind in "biu" and as_tensor(b).dtype.kind in "biu":
        # Without its remainder the division is exact, also beyond 2**53.
        return call(np.floor_divide, call(np.subtract, a, call(np.fmod, a, b)), b, **keywords)
    return call(np.trunc, call(np.divide, a, b), **keywords)


# Arithmetic
add = Ufunc(np.add, Scaled, _scaled(np.add))
subtract = sub = Ufunc(np.subtract, Scaled, _scaled(np.subtract))
multiply = mul = Ufunc(np.multiply, Binary)
divide = div = true_divide = Ufunc(np.divide, Quotient, _rounded_quotient)
floor_divide = Ufunc(np.floor_divide, Binary)
remainder = mod = Ufunc(np.remainder, Binary)
fmod = Ufunc(np.fmod, Binary)
power = pow = Ufunc(np.power, Power)
float_power = Ufunc(np.float_power, Power)
negative = neg = Ufunc(np.negative, Unary)
positive = Ufunc(np.positive, Unary)
absolute = abs = Ufunc(np.absolute, Unary)
fabs = Ufunc(np.fabs, Unary)
sign = Ufunc(np.sign, Unary)
reciprocal = Ufunc(np.reciprocal, Unary)
square = Ufunc(np.square, Unary)
sqrt = Ufunc(np.sqrt, Unary)
cbrt = Ufunc(np.cbrt, Unary)
conjugate = conj = Ufunc(np.conjugate, Unary)
gcd = Ufunc(np.gcd, Binary)
lcm = Ufunc(np.lcm, Binary)
maximum = Ufunc(np.maximum, Binary)
minimum = Ufunc(np.minimum, Binary)
fmax = Ufunc(np.fmax, Binary)
fmin = Ufunc(np.fmin, Binary)
heaviside = Ufunc(np.heaviside, Binary)

# Exponentials
exp = Ufunc(np.exp, Unary)
exp2 = Ufunc(np.exp2, Unary)
expm1 = Ufunc(np.expm1, Unary)
log = Ufunc(np.log, Unary)
log2 = Ufunc(np.log2, Unary)
log10 = Ufunc(np.log10, Unary)
log1p = Ufunc(np.log1p, Unary)
logaddexp = Ufunc(np.logaddexp, Binary)
logaddexp2 = Ufunc(np.logaddexp2, Binary)

# Trigonometry
sin = Ufunc(np.sin, Unary)
cos = Ufunc(np.cos, Unary)
tan = Ufunc(np.tan, Unary)
arcsin = asin = Ufunc(np.arcsin, Unary)
arccos = acos = Ufunc(np.arccos, Unary)
arctan = atan = Ufunc(np.arctan, Unary)
arctan2 = atan2 = Ufunc(np.arctan2, Binary)
hypot = Ufunc(np.hypot, Binary)
sinh = Ufunc(np.sinh, Unary)
cosh = Ufunc(np.cosh, Unary)
tanh = Ufunc(np.tanh, Unary)
arcsinh = asinh = Ufunc(np.arcsinh, Unary)
arccosh = acosh = Ufunc(np.arccosh, Unary)
arctanh = atanh = Ufunc(np.arctanh, Unary)
deg2rad = Ufunc(np.deg2rad, Unary)
rad2deg = Ufunc(np.rad2deg, Unary)
degrees = Ufunc(np.degrees, Unary)
radians = Ufunc(np.radians, Unary)

# Floating point
floor = Ufunc(np.floor, Unary)
ceil = Ufunc(np.ceil, Unary)
trunc = fix = Ufunc(np.trunc, Unary)
rint = Ufunc(np.rint, Unary)
isfinite = Ufunc(np.isfinite, Unary)
isinf = Ufunc(np.isinf, Unary)
isnan = Ufunc(np.isnan, Unary)
signbit = Ufunc(np.signbit, Unary)
copysign = Ufunc(np.copysign, Binary)
nextafter = Ufunc(np.nextafter, Binary)
spacing = Ufunc(np.spacing, Unary)
ldexp = Ufunc(np.ldexp, Binary)

# Comparisons and logic
equal = eq = Ufunc(np.equal, Binary)
not_equal = ne = Ufunc(np.not_equal, Binary)
less = lt = Ufunc(np.less, Binary)
less_equal = le = Ufunc(np.less_equal, Binary)
greater = gt = Ufunc(np.greater, Binary)
greater_equal = ge = Ufunc(np.greater_equal, Binary)
logical_and = Ufunc(np.logical_and, Binary)
logical_or = Ufunc(np.logical_or, Binary)
logical_xor = Ufunc(np.logical_xor, Binary)
logical_not = Ufunc(np.logical_not, Unary)

# Bits
bitwise_and = Ufunc(np.bitwise_and, Binary)
bitwise_or = Ufunc(np.bitwise_or, Binary)
bitwise_xor = Ufunc(np.bitwise_xor, Binary)
invert = bitwise_invert = bitwise_not = Ufunc(np.invert, Unary)
left_shift = bitwise_left_shift = Ufunc(np.left_shift, Binary)
right_shift = bitwise_right_shift = Ufunc(np.right_shift, Binary)
bitwise_count = Ufunc(np.bitwise_count, Unary)

# Products over the last axes
matmul = Ufunc(np.matmul, Product)
vecdot = Ufunc(np.vecdot, Product)

# Two results
divmod = Ufunc(np.divmod, TwoResults)
modf = Ufunc(np.modf, TwoResults)
frexp = Ufunc(np.frexp, TwoResults)


# The methods `reciprocal` and `ldexp` are PyTorch's, which take more dtypes than NumPy's ufuncs.
def reciprocal_of_any(x: Tensor, *args: Any, **keywords: Any) -> Tensor:
    """`1 / x`, as in PyTorch. Unlike `ctensor.reciprocal`, it divides integers as floats."""
    return reciprocal(as_floating(x), *args, **keywords)


@dialects
def ldexp_of_any(x: Tensor, /, other: ArrayLike, *args: Any, **keywords: Any) -> Tensor:
    """`x * 2**other`, as in PyTorch. Unlike `ctensor.ldexp`, it takes any numbers for both."""
    if x.dtype.kind != "c" and as_tensor(other).dtype.kind in "biu":
        return ldexp(x, other, *args, **keywords)
    scale = 2.0**other if isinstance(other, int | float) else exp2(as_floating(other))
    return multiply(x, scale, *args, **keywords)
