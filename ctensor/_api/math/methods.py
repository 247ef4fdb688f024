"""The Tensor methods for math that are not also functions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from math import ceil, floor, trunc
from typing import TYPE_CHECKING, Any, Final, Literal, cast, overload

import numpy as np

from ctensor._api.math import elementwise, numerics, products, reductions, sorting, ufuncs
from ctensor._api.math.zero_d import as_vector
from ctensor._array.calling.deriving import Function, as_method, without_out
from ctensor._array.calling.dialect import dialects
from ctensor._array.calling.lifting import ValuesAndIndices, floating
from ctensor._array.calling.out import deliver
from ctensor._array.calling.types import ArrayLike, Axes, DTypeLike, Out, Real
from ctensor._array.convert import as_tensor, assign
from ctensor._array.dispatch import call
from ctensor._array.tensor import require_writable

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


def _in_place(function: Function, adapt: Callable[[Function], Function] | None = None) -> Function:
    run = function if adapt is None else adapt(function)

    def method(self: Tensor, /, *args: Any, **keywords: Any) -> Tensor:
        return run(self, *args, out=self, **keywords)

    vars(method)["__signature__"] = without_out(function)
    method.__doc__ = f"`ctensor.{function.__name__}` in place; returns this tensor."
    return cast(Function, method)


round_: Final = _in_place(numerics.round)
clip_: Final = _in_place(elementwise.clip)
clamp_: Final = _in_place(elementwise.clamp)
clamp_min_: Final = _in_place(elementwise.clamp_min)
clamp_max_: Final = _in_place(elementwise.clamp_max)
rsqrt_: Final = _in_place(elementwise.rsqrt)
frac_: Final = _in_place(elementwise.frac)
relu_: Final = _in_place(elementwise.relu)
sigmoid_: Final = _in_place(elementwise.sigmoid)
logit_: Final = _in_place(elementwise.logit)
erf_: Final = _in_place(elementwise.erf)
lerp_: Final = _in_place(elementwise.lerp)
addcmul_: Final = _in_place(elementwise.addcmul)
addcdiv_: Final = _in_place(elementwise.addcdiv)
cumsum_: Final = _in_place(reductions.cumsum, as_vector)
cumprod_: Final = _in_place(reductions.cumprod, as_vector)
addmm_: Final = _in_place(products.addmm)
addmv_: Final = _in_place(products.addmv)
baddbmm_: Final = _in_place(products.baddbmm)

amax: Final = as_method(reductions.amax, 1)
amin: Final = as_method(reductions.amin, 1)
count_nonzero: Final = as_method(reductions.count_nonzero, 1)
nanmean: Final = as_method(reductions.nanmean, 1)
nansum: Final = as_method(reductions.nansum, 1)
quantile: Final = as_method(reductions.quantile, 2)
clamp: Final = as_method(elementwise.clamp, 2)
ger: Final = as_method(numerics.ger, 1)
outer: Final = as_method(numerics.outer, 1)
isneginf: Final = as_method(numerics.isneginf, 0)
isposinf: Final = as_method(numerics.isposinf, 0)


@dialects
def cross(self: Tensor, other: ArrayLike, axis: int | None = None) -> Tensor:
    """PyTorch's cross product, by default along the first axis of size 3."""
    if axis is None and 3 in self.shape and as_tensor(other).ndim == self.ndim:
        axis = self.shape.index(3)
    return numerics.cross(self, other, axis=axis)


@dialects
def norm(
    self: Tensor,
    /,
    p: float | Literal["fro", "nuc"] | None = "fro",
    axis: Axes | None = None,
    keepdims: bool = False,
    dtype: DTypeLike | None = None,
    *,
    out: Out = None,
) -> Tensor:
    """`ctensor.norm` of this tensor."""
    return products.norm(self, p, axis, keepdims, out, dtype)


@dialects
def unique(
    self: Tensor,
    /,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    return_index: bool = False,
    equal_nan: bool = True,
) -> Tensor | tuple[Tensor, ...]:
    """`ctensor.unique`, with its arguments in PyTorch's order. The values are always sorted."""
    extras = return_index, return_inverse, return_counts
    return sorting.unique(self, *extras, axis, equal_nan=equal_nan)


def conj(self: Tensor) -> Tensor:
    """The complex conjugate. A real tensor returns itself."""
    return ufuncs.conj(self) if self.dtype.kind == "c" else self


def _reciprocal(x: Tensor, *args: Any, **keywords: Any) -> Tensor:
    return ufuncs.reciprocal(floating(x), *args, **keywords)


@dialects
def _ldexp(x: Tensor, /, other: ArrayLike, *args: Any, **keywords: Any) -> Tensor:
    if x.dtype.kind != "c" and as_tensor(other).dtype.kind in "biu":
        return ufuncs.ldexp(x, other, *args, **keywords)
    scale = 2.0**other if isinstance(other, int | float) else ufuncs.exp2(floating(other))
    return ufuncs.multiply(x, scale, *args, **keywords)


# ndarray lacks these methods, so they are PyTorch's, and take the dtypes that those take.
reciprocal_of_any: Final = functools.update_wrapper(_reciprocal, np.reciprocal, ("__name__",), ())
ldexp_of_any: Final = functools.update_wrapper(_ldexp, np.ldexp, ("__name__",), ())


def choose(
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


def equal(self: Tensor, other: ArrayLike) -> bool:
    """Whether the shapes and all elements are equal. `eq` compares element by element."""
    return elementwise.array_equal(self, other)


def where(self: Tensor, condition: ArrayLike, other: ArrayLike) -> Tensor:
    """This tensor where `condition` holds, and `other` elsewhere."""
    return elementwise.where(condition, self, other)


def nan_to_num(
    self: Tensor, nan: Real | None = 0.0, posinf: Real | None = None, neginf: Real | None = None
) -> Tensor:
    """A copy with NaN and the infinities replaced, by default with 0 and the finite limits."""
    return numerics.nan_to_num(self, nan=0.0 if nan is None else nan, posinf=posinf, neginf=neginf)


def nan_to_num_(
    self: Tensor, nan: Real | None = 0.0, posinf: Real | None = None, neginf: Real | None = None
) -> Tensor:
    """`nan_to_num` in place; returns this tensor."""
    assign(self, self.nan_to_num(nan, posinf, neginf))
    return self


def sinc_(self: Tensor) -> Tensor:
    """`sinc` in place; returns this tensor."""
    return deliver(self.sinc(), self)


def contains(self: Tensor, value: object) -> bool:
    return bool(reductions.any(self == value))


def floor_of_item(self: Tensor) -> int:
    # Through a float, as `math` would otherwise go, large integers lose digits.
    return floor(self.item())


def ceil_of_item(self: Tensor) -> int:
    return ceil(self.item())


def trunc_of_item(self: Tensor) -> int:
    return trunc(self.item())


@overload
def rounded(self: Tensor, ndigits: None = None) -> Any: ...
@overload
def rounded(self: Tensor, ndigits: int) -> Tensor: ...
def rounded(self: Tensor, ndigits: int | None = None) -> Any:
    if ndigits is None and self.ndim == 0:
        return round(self.item())
    return numerics.round(self, ndigits or 0)


def partition(
    self: Tensor, kth: ArrayLike, axis: int = -1, kind: Literal["introselect"] = "introselect"
) -> None:
    """Partition in place, as `ndarray.partition`."""
    require_writable(self)
    call(np.ndarray.partition, self, kth, axis, kind)


@overload
def median(self: Tensor, axis: None = None, keepdims: bool = False) -> Tensor: ...
@overload
def median(self: Tensor, axis: int, keepdims: bool = False) -> ValuesAndIndices: ...
@overload
def median(self: Tensor, *, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@dialects
def median(self: Tensor, axis: int | None = None, keepdims: bool = False) -> Any:
    """PyTorch's median, the lower middle value; with an axis, the pair (values, indices)."""
    return sorting.lower_median(self, axis, keepdims, skip_nan=False)


@overload
def nanmedian(self: Tensor, axis: None = None, keepdims: bool = False) -> Tensor: ...
@overload
def nanmedian(self: Tensor, axis: int, keepdims: bool = False) -> ValuesAndIndices: ...
@overload
def nanmedian(self: Tensor, *, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@dialects
def nanmedian(self: Tensor, axis: int | None = None, keepdims: bool = False) -> Any:
    """As `median`, of the values that are not NaN."""
    return sorting.lower_median(self, axis, keepdims, skip_nan=True)
