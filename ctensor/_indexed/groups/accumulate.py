"""Running totals by group."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypedDict, TypeVar, Unpack, get_args, overload

import numpy as np

from ctensor._array.calling.out import deliver
from ctensor._array.calling.types import ArrayLike, Axis, Out, ShapeLike, Target
from ctensor._array.convert import assign, copy_of, is_plain, new, writable_target
from ctensor._array.devices import unsupported
from ctensor._array.dispatch import call
from ctensor._array.tensor import host
from ctensor._array.views import stretched
from ctensor._core.device import CPU
from ctensor._core.overflow import Deferred, watched
from ctensor._core.threads import get_num_threads
from ctensor._cpu.backend import HOST
from ctensor._indexed.foreign_operands import exact_beside_nulls, require_matching_outs
from ctensor._indexed.gather import take
from ctensor._indexed.grid.bins import Bins
from ctensor._indexed.groups.common import (
    Grouping,
    converted,
    is_sparse,
    renumbered,
    require_numbers_on_cpu,
)
from ctensor._indexed.hints import unknown_op
from ctensor._indexed.indexer import shaped, sort_labels
from ctensor._indexed.ops import OPS, Kind, result_dtype
from ctensor._indexed.plan import Plan
from ctensor._indexed.request import Request, operand, parse
from ctensor._indexed.types import RAISE, AccumulateOp, Modes

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

Written = TypeVar("Written", bound=Target)

RUNNING_OPS = get_args(AccumulateOp)

# These decide whether sums of floats are taken in parts, and so their rounding.
FEWEST_SPLIT = 1 << 17  # values
UPDATES_PER_BIN = 32  # enough to give sixteen lanes a table each

# Up to here, one thread with one table is faster than all of them with a sort. For rows wider
# than NARROW_ROW, the table must also be much smaller than the values.
FEW_THREADS = 4
NARROW_ROW = 4
WIDE_ROWS_PER_BIN = 4

# What renumbering labels costs, in sums that could be cleared meanwhile.
CHEAP_CELLS = 1 << 18  # for even a few labels
CELLS_PER_LABEL = 32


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
    """Compute a running total within each group, like `np.cumsum` for each label on its own.

    Each value is replaced by its group's result so far, which includes that value.

    index: the label of each value, which is an integer from 0 that names its group. A tuple of
        such arrays, a `Plan` or `Bins` also works. An index with several axes is read in C order.
    values: real or complex numbers, or booleans. Dates are not supported.
    op: "sum", "prod", "min", "max", "count" or "last". The result has the dtype that `aggregate`
        gives for that op.
    size, axis, mode: as in `aggregate`. Time and memory depend on the number of values, however
        large the labels are. The groups times the length of the other axes may be up to 2^62.
    where: use only the values for which this is true.
    skipna: leave out NaN. With op "last", this fills each gap with the group's previous value.
    reverse: run from the last value to the first.
    out: an array to hold the result. It is never left half written.

    A value that is left out or masked gets its group's result so far. Before a group's first value,
    and for a dropped or masked label, the result is what `aggregate` gives for an empty bin.
    The call runs on the CPU.

    >>> sensor = [0, 1, 0, 1, 0]
    >>> ct.accumulate(sensor, [1, 10, 2, 20, 3]).tolist()
    [1, 10, 3, 30, 6]
    >>> ct.accumulate(sensor, [1, 10, np.nan, np.nan, 3], "last", skipna=True).tolist()
    [1.0, 10.0, 1.0, 10.0, 3.0]
    """
    if not isinstance(op, str) or op not in RUNNING_OPS:
        raise unknown_running_op(op)
    target = None if out is None else writable_target(out)
    if not is_plain(values, out):
        require_matching_outs([op], [out], values, None, None)
        values, _ = exact_beside_nulls(values, (op,), skipna)
    try:
        request = parse(index, values, size=size, axis=axis, where=where, mode=mode)
    except TypeError:
        if isinstance(values, str):
            raise TypeError(
                f"values must be numbers, not {values!r}; write op={values!r}"
            ) from None
        given = getattr(values, "dtype", None)
        if getattr(given, "kind", None) in ("m", "M"):
            raise TypeError(
                "accumulate does not take dates or durations, but values has dtype "
                f"{given}; pass values.astype('int64'), with where=~np.isnat(values) to "
                "skip NaT"
            ) from None
        raise
    require_numbers_on_cpu("accumulate", request)
    if target is not None and target.is_cuda:
        raise unsupported("accumulate")
    shape, natural = request.updates_shape, OPS[op].dtype
    dtype = natural(request.values.dtype) if callable(natural) else natural
    stored = result_dtype(op, dtype, None, None if target is None else target.dtype)
    if target is not None and target.shape != shape:
        raise ValueError(f"out has shape {target.shape}, but the result has shape {shape}")

    result = new(request.extents, dtype, CPU)
    with Deferred(b"accumulate", when=out is not None):
        if result.numel():
            scan(request, op, result, bool(skipna), bool(reverse))
        else:
            request.require_valid()
        if OPS[op].kind is Kind.TOTAL and stored.kind in "iu" and stored != dtype:
            result = copy_of(result, stored)  # sums and products wrap
        return deliver(shaped(converted(op, result, stored), shape), out)


def unknown_running_op(op: object) -> ValueError:
    if isinstance(op, tuple | list):
        return ValueError(f"accumulate takes one op, not {op!r}; call it once for each")
    if isinstance(op, str) and op == "mean":
        return ValueError("accumulate has no op 'mean'; divide the running 'sum' by the 'count'")
    return unknown_op(op, RUNNING_OPS)


def scan(request: Request, op: str, result: Tensor, skipna: bool, reverse: bool) -> None:
    """Fill `result`, which has the request's `extents`, with a table of the bins or by a sort."""
    values, mask = terms(request, op, skipna), request.flat_where()
    bins, grouping = request.bins, None
    cheap = min(CHEAP_CELLS + CELLS_PER_LABEL * request.extents[1], 4 * CHEAP_CELLS)
    if op in ("min", "max", "last"):  # their states are twice as large
        cheap //= 2
    if sparse := is_sparse(request, cheap):
        (labels, bins), is_unchecked = renumbered(request.labels()), False
    else:
        labels, is_unchecked = request.labels_in_place()
        grouping = None if reverse else request.index._sorted()
    if reverse:
        labels, values, result = labels[::-1], values[:, ::-1], result[:, ::-1]
        mask = None if mask is None else mask[:, ::-1]
    arguments = values, mask, result, "sum" if op == "count" else op, skipna

    uses_table, splits = choose_method(labels, bins, op, result, grouping)
    if uses_table:
        dropped = watched(b"accumulate", HOST.scan_by_table, *arguments, labels, bins, splits)
        if dropped and is_unchecked:  # the label is bad or unwanted, or has been rewritten since
            labels = request.labels()[:: -1 if reverse else 1]
            watched(b"accumulate", HOST.scan_by_table, *arguments, labels, bins, splits)
        return
    if grouping is None:
        if not sparse:
            labels = request.labels()[:: -1 if reverse else 1]  # checked, and private
        grouping = sort_labels(labels.contiguous(), bins)
    if int(grouping[0][-1]) < len(labels):
        assign(result, OPS[op].empty_value(result.dtype))
    watched(b"accumulate", HOST.scan_in_order, *arguments, *grouping, splits)


def terms(request: Request, op: str, skipna: bool) -> Tensor:
    """The values in the request's `extents`. A count sums a one for each value that counts."""
    values, rows = request.flat_values(), request.rows()
    if rows is not None:
        values = take(values, rows, 1)
    if op != "count":
        return values
    counts_nan = not skipna or values.dtype.kind not in "fc"
    return (
        stretched(operand(1, CPU), values.shape) if counts_nan else call(np.equal, values, values)
    )


def choose_method(
    labels: Tensor,
    bins: int,
    op: str,
    result: Tensor,
    grouping: Grouping | None,
) -> tuple[bool, bool]:
    """Whether to use a table of the bins instead of a sort, and whether to split a bin's updates.

    Splitting follows from sizes and labels alone. Without it both methods have the bits of a plain
    loop, so the thread count may choose between them. Only which of two NaNs survives a sum can
    differ, which the library does not promise.
    """
    if result.numel() < FEWEST_SPLIT:
        return True, False
    # A product from the middle of a bin could overflow where the whole does not.
    if op != "prod" or result.dtype.kind not in "fc":
        if bins * UPDATES_PER_BIN <= len(labels):
            return True, True
        if has_hub(labels, bins):
            return False, True
    ascends = grouping is not None and grouping[1] is None
    is_small = result.shape[2] <= NARROW_ROW or bins * WIDE_ROWS_PER_BIN <= len(labels)
    return is_small and not ascends and get_num_threads() <= FEW_THREADS, False


def has_hub(labels: Tensor, bins: int) -> bool:
    """Whether a sample shows one bin with a quarter of the updates, too many for one thread."""
    sample = host(labels)[:: len(labels) // 256 + 1]
    counts = np.unique_counts(sample[(sample >= 0) & (sample < bins)]).counts
    return bool(4 * counts.max(initial=0) > len(sample))
