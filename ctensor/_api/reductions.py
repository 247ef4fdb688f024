"""Reductions and scans."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, overload

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ctensor._api.axes import along
from ctensor._api.conversion import as_floating, at_least_single, with_dtype
from ctensor._api.sorting import ValuesAndIndices, lower_median, positions_along
from ctensor._api.wrapping import (
    as_vector,
    implemented_by,
    in_any_dialect,
    named_after,
    on_tensors,
    over_everything,
    typed_as,
    with_zero_d_dim,
)
from ctensor._array.calling.arguments import integers
from ctensor._array.calling.dialect import dialects
from ctensor._array.calling.out import deliver
from ctensor._array.calling.types import ArrayLike, Axes, Axis, DTypeLike, Out, OutPair, Scalar
from ctensor._array.convert import as_tensor, assign, is_plain, new
from ctensor._array.dispatch import as_scalar, call, run
from ctensor._array.tensor import TensorBase

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

__all__ = [
    "all", "amax", "amin", "aminmax", "any", "argmax", "argmin", "average", "count_nonzero",
    "cummax", "cummin", "cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "log_softmax",
    "logcumsumexp", "logsumexp", "max", "mean", "median", "min", "nanargmax", "nanargmin",
    "nancumprod", "nancumsum", "nanmax", "nanmean", "nanmedian", "nanmin", "nanpercentile",
    "nanprod", "nanquantile", "nanstd", "nansum", "nanvar", "percentile", "prod", "ptp", "quantile",
    "softmax", "std", "std_mean", "sum", "var", "var_mean",
]  # fmt: skip

_NUMPYS_KEYWORDS = {"axis", "keepdims"}
_NOT_PYTORCHS = {"keep_dims", "ddof", "mean", "where", "initial"}


class MinAndMax(NamedTuple):
    """What `aminmax` returns."""

    min: Tensor
    max: Tensor


def _reduction(
    plain: Callable[..., Any],
    with_dim: Callable[..., Any] | None = None,
    flags: tuple[str, ...] = ("keepdim",),
    is_numpys: bool = True,
    takes_lists: bool = True,
) -> Callable[..., Any]:
    """A reduction that recognises each of PyTorch's forms, and passes it on as a `dim=` call.

    `flags` are the booleans that PyTorch takes after the axis, where NumPy has `dtype` or `out`.
    `is_numpys` says that NumPy's own forms need nothing but the function that `plain` is named for.
    `takes_lists` says that PyTorch takes a list of axes, which NumPy never does.
    """
    no_axes = () if plain.__name__ in ("all", "any") else None  # what PyTorch makes of `dim=[]`
    translated = dialects(with_dim=with_dim)(plain)

    function = vars(plain)["__wrapped__"] if is_numpys else None

    @functools.wraps(plain)
    def reduce(*args: Any, **keywords: Any) -> Any:
        # One operand, with at most an integer `axis=` and `keepdims=`, needs no translating.
        if function is not None and len(args) == 1:
            if not keywords:
                return run(function, args, keywords)
            if type(keywords.get("axis")) is int and keywords.keys() <= _NUMPYS_KEYWORDS:
                return run(function, args, keywords)
        if len(args) > 1 and type(args[1]) is list:
            if takes_lists and len(args) == 2 and keywords.keys().isdisjoint(_NOT_PYTORCHS):
                keywords = dict(dim=args[1], **keywords)
                args = args[:1]
            else:
                args = (args[0], tuple(args[1]), *args[2:])
        elif len(args) == 2 and type(args[1]) is bool and "unbiased" in flags:
            args = (args[0], None, args[1])
        if len(args) > 2 and type(args[2]) is bool:
            if len(args) > 2 + len(flags):
                raise TypeError(f"too many arguments for {plain.__name__}")
            args, keywords = args[:2], dict(**dict(zip(flags, args[2:], strict=False)), **keywords)
        if not keywords:
            return plain(*args)
        if "axis" not in keywords and "dim" not in keywords and keywords.keys() & flags:
            args, keywords["dim"] = args[:1] + args[2:], args[1] if len(args) > 1 else None
        if isinstance(keywords.get("dim"), list | tuple):
            keywords["dim"] = tuple(keywords["dim"]) or no_axes
        return translated(*args, **keywords)

    return reduce


def _plain(function: Callable[..., Any]) -> Callable[..., Tensor]:
    reduce = on_tensors(function)
    return _reduction(reduce, over_everything(reduce))


def _extreme(
    function: Callable[..., Any], locate: Callable[..., Any], pairwise: np.ufunc
) -> Callable[..., Any]:
    reduce = on_tensors(function)

    def paired(
        x: ArrayLike, axis: Axes | None = None, *, keepdims: bool = False, out: Any = None
    ) -> Any:
        if axis is None:
            return reduce(x, keepdims=keepdims, out=out)
        indices = call(locate, x, axis=axis, keepdims=keepdims)
        return deliver(ValuesAndIndices(reduce(x, axis=axis, keepdims=keepdims), indices), out)

    def plain(*args: Any, **keywords: Any) -> Any:
        if "other" in keywords:
            return run(pairwise, (*args, keywords.pop("other")), keywords)
        if len(args) == 2 and isinstance(args[1], TensorBase):
            if args[1].ndim or args[1].dtype.kind not in "iu":
                return run(pairwise, args, keywords)
            if keywords.keys() <= {"out"}:
                raise TypeError(
                    f"a 0-d integer tensor is ambiguous in {function.__name__}(): write axis= to "
                    f"reduce along it, as NumPy does, or {pairwise.__name__}() to compare with it, "
                    "as PyTorch does"
                )
        if keywords.pop("return_indices", False):
            return ValuesAndIndices(reduce(*args, **keywords), call(locate, *args, **keywords))
        return reduce(*args, **keywords)

    named_after(function, plain)
    plain.__doc__ = (
        f"The {pairwise.__name__} along `axis`, as `numpy.{function.__name__}`. With `dim=`, the "
        f"pair (values, indices); with a second Tensor, the element-wise {pairwise.__name__}."
    )
    return _reduction(plain, paired, takes_lists=False)


def _spread(function: Callable[..., Any]) -> Callable[..., Tensor]:
    reduce = on_tensors(function)

    def plain(*args: Any, **keywords: Any) -> Tensor:
        if "unbiased" in keywords:
            return reduce(*args, ddof=int(keywords.pop("unbiased")), **keywords)
        return reduce(*args, **keywords)

    def corrected(*args: Any, correction: float | None = None, **keywords: Any) -> Tensor:
        if correction is not None:
            return plain(*args, ddof=correction, **keywords)
        if "unbiased" not in keywords:
            keywords.setdefault("ddof", 1)
        return plain(*args, **keywords)

    named_after(function, plain)
    plain.__doc__ = f"{plain.__doc__} With `dim=`, the correction defaults to 1, not 0."
    return _reduction(plain, over_everything(corrected), ("unbiased", "keepdim"))


def _median(function: Callable[..., Any], skip_nan: bool) -> Callable[..., Any]:
    lower = functools.partial(lower_median, skip_nan=skip_nan)
    return _reduction(on_tensors(function), lower, takes_lists=False)


def _interpolating(function: Callable[..., Any]) -> Callable[..., Any]:
    """One of NumPy's quantiles, whose own arithmetic gives NaN beside an infinity."""
    in_numpy = with_zero_d_dim(function, over_everything)

    def interpolate(*args: Any, **keywords: Any) -> Any:
        if len(args) > 3 or keywords.get("method", "linear") != "linear":
            return in_numpy(*args, **keywords)
        with np.errstate(invalid="ignore"):
            result = in_numpy(*args, **keywords)
            found = np.asarray(result) if is_plain(result) else np.zeros(0)
            if found.dtype.kind == "f" and (is_nan := np.isnan(found)).any():
                low, high = (
                    np.asarray(in_numpy(*args, **keywords | {"method": side, "out": None}))
                    for side in ("lower", "higher")
                )
                np.copyto(found, np.where(low == high, low, low + high), where=is_nan)
        return result

    return named_after(function, interpolate)


def _quantile(function: Callable[..., Any]) -> Callable[..., Tensor]:
    translated = _interpolating(function)

    def quantile(*args: Any, **keywords: Any) -> Tensor:
        if len(args) == 4 and type(args[3]) is bool:  # PyTorch's `keepdim`, where NumPy has `out`
            return translated(*args[:2], dim=args[2], keepdim=args[3], **keywords)
        return translated(*args, **keywords)

    return named_after(function, quantile)


def _count_nonzero(*args: Any, **keywords: Any) -> Tensor:
    count = run(np.count_nonzero, args, keywords)
    return as_scalar(as_tensor(count)) if type(count) is int else count  # an int in older NumPy


# Where NumPy has `dtype` or `out`, PyTorch has a flag, as in `t.sum(1, True)`.
@implemented_by(_plain(np.sum))
def sum(
    a: ArrayLike,
    axis: Axes | None = None,
    dtype: DTypeLike | bool | None = None,
    out: Out = None,
    keepdims: bool = ...,
    initial: Scalar = ...,
    where: ArrayLike = ...,
) -> Tensor: ...


prod = typed_as(sum, _plain(np.prod))
nansum = typed_as(sum, _plain(np.nansum))
nanprod = typed_as(sum, _plain(np.nanprod))


@implemented_by(_plain(np.mean))
def mean(
    a: ArrayLike,
    axis: Axes | None = None,
    dtype: DTypeLike | bool | None = None,
    out: Out = None,
    keepdims: bool = ...,
    *,
    where: ArrayLike = ...,
) -> Tensor: ...


nanmean = typed_as(mean, _plain(np.nanmean))


@implemented_by(_plain(np.all))
def all(
    a: ArrayLike,
    axis: Axes | None = None,
    out: Out | bool = None,
    keepdims: bool = ...,
    *,
    where: ArrayLike = ...,
) -> Tensor: ...


any = typed_as(all, _plain(np.any))


@implemented_by(_plain(np.argmax))
def argmax(
    a: ArrayLike, axis: Axis | None = None, out: Out | bool = None, *, keepdims: bool = ...
) -> Tensor: ...


argmin = typed_as(argmax, _plain(np.argmin))
nanargmax = typed_as(argmax, _plain(np.nanargmax))
nanargmin = typed_as(argmax, _plain(np.nanargmin))


@implemented_by(named_after(np.amax, _plain(np.max)))
def amax(
    a: ArrayLike,
    axis: Axes | None = None,
    out: Out | bool = None,
    keepdims: bool = ...,
    initial: Scalar = ...,
    where: ArrayLike = ...,
) -> Tensor: ...


amin = typed_as(amax, named_after(np.amin, _plain(np.min)))
nanmax = typed_as(amax, _plain(np.nanmax))
nanmin = typed_as(amax, _plain(np.nanmin))


@implemented_by(_plain(np.ptp))
def ptp(
    a: ArrayLike, axis: Axes | None = None, out: Out | bool = None, keepdims: bool = ...
) -> Tensor: ...


@implemented_by(_reduction(named_after(np.count_nonzero, _count_nonzero), is_numpys=False))
def count_nonzero(a: ArrayLike, axis: Axes | None = None, *, keepdims: bool = False) -> Tensor: ...


@overload
def max(
    a: ArrayLike,
    axis: Axes | None = None,
    out: Out = None,
    keepdims: bool = ...,
    initial: Scalar = ...,
    where: ArrayLike = ...,
    *,
    keep_dims: bool = ...,
    return_indices: Literal[False] = False,
) -> Tensor: ...
@overload
def max(
    input: ArrayLike,
    axis: Axis | None = None,
    *,
    keepdims: bool = ...,
    return_indices: Literal[True],
) -> ValuesAndIndices: ...
@overload
def max(
    input: ArrayLike, *, dim: Axis, keepdim: bool = False, out: OutPair = None
) -> ValuesAndIndices: ...
@overload
def max(input: ArrayLike, dim: Axis, keepdim: bool, *, out: OutPair = None) -> ValuesAndIndices: ...
@overload
def max(input: ArrayLike, other: ArrayLike = ..., *, out: Out = None) -> Tensor: ...
@implemented_by(_extreme(np.max, np.argmax, np.maximum))
def max(*args: Any, **keywords: Any) -> Any: ...


min = typed_as(max, _extreme(np.min, np.argmin, np.minimum))


@implemented_by(_spread(np.std))
def std(
    a: ArrayLike,
    axis: Axes | None = None,
    dtype: DTypeLike | bool | None = None,
    out: Out | bool = None,
    ddof: float = 0,
    keepdims: bool = ...,
    *,
    where: ArrayLike = ...,
    mean: ArrayLike = ...,
    correction: float = ...,
    unbiased: bool = ...,
) -> Tensor: ...


var = typed_as(std, _spread(np.var))
nanstd = typed_as(std, _spread(np.nanstd))
nanvar = typed_as(std, _spread(np.nanvar))


@overload
def median(
    a: ArrayLike,
    axis: Axes | None = None,
    out: Out = None,
    overwrite_input: bool = False,
    keepdims: bool = ...,
) -> Tensor: ...
@overload
def median(input: ArrayLike, *, dim: Axis, keepdim: bool = False) -> ValuesAndIndices: ...
@overload
def median(input: ArrayLike, dim: Axis, keepdim: bool) -> ValuesAndIndices: ...
@overload
def median(input: ArrayLike) -> Tensor: ...
@implemented_by(_median(np.median, skip_nan=False))
def median(*args: Any, **keywords: Any) -> Any: ...


nanmedian = typed_as(median, _median(np.nanmedian, skip_nan=True))


@overload
def average(
    a: ArrayLike,
    axis: Axes | None = None,
    weights: ArrayLike | None = None,
    returned: Literal[False] = False,
    *,
    keepdims: bool = ...,
) -> Tensor: ...
@overload
def average(
    a: ArrayLike,
    axis: Axes | None = None,
    weights: ArrayLike | None = None,
    returned: bool = False,
    *,
    keepdims: bool = ...,
) -> tuple[Tensor, Tensor]: ...
@implemented_by(in_any_dialect(np.average))
def average(*args: Any, **keywords: Any) -> Any: ...


@implemented_by(_quantile(np.quantile))
def quantile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes | None = None,
    out: Out | bool = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | None = None,
) -> Tensor: ...


nanquantile = typed_as(quantile, _quantile(np.nanquantile))


@implemented_by(_interpolating(np.percentile))
def percentile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes | None = None,
    out: Out = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | None = None,
) -> Tensor: ...


nanpercentile = typed_as(percentile, _interpolating(np.nanpercentile))


@implemented_by(with_zero_d_dim(np.cumsum, as_vector))
def cumsum(
    a: ArrayLike, axis: Axis | None = None, dtype: DTypeLike | None = None, out: Out = None
) -> Tensor: ...


cumprod = typed_as(cumsum, with_zero_d_dim(np.cumprod, as_vector))
nancumsum = typed_as(cumsum, with_zero_d_dim(np.nancumsum, as_vector))
nancumprod = typed_as(cumsum, with_zero_d_dim(np.nancumprod, as_vector))


@dialects
def aminmax(x: ArrayLike, /, *, axis: Axes | None = None, keepdims: bool = False) -> MinAndMax:
    """The named pair (min, max)."""
    return MinAndMax(amin(x, axis=axis, keepdims=keepdims), amax(x, axis=axis, keepdims=keepdims))


def std_mean(
    input: ArrayLike,
    dim: Axes | None = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """The pair of `std`, by default with correction 1, and `mean`."""
    return _with_mean(std, input, dim, unbiased, keepdim, correction)


def var_mean(
    input: ArrayLike,
    dim: Axes | None = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """The pair of `var`, by default with correction 1, and `mean`."""
    return _with_mean(var, input, dim, unbiased, keepdim, correction)


def _with_mean(
    spread: Callable[..., Tensor],
    x: ArrayLike,
    dim: Axes | None,
    unbiased: bool,
    keepdim: bool,
    correction: float | None,
) -> tuple[Tensor, Tensor]:
    if type(dim) is bool:
        return _with_mean(spread, x, None, dim, keepdim, correction)
    correction = int(unbiased) if correction is None else correction
    found = spread(x, dim=dim, keepdim=keepdim, correction=correction)
    return found, mean(x, dim=dim, keepdim=keepdim)


@dialects
def cumulative_sum(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: Out = None,
    include_initial: bool = False,
) -> Tensor:
    """As `cumsum`; `include_initial` puts 0 in front."""
    return _cumulative("sum", x, axis, dtype, out, 0 if include_initial else None)


@dialects
def cumulative_prod(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: Out = None,
    include_initial: bool = False,
) -> Tensor:
    """As `cumprod`; `include_initial` puts 1 in front."""
    return _cumulative("prod", x, axis, dtype, out, 1 if include_initial else None)


def _cumulative(
    op: str, x: ArrayLike, axis: int | None, dtype: DTypeLike | None, out: Out, initial: int | None
) -> Tensor:
    scan = np.cumsum if op == "sum" else np.cumprod
    if axis is None and as_tensor(x).ndim > 1:
        raise ValueError(f"cumulative_{op} needs an axis for a tensor of more than one dimension")
    if initial is None:
        return call(scan, x, axis=axis, dtype=dtype, out=out)
    partial = call(scan, x, axis=axis, dtype=dtype)
    axis = normalize_axis_index(axis or 0, partial.ndim)
    shape = list(partial.shape)
    shape[axis] += 1
    result = new(shape, partial.dtype, partial.device)
    assign(along(result, axis, slice(1)), initial)
    assign(along(result, axis, slice(1, None)), partial)
    return deliver(result, out)


@as_vector
def _running(x: ArrayLike, extreme: np.ufunc, axis: int) -> ValuesAndIndices:
    tensor = as_tensor(x)
    values = call(extreme.accumulate, tensor, axis)
    reached = (tensor == values) | (tensor != tensor)
    records = call(np.where, reached, positions_along(tensor, axis), 0)
    return ValuesAndIndices(values, call(np.maximum.accumulate, records, axis))


@dialects
def cummax(x: ArrayLike, /, axis: int) -> ValuesAndIndices:
    """The running maximum, and the latest position at which it was reached."""
    return _running(x, np.maximum, axis)


@dialects
def cummin(x: ArrayLike, /, axis: int) -> ValuesAndIndices:
    """The running minimum, and the latest position at which it was reached."""
    return _running(x, np.minimum, axis)


def _shifted(tensor: Tensor, axis: Axes | None) -> tuple[Tensor, Any]:
    """`tensor` less its finite maximum along `axis`, so that `exp` cannot overflow; and that."""
    tensor = at_least_single(tensor)
    if tensor.size == 0:
        return tensor, 0
    peak = amax(tensor, axis=axis, keepdims=True)
    peak = call(np.where, call(np.isfinite, peak), peak, 0)
    return tensor - peak, peak


def _log_total(shifted: Tensor, axis: Axes | None) -> Tensor:
    with np.errstate(divide="ignore", over="ignore"):  # both come from infinite inputs alone
        return call(np.log, sum(call(np.exp, shifted), axis=axis, keepdims=True))


@dialects
def logsumexp(
    x: ArrayLike, /, axis: Axes | None = None, keepdims: bool = False, *, out: Out = None
) -> Tensor:
    """`log(sum(exp(x)))`, without overflow."""
    tensor = as_floating(x)
    if type(axis) is list and not axis:  # to PyTorch, no axes means all
        axis = None
    if tensor.ndim == 0 and axis is not None:  # PyTorch gives it one axis
        normalize_axis_tuple(integers(axis), 1)
        axis = None
    shifted, peak = _shifted(tensor, axis)
    kept = with_dtype(_log_total(shifted, axis) + peak, tensor.dtype)
    return deliver(kept if keepdims else amax(kept, axis=axis), out)


@dialects
@as_vector
def logcumsumexp(x: ArrayLike, /, axis: int, *, out: Out = None) -> Tensor:
    """`log(cumsum(exp(x)))`, without overflow."""
    return call(np.logaddexp.accumulate, as_floating(x), axis, out=out)


@dialects
def softmax(x: ArrayLike, /, axis: Axes | None = -1, dtype: DTypeLike | None = None) -> Tensor:
    """`exp(x)`, scaled to sum to 1 along `axis`."""
    tensor = as_floating(with_dtype(x, dtype))
    powers = call(np.exp, _shifted(tensor, axis)[0])
    powers /= sum(powers, axis=axis, keepdims=True)
    return with_dtype(powers, tensor.dtype)


@dialects
def log_softmax(x: ArrayLike, /, axis: Axes | None = -1, dtype: DTypeLike | None = None) -> Tensor:
    """`log(softmax(x))`, exact also where the softmax underflows."""
    tensor = as_floating(with_dtype(x, dtype))
    shifted = _shifted(tensor, axis)[0]
    return with_dtype(shifted - _log_total(shifted, axis), tensor.dtype)
