"""Group-by reductions into a new tensor."""

from __future__ import annotations

import functools
import math
from collections import namedtuple
from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._base.access import as_index
from ctensor._base.convert import assign, writable_target, write_back
from ctensor._base.plan import PlanBase
from ctensor._base.reduce import operand, reduce
from ctensor._base.scatter import RAISE
from ctensor._base.views import stretched
from ctensor._ops.scatter.bins import device_of, infer_sizes, read_sizes, require_room
from ctensor._ops.scatter.recipe import one_per_op, promoted_as, read_ops, write_recipe

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


def aggregate(
    index: Any,
    values: Any = 1,
    op: str | tuple[str, ...] = "sum",
    *,
    size: int | tuple[int, ...] | None = None,
    axis: int = 0,
    source: Any = None,
    weights: Any = None,
    where: Any = None,
    mode: str | tuple[str, ...] = RAISE,
    summation: str = "reproducible",
    fill_value: Any = None,
    dtype: Any = None,
    skipna: bool = False,
    ddof: float = 0,
    out: Any = None,
) -> Any:
    """Reduce `values` by the labels in `index`, into a new tensor.

    index: non-negative integers of any shape, a tuple of them for a grid of bins, or a Plan.
    values: a scalar, or an array whose axes from `axis` broadcast against `index`; its other axes
        are kept. With `source`, update k reads `values[source[k]]` along `axis`.
    op: sum, prod, min, max, any, all, count, mean, var, std, first, last, argmin, argmax or
        logsumexp. A tuple of them makes one pass and returns a named tuple; `fill_value`, `dtype`
        and `out` may then be tuples too.
    size: the number of bins; by default, that of `out` or one more than the largest label.
    weights, where: broadcast against `index`. Weights apply to sum, mean, var and std.
    fill_value: what empty bins get instead of their op's default.
    skipna: leave NaN values out.
    ddof: var and std divide by the count, or the total weight, less this.

    `mode` and `summation` are as in `scatter_into`. If the call raises, `out` is unchanged.
    """
    ops = read_ops(op)
    outs = one_per_op(out, ops, "out", shared=False)
    targets = [None if given is None else writable_target(given) for given in outs]
    parts = index if isinstance(index, tuple) else (index,)
    device = device_of(values, weights, source, where, *parts, *targets)
    data = operand(values, device)
    factors = None if weights is None else operand(weights, device)
    operands = [promoted_as(values, data), promoted_as(weights, factors)]
    recipe = write_recipe(
        ops, data.dtype, operands, dtype, fill_value, skipna, ddof, targets, device
    )

    if data.ndim == 0 and isinstance(index, PlanBase) and index._source is not None:
        data = stretched(data, index._source_span)  # the same, whichever row the source names
    index, axis, before, after = line_up(index, data, axis, source)
    sizes = bin_sizes(index, size, mode, targets, len(before))
    shape = (*before, *sizes, *after)
    for target in targets:
        if target is not None and target.shape != shape:
            raise ValueError(f"out has shape {target.shape}, but the result has shape {shape}")
    require_room(math.prod(shape) * recipe.cell_bytes(), sizes, size is None, device)

    tables = reduce(
        (*before, math.prod(sizes), *after) if isinstance(index, PlanBase) else shape,
        index,
        axis,
        data,
        recipe.reducers,
        mode=mode,
        summation=summation,
        source=source,
        weights=factors,
        where=where,
        skip_nan=recipe.skip_nan,
    )
    results = recipe.finish(tables, shape)
    for at, target in enumerate(targets):
        if target is not None:
            assign(target, results[at])
            write_back(outs[at], target)
            results[at] = outs[at]
    return results[0] if isinstance(op, str) else named_results(ops, *results)


def line_up(
    index: Any, values: Tensor, axis: int, source: Any
) -> tuple[Any, int, tuple[int, ...], tuple[int, ...]]:
    """The index as tensors or a Plan, its axis, and the values' extents before and after it."""
    if isinstance(index, PlanBase):
        if index._labels is None:
            raise ValueError("the Plan was never initialised")
        shape = index._labels.shape
        source = source if index._source is None else index._source
    else:
        index = tuple(map(as_index, index if isinstance(index, tuple) else (index,)))
        try:
            shape = np.broadcast_shapes(*(part.shape for part in index))
        except ValueError:
            shapes = " ".join(str(part.shape) for part in index)
            raise IndexError(
                f"shape mismatch: indices of shapes {shapes} do not broadcast"
            ) from None
    covered = 1 if source is not None else len(shape) if values.ndim else 0
    axis = np.lib.array_utils.normalize_axis_index(axis, values.ndim + (covered == 0))
    if axis + covered > values.ndim:
        raise ValueError(
            f"values of shape {values.shape} needs {covered} axes from axis {axis} "
            f"to match an index of shape {shape}"
        )
    matched = values.shape[axis : axis + covered]
    if source is None and covered and 1 in shape and isinstance(index, tuple):
        shape = tuple(
            theirs if ours == 1 else ours for ours, theirs in zip(shape, matched, strict=True)
        )
        index = tuple(stretched(part, shape) for part in index)
    return index, axis, values.shape[:axis], values.shape[axis + covered :]


def bin_sizes(
    index: Any, size: Any, mode: Any, targets: list[Tensor | None], axis: int
) -> tuple[int, ...]:
    if isinstance(index, PlanBase):
        if size is not None and read_sizes(size, len(index._sizes)) != index._sizes:
            raise ValueError(f"size {size} conflicts with the Plan's own, {index.size}")  # type: ignore[attr-defined]
        return index._sizes
    if size is not None:
        return read_sizes(size, len(index))
    for target in targets:
        if target is not None and target.ndim >= axis + len(index):
            return target.shape[axis : axis + len(index)]
    return infer_sizes(index, mode)


@functools.cache
def result_class(ops: tuple[str, ...]) -> type[Any]:
    fields = namedtuple("Aggregates", ops)  # type: ignore[misc]
    fields.__reduce__ = lambda self: (named_results, (ops, *self))  # type: ignore[method-assign, misc]
    return fields


def named_results(ops: tuple[str, ...], *results: Any) -> Any:
    """Pickles of a named result call this, so its module and name are a stored format."""
    return result_class(ops)(*results)
