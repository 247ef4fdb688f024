"""A Plan's stable sort: a counting sort, in two rounds when there are many bins.

The first round spreads the updates over a few hundred buckets of neighbouring bins, so that its
write positions stay in cache. The second sorts each bucket: as one task or, if it is crowded, on
every thread. Labels that ascend already are only scanned for their offsets.
"""

cimport cython
from libc.stdint cimport int64_t, uint64_t

from ctensor._core.storage cimport Strided
from ctensor._cpu.common.loop cimport BLOCK, prefetch_at
from ctensor._cpu.common.partition cimport (
    Digits, Partition, assign_digit_slots, count_digits, digits_of, number_at, prefix_sum,
)
from ctensor._cpu.common.scratch cimport Scratch, borrow_scratch, return_scratch
from ctensor._cpu.common.workers cimport Part, Task, Workers, Workspace, workers_for
from ctensor._cpu.groups.indices cimport Codes, index_t

import numpy as np

cdef enum:
    ONE_ROUND_BINS = 2048     # with more, the lines being written no longer stay in cache
    BUCKET_BITS = 8
    FEWEST_CROWDED = 1 << 16  # a smaller bucket does not repay parallel loops of its own
    SLOTS_AHEAD = 16          # so that a bucket's next cache line is there in time
    NEAR_BYTES = 1 << 19      # rows this close together share a core's own cache


cdef inline void place_as(
    index_t* order, const int64_t[::1] slots, int64_t first, const int64_t* pairs, int position_bits
) noexcept nogil:
    cdef int64_t mask = (<int64_t> 1 << position_bits) - 1, k
    for k in range(slots.shape[0]):
        prefetch_at(<const char*> order, slots[k] + SLOTS_AHEAD, sizeof(index_t))
        order[slots[k]] = <index_t> (first + k if pairs == NULL else pairs[first + k] & mask)


cdef void place(
    Codes order, int64_t start, const int64_t[::1] slots, int64_t first, const int64_t* pairs,
    int position_bits,
) noexcept nogil:
    """Write the positions from `first`, or those in the pairs from there, at `start + slots`."""
    if order.is_narrow:
        place_as(&order.narrow[start], slots, first, pairs, position_bits)
    else:
        place_as(&order.wide[start], slots, first, pairs, position_bits)


@cython.final
cdef class LastRound(Partition):
    """Has a bucket for each bin. It sorts all the labels, or the pairs of one crowded bucket."""

    cdef Codes order
    cdef int64_t start         # in the order
    cdef const int64_t* pairs  # or NULL

    cdef int run(self, Workers workers, int64_t items, int64_t[::1] ends) except -1:
        """`ends` gets the place in the order at which each bin ends."""
        cdef int64_t k
        self.count(workers, items, self.digits.last + 1)
        self.spread(workers)
        for k in range(ends.shape[0]):
            ends[k] = self.start + self.starts[k + 1]
        return 0

    cdef bint move(self, int64_t first, const int64_t[::1] slots, Workspace space) noexcept nogil:
        place(self.order, self.start, slots, first, self.pairs, self.digits.shift)
        return True


@cython.final
cdef class TwoRounds(Partition):
    cdef Codes order
    cdef int64_t[::1] ends  # of each bin, in the order
    # Between the rounds: as many of a label's low bits as fit, and below them its position.
    cdef int64_t[::1] pairs
    cdef int position_bits
    cdef int64_t crowded  # the size from which a bucket gets every thread

    cdef int run(self, Workers workers, Strided labels, int64_t updates) except -1:
        cdef int64_t highest = self.ends.shape[0] - 1, bucket
        self.position_bits = int(updates).bit_length()
        cdef int shift = min(int(highest).bit_length() - BUCKET_BITS, 64 - self.position_bits)
        cdef int64_t buckets = (highest >> shift) + 1  # and one more, for dropped labels
        cdef Scratch scratch = borrow_scratch(updates * sizeof(int64_t))
        self.pairs = <int64_t[:updates]> <int64_t*> scratch.data
        self.digits = digits_of(labels, shift, buckets)
        self.count(workers, updates, buckets + 1)
        self.spread(workers)
        self.crowded = updates + 1
        if workers.count > 1:
            self.crowded = max(updates // (2 * workers.count), FEWEST_CROWDED)
        with nogil:
            workers.each(<Task> TwoRounds.sort_bucket, self, buckets)
        for bucket in range(buckets):
            if self.starts[bucket + 1] - self.starts[bucket] >= self.crowded:
                self.sort_crowded(bucket, workers)
        return_scratch(scratch)
        return 0

    cdef bint move(self, int64_t first, const int64_t[::1] slots, Workspace space) noexcept nogil:
        cdef int64_t* pairs = &self.pairs[0]
        cdef Digits labels = self.digits
        cdef int64_t bits = self.position_bits, k
        for k in range(slots.shape[0]):
            prefetch_at(<const char*> pairs, slots[k] + SLOTS_AHEAD, sizeof(int64_t))
            pairs[slots[k]] = <uint64_t> number_at(labels, first + k) << bits | first + k
        return True

    cdef Digits bins_in(self, int64_t bucket) noexcept nogil:
        """The bins of a bucket's pairs, counted from its first."""
        cdef int64_t lowest = bucket << self.digits.shift
        cdef int64_t bins = min(<int64_t> 1 << self.digits.shift, self.ends.shape[0] - lowest)
        return Digits(
            <const char*> &self.pairs[self.starts[bucket]], 1, False,
            <uint64_t> lowest << self.position_bits, self.position_bits, bins - 1,
        )

    cdef void sort_bucket(self, Part bucket, Workspace space) noexcept nogil:
        cdef int64_t start = self.starts[bucket.first], items = self.starts[bucket.last] - start
        if items >= self.crowded:
            return
        cdef Digits bins = self.bins_in(bucket.first)
        cdef int64_t lowest = bucket.first << self.digits.shift, first = 0, k
        cdef int64_t[::1] cursors = self.ends[lowest : lowest + bins.last + 1], slots
        for k in range(cursors.shape[0]):
            cursors[k] = 0
        count_digits(bins, 0, items, cursors)
        prefix_sum(cursors, start)
        while first < items:  # each bin's cursor finishes at its end
            slots = space.positions[:min(items - first, BLOCK)]
            assign_digit_slots(bins, first, cursors, slots)
            place(self.order, 0, slots, first, &self.pairs[start], bins.shift)
            first += BLOCK

    cdef int sort_crowded(self, int64_t bucket, Workers workers) except -1:
        cdef LastRound last = LastRound()
        cdef int64_t start = self.starts[bucket], lowest = bucket << self.digits.shift
        last.order, last.start, last.pairs = self.order, start, &self.pairs[start]
        last.digits = self.bins_in(bucket)
        return last.run(
            workers, self.starts[bucket + 1] - start,
            self.ends[lowest : lowest + last.digits.last + 1],
        )


@cython.final
cdef class Ascent:
    """Finds whether the labels ascend with none dropped, and if so their offsets."""

    cdef Digits labels
    cdef int64_t[::1] offsets
    cdef bint descends

    cdef bint run(self, Workers workers, int64_t updates) except -1:
        cdef int64_t parts = workers.parts_for(updates)
        with nogil:
            self.check(Part(0, 0, min(updates, BLOCK)), workers.own)  # usually enough to tell
            if not self.descends:
                workers.split(<Task> Ascent.check, self, updates, parts)
            if not self.descends:
                workers.split(<Task> Ascent.find_offsets, self, updates, parts)
                self.offsets[self.label_before(updates) + 1 :] = updates
        return not self.descends

    cdef inline int64_t label_before(self, int64_t place) noexcept nogil:
        return number_at(self.labels, place - 1) if place else 0

    cdef void check(self, Part part, Workspace space) noexcept nogil:
        cdef Digits labels = self.labels
        cdef int64_t previous = self.label_before(part.first), k
        for k in range(part.first, part.last):
            if number_at(labels, k) < previous:
                self.descends = True
                return
            previous = number_at(labels, k)

    cdef void find_offsets(self, Part part, Workspace space) noexcept nogil:
        cdef Digits labels = self.labels
        cdef int64_t[::1] offsets = self.offsets
        cdef int64_t bin = self.label_before(part.first), k
        for k in range(part.first, part.last):
            while bin < number_at(labels, k):
                bin += 1
                offsets[bin] = k


def is_scattered(index, int64_t row_bytes):
    """Whether neighbours in a vector mostly name rows that lie far apart, going by a sample."""
    step, last = len(index) // 255 | 1, len(index) - 1
    gaps = np.abs(np.subtract(index[1::step], index[:last:step], dtype=np.float64))
    return 2 * np.count_nonzero(gaps > NEAR_BYTES // row_bytes) > len(gaps)


def group(Strided labels not None, int64_t[::1] offsets not None, order):
    """`Backend.group`. If the labels ascend, `order` is left unset."""
    cdef int64_t updates = labels.layout.shape[0], bins = offsets.shape[0] - 1
    cdef Workers workers = workers_for(2 * updates + bins)
    cdef Ascent ascent = Ascent()
    cdef LastRound once
    cdef TwoRounds twice
    ascent.labels, ascent.offsets, offsets[0] = digits_of(labels, 0, bins), offsets, 0
    if ascent.run(workers, updates):
        return True
    if bins <= ONE_ROUND_BINS:
        once = LastRound()
        once.digits, once.order = ascent.labels, Codes(order)
        once.run(workers, updates, offsets[1:])
    else:
        twice = TwoRounds()
        twice.order, twice.ends = Codes(order), offsets[1:]
        twice.run(workers, labels, updates)
    return False
