"""The lanes engine: private tables, merged in order.

The items are cut into consecutive runs, called lanes, and each is folded into a table of its own.
Where merging rounds, the number of lanes must follow from sizes alone. The bits are then the same
at any thread count.
"""

from libc.stdint cimport int64_t, uint8_t

from ctensor._cpu.common.scratch cimport borrow_scratch, return_scratch
from ctensor._cpu.common.workers cimport Part, Task, Workers, Workspace, divide_up

import numpy as np

cdef enum:
    PADDING = 2048  # keeps one lane's prefetches off the next one's table
    MERGED_TOGETHER = 2048  # cells, which stay in cache while every lane is merged into them


cdef class Lanes:
    """A subclass gives the first four methods, and calls the next ones in their order."""

    cdef int64_t table_bytes(self, int64_t lane) noexcept nogil:
        return 0

    cdef bint fold(self, Part lane, Workspace space) noexcept nogil:
        """Clear the lane's table and fold its items into it. False if one is invalid."""
        return False

    cdef void merge(self, int64_t lane, Part cells) noexcept nogil:
        """Merge some cells of a lane with those of the lanes before it, from lane 1 on."""

    cdef void finish(self, Part cells, Workspace space) noexcept nogil:
        """Deliver cells that every lane has been merged into."""

    cdef int allocate(self, int64_t count) except -1:
        cdef int64_t used = 0, lane
        self.count, self.failed, self.starts = count, False, np.empty(count, np.int64)
        for lane in range(count):
            self.starts[lane] = used
            used += (divide_up(self.table_bytes(lane), PADDING) + 1) * PADDING
        self.scratch = borrow_scratch(used)
        return 0

    cdef uint8_t* table(self, int64_t lane) noexcept nogil:
        return <uint8_t*> self.scratch.data + self.starts[lane]

    cdef bint fold_all(self, Workers workers, int64_t items) noexcept nogil:
        workers.split(<Task> Lanes.fold_lane, self, items, self.count)
        return not self.failed

    cdef void merge_all(self, Workers workers, int64_t cells) noexcept nogil:
        workers.chunks(<Task> Lanes.merge_cells, self, cells, MERGED_TOGETHER)

    cdef void release(self) noexcept:
        return_scratch(self.scratch)
        self.scratch = None

    cdef void fold_lane(self, Part lane, Workspace space) noexcept nogil:
        if not self.fold(lane, space):
            self.failed = True

    cdef void merge_cells(self, Part cells, Workspace space) noexcept nogil:
        cdef int64_t lane
        for lane in range(1, self.count):
            self.merge(lane, cells)
        self.finish(cells, space)
