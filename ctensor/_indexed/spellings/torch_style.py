"""PyTorch's spellings of gather and scatter. `name_` writes in place, and `name` into a copy."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, cast

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ctensor._array.calling.out import deliver
from ctensor._array.calling.types import ArrayLike, Out, Scalar, Target
from ctensor._array.convert import (
    as_tensor,
    copy_of,
    new,
    same_labels,
    same_labels_except,
    same_units,
)
from ctensor._array.dispatch import call
from ctensor._array.views import stretched
from ctensor._core.overflow import Deferred
from ctensor._indexed import gather as reading
from ctensor._indexed import scatter as writing
from ctensor._indexed.access import as_index
from ctensor._indexed.integer_means import floor_means
from ctensor._indexed.keys import is_integer_key
from ctensor._indexed.request import Request
from ctensor._indexed.spellings.advanced import parse, scatter_at, write, write_where
from ctensor._indexed.spellings.masks import packed, select_where, true_places
from ctensor._indexed.spellings.numpy_style import take_along_axis
from ctensor._indexed.spellings.operands import (
    Written,
    as_labels,
    as_operand,
    as_table,
    destination,
    flat,
    keeping_labels,
    native,
    shape_of,
)

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

Reduction: TypeAlias = Literal["sum", "prod", "mean", "amax", "amin"]

SCATTER_OPS = {None: "set", "add": "sum", "multiply": "prod"}
REDUCE_OPS = {"sum": "sum", "prod": "prod", "mean": "sum", "amax": "max", "amin": "min"}
# What a mean is summed in, by the target's kind.
WIDEST = {"i": np.int64, "u": np.int64, "f": np.float64, "c": np.complex128}


def with_axis(array: Any) -> Any:
    """PyTorch indexes a 0-d tensor as a vector of one element."""
    return array if shape_of(array) else array[None]


def fresh(data: ArrayLike, updates: object, dim: int | None = None) -> Tensor:
    same_units(data, updates)
    if dim is not None:
        same_labels_except(dim, data, updates)
    return copy_of(as_tensor(data), order="K")


def on_copy(out: Out, write: Callable[..., Tensor], *args: Any, **options: Any) -> Tensor:
    """The result of an in-place `write` to a copy. It reaches `out` before any overflow is told."""
    if out is None:
        return write(*args, **options)
    with Deferred(b"scatter"):
        return deliver(write(*args, **options), out)


def op_named(reduce: str | None, ops: dict[Any, str]) -> str:
    if reduce not in ops:
        raise ValueError(f"reduce must be one of {', '.join(map(repr, ops))}, not {reduce!r}")
    return ops[reduce]


def gather(input: ArrayLike, dim: ArrayLike, index: ArrayLike, *, out: Out = None) -> Tensor:
    """Read `input` at each element's own coordinates, with the one on `dim` taken from `index`.

    The result has the shape of `index`, which may be smaller than `input`. MindSpore's order,
    `gather(input, indices, axis)`, is `take`.
    """
    if type(index) is int and not is_integer_key(dim):
        return reading.take(input, dim, index, out)
    same_labels_except(cast(int, dim), input, index)
    table, places = with_axis(as_table(input, gather, dim, index, out=out)), as_index(index)
    axes = (normalize_axis_index(cast(int, dim), table.ndim),)
    if places.ndim == 0:
        return deliver(reading.gather(table, (places[None],), axes, 0, along=True)[0, ...], out)
    return reading.gather(table, (places,), axes, 0, along=True, out=out)


def take_along_dim(
    input: ArrayLike, indices: ArrayLike, dim: int | None = None, *, out: Out = None
) -> Tensor:
    """`take_along_axis`, except that by default both operands are flattened."""
    places = flat(as_index(indices)) if dim is None else indices
    return deliver(take_along_axis(input, places, dim), out)


class Updates(NamedTuple):
    """A write in the terms of the general `scatter`."""

    target: Any
    indices: tuple[Any]
    axes: tuple[int]
    position: int
    values: Any
    along: bool

    def apply(self, op: str, **options: Any) -> None:
        writing.scatter(*self[:5], op, along=self.along, **options)

    def request(self, op: str) -> Request:
        return writing.parse_scatter(*self[:5], op, self.along)


def by_elements(input: Target, dim: int, index: ArrayLike, src: ArrayLike) -> Updates:
    """The inverse of `gather`. `src` is a scalar, or a tensor whose leading corner is used."""
    target = with_axis(destination(input))
    places, values = with_axis(keeping_labels(as_labels, index)), keeping_labels(as_operand, src)
    covered, shape = shape_of(places), shape_of(values)
    if shape and shape != covered:
        same_labels(index, src)  # the corner has none
        if len(shape) != len(covered) or any(np.less(shape, covered)):
            raise ValueError(f"src of shape {shape} does not cover index of shape {covered}")
        values = as_operand(values)[tuple(map(slice, covered))]
    return Updates(target, (places,), (normalize_axis_index(dim, target.ndim),), 0, values, True)


def slices_of(array: Any, dim: int, index: ArrayLike) -> tuple[Any, tuple[Any], tuple[int], int]:
    """The first four arguments of `gather` or `scatter` for whole slices along `dim`."""
    array, places = with_axis(array), with_axis(keeping_labels(as_labels, index))
    if len(shape_of(places)) != 1:
        raise IndexError(f"index must be a vector, not of shape {shape_of(places)}")
    axis = normalize_axis_index(dim, array.ndim)
    return array, (places,), (axis,), axis


def by_slices(input: Target, dim: int, index: ArrayLike, source: ArrayLike) -> Updates:
    """The inverse of `index_select`. `source` has exactly the shape of the slices."""
    target, indices, axes, axis = slices_of(destination(input), dim, index)
    values = keeping_labels(as_operand, source)
    expected = (*target.shape[:axis], len(indices[0]), *target.shape[axis + 1 :])
    if (shape_of(values) or (1,)) != expected:
        raise ValueError(f"source must have shape {expected}, not {shape_of(values)}")
    return Updates(target, indices, axes, axis, values, False)


def scatter_(
    input: Written,
    dim: int,
    index: ArrayLike,
    src: ArrayLike | None = None,
    *,
    value: ArrayLike | None = None,
    reduce: Literal["add", "multiply"] | None = None,
) -> Written:
    """Write `src`, or the scalar `value`, to the places that `gather` reads.

    The last duplicate wins, unless `reduce` is "add" or "multiply".
    """
    values = value if src is None else src
    if values is None or (src is not None and value is not None):
        raise TypeError("scatter takes exactly one of src and value")
    op, updates = op_named(reduce, SCATTER_OPS), by_elements(input, dim, index, values)
    updates.apply(op, assigning=op == "set" and not shape_of(updates.values))
    return input


def scatter(
    input: ArrayLike,
    dim: int,
    index: ArrayLike,
    src: ArrayLike | None = None,
    *,
    value: ArrayLike | None = None,
    reduce: Literal["add", "multiply"] | None = None,
    out: Out = None,
) -> Tensor:
    """`scatter_` on a copy."""
    copy = fresh(input, value if src is None else src, dim)
    return on_copy(out, scatter_, copy, dim, index, src, value=value, reduce=reduce)


def scatter_add_(input: Written, dim: int, index: ArrayLike, src: ArrayLike) -> Written:
    """Add `src` to the places that `gather` reads."""
    by_elements(input, dim, index, src).apply("sum")
    return input


def scatter_add(
    input: ArrayLike, dim: int, index: ArrayLike, src: ArrayLike, *, out: Out = None
) -> Tensor:
    """`scatter_add_` on a copy."""
    return on_copy(out, scatter_add_, fresh(input, src, dim), dim, index, src)


def identity(op: str, dtype: np.dtype[Any]) -> Any:
    """The value that leaves any other unchanged under `op`."""
    if op in ("sum", "prod"):
        return op == "prod"
    if dtype.kind == "b":
        return op == "min"
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).max if op == "min" else np.iinfo(dtype).min)
    bound = np.inf if op == "min" else -np.inf
    return complex(bound, bound) if dtype.kind == "c" else bound


def combined(cells: Tensor, request: Request, values: Any, op: str, include_self: bool) -> Tensor:
    """`cells`, with `values` folded in at the request's places."""
    if not include_self:
        writing.scatter_again(request, with_axis(cells), identity(op, cells.dtype), "set")
    writing.scatter_again(request, with_axis(cells), values, op)
    return cells


def means_of(start: Tensor, request: Request, include_self: bool) -> Tensor:
    kind = start.dtype.kind
    if kind not in WIDEST:
        raise TypeError(f"a mean cannot be stored in a tensor of {start.dtype}")

    def total(cells: Tensor, values: Tensor) -> Tensor:
        sums = copy_of(cells, WIDEST[kind], order="K")
        return combined(sums, request, values, "sum", include_self)

    counts = combined(
        new(start.shape, np.int64, start.device, zeroed=True), request, 1, "sum", True
    )
    counts = call(np.add, counts, 1) if include_self else call(np.maximum, counts, 1)
    if kind in "iu":
        most = math.prod(request.index_shape) + 1
        return floor_means((start, request.values), total, counts, most, start.dtype)
    sums = total(start, request.values)
    with np.errstate(invalid="ignore"):
        means = call(np.divide, sums, counts)
    if kind == "c":  # dividing a complex infinity by one would change it
        means = call(np.where, call(np.equal, counts, 1), sums, means)
    return copy_of(means, start.dtype, order="K")


def reduced(cells: Tensor, request: Request, reduce: Reduction, include_self: bool) -> Tensor:
    """The result of a reduction that starts from private `cells`, which it may overwrite."""
    if reduce == "mean":
        return means_of(cells, request, include_self)
    return combined(cells, request, request.values, REDUCE_OPS[reduce], include_self)


def reduce_in_place(updates: Updates, reduce: Reduction, include_self: bool) -> None:
    op = op_named(reduce, REDUCE_OPS)
    if include_self and reduce != "mean":
        updates.apply(op)
        return
    # The steps work on a copy, so that the target is written once or not at all.
    excerpt, request = writing.excerpt_for(updates.target, updates.request(op))
    cells = excerpt.read(native(updates.target.dtype))
    with Deferred(b"scatter"):
        result = reduced(copy_of(cells), request, reduce, include_self)
        writing.write_changes(excerpt, cells, result)


def scatter_reduce(
    input: ArrayLike,
    dim: int,
    index: ArrayLike,
    src: ArrayLike,
    reduce: Reduction,
    *,
    include_self: bool = True,
    out: Out = None,
) -> Tensor:
    """`scatter_reduce_` on a copy."""
    op, copy = op_named(reduce, REDUCE_OPS), fresh(input, src, dim)
    request = by_elements(copy, dim, index, src).request(op)
    return on_copy(out, reduced, copy, request, reduce, include_self)


def scatter_reduce_(
    input: Written,
    dim: int,
    index: ArrayLike,
    src: ArrayLike,
    reduce: Reduction,
    *,
    include_self: bool = True,
) -> Written:
    """Combine `src` into the places that `gather` reads.

    `reduce` is "sum", "prod", "mean", "amax" or "amin". With `include_self=False`, a place that
    receives anything forgets its old value. A mean of integers is exact, and rounded down.
    """
    reduce_in_place(by_elements(input, dim, index, src), reduce, include_self)
    return input


def index_select(input: ArrayLike, dim: int, index: ArrayLike, *, out: Out = None) -> Tensor:
    """The slices along `dim` that the vector `index` names."""
    table = as_table(input, index_select, dim, index, out=out)
    if table.ndim:
        return reading.gather(*slices_of(table, dim, index), out=out)
    picked = reading.gather(*slices_of(table, dim, index))
    if len(picked) != 1:
        raise IndexError(f"a 0-d tensor takes exactly one index, not {len(picked)}")
    return deliver(picked[0, ...], out)


def index_add_(
    input: Written, dim: int, index: ArrayLike, source: ArrayLike, *, alpha: Scalar = 1
) -> Written:
    """Add `alpha` times slice k of `source` to slice `index[k]`, along `dim`."""
    if np.ndim(alpha):
        raise TypeError("alpha must be a scalar")
    by_slices(input, dim, index, source).apply("sum", weights=None if alpha == 1 else alpha)
    return input


def index_add(
    input: ArrayLike,
    dim: int,
    index: ArrayLike,
    source: ArrayLike,
    *,
    alpha: Scalar = 1,
    out: Out = None,
) -> Tensor:
    """`index_add_` on a copy."""
    return on_copy(out, index_add_, fresh(input, source, dim), dim, index, source, alpha=alpha)


def index_reduce_(
    input: Written,
    dim: int,
    index: ArrayLike,
    source: ArrayLike,
    reduce: Reduction,
    *,
    include_self: bool = True,
) -> Written:
    """Combine slice k of `source` into slice `index[k]`, along `dim`, as `scatter_reduce_` does."""
    reduce_in_place(by_slices(input, dim, index, source), reduce, include_self)
    return input


def index_reduce(
    input: ArrayLike,
    dim: int,
    index: ArrayLike,
    source: ArrayLike,
    reduce: Reduction,
    *,
    include_self: bool = True,
    out: Out = None,
) -> Tensor:
    """`index_reduce_` on a copy."""
    copy = fresh(input, source, dim)
    return on_copy(out, index_reduce_, copy, dim, index, source, reduce, include_self=include_self)


def index_copy_(input: Written, dim: int, index: ArrayLike, source: ArrayLike) -> Written:
    """Copy slice k of `source` to slice `index[k]`, along `dim`. The last duplicate wins."""
    by_slices(input, dim, index, source).apply("set")
    return input


def index_copy(
    input: ArrayLike, dim: int, index: ArrayLike, source: ArrayLike, *, out: Out = None
) -> Tensor:
    """`index_copy_` on a copy."""
    return on_copy(out, index_copy_, fresh(input, source, dim), dim, index, source)


def fill_value(value: ArrayLike) -> Any:
    if shape_of(as_operand(value)):
        raise ValueError(f"value must be a scalar or 0-d, not of shape {as_tensor(value).shape}")
    return value


def index_fill_(input: Written, dim: int, index: ArrayLike, value: ArrayLike) -> Written:
    """Fill the slices along `dim` that the vector `index` names with the scalar `value`."""
    places = slices_of(destination(input), dim, index)
    writing.scatter(*places, fill_value(value), "set", assigning=True)
    return input


def index_fill(input: ArrayLike, dim: int, index: ArrayLike, value: ArrayLike) -> Tensor:
    """`index_fill_` on a copy."""
    return index_fill_(fresh(input, value), dim, index, value)


def index_put_(
    input: Written, indices: Sequence[ArrayLike | None], values: ArrayLike, accumulate: bool = False
) -> Written:
    """`input[tuple(indices)] = values`; with `accumulate`, every duplicate is added instead."""
    if not isinstance(indices, (tuple, list)):
        raise TypeError(f"indices must be a tuple of tensors, not {type(indices).__name__}")
    target = destination(input)
    key = tuple([slice(None) if index is None else index for index in indices])
    if accumulate:
        scatter_at(target, parse(target, key), values, "sum")
    else:
        write(target, key, values)
    return input


def index_put(
    input: ArrayLike,
    indices: Sequence[ArrayLike | None],
    values: ArrayLike,
    accumulate: bool = False,
) -> Tensor:
    """`index_put_` on a copy."""
    return index_put_(fresh(input, values), indices, values, accumulate)


def mask_for(shape: tuple[int, ...], mask: ArrayLike) -> Tensor:
    tensor = as_tensor(mask)
    if tensor.dtype.kind != "b":
        raise TypeError(f"a mask must be bool, not {tensor.dtype}")
    return stretched(tensor, shape)


def stretched_to_mask(data: ArrayLike, mask: ArrayLike) -> Tensor:
    tensor = as_tensor(data)
    return stretched(tensor, np.broadcast_shapes(tensor.shape, as_tensor(mask).shape))


def masked_select(input: ArrayLike, mask: ArrayLike, *, out: Out = None) -> Tensor:
    """The elements where `mask` is true, in C order. The two broadcast against each other."""
    same_labels(input, mask)
    tensor = stretched_to_mask(as_table(input, masked_select, mask, out=out), mask)
    return deliver(select_where(tensor, mask_for(tensor.shape, mask)), out)


def masked_fill_(input: Written, mask: ArrayLike, value: ArrayLike) -> Written:
    """Write the scalar `value` wherever `mask`, broadcast to the tensor's shape, is true."""
    target = destination(input)
    write_where(target, mask_for(target.shape, mask), fill_value(value))
    return input


def masked_fill(input: ArrayLike, mask: ArrayLike, value: ArrayLike) -> Tensor:
    """`masked_fill_` on a copy, which is broadcast against the mask."""
    same_units(input, value)
    same_labels(input, mask)
    kept = as_table(input, masked_fill, mask, True)
    return masked_fill_(copy_of(stretched_to_mask(kept, mask)), mask, value)


def masked_scatter_(input: Written, mask: ArrayLike, source: ArrayLike) -> Written:
    """Write the elements of `source`, in C order, wherever `mask` is true."""
    same_units(input, source)
    target = with_axis(destination(input))
    wanted, values = mask_for(target.shape, mask), flat(as_tensor(source))
    is_plain_copy = values.dtype == target.dtype and not (values.is_cuda or wanted.is_cuda)
    places = () if is_plain_copy else true_places(wanted)
    count = len(places[0]) if places else packed(wanted).count
    if len(values) < count:
        raise ValueError(f"the mask selects {count} elements, but source has only {len(values)}")
    if places:
        writing.scatter(target, places, tuple(range(target.ndim)), 0, values[:count], "set")
    else:
        write_where(target, wanted, values[:count])
    return input


def masked_scatter(input: ArrayLike, mask: ArrayLike, source: ArrayLike) -> Tensor:
    """`masked_scatter_` on a copy, which is broadcast against the mask."""
    same_units(input, source)
    same_labels(input, mask)
    return masked_scatter_(copy_of(stretched_to_mask(input, mask)), mask, source)
