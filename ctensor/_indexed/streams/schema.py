"""What an Aggregator's options and batches have settled, and which reducers follow from that."""

from __future__ import annotations

import datetime
import functools
import hashlib
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ctensor._array import foreign
from ctensor._array.calling.types import DType
from ctensor._array.convert import same_labels
from ctensor._array.times import common_zone
from ctensor._core.reducers import reducer_of
from ctensor._indexed import ops
from ctensor._indexed.grid.bins import Bins
from ctensor._indexed.ops import FLOAT64, Statistic
from ctensor._indexed.plan import Plan
from ctensor._indexed.request import Request
from ctensor._indexed.states import Aggregation
from ctensor._indexed.streams.totals import statistics_of, with_statistics

UNIT = "unit of the values"
ZONE_NAME = re.compile(r"(?!dateutil/)[\w+-][\w+:/-]{,63}")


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

    def joined(self, later: Schema, keeps_dtypes: bool = False) -> Schema:
        """That of these batches and later ones. Raises unless they can be concatenated."""
        if (later.weights is None, later.times is None, later) == (
            self.weights is None, self.times is None, self
        ):  # fmt: skip
            return self
        if (later.before, later.after) != (self.before, self.after):
            ours, theirs = (", ".join(map(str, (*x.before, "n", *x.after))) for x in (self, later))
            raise ValueError(
                f"the first update fixed the shape of the values at ({ours}), with the index along "
                f"n, but these have ({theirs})"
            )
        if keeps_dtypes:
            return self
        if str(later.times) != str(self.times):
            ours, theirs = (str(x.values if x.times is None else x.times) for x in (self, later))
            raise TypeError(f"cannot add values of {theirs} to totals of {ours}")
        for name, mark in later.marks.items():
            self.require_mark(name, mark)
        weights = [each.weights for each in (self, later) if each.weights is not None]
        products = [each.values if each.product is None else each.product for each in (self, later)]
        return self._replace(
            values=np.promote_types(self.values, later.values),
            weights=np.result_type(*weights) if weights else None,
            product=np.result_type(*products) if weights else None,
            nulls=self.nulls or later.nulls,
            zone=zone_name(common_zone([self.zone, later.zone])),
            marks={**later.marks, **self.marks},
        )

    def require_mark(self, name: str, mark: str) -> None:
        if self.marks.get(name, mark) == mark:
            return
        if name.startswith("unit"):
            raise foreign.units_error(self.marks[name], mark)
        raise ValueError(f"the {name} must be the same in every batch, but they have changed")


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
        marks["edges of the bins"] = digest(*index.edges)
    elif isinstance(index, Plan) and index.keys is not None:
        marks["keys of the bins"] = digest(index.keys)
    ndim, labels = request.values.ndim, same_labels(values)
    for axis, (dimension, coordinates) in enumerate(labels, ndim - len(labels)):
        if not request.axis <= axis < ndim - len(request.after):
            kept = axis if axis < request.axis else axis - ndim
            if dimension is not None:
                marks[f"dimensions (at axis {kept})"] = str(dimension)
            if coordinates is not None:
                marks[f"labels along axis {kept}"] = digest(coordinates)
    return marks


def digest(*arrays: Any) -> str:
    """The same for equal elements in any dtype. Digests are stored, so this must never change."""
    hashed = hashlib.sha256()
    for array in map(np.asarray, arrays):
        if array.dtype.kind == "f" or (array.dtype.kind in "biu" and is_small(array)):
            data = (array + np.float64(0)).astype("<f8").tobytes()
        elif array.dtype.kind == "M":
            data = "\0".join(np.datetime_as_string(array.ravel(), "auto")).encode()
        else:
            data = "\0".join(map(str, array.flat)).encode(errors="backslashreplace")
        hashed.update(b"%d:" % len(data) + data)
    return hashed.hexdigest()


def is_small(integers: np.ndarray) -> bool:
    return bool((np.abs(integers, dtype=np.float64) < 2**53).all())


class Reducers(NamedTuple):
    """The statistics that are kept, by name, and the Aggregation that folds them.

    They serve any later `result`. So they include "count", and beside a sum or product of integers,
    which may wrap, a "float sum" or "float prod".
    """

    held: dict[str, Statistic]
    aggregation: Aggregation

    def reading(self, statistics: list[Statistic]) -> Aggregation:
        """An Aggregation that takes these results from the states that are kept."""
        chosen = []
        for statistic in statistics:
            twin = self.held.get(f"float {statistic.op}") if statistic.dtype.kind in "fc" else None
            chosen.append(statistic._replace(reducer=(twin or self.held[statistic.op]).reducer))
        return with_statistics(self.aggregation, chosen)


@functools.lru_cache(256, typed=True)
def reducers_for(
    names: tuple[str, ...],
    values: DType,
    weights: DType | None,
    product: DType | None,
    skipna: bool,
    ddof: float,
    summation: int,
    outer: int,
    row: int,
) -> Reducers:
    def read(names: tuple[str, ...], dtype: DType | None) -> list[Statistic]:
        # A `min_count` of 2 makes them count the values, which any `result` may need.
        weighted = weights if dtype is None or names == ("sum",) else None
        return ops.read_statistics(
            names, values, weighted, product, dtype, None, 2, None, summation
        )

    def with_count(statistic: Statistic, always: bool) -> Statistic:
        """One state for a sum and its count, as a mean has, saves a table."""
        reducer = statistic.reducer
        if (statistic.op, reducer.name) != ("sum", "sum") or not (always or is_single):
            return statistic
        name = "mean" if reducer.dtype.kind in "fc" else "integer mean"
        return statistic._replace(reducer=reducer_of(name, reducer.dtype, -1, reducer.weighted))

    names = tuple(dict.fromkeys((*names, "count")))
    plain = read(names, None)
    fastest = Aggregation(plain, values, skipna, ddof).for_rows(outer, row, True)
    is_single = row == 1 and outer < 4 and weights is None
    held = dict(zip(names, statistics_of(fastest), strict=True))
    for name in filter(held.__contains__, ("sum", "prod")):
        is_integer = held[name].dtype.kind in "iu"
        held[name] = with_count(held[name], is_integer and weights is None)
        if is_integer:
            held[f"float {name}"] = with_count(read((name,), FLOAT64)[0], True)
    held["count"] = plain[names.index("count")]  # which may now share the state of a sum
    statistics = ops.with_shared_count(ops.with_scaled_products(list(held.values())))
    return Reducers(dict(zip(held, statistics, strict=True)), with_statistics(fastest, statistics))
