"""New tensors assembled from others, or from repeats of one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ctensor._api.axes import along
from ctensor._api.conversion import asarray
from ctensor._api.reshaping import atleast_1d, atleast_2d, atleast_3d, ravel
from ctensor._array import alignment, nulls
from ctensor._array.calling.arguments import (
    given,
    integers,
    is_integer,
    on_host,
    one_of,
    only_sizes,
    placement,
)
from ctensor._array.calling.dialect import dialects
from ctensor._array.calling.out import deliver
from ctensor._array.calling.types import ArrayLike, Axes, Casting, DTypeLike, Out, ShapeLike, Target
from ctensor._array.convert import (
    as_tensor,
    assign,
    copy_of,
    is_plain,
    new,
    same_labels,
    same_labels_except,
    same_labels_from,
    same_units,
)
from ctensor._array.dispatch import call
from ctensor._array.foreign_calls import is_foreign
from ctensor._array.tensor import TensorBase
from ctensor._array.views import stretched

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

__all__ = [
    "append", "block", "cat", "column_stack", "concat", "concatenate", "delete", "dstack", "hstack",
    "insert", "pad", "repeat", "repeat_interleave", "resize", "roll", "stack", "tile", "trim_zeros",
    "vstack",
]  # fmt: skip

Parts: TypeAlias = Sequence[ArrayLike] | Target
PadMode: TypeAlias = Literal[
    "constant",
    "edge",
    "linear_ramp",
    "maximum",
    "mean",
    "median",
    "minimum",
    "reflect",
    "symmetric",
    "wrap",
    "empty",
]


def _parts(arrays: Parts, out: Out, axis: int | None) -> list[Tensor]:
    """The operands as tensors on one device, to which only Python scalars are moved.

    Their labels must agree on every axis but `axis`, which joins them. None flattens them.
    """
    if not hasattr(arrays, "__getitem__"):
        raise TypeError(f"expected a sequence of tensors, not {type(arrays).__name__}")
    items = list(
        arrays if isinstance(arrays, (list, tuple)) or not is_foreign(arrays) else on_host(arrays)
    )
    same_units(out, items)
    if axis is not None:
        same_labels_except(axis, *items)
    gpu = next((x.device for x in items if isinstance(x, TensorBase) and x.is_cuda), None)
    if gpu is None:
        return [as_tensor(item) for item in items]
    parts = [asarray(item, device=gpu) if np.isscalar(item) else as_tensor(item) for item in items]
    for part in parts:
        if part.device != gpu:
            raise ValueError(
                f"operands are on different devices, {gpu} and {part.device}; "
                "move one with .to(device)"
            )
    return parts


def _join_on_device(
    parts: list[Tensor], axis: int | None, dtype: DTypeLike | None, casting: Casting
) -> Tensor:
    if axis is None:
        parts, axis = [ravel(part) for part in parts], 0
    # On stand-ins without elements, NumPy checks the shapes and casts and picks the dtype.
    if parts[0].ndim == 0:
        raise ValueError("zero-dimensional tensors cannot be concatenated")
    axis = normalize_axis_index(axis, parts[0].ndim)
    outlines = [
        np.empty([0 if d == axis else n for d, n in enumerate(part.shape)], part.dtype)
        for part in parts
    ]
    outline = np.concatenate(outlines, axis, dtype=dtype, casting=casting)
    edges = [0, *itertools.accumulate(part.shape[axis] for part in parts)]
    shape = (*outline.shape[:axis], edges[-1], *outline.shape[axis + 1 :])
    result = new(shape, outline.dtype, parts[0].device)
    for part, (start, stop) in zip(parts, itertools.pairwise(edges), strict=True):
        assign(along(result, axis, slice(start, stop)), part)
    return result


@dialects
def concatenate(
    arrays: Parts,
    axis: int | None = 0,
    out: Out = None,
    *,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> Tensor:
    """The tensors joined along an existing axis, or flattened and joined if `axis` is None."""
    parts = _parts(arrays, out, axis)
    if dtype is not None and out is not None:
        raise TypeError("got both dtype and out; give only one")
    if out is not None:
        dtype, _ = placement(dtype, None, out, False)
    if parts and parts[0].is_cuda:
        return deliver(_join_on_device(parts, axis, dtype, casting), out, resize=True)
    return deliver(
        call(np.concatenate, parts, axis, dtype=dtype, casting=casting), out, resize=True
    )


concat = concatenate


@dialects
def cat(tensors: Parts, axis: int = 0, *, out: Out = None) -> Tensor:
    """PyTorch's `concatenate`, in which an empty vector goes with tensors of any shape."""
    parts = _parts(tensors, out, axis)
    shaped = [part for part in parts if part.shape != (0,)]
    if not shaped or shaped[0].ndim < 2:
        return concatenate(parts, axis, out)
    dtype = np.result_type(*[part.dtype for part in parts]) if out is None else None
    return concatenate(shaped, axis, out, dtype=dtype)


@dialects
def stack(
    arrays: Parts,
    axis: int = 0,
    out: Out = None,
    *,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> Tensor:
    """Tensors of one shape joined along a new axis."""
    same_labels(arrays)
    parts = _parts(arrays, out, None)
    shapes = {part.shape for part in parts}
    if len(shapes) != 1:
        raise ValueError(f"stack() needs tensors of exactly one shape, but got {sorted(shapes)}")
    axis = normalize_axis_index(axis, parts[0].ndim + 1)
    layers = [along(part, axis, None) for part in parts]
    return concatenate(layers, axis, out, dtype=dtype, casting=casting)


def _with_enough_axes(
    tup: Parts, add_axes: Callable[[Tensor], Tensor], axis: int, out: Out
) -> tuple[list[Tensor], int]:
    """The parts with enough axes, and the axis that joins them: vectors have only the first."""
    parts = [add_axes(part) for part in _parts(tup, out, None)]
    axis = 0 if parts and parts[0].ndim == 1 else axis
    if isinstance(tup, list | tuple) and not is_plain(tup):
        _require_aligned(tup, add_axes, axis)
    return parts, axis


def _require_aligned(operands: Parts, add_axes: Callable[[Tensor], Tensor], axis: int) -> None:
    """Raise unless the labels agree on every axis but `axis`, once `add_axes` has added some."""
    placed = []
    for labels in filter(None, map(same_labels, operands)):
        own = iter(labels)
        outline = add_axes(stretched(new(()), (2,) * len(labels)))
        own_axes = [next(own) if extent == 2 else alignment.BARE for extent in outline.shape]
        placed.append((*own_axes[:axis], *own_axes[axis + 1 :]))
    alignment.joined(*placed)


def _as_columns(tensor: Tensor) -> Tensor:
    return tensor.reshape(tensor.size, 1) if tensor.ndim < 2 else tensor


@dialects
def vstack(
    tup: Parts, *, out: Out = None, dtype: DTypeLike | None = None, casting: Casting = "same_kind"
) -> Tensor:
    """The tensors joined along axis 0; vectors are rows."""
    return concatenate(
        *_with_enough_axes(tup, atleast_2d, 0, out), out, dtype=dtype, casting=casting
    )


@dialects
def hstack(
    tup: Parts, *, out: Out = None, dtype: DTypeLike | None = None, casting: Casting = "same_kind"
) -> Tensor:
    """The tensors joined along axis 1; vectors, end to end."""
    return concatenate(
        *_with_enough_axes(tup, atleast_1d, 1, out), out, dtype=dtype, casting=casting
    )


@dialects
def dstack(
    tup: Parts, *, out: Out = None, dtype: DTypeLike | None = None, casting: Casting = "same_kind"
) -> Tensor:
    """The tensors joined along axis 2, after `atleast_3d`."""
    return concatenate(
        *_with_enough_axes(tup, atleast_3d, 2, out), out, dtype=dtype, casting=casting
    )


@dialects
def column_stack(
    tup: Parts, *, out: Out = None, dtype: DTypeLike | None = None, casting: Casting = "same_kind"
) -> Tensor:
    """Columns and matrices side by side."""
    return concatenate(
        *_with_enough_axes(tup, _as_columns, 1, out), out, dtype=dtype, casting=casting
    )


@dialects
def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Tensor:
    """`values` joined to the end of `arr`; both are flattened unless `axis` is given."""
    return concatenate((arr, values), axis)


def block(arrays: ArrayLike) -> Tensor:
    """A tensor assembled from nested lists of blocks. CPU only."""
    return call(np.block, arrays)


@dialects
def insert(
    arr: ArrayLike, obj: ArrayLike | slice, values: ArrayLike, axis: int | None = None
) -> Tensor:
    """A copy with `values` inserted before the positions in `obj`. CPU only."""
    same_units(arr, values)
    same_labels_from(axis or 0, values, obj)
    tensor = as_tensor(arr)
    if not is_plain(values):
        nulls.require_room(values, tensor.dtype)
    return call(np.insert, tensor, obj, values, axis)


@dialects
def delete(arr: ArrayLike, obj: ArrayLike | slice, axis: int | None = None) -> Tensor:
    """A copy without the positions in `obj`. CPU only."""
    return call(np.delete, as_tensor(arr), obj, axis)


@dialects
def trim_zeros(
    filt: ArrayLike, trim: Literal["f", "b", "fb", "bf"] = "fb", axis: Axes | None = None
) -> Tensor:
    """The view without the zeros at the front ("f"), the back ("b") or both. CPU only."""
    if not isinstance(trim, str):
        raise TypeError(f"trim must be 'f', 'b' or 'fb', not {type(trim).__name__}")
    return call(np.trim_zeros, as_tensor(filt), trim, **given(axis=axis))


@dialects
def pad(
    array: ArrayLike,
    pad_width: ArrayLike | dict[int, Any],
    mode: PadMode | Callable[..., object] = "constant",
    **options: object,
) -> Tensor:
    """A copy with a border, in any of `numpy.pad`'s modes. CPU only."""
    same_units(array, *options.values())
    return call(np.pad, as_tensor(array), pad_width, mode, **options)


@dialects
def resize(a: ArrayLike, new_shape: ShapeLike) -> Tensor:
    """A new tensor of `new_shape`, filled with as many repeats of `a` as it takes."""
    flat, shape = ravel(a), integers(new_shape)
    count = math.prod(shape)
    if flat.size == 0 or count <= 0:
        return new(shape, flat.dtype, flat.device, zeroed=True)
    return tile(flat, -(-count // flat.size))[:count].reshape(shape)


@dialects
def tile(A: ArrayLike, reps: ShapeLike | None = None, *, axis: ShapeLike | None = None) -> Tensor:
    """The whole tensor repeated `reps[d]` times along each axis, counted from the last."""
    result = as_tensor(A)
    counts = integers(one_of(reps, axis, "reps and dims"))
    if min(counts, default=0) < 0:
        raise ValueError(f"cannot repeat a tensor a negative number of times: {counts}")
    counts = (1,) * (result.ndim - len(counts)) + counts
    result = result[(None,) * (len(counts) - result.ndim) + (...,)]
    if all(count == 1 for count in counts):
        return copy_of(result)
    # The last axis goes first, while the tensor is small: the later copies move long runs.
    for d in reversed(range(len(counts))):
        if counts[d] != 1:
            result = _repeat_evenly(result, counts[d], d, whole=True)
    return result


def _repeat_evenly(tensor: Tensor, count: int, axis: int, whole: bool) -> Tensor:
    """A copy that repeats one axis: as a whole, or element by element."""
    before, extent, after = tensor.shape[:axis], tensor.shape[axis], tensor.shape[axis + 1 :]
    result = new((*before, extent * count, *after), tensor.dtype, tensor.device)
    outer, inner = math.prod(before), math.prod(after)
    outer, inner = (outer, extent * inner) if whole else (outer * extent, inner)
    assign(result.view(outer, count, inner), tensor.reshape(outer, 1, inner))
    return result


def tile_method(self: Tensor, *reps: ShapeLike, dims: ShapeLike | None = None) -> Tensor:
    """The whole tensor repeated along each axis, as `tile((2, 3))` or `tile(2, 3)`."""
    return tile(self, only_sizes(reps, dims))


@dialects
def repeat(a: ArrayLike, repeats: ArrayLike, axis: int | None = None) -> Tensor:
    """Each position along `axis` (or of the flattened tensor) repeated `repeats` times."""
    same_labels_from(axis or 0, a, repeats)
    tensor = as_tensor(a)
    if not tensor.is_cuda:
        return call(np.repeat, tensor, repeats, axis)
    tensor = ravel(tensor) if axis is None else atleast_1d(tensor)
    axis = normalize_axis_index(axis or 0, tensor.ndim)
    if isinstance(repeats, int) and repeats >= 0:
        return _repeat_evenly(tensor, repeats, axis, whole=False)
    return along(tensor, axis, np.repeat(np.arange(tensor.shape[axis]), on_host(repeats)))


repeat_interleave = repeat


@dialects
def repeat_method(
    self: Tensor, *args: ArrayLike | None, repeats: ArrayLike | None = None, axis: int | None = None
) -> Tensor:
    """NumPy's `repeat(repeats, axis=None)`, which repeats each element.

    PyTorch's `repeat` is `tile`. It applies here with three or more counts. Two integers could
    mean either, so they raise.
    """
    counts: tuple[Any, ...] = args
    keywords = given(repeats=repeats, axis=axis)
    if len(args) > 2 and not keywords:
        if len(args) < self.ndim:
            raise ValueError(f"got {len(args)} counts for a tensor of {self.ndim} dimensions")
        return tile(self, counts)
    if len(args) == 2 and is_integer(args[0]) and is_integer(args[1]):
        raise TypeError(
            f"repeat{args} is ambiguous: write tile{args} to repeat the whole tensor, as PyTorch "
            f"does, or repeat({args[0]}, axis={args[1]}) to repeat each element, as NumPy does"
        )
    return repeat(self, *counts, **keywords)


@dialects(shifts="shift")
def roll(
    a: ArrayLike, shift: Axes | None = None, axis: Axes | None = None, *, shifts: Axes | None = None
) -> Tensor:
    """A copy shifted along `axis` (or as if flattened); what leaves one end enters the other."""
    result = as_tensor(a)
    if axis is None or (type(axis) is list and not axis):  # PyTorch's default is the empty list
        return roll(ravel(result), shift, 0).reshape(result.shape)
    moves = np.broadcast(on_host(shift), on_host(axis))
    if moves.ndim > 1:
        raise ValueError("shift and axis must be integers or flat sequences of them")
    distances = [0] * result.ndim
    for distance, d in moves:
        distances[normalize_axis_index(d, result.ndim)] += int(distance)
    pieces = []
    for distance, extent in zip(distances, result.shape, strict=True):
        cut = distance % max(extent, 1)
        moved = [(slice(cut, None), slice(extent - cut))]
        pieces.append([*moved, (slice(cut), slice(-cut, None))] if cut else moved)
    source, result = result, new(result.shape, result.dtype, result.device)
    for piece in itertools.product(*pieces):
        assign(result[(*[to for to, _ in piece], ...)], source[(*[at for _, at in piece], ...)])
    return result
