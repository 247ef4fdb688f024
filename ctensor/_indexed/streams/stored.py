"""An Aggregator's stored form, which docs/files.md describes. It may come from any file."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ctensor._array.calling.types import Array, DType
from ctensor._array.tensor import TensorBase
from ctensor._indexed.bounds import on_host
from ctensor._indexed.ops import INT64, WIDE
from ctensor._indexed.streams.fields import Fields, field_dtypes, part_of, read_fields
from ctensor._indexed.streams.reducers import reducers_for
from ctensor._indexed.streams.schema import ZONE_NAME, Options, Schema
from ctensor._indexed.streams.totals import MOST_UPDATES, Totals

TAG = "__ctensor_aggregator__"
VERSION = 1
# The types that each entry may have.
FORM = {
    TAG: int, "size": tuple, "op": str | tuple, "mode": tuple | None, "skipna": bool, "ddof": float,
    "summation": str, "updates": int, "batches": dict | None, "bins": object, "states": dict,
}  # fmt: skip
BATCHES = {
    "before": tuple, "after": tuple, "values": str, "weights": str | None, "product": str | None,
    "nulls": bool, "times": str | None, "zone": str | None, "marks": dict,
}  # fmt: skip
DTYPE_ENTRIES = ("values", "weights", "product", "times")


def form_of(options: Options, totals: Totals | None) -> dict[str, Any]:
    form = {TAG: VERSION, **options._asdict()}
    if totals is None:
        return form | {"updates": 0, "batches": None, "bins": None, "states": {}}
    batches = totals.schema._asdict() | {"marks": dict(totals.schema.marks)}
    batches |= {name: str(batches[name]) for name in DTYPE_ENTRIES if batches[name] is not None}
    bins, part = totals.part()
    fields = read_fields(totals.reducers, part)
    return form | {"updates": totals.updates, "batches": batches, "bins": bins, "states": fields}


def read_options(form: Any) -> dict[str, Any]:
    """The arguments of `Aggregator`, which checks them further."""
    version = form.get(TAG) if isinstance(form, dict) else None
    require(type(version) is int and 0 < version < 2**31, "it has no version")
    require(version == VERSION, f"its form has version {version}; a newer ctensor can read it")
    require_entries(form, FORM, "its form")
    are_extents = all(type(extent) is int for extent in form["size"])
    require(are_extents and math.prod(form["size"]) < 2**62, "its size is impossible")
    return {name: form[name] for name in Options._fields if form[name] is not None}


def read_totals(form: dict[str, Any], options: Options) -> Totals | None:
    """From a form that `read_options` has passed."""
    updates = form["updates"]
    require(0 <= updates <= MOST_UPDATES, "its number of updates is impossible")
    if form["batches"] is None:
        require(not updates and form["bins"] is None and not form["states"], "it lacks its batches")
        return None
    schema = read_schema(form["batches"])
    reducers = reducers_for(options, schema)

    bins = np.array(read_array(form["bins"], INT64, (-1,), "bins"))
    in_bounds = not len(bins) or 0 <= bins[0] <= int(bins[-1]) < math.prod(options.size)
    require(in_bounds and (bins[1:] > bins[:-1]).all(), "the bins must ascend within the size")
    require(len(bins) <= updates, "it has more occupied bins than updates")

    shape, dtypes = (*schema.before, len(bins), *schema.after), field_dtypes(reducers)
    require_entries(form["states"], dict.fromkeys(dtypes, dict), "states")
    fields: Fields = {key: {} for key in dtypes}
    for key, given in form["states"].items():
        require_entries(given, dict.fromkeys(dtypes[key], object), f"the states of {key}")
        for name, dtype in dtypes[key].items():
            what = f"the {name} of {key}"
            own_shape = {"terms": (*shape, -1), "digits": (-1, 3)}.get(name.split()[-1], shape)
            fields[key][name] = read_array(given[name], dtype, own_shape, what)
            require(is_possible(fields[key][name], name, key, updates), f"{what} is impossible")
    totals = Totals(reducers, schema, options.size)
    totals.merge(bins, part_of(reducers, fields, len(schema.before)), updates, schema)
    return totals


def is_possible(field: Array, name: str, key: str, updates: int) -> bool:
    """Whether some updates could have given it. Digits are checked by the States that take them."""
    if name.endswith("terms"):
        if not np.isfinite(field[..., 1:]).all():
            return False
        field, name = field[..., :1], name.removesuffix(" terms")
    if name in ("weight", "spread") and key != "mean":
        return not (field < 0).any()
    highest = {"count": updates, "wraps": updates, "position": updates - 1, "seen": 3}.get(name)
    lowest = -updates if name == "wraps" else 0
    return highest is None or bool(((field >= lowest) & (field <= highest)).all())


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
    """An extent of -1 in `shape` allows any."""
    require(isinstance(given, TensorBase) or type(given) is np.ndarray, f"{what} is not an array")
    fits = given.ndim == len(shape) and all(n in (-1, given.shape[k]) for k, n in enumerate(shape))
    require(fits and given.dtype.name == dtype.name, f"{what} has the wrong shape or dtype")
    return np.asarray(on_host(given) if isinstance(given, TensorBase) else given, dtype)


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


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(f"cannot restore an Aggregator: {problem}")
