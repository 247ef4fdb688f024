from libc.stdint cimport int64_t

from ctensor._cpu.scatter.apply cimport Share
from ctensor._cpu.scatter.survey cimport Course


cdef int64_t bucket_bytes(const Course* course, int64_t updates) noexcept nogil
cdef bint scatter_by_buckets(const Course* course, const Share* share, char* scratch) noexcept nogil
