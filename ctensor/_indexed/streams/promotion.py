"""Carries an Aggregator's states over to a wider dtype, to weights, or to a finer unit of time."""

from __future__ import annotations

import numpy as np

from ctensor._array.calling.types import Array, DType
from ctensor._array.nulls import EXACT_INTEGERS
from ctensor._array.times import NAT, in_unit
from ctensor._indexed.ops import FLOAT64, INT64
from ctensor._indexed.states import States, empty_states
from ctensor._indexed.streams.fields import Fields, field_dtypes, part_of, read_fields
from ctensor._indexed.streams.reducers import Reducers


def converted(part: States, old: Reducers, new: Reducers) -> States:
    """A private part, as the `new` reducers would have it."""
    if old.is_like(new):
        return part
    if not part.bins:  # it had no say in the new dtypes
        return empty_states(new.aggregation, part.before, (0,), part.after)
    fields = read_fields(old, part)
    if old.times is not None and new.times is not None:
        fields = in_finer_unit(fields, old.times, new.times)
    else:
        fields = {key: widened(fields, key, each) for key, each in field_dtypes(new).items()}
    return part_of(new, fields, len(part.before))


def widened(fields: Fields, key: str, dtypes: dict[str, DType]) -> dict[str, Array]:
    """The fields of one statistic, with these names and dtypes."""
    op, counts = key.removeprefix("float "), fields["count"]["count"]
    given = dict(fields[op])
    if any(dtype.kind in "fc" for dtype in dtypes.values()):
        given |= fields.get(f"float {op}", {})
        if "wraps" in given:
            terms = given["real terms"] = terms_of(given["sum"], given["wraps"])
            given["sum"] = terms[..., 2] + terms[..., 0] + terms[..., 1]
        if key == op and "sum" in dtypes and fields[op]["sum"].dtype.kind in "iu":
            # A sum of smaller integers than these may round, as it would have among floats.
            are_large = np.abs(given["sum"]) / EXACT_INTEGERS >= counts
            require_unrounded(fields[op]["sum"][are_large], dtypes["sum"], op)
        if "origin" in given and "origin" not in dtypes:
            require_unrounded(given["origin"], dtypes["mean"], op)
            given["mean"] = given["mean"] + given["origin"]
        if "value" in given:
            require_unrounded(given["value"], dtypes["value"], op)
    elif "wraps" in dtypes and dtypes["sum"].kind != given["sum"].dtype.kind:
        given["wraps"] = given["wraps"] + (given["sum"] >= 2**63)  # unsigned has turned signed
    no_digits = np.empty((0, 3), INT64)
    lacking = {"weight": counts, "weight terms": counts[..., None]}
    lacking |= {"imag terms": np.broadcast_to(0.0, (*counts.shape, 1))}
    lacking |= {f"{name} digits": no_digits for name in ("real", "imag", "weight")}
    return {name: (lacking | given)[name].astype(dtypes[name], copy=False) for name in dtypes}


def terms_of(sums: Array, wraps: Array) -> Array:
    """Three doubles, along a last axis, that add up to `sums + wraps * 2**64` exactly."""
    return np.stack([(sums >> 32) * 2.0**32, (sums % 2**32) * 1.0, wraps * 2.0**64], -1)


def require_unrounded(numbers: Array, dtype: DType, what: str) -> None:
    """Raise if they are integers that would change as `dtype`, which is 64-bit and inexact."""
    if numbers.dtype.kind not in "iu" or numbers.itemsize < 8:
        return
    large = numbers[(numbers > EXACT_INTEGERS) | (numbers < -EXACT_INTEGERS)]
    with np.errstate(invalid="ignore"):
        floats = large.astype(FLOAT64)
        is_rounded = (floats.astype(large.dtype) != large) | (floats >= np.iinfo(large.dtype).max)
    if is_rounded.any():
        raise ValueError(
            f"these batches must be combined as {dtype}, which would round {large[is_rounded][0]} "
            f"({what}); give them all one dtype with astype()"
        )


def in_finer_unit(fields: Fields, old: DType, new: DType) -> Fields:
    """The fields of the ticks of `old`, for those of `new`. Raises if some result would not fit."""
    old_unit, new_unit = np.datetime_data(old)[0], np.datetime_data(new)[0]
    if old_unit == "generic":  # such ticks take on any unit
        return fields

    def converted_ticks(ticks: Array) -> Array:
        return in_unit(ticks.view(old), new).view(INT64)

    fields = {
        key: given | {"value": converted_ticks(given["value"])} if "value" in given else given
        for key, given in fields.items()
    }
    if "mean" not in fields:  # which a sum brings along, and the other way round
        return fields
    if old_unit in ("Y", "M") and new_unit not in ("Y", "M"):
        raise TypeError(
            f"a mean of {old} cannot be given as {new}, since months and years vary in length; "
            "convert every batch with astype()"
        )
    sums, wraps = (fields["mean"][name].astype(object) for name in ("sum", "wraps"))
    totals = (sums + wraps * 2**64) * converted_ticks(np.ones(1, INT64)).item()
    if "min" in fields:
        totals[fields["min"]["value"] == NAT] = 0  # their results are NaT
    if (abs(totals) > fields["count"]["count"].astype(object) * (2**63 - 1)).any():
        raise OverflowError(f"the earlier values, of {old}, do not fit in {new}")
    wraps = (totals + 2**63) >> 64
    scaled = {"sum": (totals - wraps * 2**64).astype(INT64), "wraps": wraps.astype(INT64)}
    return fields | {"sum": scaled, "mean": scaled}
