"""The ops of `aggregate` that need a group's values together: median, quantile and nunique."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

import numpy as np

from ctensor._array.calling.types import Array, Axis, DType
from ctensor._array.convert import as_array, as_tensor, new
from ctensor._array.dispatch import call
from ctensor._array.foreign import unit_of
from ctensor._array.tensor import host
from ctensor._core.device import CPU
from ctensor._cpu.backend import HOST
from ctensor._indexed.groups.factorize import number_columns
from ctensor._indexed.groups.members import Groups, converted
from ctensor._indexed.indexed import take
from ctensor._indexed.ops import FLOAT64, INT64, OPS, ORDERED_OPS, inexact
from ctensor._indexed.plan import Plan, shaped
from ctensor._indexed.recipe import one_per_op, read_fill, read_min_count, result_dtype
from ctensor._indexed.sizes import require_room
from ctensor._indexed.skipping import Updates
from ctensor._indexed.types import Modes, Summation

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

# Speed only: up to so many bins, spreading the values beats sorting their positions.
MOST_SPREAD_BINS = 1 << 17


class Request(NamedTuple):
    """The options of an `aggregate` call. `fill_value` and `dtype` are as they were given."""

    ops: tuple[str, ...]
    targets: list[Tensor | None]
    size: object
    axis: Axis
    mode: Modes
    summation: Summation
    fill_value: object
    dtype: object
    skipna: bool
    min_count: int
    q: object


class Fractions(NamedTuple):
    values: Array
    method: str  # as NumPy names it
    is_weak: bool  # a Python number, which leaves narrow floats narrow

    def dtype(self, values: DType) -> DType:
        return inexact(values) if self.is_weak or self.method == "lower" else FLOAT64


def read_fractions(q: object, ops: Sequence[str]) -> Fractions:
    if "quantile" not in ops:
        if q is not None:
            raise ValueError(f"q applies to quantile, not to {', '.join(ops)}")
        return Fractions(np.empty(0), "linear", True)
    if q is None:
        raise TypeError("op 'quantile' needs q, a number from 0 to 1 or a sequence of them")
    if (unit := unit_of(q)) is not None and str(unit) not in ("", "dimensionless"):
        raise TypeError(f"q must be a bare fraction, but is in '{unit}'")
    given = as_array(q)
    if given.dtype.kind not in "biuf":
        raise TypeError(f"q must hold real numbers, not {given.dtype}")
    fractions = given.astype(np.float64)
    for outside in fractions[~((fractions >= 0) & (fractions <= 1))][:1]:
        hint = "; divide a percentile by 100" if 1 < outside <= 100 else ""
        raise ValueError(f"q must lie from 0 to 1, but has {outside}{hint}")
    method = "linear" if given.dtype.kind == "f" else "lower"
    return Fractions(fractions, method, type(q) in (int, float))


def with_order_statistics(
    given: Updates, request: Request, fold: Callable[..., Sequence[Tensor]]
) -> list[Tensor]:
    """A new tensor for each op, in its target's dtype. `fold` is `aggregate`, for the other ops."""
    ops, targets = request.ops, dict(zip(request.ops, request.targets, strict=True))
    fractions = read_fractions(request.q, ops)
    ordered = [op for op in ops if op in ORDERED_OPS]
    others = [op for op in ops if op not in ORDERED_OPS]
    if given.weights is not None and not any(OPS[op].weighted for op in others):
        raise ValueError(f"weights apply to sum, mean, var and std, not to {', '.join(ops)}")
    if request.summation not in get_args(Summation):
        raise ValueError(f"unknown summation {request.summation!r}")
    fills = dict(zip(ops, one_per_op(request.fill_value, ops, "fill_value"), strict=True))
    dtypes = dict(zip(ops, one_per_op(request.dtype, ops, "dtype"), strict=True))
    if len(ops) > 1 and not isinstance(request.dtype, tuple | list):
        dtypes |= {op: None for op in ops if op == "nunique" or is_fixed(op)}

    leads = {op: fractions.values.shape if op == "quantile" else () for op in ops}
    sizing = [without_lead(targets[op], len(leads[op])) for op in ops]
    groups = Groups(
        ordered[0], given, request.size, request.axis, request.mode, request.targets, sizing
    )
    shape = (*groups.before, *groups.sizes, *groups.after)
    for op, target in targets.items():
        if target is not None and target.shape != (wanted := (*leads[op], *shape)):
            raise ValueError(f"out has shape {target.shape}, but the result has shape {wanted}")
    cell_bytes = 8 * (fractions.values.size + len(ordered))
    require_room(math.prod(shape) * cell_bytes, groups.sizes, request.size is None, CPU)

    values = groups.values.dtype
    natural = {"median": inexact(values), "quantile": fractions.dtype(values), "nunique": INT64}
    if values.kind == "c" and ordered != ["nunique"]:
        raise TypeError(f"median and quantile need real values, not {values}")
    for op in ordered:
        dtypes[op] = result_dtype(op, natural[op], dtypes[op], targets[op], CPU)
        for holder in () if fills[op] is None else (targets[op], None):
            fills[op] = read_fill(op, fills[op], dtypes[op] if holder is None else holder.dtype)
    least = max(read_min_count(request.min_count), 1)
    is_counted = least > 1 or any(fills[op] is not None for op in ordered)

    results = {op: new((*leads[op], *shape), natural[op], CPU) for op in ordered}
    counts = new(shape, INT64, CPU) if is_counted else None
    select(groups, results, fractions, counts, bool(request.skipna))
    for op in ordered:
        found = results[op]
        if counts is not None:
            sparse = call(np.less, counts, least)
            found = call(np.where, sparse, ORDERED_OPS[op], found)
        found = converted(op, found, dtypes[op])
        if fills[op] is not None:
            found = call(np.where, sparse, as_tensor(fills[op]), found)
        target = targets[op]
        results[op] = found if target is None else converted(op, found, target.dtype)
    if others:
        folded = fold(
            given.labels,
            given.values,
            others,
            size=groups.sizes,
            axis=request.axis,
            source=given.source,
            weights=given.weights,
            where=given.where,
            mode=request.mode,
            summation=request.summation,
            skipna=request.skipna,
            min_count=request.min_count,
            fill_value=[fills[op] for op in others],
            dtype=[dtypes[op] for op in others],
            out=[stand_in(targets[op]) for op in others],
        )
        results.update(zip(others, folded, strict=True))
    return [results[op] for op in ops]


def is_fixed(op: str) -> bool:
    """Whether a `dtype` that several ops share leaves this one alone."""
    return op in OPS and not callable(OPS[op].dtype)


def without_lead(target: Tensor | None, axes: int) -> Tensor | None:
    if target is None or target.ndim < axes or 0 in target.shape[:axes]:
        return None
    return target[(*(0,) * axes, ...)]


def stand_in(target: Tensor | None) -> Tensor | None:
    """No `out` is written until every result is ready."""
    return None if target is None else new(target.shape, target.dtype, CPU)


def select(
    groups: Groups,
    results: dict[str, Tensor],
    fractions: Fractions,
    counts: Tensor | None,
    skipna: bool,
) -> None:
    """Fill the results, and the counts of the values that they rest on."""
    outer, count, inner = groups.extents
    cells = outer * groups.bins * inner
    if cells == 0:
        groups.labels()
        return
    wanted: list[tuple[float, str, Any]] = []
    if "median" in results:
        wanted.append((0.5, "midpoint", results["median"]))
    if "quantile" in results:
        planes = shaped(results["quantile"], (fractions.values.size, cells))
        wanted += [(q, fractions.method, planes[at]) for at, q in enumerate(fractions.values.flat)]
    wanted.sort(key=lambda item: item[0])
    values = groups.values if groups.values.dtype.kind != "c" else numbered(groups.values)
    distinct, counts = (
        None if each is None else shaped(each, -1) for each in (results.get("nunique"), counts)
    )
    arguments = values, wanted, distinct, counts, skipna
    is_plain_vector = outer * inner == 1 and groups.mask is None and groups.source is None
    is_sorted = isinstance(groups.index, Plan) and groups.index._order is None
    if is_plain_vector and not is_sorted and groups.bins <= min(count, MOST_SPREAD_BINS):
        labels, strict = groups.labels_in_place()
        if not HOST.select_by_labels(*arguments, labels, groups.bins, strict):
            HOST.select_by_labels(*arguments, groups.labels(), groups.bins, False)
        return
    offsets, order = groups.sorted()
    rows = order
    if groups.source is not None:
        rows = groups.source if order is None else take(groups.source, order)
    HOST.select_in_order(*arguments, offsets, order, rows, groups.mask)


def numbered(values: Tensor) -> Tensor:
    """Floats that are equal where these complex numbers are."""
    flat = host(shaped(values, -1))
    codes, _ = number_columns([flat.real, flat.imag], sort=False, dropna=True)
    return as_tensor(np.where(codes < 0, np.nan, codes).reshape(values.shape))
