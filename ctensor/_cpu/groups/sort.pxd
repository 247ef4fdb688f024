from libc.stdint cimport int64_t

from ctensor._cpu.common.partition cimport Partition
from ctensor._cpu.groups.indices cimport Indices


cdef class ByLabel(Partition):
    cdef Indices labels
    cdef int64_t bins
    cdef int shift
