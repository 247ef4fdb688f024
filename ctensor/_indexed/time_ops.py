"""Ops on dates and durations, as one pass of ops on their ticks: the int64 that count their unit.

times = read_times(values)
ops = TimeOps(("min", "mean"), times.array.dtype, times.zone, skipna)
found = aggregate(index, ops.ticks(times), ops.integer_ops)  # or in batches, or in chunks
results = ops.results(found._asdict())
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ctensor._array.alignment import Labels
from ctensor._array.calling.types import Array, DType
from ctensor._array.convert import as_tensor
from ctensor._array.dispatch import call
from ctensor._array.nulls import is_null
from ctensor._array.times import NAT, Times, common_zone, in_unit, in_zone, read_times
from ctensor._indexed.groups.common import converted
from ctensor._indexed.ops import INT64, one_per_op, read_fill, read_min_count, result_dtype

# What each op needs of the ticks, beside their count. The selections are not made in the pass.
NEEDS = {
    "min": ("min",), "max": ("max",), "first": ("first",), "last": ("last",), "count": (),
    "argmin": ("argmin",), "argmax": ("argmax",), "sum": ("sum", "mean"), "mean": ("sum", "mean"),
    "median": (), "quantile": (),
}  # fmt: skip
INTEGER_RESULTS = ("count", "argmin", "argmax")
# NaT is the least tick, so a bin's minimum tells whether it spoils these.
SPOILED_BY_NAT = ("max", "argmax", "sum", "mean", "median", "quantile")
# A day or an hour of UTC is none of another zone, and no object holds less than a nanosecond.
ZONED_DTYPES = [np.dtype(f"M8[{unit}]") for unit in ("s", "ms", "us", "ns")]


class Ticks(np.ma.MaskedArray):
    _axis_labels: Labels = ()  # those of the dates, which the other operands must share


class TimeOps:
    """Checks `ops` for values of a datetime64 or timedelta64 `dtype`. Immutable, and pickles."""

    def __init__(self, ops: tuple[str, ...], dtype: DType, zone: Any, skipna: bool) -> None:
        known = [op for op in NEEDS if op != "sum" or dtype.kind == "m"]
        for op in ops:
            if op not in known:
                raise TypeError(f"{op!r} is not defined for {dtype}, which has {', '.join(known)}")
        self.ops, self.dtype, self.zone, self.skipna = ops, dtype, zone, bool(skipna)
        needed = [need for op in ops for need in NEEDS[op]]
        if not skipna:
            needed += ["min" for op in ops if op in SPOILED_BY_NAT] + ["argmin"] * ("argmax" in ops)
        self.integer_ops = tuple(dict.fromkeys([*needed, "count"]))

    def ticks(self, times: Times) -> Ticks:
        """The values for `integer_ops`, which take no weights, dtype, fill or `min_count`."""
        common_zone([self.zone, times.zone])
        ticks, hidden = in_unit(times.array, self.dtype).view(np.int64), times.hidden
        if self.skipna:
            hidden = np.asarray(call(np.equal, ticks, NAT))
        masked = Ticks(ticks, mask=np.ma.nomask if hidden is None else hidden)
        masked._axis_labels = times.labels
        return masked

    def dtypes(self, dtype: Any = None) -> list[DType]:
        """Each result's dtype, before any zone makes objects of it."""
        asked = one_per_op(dtype, self.ops, "dtype")
        is_shared = len(self.ops) > 1 and not isinstance(dtype, tuple | list)
        found = []
        for op, kind in zip(self.ops, asked, strict=True):
            if op in INTEGER_RESULTS:
                found.append(result_dtype(op, INT64, None if is_shared else kind, None))
                continue
            kind = self.dtype if kind is None else np.dtype(kind)
            if not np.can_cast(self.dtype, kind, "same_kind") or kind.kind != self.dtype.kind:
                raise TypeError(f"cannot give the {self.dtype} result of {op!r} as {kind}")
            kind = self.dtype if np.datetime_data(kind)[0] == "generic" else kind
            if self.zone is not None and kind not in ZONED_DTYPES:
                raise TypeError(
                    f"dates in the time zone {self.zone} come in s, ms, us or ns, not as {kind}; "
                    "round them in their own library, or remove the zone"
                )
            found.append(kind)
        return found

    def results(
        self,
        found: Mapping[str, Any],
        fill_value: Any = None,
        dtype: Any = None,
        min_count: int = 0,
    ) -> list[Any]:
        """One result for each op, from those of `integer_ops` by name, which are not changed.

        Dates and durations are ndarrays; counts and positions are tensors.
        """
        arrays = {op: np.asarray(result) for op, result in found.items()}
        counts, least = arrays["count"], read_min_count(min_count)
        fills = one_per_op(fill_value, self.ops, "fill_value")
        is_shared = len(self.ops) > 1 and not isinstance(fill_value, tuple | list)
        if is_shared and (is_missing(fill_value) or read_times(fill_value)):
            fills = [None if op in INTEGER_RESULTS else fill_value for op in self.ops]
        results: list[Any] = []
        for op, kind, fill in zip(self.ops, self.dtypes(dtype), fills, strict=True):
            too_few = counts < (1 if op == "count" else max(least, 1))
            ticks = self.ticks_of(op, arrays, too_few)
            if op in INTEGER_RESULTS:
                default = 0 if op == "count" else -1
                result = np.array(converted(op, as_tensor(np.where(too_few, 0, ticks)), kind))
                if fill is not None or too_few.any():
                    result[too_few] = read_fill(op, default if fill is None else fill, kind)
                results.append(as_tensor(result))
                continue
            result = np.where(too_few, NAT, ticks).view(self.dtype)
            result = in_unit(result, kind) if np.can_cast(self.dtype, kind) else result.astype(kind)
            if fill is None:
                fill = 0 if op == "sum" and not least else math.nan
            result[..., too_few] = self.read_fill(op, fill, kind)
            results.append(in_zone(result, self.zone))
        return results

    def ticks_of(self, op: str, found: Mapping[str, Array], too_few: Array) -> Array:
        """`op`'s result. A key such as "weighted sum" holds one that was worked out elsewhere."""
        if f"weighted {op}" in found:
            return found[f"weighted {op}"]
        has_nat: Any = np.False_
        if op in SPOILED_BY_NAT and not self.skipna:
            has_nat = found["min"] == NAT
        if op == "argmax":
            return np.where(has_nat, found.get("argmin", -1), found[op])
        if op == "mean":
            ticks = exact_mean(found["mean"], found["sum"], found["count"], self.dtype)
        else:
            ticks = found[op]
        if op == "sum":
            totals = np.where(has_nat | too_few, np.nan, found["mean"] * found["count"])
            require_unwrapped(totals, ticks, self.dtype)
        return np.where(has_nat, NAT, ticks)

    def read_fill(self, op: str, fill: Any, dtype: DType) -> Array:
        if is_missing(fill):
            return np.array("NaT", dtype)
        if dtype.kind == "m" and type(fill) in (int, float) and fill == 0:
            return np.zeros((), dtype)  # the one number that needs no unit
        times = read_times(fill)
        if times is None or times.array.ndim or times.array.dtype.kind != dtype.kind:
            what = "a date" if dtype.kind == "M" else "a duration"
            raise TypeError(f"fill_value must be {what} or NaT for {op!r}, not {fill!r}")
        common_zone([self.zone, times.zone])
        try:
            return in_unit(times.array, dtype)
        except (OverflowError, ValueError) as error:
            raise type(error)(f"fill_value {error}, the dtype of {op!r}") from None


def is_missing(fill: Any) -> bool:
    return is_null(fill) or (np.ndim(fill) == 0 and bool(fill != fill))


def nearest_ticks(estimates: Array) -> Array:
    """Floats as int64, with 0 for NaN. The limit is the largest float that fits."""
    limit = math.nextafter(2.0**63, 0)
    return np.rint(np.clip(np.nan_to_num(estimates), -limit, limit)).astype(np.int64)


def exact_mean(estimates: Array, wrapped: Array, counts: Array, dtype: DType) -> Array:
    """The true means, from float ones and the sums modulo 2^64.

    A sum less `count` estimates is small, so wrapping does not change it. As in NumPy, dates round
    down and durations towards zero.
    """
    near = nearest_ticks(estimates)
    steps, rest = np.divmod(wrapped - near * counts, np.where(counts == 0, 1, counts))
    means: Array = near + steps
    return means + ((rest != 0) & (means < 0)) if dtype.kind == "m" else means


def require_unwrapped(estimates: Array, sums: Array, dtype: DType) -> None:
    """Raise if an int64 sum is far from its float estimate, or reads as NaT. NaN excuses it."""
    errors = np.abs(estimates - sums)
    if ((errors > 2.0**62) | ((sums == NAT) & ~np.isnan(errors))).any():
        raise OverflowError(
            f"a sum of these durations does not fit in {dtype}; convert them to a coarser unit"
        )
