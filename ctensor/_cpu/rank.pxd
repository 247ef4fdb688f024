from libc.stdint cimport int64_t

from ctensor._core.abi cimport View


cdef int64_t rank_rows(const View* keys, const View* labels) except -1
