"""The Tensor methods for math. Most are the functions of the same name."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from math import ceil, floor, trunc
from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._base.convert import assign
from ctensor._base.dispatch import call
from ctensor._base.tensor import require_writable
from ctensor._ops.calling.dialect import numpy_keywords
from ctensor._ops.calling.lifting import deliver
from ctensor._ops.interop.protocols import Protocols
from ctensor._ops.math import elementwise, numerics, products, reductions, sorting, ufuncs
from ctensor._ops.math.ufunc import Ufunc

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

FUNCTIONS = {
    name: function
    for module in (numerics, sorting, products, reductions, elementwise, ufuncs)
    for name, function in vars(module).items()
}


def _any_method(name: str) -> Callable[..., Any]:
    function = FUNCTIONS[name]
    if not isinstance(function, Ufunc):
        return function  # a plain function binds by itself

    def method(self: Tensor, /, *args: Any, **keywords: Any) -> Any:
        return function(self, *args, **keywords)

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"`ctensor.{name}` of this tensor."
    return method


def _method(name: str) -> Callable[..., Tensor]:
    return _any_method(name)


def _both(name: str) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    """A function's method, and the one with a trailing underscore that writes into the tensor."""
    function = FUNCTIONS[name]

    def in_place(self: Tensor, /, *args: Any, **keywords: Any) -> Tensor:
        return function(self, *args, out=self, **keywords)

    in_place.__name__ = in_place.__qualname__ = f"{name}_"
    in_place.__doc__ = f"`ctensor.{name}` in place; returns this tensor."
    return _method(name), in_place


class MathMethods(Protocols):
    __slots__ = ()

    add, add_ = _both("add")
    sub, sub_ = _both("sub")
    subtract, subtract_ = _both("subtract")
    mul, mul_ = _both("mul")
    multiply, multiply_ = _both("multiply")
    div, div_ = _both("div")
    divide, divide_ = _both("divide")
    true_divide, true_divide_ = _both("true_divide")
    floor_divide, floor_divide_ = _both("floor_divide")
    remainder, remainder_ = _both("remainder")
    fmod, fmod_ = _both("fmod")
    pow, pow_ = _both("pow")
    float_power, float_power_ = _both("float_power")
    neg, neg_ = _both("neg")
    negative, negative_ = _both("negative")
    positive = _method("positive")
    abs, abs_ = _both("abs")
    absolute, absolute_ = _both("absolute")
    sign, sign_ = _both("sign")
    reciprocal, reciprocal_ = _both("reciprocal")
    square, square_ = _both("square")
    sqrt, sqrt_ = _both("sqrt")
    gcd, gcd_ = _both("gcd")
    lcm, lcm_ = _both("lcm")
    maximum = _method("maximum")
    minimum = _method("minimum")
    fmax = _method("fmax")
    fmin = _method("fmin")
    exp, exp_ = _both("exp")
    exp2, exp2_ = _both("exp2")
    expm1, expm1_ = _both("expm1")
    log, log_ = _both("log")
    log2, log2_ = _both("log2")
    log10, log10_ = _both("log10")
    log1p, log1p_ = _both("log1p")
    logaddexp = _method("logaddexp")
    sin, sin_ = _both("sin")
    cos, cos_ = _both("cos")
    tan, tan_ = _both("tan")
    asin, asin_ = _both("asin")
    acos, acos_ = _both("acos")
    atan, atan_ = _both("atan")
    atan2, atan2_ = _both("atan2")
    hypot, hypot_ = _both("hypot")
    sinh, sinh_ = _both("sinh")
    cosh, cosh_ = _both("cosh")
    tanh, tanh_ = _both("tanh")
    asinh, asinh_ = _both("asinh")
    acosh, acosh_ = _both("acosh")
    atanh, atanh_ = _both("atanh")
    deg2rad, deg2rad_ = _both("deg2rad")
    rad2deg, rad2deg_ = _both("rad2deg")
    floor, floor_ = _both("floor")
    ceil, ceil_ = _both("ceil")
    trunc, trunc_ = _both("trunc")
    isfinite = _method("isfinite")
    isinf = _method("isinf")
    isnan = _method("isnan")
    signbit = _method("signbit")
    copysign, copysign_ = _both("copysign")
    nextafter, nextafter_ = _both("nextafter")
    eq, eq_ = _both("eq")
    ne, ne_ = _both("ne")
    not_equal, not_equal_ = _both("not_equal")
    lt, lt_ = _both("lt")
    less, less_ = _both("less")
    le, le_ = _both("le")
    less_equal, less_equal_ = _both("less_equal")
    gt, gt_ = _both("gt")
    greater, greater_ = _both("greater")
    ge, ge_ = _both("ge")
    greater_equal, greater_equal_ = _both("greater_equal")
    logical_and, logical_and_ = _both("logical_and")
    logical_or, logical_or_ = _both("logical_or")
    logical_xor, logical_xor_ = _both("logical_xor")
    logical_not, logical_not_ = _both("logical_not")
    bitwise_and, bitwise_and_ = _both("bitwise_and")
    bitwise_or, bitwise_or_ = _both("bitwise_or")
    bitwise_xor, bitwise_xor_ = _both("bitwise_xor")
    bitwise_not, bitwise_not_ = _both("bitwise_not")
    bitwise_left_shift, bitwise_left_shift_ = _both("bitwise_left_shift")
    bitwise_right_shift, bitwise_right_shift_ = _both("bitwise_right_shift")
    matmul = _method("matmul")
    arcsin, arcsin_ = _both("arcsin")
    arccos, arccos_ = _both("arccos")
    arctan, arctan_ = _both("arctan")
    arctan2, arctan2_ = _both("arctan2")
    arcsinh, arcsinh_ = _both("arcsinh")
    arccosh, arccosh_ = _both("arccosh")
    arctanh, arctanh_ = _both("arctanh")
    fix, fix_ = _both("fix")
    heaviside, heaviside_ = _both("heaviside")
    ldexp, ldexp_ = _both("ldexp")

    round, round_ = _both("round")
    clip, clip_ = _both("clip")
    clamp, clamp_ = _both("clamp")
    clamp_min, clamp_min_ = _both("clamp_min")
    clamp_max, clamp_max_ = _both("clamp_max")
    rsqrt, rsqrt_ = _both("rsqrt")
    frac, frac_ = _both("frac")
    relu, relu_ = _both("relu")
    sigmoid, sigmoid_ = _both("sigmoid")
    logit, logit_ = _both("logit")
    erf, erf_ = _both("erf")
    lerp, lerp_ = _both("lerp")
    addcmul, addcmul_ = _both("addcmul")
    addcdiv, addcdiv_ = _both("addcdiv")
    isposinf = _method("isposinf")
    isneginf = _method("isneginf")
    isreal = _method("isreal")
    sinc = _method("sinc")
    angle = _method("angle")
    isclose = _method("isclose")
    allclose = _any_method("allclose")
    choose = _method("choose")

    sum = _method("sum")
    prod = _method("prod")
    mean = _method("mean")
    all = _method("all")
    any = _method("any")
    argmax = _method("argmax")
    argmin = _method("argmin")
    max = _any_method("max")
    min = _any_method("min")
    amax = _method("amax")
    amin = _method("amin")
    aminmax = _any_method("aminmax")
    ptp = _method("ptp")
    std = _method("std")
    var = _method("var")
    count_nonzero = _method("count_nonzero")
    nansum = _method("nansum")
    nanmean = _method("nanmean")
    quantile = _method("quantile")
    cumsum, cumsum_ = _both("cumsum")
    cumprod, cumprod_ = _both("cumprod")
    cummax = _any_method("cummax")
    cummin = _any_method("cummin")
    logsumexp = _method("logsumexp")
    logcumsumexp = _method("logcumsumexp")
    softmax = _method("softmax")
    log_softmax = _method("log_softmax")

    argsort = _method("argsort")
    argpartition = _method("argpartition")
    topk = _any_method("topk")
    kthvalue = _any_method("kthvalue")
    mode = _any_method("mode")
    searchsorted = _method("searchsorted")
    unique = _any_method("unique")
    unique_consecutive = _any_method("unique_consecutive")

    dot = _method("dot")
    inner = _method("inner")
    outer = _method("outer")
    ger = _method("ger")
    cross = _method("cross")
    trace = _method("trace")
    mm = _method("mm")
    bmm = _method("bmm")
    mv = _method("mv")
    addmm, addmm_ = _both("addmm")
    addmv, addmv_ = _both("addmv")
    baddbmm, baddbmm_ = _both("baddbmm")
    inverse = _method("inverse")
    pinverse = _method("pinverse")
    det = _method("det")
    slogdet = _any_method("slogdet")
    kron = _method("kron")
    vdot = _method("vdot")
    matrix_power = _method("matrix_power")
    norm = _method("norm")
    dist = _method("dist")

    diff = _method("diff")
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

    @property
    def mH(self: Any) -> Tensor:
        """The conjugate transpose of the last two axes: a view, unless the dtype is complex."""
        return self.mT.conj()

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

    def sinc_(self: Any) -> Tensor:
        """`sinc` in place; returns this tensor."""
        return deliver(self.sinc(), self)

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

    # Through a float, as `math` would otherwise go, large integers lose digits.
    def __floor__(self: Any) -> int:
        return floor(self.item())

    def __ceil__(self: Any) -> int:
        return ceil(self.item())

    def __trunc__(self: Any) -> int:
        return trunc(self.item())

    def __round__(self: Any, ndigits: int | None = None) -> Any:
        if ndigits is None and self.ndim == 0:
            return builtins.round(self.item())
        return elementwise.round(self, ndigits or 0)
