"""The partition engine: a stable count, prefix sum and spread of items into buckets.

Each part of the items counts its keys. The prefix sum runs over the buckets, and within a bucket
over the parts, so items keep their order and the result is the same for any number of parts.
"""

from libc.stdint cimport int64_t, uint32_t, uint64_t

from ctensor._cpu.common.loop cimport BLOCK, CACHE_LINE
from ctensor._cpu.common.workers cimport Part, Task, Workers, Workspace

import numpy as np

cdef enum:
    ITEMS_PER_CURSOR = 8  # more parts than workers pay only while the cursors stay this cheap
    SUMMED_TOGETHER = 2048


cdef class Partition:
    """A subclass gives the keys and moves the payload. Call `count`, and then `spread`."""

    cdef bint read_keys(self, int64_t first, uint32_t[::1] keys, Workspace space) noexcept nogil:
        """Fill `keys` with the buckets of up to BLOCK items from `first`. False if one has none."""
        return False

    cdef bint move(self, int64_t first, const int64_t[::1] slots, Workspace space) noexcept nogil:
        """Write the items from `first` to their slots. `space.keys` still holds their keys."""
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
            if not self.read_keys(part.first, keys, space):
                break
            assign_slots(keys, cursors, slots)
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
