from ctensor._core.abi cimport Access, Scatter


cdef bint suits_groups(const Access* access, const Scatter* work, bint has_lanes) noexcept
cdef int scatter_by_groups(const Access* access, const Scatter* work, int threads) except -1
