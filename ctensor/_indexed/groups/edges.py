"""Values on the edges of a graph: their softmax at each node, and dot products of their ends."""

from __future__ import annotations

import math
import sys
from typing import TYPE_CHECKING

import numpy as np

from ctensor._array.calling.types import ArrayLike, Axis, DType, ShapeLike
from ctensor._array.convert import (
    as_tensor,
    assign,
    copy_of,
    new,
    same_labels,
    same_labels_except,
    same_labels_from,
    unmask,
)
from ctensor._array.dispatch import call
from ctensor._array.tensor import seal_scalar
from ctensor._array.views import stretched
from ctensor._core.device import device as Device
from ctensor._core.overflow import watched
from ctensor._cpu.groups import dots, normalize, softmax
from ctensor._cuda.loader import binding
from ctensor._indexed.access import as_index
from ctensor._indexed.bounds import require_in_bounds
from ctensor._indexed.grid.bins import Bins
from ctensor._indexed.groups.logarithm import log_of_totals
from ctensor._indexed.indexed import scatter_into
from ctensor._indexed.lineup import bin_sizes, line_up
from ctensor._indexed.ops import FLOAT64, INT64, inexact, widened
from ctensor._indexed.plan import Plan, narrowest, shaped
from ctensor._indexed.plan_base import backend_of, locate
from ctensor._indexed.reduce import operand
from ctensor._indexed.sizes import device_of, require_room

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

Shape = tuple[int, ...]

FLOAT32 = np.dtype(np.float32)
INDEX_DTYPES = tuple(map(np.dtype, (np.int32, np.int64, np.uint64)))

# Single values are fetched in a Plan's order only up to this many, which stay cached. It chooses
# the softmax's method, and so affects the bits.
MOST_VISITED_SINGLES = 1 << 20


def group_softmax(
    index: ArrayLike | Plan | Bins,
    values: ArrayLike,
    *,
    size: ShapeLike | None = None,
    axis: Axis = 0,
    log: bool = False,
) -> Tensor:
    """The softmax of `values` within each group of equal labels, in the shape of `values`.

    index: non-negative integers of any shape, a tuple of them, Bins or a Plan, whose source is
        not used.
    values: real numbers, whose axes from `axis` broadcast against `index`. Each place on the other
        axes, such as an attention head, has its own softmax. Integers give float64.
    size: the number of groups; by default, one more than the largest label.
    log: give the logarithm, which stays finite where the softmax would round to 0.

    A group of only -inf gives zeros, or -inf with `log`. So does a member that is masked, or that
    the Plan drops.
    """
    index = Plan(index, size) if isinstance(index, Bins) else index
    plan = index if isinstance(index, Plan) else None
    device = device_of(values, *(index if isinstance(index, tuple) else (index,)))
    same_labels(*(index if isinstance(index, tuple) else ()))
    same_labels_from(axis, values, index)
    values, visible = unmask(values)
    scores = operand(values, device)
    if scores.dtype.kind not in "biuf":
        raise TypeError(f"group_softmax is not defined for {scores.dtype}")
    wanted = inexact(scores.dtype)
    if visible is not None:
        scores = call(np.where, visible, scores, wanted.type(-math.inf))
    labels, sizes, before, after = read_groups(index, scores, size, axis)
    shape = (*before, *labels.shape, *after)
    try:
        scores = stretched(scores, shape)
    except ValueError:
        raise ValueError(
            f"values of shape {scores.shape} does not match an index of shape {labels.shape} "
            f"at axis {axis}"
        ) from None
    outer, bins, inner = math.prod(before), math.prod(sizes), math.prod(after)
    if 0 in shape or bins == 0:
        return filled(shape, -math.inf if log else 0, wanted, device)

    ready = dense(scores, np.promote_types(wanted, FLOAT32))
    result = new(shape, ready.dtype, device) if ready is scores or log else ready
    labels = shaped(labels, -1)
    source, target = (shaped(each, (outer, len(labels), inner)) for each in (ready, result))
    if (grouping := grouping_to_visit(plan, labels, bins, inner)) is not None:
        softmax.softmax_by_group(*grouping, source, target, bool(log))
    else:
        require_room(16 * outer * bins * inner, sizes, size is None, device)
        softmax_by_scatters(plan, labels, bins, source, target, bool(log))
    return dense(result, wanted)


def read_groups(
    index: ArrayLike | Plan, scores: Tensor, size: ShapeLike | None, axis: Axis
) -> tuple[Tensor, Shape, Shape, Shape]:
    """Each member's group or -1, the sizes, and the scores' extents before and after the index."""
    if isinstance(index, Plan):
        if index._labels is None:
            raise ValueError("the Plan was never initialised")
        labels = operand(index._labels, scores.device)
        _, _, before, after = line_up(labels, scores, axis, None)
        return labels, bin_sizes(index, size, "raise", [], 0), before, after
    given = [unmask(part, nulls=True) for part in (index if isinstance(index, tuple) else (index,))]
    masks = [mask for _, mask in given if mask is not None]
    parts = tuple(part if mask is None else part * mask for part, mask in given)
    indices, _, before, after = line_up(parts, scores, axis, None)
    sizes = bin_sizes(indices, size, "raise", [], 0)
    require_room(8 * math.prod(sizes), sizes, size is None, scores.device)
    labels = locate(indices, sizes, "raise", scores.device)
    for mask in masks:
        labels = call(np.where, copy_of(as_tensor(mask), device=scores.device), labels, -1)
    return dense(labels, labels.dtype), sizes, before, after


def grouping_to_visit(
    plan: Plan | None, labels: Tensor, bins: int, width: int
) -> tuple[Tensor, Tensor | None] | None:
    """The offsets and the order of the members, if the groups are best visited one by one."""
    count = len(labels)
    if labels.is_cuda:
        return None
    if plan is not None:
        offsets, order = plan._offsets, plan._order
        if order is not None and width == 1 and count > MOST_VISITED_SINGLES:
            return None
    elif width > 1:
        offsets, order = new(bins + 1, np.int64), new(count, narrowest(count))
        backend_of(labels).group(labels, offsets, order)
    else:
        return None
    return (offsets, order) if int(offsets[-1]) == count else None


def softmax_by_scatters(
    plan: Plan | None, labels: Tensor, bins: int, values: Tensor, result: Tensor, log: bool
) -> None:
    """Two scatters find each group's peak and total, so nothing needs sorting on a CPU."""
    step = binding().normalize if labels.is_cuda else normalize.normalize
    groups: Tensor | Plan = labels
    if labels.is_cuda and plan is None:
        groups = Plan._from_labels(labels, (bins,), ("drop",), None)
    elif labels.is_cuda and plan is not None:
        groups = Plan._assemble(labels, plan._offsets, plan._order, (bins,), ("drop",), None)
    table = (values.shape[0], bins, values.shape[2])
    # Both start a step short of their identities, so that a group of only -inf gives no NaN.
    peaks = filled(table, float(np.finfo(values.dtype).min), values.dtype, values.device)
    totals = filled(table, sys.float_info.min, FLOAT64, values.device)
    scatter_into(peaks, groups, values, "max", axis=1, mode="drop")
    step(labels, values, peaks, None, result)
    scatter_into(totals, groups, result, axis=1, mode="drop")
    if log:
        step(labels, values, peaks, log_of_totals(totals), result)
    else:
        step(labels, result, None, totals, result)


def take_dot(a: ArrayLike, i: ArrayLike, b: ArrayLike, j: ArrayLike) -> Tensor:
    """`(a[i] * b[j]).sum(-1)`, without the gathered rows: one dot product for each edge.

    a, b: tables with the same number of axes, at least two. Those after the first broadcast, so
        `(nodes, heads, width)` gives a product for each head.
    i, j: integers that broadcast against each other. Negatives count from the end.

    Nothing is conjugated. Integers and booleans are multiplied and summed in 64 bits.
    """
    same_labels(i, j)
    same_labels_except(0, a, b)
    device = device_of(a, i, b, j)
    left, right = operand(a, device), operand(b, device)
    rows, columns = as_index(i, "i", device), as_index(j, "j", device)
    for table in (left, right):
        if table.dtype.kind not in "biufc":
            raise TypeError(f"take_dot is not defined for {table.dtype}")
    if left.ndim != right.ndim or left.ndim < 2:
        raise ValueError(
            "a and b need the same number of axes, and at least two, but have shapes "
            f"{left.shape} and {right.shape}"
        )
    row = common_shape("the rows of a and b", left.shape[1:], right.shape[1:])
    edges = common_shape("i and j", rows.shape, columns.shape)
    wanted = widened(np.promote_types(left.dtype, right.dtype))
    shape, heads = (*edges, *row[:-1]), math.prod(row[:-1])

    def require_valid_indices() -> None:
        require_in_bounds(rows, edges, None, len(left), "raise", "i", "axis 0 of a")
        require_in_bounds(columns, edges, None, len(right), "raise", "j", "axis 0 of b")

    if 0 in (*edges, *row, len(left), len(right)):
        require_valid_indices()
        return new(shape, wanted, device, zeroed=True)
    result = new(shape, FLOAT32 if wanted == np.float16 else wanted, device)
    operands = (
        as_rows(left, row, result.dtype),
        as_vector(rows, edges),
        as_rows(right, row, result.dtype),
        as_vector(columns, edges),
        shaped(result, (-1, heads)),
    )
    if not (
        binding().dot_rows(*operands)
        if result.is_cuda
        else watched(b"take_dot", dots.dot_rows, *operands)
    ):
        require_valid_indices()
        raise IndexError("an index was out of bounds, and changed while it was being read")
    return dense(result, wanted) if shape else seal_scalar(dense(result, wanted))


def common_shape(what: str, first: Shape, second: Shape) -> Shape:
    try:
        return first if first == second else np.broadcast_shapes(first, second)
    except ValueError:
        raise ValueError(f"{what} have shapes {first} and {second}, which do not match") from None


def as_rows(table: Tensor, row: Shape, dtype: DType) -> Tensor:
    """`table` as (rows, heads, width), with the last axis dense."""
    typed = table if table.dtype == dtype else copy_of(table, dtype)
    rows = shaped(stretched(typed, (len(table), *row)), (len(table), -1, row[-1]))
    return rows if row[-1] == 1 or rows.stride(2) == 1 else copy_of(rows)


def as_vector(index: Tensor, shape: Shape) -> Tensor:
    dtype = index.dtype if index.dtype in INDEX_DTYPES else INT64
    return shaped(dense(stretched(index, shape), dtype), -1)


def dense(tensor: Tensor, dtype: DType) -> Tensor:
    return tensor if tensor.dtype == dtype and tensor.is_contiguous() else copy_of(tensor, dtype)


def filled(shape: Shape, value: float, dtype: DType, device: Device) -> Tensor:
    tensor = new(shape, dtype, device)
    assign(tensor, value)
    return tensor
