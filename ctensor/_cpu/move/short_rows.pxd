from libc.stdint cimport int64_t

from ctensor._core.abi cimport Access


cdef bint has_short_rows(const Access* access) noexcept nogil
# Both handle the updates from `first` to `last`, and return False if some index was invalid.
cdef bint read_short_rows(const Access* access, int64_t first, int64_t last) noexcept nogil
# The cells have the stream's dtype: FLOAT32, FLOAT64, or a 64-bit integer.
cdef bint add_short_rows(
    const Access* access, char* cells, int64_t first, int64_t last
) noexcept nogil
