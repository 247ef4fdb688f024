"""Sorting, selection by rank, searching and sets."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, cast, overload

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ctensor._api.conversion import with_dtype
from ctensor._api.wrapping import as_vector, in_any_dialect, typed_as, wraps_numpy
from ctensor._array.calling.dialect import dialects
from ctensor._array.calling.out import deliver
from ctensor._array.calling.types import ArrayLike, Axis, OutPair
from ctensor._array.convert import as_tensor, assign, copy_of
from ctensor._array.dispatch import as_scalar, call
from ctensor._array.tensor import require_writable
from ctensor._array.views import view_through
from ctensor._indexed.groups.unique import unique_by_codes

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

__all__ = [
    "ValuesAndIndices", "argpartition", "argsort", "bucketize", "intersect1d", "isin", "kthvalue",
    "lexsort", "mode", "partition", "searchsorted", "setdiff1d", "setxor1d", "sort", "topk",
    "union1d", "unique", "unique_all", "unique_consecutive", "unique_counts", "unique_inverse",
    "unique_values",
]  # fmt: skip

_SortKind: TypeAlias = Literal["quicksort", "mergesort", "heapsort", "stable"]


class ValuesAndIndices(NamedTuple):
    """What `max(dim=)`, `sort(dim=)`, `topk` and their kin return."""

    values: Tensor
    indices: Tensor


# The fields of NumPy's own results, for type checkers.
class UniqueAllResult(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCountsResult(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverseResult(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


@wraps_numpy(np.partition)
def partition(
    a: ArrayLike,
    kth: ArrayLike,
    axis: Axis = -1,
    kind: Literal["introselect"] = "introselect",
    order: None = None,
) -> Tensor: ...
@wraps_numpy(np.lexsort)
def lexsort(keys: ArrayLike, axis: Axis = -1) -> Tensor: ...
@wraps_numpy(np.isin, elements="element")
def isin(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Literal["sort", "table"] | None = None,
) -> Tensor: ...
@wraps_numpy(np.unique_all)
def unique_all(x: ArrayLike) -> UniqueAllResult: ...
@wraps_numpy(np.unique_counts)
def unique_counts(x: ArrayLike) -> UniqueCountsResult: ...
@wraps_numpy(np.unique_inverse)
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
@wraps_numpy(np.intersect1d)
def intersect1d(*args: Any, **keywords: Any) -> Any: ...
@wraps_numpy(np.union1d)
def union1d(ar1: ArrayLike, ar2: ArrayLike) -> Tensor: ...
@wraps_numpy(np.setdiff1d)
def setdiff1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Tensor: ...
@wraps_numpy(np.setxor1d)
def setxor1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Tensor: ...


argpartition = typed_as(partition, in_any_dialect(np.argpartition))


def positions_along(tensor: Tensor, axis: int) -> Tensor:
    """0, 1, 2 and so on along `axis`, shaped to broadcast against `tensor`."""
    shape = [1] * tensor.ndim
    shape[normalize_axis_index(axis, tensor.ndim)] = -1
    return as_tensor(np.arange(tensor.shape[axis]).reshape(shape)).to(tensor.device)


def _mirrored(tensor: Tensor) -> Tensor:
    """Values that sort in the opposite order, except that NaN stays last. It undoes itself."""
    return ~tensor if tensor.dtype.kind in "biu" else -tensor


def _order(tensor: Tensor, axis: int, descending: bool) -> Tensor:
    """A stable argsort in which NaN is the greatest value, whichever the direction."""
    if not descending:
        return call(np.argsort, tensor, axis, stable=True)
    backward = call(np.argsort, view_through(np.flip, tensor, axis), axis, stable=True)
    return tensor.shape[axis] - 1 - view_through(np.flip, backward, axis)


def _picked(tensor: Tensor, indices: Tensor, axis: int) -> ValuesAndIndices:
    return ValuesAndIndices(call(np.take_along_axis, tensor, indices, axis), indices)


def _picked_one(tensor: Tensor, indices: Tensor, axis: int, keepdims: bool) -> ValuesAndIndices:
    pair = _picked(tensor, indices, axis)
    if keepdims:
        return pair
    return ValuesAndIndices(*(view_through(np.squeeze, part, axis) for part in pair))


@as_vector
def _sorted_pair(
    x: ArrayLike,
    axis: int,
    descending: bool = False,
    *,
    stable: bool | None = True,
    out: OutPair = None,
) -> ValuesAndIndices:
    tensor = as_tensor(x)
    return deliver(_picked(tensor, _order(tensor, axis, descending), axis), out)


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
@dialects(with_dim=_sorted_pair)
def sort(
    x: ArrayLike,
    /,
    axis: int | None = -1,
    kind: _SortKind | bool | None = None,
    order: None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Any:
    """A sorted copy, with NaN last. With `dim=`, the pair (values, indices), with NaN greatest."""
    if type(kind) is bool and axis is not None:
        return _sorted_pair(x, axis, kind)
    tensor = as_tensor(x)
    if descending:
        return _mirrored(sort(_mirrored(tensor), axis, cast(Any, kind), order, stable=stable))
    if kind is None and stable and tensor.dtype.kind == "c":
        kind = "stable"
    result = call(np.sort, tensor, axis, kind, order)
    if kind is None and stable and tensor.dtype.kind == "f" and not tensor.is_cuda:
        _restore_zeros(result.numpy(), tensor.numpy(), axis)
    return result


def _restore_zeros(result: np.ndarray, source: np.ndarray, axis: int | None) -> None:
    """Make a fast sort stable: among equal floats, only 0.0 and -0.0 can be told apart."""
    if axis is not None:
        result, source = np.moveaxis(result, axis, -1), np.moveaxis(source, axis, -1)
    zeros = source[source == 0]
    if np.signbit(zeros).any():
        result[result == 0] = zeros


@as_vector
def _argsort_with_dim(
    x: ArrayLike, axis: int, descending: bool = False, stable: bool | None = True
) -> Tensor:
    return _order(as_tensor(x), axis, descending)


@dialects(with_dim=_argsort_with_dim)
def argsort(
    x: ArrayLike,
    /,
    axis: int | None = -1,
    kind: _SortKind | bool | None = None,
    order: None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Tensor:
    """The indices that sort `x`. Ties keep their order, unless `stable=False`, which is faster."""
    if type(kind) is bool and axis is not None:
        return _argsort_with_dim(x, axis, kind)
    keys = _mirrored(as_tensor(x)) if descending else x
    return call(np.argsort, keys, axis, "stable" if kind is None and stable else kind, order)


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
@dialects(with_dim=_sorted_pair)
def sort_in_place(
    tensor: Tensor,
    /,
    axis: int = -1,
    kind: _SortKind | bool | None = None,
    order: None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> ValuesAndIndices | None:
    """Sort in place, as `ndarray.sort`. With `dim=`, return the pair (values, indices) instead."""
    if type(kind) is bool:
        return sort(tensor, axis, kind)
    require_writable(tensor)
    axis = operator.index(axis)  # None would flatten
    assign(tensor, sort(tensor, axis, kind, order, descending=descending, stable=stable))
    return None


@dialects
@as_vector
def topk(
    x: ArrayLike,
    /,
    k: int,
    axis: int | None = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    out: OutPair = None,
) -> ValuesAndIndices:
    """The `k` largest (or smallest) values along an axis, best first, and their indices."""
    tensor = as_tensor(x)
    axis = normalize_axis_index(-1 if axis is None else axis, tensor.ndim)
    length = tensor.shape[axis]
    if not 0 <= operator.index(k) <= length:
        raise ValueError(f"k must be from 0 to {length}, the size of axis {axis}, not {k}")
    before = (slice(None),) * axis
    if 0 < k < length // 2:
        cut = length - k if largest else k
        parted = call(np.argpartition, tensor, cut, axis)
        chosen = call(np.sort, parted[(*before, slice(cut, None) if largest else slice(k))], axis)
        order = _order(_picked(tensor, chosen, axis).values, axis, largest)
        indices = _picked(chosen, order, axis).values
    else:
        indices = copy_of(_order(tensor, axis, largest)[(*before, slice(k))])
    return deliver(_picked(tensor, indices, axis), out)


@dialects
@as_vector
def kthvalue(x: ArrayLike, /, k: int, axis: int = -1, keepdims: bool = False) -> ValuesAndIndices:
    """The `k`-th smallest value along an axis, counting from 1, and its index."""
    tensor = as_tensor(x)
    length = tensor.shape[normalize_axis_index(axis, tensor.ndim)]
    if not 1 <= operator.index(k) <= length:
        raise ValueError(f"k must be from 1 to {length}, the size of axis {axis}, not {k}")
    indices = call(np.take, call(np.argpartition, tensor, k - 1, axis), [k - 1], axis)
    return _picked_one(tensor, indices, axis, keepdims)


@as_vector
def lower_median(
    x: ArrayLike, /, axis: int | None = None, keepdims: bool = False, *, skip_nan: bool
) -> Any:
    """PyTorch's median: the lower middle value, and with an axis also its index."""
    tensor = as_tensor(x)
    if axis is None:
        return as_scalar(lower_median(call(np.ravel, tensor), 0, skip_nan=skip_nan).values)
    length = tensor.shape[normalize_axis_index(axis, tensor.ndim)]
    if length == 0:
        raise ValueError(f"axis {axis} is empty, so it has no median")
    numbers = call(np.sum, tensor == tensor, axis, keepdims=True)
    rank = call(np.maximum, numbers - 1, 0) // 2
    if not skip_nan:
        rank = call(np.where, numbers < length, numbers, rank)  # the first NaN
    indices = _picked(_order(tensor, axis, False), rank, axis).values
    return _picked_one(tensor, indices, axis, keepdims)


@overload
def median_method(self: Tensor, axis: None = None, keepdims: bool = False) -> Tensor: ...
@overload
def median_method(self: Tensor, axis: int, keepdims: bool = False) -> ValuesAndIndices: ...
@overload
def median_method(self: Tensor, *, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@dialects
def median_method(self: Tensor, axis: int | None = None, keepdims: bool = False) -> Any:
    """PyTorch's median, the lower middle value; with an axis, the pair (values, indices)."""
    return lower_median(self, axis, keepdims, skip_nan=False)


@dialects
def _nanmedian_method(self: Tensor, axis: int | None = None, keepdims: bool = False) -> Any:
    """As `median`, of the values that are not NaN."""
    return lower_median(self, axis, keepdims, skip_nan=True)


nanmedian_method = typed_as(median_method, _nanmedian_method)


@dialects
@as_vector
def mode(x: ArrayLike, /, axis: int = -1, keepdims: bool = False) -> ValuesAndIndices:
    """The commonest value along an axis (the smallest, if several are), and its last index."""
    tensor = as_tensor(x)
    values, order = _sorted_pair(tensor, axis)
    positions = positions_along(tensor, axis)
    starts = call(np.where, values != call(np.roll, values, 1, axis), positions, 0)
    run_lengths = positions - call(np.maximum.accumulate, starts, axis)
    longest = call(np.argmax, run_lengths, axis, keepdims=True)
    return _picked_one(tensor, _picked(order, longest, axis).values, axis, keepdims)


@dialects(sorted_sequence="a", input="v")
def searchsorted(
    a: ArrayLike,
    v: ArrayLike,
    side: Literal["left", "right"] = "left",
    sorter: ArrayLike | None = None,
    *,
    right: bool = False,
    out_int32: bool = False,
) -> Tensor:
    """Where each of `v` would go in the sorted `a`, as `numpy.searchsorted`."""
    found = call(np.searchsorted, a, v, "right" if right else side, sorter)
    return with_dtype(found, np.int32 if out_int32 else None)


@dialects
def bucketize(
    x: ArrayLike, /, boundaries: ArrayLike, *, right: bool = False, out_int32: bool = False
) -> Tensor:
    """The bucket of each value: `searchsorted` with its operands exchanged."""
    return searchsorted(boundaries, x, right=right, out_int32=out_int32)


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
def unique(
    x: ArrayLike,
    /,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Tensor | tuple[Tensor, ...]:
    """The distinct values, always sorted, with the options of `numpy.unique`."""
    extras = return_index, return_inverse, return_counts
    found = unique_by_codes(x, *extras, axis, equal_nan)
    return call(np.unique, x, *extras, axis, equal_nan=equal_nan) if found is None else found


@dialects
def unique_method(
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
    return unique(self, *extras, axis, equal_nan=equal_nan)


@dialects
def unique_values(x: ArrayLike, /) -> Tensor:
    """The distinct values, each NaN being one. They are sorted, which scikit-learn relies on."""
    return call(np.unique, x, equal_nan=False)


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
def unique_consecutive(
    input: ArrayLike,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """The first of each run of equal elements, or of equal slices along `dim`.

    `return_inverse` adds each position's run, and `return_counts` each run's length.
    """
    tensor = as_tensor(input)
    items = tensor.ravel() if dim is None else tensor.movedim(dim, 0)
    is_first = items.new_ones(len(items), dtype=bool)
    is_first[1:] = call(np.any, items[1:] != items[:-1], tuple(range(1, items.ndim)))
    runs = call(np.cumsum, is_first) - 1
    results = [items[is_first].movedim(0, dim or 0)]
    if return_inverse:
        results.append(runs.reshape(tensor.shape) if dim is None else runs)
    if return_counts:
        results.append(runs.bincount())
    return tuple(results) if len(results) > 1 else results[0]
