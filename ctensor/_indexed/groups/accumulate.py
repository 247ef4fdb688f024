"""Running totals by group."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, TypedDict, TypeVar, Unpack, overload

import numpy as np

from ctensor._array.calling.out import deliver
from ctensor._array.calling.types import ArrayLike, Axis, Out, ShapeLike, Target
from ctensor._array.convert import assign, copy_of, is_plain, new, unmask, writable_target
from ctensor._array.dispatch import call
from ctensor._array.views import stretched
from ctensor._core.device import CPU
from ctensor._core.overflow import Deferred, watched
from ctensor._cpu.groups.running import Running
from ctensor._cpu.groups.scan import scan_by_table, scan_in_order, suits_table
from ctensor._indexed import skipping
from ctensor._indexed.grid.bins import Bins
from ctensor._indexed.groups.members import Groups, converted
from ctensor._indexed.hints import unknown_op
from ctensor._indexed.indexed import take
from ctensor._indexed.nullable import exact_beside_nulls
from ctensor._indexed.ops import OPS, Kind
from ctensor._indexed.plan import Plan, shaped, sort_labels
from ctensor._indexed.recipe import result_dtype
from ctensor._indexed.reduce import operand
from ctensor._indexed.scatter import RAISE
from ctensor._indexed.types import AccumulateOp, Modes

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

Written = TypeVar("Written", bound=Target)

RUNNING = {
    "sum": Running.SUM,
    "prod": Running.PRODUCT,
    "min": Running.LEAST,
    "max": Running.GREATEST,
    "count": Running.SUM,
    "last": Running.LATEST,
}


class Options(TypedDict, total=False):
    size: ShapeLike | None
    axis: Axis
    where: ArrayLike | None
    mode: Modes
    skipna: bool
    reverse: bool


# fmt: off
@overload
def accumulate(index: ArrayLike | Plan | Bins, values: ArrayLike = 1, op: AccumulateOp = "sum", *,
               out: None = None, **options: Unpack[Options]) -> Tensor: ...
@overload
def accumulate(index: ArrayLike | Plan | Bins, values: ArrayLike = 1, op: AccumulateOp = "sum", *,
               out: Written, **options: Unpack[Options]) -> Written: ...
# fmt: on
def accumulate(
    index: ArrayLike | Plan | Bins,
    values: ArrayLike = 1,
    op: AccumulateOp = "sum",
    *,
    size: ShapeLike | None = None,
    axis: Axis = 0,
    where: ArrayLike | None = None,
    mode: Modes = RAISE,
    skipna: bool = False,
    reverse: bool = False,
    out: Out = None,
) -> Target:
    """Give each update its group's result so far, itself included, in the index's C order.

    op: sum, prod, min, max, count or last. The dtypes are those of `aggregate`.
    where, skipna: an update that is skipped, or masked, gets the result before it. So "last" with
        `skipna` fills forward.
    reverse: run from the last update to the first.

    Before a group's first value, and for a dropped label, the result is that of an empty bin. The
    other arguments are as in `aggregate`. `out` is never left half written.
    """
    if not isinstance(op, str) or op not in RUNNING:
        raise unknown_op(op, RUNNING)
    target = None if out is None else writable_target(out)
    given = skipping.Updates(index, values, None, None, where)
    if not is_plain(None if skipping.is_prepared(index) else index, values, where, out):
        skipping.require_matching_outs([op], [out], values, None, None)
        # A masked value's update has a group to read from; one with a masked label has none.
        parts = () if skipping.is_prepared(index) else index if type(index) is tuple else (index,)
        is_masked = any(unmask(part, nulls=True)[1] is not None for part in parts)
        if is_masked and not isinstance(index, Plan):
            index = Plan(index, size, mode=mode)
        values, _ = exact_beside_nulls(values, (op,), skipna)
        given = skipping.skip_masked(
            index, values, None, None, where, trailing=None, axis=operator.index(axis)
        )
    groups = Groups("accumulate", given, size, axis, mode, [target])
    shape, natural = groups.updates_shape, OPS[op].dtype
    dtype = natural(groups.values.dtype) if callable(natural) else natural
    stored = result_dtype(op, dtype, None, target, CPU)
    if target is not None and target.shape != shape:
        raise ValueError(f"out has shape {target.shape}, but the result has shape {shape}")

    result = new(groups.extents, dtype, CPU)
    with Deferred(b"accumulate", when=out is not None):
        scan(groups, op, result, bool(skipna), bool(reverse))
        if OPS[op].kind is Kind.TOTAL and stored.kind in "iu" and stored != dtype:
            result = copy_of(result, stored)  # sums and products wrap
        return deliver(shaped(converted(op, result, stored), shape), out)


def scan(groups: Groups, op: str, result: Tensor, skipna: bool, reverse: bool) -> None:
    if result.numel() == 0:
        groups.labels()
        return
    values = groups.values if groups.source is None else take(groups.values, groups.source, 1)
    if op == "count":
        counts_nan = not skipna or values.dtype.kind not in "fc"
        ones = operand(1, CPU) if counts_nan else call(np.equal, values, values)
        values = stretched(ones, values.shape)
    mask = groups.mask
    if reverse:
        values, result = values[:, ::-1], result[:, ::-1]
        mask = None if mask is None else mask[:, ::-1]
    step = -1 if reverse else 1
    arguments = values, mask, result, RUNNING[op], skipna
    if suits_table(values, RUNNING[op], groups.bins):
        labels, strict = groups.labels_in_place()
        dropped = watched(b"accumulate", scan_by_table, *arguments, labels[::step], groups.bins)
        if dropped and strict:
            groups.labels()
        return
    offsets, order = (
        sort_labels(copy_of(groups.labels()[::-1]), groups.bins) if reverse else groups.sorted()
    )
    kept = int(offsets[-1])
    if kept < groups.count:
        assign(result, OPS[op].empty_value(result.dtype))
    if kept:
        watched(b"accumulate", scan_in_order, *arguments, offsets, order)
