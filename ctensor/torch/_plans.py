"""The Plans that gradients need, each made once and kept as long as the Plan that it comes from."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Concatenate, ParamSpec

import numpy as np

from ctensor._array.dispatch import call
from ctensor._indexed.indexer import shaped
from ctensor._indexed.plan import Plan

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

Options = ParamSpec("Options")
Maker = Callable[Concatenate[Plan, Options], Plan]


def remembered(make: Maker[Options]) -> Maker[Options]:
    """Keeps each Plan's latest result, which must not refer to that Plan."""
    made: weakref.WeakKeyDictionary[Plan, tuple[object, Plan]] = weakref.WeakKeyDictionary()

    @functools.wraps(make)
    def find(plan: Plan, /, *args: Options.args, **kwargs: Options.kwargs) -> Plan:
        found = made.get(plan)
        if found is None or found[0] != (args, kwargs):
            found = made[plan] = (args, kwargs), make(plan, *args, **kwargs)
        return found[1]

    return find


def kept_edges(plan: Plan) -> int:
    return (plan._labels if plan._order is None else plan._order).numel()


def source_of(plan: Plan, rows: int) -> Tensor:
    """The Plan's source in a table of that many rows, without negatives."""
    source = plan._source
    assert source is not None
    if int(call(np.min, source)) >= 0:
        return source
    return call(np.remainder, source, np.int64(rows))


@remembered
def flattened(plan: Plan) -> Plan:
    """The same edges in one vector, and the same bins on one axis."""
    source = None if plan._source is None else shaped(plan._source, -1)
    return Plan(shaped(plan._labels, -1), math.prod(plan._sizes), source=source, mode="drop")


@remembered
def reversed_edges(plan: Plan, rows: int) -> Plan:
    """From a flat Plan's bins back to the `rows` rows that its source reads."""
    dropped = call(np.less, plan._labels, 0)
    ends = call(np.where, dropped, -1, source_of(plan, rows))
    return Plan(ends, rows, source=call(np.maximum, plan._labels, 0), mode="drop")
