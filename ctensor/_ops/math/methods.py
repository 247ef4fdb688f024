"""The Tensor methods for math. Most are the functions of the same name."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._base.convert import assign
from ctensor._base.dispatch import call
from ctensor._base.tensor import require_writable
from ctensor._ops.dialect import numpy_keywords
from ctensor._ops.math import elementwise, numerics, products, reductions, sorting, ufuncs
from ctensor._ops.math.protocols import Protocols

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


def _method(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def method(self: Tensor, /, *args: Any, **keywords: Any) -> Tensor:
        return function(self, *args, **keywords)

    method.__name__ = method.__qualname__ = function.__name__
    method.__doc__ = f"`ctensor.{function.__name__}` of this tensor."
    return method


def _both(function: Callable[..., Tensor]) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    """A function's method, and the one with a trailing underscore that writes into the tensor."""

    def in_place(self: Tensor, /, *args: Any, **keywords: Any) -> Tensor:
        return function(self, *args, out=self, **keywords)

    in_place.__name__ = in_place.__qualname__ = f"{function.__name__}_"
    in_place.__doc__ = f"`ctensor.{function.__name__}` in place; returns this tensor."
    return _method(function), in_place


class MathMethods(Protocols):
    __slots__ = ()

    add, add_ = _both(ufuncs.add)
    sub, sub_ = _both(ufuncs.sub)
    subtract, subtract_ = _both(ufuncs.subtract)
    mul, mul_ = _both(ufuncs.mul)
    multiply, multiply_ = _both(ufuncs.multiply)
    div, div_ = _both(ufuncs.div)
    divide, divide_ = _both(ufuncs.divide)
    true_divide, true_divide_ = _both(ufuncs.true_divide)
    floor_divide, floor_divide_ = _both(ufuncs.floor_divide)
    remainder, remainder_ = _both(ufuncs.remainder)
    fmod, fmod_ = _both(ufuncs.fmod)
    pow, pow_ = _both(ufuncs.pow)
    float_power, float_power_ = _both(ufuncs.float_power)
    neg, neg_ = _both(ufuncs.neg)
    negative, negative_ = _both(ufuncs.negative)
    positive = _method(ufuncs.positive)
    abs, abs_ = _both(ufuncs.abs)
    absolute, absolute_ = _both(ufuncs.absolute)
    sign, sign_ = _both(ufuncs.sign)
    reciprocal, reciprocal_ = _both(ufuncs.reciprocal)
    square, square_ = _both(ufuncs.square)
    sqrt, sqrt_ = _both(ufuncs.sqrt)
    gcd, gcd_ = _both(ufuncs.gcd)
    lcm, lcm_ = _both(ufuncs.lcm)
    maximum = _method(ufuncs.maximum)
    minimum = _method(ufuncs.minimum)
    fmax = _method(ufuncs.fmax)
    fmin = _method(ufuncs.fmin)
    exp, exp_ = _both(ufuncs.exp)
    exp2, exp2_ = _both(ufuncs.exp2)
    expm1, expm1_ = _both(ufuncs.expm1)
    log, log_ = _both(ufuncs.log)
    log2, log2_ = _both(ufuncs.log2)
    log10, log10_ = _both(ufuncs.log10)
    log1p, log1p_ = _both(ufuncs.log1p)
    logaddexp = _method(ufuncs.logaddexp)
    sin, sin_ = _both(ufuncs.sin)
    cos, cos_ = _both(ufuncs.cos)
    tan, tan_ = _both(ufuncs.tan)
    asin, asin_ = _both(ufuncs.asin)
    acos, acos_ = _both(ufuncs.acos)
    atan, atan_ = _both(ufuncs.atan)
    atan2, atan2_ = _both(ufuncs.atan2)
    hypot, hypot_ = _both(ufuncs.hypot)
    sinh, sinh_ = _both(ufuncs.sinh)
    cosh, cosh_ = _both(ufuncs.cosh)
    tanh, tanh_ = _both(ufuncs.tanh)
    asinh, asinh_ = _both(ufuncs.asinh)
    acosh, acosh_ = _both(ufuncs.acosh)
    atanh, atanh_ = _both(ufuncs.atanh)
    deg2rad, deg2rad_ = _both(ufuncs.deg2rad)
    rad2deg, rad2deg_ = _both(ufuncs.rad2deg)
    floor, floor_ = _both(ufuncs.floor)
    ceil, ceil_ = _both(ufuncs.ceil)
    trunc, trunc_ = _both(ufuncs.trunc)
    isfinite = _method(ufuncs.isfinite)
    isinf = _method(ufuncs.isinf)
    isnan = _method(ufuncs.isnan)
    signbit = _method(ufuncs.signbit)
    copysign, copysign_ = _both(ufuncs.copysign)
    nextafter, nextafter_ = _both(ufuncs.nextafter)
    eq, eq_ = _both(ufuncs.eq)
    ne, ne_ = _both(ufuncs.ne)
    not_equal, not_equal_ = _both(ufuncs.not_equal)
    lt, lt_ = _both(ufuncs.lt)
    less, less_ = _both(ufuncs.less)
    le, le_ = _both(ufuncs.le)
    less_equal, less_equal_ = _both(ufuncs.less_equal)
    gt, gt_ = _both(ufuncs.gt)
    greater, greater_ = _both(ufuncs.greater)
    ge, ge_ = _both(ufuncs.ge)
    greater_equal, greater_equal_ = _both(ufuncs.greater_equal)
    logical_and, logical_and_ = _both(ufuncs.logical_and)
    logical_or, logical_or_ = _both(ufuncs.logical_or)
    logical_xor, logical_xor_ = _both(ufuncs.logical_xor)
    logical_not, logical_not_ = _both(ufuncs.logical_not)
    bitwise_and, bitwise_and_ = _both(ufuncs.bitwise_and)
    bitwise_or, bitwise_or_ = _both(ufuncs.bitwise_or)
    bitwise_xor, bitwise_xor_ = _both(ufuncs.bitwise_xor)
    bitwise_not, bitwise_not_ = _both(ufuncs.bitwise_not)
    bitwise_left_shift, bitwise_left_shift_ = _both(ufuncs.bitwise_left_shift)
    bitwise_right_shift, bitwise_right_shift_ = _both(ufuncs.bitwise_right_shift)
    matmul = _method(ufuncs.matmul)
    arcsin, arcsin_ = _both(ufuncs.arcsin)
    arccos, arccos_ = _both(ufuncs.arccos)
    arctan, arctan_ = _both(ufuncs.arctan)

    round, round_ = _both(elementwise.round)
    clip, clip_ = _both(elementwise.clip)
    clamp, clamp_ = _both(elementwise.clamp)
    clamp_min, clamp_min_ = _both(elementwise.clamp_min)
    clamp_max, clamp_max_ = _both(elementwise.clamp_max)
    rsqrt, rsqrt_ = _both(elementwise.rsqrt)
    frac, frac_ = _both(elementwise.frac)
    relu, relu_ = _both(elementwise.relu)
    sigmoid, sigmoid_ = _both(elementwise.sigmoid)
    logit, logit_ = _both(elementwise.logit)
    erf, erf_ = _both(elementwise.erf)
    lerp, lerp_ = _both(elementwise.lerp)
    addcmul, addcmul_ = _both(elementwise.addcmul)
    addcdiv, addcdiv_ = _both(elementwise.addcdiv)
    angle = elementwise.angle
    isclose = elementwise.isclose
    allclose = elementwise.allclose
    choose = elementwise.choose

    sum = reductions.sum
    prod = reductions.prod
    mean = reductions.mean
    all = reductions.all
    any = reductions.any
    argmax = reductions.argmax
    argmin = reductions.argmin
    max = reductions.max
    min = reductions.min
    amax = reductions.amax
    amin = reductions.amin
    aminmax = reductions.aminmax
    ptp = reductions.ptp
    std = reductions.std
    var = reductions.var
    count_nonzero = reductions.count_nonzero
    nansum = reductions.nansum
    nanmean = reductions.nanmean
    quantile = reductions.quantile
    cumsum, cumsum_ = _both(reductions.cumsum)
    cumprod, cumprod_ = _both(reductions.cumprod)
    cummax = reductions.cummax
    cummin = reductions.cummin
    logsumexp = reductions.logsumexp
    logcumsumexp = reductions.logcumsumexp
    softmax = reductions.softmax
    log_softmax = reductions.log_softmax

    argsort = sorting.argsort
    argpartition = sorting.argpartition
    topk = sorting.topk
    kthvalue = sorting.kthvalue
    mode = sorting.mode
    searchsorted = sorting.searchsorted
    unique = sorting.unique

    dot = products.dot
    inner = products.inner
    outer = products.outer
    ger = products.ger
    cross = products.cross
    trace = products.trace
    mm = products.mm
    bmm = products.bmm
    mv = products.mv
    addmm, addmm_ = _both(products.addmm)
    addmv, addmv_ = _both(products.addmv)
    baddbmm, baddbmm_ = _both(products.baddbmm)
    inverse = products.inverse
    pinverse = products.pinverse
    det = products.det
    matrix_power = products.matrix_power
    norm = products.norm
    dist = products.dist

    diff = numerics.diff
    sort = sorting.sort_in_place

    @property
    def real(self: Any) -> Tensor:
        """A view of the real parts."""
        return elementwise.real(self)

    @real.setter
    def real(self: Any, value: Any) -> None:
        assign(elementwise.real(self), value)

    @property
    def imag(self: Any) -> Tensor:
        """A view of the imaginary parts; for a real tensor, read-only zeros."""
        return elementwise.imag(self)

    @imag.setter
    def imag(self: Any, value: Any) -> None:
        if self.dtype.kind != "c":
            raise TypeError(f"a tensor of {self.dtype} has no imaginary part to set")
        assign(elementwise.imag(self), value)

    def conj(self: Any) -> Tensor:
        """The complex conjugate. A real tensor returns itself."""
        return ufuncs.conj(self) if self.dtype.kind == "c" else self

    conjugate = conj

    def equal(self, other: Any) -> bool:
        """Whether the shapes and all elements are equal. `eq` compares element by element."""
        return elementwise.array_equal(self, other)

    def where(self, condition: Any, other: Any) -> Tensor:
        """This tensor where `condition` holds, and `other` elsewhere."""
        return elementwise.where(condition, self, other)

    def nan_to_num(self, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
        """A copy with NaN and the infinities replaced, by default with 0 and the finite limits."""
        return elementwise.nan_to_num(self, nan=nan, posinf=posinf, neginf=neginf)

    def nan_to_num_(self: Any, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
        """`nan_to_num` in place; returns this tensor."""
        assign(self, self.nan_to_num(nan, posinf, neginf))
        return self

    def median(self, *args: Any, **keywords: Any) -> Any:
        """PyTorch's median, the lower middle value; with an axis, the pair (values, indices)."""
        return sorting.lower_median(self, *args, **numpy_keywords(keywords), skip_nan=False)

    def nanmedian(self, *args: Any, **keywords: Any) -> Any:
        """As `median`, of the values that are not NaN."""
        return sorting.lower_median(self, *args, **numpy_keywords(keywords), skip_nan=True)

    def partition(self: Any, kth: Any, axis: int = -1, kind: str = "introselect") -> None:
        """Partition in place, as `ndarray.partition`."""
        require_writable(self)
        call(np.ndarray.partition, self, kth, axis, kind)

    def __contains__(self: Any, value: Any) -> bool:
        return bool(reductions.any(self == value))

    def __round__(self: Any, ndigits: int | None = None) -> Any:
        if ndigits is None and self.ndim == 0:
            return builtins.round(self.item())
        return elementwise.round(self, ndigits or 0)
