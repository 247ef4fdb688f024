from libc.stdint cimport int64_t

from ctensor._core.abi cimport Access, Operand, product


# The slice axes of an access, cut into independent pieces. One axis at most supplies the columns,
# which the innermost loops run along; the others, and each tile of columns, make separate slices.
cdef struct Slices:
    int64_t count
    int batch_ndim
    int64_t columns
    int64_t tile
    int64_t table_step   # elements between columns
    int64_t stream_step
    int64_t weight_step  # elements between weights, each of which serves `weight_span` columns
    int64_t weight_span
    int64_t mask_step

cdef struct Slice:
    int64_t table_offset
    int64_t stream_offset
    int64_t width
    int64_t weight_offset  # these two count only where the access `is_per_element`
    int64_t mask_offset

cdef Slices slices_of(const Access* access, int64_t widest_tile) noexcept nogil
cdef void put_abreast(const Access* access, Slices* slices, int64_t tile) noexcept nogil
cdef void join_heads(const Access* access, Slices* slices, int64_t widest_tile) noexcept nogil
cdef int64_t narrow_access(Access* access, int axis, int64_t start, int64_t stop) noexcept nogil
cdef bint has_wide_rows(const Access* access) noexcept nogil
cdef Slice slice_at(const Access* access, const Slices* slices, int64_t number) noexcept nogil


cdef inline int64_t elements_per_update(const Access* access) noexcept nogil:
    return product(access.shape + access.update_ndim, access.ndim - access.update_ndim)


cdef inline bint moves_within_updates(const Access* access, const Operand* operand) noexcept nogil:
    cdef int d
    for d in range(access.update_ndim, access.ndim if operand.data != NULL else 0):
        if operand.strides[d]:
            return True
    return False


cdef inline bint is_per_element(const Access* access) noexcept nogil:
    """Whether the weights or the mask differ within an update.

    `apply_block` then finds both by each update's number, so a block must keep those.
    """
    return (
        moves_within_updates(access, &access.weights)
        or moves_within_updates(access, &access.where)
    )
