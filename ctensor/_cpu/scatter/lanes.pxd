from libc.stdint cimport int64_t

from ctensor._core.abi cimport Access, Scatter


cdef int64_t lane_count(const Access* access, const Scatter* work, int threads) noexcept
cdef bint scatter_by_lanes(
    const Access* access, const Scatter* work, int64_t lanes, int threads
) except -1
cdef int reset_fresh_cells(const Scatter* work) except -1
