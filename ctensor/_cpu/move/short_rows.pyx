"""An element-wise index in short rows, as in `gather(x, 1, index)` on a narrow matrix.

Working out a block's places would cost more than using them, so these loops do both at once.
"""

from libc.stdint cimport int32_t, int64_t, uint64_t

from ctensor._core.abi cimport (
    CLIP, FLOAT32, FLOAT64, INT32, INT64, INVALID, Access, Index, item_size, resolve,
)
from ctensor._cpu.common.loop cimport read_once, unlikely
from ctensor._cpu.common.items cimport Bytes1, Bytes2, Bytes4, Bytes8, Bytes16

ctypedef fused index_t:
    int32_t
    int64_t

# Numbers are added to the table, and bytes are read from it.
ctypedef fused cell_t:
    float
    double
    uint64_t
    Bytes1
    Bytes2
    Bytes4
    Bytes8
    Bytes16

cdef enum:
    LONGEST_ROW = 64
    NEAR_BYTES = 8 << 20  # a row that reaches further needs its cells prefetched


cdef bint has_short_rows(const Access* access) noexcept nogil:
    cdef const Index* index = &access.indices[0]
    return (
        access.ndim == access.update_ndim == 2 and access.shape[1] <= LONGEST_ROW
        and (access.table.strides[0] != 0 or access.table.strides[1] != 0)
        and access.index_count == 1 and index.operand.dtype in (INT32, INT64)
        and index.mode <= CLIP and index.operand.strides[1] == access.stream.strides[1] == 1
        and 0 < index.stride <= NEAR_BYTES // item_size(access.stream.dtype) // index.size
        and access.weights.data == access.where.data == access.source.operand.data == NULL
    )


cdef inline bint move_rows(
    const Access* access, cell_t* cells, const index_t* indices, int64_t first, int64_t last,
    int64_t stride, int64_t column_step,
) noexcept nogil:
    cdef const Index* index = &access.indices[0]
    cdef int64_t size = index.size, width = access.shape[1]
    cdef int64_t row = first // width, start = first % width, left = last - first, stop, at, k
    cdef int64_t index_step = index.operand.strides[0], stream_step = access.stream.strides[0]
    cdef int64_t row_step = access.table.strides[0]
    cdef cell_t* stream = <cell_t*> access.stream.data + row * stream_step
    cdef bint valid = True
    cells += row * row_step
    indices += row * index_step
    while True:
        stop = min(width, start + left)
        for k in range(start, stop):
            at = read_once(indices + k)
            if unlikely(<uint64_t> at >= <uint64_t> size):
                at = resolve(at, size, index.mode)
                valid &= at != INVALID
                if at < 0:
                    continue
            if cell_t is float or cell_t is double or cell_t is uint64_t:
                cells[k * column_step + at * stride] += stream[k]
            else:
                stream[k] = cells[k * column_step + at * stride]
        left -= stop - start
        if left == 0:
            return valid
        start = 0
        cells += row_step
        indices += index_step
        stream += stream_step


cdef bint move_as(const Access* access, cell_t* cells, int64_t first, int64_t last) noexcept nogil:
    cdef const char* index = access.indices[0].operand.data
    cdef int64_t stride = access.indices[0].stride, step = access.table.strides[1]
    if first == last:
        return True
    if access.indices[0].operand.dtype == INT32:
        return move_rows(access, cells, <const int32_t*> index, first, last, stride, step)
    if stride == 1 and step == 0:  # the same call, compiled for the usual layout
        return move_rows(access, cells, <const int64_t*> index, first, last, 1, 0)
    return move_rows(access, cells, <const int64_t*> index, first, last, stride, step)


cdef bint read_short_rows(const Access* access, int64_t first, int64_t last) noexcept nogil:
    cdef int64_t size = item_size(access.table.dtype)
    if size == 8:
        return move_as(access, <Bytes8*> access.table.data, first, last)
    if size == 4:
        return move_as(access, <Bytes4*> access.table.data, first, last)
    if size == 2:
        return move_as(access, <Bytes2*> access.table.data, first, last)
    if size == 1:
        return move_as(access, <Bytes1*> access.table.data, first, last)
    return move_as(access, <Bytes16*> access.table.data, first, last)


cdef bint add_short_rows(
    const Access* access, char* cells, int64_t first, int64_t last
) noexcept nogil:
    if access.stream.dtype == FLOAT32:
        return move_as(access, <float*> cells, first, last)
    if access.stream.dtype == FLOAT64:
        return move_as(access, <double*> cells, first, last)
    return move_as(access, <uint64_t*> cells, first, last)
