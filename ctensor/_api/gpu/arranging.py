"""Functions that find, join and repeat elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ctensor._api.gpu.elementwise import apply_ufunc, isclose, select
from ctensor._api.gpu.reductions import cumsum, total, truth
from ctensor._array.convert import as_tensor, assign, copy_of, new
from ctensor._array.devices import (
    along,
    common_device,
    dense_vector,
    finish,
    kernels,
    on_device,
    promoted,
    shape_of,
    shaped,
    single_out,
    unsupported,
)
from ctensor._array.dispatch import on_device as is_on_device
from ctensor._array.views import stretched, view_of_storage, view_through
from ctensor._indexed.bounds import STRICT
from ctensor._indexed.gather import gather

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


def flatnonzero(a: Tensor) -> Tensor:
    if not a.numel():
        return new(0, np.int64, a.device)
    positions = kernels(a).find_true(dense_vector(a, bool))
    return view_of_storage(positions, np.int64, 0, len(positions))


def nonzero(a: Tensor) -> tuple[Tensor, ...]:
    if not a.ndim:
        raise ValueError("nonzero needs at least one dimension; use atleast_1d")
    rest, coordinates = flatnonzero(a), []
    for extent in a.shape[:0:-1]:
        coordinates.append(apply_ufunc(np.remainder, rest, extent))
        rest = apply_ufunc(np.floor_divide, rest, extent, out=rest)
    return (rest, *reversed(coordinates))


def where(condition: Any, *choices: Any) -> Any:
    if len(choices) not in (0, 2):
        raise ValueError("either both or neither of x and y should be given")
    return select(condition, *choices) if choices else nonzero(condition)


def concatenate(
    arrays: Sequence[Any],
    axis: int | None = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Tensor:
    target = single_out(out)
    device = common_device([*arrays, target])
    parts = [on_device(part, device) for part in arrays]
    if axis is None:
        parts, axis = [shaped(part, -1) for part in parts], 0
    if not parts[0].ndim:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis = normalize_axis_index(axis, parts[0].ndim)
    before, after = parts[0].shape[:axis], parts[0].shape[axis + 1 :]
    if target is not None and dtype is not None:
        raise TypeError("concatenate takes only one of out and dtype")
    dtype = target.dtype if target is not None else promoted(*parts) if dtype is None else dtype
    for part in parts:
        if part.ndim != parts[0].ndim or part.shape != (*before, part.shape[axis], *after):
            raise ValueError(f"cannot join shapes {parts[0].shape} and {part.shape} on axis {axis}")
        if not np.can_cast(part.dtype, dtype, casting):
            raise TypeError(f"cannot cast {part.dtype} to {dtype} under the rule {casting!r}")
    result = new((*before, sum(part.shape[axis] for part in parts), *after), dtype, device)
    start = 0
    for part in parts:
        assign(along(result, axis, slice(start, start + part.shape[axis])), part)
        start += part.shape[axis]
    return finish(result, target)


def stack(arrays: Sequence[Any], axis: int = 0, out: Any = None, **options: Any) -> Tensor:
    device = common_device(arrays)
    if len({shape_of(part) for part in arrays}) > 1:
        raise ValueError("all input arrays must have the same shape")
    parts = [view_through(np.expand_dims, on_device(part, device), axis) for part in arrays]
    return concatenate(parts, axis, out, **options)


def trace(
    a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Tensor:
    return total(view_through(np.diagonal, a, offset, axis1, axis2), -1, dtype, out)


def diff(a: Tensor, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    if n < 0 or not a.ndim:
        raise ValueError("diff needs a non-negative order and at least one dimension")
    device, axis = common_device([a, prepend, append]), normalize_axis_index(axis, a.ndim)
    if n and (prepend is not None or append is not None):
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        parts = [on_device(part, device) for part in (prepend, a, append) if part is not None]
        a = concatenate([part if part.ndim else stretched(part, edge) for part in parts], axis)
    difference = np.not_equal if a.dtype.kind == "b" else np.subtract
    for _ in range(n):
        a = apply_ufunc(difference, along(a, axis, slice(1, None)), along(a, axis, slice(-1)))
    return a


def searchsorted(a: Tensor, v: Any, side: str = "left", sorter: Any = None) -> Tensor:
    device = common_device([a, v])
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}")
    if len(shape_of(a)) != 1:
        raise ValueError("the sorted tensor must have one dimension")
    if sorter is not None:
        a = gather(a, (sorter,), (0,), 0, mode=STRICT)
    v = on_device(v, device)
    kind = promoted(a, v).kind
    if kind == "c":
        raise unsupported("searchsorted of complex numbers")
    wide = {"f": np.float64, "u": np.uint64}.get(kind, np.int64)
    places = new(v.shape, np.int64, device)
    kernels(a).search(dense_vector(a, wide), dense_vector(v, wide), side == "right", places)
    return finish(places, None)


def repeat(a: Tensor, repeats: Any, axis: int | None = None) -> Tensor:
    if not is_on_device(repeats):
        repeats = copy_of(as_tensor(repeats), device=common_device([a]))  # like a host index array
    device = common_device([a, repeats])
    if axis is None or not a.ndim:
        a = shaped(a, -1)
    axis = normalize_axis_index(axis or 0, a.ndim)
    if repeats.numel() and repeats.dtype.kind not in "biu":
        raise TypeError(f"repeats must be integers, not {repeats.dtype}")
    counts = copy_of(stretched(repeats, a.shape[axis]), np.int64)
    if truth(False, counts < 0):
        raise ValueError("repeats may not contain negative values")
    places = new(int(total(counts)), np.int64, device)
    kernels(a).enumerate(places)
    return gather(a, (searchsorted(cumsum(counts), places, "right"),), (axis,), axis)


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    common_device([a1, a2])
    if shape_of(a1) != shape_of(a2):
        return False
    same = apply_ufunc(np.equal, a1, a2)
    return bool(truth(True, same | ((a1 != a1) & (a2 != a2)) if equal_nan else same))


def allclose(*args: Any, **options: Any) -> bool:
    return bool(truth(True, isclose(*args, **options)))
