from libc.stdint cimport int64_t

from ctensor._core.abi cimport Finalize


cdef int reset_states(int reducer, char* states, int64_t count, const char* values) except -1
cdef int merge_states(int reducer, char* states, int64_t count, const char* later) except -1
cdef bint finalize_states(const Finalize* work) except -1
