from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, overload, type_check_only

from ctensor._array.calling.dialect import dialects
from ctensor._array.calling.types import ArrayLike, Axes, Axis, DTypeLike, Out, Scalar

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

@type_check_only
class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor

# `Tensor | Any` marks a result that the data can turn into a tuple or a structured ndarray.

@dialects
def diff(
    a: ArrayLike,
    n: int = 1,
    axis: Axis = -1,
    prepend: ArrayLike | None = ...,
    append: ArrayLike | None = ...,
) -> Tensor: ...
@dialects
def ediff1d(
    ary: ArrayLike, to_end: ArrayLike | None = None, to_begin: ArrayLike | None = None
) -> Tensor: ...
@dialects
def gradient(
    f: ArrayLike, *varargs: ArrayLike, axis: Axes | None = None, edge_order: int = 1
) -> Tensor | Any: ...
@dialects
def trapezoid(
    y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: Axis = -1
) -> Tensor: ...
@dialects
def unwrap(
    p: ArrayLike, discont: float | None = None, axis: Axis = -1, *, period: float = ...
) -> Tensor: ...
@dialects
def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike | None = None,
    right: ArrayLike | None = None,
    period: float | None = None,
) -> Tensor: ...
@dialects
def convolve(
    a: ArrayLike, v: ArrayLike, mode: Literal["full", "same", "valid"] = "full"
) -> Tensor: ...
@dialects
def correlate(
    a: ArrayLike, v: ArrayLike, mode: Literal["full", "same", "valid"] = "valid"
) -> Tensor: ...
@dialects
def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor: ...
@dialects
def corrcoef(
    x: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, *, dtype: DTypeLike | None = None
) -> Tensor: ...
@dialects
def histogram_bin_edges(
    a: ArrayLike,
    bins: ArrayLike = 10,
    range: Sequence[float] | Sequence[Sequence[float] | None] | None = None,
    weights: ArrayLike | None = None,
) -> Tensor: ...
@overload
def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: Literal[False] = False,
    w: ArrayLike | None = None,
    cov: Literal[False] = False,
) -> Tensor: ...
@overload
def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ArrayLike | None = None,
    cov: bool | Literal["unscaled"] = False,
) -> tuple[Tensor, ...]: ...
@dialects
def polyval(p: ArrayLike, x: ArrayLike) -> Tensor: ...
@dialects
def polyder(p: ArrayLike, m: int = 1) -> Tensor: ...
@dialects
def polyint(p: ArrayLike, m: int = 1, k: ArrayLike | None = None) -> Tensor: ...
@dialects
def roots(p: ArrayLike) -> Tensor: ...
@dialects
def bartlett(M: int) -> Tensor: ...
@dialects
def blackman(M: int) -> Tensor: ...
@dialects
def hamming(M: int) -> Tensor: ...
@dialects
def hanning(M: int) -> Tensor: ...
@dialects
def kaiser(M: int, beta: float) -> Tensor: ...
@dialects
def apply_along_axis(
    func1d: Callable[..., ArrayLike], axis: Axis, arr: ArrayLike, *args: object, **kwargs: object
) -> Tensor: ...
@dialects
def packbits(
    a: ArrayLike, /, axis: Axis | None = None, bitorder: Literal["big", "little"] = "big"
) -> Tensor: ...
@dialects
def unpackbits(
    a: ArrayLike,
    /,
    axis: Axis | None = None,
    count: int | None = None,
    bitorder: Literal["big", "little"] = "big",
) -> Tensor: ...
@dialects
def round(a: ArrayLike, decimals: int = 0, out: Out = None) -> Tensor: ...
@dialects
def around(a: ArrayLike, decimals: int = 0, out: Out = None) -> Tensor: ...
@dialects
def angle(z: ArrayLike, deg: bool = False) -> Tensor: ...
@dialects
def sinc(x: ArrayLike) -> Tensor: ...
@dialects
def i0(x: ArrayLike) -> Tensor: ...
@dialects
def nan_to_num(
    x: ArrayLike,
    copy: bool = True,
    nan: ArrayLike = 0.0,
    posinf: ArrayLike | None = None,
    neginf: ArrayLike | None = None,
) -> Tensor: ...
@dialects
def isposinf(x: ArrayLike, out: Out = None) -> Tensor: ...
@dialects
def isneginf(x: ArrayLike, out: Out = None) -> Tensor: ...
@dialects
def isreal(x: ArrayLike) -> Tensor: ...
@dialects
def iscomplex(x: ArrayLike) -> Tensor: ...
@dialects
def isclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-05,
    atol: ArrayLike = 1e-08,
    equal_nan: bool = False,
) -> Tensor: ...
@dialects
def real_if_close(a: ArrayLike, tol: ArrayLike = 100) -> Tensor: ...
@dialects
def piecewise(
    x: ArrayLike,
    condlist: ArrayLike,
    funclist: Sequence[Callable[..., ArrayLike] | Scalar],
    *args: object,
    **kw: object,
) -> Tensor: ...
@dialects
def choose(
    a: ArrayLike,
    choices: ArrayLike,
    out: Out = None,
    mode: Literal["raise", "wrap", "clip"] = "raise",
) -> Tensor: ...
@dialects
def allclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-05,
    atol: ArrayLike = 1e-08,
    equal_nan: bool = False,
) -> bool: ...
@dialects
def array_equiv(a1: ArrayLike, a2: ArrayLike) -> bool: ...
@dialects
def dot(a: ArrayLike, b: ArrayLike, out: Out = None) -> Tensor: ...
@dialects
def vdot(a: ArrayLike, b: ArrayLike, /) -> Tensor: ...
@dialects
def inner(a: ArrayLike, b: ArrayLike, /) -> Tensor: ...
@dialects
def outer(a: ArrayLike, b: ArrayLike, out: Out = None) -> Tensor: ...
@dialects
def ger(a: ArrayLike, b: ArrayLike, out: Out = None) -> Tensor: ...
@dialects
def kron(a: ArrayLike, b: ArrayLike) -> Tensor: ...
@dialects
def cross(
    a: ArrayLike,
    b: ArrayLike,
    axisa: Axis = -1,
    axisb: Axis = -1,
    axisc: Axis = -1,
    axis: Axis | None = None,
) -> Tensor: ...
@dialects
def trace(
    a: ArrayLike,
    offset: int = 0,
    axis1: Axis = 0,
    axis2: Axis = 1,
    dtype: DTypeLike | None = None,
    out: Out = None,
) -> Tensor: ...
@dialects
def tensordot(a: ArrayLike, b: ArrayLike, axes: int | Sequence[Axes] = 2) -> Tensor: ...
@dialects
def det(a: ArrayLike) -> Tensor: ...
@dialects
def slogdet(a: ArrayLike) -> SlogdetResult: ...
@dialects
def matrix_power(a: ArrayLike, n: int) -> Tensor: ...
