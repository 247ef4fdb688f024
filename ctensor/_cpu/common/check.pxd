from ctensor._core.abi cimport Access


cdef bint check_access(const Access* access, bint indices_too) except -1
cdef bint locate_updates(const Access* access) except -1
