"""A tensor cut into views along one axis."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from numpy.lib.array_utils import normalize_axis_index

from ctensor._api.shape.axes import along
from ctensor._array.calling.arguments import integers, is_integer
from ctensor._array.calling.dialect import dialects
from ctensor._array.calling.types import ArrayLike, ShapeLike
from ctensor._array.convert import as_tensor

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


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
