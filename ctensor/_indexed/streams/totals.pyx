"""An Aggregator's running states, which take a batch or a part whole or not at all.

While few bins are occupied, only those have states, in slots that a hash table finds. So a large
table costs nothing until the batches have paid for it.

Ctrl-C is raised only in Python code, and none runs between a first write and the end of its step.
"""

cimport cython
from libc.stdint cimport int64_t, uint64_t

from ctensor._array.convert cimport duplicate
from ctensor._core.dtype cimport code_of, dtype_of
from ctensor._core.overflow cimport report_overflow
from ctensor._core.reducers cimport REDUCERS
from ctensor._indexed.request cimport Request
from ctensor._indexed.states cimport Aggregation, Output, States

import math
import os

import numpy as np

from ctensor._core.device import CPU
from ctensor._indexed.aggregate import fold, relabelled
from ctensor._indexed.bounds import require_room
from ctensor._indexed.ops import OPS, Kind

cdef enum:
    SMALL_TABLE_BYTES = 1 << 20
    BINS_PER_SLOT = 16  # making so many states costs as much as finding a slot

# Kernels number each batch's updates from 0. Positions in the whole stream have this added, which
# tells them apart.
cdef int64_t IN_STREAM = <int64_t> 1 << 62
MOST_UPDATES = IN_STREAM - 1

cdef uint64_t GOLDEN = 0x9E3779B97F4A7C15ULL
# So that no file can list bins that all collide. The slots' numbers do not depend on it.
cdef uint64_t SEED = int.from_bytes(os.urandom(8), "little")


@cython.final
cdef class Slots:
    """Numbers bins in the order in which they first come, by linear probing."""

    cdef int64_t[::1] bins, table  # each slot's bin; and by hash, one more than a slot, or 0
    cdef int64_t count
    cdef int shift

    def __cinit__(self, int64_t capacity):
        cdef int bits = int(2 * capacity + 1).bit_length()
        self.bins, self.table = np.empty(capacity, np.int64), np.zeros(2 ** int(bits), np.int64)
        self.shift = 64 - bits

    cdef inline int64_t slot_of(self, int64_t bin) noexcept nogil:
        cdef uint64_t at = (<uint64_t> bin ^ SEED) * GOLDEN
        at = (at ^ at >> 32) * GOLDEN >> self.shift
        while self.table[at] and self.bins[self.table[at] - 1] != bin:
            at = (at + 1) & (self.table.shape[0] - 1)
        if not self.table[at]:
            self.bins[self.count] = bin
            self.count += 1
            self.table[at] = self.count
        return self.table[at] - 1

    cdef object find(self, bins):
        """The slot of each bin, and -1 for -1. There must be room for all of them to be new."""
        slots = np.array(bins, np.int64)
        cdef int64_t[::1] found = slots
        cdef int64_t k
        with nogil:
            for k in range(found.shape[0]):
                if found[k] >= 0:
                    found[k] = self.slot_of(found[k])
        return slots

    cdef object used(self):
        return np.asarray(self.bins)[: self.count]


@cython.final
cdef class Totals:
    """The states of all updates so far, and what the caller knows of them. For one thread."""

    cdef readonly States states
    cdef readonly int64_t updates
    cdef readonly object schema  # the caller's; it changes in one step with the states
    cdef Slots slots             # None once every bin has its states
    cdef tuple sizes
    cdef list numbered           # the tables whose positions are results

    def __cinit__(self, Aggregation aggregation not None, schema, tuple sizes not None):
        cdef Output output
        self.states = aggregation.empty(schema.before, (0,), schema.after)
        self.schema, self.slots, self.sizes = schema, Slots(0), sizes
        self.numbered = [
            output.table for output in aggregation.outputs
            if OPS[output.statistic.op].kind is Kind.POSITION
        ]

    @property
    def is_table(self):
        """Whether `states` can be finalized as they are."""
        return self.slots is None and not self.numbered

    cdef int reserve(self, int64_t count) except -1:
        """Make room for so many more bins."""
        cdef States old = self.states, larger
        cdef Slots slots = None
        if self.slots is None or count == 0:
            return 0
        used, bins = self.slots.used(), math.prod(self.sizes)
        needed, sizes = len(used) + count, self.sizes
        bin_bytes = math.prod((old.outer, old.row, old.aggregation.cell_bytes))
        if needed * BINS_PER_SLOT < bins and bins * bin_bytes > SMALL_TABLE_BYTES:
            if needed <= old.bins:
                return 0
            sizes = (max(needed, 2 * old.bins),)
            slots = Slots(sizes[0])
        require_room(math.prod(sizes) * bin_bytes, self.sizes, False, CPU)
        larger = old.aggregation.empty(old.before, sizes, old.after)
        if len(used):
            larger.put(used if slots is None else slots.find(used), old.take(np.arange(len(used))))
        self.states, self.slots = larger, slots
        return 0

    def add(self, Request request not None, schema, bint may_fail):
        """Fold in a batch. If its numbers `may_fail`, the bins that it names are saved first.

        So are those of exact sums, which may run out of memory halfway.
        """
        cdef int64_t count = request.extents[1]
        cdef States saved = None
        cdef const int64_t[::1] labels = None
        require_countable(self, count)
        self.reserve(count)
        cdef States states = self.states
        cdef bint saves = may_fail or states.aggregation.spills
        found = None  # stands for every bin
        if self.slots is not None or ((self.numbered or saves) and count < states.bins):
            found = np.asarray(request.labels())
            found = found.astype(np.int64) if self.slots is None else self.slots.find(found)
            request = relabelled(request, found, states.bins)
            labels = found
        if saves:
            named = distinct(found, states.bins)
            saved = states.take(named)
        try:
            fold(request, states)
            self.move_positions(states, labels, 0, IN_STREAM + self.updates)
            if may_fail:
                require_weights(states, named)
            if saves and states.overflowed:
                report_overflow(b"Aggregator.update")
        except BaseException:
            if saves:
                states.put(named, saved, True)
            raise
        finally:
            states.overflowed = False
        self.updates, self.schema = self.updates + count, schema

    def merge(self, bins, States part not None, int64_t updates, schema):
        """Take in later updates, from a private part that holds these distinct bins."""
        require_countable(self, updates)
        self.reserve(len(bins))
        self.states.require_like(part, len(bins))
        at = bins if self.slots is None else self.slots.find(bins)
        self.move_positions(part, None, 0, IN_STREAM + self.updates)
        cdef States merged = part
        if self.updates:
            merged = self.states.take(at)
            merged.merge(part)
            if merged.overflowed:
                report_overflow(b"Aggregator.merge")
        merged.overflowed = False
        self.states.put(at, merged, True)
        self.updates, self.schema = self.updates + updates, schema

    def part(self):
        """The occupied bins, ascending, and a copy of their states."""
        bins = at = self.states.occupied()
        if self.slots is not None:
            at = at[np.argsort(self.slots.used()[at])]
            bins = self.slots.used()[at]
        cdef States part = self.states.take(at)
        self.move_positions(part, None, IN_STREAM, -IN_STREAM)
        return bins, part

    cdef int move_positions(
        self, States states, const int64_t[::1] labels, int64_t start, int64_t step
    ) except -1:
        """Add `step` to the positions that count from `start`, in the labels' bins or in all."""
        cdef bint sweeps = labels is None or labels.shape[0] >= states.bins
        cdef int64_t count = states.bins if sweeps else labels.shape[0]
        cdef int64_t words, block, bin, cell, k
        cdef int64_t* table
        cdef int64_t* position
        for number in () if states.is_fresh else self.numbered:
            words = REDUCERS[states.aggregation.reductions[<int> number].reducer].state_size // 8
            table = <int64_t*> states.table(number)
            with nogil:
                for block in range(states.outer):
                    for k in range(count):
                        bin = k if sweeps else labels[k]
                        for cell in range(states.row if bin >= 0 else 0):
                            position = table + words - 1
                            position += ((block * states.bins + bin) * states.row + cell) * words
                            if position[0] >= start and position[0] - start < IN_STREAM:
                                position[0] += step
        return 0


cdef int require_countable(Totals totals, int64_t more) except -1:
    if not 0 <= more < IN_STREAM - totals.updates:
        raise OverflowError("an Aggregator counts fewer than 2**62 updates")
    return 0


cdef object distinct(labels, int64_t bins):
    """The bins that the labels name, in time that follows the labels. None stands for all."""
    if labels is None or bins <= len(labels):
        return None
    if bins > BINS_PER_SLOT * len(labels):
        return np.unique(labels[labels >= 0])
    marks = np.zeros(bins + 1, bool)
    marks[labels] = True
    return np.flatnonzero(marks[:bins])


cdef int require_weights(States states, bins) except -1:
    """Raise for a negative weight that a reducer refuses."""
    cdef Output output
    for output in states.aggregation.outputs:
        if output.work.weighted:
            states.take(bins).read(output, True)
    return 0


def statistics_of(Aggregation aggregation not None):
    """Its statistics, with the reducers that really run."""
    return [(<Output> output).statistic for output in aggregation.outputs]


def with_statistics(Aggregation aggregation not None, statistics):
    """One with the same options that runs the very reducers of `statistics`."""
    cdef Aggregation plain = aggregation.for_any_order()
    return Aggregation(statistics, *plain.arguments[1:])


def dtypes_of(Request request not None):
    """Those of the values, the weights and their product."""
    if request.weights is None:
        return request.values.dtype, None, None
    return request.values.dtype, request.weights.dtype, dtype_of(request.product_dtype())


def summation_of(Request request not None):
    return request.summation


def convert_values(Request request not None, dtype):
    request.values = duplicate(request.values, code_of(dtype), request.backend)
