from ctensor._core.abi cimport Access, Scatter


cdef bint run_scatter(const Access* access, const Scatter* work) except -1
