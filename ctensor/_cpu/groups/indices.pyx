"""Vectors that hold either int32 or int64, so that a kernel needs only one version for both."""

cimport cython
from libc.stdint cimport int64_t


cdef inline void widen(const index_t[:] vector, int64_t first, int64_t[::1] block) noexcept nogil:
    cdef const index_t* dense = &vector[first]
    cdef int64_t k
    if vector.strides[0] == sizeof(index_t):
        for k in range(block.shape[0]):
            block[k] = dense[k]
    else:
        for k in range(block.shape[0]):
            block[k] = vector[first + k]


@cython.final
cdef class Indices:
    """A vector to read. None stands for 0, 1, 2, ..."""

    def __cinit__(self, vector):
        self.size = 0 if vector is None else vector.itemsize
        if self.size == 4:
            self.narrow = vector
        elif self.size:
            self.wide = vector

    cdef void read(self, int64_t first, int64_t[::1] block) noexcept nogil:
        """Check the copy, not the vector, which another thread may be rewriting."""
        cdef int64_t k
        if self.size == 4:
            widen(self.narrow, first, block)
        elif self.size:
            widen(self.wide, first, block)
        else:
            for k in range(block.shape[0]):
                block[k] = first + k


cdef inline void store(index_t[::1] vector, int64_t first, const int64_t[::1] block) noexcept nogil:
    cdef int64_t k
    for k in range(block.shape[0]):
        vector[first + k] = <index_t> block[k]


@cython.final
cdef class Codes:
    """A dense, private vector to write."""

    def __cinit__(self, vector):
        self.is_narrow, self.count = vector.itemsize == 4, len(vector)
        if self.is_narrow:
            self.narrow = vector
        else:
            self.wide = vector

    cdef void write(self, int64_t first, const int64_t[::1] block) noexcept nogil:
        if self.is_narrow:
            store(self.narrow, first, block)
        else:
            store(self.wide, first, block)
