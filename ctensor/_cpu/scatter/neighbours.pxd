from libc.stdint cimport int64_t

from ctensor._cpu.scatter.apply cimport Job, Share


cdef int64_t neighbour_bytes(int64_t updates) noexcept nogil
cdef bint scatter_by_neighbours(
    const Job* job, const Share* share, int threads, char* scratch
) noexcept nogil
