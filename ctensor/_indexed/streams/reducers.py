"""Which states an Aggregator keeps, so that they serve any later `result`."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from ctensor._array.calling.types import DType
from ctensor._core.reducers import EXACT_SUMMATION, reducer_of
from ctensor._indexed import ops
from ctensor._indexed.aggregation import Aggregation
from ctensor._indexed.ops import FLOAT64, WIDE, Statistic
from ctensor._indexed.streams.schema import Options, Schema
from ctensor._indexed.time_ops import TimeOps

ANY_SUMMATION = -1


class Reducers(NamedTuple):
    """The statistics that are kept, by name, and the Aggregation that folds them.

    They are the ops and "count". A product or weighted sum of integers may wrap, so it has a twin,
    "float prod" or "float sum". An unweighted sum counts its wraps instead.
    """

    held: dict[str, Statistic]
    aggregation: Aggregation
    times: DType | None

    def is_like(self, other: Reducers) -> bool:
        """Whether their states are interchangeable."""
        ours, theirs = (
            (x.aggregation.ops, x.aggregation.reducers, x.aggregation.skip_nan, x.times)
            for x in (self, other)
        )
        return ours == theirs

    def reading(self, statistics: list[Statistic]) -> Aggregation:
        """An Aggregation that takes these results from the states that are kept."""
        chosen = []
        for statistic in statistics:
            twin = self.held.get(f"float {statistic.op}") if statistic.dtype.kind in "fc" else None
            chosen.append(statistic._replace(reducer=(twin or self.held[statistic.op]).reducer))
        return self.aggregation.with_statistics(chosen)


def folded_ops(options: Options, schema: Schema) -> tuple[tuple[str, ...], int]:
    """The ops that run on the numbers or ticks, and the code of their summation."""
    if schema.times is not None:  # sums of ticks are never rounded
        time_ops = TimeOps(options.ops, schema.times, schema.zone, options.skipna)
        return time_ops.integer_ops, ANY_SUMMATION
    return options.ops, EXACT_SUMMATION if options.summation == "exact" else ANY_SUMMATION


def reducers_for(options: Options, schema: Schema, float_sum: bool = False) -> Reducers:
    """They follow the kinds of the dtypes, not their widths. `float_sum` asks for that twin."""
    ops.require_numbers(schema.values)
    kinds = ("" if x is None else x.kind for x in (schema.values, schema.weights, schema.product))
    return reducers_by_kind(
        *folded_ops(options, schema), *kinds, schema.times, options.skipna, options.ddof,
        math.prod(schema.before), math.prod(schema.after), float_sum,
    )  # fmt: skip


@functools.lru_cache(256)
def reducers_by_kind(
    names: tuple[str, ...],
    summation: int,
    value_kind: str,
    weight_kind: str,
    product_kind: str,
    times: DType | None,
    skipna: bool,
    ddof: float,
    outer: int,
    row: int,
    float_sum: bool,
) -> Reducers:
    values, weights, product = WIDE[value_kind], WIDE.get(weight_kind), WIDE.get(product_kind)

    def read(names: tuple[str, ...], weights: DType | None, dtype: DType | None) -> list[Statistic]:
        # A `min_count` of 2 makes them count the values, which any `result` may need.
        return ops.read_statistics(names, values, weights, product, dtype, None, 2, None, summation)

    held = dict(zip(names, read(names, weights, None), strict=True))
    (count,) = read(("count",), None, None)
    fastest = Aggregation(list(held.values()), values, skipna, ddof).for_rows(outer, row, True)
    held = dict(zip(held, fastest.statistics, strict=True)) | {"count": count}

    if "prod" in held and held["prod"].dtype.kind in "iu":
        (held["float prod"],) = read(("prod",), None, FLOAT64)
    if "sum" in held and held["sum"].dtype.kind in "iu":
        if weights is None:
            held["sum"] = in_a_mean(held["sum"])
        if weights is not None or float_sum:
            held["float sum"] = in_a_mean(*read(("sum",), weights, FLOAT64))
    elif "sum" in held and weights is None and row == 1 and outer < 4:  # not for rows or series
        held["sum"] = in_a_mean(held["sum"])

    aggregation = fastest.with_statistics(ops.with_scaled_products(list(held.values())))
    return Reducers(dict(zip(held, aggregation.statistics, strict=True)), aggregation, times)


def in_a_mean(total: Statistic) -> Statistic:
    """A plain sum, in the state of a mean. That has its count and any wraps, and can be shared."""
    reducer = total.reducer
    if reducer.name != "sum":
        return total
    name = "mean" if reducer.dtype.kind in "fc" else "integer mean"
    return total._replace(reducer=reducer_of(name, reducer.dtype, weighted=reducer.weighted))
