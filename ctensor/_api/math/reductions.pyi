from typing import TYPE_CHECKING, Literal, overload

from ctensor._array.calling.dialect import dialects
from ctensor._array.calling.lifting import MinAndMax, ValuesAndIndices
from ctensor._array.calling.types import ArrayLike, Axes, Axis, DTypeLike, Out, OutPair, Scalar

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

# Where NumPy has `dtype` or `out`, PyTorch has a flag: `t.sum(1, True)`.

@dialects
def sum(
    a: ArrayLike,
    axis: Axes | None = None,
    dtype: DTypeLike | bool | None = None,
    out: Out = None,
    keepdims: bool = ...,
    initial: Scalar = ...,
    where: ArrayLike = ...,
) -> Tensor: ...
@dialects
def prod(
    a: ArrayLike,
    axis: Axes | None = None,
    dtype: DTypeLike | bool | None = None,
    out: Out = None,
    keepdims: bool = ...,
    initial: Scalar = ...,
    where: ArrayLike = ...,
) -> Tensor: ...
@dialects
def mean(
    a: ArrayLike,
    axis: Axes | None = None,
    dtype: DTypeLike | bool | None = None,
    out: Out = None,
    keepdims: bool = ...,
    *,
    where: ArrayLike = ...,
) -> Tensor: ...
@dialects
def all(
    a: ArrayLike,
    axis: Axes | None = None,
    out: Out | bool = None,
    keepdims: bool = ...,
    *,
    where: ArrayLike = ...,
) -> Tensor: ...
@dialects
def any(
    a: ArrayLike,
    axis: Axes | None = None,
    out: Out | bool = None,
    keepdims: bool = ...,
    *,
    where: ArrayLike = ...,
) -> Tensor: ...
@dialects
def argmax(
    a: ArrayLike, axis: Axis | None = None, out: Out | bool = None, *, keepdims: bool = ...
) -> Tensor: ...
@dialects
def argmin(
    a: ArrayLike, axis: Axis | None = None, out: Out | bool = None, *, keepdims: bool = ...
) -> Tensor: ...
@dialects
def amax(
    a: ArrayLike,
    axis: Axes | None = None,
    out: Out | bool = None,
    keepdims: bool = ...,
    initial: Scalar = ...,
    where: ArrayLike = ...,
) -> Tensor: ...
@dialects
def amin(
    a: ArrayLike,
    axis: Axes | None = None,
    out: Out | bool = None,
    keepdims: bool = ...,
    initial: Scalar = ...,
    where: ArrayLike = ...,
) -> Tensor: ...
@dialects
def ptp(
    a: ArrayLike, axis: Axes | None = None, out: Out | bool = None, keepdims: bool = ...
) -> Tensor: ...
@dialects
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
@overload
def min(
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
def min(
    input: ArrayLike,
    axis: Axis | None = None,
    *,
    keepdims: bool = ...,
    return_indices: Literal[True],
) -> ValuesAndIndices: ...
@overload
def min(
    input: ArrayLike, *, dim: Axis, keepdim: bool = False, out: OutPair = None
) -> ValuesAndIndices: ...
@overload
def min(input: ArrayLike, dim: Axis, keepdim: bool, *, out: OutPair = None) -> ValuesAndIndices: ...
@overload
def min(input: ArrayLike, other: ArrayLike = ..., *, out: Out = None) -> Tensor: ...
@dialects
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
@dialects
def var(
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
@dialects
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
@dialects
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
@dialects
def cumsum(
    a: ArrayLike, axis: Axis | None = None, dtype: DTypeLike | None = None, out: Out = None
) -> Tensor: ...
@dialects
def cumprod(
    a: ArrayLike, axis: Axis | None = None, dtype: DTypeLike | None = None, out: Out = None
) -> Tensor: ...
@dialects
def nansum(
    a: ArrayLike,
    axis: Axes | None = None,
    dtype: DTypeLike | bool | None = None,
    out: Out = None,
    keepdims: bool = ...,
    initial: Scalar = ...,
    where: ArrayLike = ...,
) -> Tensor: ...
@dialects
def nanprod(
    a: ArrayLike,
    axis: Axes | None = None,
    dtype: DTypeLike | bool | None = None,
    out: Out = None,
    keepdims: bool = ...,
    initial: Scalar = ...,
    where: ArrayLike = ...,
) -> Tensor: ...
@dialects
def nanmean(
    a: ArrayLike,
    axis: Axes | None = None,
    dtype: DTypeLike | bool | None = None,
    out: Out = None,
    keepdims: bool = ...,
    *,
    where: ArrayLike = ...,
) -> Tensor: ...
@dialects
def nanmax(
    a: ArrayLike,
    axis: Axes | None = None,
    out: Out | bool = None,
    keepdims: bool = ...,
    initial: Scalar = ...,
    where: ArrayLike = ...,
) -> Tensor: ...
@dialects
def nanmin(
    a: ArrayLike,
    axis: Axes | None = None,
    out: Out | bool = None,
    keepdims: bool = ...,
    initial: Scalar = ...,
    where: ArrayLike = ...,
) -> Tensor: ...
@dialects
def nanargmax(
    a: ArrayLike, axis: Axis | None = None, out: Out | bool = None, *, keepdims: bool = ...
) -> Tensor: ...
@dialects
def nanargmin(
    a: ArrayLike, axis: Axis | None = None, out: Out | bool = None, *, keepdims: bool = ...
) -> Tensor: ...
@dialects
def nanstd(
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
@dialects
def nanvar(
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
@overload
def nanmedian(
    a: ArrayLike,
    axis: Axes | None = None,
    out: Out = None,
    overwrite_input: bool = False,
    keepdims: bool = ...,
) -> Tensor: ...
@overload
def nanmedian(input: ArrayLike, *, dim: Axis, keepdim: bool = False) -> ValuesAndIndices: ...
@overload
def nanmedian(input: ArrayLike, dim: Axis, keepdim: bool) -> ValuesAndIndices: ...
@overload
def nanmedian(input: ArrayLike) -> Tensor: ...
@dialects
def nanquantile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes | None = None,
    out: Out | bool = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = ...,
    *,
    weights: ArrayLike | None = None,
) -> Tensor: ...
@dialects
def nanpercentile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes | None = None,
    out: Out = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = ...,
    *,
    weights: ArrayLike | None = None,
) -> Tensor: ...
@dialects
def nancumsum(
    a: ArrayLike, axis: Axis | None = None, dtype: DTypeLike | None = None, out: Out = None
) -> Tensor: ...
@dialects
def nancumprod(
    a: ArrayLike, axis: Axis | None = None, dtype: DTypeLike | None = None, out: Out = None
) -> Tensor: ...
@dialects
def aminmax(x: ArrayLike, /, *, axis: Axes | None = None, keepdims: bool = False) -> MinAndMax: ...
def std_mean(
    input: ArrayLike,
    dim: Axes | None = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]: ...
def var_mean(
    input: ArrayLike,
    dim: Axes | None = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]: ...
@dialects
def cumulative_sum(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: Out = None,
    include_initial: bool = False,
) -> Tensor: ...
@dialects
def cumulative_prod(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: Out = None,
    include_initial: bool = False,
) -> Tensor: ...
@dialects
def cummax(x: ArrayLike, /, axis: int) -> ValuesAndIndices: ...
@dialects
def cummin(x: ArrayLike, /, axis: int) -> ValuesAndIndices: ...
@dialects
def logsumexp(
    x: ArrayLike, /, axis: Axes | None = None, keepdims: bool = False, *, out: Out = None
) -> Tensor: ...
@dialects
def logcumsumexp(x: ArrayLike, /, axis: int, *, out: Out = None) -> Tensor: ...
@dialects
def softmax(x: ArrayLike, /, axis: Axes | None = -1, dtype: DTypeLike | None = None) -> Tensor: ...
@dialects
def log_softmax(
    x: ArrayLike, /, axis: Axes | None = -1, dtype: DTypeLike | None = None
) -> Tensor: ...
