from libc.stdint cimport int64_t, uint64_t

from ctensor._cpu.groups.indices cimport Codes
from ctensor._cpu.groups.words cimport Rows


cdef uint64_t fresh_seed() except 0
cdef int64_t[::1] number_by_hashing(Rows rows, Codes codes, bint sort)
cdef int64_t count_by_hashing(Rows rows) except -1
