from ctensor._core.abi cimport Access


cdef bint run_gather(const Access* access) except -1
