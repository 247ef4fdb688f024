from ctensor._core.abi cimport Access, Scatter


cdef bint suits_tally(const Access* access, const Scatter* work) noexcept
cdef int scatter_by_tally(const Access* access, const Scatter* work) except -1
