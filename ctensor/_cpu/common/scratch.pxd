cimport cython
from libc.stdint cimport int64_t, uint8_t


@cython.final
cdef class Scratch:
    cdef uint8_t[::1] memory
    cdef int64_t used
    cdef char* data  # aligned to 128 bytes

cdef Scratch borrow_scratch(int64_t byte_count)
cdef void return_scratch(Scratch scratch) noexcept
