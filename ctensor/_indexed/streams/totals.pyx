"""An Aggregator's running states, which take a batch or a part whole or not at all.

While few bins are occupied, only those have states, in slots that a hash table finds. So a large
table costs nothing until the batches have paid for it.

This is compiled because signal handlers, such as Ctrl-C's, run only in Python code. None runs
between the first write to the states and the count of their updates.
"""

cimport cython
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int64_t

from ctensor._core.overflow cimport report_overflow
from ctensor._core.reducers cimport REDUCERS
from ctensor._indexed.aggregation cimport Output
from ctensor._indexed.states cimport States

import math

import numpy as np

from ctensor._core.device import CPU
from ctensor._core.storage import backend_for
from ctensor._indexed.aggregate import fold, relabelled
from ctensor._indexed.bounds import require_room
from ctensor._indexed.plan import Plan
from ctensor._indexed.states import empty_states
from ctensor._indexed.streams.risks import EXTREME, has_extreme_number, has_negative_weight

cdef enum:
    SMALL_TABLE_BYTES = 1 << 20
    BINS_PER_SLOT = 16  # making so many states costs as much as finding a slot

MOST_UPDATES = 2**62 - 1


@cython.final
cdef class Totals:
    """The states of all updates so far, and what those have in common. For one thread at a time."""

    cdef readonly States states
    cdef readonly int64_t updates
    cdef readonly object reducers, schema
    cdef object slots     # None once every bin has its states
    cdef tuple sizes
    cdef bint is_extreme  # some state is so large that any update may overflow it

    def __cinit__(self, reducers, schema, tuple sizes not None):
        self.states = empty_states(reducers.aggregation, schema.before, (0,), schema.after)
        self.reducers, self.schema, self.sizes = reducers, schema, sizes
        self.slots = backend_for(CPU).bin_slots(0)

    @property
    def is_dense(self):
        """Whether `states` is the whole table."""
        return self.slots is None

    cdef int reserve(self, int64_t count) except -1:
        """Make room for so many more bins."""
        cdef States old = self.states, larger
        if self.slots is None or count == 0:
            return 0
        used, bins = self.slots.used(), math.prod(self.sizes)
        needed, sizes, slots = len(used) + count, self.sizes, None
        bin_bytes = math.prod((old.outer, old.row, old.aggregation.cell_bytes))
        if needed * BINS_PER_SLOT < bins and bins * bin_bytes > SMALL_TABLE_BYTES:
            if needed <= old.bins:
                return 0
            sizes = (max(needed, 2 * old.bins),)
            slots = backend_for(CPU).bin_slots(sizes[0])
        require_room(math.prod(sizes) * bin_bytes, self.sizes, False, CPU)
        larger = empty_states(old.aggregation, old.before, sizes, old.after)
        if len(used):
            held = old.take(np.arange(len(used)))
            larger.put(used if slots is None else slots.find(used), held, True)
        self.states, self.slots = larger, slots
        return 0

    def add(self, request, schema):
        """Fold in a batch. If that might fail halfway, the bins that it names are saved first."""
        outer, count, inner = request.extents
        require_countable(self, count)
        self.reserve(count)
        cdef States states = self.states, saved = None, changed
        # Checking a small table afterwards costs less than looking over a large batch beforehand.
        cdef bint is_small = states.nbytes <= outer * count * inner
        cdef bint checks_weights = (
            request.weights is not None and not {"var", "std"}.isdisjoint(states.aggregation.ops)
            and (is_small or has_negative_weight(request))
        )
        cdef bint checks_size = states.aggregation.reports_overflow and (
            is_small or self.is_extreme or has_extreme_number(request)
        )
        # An exact sum may run out of memory.
        cdef bint saves = checks_weights or checks_size or states.aggregation.spills
        # A Plan's order can change the bits, which must not depend on whether there are slots.
        cdef bint needs_labels = saves or isinstance(request.index, Plan)

        named = None  # stands for every bin
        if self.slots is not None or (needs_labels and count < states.bins):
            labels = np.asarray(request.labels())
            labels = labels.copy() if self.slots is None else self.slots.find(labels)
            request = relabelled(request, labels, states.bins)
            named = distinct(labels, states.bins) if saves else None
        if saves:
            saved = states.take(named)
        before = self.updates, self.schema, self.is_extreme
        try:
            fold(request, states, self.updates)
            self.updates, self.schema = self.updates + count, schema
            if checks_weights or (checks_size and not self.is_extreme):
                changed = states if named is None else states.take(named)
                self.is_extreme |= has_extreme_state(changed)
                if checks_weights:
                    require_weights(changed)
            if saves and states.overflowed:
                report_overflow(b"Aggregator.update")
        except BaseException:
            if saves:
                states.put(named, saved, True)
                self.updates, self.schema, self.is_extreme = before
            raise
        finally:
            states.overflowed = False

    def merge(self, bins, States part not None, int64_t updates, schema):
        """Take in later updates, from a private part that holds these distinct bins."""
        require_countable(self, updates)
        self.reserve(len(bins))
        at = bins if self.slots is None else self.slots.find(bins)
        cdef States merged = part
        if self.updates:
            for positions in part.positions():
                np.add(positions, self.updates, out=positions, where=positions >= 0)
            merged = self.states.take(at)
            merged.merge(part)
            if merged.overflowed:
                report_overflow(b"Aggregator.merge")
        merged.overflowed = False
        self.is_extreme |= has_extreme_state(merged)
        self.states.put(at, merged, True)
        self.updates, self.schema = self.updates + updates, schema

    def part(self):
        """The occupied bins, ascending, and a copy of their states."""
        bins = at = self.states.occupied()
        if self.slots is not None:
            at = at[np.argsort(self.slots.used()[at])]
            bins = self.slots.used()[at]
        return bins, self.states.take(at)


cdef int require_countable(Totals totals, more) except -1:
    if more > MOST_UPDATES - totals.updates:
        raise OverflowError("an Aggregator counts fewer than 2**62 updates")
    return 0


cdef object distinct(labels, int64_t bins):
    """The bins that the labels name, in time that follows the labels."""
    if bins > BINS_PER_SLOT * len(labels):
        return np.unique(labels[labels >= 0])
    marks = np.zeros(bins + 1, bool)  # the last is for -1
    marks[labels] = True
    return np.flatnonzero(marks[:bins])


cdef int require_weights(States states) except -1:
    """Raise for a negative weight that a reducer refuses."""
    cdef Output output
    for output in states.aggregation.outputs:
        if output.work.weighted:
            states.read(output, True)
    return 0


cdef bint has_extreme_state(States states) except -1:
    """Whether some finite number is EXTREME. The states that can overflow hold only doubles."""
    cdef const double* words
    cdef double extreme = EXTREME
    cdef int64_t count, found = 0, k
    for number, reducer in enumerate(() if states.is_fresh else states.aggregation.reducers):
        if reducer.dtype.kind in "fc" and REDUCERS[<int> reducer.id].reports_overflow:
            words = <const double*> states.table(number)
            count = states.cells * REDUCERS[<int> reducer.id].state_size // sizeof(double)
            with nogil:
                for k in range(count):
                    found |= (fabs(words[k]) >= extreme) & (fabs(words[k]) < INFINITY)
    return found
