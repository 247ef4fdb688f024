from ctensor._core.abi cimport Access, Scatter


cdef bint scatter_by_lanes(const Access* access, const Scatter* work, int threads) except -1
cdef int reset_fresh_cells(const Scatter* work) except -1
