"""An Aggregator's results, which are read from its totals and leave those as they are."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._array import foreign, nulls
from ctensor._array.calling.types import Array
from ctensor._array.convert import as_tensor
from ctensor._array.tensor import host
from ctensor._array.times import finest
from ctensor._core.device import CPU
from ctensor._core.overflow import report_overflow
from ctensor._indexed.bounds import require_room
from ctensor._indexed.foreign_operands import KEEP_THE_UNIT, may_give_nan
from ctensor._indexed.ops import FLOAT64, one_per_op, read_statistics
from ctensor._indexed.states import States, empty_states
from ctensor._indexed.streams.promotion import converted
from ctensor._indexed.streams.reducers import folded_ops, reducers_for
from ctensor._indexed.streams.schema import UNIT, Options, Schema
from ctensor._indexed.streams.totals import Totals
from ctensor._indexed.time_ops import TimeOps

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


def results_of(
    options: Options, totals: Totals, fill_value: Any, dtype: Any, min_count: int
) -> list[Any]:
    """One for each op."""
    schema, ops = totals.schema, options.ops
    if schema.times is not None:
        dtypes = TimeOps(ops, schema.times, schema.zone, options.skipna).dtypes(dtype)
        # A finer unit for the result must also be that of the arithmetic.
        unit = functools.reduce(finest, [x for x in dtypes if x.kind in "mM"], schema.times)
        time_ops = TimeOps(ops, unit, schema.zone, options.skipna)
        ticks = finalized(options, totals, schema._replace(times=unit), None, None, 0)
        found = dict(zip(time_ops.integer_ops, ticks, strict=True))
        return time_ops.results(found, fill_value, dtypes, min_count)

    fills = one_per_op(fill_value, ops, "fill_value")
    for op, unit in zip(ops, map(foreign.unit_of, fills), strict=True):
        if unit is not None and op in KEEP_THE_UNIT:
            schema.require_mark(UNIT, str(unit))
    as_floats = []
    if schema.nulls and schema.values.kind in "biu":  # as in `exact_beside_nulls`
        asked = one_per_op(dtype, ops, "dtype")
        as_floats = [
            op
            for op, fill, kind in zip(ops, fills, asked, strict=True)
            if kind is None and may_give_nan(op, fill, min_count)
        ]
        if as_floats:
            dtype = [FLOAT64 if op in as_floats else asked[k] for k, op in enumerate(ops)]
    results = finalized(options, totals, schema, fill_value, dtype, min_count)
    for op in as_floats:
        if op != "prod" and (np.abs(host(results[ops.index(op)])) >= nulls.EXACT_INTEGERS).any():
            raise ValueError(
                f"nulls make the {op} of these integers float64, which may round it; pass "
                f"dtype={schema.values}"
            )
    return results


def finalized(
    options: Options, totals: Totals, schema: Schema, fill_value: Any, dtype: Any, min_count: int
) -> list[Tensor]:
    """The results of the `folded_ops`."""
    ops, summation = folded_ops(options, schema)
    statistics = read_statistics(
        ops, schema.values, schema.weights, schema.product, dtype, fill_value, min_count, None,
        summation,
    )  # fmt: skip
    float_sum = any(each.op == "sum" and each.dtype.kind in "fc" for each in statistics)
    reducers = reducers_for(options, schema, float_sum)
    aggregation = reducers.reading(statistics)
    shape = (*schema.before, *options.size, *schema.after)
    cell_bytes = sum(kind.itemsize for kind in aggregation.dtypes)
    require_room(min(math.prod(shape) * cell_bytes, 1e300), options.size, False, CPU)

    bins, states = None, totals.states
    if not (totals.is_dense and totals.reducers.is_like(reducers)):
        bins, part = totals.part()
        states = converted(part, totals.reducers, reducers)
    states = states.read_as(aggregation)
    results = states.finalize(keep=True)
    if bins is not None:
        pairs = zip(results, empty_states(aggregation, (), (1,), ()).finalize(), strict=True)
        results = [spread(host(part), bins, host(empty), states, shape) for part, empty in pairs]
    if states.overflowed:
        report_overflow(b"Aggregator.result")
    return results


def spread(
    part: Array, bins: Array, empty: Array, states: States, shape: tuple[int, ...]
) -> Tensor:
    """A result for every bin, from those of some bins and that of an empty cell."""
    whole = np.zeros(shape, part.dtype)
    if any(empty.tobytes()):  # otherwise its pages stay free
        whole[...] = empty[0]
    if part.size:
        by_bin = whole.reshape(states.outer, -1, states.row)
        by_bin[:, bins] = part.reshape(states.outer, len(bins), states.row)
    return as_tensor(whole)
