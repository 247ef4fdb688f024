"""The ops of `aggregate` that need a group's values together: median, quantile and nunique."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ctensor._array.calling.types import Array, DType
from ctensor._array.convert import as_array, as_tensor, new
from ctensor._array.dispatch import call
from ctensor._array.foreign import unit_of
from ctensor._array.tensor import host
from ctensor._core.device import CPU
from ctensor._cpu.backend import HOST
from ctensor._indexed.gather import take
from ctensor._indexed.groups.common import converted, require_numbers_on_cpu
from ctensor._indexed.groups.factorize import number_columns
from ctensor._indexed.indexer import shaped
from ctensor._indexed.ops import (
    FLOAT64,
    INT64,
    ORDERED_OPS,
    inexact,
    read_fill,
    read_min_count,
    result_dtype,
)
from ctensor._indexed.request import Request

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

MOST_SPREAD_BINS = 1 << 17  # up to here, spreading the values beats sorting their positions


class Fractions(NamedTuple):
    values: Array
    method: str  # as NumPy names it
    is_weak: bool  # a Python number, which leaves narrow floats narrow

    def dtype(self, values: DType) -> DType:
        return inexact(values) if self.is_weak or self.method == "lower" else FLOAT64


def read_fractions(q: object) -> Fractions:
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


def order_statistics(
    request: Request,
    ops: Sequence[str],
    dtypes: Sequence[object],
    fills: Sequence[object],
    out_dtypes: Sequence[DType | None],
    skipna: bool,
    min_count: int,
    q: object,
) -> list[Tensor]:
    """A new tensor for each op, in the dtype of its `out` if it has one. The axes of `q` lead."""
    require_numbers_on_cpu(ops[0], request)
    fractions = read_fractions(q) if "quantile" in ops else Fractions(np.empty(0), "linear", True)
    values, shape = request.values.dtype, request.shape
    if values.kind == "c" and list(ops) != ["nunique"]:
        raise TypeError(f"median and quantile need real values, not {values}")
    request.require_room(8 * (fractions.values.size + len(ops)))
    natural = {"median": inexact(values), "quantile": fractions.dtype(values), "nunique": INT64}
    formats = []
    for op, asked, fill, stored in zip(ops, dtypes, fills, out_dtypes, strict=True):
        dtype = result_dtype(op, natural[op], asked, stored)
        stored = dtype if stored is None else stored
        if fill is not None:
            read_fill(op, fill, stored)  # it must fit both
        formats.append((op, dtype, stored, None if fill is None else read_fill(op, fill, dtype)))
    least = max(read_min_count(min_count), 1)

    leads = {"quantile": fractions.values.shape}
    found = {op: new((*leads.get(op, ()), *shape), natural[op], CPU) for op in ops}
    is_counted = least > 1 or any(fill is not None for fill in fills)
    counts = new(shape, INT64, CPU) if is_counted else None
    if math.prod(shape):
        select(request, found, fractions, counts, bool(skipna))
    else:
        request.require_valid()
    too_few = None if counts is None else call(np.less, counts, least)
    results = []
    for op, dtype, stored, filler in formats:
        result = (
            found[op] if too_few is None else call(np.where, too_few, ORDERED_OPS[op], found[op])
        )
        result = converted(op, result, dtype)
        if filler is not None:
            result = call(np.where, too_few, as_tensor(filler), result)
        results.append(converted(op, result, stored))
    return results


def select_ticks(
    request: Request, ops: Sequence[str], q: object, toward_zero: bool
) -> dict[str, Tensor]:
    """Medians and quantiles of int64 values, as the nearest int64. An empty bin gives 0."""
    fractions = read_fractions(q if "quantile" in ops else [])
    request.require_room(8 * (fractions.values.size + len(ops)))
    leads = {"quantile": fractions.values.shape}
    found = {op: new((*leads.get(op, ()), *request.shape), INT64, CPU) for op in ops}
    method = "ties to zero" if toward_zero else "ties down"
    if math.prod(request.shape):
        select(request, found, fractions._replace(method=method), None, False, method)
    return found


def select(
    request: Request,
    results: dict[str, Tensor],
    fractions: Fractions,
    counts: Tensor | None,
    skipna: bool,
    median_method: str = "midpoint",
) -> None:
    """Fill the results, and the counts of the values that they rest on."""
    (outer, count, inner), bins = request.extents, request.bins
    wanted: list[tuple[float, str, Any]] = []
    if "median" in results:
        wanted.append((0.5, median_method, results["median"]))
    if "quantile" in results:
        planes = shaped(results["quantile"], (fractions.values.size, outer * bins * inner))
        wanted += [(q, fractions.method, planes[at]) for at, q in enumerate(fractions.values.flat)]
    wanted.sort(key=lambda item: item[0])
    values, mask, rows = request.flat_values(), request.flat_where(), request.rows()
    if values.dtype.kind == "c":
        values = numbered(values)
    distinct, counts = (
        None if each is None else shaped(each, -1) for each in (results.get("nunique"), counts)
    )
    arguments = values, wanted, distinct, counts, skipna

    grouping = request.index._sorted()
    ascends = grouping is not None and grouping[1] is None
    is_plain_vector = outer * inner == 1 and mask is None and rows is None
    if is_plain_vector and not ascends and bins <= min(count, MOST_SPREAD_BINS):
        labels, is_unchecked = request.labels_in_place()
        if not HOST.select_by_labels(*arguments, labels, bins, is_unchecked):
            HOST.select_by_labels(*arguments, request.labels(), bins, False)
        return
    offsets, order = request.sorted()
    if rows is not None and order is not None:
        rows = take(rows, order)
    HOST.select_in_order(*arguments, offsets, order, order if rows is None else rows, mask)


def numbered(values: Tensor) -> Tensor:
    """Floats that are equal where these complex numbers are."""
    flat = host(shaped(values, -1))
    codes, _ = number_columns([flat.real, flat.imag], sort=False, dropna=True)
    return as_tensor(np.where(codes < 0, np.nan, codes).reshape(values.shape))
