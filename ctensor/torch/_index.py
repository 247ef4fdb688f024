"""Reads the index of an operator on groups, as our own functions take it.

A vector lies along `dim`. An index with more axes lines up with the first axes of the members, and
broadcasts. Its `form` is one of these:

    labels    each member's group, which must exist
    sorted    the same, and they are expected to ascend
    dropping  each member's group; one outside the groups belongs to none
    offsets   where each group's members start, and where the last ones end
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from ctensor._array.calling.types import Array
from ctensor._array.views import stretched
from ctensor._indexed.access import as_index
from ctensor._indexed.bounds import STRICT, changed_index_error, on_host, require_in_bounds
from ctensor._indexed.plan import Plan
from ctensor._indexed.types import RAISE
from ctensor.torch._bridge import ours
from ctensor.torch._plans import known_graph

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


class Index(NamedTuple):
    """Labels along `dim`. They vary over the members' axes from `axis` on, one for each size."""

    labels: Tensor
    dim: int
    axis: int
    sizes: tuple[int, ...]  # of the table on those axes
    mode: Any
    plan: Plan | None = None

    @property
    def arrays(self) -> tuple[Tensor, ...]:
        """An index for each of those axes. Beside `dim`, a member keeps its own position."""
        if len(self.sizes) == 1:
            return (self.labels,)
        places = np.indices(self.labels.shape, sparse=True)
        return tuple(
            self.labels if d == self.dim else as_index(line, device=self.labels.device)
            for d, line in enumerate(places, self.axis)
        )

    def by_element(self, shape: Sequence[int]) -> tuple[Tensor] | None:
        """The labels for a call with `along`, which is faster unless whole rows move together."""
        if self.plan or len(self.sizes) == 1 or self.axis + len(self.sizes) < len(shape):
            return None
        return (stretched(self.labels, tuple(shape)),)

    def sorted(self) -> Index:
        if self.plan is not None:
            return self
        mode = RAISE if self.mode is STRICT else self.mode
        return self._replace(plan=Plan(self.arrays, self.sizes, mode=mode))

    def arguments(self) -> tuple[Any, Any]:
        """The index and the mode, for `scatter_into` and similar functions."""
        return (self.arrays, self.mode) if self.plan is None else (self.plan, RAISE)


def lined_shape(index: Sequence[int], dim: int, ndim: int) -> tuple[int, ...]:
    before = dim if len(index) == 1 else 0
    return (*[1] * before, *index, *[1] * (ndim - before - len(index)))


def resized(shape: Sequence[int], dim: int, length: int) -> tuple[int, ...]:
    return (*shape[:dim], length, *shape[dim + 1 :])


def read_index(index: torch.Tensor, shape: Sequence[int], size: int, dim: int, form: str) -> Index:
    """For members of that shape, in `size` groups along `dim`."""
    if form == "offsets":
        return read_offsets(index, shape, size, dim)
    mode = "drop" if form == "dropping" else STRICT
    if index.shape == (shape[dim],):
        graph = known_graph(index, size) if form == "dropping" else None
        return Index(ours(index), dim, dim, (size,), mode, graph.groups if graph else None)

    lined = lined_shape(index.shape, dim, len(shape))
    if len(lined) > len(shape) or any(n not in (1, shape[d]) for d, n in enumerate(lined)):
        fits = [d for d, n in enumerate(shape) if index.shape == (n,) and form == "labels"]
        hint = f"pass dim={fits[0]}" if fits else f"it needs {shape[dim]} entries along that dim"
        raise ValueError(
            f"index of shape {tuple(index.shape)} does not broadcast to src of shape "
            f"{tuple(shape)} along dim {dim}" + (f"; {hint}" if index.ndim == 1 else "")
        )
    spread = index.view(lined).expand(shape)
    varying = [d for d, n in enumerate(shape) if d == dim or n == 0 or (n > 1 and spread.stride(d))]
    first, end = varying[0], varying[-1] + 1
    labels = ours(spread[(*[0] * first, ..., *[0] * (len(shape) - end))])
    return Index(labels, dim, first, resized(shape, dim, size)[first:end], mode)


def checked_offsets(indptr: torch.Tensor, shape: Sequence[int], size: int, dim: int) -> Array:
    """A copy on the CPU, with the members' axes up to `dim`."""
    count, lined = shape[dim], lined_shape(indptr.shape, dim, len(shape))
    if max(lined[dim] - 1, 0) != size or len(lined) > len(shape):
        raise ValueError(
            f"indptr of shape {tuple(indptr.shape)} does not bound {size} segments; it needs "
            f"{size + 1} offsets, the start of each segment and the end of the last"
        )
    given = as_index(ours(indptr), "indptr")
    offsets = on_host(given).astype(np.int64).reshape(lined[: dim + 1])
    if offsets.size and not 0 <= offsets.min() <= offsets.max() <= count:
        require_in_bounds(given, given.shape, None, count + 1, STRICT, "indptr", "the offsets")
        raise changed_index_error()
    if (falls := offsets[..., 1:] < offsets[..., :-1]).any():
        *row, at = np.argwhere(falls)[0]
        raise IndexError(
            f"indptr must not decrease, but falls at position {at + 1}, from "
            f"{offsets[(*row, at)]} to {offsets[(*row, at + 1)]}"
        )
    return offsets


def read_offsets(indptr: torch.Tensor, shape: Sequence[int], size: int, dim: int) -> Index:
    """Members before the first offset, or from the last one on, belong to no group."""
    offsets, count = checked_offsets(indptr, shape, size, dim), shape[dim]
    *before, bounds = offsets.shape
    if set(before) <= {1} and bounds and (offsets.flat[0], offsets.flat[-1]) == (0, count):
        plan = Plan.from_offsets(as_index(offsets.reshape(-1), device=ours(indptr).device))
        return Index(plan._labels, dim, dim, (size,), STRICT, plan)
    edges = np.pad(offsets, [(0, 0)] * dim + [(1, 1)], constant_values=(0, count))
    groups = np.broadcast_to(np.arange(-1, bounds), (*before, bounds + 1))
    labels = np.repeat(groups, np.diff(edges).reshape(-1)).reshape(*before, count)
    return read_index(torch.from_numpy(labels).to(indptr.device), shape, size, dim, "dropping")


def read_groups(src: torch.Tensor, index: torch.Tensor, size: int, dim: int, form: str) -> Index:
    """As `read_index`, for a reduction. Sorted members are then visited segment by segment."""
    found = read_index(index, src.shape, size, dim, form)
    return found.sorted() if form in ("sorted", "offsets") else found
