"""Group-by reductions into a new tensor."""

from __future__ import annotations

import functools
import math
import operator
from collections import namedtuple
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, TypeVar, Unpack, overload

from ctensor._array.calling.out import deliver_each
from ctensor._array.calling.types import ArrayLike, Axis, DTypeLike, Out, Scalar, ShapeLike, Target
from ctensor._array.convert import as_tensor, is_plain, writable_target
from ctensor._array.views import stretched
from ctensor._core.device import device as Device
from ctensor._core.overflow import Deferred
from ctensor._indexed import skipping
from ctensor._indexed.grid.bins import Bins
from ctensor._indexed.groups.ordered import Request, with_order_statistics
from ctensor._indexed.lineup import bin_sizes, line_up
from ctensor._indexed.nullable import exact_beside_nulls
from ctensor._indexed.ops import ORDERED_OPS
from ctensor._indexed.plan import Plan
from ctensor._indexed.recipe import one_per_op, promoted_as, read_ops, write_recipe
from ctensor._indexed.reduce import operand, reduce
from ctensor._indexed.scatter import RAISE
from ctensor._indexed.sizes import device_of, require_room
from ctensor._indexed.small import small_aggregate
from ctensor._indexed.types import AggregateOp, Modes, Summation

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

Index: TypeAlias = "ArrayLike | Plan | Bins"
Written = TypeVar("Written", bound=Target)


class Aggregates(tuple["Tensor", ...]):
    """The results of several ops, in order and by name. It has only the ops that were asked for."""

    __slots__ = ()
    _fields: tuple[AggregateOp, ...]
    _asdict: Callable[[], dict[AggregateOp, Tensor]]
    sum: Tensor
    prod: Tensor
    min: Tensor
    max: Tensor
    any: Tensor
    all: Tensor
    count: Tensor  # type: ignore[assignment]
    mean: Tensor
    var: Tensor
    std: Tensor
    first: Tensor
    last: Tensor
    argmin: Tensor
    argmax: Tensor
    logsumexp: Tensor
    median: Tensor
    quantile: Tensor
    nunique: Tensor

    def __reduce__(self) -> tuple[object, ...]:
        return named_results, (self._fields, *self)


class Options(TypedDict, total=False):
    size: ShapeLike | None
    axis: Axis
    source: ArrayLike | None
    weights: ArrayLike | None
    where: ArrayLike | None
    mode: Modes
    summation: Summation
    fill_value: Scalar | Sequence[Scalar | None] | None
    dtype: DTypeLike | Sequence[DTypeLike | None] | None
    skipna: bool
    ddof: float
    min_count: int
    q: ArrayLike | None


# fmt: off
@overload
def aggregate(index: Index, values: ArrayLike = 1, op: AggregateOp = "sum", *,
              out: None = None, **options: Unpack[Options]) -> Tensor: ...
@overload
def aggregate(index: Index, values: ArrayLike = 1, op: AggregateOp = "sum", *,
              out: Written, **options: Unpack[Options]) -> Written: ...
@overload
def aggregate(index: Index, values: ArrayLike = 1, op: Sequence[AggregateOp] = ..., *,
              out: Sequence[Out] | None = None, **options: Unpack[Options]) -> Aggregates: ...
# fmt: on
def aggregate(
    index: Index,
    values: ArrayLike = 1,
    op: AggregateOp | Sequence[AggregateOp] = "sum",
    *,
    size: ShapeLike | None = None,
    axis: Axis = 0,
    source: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    mode: Modes = RAISE,
    summation: Summation = "reproducible",
    fill_value: Scalar | Sequence[Scalar | None] | None = None,
    dtype: DTypeLike | Sequence[DTypeLike | None] | None = None,
    skipna: bool = False,
    ddof: float = 0,
    min_count: int = 0,
    q: ArrayLike | None = None,
    out: Out | Sequence[Out] = None,
) -> Target | Aggregates:
    """Reduce `values` by the labels in `index`, into a new tensor.

    index: non-negative integers of any shape, a tuple of them for a grid of bins, a Plan or Bins.
    values: a scalar, or an array whose axes from `axis` broadcast against `index`; its other axes
        are kept. With `source`, update k reads `values[source[k]]` along `axis`.
    op: sum, prod, min, max, any, all, count, mean, var, std, first, last, argmin, argmax,
        logsumexp, median, quantile or nunique. A tuple of them shares the work and returns a named
        tuple; `fill_value`, `dtype` and `out` may then be tuples too.
    size: the number of bins; by default, that of `out` or one more than the largest label.
    weights, where: broadcast against `index` or, if they have more axes than it, against the
        updates. Weights apply to sum, mean, var and std.
    fill_value: what empty bins get instead of their op's default.
    skipna: leave NaN values out.
    ddof: var and std divide by the count, or the total weight, less this.
    min_count: a bin with fewer values counts as empty, and an empty float sum or prod is NaN.
    q: for quantile, a number from 0 to 1; a sequence of them adds a leading axis.

    An update is skipped if its label, value, source, weight or condition is masked.
    `mode`, `summation` and overflow are as in `scatter_into`. `out` is never left half written.
    """
    if (
        source is weights is where is fill_value is dtype is q is out is None
        and mode is RAISE
        and summation == "reproducible"
    ):
        small = small_aggregate(index, values, op, size, axis, skipna, ddof, min_count)
        if small is not None:
            return small
    ops = read_ops(op)
    outs = one_per_op(out, ops, "out", shared=False)
    targets = [None if given is None else writable_target(given) for given in outs]
    largest = None
    labels = None if isinstance(index, (Plan, Bins)) else index
    if not is_plain(labels, values, source, weights, where, out):
        skipping.require_matching_outs(ops, outs, values, weights, fill_value)
        values, dtype = exact_beside_nulls(values, ops, skipna, dtype, fill_value, min_count)
        index, values, source, weights, where, largest = skipping.skip_masked(
            index, values, source, weights, where, trailing=None, axis=operator.index(axis)
        )
    if q is not None or not ORDERED_OPS.keys().isdisjoint(ops):
        given = skipping.Updates(index, values, source, weights, where, largest)
        request = Request(
            ops, targets, size, axis, mode, summation, fill_value, dtype, skipna, min_count, q
        )
        fold: Any = functools.partial(aggregate, ddof=ddof)  # its overload depends on the ops
        with Deferred(b"aggregate", when=out is not None):
            results = deliver_each(with_order_statistics(given, request, fold), outs)
        return results[0] if isinstance(op, str) else named_results(ops, *results)
    parts = index if isinstance(index, tuple) else (index,)
    device = device_of(values, weights, source, where, *parts, *targets)
    data = operand(values, device)
    factors = None if weights is None else operand(weights, device)
    operands = [promoted_as(values, data), promoted_as(weights, factors)]
    recipe = write_recipe(
        ops,
        data.dtype,
        operands,
        dtype,
        fill_value,
        skipna,
        ddof,
        targets,
        device,
        min_count=min_count,
    )

    if data.ndim == 0 and isinstance(index, Plan) and index._source is not None:
        data = stretched(data, index._source_span)  # the same, whichever row the source names
    index, axis, before, after = line_up(index, data, axis, source)
    sizes = bin_sizes(largest or index, size, mode, targets, len(before))
    shape = (*before, *sizes, *after)
    for target in targets:
        if target is not None and target.shape != shape:
            raise ValueError(f"out has shape {target.shape}, but the result has shape {shape}")
    is_counted = False
    if math.prod((*before, *after)) > 1 and not recipe.skip_nan and is_per_update(where, index):
        recipe, is_counted = recipe.for_rows(data.dtype)
    elif math.prod(after) > 1:
        recipe = recipe.for_sifted_rows()
    require_room(
        math.prod(shape) * recipe.cell_bytes(), sizes, size is None and labels is not None, device
    )

    with Deferred(b"aggregate", when=out is not None):
        tables = reduce(
            (*before, math.prod(sizes), *after) if isinstance(index, Plan) else shape,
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
        counts = None
        if is_counted:
            counts = bin_counts(index, sizes, mode, where, device)[(..., *[None] * len(after))]
        results = deliver_each(recipe.finish(tables, shape, counts), outs)
    return results[0] if isinstance(op, str) else named_results(ops, *results)


def is_per_update(where: ArrayLike | None, index: Plan | Bins | tuple[Tensor, ...]) -> bool:
    if where is None:
        return True
    if isinstance(index, Bins):
        index = tuple(index._coordinates)
    shapes = [part.shape for part in (index if isinstance(index, tuple) else (index,))]
    return as_tensor(where).ndim <= max(map(len, shapes), default=0)


def bin_counts(
    index: Plan | Bins | tuple[Tensor, ...],
    sizes: tuple[int, ...],
    mode: Modes,
    where: ArrayLike | None,
    device: Device,
) -> Tensor:
    if isinstance(index, Plan) and where is None:
        return index.counts
    return aggregate(index, operand(1, device), "count", size=sizes, mode=mode, where=where)


@functools.cache
def result_class(ops: tuple[str, ...]) -> type[Any]:
    fields = namedtuple("Aggregates", ops)  # type: ignore[misc]
    return type("Aggregates", (fields, Aggregates), {"__slots__": (), "__module__": "ctensor"})


def named_results(ops: tuple[str, ...], *results: Any) -> Any:
    """Pickles of a named result call this, so its module and name are a stored format."""
    return result_class(ops)(*results)
