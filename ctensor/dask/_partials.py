"""The states of only those bins that some chunks touch, and how they are merged.

Dask may run a task again, so none changes its inputs. It already runs one task on each core, so
none starts threads.
"""

from __future__ import annotations

import copy
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ctensor._array.calling.types import Array
from ctensor._core.overflow import report_overflow
from ctensor._core.threads import SingleThreaded
from ctensor._indexed.access import as_index
from ctensor._indexed.aggregate import fold, relabelled, states_for
from ctensor._indexed.aggregation import Aggregation
from ctensor._indexed.bounds import on_host
from ctensor._indexed.groups.factorize import number_columns
from ctensor._indexed.request import Request
from ctensor._indexed.states import States, empty_states

# Up to so many bytes for each label, states for all the bins cost less than numbering those in use.
DENSE_BYTES = 64
# With so many labels for each cell, scanning the table for those in use beats numbering them.
LABELS_PER_CELL = 2
SAMPLED_BINS = 256


@dataclass(frozen=True)
class Partial:
    bins: Array | range  # ascending, and numbered in C order. A range may include empty bins.
    states: States  # with one axis of those bins

    def __sizeof__(self) -> int:
        return getattr(self.bins, "nbytes", 0) + self.states.nbytes

    def within(self, span: range) -> Partial:
        first, last = bisect_left(self.bins, span.start), bisect_left(self.bins, span.stop)
        if last - first == len(self.bins):
            return self
        return Partial(copy.copy(self.bins[first:last]), self.states.take(np.arange(first, last)))


def compacted(labels: Array) -> tuple[Array, Array]:
    """The distinct bins of a vector of labels, ascending, and each label's rank or -1."""
    codes, (bins,) = number_columns([labels], sort=True, dropna=True, dropped=labels < 0)
    return bins.astype(np.int64, copy=False), codes


def partial_of(request: Request, aggregation: Aggregation) -> Partial:
    outer, count, inner = request.extents
    cells = outer * request.bins * inner
    if cells * aggregation.cell_bytes <= DENSE_BYTES * count:
        states = fold(request, states_for(request, aggregation)).to_host()
        if is_dense(states):
            flat = states.take(np.arange(states.bins)) if states.sizes[1:] else states
            return Partial(range(states.bins), reported(flat))
        if LABELS_PER_CELL * cells <= count:
            bins = reported(states).occupied()
            return Partial(bins, states.take(bins))
    bins, codes = compacted(on_host(request.labels()))
    request = relabelled(request, as_index(codes, device=request.device), len(bins))
    return Partial(bins, reported(fold(request, states_for(request, aggregation)).to_host()))


def is_dense(states: States) -> bool:
    """Whether a sample of the bins takes at most `DENSE_BYTES` for each cell that is in use."""
    sample = states.take(np.arange(0, states.bins, states.bins // SAMPLED_BINS + 1))
    return sample.bins * states.aggregation.cell_bytes <= DENSE_BYTES * len(sample.occupied())


def reported(states: States) -> States:
    """The task that overflows reports it, and no later one."""
    if states.overflowed:
        states.overflowed = False
        report_overflow(b"aggregate")
    return states


@dataclass(frozen=True)
class Merger:
    """Merges Partials, as far as they lie in one chunk of the result."""

    aggregation: Aggregation
    span: range
    by_position: bool = False  # the updates of the Partials interleave

    def __call__(self, *given: Partial) -> Partial:
        with SingleThreaded():
            parts = [part.within(self.span) for part in given]
            first, held = parts[0].states, sum(len(part.bins) for part in parts)
            span_bytes = first.outer * len(self.span) * first.row * self.aggregation.cell_bytes
            if span_bytes <= DENSE_BYTES * held or any(map(self.is_whole, parts)):
                return Partial(self.span, self.of_span(parts))
            bins, codes = compacted(np.concatenate([part.bins for part in parts]))
            places = np.split(codes, np.cumsum([len(part.bins) for part in parts[:-1]]))
            return Partial(bins, self.merged(parts, places, len(bins)))

    def is_whole(self, part: Partial) -> bool:
        return len(part.bins) == len(self.span)

    def of_span(self, parts: Sequence[Partial]) -> States:
        """The merged states of every bin of the span."""
        start = self.span.start
        places = [None if self.is_whole(part) else np.subtract(part.bins, start) for part in parts]
        return self.merged(parts, places, len(self.span))

    def merged(
        self, parts: Sequence[Partial], places: Sequence[Array | None], count: int
    ) -> States:
        """`places` are those of each part's bins among `count`, or None if it has them all."""
        first = parts[0].states
        states = empty_states(self.aggregation, first.before, (count,), first.after)
        states.put(places[0], first)
        for part, at in zip(parts[1:], places[1:], strict=True):
            states.merge(part.states, None if len(part.bins) == count else at, self.by_position)
        return reported(states)

    def results(self, before: Sequence[int], after: Sequence[int], *given: Partial) -> list[Array]:
        """Each op's result, with one axis of bins. The kept axes serve if nothing is `given`."""
        with SingleThreaded():
            parts = [part.within(self.span) for part in given]
            if not parts:
                states = empty_states(self.aggregation, before, (len(self.span),), after)
            elif len(parts) == 1 and self.is_whole(parts[0]):
                states = parts[0].states.read_as(self.aggregation)
            else:
                states = self.of_span(parts)
            results = [result.numpy() for result in states.finalize(keep=True)]
        reported(states)
        return results
