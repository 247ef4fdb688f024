"""Views that reorder, reverse, stretch, cut or split axes."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ctensor._array.calling.arguments import given, integers, is_integer, only_sizes, viewable
from ctensor._array.calling.dialect import dialects, sizes
from ctensor._array.calling.types import ArrayLike, Axes, ShapeLike
from ctensor._array.convert import as_array, as_tensor, copy_of, same_labels
from ctensor._array.dispatch import call
from ctensor._array.views import permuted, reversed_axes, same_view, stretched, view_through

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

__all__ = [
    "array_split", "broadcast_arrays", "broadcast_shapes", "broadcast_tensors", "broadcast_to",
    "chunk", "dsplit", "flip", "fliplr", "flipud", "hsplit", "matrix_transpose", "moveaxis",
    "movedim", "narrow", "permute", "permute_dims", "rollaxis", "rot90", "select",
    "sliding_window_view", "split", "swapaxes", "swapdims", "t", "tensor_split", "transpose",
    "unbind", "unstack", "vsplit",
]  # fmt: skip


def along(tensor: Tensor, axis: int, key: Any) -> Tensor:
    """The view that applies a slice or an integer to one (non-negative) axis."""
    return tensor[(slice(None),) * axis + (key, ...)]


@dialects
def permute_dims(x: ArrayLike, /, axes: Axes | None = None) -> Tensor:
    """The view whose axis `d` is axis `axes[d]` of `x`. By default the axes are reversed."""
    return reversed_axes(viewable(x)) if axes is None else permuted(viewable(x), axes)


def permute(input: ArrayLike, *order: Axes, dims: Axes | None = None) -> Tensor:
    """The view with its axes in the given order, written `(2, 0, 1)` or `2, 0, 1`."""
    if order and dims is not None:
        raise TypeError("permute() got two orders")
    return permuted(viewable(input), sizes(order) if dims is None else dims)


@dialects(axis0="axis2")  # PyTorch counts from 0, and the order does not matter
def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Tensor:
    """The view with two axes exchanged."""
    tensor = viewable(a)
    axes = list(range(tensor.ndim))
    first, second = (normalize_axis_index(axis, tensor.ndim) for axis in (axis1, axis2))
    axes[first], axes[second] = second, first
    return permuted(tensor, axes)


def swapdims(input: ArrayLike, dim0: int, dim1: int) -> Tensor:
    """The view with two axes exchanged. A 0-d tensor counts as having one."""
    tensor = viewable(input)
    return (
        swapaxes(tensor, dim0, dim1) if tensor.ndim else swapaxes(tensor[None], dim0, dim1)[0, ...]
    )


@dialects
def transpose(
    a: ArrayLike, axes: Axes | None = None, dim1: int | None = None, *, dim0: int | None = None
) -> Tensor:
    """The view with its axes permuted by `axes` (by default reversed), or with two swapped."""
    if dim0 is None and dim1 is None:
        return permute_dims(a, axes)
    if dim1 is None or (axes is None) == (dim0 is None):
        raise TypeError("transpose() takes either axes, or the two axes dim0 and dim1")
    return swapdims(a, cast(int, axes) if dim0 is None else dim0, dim1)


def transpose_method(
    self: Tensor,
    *order: Axes | None,
    axes: Axes | None = None,
    dim0: int | None = None,
    dim1: int | None = None,
) -> Tensor:
    """The view with its axes permuted, as in NumPy; reversed by default.

    Two axes of a tensor that has more, or `dim0=` and `dim1=`, are swapped, as in PyTorch. The two
    disagree on `transpose(0, 1)` of a matrix, so that raises.
    """
    items: tuple[Any, ...] = order
    if axes is not None or dim0 is not None or dim1 is not None:
        return transpose(self, *items, **given(axes=axes, dim0=dim0, dim1=dim1))
    if len(items) < 2 or (len(items) == 2 and self.ndim != 2):
        return transpose(self, *items)
    result = permuted(viewable(self), items)
    if len(items) == 2 and operator.index(items[0]) % 2 == 0:
        raise TypeError(
            f"transpose{order} of a matrix is ambiguous: write t() or swapaxes{order} to swap the "
            f"axes, as PyTorch does, or transpose({order}) to keep their order, as NumPy does"
        )
    return result


def t(input: ArrayLike) -> Tensor:
    """The transpose of a matrix, as a view. Vectors and 0-d tensors are unchanged."""
    tensor = viewable(input)
    if tensor.ndim > 2:
        raise ValueError(f"t() takes at most 2 dimensions, not {tensor.ndim}; use mT or permute")
    return reversed_axes(tensor)


@dialects
def matrix_transpose(x: ArrayLike, /) -> Tensor:
    """The view with the last two axes exchanged."""
    tensor = as_tensor(x)
    if tensor.ndim < 2:
        raise ValueError(f"a matrix transpose needs at least 2 dimensions, not {tensor.ndim}")
    return swapaxes(tensor, -2, -1)


@dialects
def moveaxis(a: ArrayLike, source: Axes, destination: Axes) -> Tensor:
    """The view with the axes in `source` moved to `destination`; the others keep their order."""
    return view_through(np.moveaxis, viewable(a), source, destination)


movedim = moveaxis


@dialects
def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> Tensor:
    """The view with `axis` moved to just before axis `start`."""
    return view_through(np.rollaxis, viewable(a), axis, start)


@dialects(dim="dims")
def flip(
    m: ArrayLike, axis: Axes | None = None, *, dims: Axes | EllipsisType | None = ...
) -> Tensor:
    """The view with the axes in `axis` (all by default) reversed. With `dims=`, a copy."""
    if dims is not ...:
        if axis is not None:
            raise TypeError("flip() takes either axis or dims, but got both")
        return _flipped_copy(m, dims)
    tensor = viewable(m)
    axes = range(tensor.ndim) if axis is None else normalize_axis_tuple(integers(axis), tensor.ndim)
    return tensor[(*[slice(None, None, -1 if d in axes else 1) for d in range(tensor.ndim)], ...)]


def _flipped_copy(m: ArrayLike, dims: Axes | None) -> Tensor:
    tensor = viewable(m)
    return copy_of(flip(tensor, dims) if tensor.ndim else flip(tensor[None], dims)[0, ...])


def flip_method(self: Tensor, *axes: Axes, dims: Axes | None = None) -> Tensor:
    """A copy with these axes reversed, as in PyTorch. The function `flip` gives a view."""
    return _flipped_copy(self, sizes(axes) if axes else dims)


@dialects
def flipud(m: ArrayLike) -> Tensor:
    """The view with the first axis reversed."""
    return flip(m, 0)


@dialects
def fliplr(m: ArrayLike) -> Tensor:
    """The view with the second axis reversed."""
    return flip(m, 1)


@dialects(axis="axes")
def rot90(m: ArrayLike, k: int = 1, axes: Axes = (0, 1), *, axis: Axes | None = None) -> Tensor:
    """The view turned `k` quarter turns, from the first of `axes` (or `dims`) to the second."""
    return view_through(np.rot90, viewable(m), as_array(k)[()] % 4, axes)


def expand(self: Tensor, *extents: ShapeLike, size: ShapeLike | None = None) -> Tensor:
    """The view that stretches axes of extent 1, and adds leading ones. -1 keeps an extent."""
    if bool(extents) == (size is not None):
        raise TypeError("expand() takes exactly one shape")
    shape = list(integers(sizes(extents) if size is None else size))
    for d in range(-min(self.ndim, len(shape)), 0):
        if shape[d] == -1:
            shape[d] = self.shape[d]
    return stretched(viewable(self), shape)


@dialects
def broadcast_to(array: ArrayLike, shape: ShapeLike, subok: bool = False) -> Tensor:
    """The read-only view that broadcasts `array` to `shape`. -1 keeps an extent."""
    return same_view(expand(as_tensor(array), size=shape), True)


def broadcast_to_method(
    self: Tensor, *extents: ShapeLike, shape: ShapeLike | None = None, size: ShapeLike | None = None
) -> Tensor:
    """The read-only view that broadcasts this tensor to a shape, written `(2, 3)` or `2, 3`."""
    return broadcast_to(self, only_sizes(extents, shape, size))


def broadcast_shapes(*shapes: ShapeLike) -> tuple[int, ...]:
    """The shape that these shapes broadcast to."""
    return np.broadcast_shapes(*map(integers, shapes))


def broadcast_arrays(*arrays: ArrayLike) -> tuple[Tensor, ...]:
    """Views of the arguments, all stretched to their common shape."""
    same_labels(*arrays)
    tensors = [viewable(array) for array in arrays]
    shape = np.broadcast_shapes(*[tensor.shape for tensor in tensors])
    return tuple(stretched(tensor, shape) for tensor in tensors)


broadcast_tensors = broadcast_arrays


@dialects
def narrow(input: ArrayLike, axis: int, start: int, length: int) -> Tensor:
    """The view of `length` positions from `start` along one axis."""
    tensor = as_tensor(input)
    axis = normalize_axis_index(axis, tensor.ndim)
    extent, start, length = tensor.shape[axis], operator.index(start), operator.index(length)
    first = start + extent if start < 0 else start
    if not 0 <= first <= first + length <= extent:
        raise IndexError(
            f"{length} positions from {start} are out of bounds for axis {axis} with size {extent}"
        )
    return along(tensor, axis, slice(first, first + length))


@dialects
def select_method(self: ArrayLike, axis: int, index: int) -> Tensor:
    """The view at `index` along one axis, which is removed."""
    tensor = as_tensor(self)
    return along(tensor, normalize_axis_index(axis, tensor.ndim), operator.index(index))


@dialects(with_dim=select_method)
def select(
    condlist: ArrayLike,
    choicelist: ArrayLike,
    default: ArrayLike | None = None,
    *,
    index: int | None = None,
) -> Tensor:
    """NumPy's `select(condlist, choicelist, default=0)`, or PyTorch's `select(x, dim, index)`."""
    rest: list[Any] = [] if default is None else [default]
    if isinstance(choicelist, int | np.integer):
        return select_method(condlist, int(choicelist), *rest, **given(index=index))
    return call(np.select, condlist, choicelist, *rest, **given(index=index))


@dialects
def sliding_window_view(
    x: ArrayLike, window_shape: ShapeLike, axis: Axes | None = None, *, writeable: bool = False
) -> Tensor:
    """The view of every window of `window_shape` along `axis`; the windows' axes come last."""
    windows = np.lib.stride_tricks.sliding_window_view
    return view_through(windows, viewable(x), window_shape, axis, writeable=writeable)


def unfold(self: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """The view of windows of `size`, `step` apart along `dimension`; the window's axis is last."""
    if step < 1:
        raise ValueError(f"step must be positive, not {step}")
    if self.ndim == 0:
        return unfold(viewable(self)[None], dimension, size, step)[0]
    axis = normalize_axis_index(dimension, self.ndim)
    windows = sliding_window_view(self, size, axis, writeable=True)
    return along(windows, axis, slice(None, None, step))


@dialects(axis0="axis2")
def swapaxes_or_zero_d(a: ArrayLike, axis1: int, axis2: int) -> Tensor:
    """`swapdims` with the parameters of `swapaxes`."""
    return swapdims(a, axis1, axis2)


def _with_axis(data: ArrayLike, axis: int) -> tuple[Tensor, int, int]:
    tensor = as_tensor(data)
    axis = normalize_axis_index(axis, tensor.ndim)
    return tensor, axis, tensor.shape[axis]


def _cut(tensor: Tensor, axis: int, cuts: Iterable[int]) -> list[Tensor]:
    edges = itertools.pairwise([0, *cuts, tensor.shape[axis]])
    return [along(tensor, axis, slice(start, stop)) for start, stop in edges]


def _positive(count: Any, what: str) -> int:
    if operator.index(count) < 1:
        raise ValueError(f"{what} must be positive, not {count}")
    return operator.index(count)


@dialects
def array_split(ary: ArrayLike, indices_or_sections: ShapeLike, axis: int = 0) -> list[Tensor]:
    """Views cut at the given positions, or a number of them whose sizes differ by at most 1."""
    tensor, axis, extent = _with_axis(ary, axis)
    if not is_integer(indices_or_sections):
        return _cut(tensor, axis, integers(indices_or_sections))
    count = _positive(indices_or_sections, "the number of sections")
    size, longer = divmod(extent, count)
    # Made in one piece, so that an absurd count fails at once and does not fill the memory first.
    sizes = [size + 1] * longer + [size] * (count - longer - 1)
    return _cut(tensor, axis, itertools.accumulate(sizes))


@dialects
def tensor_split(
    input: ArrayLike, indices_or_sections: ShapeLike, axis: int = 0
) -> tuple[Tensor, ...]:
    """`array_split` under PyTorch's name, as a tuple."""
    return tuple(array_split(input, indices_or_sections, axis))


def _split_equally(ary: ArrayLike, indices_or_sections: ShapeLike, axis: int = 0) -> list[Tensor]:
    parts = array_split(ary, indices_or_sections, axis)
    if is_integer(indices_or_sections) and parts[0].shape != parts[-1].shape:
        raise ValueError(
            f"an axis of size {as_tensor(ary).shape[axis]} has no equal division into "
            f"{len(parts)}; use array_split, or pass dim= to give the size of each part"
        )
    return parts


@dialects(split_size_or_sections="split_size")
def split_by_size(
    tensor: ArrayLike,
    split_size: ShapeLike | None = None,
    axis: int = 0,
    *,
    split_size_or_sections: ShapeLike | None = None,
) -> tuple[Tensor, ...]:
    """Views of `split_size` positions each (the last may be shorter), or of the listed sizes."""
    tensor, axis, extent = _with_axis(tensor, axis)
    if is_integer(split_size):
        size = _positive(split_size, "the split size") if extent else 1
        return tuple(_cut(tensor, axis, range(size, extent, size)))
    sizes = integers(split_size)
    if sum(sizes) != extent or min(sizes, default=0) < 0:
        raise ValueError(f"sizes {list(sizes)} do not add up to the axis's size, {extent}")
    return tuple(_cut(tensor, axis, itertools.accumulate(sizes[:-1]))) if sizes else ()


@dialects(with_dim=split_by_size)
def split(
    ary: ArrayLike,
    indices_or_sections: ShapeLike | None = None,
    axis: int = 0,
    *,
    split_size_or_sections: ShapeLike | None = None,
) -> Sequence[Tensor]:
    """NumPy's `split(x, indices_or_sections, axis=0)`: equal parts, or cuts at given positions.

    With `dim=` it is PyTorch's, whose second argument gives the sizes of the parts.
    """
    if split_size_or_sections is None and indices_or_sections is not None:
        return _split_equally(ary, indices_or_sections, axis)
    if split_size_or_sections is None or indices_or_sections is not None:
        raise TypeError("split() takes either indices_or_sections or split_size_or_sections")
    return split_by_size(ary, split_size_or_sections, axis)


def _split_axis(
    ary: ArrayLike, indices_or_sections: ShapeLike, axis: int, ndim: int
) -> list[Tensor]:
    if as_tensor(ary).ndim < ndim:
        raise ValueError(f"this split needs a tensor of {ndim} or more dimensions")
    return _split_equally(ary, indices_or_sections, axis)


@dialects
def vsplit(ary: ArrayLike, indices_or_sections: ShapeLike) -> list[Tensor]:
    """`split` along axis 0."""
    return _split_axis(ary, indices_or_sections, 0, 2)


@dialects
def hsplit(ary: ArrayLike, indices_or_sections: ShapeLike) -> list[Tensor]:
    """`split` along axis 1, or along a vector."""
    return _split_axis(ary, indices_or_sections, int(as_tensor(ary).ndim > 1), 1)


@dialects
def dsplit(ary: ArrayLike, indices_or_sections: ShapeLike) -> list[Tensor]:
    """`split` along axis 2."""
    return _split_axis(ary, indices_or_sections, 2, 3)


@dialects
def chunk(input: ArrayLike, chunks: int, axis: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` views of one size, except that the last may be shorter."""
    tensor, axis, extent = _with_axis(input, axis)
    chunks = _positive(chunks, "the number of chunks")
    return split_by_size(tensor, -(-extent // chunks) if extent else [0] * chunks, axis)


@dialects
def unstack(x: ArrayLike, /, axis: int = 0) -> tuple[Tensor, ...]:
    """The view at each position along `axis`."""
    tensor, axis, extent = _with_axis(x, axis)
    return tuple(along(tensor, axis, position) for position in range(extent))


unbind = unstack
