from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias, overload, type_check_only

from ctensor._array.calling.dialect import dialects
from ctensor._array.calling.lifting import ValuesAndIndices
from ctensor._array.calling.types import ArrayLike, Axis, OutPair

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

_SortKind: TypeAlias = Literal["quicksort", "mergesort", "heapsort", "stable"]

@type_check_only
class UniqueAllResult(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor

@type_check_only
class UniqueCountsResult(NamedTuple):
    values: Tensor
    counts: Tensor

@type_check_only
class UniqueInverseResult(NamedTuple):
    values: Tensor
    inverse_indices: Tensor

@dialects
def partition(
    a: ArrayLike,
    kth: ArrayLike,
    axis: Axis = -1,
    kind: Literal["introselect"] = "introselect",
    order: None = None,
) -> Tensor: ...
@dialects
def argpartition(
    a: ArrayLike,
    kth: ArrayLike,
    axis: Axis = -1,
    kind: Literal["introselect"] = "introselect",
    order: None = None,
) -> Tensor: ...
@dialects
def lexsort(keys: ArrayLike, axis: Axis = -1) -> Tensor: ...
@dialects
def isin(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Literal["sort", "table"] | None = None,
) -> Tensor: ...
@dialects
def unique_all(x: ArrayLike) -> UniqueAllResult: ...
@dialects
def unique_counts(x: ArrayLike) -> UniqueCountsResult: ...
@dialects
def unique_inverse(x: ArrayLike) -> UniqueInverseResult: ...
@overload
def intersect1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    return_indices: Literal[False] = False,
) -> Tensor: ...
@overload
def intersect1d(
    ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False, return_indices: bool = False
) -> tuple[Tensor, Tensor, Tensor]: ...
@dialects
def union1d(ar1: ArrayLike, ar2: ArrayLike) -> Tensor: ...
@dialects
def setdiff1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Tensor: ...
@dialects
def setxor1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Tensor: ...
def positions_along(tensor: Tensor, axis: int) -> Tensor: ...
@overload
def sort(
    x: ArrayLike,
    /,
    axis: Axis | None = -1,
    kind: _SortKind | None = None,
    order: None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Tensor: ...
@overload
def sort(
    input: ArrayLike,
    *,
    dim: Axis,
    descending: bool = False,
    stable: bool | None = True,
    out: OutPair = None,
) -> ValuesAndIndices: ...
@overload
def sort(
    x: ArrayLike, dim: Axis, descending: bool, /, *, stable: bool | None = True
) -> ValuesAndIndices: ...
@overload
def sort(input: ArrayLike, *, descending: bool = False, stable: bool | None = True) -> Tensor: ...
@dialects
def argsort(
    x: ArrayLike,
    /,
    axis: int | None = -1,
    kind: _SortKind | bool | None = None,
    order: None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Tensor: ...
@overload
def sort_in_place(
    tensor: Tensor,
    /,
    axis: Axis = -1,
    kind: _SortKind | None = None,
    order: None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> None: ...
@overload
def sort_in_place(
    tensor: Tensor,
    /,
    *,
    dim: Axis,
    descending: bool = False,
    stable: bool | None = True,
    out: OutPair = None,
) -> ValuesAndIndices: ...
@overload
def sort_in_place(
    tensor: Tensor, dim: Axis, descending: bool, /, *, stable: bool | None = True
) -> ValuesAndIndices: ...
@dialects
def topk(
    x: ArrayLike,
    /,
    k: int,
    axis: int | None = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    out: OutPair = None,
) -> ValuesAndIndices: ...
@dialects
def kthvalue(
    x: ArrayLike, /, k: int, axis: int = -1, keepdims: bool = False
) -> ValuesAndIndices: ...
@overload
def lower_median(
    x: ArrayLike, /, axis: None = None, keepdims: bool = False, *, skip_nan: bool
) -> Tensor: ...
@overload
def lower_median(
    x: ArrayLike, /, axis: int, keepdims: bool = False, *, skip_nan: bool
) -> ValuesAndIndices: ...
@dialects
def mode(x: ArrayLike, /, axis: int = -1, keepdims: bool = False) -> ValuesAndIndices: ...
@dialects
def searchsorted(
    a: ArrayLike,
    v: ArrayLike,
    side: Literal["left", "right"] = "left",
    sorter: ArrayLike | None = None,
    *,
    right: bool = False,
    out_int32: bool = False,
) -> Tensor: ...
@dialects
def bucketize(
    x: ArrayLike, /, boundaries: ArrayLike, *, right: bool = False, out_int32: bool = False
) -> Tensor: ...
@overload
def unique(
    input: ArrayLike,
    return_index: Literal[False] = False,
    return_inverse: Literal[False] = False,
    return_counts: Literal[False] = False,
    axis: Axis | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
    dim: Axis | None = None,
) -> Tensor: ...
@overload
def unique(
    input: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Axis | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
    dim: Axis | None = None,
) -> tuple[Tensor, ...]: ...
@dialects
def unique_values(x: ArrayLike, /) -> Tensor: ...
@overload
def unique_consecutive(
    input: ArrayLike,
    return_inverse: Literal[False] = False,
    return_counts: Literal[False] = False,
    dim: int | None = None,
) -> Tensor: ...
@overload
def unique_consecutive(
    input: ArrayLike,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> tuple[Tensor, ...]: ...
