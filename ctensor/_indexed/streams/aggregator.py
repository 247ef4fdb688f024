"""`aggregate` over data that arrives in batches."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, overload

import numpy as np

from ctensor._array import nulls
from ctensor._array.calling.types import ArrayLike, Axis, DTypeLike, Scalar, ShapeLike
from ctensor._array.convert import is_plain
from ctensor._array.times import finest, read_times
from ctensor._core.device import CPU
from ctensor._indexed.foreign_operands import exact_beside_nulls
from ctensor._indexed.indexer import modes_of, read_sizes
from ctensor._indexed.ops import INT64, ORDERED_OPS, promoted, read_ddof, read_ops
from ctensor._indexed.request import parse
from ctensor._indexed.streams import stored
from ctensor._indexed.streams.promotion import converted, require_unrounded
from ctensor._indexed.streams.reducers import reducers_for
from ctensor._indexed.streams.results import results_of
from ctensor._indexed.streams.risks import wanted_values
from ctensor._indexed.streams.schema import Options, Schema, marks_of, zone_name
from ctensor._indexed.streams.totals import Totals
from ctensor._indexed.time_ops import TimeOps
from ctensor._indexed.types import RAISE, AggregateOp, Aggregates, Modes, Summation, named_results

if TYPE_CHECKING:
    from ctensor._indexed.grid.bins import Bins
    from ctensor._indexed.plan import Plan
    from ctensor._tensor import Tensor

Result = TypeVar("Result")


class Aggregator(Generic[Result]):
    """Compute statistics by group, as `aggregate` does, for data that arrives in batches.

    >>> totals = ct.Aggregator(2, "mean")
    >>> for labels, values in [([0, 1], [1.0, 5.0]), ([0], [3.0])]:
    ...     totals = totals.update(labels, values)
    >>> totals.result().tolist()
    [2.0, 5.0]

    size: the number of bins, or a tuple with the number on each axis.
    op: any op of `aggregate` except median, quantile and nunique, or a tuple of ops.
    mode, skipna, ddof, summation: as in `aggregate`.

    Threads can share an Aggregator. It can be copied, pickled, and saved with `save`.
    """

    __slots__ = ("__weakref__", "_lock", "_options", "_totals")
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
        ops = tuple(map(str, read_ops(op)))
        for name in ops:
            if name in ORDERED_OPS:
                raise ValueError(
                    f"{name} needs all of a bin's values at once, which an Aggregator does not "
                    "keep; concatenate the batches and call aggregate"
                )
        sizes = read_sizes(size, len(size) if isinstance(size, tuple | list) else 1)
        if not sizes:
            raise ValueError("size needs at least one axis")
        no_labels = (np.empty(0, INT64),) * len(sizes)
        parse(no_labels, 1, size=sizes, mode=mode, summation=summation)  # which checks them
        modes = None if mode is RAISE else tuple(map(str, modes_of(mode, len(sizes))))
        names = ops[0] if isinstance(op, str) else ops
        self._options = Options(sizes, names, modes, bool(skipna), read_ddof(ddof), str(summation))
        reducers_for(self._options, Schema())  # which refuses ops that the summation lacks
        self._totals: Totals | None = None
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
        """Add a batch to the totals, and return this Aggregator.

        >>> ct.Aggregator(3).update([0, 2], [1, 10]).update([2], [100]).result().tolist()
        [1, 0, 110]

        The arguments are those of `aggregate`. If this raises an error, the totals are unchanged.

        The first batch fixes the axes of `values` that the index does not cover. Dtypes are
        promoted as by `np.concatenate`, unless that would round an integer, which is an error. An
        empty batch promotes nothing. A batch without weights has weights of 1. A skipped update
        still takes up a position, as argmin and argmax count them.

        Dates and durations take no weights, and are promoted to the finest unit. It is an error if
        they do not fit that unit, or if a mean would mix months or years with days.
        """
        options = self._options
        with self._lock:
            data, batch = self._read_values(values)
            request = parse(
                index, data, size=options.size, axis=axis, source=source, weights=weights,
                where=where, mode=options.mode or RAISE, summation=options.summation,
            )  # fmt: skip
            if request.device != CPU:
                raise NotImplementedError(
                    f"an Aggregator runs on the CPU, but this batch is on {request.device}; move "
                    "it with cpu()"
                )
            marks = marks_of(request, index, data, weights)
            batch = batch._replace(
                before=request.before, after=request.after, values=request.values.dtype, marks=marks
            )
            if request.weights is not None:
                if batch.times is not None:
                    raise TypeError(f"an Aggregator takes no weights for values of {batch.times}")
                product = promoted(data, request.values, weights, request.weights)
                batch = batch._replace(weights=request.weights.dtype, product=product)
            schema = self._joined(batch, math.prod(request.index_shape))
            totals = self._totals_for(schema)
            # Earlier floats, among the values or the weights, may make floats of these integers.
            dtype = schema.terms if batch.terms.kind in "iu" else schema.values
            if dtype.kind in "fc" and batch.values.kind in "iu" and batch.values.itemsize == 8:
                require_unrounded(wanted_values(request), dtype, "a value")
            totals.add(request, schema)
            self._totals = totals
        return self

    def merge(self, other: Aggregator[Result]) -> Self:
        """Add the totals of another Aggregator, as if its batches came last, and return this one.

        >>> monday, tuesday = ct.Aggregator(2).update([0], [1]), ct.Aggregator(2).update([0], [10])
        >>> monday.merge(tuesday).result().tolist()
        [11, 0]

        Both must have the same options, apart from `mode`. `other` does not change.
        """
        if not isinstance(other, Aggregator):
            raise TypeError(
                f"cannot merge a {type(other).__name__} into an Aggregator; add data with "
                "update(index, values)"
            )
        for name in "size", "ops", "skipna", "ddof", "summation":
            ours, theirs = getattr(self._options, name), getattr(other._options, name)
            if ours != theirs:
                raise ValueError(
                    f"cannot merge Aggregators that differ in {name}: {ours!r} and {theirs!r}"
                )
        # One lock at a time, so that merges in both directions cannot wait for each other.
        with other._lock:
            if (later := other._totals) is None:
                return self
            batches, updates, (bins, part) = later.schema, later.updates, later.part()
        with self._lock:
            schema = self._joined(batches, updates)
            totals = self._totals_for(schema)
            totals.merge(bins, converted(part, later.reducers, totals.reducers), updates, schema)
            self._totals = totals
        return self

    def result(
        self,
        *,
        fill_value: Scalar | Sequence[Scalar | None] | None = None,
        dtype: DTypeLike | Sequence[DTypeLike | None] | None = None,
        min_count: int = 0,
    ) -> Result:
        """Return what `aggregate` would give for all the batches so far.

        >>> ct.Aggregator(2, "max").update([0, 0], [3.0, 7.0]).result(fill_value=-1).tolist()
        [7.0, -1.0]

        The arguments are those of `aggregate`. You can add more batches afterwards. Before the
        first batch, the results are those of float64 values. A product, or a float32 sum, can
        overflow only here and never in `update`, because the totals have a wider range.
        """
        with self._lock:
            totals = self._totals or self._totals_for(Schema())
            results = results_of(self._options, totals, fill_value, dtype, min_count)
        op = self._options.op
        found: Result = results[0] if isinstance(op, str) else named_results(op, *results)
        return found

    def __repr__(self) -> str:
        size, op, modes, skipna, ddof, summation = self._options
        shown = [f"size={size[0] if len(size) == 1 else size}", f"op={op!r}"]
        shown += [f"mode={modes[0] if len(set(modes)) == 1 else modes!r}"] if modes else []
        shown += ["skipna=True"] if skipna else []
        shown += [f"ddof={ddof}"] if ddof else []
        shown += [f"summation={summation!r}"] if summation != "reproducible" else []
        totals, held = self._totals, "no updates"
        if totals is not None:
            dtype = totals.schema.values if totals.schema.times is None else totals.schema.times
            held = f"{totals.updates:,} update{'s' * (totals.updates != 1)} of {dtype}"
        return f"<Aggregator({', '.join(shown)}): {held}>"

    def __sizeof__(self) -> int:
        return object.__sizeof__(self) + (0 if self._totals is None else self._totals.states.nbytes)

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            return stored.form_of(self._options, self._totals)

    def __setstate__(self: Aggregator[Any], form: dict[str, Any]) -> None:
        Aggregator.__init__(self, **stored.read_options(form))
        self._totals = stored.read_totals(form, self._options)

    def _read_values(self, values: Any) -> tuple[Any, Schema]:
        """Numbers for `parse`, and a Schema of what they leave out."""
        ops, skipna = self._options.ops, self._options.skipna
        if (times := read_times(values)) is not None:
            unit, totals = times.array.dtype, self._totals
            held = totals.schema.times if totals is not None and totals.updates else None
            if held is not None and held.kind == unit.kind:
                unit = finest(held, unit)
            ticks = TimeOps(ops, unit, times.zone, skipna).ticks(times)
            return ticks, Schema(times=unit, zone=zone_name(times.zone))
        if is_plain(values) or not nulls.has_any(values):
            return values, Schema()
        # With a dtype for each op, skipped nulls leave integers as they are.
        exact, _ = exact_beside_nulls(values, ops, skipna, [INT64] * len(ops))
        return exact, Schema(nulls=skipna)

    def _joined(self, later: Schema, updates: int) -> Schema:
        """Our schema after these updates. An empty batch, such as `[]`, fixes only the shape."""
        if self._totals is None:
            return later
        if updates and self._totals.updates:
            return self._totals.schema.joined(later)
        self._totals.schema.require_shape(later)
        reducers_for(self._options, later)  # which checks its dtypes and weights
        return later if updates else self._totals.schema

    def _totals_for(self, schema: Schema) -> Totals:
        """Our totals, or a copy of them if `schema` needs other reducers."""
        held = self._totals
        if held is not None and held.schema is schema:
            return held
        reducers = reducers_for(self._options, schema)
        if held is not None and held.reducers.is_like(reducers):
            return held
        totals = Totals(reducers, schema, self._options.size)
        if held is not None and held.updates:
            bins, part = held.part()
            totals.merge(bins, converted(part, held.reducers, reducers), held.updates, schema)
        return totals
