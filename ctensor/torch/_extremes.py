"""Minima and maxima with gradients: the winners are found first, and then gathered."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np
import torch

from ctensor._array.convert import as_tensor, copy_of, new
from ctensor._array.dispatch import call
from ctensor._array.pytorch import is_recording
from ctensor._core.reducers import reducer_of
from ctensor._cpu.backend import HOST
from ctensor._indexed.aggregate import aggregate, fold, states_for
from ctensor._indexed.gather import take
from ctensor._indexed.indexer import narrowest, shaped
from ctensor._indexed.ops import INT64, WIDE, Statistic
from ctensor._indexed.plan import Plan
from ctensor._indexed.request import parse
from ctensor._indexed.states import Aggregation
from ctensor.torch._bridge import ours, theirs
from ctensor.torch._groups import Gather, Groups, Sum
from ctensor.torch._plans import kept_edges, source_of

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

Extreme: TypeAlias = Literal["min", "max"]

SORTED_WIDTH = 8  # rows this wide repay sorting an index


def extremes(members: torch.Tensor, groups: Groups, which: Extreme) -> torch.Tensor:
    """0 for an empty group. With a source in their Plan, the members are the rows that it names."""
    labels, size, axis = groups
    if not is_recording(members):
        return theirs(aggregate(labels, ours(members), which, size=size, axis=axis, fill_value=0))
    if members.numel() == 0 or size == 0:
        return Sum.apply(members, groups)
    values = ours(members.contiguous())
    if axis == 0 and not values.is_cuda and values.numel() >= SORTED_WIDTH * len(values):
        groups = groups if isinstance(labels, Plan) else Groups(Plan(labels, size), size, 0)
    rows = find_winners(values, groups, which)
    return pick(members, rows, axis).masked_fill(groups.counts(members.ndim) == 0, 0)


def find_winners(values: Tensor, groups: Groups, which: Extreme) -> Tensor:
    """Their positions along the axis of the dense `values`; any valid one for an empty group."""
    labels, size, axis = groups
    if isinstance(labels, Plan) and axis == 0 and not values.is_cuda and len(values) < 2**31:
        rows = labels._order if labels._source is None else labels._grouped_source
        if kept_edges(labels):
            table = shaped(values, (len(values), -1))
            winners = new((size, table.shape[1]), np.int32)
            rows = None if rows is None else shaped(rows, -1)
            HOST.winning_rows(labels._offsets, rows, table, winners, which == "max")
            return shaped(winners, (size, *values.shape[1:]))
    op: Literal["argmin", "argmax"] = "argmin" if which == "min" else "argmax"
    members = aggregate(labels, values, op, size=size, axis=axis, fill_value=0)
    if isinstance(labels, Plan) and labels._source is not None:
        return take(source_of(labels, len(values)), members)
    return members


def weighted_extremes(
    plan: Plan, x: torch.Tensor, weights: torch.Tensor, which: Extreme
) -> torch.Tensor:
    """`x` is (nodes, heads, width), and `weights` is (edges, heads, 1)."""
    values = ours(x.contiguous())
    # `aggregate` offers no weights for these ops, although its reducers take them.
    op, wide = f"arg{which}", WIDE[values.dtype.kind]
    winners = Statistic(op, reducer_of(op, wide, weighted=True), INT64, INT64)
    request = parse(plan, values, weights=ours(weights))
    (found,) = fold(request, states_for(request, Aggregation([winners], wide))).finalize()
    edges = call(np.maximum, found, 0)
    empty = theirs(plan.counts)[:, None, None] == 0
    senders, factors = pick(x, take(source_of(plan, len(x)), edges), 0), pick(weights, edges, 0)
    return senders.masked_fill(empty, 0) * factors.masked_fill(empty, 0)


def pick(table: torch.Tensor, positions: Tensor, axis: int) -> torch.Tensor:
    """`table.gather(axis, positions)`, whose gradient has the same bits on every run."""
    before, after = table.shape[:axis], table.shape[axis + 1 :]
    dtype, step = narrowest(table.numel()), math.prod(after)
    slices = np.arange(0, table.numel(), table.size(axis) * step, dtype=dtype)
    starts = np.add.outer(slices, np.arange(step, dtype=dtype)).reshape(*before, 1, *after)
    places = call(np.multiply, positions, dtype(step))
    call(np.add, places, copy_of(as_tensor(starts), device=places.device), out=places)
    found = Gather.apply(table.reshape(-1), Groups(shaped(places, -1), table.numel(), 0))
    return found.view(positions.shape)
