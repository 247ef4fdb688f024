"""NumPy's advanced indexing and `ufunc.at`: a key becomes a view, and index arrays into it."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ctensor._array.convert import (
    as_array,
    as_tensor,
    cast_for_assignment,
    copy_of,
    new,
    same_labels,
)
from ctensor._array.tensor import TensorBase, seal_scalar
from ctensor._array.views import stretched
from ctensor._indexed.gather import gather
from ctensor._indexed.keys import is_integer_key, leading_indices, place_where
from ctensor._indexed.scatter import scatter
from ctensor._indexed.spellings.masks import packed, select_where, true_places
from ctensor._indexed.spellings.operands import ARRAYS, destination, is_shareable, native

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

MAX_DIMS = 32
EVERYTHING = slice(None)
FIRST = np.zeros((), np.int64)
# A boolean scalar indexes a new axis of length 1.
SCALAR_MASK_INDEX = {False: np.zeros(0, np.int64), True: np.zeros(1, np.int64)}
VALID_TERMS = (
    "only integers, slices (`:`), ellipsis (`...`), None and integer or boolean arrays "
    "are valid indices"
)
# Each ufunc's scatter op. Subtraction is a sum of negated values.
SCATTER_UFUNCS: dict[np.ufunc, str] = {
    np.add: "sum",
    np.subtract: "sum",
    np.multiply: "prod",
    np.minimum: "min",
    np.maximum: "max",
    np.bitwise_and: "and",
    np.bitwise_or: "or",
}
# From 2.6 on, NumPy's `at` first rounds a Python number to the target's precision.
ROUNDS_NUMBERS = np.lib.NumpyVersion(np.__version__) >= "2.6.0.dev0"


class Selection(NamedTuple):
    """A key in the terms of `gather` and `scatter`. Without indices, it is all of `view`."""

    view: Any
    indices: tuple[Any, ...]
    axes: tuple[int, ...]
    position: int
    # The same axes as the caller counts them; None for the one that a boolean scalar adds.
    own_axes: tuple[int | None, ...]
    is_element: bool = False  # the key is one integer for each axis


def read_term(item: Any) -> Any:
    """One item of a key as a slice, None, the ellipsis, an int, a bool or an array with axes."""
    if not isinstance(item, ARRAYS):
        if item is None or item is Ellipsis or type(item) is slice:
            return item
        if is_integer_key(item):
            return operator.index(item)
        item = as_array(item)
        if item.size == 0:
            item = item.astype(np.int64)
        elif item.dtype.kind not in "biu":
            raise IndexError(VALID_TERMS)
    if item.dtype.kind not in "biu":
        raise IndexError(f"arrays used as indices must be of integer or boolean type: {item.dtype}")
    if item.ndim:
        return item
    return as_array(copy_of(item, device="cpu") if isinstance(item, TensorBase) else item).item()


def axes_used(term: Any) -> int:
    if isinstance(term, ARRAYS):
        return term.ndim if term.dtype.kind == "b" else 1
    return type(term) is int or type(term) is slice


def check_mask(mask: Any, shape: tuple[int, ...], first_axis: int) -> None:
    for axis, extent in enumerate(mask.shape, first_axis):
        # NumPy lets an extent of 0 match anything.
        if extent and extent != shape[axis]:
            raise IndexError(
                f"boolean index did not match the tensor along axis {axis}: the axis has size "
                f"{shape[axis]}, but the mask has size {extent}"
            )


def parse(array: Any, key: Any) -> Selection:
    """Interpret any NumPy key for a Tensor or an ndarray."""
    items = key if isinstance(key, tuple) else (key,)
    terms = [read_term(item) for item in items]
    shape = array.shape
    used = sum(map(axes_used, terms))
    if used > len(shape):
        raise IndexError(
            f"too many indices: the tensor is {len(shape)}-dimensional, but {used} were indexed"
        )
    basic: list[Any] = []
    indices: list[Any] = []
    axes: list[int] = []
    own_axes: list[int | None] = []
    axis = view_axis = 0
    # The index shape goes where the advanced terms stand if they are neighbours, or else first.
    position, previous = 0, None
    needs_view = has_ellipsis = False
    for number, term in enumerate(terms):
        if term is Ellipsis:
            if has_ellipsis:
                raise IndexError("an index can only have a single ellipsis ('...')")
            has_ellipsis = True
            basic.append(term)
            axis += len(shape) - used
            view_axis += len(shape) - used
            continue
        if term is None or type(term) is slice:
            needs_view = True
            basic.append(term)
            axis += term is not None
            view_axis += 1
            continue
        if previous != number - 1:
            position = view_axis if previous is None else 0
        previous = number
        if type(term) is int:
            if not -shape[axis] <= term < shape[axis]:
                raise IndexError(
                    f"index {term} is out of bounds for axis {axis} with size {shape[axis]}"
                )
            needs_view = True
            basic.append(term)
            axis += 1
        elif type(term) is bool:
            needs_view = True
            basic.append(None)
            indices.append(SCALAR_MASK_INDEX[term])
            axes.append(view_axis)
            own_axes.append(None)
            view_axis += 1
        else:
            is_mask = term.dtype.kind == "b"
            if is_mask:
                check_mask(term, shape, axis)
            elif term is not items[number] and same_labels(items[number]):
                term = items[number]  # with pandas' or xarray's labels, which are yet to be checked
            for index in true_places(as_tensor(term)) if is_mask else (term,):
                basic.append(EVERYTHING)
                indices.append(index)
                axes.append(view_axis)
                own_axes.append(axis)
                axis += 1
                view_axis += 1
    if needs_view:
        array = array[tuple(basic) if has_ellipsis else (*basic, ...)]
    is_element = view_axis == 0 and axis == len(shape) and not has_ellipsis
    return Selection(array, tuple(indices), tuple(axes), position, tuple(own_axes), is_element)


def name_own_axis(array: Any, selection: Selection) -> None:
    """Raise a selection's IndexError again, from a stand-in that has the caller's axes."""
    if selection.own_axes == selection.axes:
        return
    real = {
        axis: index
        for axis, index in zip(selection.own_axes, selection.indices, strict=True)
        if axis is not None
    }
    if not real:
        return
    shape = [extent if axis in real else 1 for axis, extent in enumerate(array.shape)]
    table = stretched(new((), bool, array.device if isinstance(array, TensorBase) else None), shape)
    try:
        gather(table, tuple(real.values()), tuple(real), 0)
    except IndexError as error:
        raise error from None


def scatter_at(target: Any, selection: Selection, values: Any, op: str, **options: Any) -> None:
    """`scatter` into the places that a parsed key selects."""
    view, indices, axes, position = selection[:4]
    if not indices:
        view, indices, axes, position = view[None], (FIRST,), (0,), 0
    try:
        scatter(view, indices, axes, position, values, op, **options)
    except IndexError:
        name_own_axis(target, selection)
        raise


def is_whole_mask(array: Any, key: Any) -> bool:
    return isinstance(key, ARRAYS) and key.dtype.kind == "b" and key.shape == array.shape


def read(tensor: Tensor, key: Any) -> Tensor:
    """`tensor[key]`, always as a copy."""
    if is_whole_mask(tensor, key):
        return select_where(tensor, as_tensor(key))
    selection = parse(tensor, key)
    if not selection.indices:
        result = copy_of(selection.view, order="K")
        return seal_scalar(result) if selection.is_element else result
    same_labels(*selection.indices)
    try:
        return gather(*selection[:4])
    except IndexError:
        name_own_axis(tensor, selection)
        raise


def write(target: Any, key: Any, values: Any) -> None:
    """`target[key] = values`, for a Tensor or an ndarray."""
    if is_whole_mask(target, key):
        write_where(target, as_tensor(key), values)
        return
    selection = parse(target, key)
    if selection.is_element and np.ndim(values):
        raise ValueError("setting a tensor element with a sequence")
    scatter_at(target, selection, values, "set", assigning=True)


def write_where(target: Any, mask: Tensor, values: Any) -> None:
    """`target[mask] = values`, for a mask of the target's shape."""
    is_tensor = isinstance(target, TensorBase)
    if not is_tensor and type(target) is not np.ndarray:  # `scatter` minds its mask and its unit
        scatter_at(target, parse(target, mask), values, "set", assigning=True)
        return
    values = cast_for_assignment(values, target if is_tensor else new((), native(target.dtype)))
    if values.ndim > 1:
        raise TypeError(
            f"assignment through a whole mask needs 0-d or 1-D values, not {values.shape}"
        )
    if values.is_cuda and values.ndim == 0 and 0 < target.ndim < MAX_DIMS:
        scatter(target[None], (FIRST,), (0,), 0, values, "set", where=mask)
    elif values.is_cuda or mask.is_cuda:
        scatter_at(target, parse(target, mask), values, "set")
    elif is_tensor or is_shareable(target):
        place_where(as_tensor(target), packed(mask), values)
    else:
        target[mask.numpy()] = values.numpy().copy()


def ufunc_at(ufunc: np.ufunc, target: Any, key: Any, values: Any) -> None:
    """`ufunc.at(target, key, values)` for a Tensor or an ndarray, with the bits of NumPy's."""
    op, negate = SCATTER_UFUNCS[ufunc], ufunc is np.subtract
    if ROUNDS_NUMBERS and type(values) in (int, float, complex):
        dtype = destination(target).dtype
        if dtype.kind in "fc":
            values = np.result_type(dtype, values).type(values)
    indices = leading_indices(target, key)
    if indices is not None:
        scatter(target, indices, 0, 0, values, op, summation="serial", negate=negate, ufunc=ufunc)
    else:
        target = destination(target)
        selection = parse(target, key)
        scatter_at(target, selection, values, op, summation="serial", negate=negate, ufunc=ufunc)
