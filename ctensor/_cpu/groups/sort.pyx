"""A Plan's stable sort: a counting sort, in two rounds when there are many bins.

The first round spreads the updates over a few hundred buckets of neighbouring bins, so that its
write positions stay in cache. The second sorts each bucket: as one task or, if it is crowded, on
every thread. Labels that ascend already are only scanned for their offsets.
"""

cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t

from ctensor._cpu.common.loop cimport BLOCK, LOOKAHEAD, prefetch
from ctensor._cpu.common.partition cimport Partition, assign_slots, count_keys, prefix_sum
from ctensor._cpu.common.scratch cimport Scratch, borrow_scratch, return_scratch
from ctensor._cpu.common.workers cimport Part, Task, Workers, Workspace, workers_for
from ctensor._cpu.groups.indices cimport Codes, Indices, index_at, index_t

cdef enum:
    ONE_ROUND_BINS = 2048     # with more, the lines being written no longer stay in cache
    BUCKET_BITS = 8
    FEWEST_CROWDED = 1 << 16  # a smaller bucket does not repay parallel loops of its own

ctypedef void (*BucketFinder)(
    const int64_t*, uint32_t*, int64_t, uint64_t, int, uint32_t
) noexcept nogil


cdef extern from "ctensor/host/loop.h" nogil:
    BucketFinder widest "CT_WIDEST"(BucketFinder function)


cdef void find_buckets(
    const int64_t* labels, uint32_t* keys, int64_t count, uint64_t bins, int shift, uint32_t outside
) noexcept nogil:
    cdef int64_t k
    for k in range(count):
        keys[k] = <uint64_t> labels[k] >> shift if <uint64_t> labels[k] < bins else outside


cdef BucketFinder widest_find_buckets = widest(find_buckets)


cdef class ByLabel(Partition):
    """An item's bucket is `label >> shift`. Labels outside the bins go to the last bucket."""

    cdef bint read_keys(self, int64_t first, uint32_t[::1] keys, Workspace space) noexcept nogil:
        """It leaves the labels in `space.places`."""
        cdef int64_t count = keys.shape[0]
        self.labels.read(first, space.places[:count])
        widest_find_buckets(
            &space.places[0], &keys[0], count, self.bins, self.shift, self.buckets - 1
        )
        return True


cdef inline void place_as(
    index_t[::1] order, const int64_t[::1] slots, const int64_t[::1] positions
) noexcept nogil:
    cdef int64_t count = slots.shape[0], k
    for k in range(count):
        prefetch(&order[slots[min(k + LOOKAHEAD, count - 1)]])
        order[slots[k]] = <index_t> positions[k]


cdef void place(Codes order, const int64_t[::1] slots, const int64_t[::1] positions) noexcept nogil:
    if order.is_narrow:
        place_as(order.narrow, slots, positions)
    else:
        place_as(order.wide, slots, positions)


@cython.final
cdef class OneRound(ByLabel):
    cdef Codes order

    cdef bint move(self, int64_t first, const int64_t[::1] slots, Workspace space) noexcept nogil:
        cdef int64_t[::1] positions = space.picks
        cdef int64_t k
        for k in range(slots.shape[0]):
            positions[k] = first + k
        place(self.order, slots, positions)
        return True


@cython.final
cdef class TwoRounds(ByLabel):
    cdef Codes order
    cdef int64_t[::1] offsets
    cdef int64_t[::1] pairs  # between the rounds: a position, and then the label's low `shift` bits
    cdef int64_t crowded     # the size from which a bucket gets every thread

    cdef bint move(self, int64_t first, const int64_t[::1] slots, Workspace space) noexcept nogil:
        cdef int64_t[::1] pairs = self.pairs, labels = space.places
        cdef int64_t shift = self.shift, low_bits = (<int64_t> 1 << shift) - 1, k
        for k in range(slots.shape[0]):
            prefetch(&pairs[slots[k]] + 16)
            pairs[slots[k]] = (first + k) << shift | labels[k] & low_bits
        return True

    cdef void read_low_bits(self, int64_t first, uint32_t[::1] keys) noexcept nogil:
        cdef int64_t[::1] pairs = self.pairs
        cdef int64_t low_bits = (<int64_t> 1 << self.shift) - 1, k
        for k in range(keys.shape[0]):
            keys[k] = pairs[first + k] & low_bits

    cdef void write_order(
        self, int64_t first, const int64_t[::1] slots, Workspace space
    ) noexcept nogil:
        cdef int64_t[::1] pairs = self.pairs, positions = space.picks
        cdef int64_t shift = self.shift, k
        for k in range(slots.shape[0]):
            positions[k] = <uint64_t> pairs[first + k] >> shift
        place(self.order, slots, positions)

    cdef void sort_bucket(self, Part bucket, Workspace space) noexcept nogil:
        cdef int64_t start = self.starts[bucket.first], end = self.starts[bucket.last], first, count
        if end - start >= self.crowded:
            return
        # Each bin's cursor finishes at its end, which is the next bin's offset.
        cdef int64_t[::1] cursors = self.offsets[
            (bucket.first << self.shift) + 1 : min(bucket.last << self.shift, self.bins) + 1
        ]
        for first in range(cursors.shape[0]):
            cursors[first] = 0
        first = start
        while first < end:
            count = min(end - first, BLOCK)
            self.read_low_bits(first, space.keys[:count])
            count_keys(space.keys[:count], cursors)
            first += BLOCK
        prefix_sum(cursors, start)
        first = start
        while first < end:
            count = min(end - first, BLOCK)
            self.read_low_bits(first, space.keys[:count])
            assign_slots(space.keys[:count], cursors, space.positions)
            self.write_order(first, space.positions[:count], space)
            first += BLOCK

    cdef int sort_crowded(self, int64_t bucket, Workers workers) except -1:
        cdef CrowdedBucket crowded = CrowdedBucket()
        cdef int64_t lowest = bucket << self.shift, k
        cdef int64_t bins = min(<int64_t> 1 << self.shift, self.bins - lowest)
        crowded.sort, crowded.start = self, self.starts[bucket]
        crowded.count(workers, self.starts[bucket + 1] - crowded.start, bins)
        for k in range(1, bins + 1):
            self.offsets[lowest + k] = crowded.start + crowded.starts[k]
        crowded.spread(workers)
        return 0

    cdef int run(self, Workers workers, int64_t updates) except -1:
        cdef int64_t buckets = ((self.bins - 1) >> self.shift) + 1, bucket
        cdef Scratch scratch = borrow_scratch(updates * sizeof(int64_t))
        self.pairs = <int64_t[:updates]> <int64_t*> scratch.data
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


@cython.final
cdef class CrowdedBucket(Partition):
    cdef TwoRounds sort
    cdef int64_t start

    cdef bint read_keys(self, int64_t first, uint32_t[::1] keys, Workspace space) noexcept nogil:
        self.sort.read_low_bits(self.start + first, keys)
        return True

    cdef bint move(self, int64_t first, const int64_t[::1] slots, Workspace space) noexcept nogil:
        cdef int64_t[::1] places = space.places[:slots.shape[0]]
        cdef int64_t start = self.start, k
        for k in range(slots.shape[0]):
            places[k] = start + slots[k]
        self.sort.write_order(start + first, places, space)
        return True


@cython.final
cdef class Ascent:
    """Finds whether the labels ascend with none skipped, and if so their offsets."""

    cdef Indices labels
    cdef int64_t[::1] offsets
    cdef bint descends

    cdef void check(self, Part part, Workspace space) noexcept nogil:
        cdef int64_t previous = index_at(self.labels, part.first - 1) if part.first else 0, label, k
        for k in range(part.first, part.last):
            label = index_at(self.labels, k)
            if label < previous:
                self.descends = True
                return
            previous = label

    cdef void find_offsets(self, Part part, Workspace space) noexcept nogil:
        cdef int64_t[::1] offsets = self.offsets
        cdef int64_t bin = index_at(self.labels, part.first - 1) if part.first else 0, label, k
        for k in range(part.first, part.last):
            label = index_at(self.labels, k)
            while bin < label:
                bin += 1
                offsets[bin] = k


cdef bint offsets_if_ascending(
    Indices labels, int64_t updates, int64_t[::1] offsets, Workers workers
) except -1:
    cdef Ascent ascent = Ascent()
    cdef int64_t parts = workers.parts_for(updates)
    ascent.labels, ascent.offsets = labels, offsets
    with nogil:
        ascent.check(Part(0, 0, min(updates, BLOCK)), workers.own)  # usually enough to tell
        if not ascent.descends:
            workers.split(<Task> Ascent.check, ascent, updates, parts)
        if not ascent.descends:
            workers.split(<Task> Ascent.find_offsets, ascent, updates, parts)
            offsets[index_at(labels, updates - 1) + 1 if updates else 0 :] = updates
    return not ascent.descends


def group(labels, int64_t[::1] offsets not None, order):
    """`Backend.group`. If the labels ascend, `order` is left unset."""
    cdef int64_t updates = len(labels), bins = offsets.shape[0] - 1
    cdef Workers workers = workers_for(2 * updates + bins)
    cdef Indices indices = Indices(labels)
    cdef OneRound once
    cdef TwoRounds twice
    offsets[0] = 0
    if offsets_if_ascending(indices, updates, offsets, workers):
        return True
    if bins <= ONE_ROUND_BINS:
        once = OneRound()
        once.labels, once.bins, once.order = indices, bins, Codes(order)
        once.count(workers, updates, bins + 1)
        once.spread(workers)
        offsets[:] = once.starts[: bins + 1]
    else:
        twice = TwoRounds()
        twice.labels, twice.bins, twice.order, twice.offsets = indices, bins, Codes(order), offsets
        # The low bits must fit in a key, and beside a position.
        twice.shift = min(
            int(bins - 1).bit_length() - BUCKET_BITS, 32, 63 - int(updates).bit_length()
        )
        twice.run(workers, updates)
    return False
