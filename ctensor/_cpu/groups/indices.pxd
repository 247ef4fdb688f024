cimport cython
from libc.stdint cimport int32_t, int64_t

ctypedef fused index_t:
    int32_t
    int64_t


@cython.final
cdef class Indices:
    cdef const int32_t[:] narrow
    cdef const int64_t[:] wide
    cdef int size  # of an item in bytes, or 0 for the numbers 0, 1, 2, ...

    cdef void read(self, int64_t first, int64_t[::1] block) noexcept nogil


@cython.final
cdef class Codes:
    cdef int32_t[::1] narrow
    cdef int64_t[::1] wide
    cdef bint is_narrow
    cdef int64_t count

    cdef void write(self, int64_t first, const int64_t[::1] block) noexcept nogil


cdef inline int64_t index_at(Indices indices, int64_t k) noexcept nogil:
    if indices.size == 4:
        return indices.narrow[k]
    return indices.wide[k] if indices.size else k


cdef inline int64_t code_at(Codes codes, int64_t k) noexcept nogil:
    return codes.narrow[k] if codes.is_narrow else codes.wide[k]
