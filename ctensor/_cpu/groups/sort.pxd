from libc.stdint cimport int64_t

from ctensor._core.abi cimport View
from ctensor._cpu.groups.parts cimport Cut, Part


# One round of a counting sort. Label k lies `k * stride` items into `labels`.
cdef struct Round:
    const char* labels
    bint narrow
    int64_t stride
    int64_t lowest     # a label's bucket is (label - lowest) >> shift
    int64_t extent     # labels this far from the lowest, or below it, go to one more bucket
    int shift
    int64_t buckets
    int64_t* starts    # of each bucket, and of the one more
    int64_t* cursors   # (parts, step): first counts, then where each part writes next
    int64_t step
    Cut cut

cdef object count_round(Round* counting, int64_t count, int64_t start)
cdef void next_slots(
    const Round* counting, Part part, int64_t first, int64_t[::1] slots
) noexcept nogil
cdef bint group_labels(const View* labels, const View* offsets, const View* order) except -1
