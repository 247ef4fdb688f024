"""What an Aggregator's options and batches have settled, and later batches must agree with."""

from __future__ import annotations

import datetime
import hashlib
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ctensor._array import foreign
from ctensor._array.calling.types import Array, DType
from ctensor._array.convert import same_labels
from ctensor._array.times import common_zone, finest
from ctensor._indexed.grid.bins import Bins
from ctensor._indexed.ops import FLOAT64
from ctensor._indexed.plan import Plan
from ctensor._indexed.request import Request

# The names of the marks are stored, so they must never change.
UNIT, EDGES = "unit of the values", "edges of the bins"
ZONE_NAME = re.compile(r"(?!dateutil/)[\w+-][\w+:/-]{,63}")


class Options(NamedTuple):
    """The arguments of `Aggregator`, as they are stored."""

    size: tuple[int, ...]
    op: str | tuple[str, ...]
    mode: tuple[str, ...] | None  # None leaves it to a Plan or Bins
    skipna: bool
    ddof: float
    summation: str

    @property
    def ops(self) -> tuple[str, ...]:
        return (self.op,) if isinstance(self.op, str) else self.op


class Schema(NamedTuple):
    """What the batches so far have in common. Its dtypes are those of their concatenation."""

    before: tuple[int, ...] = ()  # the kept axes, on either side of the bins
    after: tuple[int, ...] = ()
    values: DType = FLOAT64
    weights: DType | None = None
    product: DType | None = None  # of a value and its weight
    nulls: bool = False  # some were skipped among integers, which makes floats of some results
    times: DType | None = None  # the values are the ticks of such dates or durations
    zone: str | None = None
    marks: Mapping[str, str] = {}  # units, and digests of labels and edges: batches must agree

    @property
    def terms(self) -> DType:
        """The dtype of what a sum adds up."""
        return self.values if self.product is None else self.product

    def joined(self, later: Schema) -> Schema:
        """That of these batches and later ones. Raises unless they can be concatenated."""
        if self == later and (self.weights is None) == (later.weights is None):  # float64 == None
            return self
        self.require_shape(later)
        ours, theirs = (each.values if each.times is None else each.times for each in (self, later))
        if ours.kind != theirs.kind and {ours.kind, theirs.kind} & {"m", "M"}:
            raise TypeError(f"cannot add values of {theirs} to totals of {ours}")
        for name, mark in later.marks.items():
            self.require_mark(name, mark)
        weights = [each.weights for each in (self, later) if each.weights is not None]
        return self._replace(
            values=np.promote_types(self.values, later.values),
            weights=np.result_type(*weights) if weights else None,
            product=np.promote_types(self.terms, later.terms) if weights else None,
            nulls=self.nulls or later.nulls,
            times=None if self.times is None else finest(ours, theirs),
            zone=zone_name(common_zone([self.zone, later.zone])),
            marks={**self.marks, **later.marks},
        )

    def require_shape(self, later: Schema) -> None:
        if (later.before, later.after) != (self.before, self.after):
            ours, theirs = (", ".join(map(str, (*x.before, "n", *x.after))) for x in (self, later))
            raise ValueError(
                f"the first update fixed the shape of the values at ({ours}), with the index along "
                f"n, but these have ({theirs})"
            )

    def require_mark(self, name: str, mark: str) -> None:
        if self.marks.get(name, mark) == mark:
            return
        if name.startswith("unit"):
            raise foreign.units_error(self.marks[name], mark)
        hint = "; give Bins their edges, or a range and coordinates of one dtype" * (name == EDGES)
        raise ValueError(f"the {name} must be the same in every batch{hint}")


def zone_name(zone: Any) -> str | None:
    """A name that can be stored. A zone that has none, and no fixed offset, becomes UTC."""
    if zone is None:
        return None
    name = str(zone).removesuffix("')").rpartition("zoneinfo/")[2]  # dateutil's show their file
    if ZONE_NAME.fullmatch(name):
        return name
    offset = zone.utcoffset(None) if isinstance(zone, datetime.tzinfo) else None
    return str(datetime.timezone(offset or datetime.timedelta()))


def marks_of(request: Request, index: Any, values: Any, weights: Any) -> dict[str, str]:
    """What gives the bins, the kept axes and the numbers of a batch their meaning."""
    units = {UNIT: foreign.unit_of(values), "unit of the weights": foreign.unit_of(weights)}
    marks = {name: str(unit) for name, unit in units.items() if unit is not None}
    if isinstance(index, Bins):
        marks[EDGES] = digest(*index.edges)
    elif isinstance(index, Plan) and index.keys is not None:
        marks["keys of the bins"] = digest(index.keys)
    ndim, labels = request.values.ndim, same_labels(values)
    for axis, (dimension, coordinates) in enumerate(labels, ndim - len(labels)):
        if not request.axis <= axis < ndim - len(request.after):
            kept = axis if axis < request.axis else axis - ndim
            if dimension is not None:
                marks[f"dimension of axis {kept}"] = str(dimension)
            if coordinates is not None:
                marks[f"labels along axis {kept}"] = digest(coordinates)
    return marks


def digest(*arrays: Any) -> str:
    """The same for equal numbers or dates in any dtype. docs/files.md defines it, for ever."""
    hashed = hashlib.sha256()
    for array in map(np.asarray, arrays):
        if array.dtype.kind == "f" or (array.dtype.kind in "biu" and is_small(array)):
            floats = array + np.float64(0)  # which has no -0.0
            data = np.where(np.isnan(floats), np.nan, floats).astype("<f8").tobytes()
        elif array.dtype.kind == "M":
            data = "\0".join(np.datetime_as_string(array.ravel(), "auto")).encode()
        else:
            data = "\0".join(map(str, array.flat)).encode(errors="backslashreplace")
        hashed.update(b"%d:" % len(data) + data)
    return hashed.hexdigest()


def is_small(integers: Array) -> bool:
    return bool((np.abs(integers, dtype=np.float64) < 2**53).all())
