from libc.stdint cimport int64_t

from ctensor._core.abi cimport Access, Operand


cdef extern from "ctensor/host/narrowing.h" namespace "ct" nogil:
    int take_range_flags()
    bint left_range(int earlier, bint weighted)


# Some updates of an access: `count` consecutive ones from `first`, or those that `picks` numbers.
cdef struct Span:
    int64_t first
    int64_t count
    const int64_t* picks

# Item k lies (offsets[k] if offsets else k) * stride elements after `data`.
cdef struct Items:
    const char* data
    int dtype
    int64_t stride
    const int64_t* offsets

cdef Items items_of(
    const Access* access, const char* data, int dtype, const int64_t* strides, Span span,
    int64_t* buffer,
) noexcept nogil
cdef void convert_items(
    Items items, int64_t count, int dtype, char* out, int64_t out_stride
) noexcept nogil
cdef void negate_items(char* items, int64_t count, int dtype) noexcept nogil


cdef inline Items operand_items(
    const Access* access, const Operand* operand, Span span, int64_t* buffer
) noexcept nogil:
    return items_of(access, operand.data, operand.dtype, operand.strides, span, buffer)


cdef inline bint moves_within_updates(const Access* access, const Operand* operand) noexcept nogil:
    """Whether an operand that may be absent differs between the elements of one update."""
    cdef int d
    for d in range(access.update_ndim, access.ndim if operand.data != NULL else 0):
        if operand.strides[d]:
            return True
    return False
