from libc.stdint cimport int64_t

from ctensor._cpu.groups.words cimport Rows


cdef int sort_rows(Rows rows, int64_t[::1] picks) except -1
