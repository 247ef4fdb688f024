"""Finds an operand's items for a block of updates, and converts them to another dtype."""

from libc.stdint cimport (
    int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
)

from ctensor._core.abi cimport (
    BOOL, COMPLEX64, FLOAT16, FLOAT32, FLOAT64, INT8, INT16, INT32, INT64, MAX_DIMS, UINT8, UINT16,
    UINT32, UINT64, Access, item_size, offset_of,
)
from ctensor._cpu.common.loop cimport (
    BLOCK, LOOKAHEAD, Bool, Complex64, Complex128, Half, negate_in_place, prefetch,
)


cdef extern from "ctensor/host/narrowing.h" nogil:
    void convert_into "ct::convert_flagging"(...)


ctypedef fused from_t:
    Bool
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t
    Half
    float
    double
    Complex64
    Complex128

# Converting to a signed integer gives the same bits as converting to its unsigned twin.
ctypedef fused to_t:
    uint8_t
    uint16_t
    uint32_t
    uint64_t
    Half
    float
    double
    Complex64
    Complex128


cdef Items items_of(
    const Access* access, const char* data, int dtype, const int64_t* strides, Span span,
    int64_t* buffer,
) noexcept nogil:
    """Where the items of `span` lie. `buffer` receives their offsets if they are uneven."""
    cdef int ndim = access.update_ndim
    cdef int64_t run = access.shape[ndim - 1], start = 0, k
    cdef Items items = Items(data, dtype, strides[ndim - 1], span.picks)
    if is_one_line(ndim, access.shape, strides):
        if span.picks == NULL:
            start = span.first * items.stride
    elif span.picks == NULL and span.first % run + span.count <= run:
        start = offset_of(span.first, ndim, access.shape, strides)
    else:
        items.stride, items.offsets = 1, buffer
        if span.picks == NULL:
            walk(ndim, access.shape, strides, span, buffer)
        else:
            for k in range(span.count):
                buffer[k] = offset_of(span.picks[k], ndim, access.shape, strides)
    # As integers, since `data` is NULL for a caller that wants only the offset.
    items.data = <const char*> (<size_t> data + <size_t> (start * item_size(dtype)))
    return items


cdef inline bint is_one_line(int ndim, const int64_t* shape, const int64_t* strides) noexcept nogil:
    cdef int d
    for d in range(1, ndim):
        if strides[d - 1] != strides[d] * shape[d]:
            return False
    return True


cdef void walk(
    int ndim, const int64_t* shape, const int64_t* strides, Span span, int64_t* offsets
) noexcept nogil:
    cdef int64_t coordinates[MAX_DIMS]
    cdef int64_t offset = 0, rest = span.first, k
    cdef int d
    for d in range(ndim - 1, -1, -1):
        coordinates[d] = rest % shape[d]
        rest //= shape[d]
        offset += coordinates[d] * strides[d]
    cdef int64_t run = shape[ndim - 1], stride = strides[ndim - 1], column = coordinates[ndim - 1]
    if ndim == 2 and run < span.count:
        # Each offset is a fixed step from the one a row before, so short rows need no branch.
        for k in range(run):
            offsets[k] = offset + k * stride + (column + k >= run) * (strides[0] - run * stride)
        repeat_rows(offsets, run, strides[0], span.count)
        return
    for k in range(span.count):
        offsets[k] = offset
        offset += stride
        column += 1
        if column < run:
            continue
        column = 0
        offset -= run * stride
        for d in range(ndim - 2, -1, -1):
            coordinates[d] += 1
            offset += strides[d]
            if coordinates[d] < shape[d]:
                break
            coordinates[d] = 0
            offset -= shape[d] * strides[d]


cdef inline void repeat_rows(
    int64_t* offsets, int64_t known, int64_t step, int64_t count
) noexcept nogil:
    cdef int64_t k
    while known < count:
        for k in range(min(known, count - known)):
            offsets[known + k] = offsets[k] + step
        known *= 2
        step *= 2


cdef inline void convert_as(
    const from_t* data, to_t* out, const Items* items, int64_t count, int64_t out_stride
) noexcept nogil:
    cdef int64_t stride = items.stride, k
    cdef const int64_t* offsets = items.offsets
    cdef bint is_far
    if offsets != NULL:
        # Items that a mask has picked ascend and lie close, so the processor follows by itself.
        is_far = count and <uint64_t> ((offsets[count - 1] - offsets[0]) * stride) > 4 * BLOCK
        for k in range(count):
            if is_far:
                prefetch(data + offsets[min(k + LOOKAHEAD, count - 1)] * stride)
            convert_into(out + k * out_stride, data + offsets[k] * stride)
    elif stride == 1 and out_stride == 1:
        for k in range(count):
            convert_into(out + k, data + k)
    else:
        while count:
            convert_into(out, data)
            out += out_stride
            data += stride
            count -= 1


cdef void convert_to(
    to_t* out, const Items* items, int64_t count, int64_t out_stride
) noexcept nogil:
    cdef const char* data = items.data
    if items.dtype == BOOL:
        convert_as(<const Bool*> data, out, items, count, out_stride)
    elif items.dtype == INT8:
        convert_as(<const int8_t*> data, out, items, count, out_stride)
    elif items.dtype == INT16:
        convert_as(<const int16_t*> data, out, items, count, out_stride)
    elif items.dtype == INT32:
        convert_as(<const int32_t*> data, out, items, count, out_stride)
    elif items.dtype == INT64:
        convert_as(<const int64_t*> data, out, items, count, out_stride)
    elif items.dtype == UINT8:
        convert_as(<const uint8_t*> data, out, items, count, out_stride)
    elif items.dtype == UINT16:
        convert_as(<const uint16_t*> data, out, items, count, out_stride)
    elif items.dtype == UINT32:
        convert_as(<const uint32_t*> data, out, items, count, out_stride)
    elif items.dtype == UINT64:
        convert_as(<const uint64_t*> data, out, items, count, out_stride)
    elif items.dtype == FLOAT16:
        convert_as(<const Half*> data, out, items, count, out_stride)
    elif items.dtype == FLOAT32:
        convert_as(<const float*> data, out, items, count, out_stride)
    elif items.dtype == FLOAT64:
        convert_as(<const double*> data, out, items, count, out_stride)
    elif items.dtype == COMPLEX64:
        convert_as(<const Complex64*> data, out, items, count, out_stride)
    else:
        convert_as(<const Complex128*> data, out, items, count, out_stride)


cdef void convert_items(
    Items items, int64_t count, int dtype, char* out, int64_t out_stride
) noexcept nogil:
    """Write the items as `dtype`, which is not BOOL, `out_stride` elements apart."""
    if dtype == INT8 or dtype == UINT8:
        convert_to(<uint8_t*> out, &items, count, out_stride)
    elif dtype == INT16 or dtype == UINT16:
        convert_to(<uint16_t*> out, &items, count, out_stride)
    elif dtype == INT32 or dtype == UINT32:
        convert_to(<uint32_t*> out, &items, count, out_stride)
    elif dtype == INT64 or dtype == UINT64:
        convert_to(<uint64_t*> out, &items, count, out_stride)
    elif dtype == FLOAT16:
        convert_to(<Half*> out, &items, count, out_stride)
    elif dtype == FLOAT32:
        convert_to(<float*> out, &items, count, out_stride)
    elif dtype == FLOAT64:
        convert_to(<double*> out, &items, count, out_stride)
    elif dtype == COMPLEX64:
        convert_to(<Complex64*> out, &items, count, out_stride)
    else:
        convert_to(<Complex128*> out, &items, count, out_stride)


cdef void negate_as(to_t* items, int64_t count) noexcept nogil:
    cdef int64_t k
    for k in range(count):
        negate_in_place(items + k)


cdef void negate_items(char* items, int64_t count, int dtype) noexcept nogil:
    """Negate a dense vector whose dtype is that of a sum's values."""
    if dtype == UINT8:
        negate_as(<uint8_t*> items, count)
    elif dtype == UINT16:
        negate_as(<uint16_t*> items, count)
    elif dtype == UINT32:
        negate_as(<uint32_t*> items, count)
    elif dtype == UINT64:
        negate_as(<uint64_t*> items, count)
    elif dtype == FLOAT16:
        negate_as(<Half*> items, count)
    elif dtype == FLOAT32 or dtype == COMPLEX64:
        negate_as(<float*> items, count * item_size(dtype) // 4)
    else:
        negate_as(<double*> items, count * item_size(dtype) // 8)
