"""The table of ufuncs, under their NumPy, Array API and PyTorch names."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._base.convert import as_tensor
from ctensor._base.dispatch import call
from ctensor._ops.calling.lifting import with_dtype
from ctensor._ops.math.ufunc import Ufunc

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

_one: type[Ufunc[Tensor]] = Ufunc
_two: type[Ufunc[tuple[Tensor, Tensor]]] = Ufunc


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
add = _one(np.add, "alpha", _scaled(np.add))
subtract = sub = _one(np.subtract, "alpha", _scaled(np.subtract))
multiply = mul = _one(np.multiply)
divide = div = true_divide = _one(np.divide, "rounding_mode", _rounded_quotient)
floor_divide = _one(np.floor_divide)
remainder = mod = _one(np.remainder)
fmod = _one(np.fmod)
power = pow = _one(np.power)
float_power = _one(np.float_power)
negative = neg = _one(np.negative)
positive = _one(np.positive)
absolute = abs = _one(np.absolute)
fabs = _one(np.fabs)
sign = _one(np.sign)
reciprocal = _one(np.reciprocal)
square = _one(np.square)
sqrt = _one(np.sqrt)
cbrt = _one(np.cbrt)
conjugate = conj = _one(np.conjugate)
gcd = _one(np.gcd)
lcm = _one(np.lcm)
maximum = _one(np.maximum)
minimum = _one(np.minimum)
fmax = _one(np.fmax)
fmin = _one(np.fmin)
heaviside = _one(np.heaviside)

# Exponentials
exp = _one(np.exp)
exp2 = _one(np.exp2)
expm1 = _one(np.expm1)
log = _one(np.log)
log2 = _one(np.log2)
log10 = _one(np.log10)
log1p = _one(np.log1p)
logaddexp = _one(np.logaddexp)
logaddexp2 = _one(np.logaddexp2)

# Trigonometry
sin = _one(np.sin)
cos = _one(np.cos)
tan = _one(np.tan)
arcsin = asin = _one(np.arcsin)
arccos = acos = _one(np.arccos)
arctan = atan = _one(np.arctan)
arctan2 = atan2 = _one(np.arctan2)
hypot = _one(np.hypot)
sinh = _one(np.sinh)
cosh = _one(np.cosh)
tanh = _one(np.tanh)
arcsinh = asinh = _one(np.arcsinh)
arccosh = acosh = _one(np.arccosh)
arctanh = atanh = _one(np.arctanh)
deg2rad = _one(np.deg2rad)
rad2deg = _one(np.rad2deg)
degrees = _one(np.degrees)
radians = _one(np.radians)

# Floating point
floor = _one(np.floor)
ceil = _one(np.ceil)
trunc = fix = _one(np.trunc)
rint = _one(np.rint)
isfinite = _one(np.isfinite)
isinf = _one(np.isinf)
isnan = _one(np.isnan)
signbit = _one(np.signbit)
copysign = _one(np.copysign)
nextafter = _one(np.nextafter)
spacing = _one(np.spacing)
ldexp = _one(np.ldexp)

# Comparisons and logic
equal = eq = _one(np.equal)
not_equal = ne = _one(np.not_equal)
less = lt = _one(np.less)
less_equal = le = _one(np.less_equal)
greater = gt = _one(np.greater)
greater_equal = ge = _one(np.greater_equal)
logical_and = _one(np.logical_and)
logical_or = _one(np.logical_or)
logical_xor = _one(np.logical_xor)
logical_not = _one(np.logical_not)

# Bits
bitwise_and = _one(np.bitwise_and)
bitwise_or = _one(np.bitwise_or)
bitwise_xor = _one(np.bitwise_xor)
invert = bitwise_invert = bitwise_not = _one(np.invert)
left_shift = bitwise_left_shift = _one(np.left_shift)
right_shift = bitwise_right_shift = _one(np.right_shift)
bitwise_count = _one(np.bitwise_count)

# Products over the last axes
matmul = _one(np.matmul)
vecdot = _one(np.vecdot)

# Two results
divmod = _two(np.divmod)
modf = _two(np.modf)
frexp = _two(np.frexp)
