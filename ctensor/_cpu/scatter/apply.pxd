from libc.stdint cimport int64_t

from ctensor._core.abi cimport MAX_REDUCTIONS, Access, Scatter
from ctensor._cpu.common.producer cimport Block, Producer
from ctensor._cpu.common.resolve cimport Places
from ctensor._cpu.common.slices cimport Slice, Slices


# A scatter with its loop order decided.
cdef struct Job:
    const Access* access
    const Scatter* work
    Places places
    Slices slices
    bint large  # the cells do not stay in the nearest caches
    bint streaming  # nor do the inputs stay in any
    int64_t places_ahead, values_ahead  # if so, the bytes from an input to what comes later
    bint sums_rows  # `sum_rows` can stand in for the reducer's own loop
    bint sums_heads  # or `sum_heads` can
    bint sums_series  # or `sum_series`, for a whole tile
    bint by_element  # each element is weighted or left out on its own
    bint narrows  # the reducer's dtype may not hold a value or a weight

# The part of a job that one thread applies, in order. Ranges are half-open.
cdef struct Share:
    int64_t first_update, last_update
    int64_t first_slice, last_slice
    int64_t first_place, last_place
    bint large_part  # it owns so many of the updates that filtering them out would not pay
    char* cells[<int> MAX_REDUCTIONS]

cdef int64_t state_bytes(const Scatter* work) noexcept nogil
cdef Job job_of(const Access* access, const Scatter* work, int64_t widest_tile) noexcept nogil
cdef Share whole_share(const Job* job) noexcept nogil
cdef bint apply_share(const Job* job, const Share* share) noexcept nogil
cdef bint apply_blocks(const Job* job, const Share* share, Producer* producer) noexcept nogil
cdef int64_t apply_block(
    const Job* job, const Share* share, const Slice* piece, const Block* block
) noexcept nogil
