"""Private copies of a target's cells, for writes that cannot be made in place.

A call with few updates copies only the slices that it names. Only cells that have changed go back,
so those that another thread writes meanwhile keep its values.
"""

from __future__ import annotations

import functools
import math
import operator
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ctensor._array.convert import as_tensor, copy_of
from ctensor._array.dispatch import call
from ctensor._indexed.gather import gather
from ctensor._indexed.indexer import shaped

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
    """All of `target`, or its slices at `places` on `axes`, stacked along axis `position`."""

    target: Original
    places: tuple[Positions, ...] = ()
    axes: tuple[int, ...] = ()
    position: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        kept = [extent for axis, extent in enumerate(self.target.shape) if axis not in self.axes]
        stacked = self.places[0].shape if self.axes else ()
        return (*kept[: self.position], *stacked, *kept[self.position :])

    def read(self, dtype: np.dtype[np.generic]) -> Tensor:
        """A dense copy of the cells."""
        if not self.axes:
            return copy_of(as_tensor(self.target), dtype)
        return copy_of(gather(self.target, self.places, self.axes, self.position), dtype)

    def write_to_array(self, cells: Tensor, changed: Tensor) -> None:
        array, values, wanted = np.asarray(self.target), cells.numpy(), changed.numpy()
        if not self.axes:
            np.copyto(array, values, where=wanted)
            return
        at = self.position
        found = wanted.nonzero()
        key = (*found[:at], *(place[found[at]] for place in self.places), *found[at + 1 :])
        np.moveaxis(array, self.axes, range(at, at + len(self.axes)))[key] = values[wanted]


def named(
    target: Original, positions: Positions, axes: tuple[int, ...], position: int
) -> tuple[Excerpt, Positions]:
    """The slices at flat `positions` over `axes`, and each one's place among them; -1 stays -1."""
    keys, codes = np.unique(positions, return_inverse=True)
    dropped = int(keys.size > 0 and keys[0] < 0)
    places = np.unravel_index(keys[dropped:], [target.shape[axis] for axis in axes])
    excerpt = Excerpt(target, places, axes, position)
    return excerpt, np.asarray(codes - dropped).reshape(positions.shape)


def differences(before: Tensor, after: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Which cells of two dense tables differ in some bit. The cells have `shape`, and any size."""
    word = np.dtype(f"u{min(after.itemsize, 8)}")
    old, new = (shaped(table, -1).view(word) for table in (before, after))
    words = shaped(call(np.not_equal, old, new), (math.prod(shape), -1))
    columns = (words[:, at] for at in range(words.shape[1]))
    return shaped(functools.reduce(operator.or_, columns), shape)
