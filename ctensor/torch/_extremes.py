"""Operators for minima and maxima. Their derivatives gather from the members that won.

With a `source`, the members are the rows of `src` that it names, and the index is "dropping".
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch

from ctensor._array.convert import assign, new
from ctensor._array.dispatch import call
from ctensor._core.reducers import reducer_of
from ctensor._cpu.backend import HOST
from ctensor._indexed.aggregate import aggregate, fold, states_for
from ctensor._indexed.aggregation import Aggregation
from ctensor._indexed.gather import take
from ctensor._indexed.indexer import shaped
from ctensor._indexed.ops import INT64, WIDE, Statistic
from ctensor._indexed.plan import Plan
from ctensor._indexed.request import parse
from ctensor.torch._bridge import extent, ours
from ctensor.torch._groups import OnGroups, group_gather, group_sum
from ctensor.torch._index import Index, read_groups
from ctensor.torch._operator import Derivatives, Step, register
from ctensor.torch._plans import graph_of

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

SORTED_WIDTH = 8  # rows this wide repay sorting an index


def read_members(src: Any, index: Any, like: Any, dim: int, form: str, source: Any) -> Index:
    if source is None:
        return read_groups(src, index, len(like), dim, form)
    plan = graph_of(index, source, len(like), src.size(dim)).plan
    return Index(plan._labels, dim, dim, plan._sizes, "drop", plan)


class Extreme(OnGroups):
    """`which` is "min" or "max". An empty group gives 0."""

    name, schema = "extreme", f"{OnGroups.schema}, Tensor? source, str which"

    def keeps(self, needs: Sequence[bool]) -> Sequence[bool]:
        return (True,)

    def run(self, result: Tensor, src: Any, *how: Any) -> None:
        groups, which = read_members(src, *how[:-1]), how[-1]
        labels, mode = groups.arguments()
        aggregate(labels, ours(src), which, axis=groups.axis, mode=mode, fill_value=0, out=result)

    def backward(self, step: Step, gradient: Any, src: Any, *how: Any) -> Derivatives:
        places, dim = winners(src, *how, None), how[2]
        return (group_sum(gradient, places, extent(src.size(dim), src), dim, "dropping"),)

    def tangent(self, result: Any, tangents: Any, src: Any, *how: Any) -> torch.Tensor:
        return pick(tangents[0], winners(src, *how, None), how[2])


class Winners(OnGroups):
    """The position of each group's first extreme along `dim` of `src`, or else that axis's length.

    With `weights`, which line up with the members, it is the position among the members.
    """

    name, operands, dtype = "winners", 0, torch.int64
    schema = f"{Extreme.schema}, Tensor? weights"

    def run(self, result: Tensor, src: Any, *how: Any) -> None:
        index, _, dim, _, source, which, weights = how
        groups, values, count = read_members(src, *how[:-2]), ours(src), src.size(dim)
        if weights is None and suits_rows(values, groups):
            find_rows(result, ours(src.contiguous()), groups.sorted().plan, which)
            return
        op: Literal["argmin", "argmax"] = "argmin" if which == "min" else "argmax"
        (labels, mode), wide = groups.arguments(), WIDE[values.dtype.kind]
        if weights is None:
            found = aggregate(labels, values, op, size=groups.sizes, axis=groups.axis, mode=mode)
        else:  # `aggregate` offers no weights for these ops, although its reducers take them
            first = Statistic(op, reducer_of(op, wide, weighted=True), INT64, INT64)
            request = parse(labels, values, axis=dim, weights=ours(weights))
            (found,) = fold(request, states_for(request, Aggregation([first], wide))).finalize()
            count = len(index)
        places = found
        if len(groups.sizes) > 1 and values.numel():  # positions run over all the addressed axes
            inner = math.prod(groups.sizes[dim - groups.axis + 1 :])
            places = call(np.remainder, call(np.floor_divide, found, inner), count)
        if source is not None and weights is None and len(source):
            places = call(np.remainder, take(ours(source), found), np.int64(count))
        assign(result, call(np.where, call(np.less, found, 0), count, places))


def suits_rows(values: Tensor, groups: Index) -> bool:
    return (
        (groups.axis, len(groups.sizes)) == (0, 1)
        and values.dtype in (np.float32, np.float64)
        and not values.is_cuda
        and 0 < len(values) < 2**31
        and values.numel() >= (1 if groups.plan else SORTED_WIDTH) * len(values)
    )


def find_rows(result: Tensor, values: Tensor, plan: Plan | None, which: str) -> None:
    """`Winners` for dense rows on the CPU."""
    assert plan is not None
    if int(plan._offsets[-1]):
        table = shaped(values, (len(values), -1))
        found = new((len(result), table.shape[1]), np.int32)
        rows = plan._order if plan._source is None else plan._grouped_source
        HOST.winning_rows(plan._offsets, rows, table, found, which == "max")
        assign(result, shaped(found, result.shape))
    result[plan.counts == 0] = len(values)


extreme = register(Extreme())
winners = register(Winners())


def pick(table: torch.Tensor, places: torch.Tensor, dim: int) -> torch.Tensor:
    """`table.gather(dim, places)`, with 0 for a place outside it."""
    return group_gather(table, places, extent(places.size(dim), table), dim, "dropping")


def extremes(src: torch.Tensor, *how: Any) -> torch.Tensor:
    """As `extreme`. For a backward pass it is cheaper to find the winners now."""
    if src.requires_grad and torch.is_grad_enabled():
        return pick(src, winners(src, *how, None), how[2])
    return extreme(src, *how)
