from libc.stdint cimport int64_t, uint64_t

from ctensor._core.abi cimport View
from ctensor._cpu.groups.words cimport Rows


cdef uint64_t fresh_seed() except 0
cdef int64_t[::1] number_by_hashing(const Rows* rows, const View* codes, bint sort)
cdef int64_t count_by_hashing(const Rows* rows) except -1
