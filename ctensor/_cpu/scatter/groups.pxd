from ctensor._core.abi cimport Access, Scatter


cdef bint suits_groups(const Access* access, bint has_lanes, bint may_crowd) noexcept
cdef int scatter_by_groups(const Access* access, const Scatter* work, int threads) except -1
