"""Values on the edges of a graph: their softmax at each node, and dot products of their ends."""

from __future__ import annotations

import math
import sys
from typing import TYPE_CHECKING

import numpy as np

from ctensor._array.calling.types import ArrayLike, Axis, DType, ShapeLike
from ctensor._array.convert import assign, copy_of, new, same_labels, same_labels_except
from ctensor._array.dispatch import call
from ctensor._array.tensor import host, seal_scalar
from ctensor._array.views import stretched
from ctensor._core.device import device as Device
from ctensor._core.overflow import watched
from ctensor._core.storage import backend_for
from ctensor._cpu.backend import HOST
from ctensor._indexed.access import as_index
from ctensor._indexed.bounds import changed_index_error, require_in_bounds
from ctensor._indexed.grid.bins import Bins
from ctensor._indexed.groups.common import Grouping, is_sparse, renumbered
from ctensor._indexed.hints import refuse_none, without_where
from ctensor._indexed.indexer import shaped, sort_labels
from ctensor._indexed.ops import FLOAT64, INT64, inexact, widened
from ctensor._indexed.plan import Plan
from ctensor._indexed.request import Request, device_of, operand, parse
from ctensor._indexed.scatter import scatter_into

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

Shape = tuple[int, ...]

FLOAT32 = np.dtype(np.float32)
INDEX_DTYPES = tuple(map(np.dtype, (np.int32, np.int64, np.uint64)))

# Single values are fetched in a Plan's order only up to this many, which stay cached. It chooses
# the softmax's method, and so affects the bits.
MOST_VISITED_SINGLES = 1 << 20
CHEAP_CELLS = 1 << 15  # so many empty groups cost less than renumbering even a few labels


def group_softmax(
    index: ArrayLike | Plan | Bins,
    values: ArrayLike,
    *,
    size: ShapeLike | None = None,
    axis: Axis = 0,
    log: bool = False,
) -> Tensor:
    """Compute a softmax within each group, so that the group's values become weights that sum to 1.

    index: the label of each value, which is an integer from 0 that names its group. A tuple of
        such arrays, `Bins` or a `Plan` also works. A Plan's `source` is ignored.
    values: real numbers. Integers give a float64 result.
    size: the number of groups. The default is one more than the largest label.
    axis: the axis of `values` at which the index starts. Each position on the other axes, such as
        an attention head, gets a softmax of its own.
    log: return the logarithm, which stays finite where the softmax would round to 0.

    The result has the shape of `values`, broadcast against the index. It is 0, or -inf with `log`,
    for a masked value, for a value that the Plan drops, and for a group that holds only -inf.

    >>> ct.group_softmax([0, 0, 1], [0.0, np.log(3), 5.0]).numpy()
    array([0.25, 0.75, 1.  ])
    """
    if isinstance(index, Plan):
        index = index._without_source()
    request = parse(index, values, size=size, axis=axis)
    if request.values.dtype.kind not in "biuf":
        raise TypeError(f"group_softmax needs real values, not {request.values.dtype}")
    wanted = inexact(request.values.dtype)
    result = new(request.updates_shape, np.promote_types(wanted, FLOAT32), request.device)
    softmax_into(result, request, bool(log))
    return dense(result, wanted)


def softmax_into(result: Tensor, request: Request, log: bool) -> None:
    """`result` is dense float32 or float64, in the shape of the updates."""
    labels, bins, grouping = request.labels(), request.bins, request.index._sorted()
    if 0 not in request.extents and is_sparse(request, CHEAP_CELLS):
        (labels, bins), grouping = renumbered(labels), None
    nothing = -math.inf if log else 0
    if 0 in request.extents or bins == 0:
        assign(result, nothing)
        return

    result, scores = shaped(result, request.extents), request.flat_values()
    if (visible := request.flat_where()) is not None:
        scores = call(np.where, visible, scores, result.dtype.type(-math.inf))
    if not log and not (scores.dtype == result.dtype and scores.is_contiguous()):
        assign(result, scores)  # the kernels then work in place
        scores = result
    scores = dense(scores, result.dtype)
    if suits_visits(scores, grouping):
        offsets, order = grouping or sort_labels(labels, bins)
        if int(offsets[-1]) < len(labels):  # the kernel does not write dropped members
            scores = copy_of(scores) if scores is result else scores
            assign(result, nothing)
        HOST.softmax_by_group(offsets, order, scores, result, log)
    else:
        softmax_by_scatters(labels, bins, grouping, scores, result, log)


def suits_visits(scores: Tensor, grouping: Grouping | None) -> bool:
    """Whether to visit the groups one by one. For single values, that must need no sort."""
    _, count, width = scores.shape
    is_cheap = grouping is not None and (grouping[1] is None or count <= MOST_VISITED_SINGLES)
    return not scores.is_cuda and (width > 1 or is_cheap)


def softmax_by_scatters(
    labels: Tensor, bins: int, grouping: Grouping | None, values: Tensor, result: Tensor, log: bool
) -> None:
    """Two scatters find each group's peak and total. On a GPU they share one sort."""
    normalize = backend_for(values.device).normalize
    groups: Tensor | Plan = labels
    if values.is_cuda:
        offsets, order = grouping or sort_labels(labels, bins)
        groups = Plan._assemble(labels, offsets, order, (bins,), ("drop",), None)
    table = (values.shape[0], bins, values.shape[2])
    # Both start a step short of their identities, so that a group of only -inf gives no NaN.
    peaks = filled(table, float(np.finfo(values.dtype).min), values.dtype, values.device)
    totals = filled(table, sys.float_info.min, FLOAT64, values.device)
    scatter_into(peaks, groups, values, "max", axis=1, mode="drop")
    normalize(labels, values, peaks, None, result)
    scatter_into(totals, groups, result, axis=1, mode="drop")
    if log:
        normalize(labels, values, peaks, log_of_totals(totals), result)
    else:
        normalize(labels, result, None, totals, result)


def log_of_totals(totals: Tensor) -> Tensor:
    """Of dense float64 totals, which it may overwrite. A CPU has the same bits on every machine."""
    if totals.is_cuda:
        return call(np.log, totals)
    HOST.take_logarithms(host(totals).reshape(-1))
    return totals


def take_dot(a: ArrayLike, i: ArrayLike, b: ArrayLike, j: ArrayLike) -> Tensor:
    """Compute the dot product of row `i` of `a` and row `j` of `b`, for many pairs of rows.

    This is `(a[i] * b[j]).sum(-1)`, but it does not build `a[i]` and `b[j]` in memory. In a graph,
    it scores each edge from the features of the two nodes that it joins.

    a, b: tables with the same number of axes, at least two. Their axes after the first broadcast,
        so the shape `(nodes, heads, width)` gives one product for each head.
    i, j: row numbers, which broadcast against each other. Negative ones count from the end.

    Complex numbers are not conjugated. Integers and booleans are multiplied and summed in 64 bits.

    >>> features = np.array([[1, 0], [1, 2], [3, 4]])
    >>> ct.take_dot(features, [0, 1], features, [2, 2]).tolist()
    [3, 11]
    """
    same_labels(i, j)
    same_labels_except(0, a, b)
    device = device_of(a, i, b, j)
    left, right = operand(a, device), operand(b, device)
    try:
        rows, columns = as_index(i, "i", device), as_index(j, "j", device)
    except TypeError as error:
        refuse_none(i, "i")
        refuse_none(j, "j")
        raise TypeError(
            f"{without_where(error)}; the order of the arguments is take_dot(a, i, b, j)"
        ) from None
    for table in (left, right):
        if table.dtype.kind not in "biufc":
            raise TypeError(f"take_dot is not defined for {table.dtype}")
    if left.ndim != right.ndim or left.ndim < 2:
        raise ValueError(
            "a and b need the same number of axes, and at least two, but have shapes "
            f"{left.shape} and {right.shape}; pass tables of shape (rows, width) in the order "
            "take_dot(a, i, b, j)"
        )
    row = common_shape("the rows of a and b", left.shape[1:], right.shape[1:])
    edges = common_shape("i and j", rows.shape, columns.shape)
    wanted = widened(np.promote_types(left.dtype, right.dtype))
    result = new((*edges, *row[:-1]), FLOAT32 if wanted == np.float16 else wanted, device)
    dots_into(result, left, rows, right, columns)
    return dense(result, wanted) if result.ndim else seal_scalar(dense(result, wanted))


def dots_into(result: Tensor, a: Tensor, i: Tensor, b: Tensor, j: Tensor) -> None:
    """`take_dot` of private tensors whose shapes fit, into a dense result of at least 32 bits."""
    row, edges = broadcast(a.shape[1:], b.shape[1:]), broadcast(i.shape, j.shape)

    def require_valid_indices() -> None:
        require_in_bounds(i, edges, None, len(a), "raise", "i's index", "axis 0 of a")
        require_in_bounds(j, edges, None, len(b), "raise", "j's index", "axis 0 of b")

    if 0 in (*edges, *row, len(a), len(b)):
        require_valid_indices()
        assign(result, 0)
        return
    operands = (
        as_rows(a, row, result.dtype),
        as_vector(i, edges),
        as_rows(b, row, result.dtype),
        as_vector(j, edges),
        shaped(result, (-1, math.prod(row[:-1]))),
    )
    dot_rows = backend_for(result.device).dot_rows
    if not (dot_rows(*operands) if result.is_cuda else watched(b"take_dot", dot_rows, *operands)):
        require_valid_indices()
        raise changed_index_error()


def broadcast(first: Shape, second: Shape) -> Shape:
    return first if first == second else np.broadcast_shapes(first, second)


def common_shape(what: str, first: Shape, second: Shape) -> Shape:
    try:
        return broadcast(first, second)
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
