"""`aggregate` over data that arrives in batches."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, overload

import numpy as np

from ctensor._array import foreign, nulls
from ctensor._array.calling.types import Array, ArrayLike, Axis, DTypeLike, Scalar, ShapeLike
from ctensor._array.convert import as_tensor, is_plain
from ctensor._array.tensor import host
from ctensor._array.times import read_times
from ctensor._core.device import CPU
from ctensor._core.overflow import report_overflow
from ctensor._core.storage import backend_for
from ctensor._indexed.bounds import require_room
from ctensor._indexed.foreign_operands import KEEP_THE_UNIT, exact_beside_nulls, may_give_nan
from ctensor._indexed.grid.edges import OWN_SEARCH
from ctensor._indexed.indexer import modes_of, read_sizes
from ctensor._indexed.ops import (
    FLOAT64,
    INT64,
    ORDERED_OPS,
    one_per_op,
    read_ddof,
    read_ops,
    read_statistics,
)
from ctensor._indexed.request import Request, parse
from ctensor._indexed.states import Aggregation, States
from ctensor._indexed.streams import stored
from ctensor._indexed.streams.fields import Fields, exactly, read_fields, write_fields
from ctensor._indexed.streams.schema import (
    UNIT,
    Reducers,
    Schema,
    marks_of,
    reducers_for,
    zone_name,
)
from ctensor._indexed.streams.totals import Totals, convert_values, dtypes_of, summation_of
from ctensor._indexed.time_ops import TimeOps
from ctensor._indexed.types import RAISE, AggregateOp, Aggregates, Modes, Summation, named_results

if TYPE_CHECKING:
    from ctensor._indexed.grid.bins import Bins
    from ctensor._indexed.plan import Plan
    from ctensor._tensor import Tensor

Result = TypeVar("Result")

# No sum or variance of 2^62 values and weights below this can overflow.
MODERATE = 2.0**200


class Aggregator(Generic[Result]):
    """`aggregate` over data that arrives in batches, into `size` bins.

    The options are `aggregate`'s, and `op` is any but median, quantile and nunique. An update costs
    its batch, however large the table, and one that raises leaves the totals as they were. Threads
    may share an Aggregator. It can be copied, pickled, and saved with `save`.
    """

    __slots__ = ("__weakref__", "_ddof", "_is_extreme", "_lock", "_mode", "_op", "_ops", "_sizes",
                 "_skipna", "_summation", "_summation_code", "_totals")  # fmt: skip
    __module__ = "ctensor"

    # fmt: off
    @overload
    def __init__(self: Aggregator[Tensor], size: ShapeLike, op: AggregateOp = "sum", *,
                 mode: Modes = ..., skipna: bool = False, ddof: float = 0,
                 summation: Summation = "reproducible") -> None: ...
    @overload
    def __init__(self: Aggregator[Aggregates], size: ShapeLike, op: Sequence[AggregateOp], *,
                 mode: Modes = ..., skipna: bool = False, ddof: float = 0,
                 summation: Summation = "reproducible") -> None: ...
    # fmt: on
    def __init__(
        self,
        size: ShapeLike,
        op: AggregateOp | Sequence[AggregateOp] = "sum",
        *,
        mode: Modes = RAISE,
        skipna: bool = False,
        ddof: float = 0,
        summation: Summation = "reproducible",
    ) -> None:
        self._ops = read_ops(op)
        for name in filter(ORDERED_OPS.__contains__, self._ops):
            raise ValueError(
                f"{name} needs all of a bin's values at once, which an Aggregator does not keep; "
                "concatenate the batches and call aggregate"
            )
        self._op = str(op) if isinstance(op, str) else tuple(map(str, self._ops))
        self._sizes = read_sizes(size, len(size) if isinstance(size, tuple | list) else 1)
        if not self._sizes:
            raise ValueError("size needs at least one axis")
        no_labels = (np.empty(0, INT64),) * len(self._sizes)
        sample = parse(no_labels, 1, size=self._sizes, mode=mode, summation=summation)
        self._mode: Any = mode if mode is RAISE else tuple(map(str, modes_of(mode, len(no_labels))))
        self._skipna, self._ddof = bool(skipna), read_ddof(ddof)
        self._summation, self._summation_code = str(summation), summation_of(sample)
        self._reducers(Schema())  # which refuses ops that the summation lacks
        self._totals: Totals | None = None
        self._is_extreme = False  # some number was not MODERATE, so any later update may overflow
        # Reentrant, so that a signal handler or a warning's handler can read the totals.
        self._lock = threading.RLock()

    def update(
        self,
        index: ArrayLike | Plan | Bins,
        values: ArrayLike = 1,
        *,
        axis: Axis = 0,
        source: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        where: ArrayLike | None = None,
    ) -> Self:
        """Add a batch, given as to `aggregate`, and return this Aggregator.

        The first batch fixes the kept axes. A later dtype promotes the results, or raises if that
        would round an integer. A batch without weights counts as having weights of 1.
        """
        with self._lock:
            data, batch = self._read_values(values)
            request = parse(
                index, data, size=self._sizes, axis=axis, source=source, weights=weights,
                where=where, mode=self._mode, summation=self._summation,
            )  # fmt: skip
            if request.device != CPU:
                raise NotImplementedError(
                    f"an Aggregator runs on the CPU, but this batch is on {request.device}; move "
                    "it with cpu()"
                )
            if batch.times is not None and weights is not None:
                raise TypeError(f"an Aggregator takes no weights for values of {batch.times}")
            marks = marks_of(request, index, data, weights)
            batch = Schema(request.before, request.after, *dtypes_of(request), *batch[5:8], marks)
            self._reducers(batch)  # which checks its dtypes and weights
            schema = self._joined(batch, math.prod(request.index_shape))
            totals = self._totals_for(schema)
            if schema.values.kind in "fc" and schema.values.kind != batch.values.kind:
                if batch.values.kind in "iu" and batch.values.itemsize == 8:
                    exactly(wanted_values(request), schema.values, "a value")
                convert_values(request, schema.values)
            may_fail = self._may_fail(request, totals.states)
            totals.add(request, schema, may_fail)
            self._totals = totals
        return self

    def merge(self, other: Aggregator[Result]) -> Self:
        """Add the updates of `other`, as if they came after ours, and return this Aggregator.

        Both must have the same options, apart from `mode`. `other` does not change.
        """
        if not isinstance(other, Aggregator):
            raise TypeError(f"cannot merge a {type(other).__name__} into an Aggregator")
        for name in "sizes", "ops", "skipna", "ddof", "summation":
            if (ours := getattr(self, f"_{name}")) != (theirs := getattr(other, f"_{name}")):
                raise ValueError(
                    f"cannot merge Aggregators that differ in {name}: {ours!r} and {theirs!r}"
                )
        # One lock at a time, so that merges in both directions cannot wait for each other.
        with other._lock:
            if other._totals is None:
                return self
            later, updates = other._totals.schema, other._totals.updates
            bins, part = other._totals.part()
            is_extreme = other._is_extreme
        with self._lock:
            schema = self._joined(later, updates)
            totals = self._totals_for(schema)
            self._is_extreme |= is_extreme
            totals.merge(bins, self._converted(part, later, schema), updates, schema)
            self._totals = totals
        return self

    def result(
        self,
        *,
        fill_value: Scalar | Sequence[Scalar | None] | None = None,
        dtype: DTypeLike | Sequence[DTypeLike | None] | None = None,
        min_count: int = 0,
    ) -> Result:
        """What `aggregate` gives for all the batches so far, with these options of its.

        It changes nothing. Before the first update, the values count as float64.
        """
        with self._lock:
            totals = self._totals or self._totals_for(Schema())
            schema = totals.schema
            if schema.times is None:
                results = self._numbers(totals, fill_value, dtype, min_count)
            else:
                time_ops = TimeOps(self._ops, schema.times, schema.zone, self._skipna)
                ticks = zip(
                    time_ops.integer_ops, self._finalize(totals, None, None, 0), strict=True
                )
                results = time_ops.results(dict(ticks), fill_value, dtype, min_count)
        found: Result = (
            results[0] if isinstance(self._op, str) else named_results(self._op, *results)
        )
        return found

    def __repr__(self) -> str:
        size = self._sizes[0] if len(self._sizes) == 1 else self._sizes
        modes = self._mode if self._mode is not RAISE else (RAISE,)
        options = {
            "mode": (modes[0] if len(set(modes)) == 1 else modes, RAISE),
            "skipna": (self._skipna, False),
            "ddof": (self._ddof, 0),
            "summation": (self._summation, "reproducible"),
        }
        shown = [f"{name}={given!r}" for name, (given, usual) in options.items() if given != usual]
        totals, held = self._totals, "no updates"
        if totals is not None:
            dtype = totals.schema.values if totals.schema.times is None else totals.schema.times
            held = f"{totals.updates:,} update{'s' * (totals.updates != 1)} of {dtype}"
        return f"<Aggregator({', '.join([f'size={size}', f'op={self._op!r}', *shown])}): {held}>"

    def __sizeof__(self) -> int:
        return object.__sizeof__(self) + (0 if self._totals is None else self._totals.states.nbytes)

    def __getstate__(self) -> dict[str, Any]:
        """The stored form, which docs/files.md describes."""
        state = {
            stored.TAG: stored.VERSION, "size": self._sizes, "op": self._op,
            "mode": None if self._mode is RAISE else self._mode, "skipna": self._skipna,
            "ddof": self._ddof, "summation": self._summation,
        }  # fmt: skip
        with self._lock:
            if self._totals is None:
                return state | {"batches": None, "updates": 0, "bins": None, "states": {}}
            schema, updates = self._totals.schema, self._totals.updates
            bins, part = self._totals.part()
        fields = read_fields(self._reducers(schema), part)
        batches = stored.describe(schema)
        return state | {"batches": batches, "updates": updates, "bins": bins, "states": fields}

    def __setstate__(self: Aggregator[Any], state: dict[str, Any]) -> None:
        Aggregator.__init__(self, **stored.read_options(state))
        if state["batches"] is None:
            stored.require(not state["updates"] and not state["states"], "it lacks its batches")
            return
        schema = stored.read_schema(state["batches"])
        bins, fields = stored.read_states(state, schema, self._reducers(schema))
        totals = self._totals_for(schema)
        totals.merge(bins, self._part_of(fields, schema), state["updates"], schema)
        arrays = [array for each in fields.values() for array in each.values()]
        self._totals, self._is_extreme = totals, any(map(is_extreme, arrays))

    def _read_values(self, values: Any) -> tuple[Any, Schema]:
        """Numbers for `parse`, and what they leave out."""
        if (times := read_times(values)) is not None:
            held = None if self._totals is None else self._totals.schema.times
            unit = (
                times.array.dtype if held is None or held.kind != times.array.dtype.kind else held
            )
            ticks = TimeOps(self._ops, unit, times.zone, self._skipna).ticks(times)
            return ticks, Schema(times=unit, zone=zone_name(times.zone))
        if is_plain(values) or not nulls.has_any(values):
            return values, Schema()
        # With a dtype for each op, skipped nulls leave integers as they are.
        exact, _ = exact_beside_nulls(values, self._ops, self._skipna, [INT64] * len(self._ops))
        return exact, Schema(nulls=self._skipna)

    def _ops_of(self, schema: Schema) -> tuple[str, ...]:
        if schema.times is None:
            return self._ops
        return TimeOps(self._ops, schema.times, schema.zone, self._skipna).integer_ops

    def _reducers(self, schema: Schema) -> Reducers:
        return reducers_for(
            self._ops_of(schema), schema.values, schema.weights, schema.product, self._skipna,
            self._ddof, self._summation_code, math.prod(schema.before), math.prod(schema.after),
        )  # fmt: skip

    def _joined(self, later: Schema, updates: int) -> Schema:
        """An empty batch, such as `[]`, may have any dtype, so that of the others counts."""
        if self._totals is None:
            return later
        if updates and not self._totals.updates:
            return later.joined(self._totals.schema, keeps_dtypes=True)
        return self._totals.schema.joined(later, keeps_dtypes=not updates)

    def _totals_for(self, schema: Schema) -> Totals:
        """Our totals, or a copy of them if `schema` needs other reducers."""
        held, aggregation = self._totals, self._reducers(schema).aggregation
        if held is not None and (held.schema is schema or is_alike(held.states, aggregation)):
            return held
        totals = Totals(aggregation, schema, self._sizes)
        if held is not None and held.updates:
            bins, part = held.part()
            totals.merge(bins, self._converted(part, held.schema, schema), held.updates, schema)
        return totals

    def _converted(self, part: States, old: Schema, new: Schema) -> States:
        aggregation = self._reducers(new).aggregation
        if is_alike(part, aggregation):
            return part
        if not part.bins:
            return aggregation.empty(new.before, (0,), new.after)
        return self._part_of(read_fields(self._reducers(old), part), new)

    def _part_of(self, fields: Fields, schema: Schema) -> States:
        reducers, bins = self._reducers(schema), fields["count"]["count"].shape[len(schema.before)]
        part = reducers.aggregation.empty(schema.before, (bins,), schema.after)
        write_fields(reducers, fields, part)
        return part

    def _may_fail(self, request: Request, states: States) -> bool:
        """Whether the batch might overflow, or bring a variance a negative weight."""
        weights = None if request.weights is None else host(request.weights)
        if states.aggregation.reports_overflow and not self._is_extreme:
            is_picked = request.source is not None and request.values.dtype.char in "dD"
            is_picked = is_picked and math.prod(request.updates_shape) < request.values.numel()
            values = wanted_values(request) if is_picked else host(request.values)
            self._is_extreme = is_extreme(values) or (weights is not None and is_extreme(weights))
        if weights is None or self._is_extreme or {"var", "std"}.isdisjoint(self._ops):
            return self._is_extreme
        return ends_of(weights)[0] < 0

    def _numbers(self, totals: Totals, fill_value: Any, dtype: Any, min_count: int) -> list[Any]:
        schema, floated = totals.schema, []
        fills = one_per_op(fill_value, self._ops, "fill_value")
        for op, unit in zip(self._ops, map(foreign.unit_of, fills), strict=True):
            if unit is not None and op in KEEP_THE_UNIT:
                schema.require_mark(UNIT, str(unit))
        if schema.nulls and schema.values.kind in "biu":  # as in `exact_beside_nulls`
            dtypes = one_per_op(dtype, self._ops, "dtype")
            for k, op in enumerate(self._ops):
                if dtypes[k] is None and may_give_nan(op, fills[k], min_count):
                    floated.append(k)
                    dtypes[k] = FLOAT64
            dtype = dtypes if floated else dtype
        results = self._finalize(totals, fill_value, dtype, min_count)
        for k in floated:
            if self._ops[k] != "prod" and (np.abs(host(results[k])) >= nulls.EXACT_INTEGERS).any():
                raise ValueError(
                    f"nulls make the {self._ops[k]} of these integers float64, which may round it; "
                    f"pass dtype={schema.values}"
                )
        return results

    def _finalize(self, totals: Totals, fill_value: Any, dtype: Any, min_count: int) -> list[Any]:
        schema, reducers = totals.schema, self._reducers(totals.schema)
        statistics = read_statistics(
            self._ops_of(schema), schema.values, schema.weights, schema.product, dtype, fill_value,
            min_count, None, self._summation_code,
        )  # fmt: skip
        aggregation = reducers.reading(statistics)
        shape = (*schema.before, *self._sizes, *schema.after)
        cell_bytes = sum(kind.itemsize for kind in aggregation.dtypes)
        require_room(min(math.prod(shape) * cell_bytes, 1e300), self._sizes, False, CPU)
        bins, states = (None, totals.states) if totals.is_table else totals.part()
        states = states.read_as(aggregation)
        results: list[Any] = states.finalize(keep=True)
        if bins is not None:
            empty = aggregation.empty((), (1,), ()).finalize()
            results = [
                spread(x, bins, y, states, shape) for x, y in zip(results, empty, strict=True)
            ]
        if states.overflowed:
            report_overflow(b"Aggregator.result")
        return results


def is_alike(states: States, aggregation: Aggregation) -> bool:
    held = states.aggregation
    return (held.ops, held.reducers, held.skip_nan) == (
        aggregation.ops, aggregation.reducers, aggregation.skip_nan
    )  # fmt: skip


def ends_of(numbers: Array) -> tuple[float, float]:
    """The lowest and highest of some real numbers, NaN aside."""
    if numbers.dtype.char in "fd" and numbers.size >= OWN_SEARCH:
        return backend_for(CPU).extremes([as_tensor(numbers.ravel("K"))], skip_nan=True)[0]
    return np.fmin.reduce(numbers, None, initial=0), np.fmax.reduce(numbers, None, initial=0)


def is_extreme(numbers: Array) -> bool:
    """Whether some finite number is not MODERATE."""
    if numbers.dtype.kind == "c":
        return is_extreme(numbers.real) or is_extreme(numbers.imag)
    if numbers.dtype != FLOAT64:
        return False
    lowest, highest = ends_of(numbers)
    if (size := max(highest, -lowest)) == math.inf:
        size = np.max(np.abs(numbers), initial=0, where=np.isfinite(numbers))
    return bool(size >= MODERATE)


def wanted_values(request: Request) -> Array:
    """The values that `source` picks and `where` lets through, in any shape."""
    values, rows, where = host(request.flat_values()), request.rows(), request.flat_where()
    values = values if rows is None else values[:, host(rows)]
    return values if where is None else values[host(where)]


def spread(
    part: Tensor, bins: Array, empty: Tensor, states: States, shape: Sequence[int]
) -> Tensor:
    """A result for every bin, from those of some bins and that of an empty cell."""
    whole = np.zeros(shape, part.dtype)
    if any(host(empty).tobytes()):  # otherwise its pages stay free
        whole[...] = host(empty)[0]
    if part.numel():
        by_bin = whole.reshape(states.outer, -1, states.row)
        by_bin[:, bins] = host(part).reshape(states.outer, len(bins), states.row)
    return as_tensor(whole)
