"""Checks an Aggregator's stored form, which docs/files.md describes. It may come from any file."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ctensor._array.calling.types import Array, DType
from ctensor._array.tensor import TensorBase
from ctensor._indexed.bounds import on_host
from ctensor._indexed.ops import FLOAT64, INT64, WIDE
from ctensor._indexed.streams.exact_fields import read_sums
from ctensor._indexed.streams.fields import Fields, dtypes_of
from ctensor._indexed.streams.schema import ZONE_NAME, Reducers, Schema
from ctensor._indexed.streams.totals import MOST_UPDATES

TAG = "__ctensor_aggregator__"
VERSION = 1
NONE = type(None)
OPTIONS = {
    "size": (tuple,), "op": (str, tuple), "mode": (NONE, str, tuple), "skipna": (bool,),
    "ddof": (float,), "summation": (str,),
}  # fmt: skip
TOTALS = {"batches": (NONE, dict), "updates": (int,), "bins": (object,), "states": (dict,)}
BATCHES = {
    "before": (tuple,), "after": (tuple,), "values": (str,), "weights": (NONE, str),
    "product": (NONE, str), "nulls": (bool,), "times": (NONE, str), "zone": (NONE, str),
    "marks": (dict,),
}  # fmt: skip
DTYPE_ENTRIES = ("values", "weights", "product", "times")


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(f"cannot restore an Aggregator: {problem}")


def require_entries(given: Any, kinds: dict[str, Any], what: str) -> None:
    names = ", ".join(kinds)
    require(isinstance(given, dict) and given.keys() == kinds.keys(), f"{what} must hold {names}")
    for name, kind in kinds.items():
        value = given[name]
        is_flat = not isinstance(value, tuple) or (
            len(value) <= 64 and all(type(item) in (int, str) for item in value)
        )
        require(
            isinstance(value, kind) and is_flat, f"{name} cannot be this {type(value).__name__}"
        )


def read_options(state: Any) -> dict[str, Any]:
    version = state.get(TAG) if isinstance(state, dict) else None
    require(type(version) is int and 0 < version < 2**31, "it has no version")
    require(version == VERSION, f"its form has version {version}; a newer ctensor can read it")
    require_entries(state, {TAG: int, **OPTIONS, **TOTALS}, "its form")
    require(0 <= state["updates"] <= MOST_UPDATES, "its number of updates is impossible")
    are_extents = all(type(extent) is int for extent in state["size"])
    require(are_extents and math.prod(state["size"]) < 2**62, "its size is impossible")
    return {name: state[name] for name in OPTIONS if state[name] is not None}


def describe(schema: Schema) -> dict[str, Any]:
    entries = schema._asdict()
    names = {name: str(entries[name]) for name in DTYPE_ENTRIES if entries[name] is not None}
    return entries | names | {"marks": dict(schema.marks)}


def read_schema(batches: Any) -> Schema:
    require_entries(batches, BATCHES, "batches")
    kept, marks = (*batches["before"], *batches["after"]), dict(batches["marks"])
    require(all(type(n) is int and 0 <= n < 2**63 for n in kept), "a kept axis has no extent")
    require(all(type(text) is str for pair in marks.items() for text in pair), "a mark is no text")
    dtypes = {name: read_dtype(name, batches[name]) for name in DTYPE_ENTRIES}
    schema = Schema(**batches | dtypes | {"marks": marks})
    require((schema.weights is None) == (schema.product is None), "weights need a product")
    require(schema.zone is None or ZONE_NAME.fullmatch(schema.zone), "the zone has no valid name")
    are_ticks = schema.values == INT64 and schema.weights is None
    require(schema.times is None or are_ticks, "dates must be held as int64, without weights")
    return schema


def read_dtype(what: str, name: str | None) -> DType | None:
    if name is None:
        return None
    is_plain = len(name) < 40 and name.replace("[", "").replace("]", "").isalnum()
    try:
        dtype = np.dtype(name if is_plain else "V")
    except TypeError:
        dtype = np.dtype("V")
    kinds = "mM" if what == "times" else WIDE
    require(dtype.kind in kinds and str(dtype) == name, f"{what} cannot be {name[:40]!r}")
    return dtype


def read_array(given: Any, dtype: DType, shape: tuple[int, ...], what: str) -> Array:
    """A `shape` that starts with -1 allows any length."""
    require(isinstance(given, TensorBase) or type(given) is np.ndarray, f"{what} is not an array")
    fits = given.ndim == len(shape) and shape in (given.shape, (-1, *given.shape[1:]))
    require(fits and given.dtype.name == dtype.name, f"{what} has the wrong shape or dtype")
    return np.asarray(on_host(given) if isinstance(given, TensorBase) else given, dtype)


def read_sum(given: Any, shape: tuple[int, ...], name: str, key: str) -> Array:
    """A field of an exact sum, whose terms have `shape`. States check digits as they take them."""
    what = f"the array of {name} of {key}"
    if name.endswith("digits"):
        return read_array(given, INT64, (-1, 3), what)
    terms = read_array(given, FLOAT64, shape, what)
    require(np.isfinite(terms[..., 1:]).all(), f"{what} is impossible")
    may_be_negative = name != "weight terms" or key == "mean"
    require(may_be_negative or not (terms[..., 0] < 0).any(), f"{what} is negative")
    return terms


def read_states(state: dict[str, Any], schema: Schema, reducers: Reducers) -> tuple[Array, Fields]:
    """The occupied bins, and their fields."""
    bins = np.array(read_array(state["bins"], INT64, (-1,), "bins"))
    in_bounds = not len(bins) or 0 <= bins[0] <= int(bins[-1]) < math.prod(state["size"])
    require(in_bounds and (bins[1:] > bins[:-1]).all(), "the bins must ascend within the size")
    shape, dtypes = (*schema.before, len(bins), *schema.after), dtypes_of(reducers)
    require_entries(state["states"], dict.fromkeys(dtypes, dict), "states")
    limits = {"count": state["updates"], "position": state["updates"] - 1, "seen": 3}
    fields: Fields = {key: {} for key in dtypes}
    sums = read_sums(reducers.held, reducers.aggregation.empty((), (0,), ()))
    for key, given in state["states"].items():
        require_entries(
            given, dict.fromkeys(sums[key] or dtypes[key], object), f"the states of {key}"
        )
        for name, like in sums[key].items():
            fields[key][name] = read_sum(given[name], (*shape, like.shape[1]), name, key)
        for name, dtype in dtypes[key].items():
            what = f"the {name} of {key}"
            array = fields[key][name] = read_array(given[name], dtype, shape, what)
            if name in limits:
                require(((array >= 0) & (array <= limits[name])).all(), f"{what} is impossible")
            elif name == "weight" and key != "mean":
                require(not (array < 0).any(), f"{what} is negative")
    return bins, fields
