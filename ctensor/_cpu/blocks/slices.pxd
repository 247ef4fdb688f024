from libc.stdint cimport int64_t

from ctensor._core.abi cimport Access, product


# The slice axes of an access, cut into independent pieces. One axis at most supplies the columns,
# which the innermost loops run along; the others, and each tile of columns, make separate slices.
cdef struct Slices:
    int64_t count
    int batch_ndim
    int64_t columns
    int64_t tile
    int64_t table_step   # elements between columns
    int64_t stream_step

cdef struct Slice:
    int64_t table_offset
    int64_t stream_offset
    int64_t width

cdef Slices slices_of(const Access* access, int64_t widest_tile) noexcept nogil
cdef int64_t narrow_access(Access* access, int axis, int64_t start, int64_t stop) noexcept nogil
cdef bint has_wide_rows(const Access* access) noexcept nogil
cdef Slice slice_at(const Access* access, const Slices* slices, int64_t number) noexcept nogil


cdef inline int64_t elements_per_update(const Access* access) noexcept nogil:
    return product(access.shape + access.update_ndim, access.ndim - access.update_ndim)
