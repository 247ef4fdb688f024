"""A hash table that lasts between calls, and numbers bins in the order in which they first come."""

cimport cython
from libc.stdint cimport int64_t, uint64_t

from ctensor._cpu.common.workers cimport Part, Task, Workers, Workspace, workers_for

import os

import numpy as np

# All threads look up a round of labels. Then one adds those that were missing.
cdef enum:
    ROUND = 1 << 16
    TASK_LABELS = 1 << 11

cdef uint64_t GOLDEN = 0x9E3779B97F4A7C15ULL
# So that no file can list bins that all collide. The slots' numbers do not depend on it.
cdef uint64_t SEED = int.from_bytes(os.urandom(8), "little")


@cython.final
cdef class Slots:
    """Room for `capacity` bins. For one thread at a time."""

    cdef int64_t[::1] bins   # each slot's bin
    cdef int64_t[::1] table  # by hash, with linear probing: one more than a slot, or 0
    cdef int64_t count
    cdef int shift
    cdef const int64_t* labels  # those of this round
    cdef int64_t* found
    cdef bint has_missed

    def __cinit__(self, int64_t capacity):
        cdef int bits = int(2 * capacity + 1).bit_length()
        self.bins, self.table = np.empty(capacity, np.int64), np.zeros(2 ** int(bits), np.int64)
        self.shift = 64 - bits

    cdef inline int64_t* entry_of(self, int64_t bin) noexcept nogil:
        """Where the bin is in the table, or would go."""
        cdef uint64_t at = (<uint64_t> bin ^ SEED) * GOLDEN
        at = (at ^ at >> 32) * GOLDEN >> self.shift
        while self.table[at] and self.bins[self.table[at] - 1] != bin:
            at = (at + 1) & (self.table.shape[0] - 1)
        return &self.table[at]

    cdef void look_up(self, Part part, Workspace _space) noexcept nogil:
        cdef bint has_missed = False
        cdef int64_t k
        for k in range(part.first, part.last):
            self.found[k] = -1 if self.labels[k] < 0 else self.entry_of(self.labels[k])[0] - 1
            has_missed |= self.found[k] < 0 <= self.labels[k]
        if has_missed:
            self.has_missed = True

    cdef void add_missing(self, int64_t length) noexcept nogil:
        cdef int64_t* entry
        cdef int64_t bin, k
        for k in range(length):
            bin = self.labels[k]
            if self.found[k] < 0 <= bin:
                entry = self.entry_of(bin)
                if not entry[0]:
                    self.bins[self.count] = bin
                    self.count += 1
                    entry[0] = self.count
                self.found[k] = entry[0] - 1

    def find(self, bins):
        """The slot of each bin in a vector, and -1 for -1. New bins get the next slots."""
        cdef const int64_t[::1] labels = np.ascontiguousarray(bins, np.int64)
        cdef int64_t total = labels.shape[0], first = 0, length
        if total > self.bins.shape[0] - self.count:
            raise ValueError(f"there is no room for {total} more bins")
        slots = np.empty(total, np.int64)
        cdef int64_t[::1] found = slots
        cdef Workers workers = workers_for(total)
        with nogil:
            while first < total:
                length = min(total - first, ROUND)
                self.labels, self.found, self.has_missed = &labels[first], &found[first], False
                workers.chunks(<Task> Slots.look_up, self, length, TASK_LABELS)
                if self.has_missed:
                    self.add_missing(length)
                first += length
        return slots

    def used(self):
        """The bin in each slot that has one."""
        return np.asarray(self.bins)[: self.count]
