from libc.stdint cimport int64_t, uint8_t

from ctensor._cpu.common.scratch cimport Scratch
from ctensor._cpu.common.workers cimport Part, Workers, Workspace


cdef class Lanes:
    cdef int64_t count
    cdef Scratch scratch
    cdef int64_t[::1] starts  # of each lane's table in the scratch, in bytes
    cdef bint failed

    cdef int64_t table_bytes(self, int64_t lane) noexcept nogil
    cdef bint fold(self, Part lane, Workspace space) noexcept nogil
    cdef void merge(self, int64_t lane, Part cells) noexcept nogil
    cdef void finish(self, Part cells, Workspace space) noexcept nogil

    cdef int allocate(self, int64_t count) except -1
    cdef uint8_t* table(self, int64_t lane) noexcept nogil
    cdef bint fold_all(self, Workers workers, int64_t items) noexcept nogil
    cdef void merge_all(self, Workers workers, int64_t cells) noexcept nogil
    cdef void release(self) noexcept

    cdef void fold_lane(self, Part lane, Workspace space) noexcept nogil
    cdef void merge_cells(self, Part cells, Workspace space) noexcept nogil
