"""Cuts an access into independent pieces, along the axes that no index touches."""

from libc.stdint cimport int64_t

from ctensor._core.abi cimport Access, Operand, item_size, offset_of, product
from ctensor._core.layout cimport magnitude

cdef enum:
    FEW_UPDATES = 16
    # With few updates, this many strided columns stay cached from one update to the next.
    STRIDED_TILE = 256
    WIDE_ROW_BYTES = 128


cdef Slices slices_of(const Access* access, int64_t widest_tile) noexcept nogil:
    cdef int last = access.ndim - 1
    cdef Slices slices = Slices(1, access.ndim - access.update_ndim, 1, 1, 0, 0, 0, 1, 0)
    cdef bint tight = slices.batch_ndim and runs_tighter_than_updates(access, last)
    if tight or (slices.batch_ndim and product(access.shape, access.update_ndim) < FEW_UPDATES):
        put_abreast(access, &slices, widest_tile if tight else min(widest_tile, STRIDED_TILE))
    else:
        slices.count = elements_per_update(access)
    return slices


cdef void put_abreast(const Access* access, Slices* slices, int64_t tile) noexcept nogil:
    """Let the last axis supply the columns of slices that have none."""
    cdef int last = access.ndim - 1
    slices.batch_ndim -= 1
    slices.columns = access.shape[last]
    slices.tile = min(slices.columns, tile)
    slices.table_step = access.table.strides[last]
    slices.stream_step = access.stream.strides[last]
    if access.weights.data != NULL:
        slices.weight_step = access.weights.strides[last]
    if access.where.data != NULL:
        slices.mask_step = access.where.strides[last]
    slices.count = product(access.shape + access.update_ndim, slices.batch_ndim) * tiles(slices)


cdef void join_heads(const Access* access, Slices* slices, int64_t widest_tile) noexcept nogil:
    """Make one row of dense rows that lie end to end and only differ in their weight."""
    cdef int heads = access.update_ndim + slices.batch_ndim - 1
    if slices.weight_step or slices.tile != slices.columns:
        return
    slices.weight_span = slices.columns
    if (
        slices.batch_ndim and access.shape[heads] * slices.columns <= widest_tile
        and access.table.strides[heads] == access.stream.strides[heads] == slices.columns
    ):
        slices.batch_ndim -= 1
        slices.count //= access.shape[heads]
        slices.tile = slices.columns = slices.columns * access.shape[heads]
        slices.weight_step = access.weights.strides[heads]


cdef bint runs_tighter_than_updates(const Access* access, int axis) noexcept nogil:
    cdef int64_t stream_step = magnitude(access.stream.strides[axis])
    cdef int64_t update_step = magnitude(
        access.source.stride if access.source.operand.data != NULL
        else access.stream.strides[access.update_ndim - 1]
    )
    cdef int part
    if 0 < stream_step < update_step:
        return True
    for part in range(access.index_count):
        if magnitude(access.table.strides[axis]) > magnitude(access.indices[part].stride):
            return False
    return True


cdef bint has_wide_rows(const Access* access) noexcept nogil:
    """Whether an update's values are a row that reads almost as fast at random as in order."""
    cdef int last = access.ndim - 1
    return (
        last == access.update_ndim and access.stream.strides[last] == 1
        and access.shape[last] * item_size(access.stream.dtype) >= WIDE_ROW_BYTES
    )


cdef inline int64_t tiles(const Slices* slices) noexcept nogil:
    return 1 if slices.tile == slices.columns else (slices.columns - 1) // slices.tile + 1


cdef Slice slice_at(const Access* access, const Slices* slices, int64_t number) noexcept nogil:
    cdef int first = access.update_ndim
    cdef int64_t column = 0
    if slices.tile != slices.columns:
        column = number % tiles(slices) * slices.tile
        number //= tiles(slices)
    return Slice(
        offset_of(number, slices.batch_ndim, access.shape + first, access.table.strides + first)
        + column * slices.table_step,
        offset_of(number, slices.batch_ndim, access.shape + first, access.stream.strides + first)
        + column * slices.stream_step,
        min(slices.tile, slices.columns - column),
        batch_offset(access, &access.weights, slices, number) + column * slices.weight_step,
        batch_offset(access, &access.where, slices, number) + column * slices.mask_step,
    )


cdef inline int64_t batch_offset(
    const Access* access, const Operand* operand, const Slices* slices, int64_t number
) noexcept nogil:
    cdef int first = access.update_ndim
    if operand.data == NULL:
        return 0
    return offset_of(number, slices.batch_ndim, access.shape + first, operand.strides + first)


cdef inline void advance(Operand* operand, int axis, int64_t steps) noexcept nogil:
    if operand.data != NULL:
        operand.data += steps * operand.strides[axis] * item_size(operand.dtype)


cdef int64_t narrow_access(Access* access, int axis, int64_t start, int64_t stop) noexcept nogil:
    """Keep a range of one axis. Returns how many elements further on the table now starts."""
    cdef int k
    access.shape[axis] = stop - start
    advance(&access.stream, axis, start)
    advance(&access.weights, axis, start)
    advance(&access.where, axis, start)
    advance(&access.source.operand, axis, start)
    for k in range(access.index_count):
        advance(&access.indices[k].operand, axis, start)
    return start * access.table.strides[axis]
