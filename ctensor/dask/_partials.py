"""The states of only those bins that some chunks touch, and how they are merged.

Dask may run a task again, so none changes its inputs. It already runs one task on each core, so
none starts threads.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ctensor._array.calling.types import Array
from ctensor._core.overflow import report_overflow
from ctensor._core.threads import SingleThreaded
from ctensor._indexed.access import as_index
from ctensor._indexed.aggregate import fold, relabelled, states_for
from ctensor._indexed.bounds import on_host
from ctensor._indexed.groups.factorize import number_columns
from ctensor._indexed.request import Request
from ctensor._indexed.states import Aggregation, States

# With so many labels for each cell, filling the whole table costs less than numbering their bins.
LABELS_PER_CELL = 2


@dataclass(frozen=True)
class Partial:
    bins: Array  # ascending, and numbered in C order
    states: States  # with one axis of those bins

    def __sizeof__(self) -> int:
        return self.bins.nbytes + self.states.nbytes

    def within(self, span: range) -> Partial:
        first, last = np.searchsorted(self.bins, (span.start, span.stop))
        if last - first == len(self.bins):
            return self
        return Partial(self.bins[first:last].copy(), self.states.take(np.arange(first, last)))


def compacted(labels: Array) -> tuple[Array, Array]:
    """The distinct bins of a vector of labels, ascending, and each label's rank or -1."""
    codes, (bins,) = number_columns([labels], sort=True, dropna=True, dropped=labels < 0)
    return bins.astype(np.int64, copy=False), codes


def partial_of(request: Request, aggregation: Aggregation) -> Partial:
    outer, count, inner = request.extents
    if LABELS_PER_CELL * outer * request.bins * inner <= count:
        states = reported(fold(request, states_for(request, aggregation)).to_host())
        bins = states.occupied()
        return Partial(bins, states.take(bins))
    bins, codes = compacted(on_host(request.labels()))
    request = relabelled(request, as_index(codes, device=request.device), len(bins))
    return Partial(bins, reported(fold(request, states_for(request, aggregation)).to_host()))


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
            bins, codes = compacted(np.concatenate([part.bins for part in parts]))
            places = np.split(codes, np.cumsum([len(part.bins) for part in parts[:-1]]))
            return Partial(bins, self.merged(parts, places, len(bins)))

    def merged(self, parts: Sequence[Partial], places: Sequence[Array], count: int) -> States:
        first = parts[0].states
        states = self.aggregation.empty(first.before, (count,), first.after)
        for part, at in zip(parts, places, strict=True):
            if part is parts[0]:
                states.put(at, first)
            else:
                states.merge(part.states, None if len(at) == count else at, self.by_position)
        return reported(states)

    def results(self, before: Sequence[int], after: Sequence[int], *given: Partial) -> list[Array]:
        """Each op's result, with one axis of bins. The kept axes serve if nothing is `given`."""
        with SingleThreaded():
            parts, count = [part.within(self.span) for part in given], len(self.span)
            if not parts:
                states = self.aggregation.empty(before, (count,), after)
            elif len(parts) == 1 and len(parts[0].bins) == count:
                states = parts[0].states.read_as(self.aggregation)
            else:
                states = self.merged(parts, [part.bins - self.span.start for part in parts], count)
            results = [result.numpy() for result in states.finalize(keep=True)]
        reported(states)
        return results
