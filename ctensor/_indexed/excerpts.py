"""Private copies of a target's cells, for writes that cannot be made in place.

A call with few updates copies only the slices that it names. Only cells that have changed go back,
so those that another thread writes meanwhile keep its values.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ctensor._array.convert import as_tensor, copy_of
from ctensor._array.dispatch import call
from ctensor._indexed.bounds import flat_positions, lane_indices
from ctensor._indexed.gather import gather

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

Original: TypeAlias = "Tensor | NDArray[np.generic]"
Positions: TypeAlias = NDArray[np.intp]

# What picking out an element, and numbering an update's slice, cost in copied cells.
ELEMENT_COST = 4
UPDATE_COST = 32


def are_few(updates: int, elements: int, cells: int) -> bool:
    return ELEMENT_COST * elements + UPDATE_COST * updates < cells


class Excerpt(NamedTuple):
    """`cells` is all of `target`, or its slices at `places`, stacked along axis `position`."""

    target: Original
    cells: Tensor
    places: tuple[Positions, ...] = ()
    axes: tuple[int, ...] = ()
    position: int = 0

    def changes(self, result: Tensor) -> Tensor:
        """Where the bits of `result` differ from those of the cells."""
        bits = np.dtype(f"u{min(result.dtype.itemsize, 8)}")
        differing = call(np.not_equal, result.view(bits), self.cells.view(bits))
        if differing.shape == result.shape:
            return differing
        return call(np.logical_or, differing[..., ::2], differing[..., 1::2])

    def write_to_array(self, result: Tensor, changed: Tensor) -> None:
        array, values, wanted = np.asarray(self.target), result.numpy(), changed.numpy()
        if not self.axes:
            np.copyto(array, values, where=wanted)
            return
        at = self.position
        found = wanted.nonzero()
        key = (*found[:at], *(place[found[at]] for place in self.places), *found[at + 1 :])
        np.moveaxis(array, self.axes, range(at, at + len(self.axes)))[key] = values[wanted]


def whole(target: Original, dtype: np.dtype[np.generic]) -> Excerpt:
    return Excerpt(target, copy_of(as_tensor(target), dtype))


def named(
    target: Original,
    dtype: np.dtype[np.generic],
    positions: Positions,
    axes: tuple[int, ...],
    position: int,
) -> tuple[Excerpt, Positions]:
    """The slices at flat `positions` over `axes`, and each one's place among them; -1 stays -1."""
    keys, codes = np.unique(positions, return_inverse=True)
    dropped = int(keys.size > 0 and keys[0] < 0)
    places = np.unravel_index(keys[dropped:], [target.shape[axis] for axis in axes])
    cells = copy_of(gather(target, places, axes, position), dtype)
    excerpt = Excerpt(target, cells, places, axes, position)
    return excerpt, np.asarray(codes - dropped).reshape(positions.shape)


def named_along(
    target: Original, dtype: np.dtype[np.generic], index: Tensor, axis: int, mode: object
) -> tuple[Excerpt, Positions]:
    """`named` for a valid element-wise index. The cells are a vector."""
    modes: Sequence[object] = [mode] * index.ndim
    positions = flat_positions(lane_indices(index, axis), target.shape, modes)
    return named(target, dtype, positions, tuple(range(index.ndim)), 0)
