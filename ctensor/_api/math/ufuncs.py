"""The table of ufuncs, under their NumPy, Array API and PyTorch names."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from ctensor._api.math.ufunc import Ufunc
from ctensor._array.calling.lifting import with_dtype
from ctensor._array.convert import as_tensor
from ctensor._array.dispatch import call

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

    # The stub of Ufunc gives each form its parameters.
    Unary: TypeAlias = Ufunc[Literal["unary"], Tensor]
    Binary: TypeAlias = Ufunc[Literal["binary"], Tensor]
    Scaled: TypeAlias = Ufunc[Literal["scaled"], Tensor]
    Quotient: TypeAlias = Ufunc[Literal["quotient"], Tensor]
    Product: TypeAlias = Ufunc[Literal["product"], Tensor]
    UnaryPair: TypeAlias = Ufunc[Literal["unary"], tuple[Tensor, Tensor]]
    BinaryPair: TypeAlias = Ufunc[Literal["binary"], tuple[Tensor, Tensor]]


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
add: Scaled = Ufunc(np.add, "alpha", _scaled(np.add))
subtract: Scaled = Ufunc(np.subtract, "alpha", _scaled(np.subtract))
sub: Scaled = subtract
multiply: Binary = Ufunc(np.multiply)
mul: Binary = multiply
divide: Quotient = Ufunc(np.divide, "rounding_mode", _rounded_quotient)
div: Quotient = divide
true_divide: Quotient = divide
floor_divide: Binary = Ufunc(np.floor_divide)
remainder: Binary = Ufunc(np.remainder)
mod: Binary = remainder
fmod: Binary = Ufunc(np.fmod)
power: Binary = Ufunc(np.power)
pow: Binary = power
float_power: Binary = Ufunc(np.float_power)
negative: Unary = Ufunc(np.negative)
neg: Unary = negative
positive: Unary = Ufunc(np.positive)
absolute: Unary = Ufunc(np.absolute)
abs: Unary = absolute
fabs: Unary = Ufunc(np.fabs)
sign: Unary = Ufunc(np.sign)
reciprocal: Unary = Ufunc(np.reciprocal)
square: Unary = Ufunc(np.square)
sqrt: Unary = Ufunc(np.sqrt)
cbrt: Unary = Ufunc(np.cbrt)
conjugate: Unary = Ufunc(np.conjugate)
conj: Unary = conjugate
gcd: Binary = Ufunc(np.gcd)
lcm: Binary = Ufunc(np.lcm)
maximum: Binary = Ufunc(np.maximum)
minimum: Binary = Ufunc(np.minimum)
fmax: Binary = Ufunc(np.fmax)
fmin: Binary = Ufunc(np.fmin)
heaviside: Binary = Ufunc(np.heaviside)

# Exponentials
exp: Unary = Ufunc(np.exp)
exp2: Unary = Ufunc(np.exp2)
expm1: Unary = Ufunc(np.expm1)
log: Unary = Ufunc(np.log)
log2: Unary = Ufunc(np.log2)
log10: Unary = Ufunc(np.log10)
log1p: Unary = Ufunc(np.log1p)
logaddexp: Binary = Ufunc(np.logaddexp)
logaddexp2: Binary = Ufunc(np.logaddexp2)

# Trigonometry
sin: Unary = Ufunc(np.sin)
cos: Unary = Ufunc(np.cos)
tan: Unary = Ufunc(np.tan)
arcsin: Unary = Ufunc(np.arcsin)
asin: Unary = arcsin
arccos: Unary = Ufunc(np.arccos)
acos: Unary = arccos
arctan: Unary = Ufunc(np.arctan)
atan: Unary = arctan
arctan2: Binary = Ufunc(np.arctan2)
atan2: Binary = arctan2
hypot: Binary = Ufunc(np.hypot)
sinh: Unary = Ufunc(np.sinh)
cosh: Unary = Ufunc(np.cosh)
tanh: Unary = Ufunc(np.tanh)
arcsinh: Unary = Ufunc(np.arcsinh)
asinh: Unary = arcsinh
arccosh: Unary = Ufunc(np.arccosh)
acosh: Unary = arccosh
arctanh: Unary = Ufunc(np.arctanh)
atanh: Unary = arctanh
deg2rad: Unary = Ufunc(np.deg2rad)
rad2deg: Unary = Ufunc(np.rad2deg)
degrees: Unary = Ufunc(np.degrees)
radians: Unary = Ufunc(np.radians)

# Floating point
floor: Unary = Ufunc(np.floor)
ceil: Unary = Ufunc(np.ceil)
trunc: Unary = Ufunc(np.trunc)
fix: Unary = trunc
rint: Unary = Ufunc(np.rint)
isfinite: Unary = Ufunc(np.isfinite)
isinf: Unary = Ufunc(np.isinf)
isnan: Unary = Ufunc(np.isnan)
signbit: Unary = Ufunc(np.signbit)
copysign: Binary = Ufunc(np.copysign)
nextafter: Binary = Ufunc(np.nextafter)
spacing: Unary = Ufunc(np.spacing)
ldexp: Binary = Ufunc(np.ldexp)

# Comparisons and logic
equal: Binary = Ufunc(np.equal)
eq: Binary = equal
not_equal: Binary = Ufunc(np.not_equal)
ne: Binary = not_equal
less: Binary = Ufunc(np.less)
lt: Binary = less
less_equal: Binary = Ufunc(np.less_equal)
le: Binary = less_equal
greater: Binary = Ufunc(np.greater)
gt: Binary = greater
greater_equal: Binary = Ufunc(np.greater_equal)
ge: Binary = greater_equal
logical_and: Binary = Ufunc(np.logical_and)
logical_or: Binary = Ufunc(np.logical_or)
logical_xor: Binary = Ufunc(np.logical_xor)
logical_not: Unary = Ufunc(np.logical_not)

# Bits
bitwise_and: Binary = Ufunc(np.bitwise_and)
bitwise_or: Binary = Ufunc(np.bitwise_or)
bitwise_xor: Binary = Ufunc(np.bitwise_xor)
invert: Unary = Ufunc(np.invert)
bitwise_invert: Unary = invert
bitwise_not: Unary = invert
left_shift: Binary = Ufunc(np.left_shift)
bitwise_left_shift: Binary = left_shift
right_shift: Binary = Ufunc(np.right_shift)
bitwise_right_shift: Binary = right_shift
bitwise_count: Unary = Ufunc(np.bitwise_count)

# Products over the last axes
matmul: Product = Ufunc(np.matmul)
vecdot: Product = Ufunc(np.vecdot)

# Two results
divmod: BinaryPair = Ufunc(np.divmod)
modf: UnaryPair = Ufunc(np.modf)
frexp: UnaryPair = Ufunc(np.frexp)
