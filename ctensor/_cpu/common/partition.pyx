"""The partition engine: a stable count, prefix sum and spread of items into buckets.

Each part of the items counts its keys. The prefix sum runs over the buckets, and within a bucket
over the parts, so items keep their order and the result is the same for any number of parts.
"""

from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

from ctensor._core.abi cimport INT32
from ctensor._core.storage cimport Strided
from ctensor._cpu.common.loop cimport BLOCK, CACHE_LINE, GROUP, prefetch_at, read_once
from ctensor._cpu.common.workers cimport Part, Task, Workers, Workspace

import numpy as np

cdef enum:
    ITEMS_PER_CURSOR = 8  # more parts than workers pay only while the cursors stay this cheap
    SUMMED_TOGETHER = 2048
    NUMBERS_AHEAD = 256

ctypedef fused number_t:
    int32_t
    int64_t


cdef class Partition:
    """A subclass gives `move`, and `digits` or `read_keys`. Call `count`, and then `spread`."""

    cdef bint read_keys(self, int64_t first, uint32_t[::1] keys, Workspace space) noexcept nogil:
        """Fill `keys` with the buckets of up to BLOCK items from `first`. False if one has none."""
        return False

    cdef bint move(self, int64_t first, const int64_t[::1] slots, Workspace space) noexcept nogil:
        """Write the items from `first` to their slots. Any keys read are in `space.keys`."""
        return False

    cdef bint count(self, Workers workers, int64_t items, int64_t buckets) except -1:
        """Set `starts`. False if `read_keys` failed."""
        cdef int64_t parts = workers.parts_for(items)
        while parts > workers.count and parts * buckets * ITEMS_PER_CURSOR > items:
            parts -= workers.count
        parts = min(parts, items // (buckets + 1) + 1)
        self.items, self.buckets, self.failed = items, buckets, False
        self.cursors = np.zeros((parts, buckets + CACHE_LINE // sizeof(int64_t)), np.int64)
        self.starts = np.zeros(buckets + 1, np.int64)
        with nogil:
            workers.split(<Task> Partition.count_part, self, items, parts)
            workers.chunks(<Task> Partition.total_buckets, self, buckets, SUMMED_TOGETHER)
            prefix_sum(self.starts, 0)
            workers.chunks(<Task> Partition.open_buckets, self, buckets, SUMMED_TOGETHER)
        return not self.failed

    cdef bint spread(self, Workers workers) except -1:
        """Move every item, to a slot below `items`. False if `read_keys` or `move` failed.

        If another thread has changed the keys since the count, some slots may stay unwritten.
        """
        with nogil:
            workers.split(<Task> Partition.spread_part, self, self.items, self.cursors.shape[0])
        return not self.failed

    cdef void count_part(self, Part part, Workspace space) noexcept nogil:
        cdef int64_t[::1] counts = self.cursors[part.number]
        cdef uint32_t[::1] keys
        if self.digits.numbers != NULL:
            count_digits(self.digits, part.first, part.last, counts)
            return
        while part.first < part.last:
            keys = space.keys[:min(part.last - part.first, BLOCK)]
            if not self.read_keys(part.first, keys, space):
                self.failed = True
                return
            count_keys(keys, counts)
            part.first += BLOCK

    cdef void total_buckets(self, Part buckets, Workspace space) noexcept nogil:
        """Turn each part's counts into its first positions within the buckets."""
        cdef int64_t[::1] totals = self.starts, counts
        cdef int64_t number, k
        for number in range(self.cursors.shape[0]):
            counts = self.cursors[number]
            for k in range(buckets.first, buckets.last):
                counts[k], totals[k] = totals[k], totals[k] + counts[k]

    cdef void open_buckets(self, Part buckets, Workspace space) noexcept nogil:
        cdef int64_t[::1] starts = self.starts, cursors
        cdef int64_t number, k
        for number in range(self.cursors.shape[0]):
            cursors = self.cursors[number]
            for k in range(buckets.first, buckets.last):
                cursors[k] += starts[k]

    cdef void spread_part(self, Part part, Workspace space) noexcept nogil:
        cdef int64_t[::1] cursors = self.cursors[part.number], slots
        cdef uint32_t[::1] keys
        cdef int64_t count
        while part.first < part.last:
            count = min(part.last - part.first, BLOCK)
            keys, slots = space.keys[:count], space.positions[:count]
            if self.digits.numbers != NULL:
                assign_digit_slots(self.digits, part.first, cursors, slots)
            elif self.read_keys(part.first, keys, space):
                assign_slots(keys, cursors, slots)
            else:
                break
            if not (all_below(slots, self.items) and self.move(part.first, slots, space)):
                break
            part.first += count
        if part.first < part.last:
            self.failed = True


cdef inline bint all_below(const int64_t[::1] slots, int64_t limit) noexcept nogil:
    cdef uint64_t signs = 0
    cdef Py_ssize_t k
    for k in range(slots.shape[0]):
        signs |= limit - 1 - slots[k]
    return not signs >> 63


cdef Digits digits_of(Strided numbers, int shift, uint64_t last) noexcept:
    """Of an int32 or int64 vector, which must outlive them. Negative numbers get the last digit."""
    cdef bint narrow = numbers.layout.dtype == INT32
    return Digits(numbers.layout.data, numbers.layout.strides[0], narrow, 0, shift, last)


cdef inline uint64_t digit_at(const number_t* number, Digits digits) noexcept nogil:
    return min((<uint64_t> <int64_t> read_once(number) - digits.low) >> digits.shift, digits.last)


cdef inline void advance(
    const number_t* numbers, Digits digits, int64_t count, int64_t* cursors, int64_t* slots,
    bint has_slots,
) noexcept nogil:
    cdef size_t group[GROUP]
    cdef int64_t slot, k = 0, j
    while k + GROUP <= count:
        prefetch_at(<const char*> numbers, NUMBERS_AHEAD, digits.stride * sizeof(number_t))
        for j in range(GROUP):
            group[j] = digit_at(numbers, digits)
            numbers += digits.stride
        for j in range(GROUP):
            slot = cursors[group[j]]
            cursors[group[j]] = slot + 1
            if has_slots:
                slots[k + j] = slot
        k += GROUP
    for j in range(k, count):
        group[0] = digit_at(numbers + (j - k) * digits.stride, digits)
        if has_slots:
            slots[j] = cursors[group[0]]
        cursors[group[0]] += 1


cdef void count_digits(
    Digits digits, int64_t first, int64_t last, int64_t[::1] counts
) noexcept nogil:
    """As `count_keys`, for the numbers from `first` up to `last`."""
    cdef int64_t start = first * digits.stride, count = last - first
    if digits.narrow:
        advance(<const int32_t*> digits.numbers + start, digits, count, &counts[0], NULL, False)
    else:
        advance(<const int64_t*> digits.numbers + start, digits, count, &counts[0], NULL, False)


cdef void assign_digit_slots(
    Digits digits, int64_t first, int64_t[::1] cursors, int64_t[::1] slots
) noexcept nogil:
    """As `assign_slots`, for one number for each slot, from `first`."""
    cdef int64_t start = first * digits.stride, count = slots.shape[0]
    cdef int64_t* out = &slots[0]
    if digits.narrow:
        advance(<const int32_t*> digits.numbers + start, digits, count, &cursors[0], out, True)
    else:
        advance(<const int64_t*> digits.numbers + start, digits, count, &cursors[0], out, True)
