# What the sparse kernels share: checked access to index arrays, and the types they compute in.
#
# A caller can edit an index array at any time, even from another thread. So every index is read
# once, through `load` or `read_once`, and the copy that was checked is the one that is used.

cimport numpy as cnp
from libc.stdint cimport int16_t, int32_t, int64_t, uint64_t
from libc.string cimport memcpy

from ctensor._core.threads cimport Task


cdef extern from "ctensor/number.h" namespace "ct" nogil:
    ctypedef struct Complex64 "ct::Complex<float>":
        pass
    ctypedef struct Complex128 "ct::Complex<double>":
        pass
    T add[T](T a, T b)
    T multiply[T](T a, T b)
    T negate[T](T a)


cdef extern from "ctensor/host/loop.h" nogil:
    Task widest "CT_WIDEST"(Task function)


cdef extern from * nogil:
    """
    #include "ctensor/platform.h"
    template <class T>
    static CT_INLINE int64_t csr_read_once(const T* at) { return *(const volatile T*) at; }
    #if defined(__GNUC__)
    #define csr_prefetch(address) __builtin_prefetch((const void*) (address))
    #else
    #define csr_prefetch(address) ((void) 0)
    #endif
    """
    int64_t read_once "csr_read_once"(...)
    void prefetch "csr_prefetch"(size_t address)
    bint unlikely "CT_UNLIKELY"(bint condition)


cdef enum:
    BYTES_AHEAD = 2048

cdef struct Integers:
    char* data
    int64_t length
    int64_t stride  # in bytes
    int size


cdef inline Integers integers(cnp.ndarray array) except *:
    """A 1-D int16, int32 or int64 array, which the caller keeps alive."""
    if not (
        array is not None
        and cnp.PyArray_NDIM(array) == 1
        and cnp.PyArray_ISSIGNED(array)
        and cnp.PyArray_ITEMSIZE(array) > 1
        and cnp.PyArray_ISBEHAVED_RO(array)
    ):
        raise TypeError("expected a 1-D array of int16, int32 or int64")
    return Integers(
        cnp.PyArray_BYTES(array), cnp.PyArray_DIM(array, 0), cnp.PyArray_STRIDE(array, 0),
        cnp.PyArray_ITEMSIZE(array),
    )


cdef inline char* elements(cnp.ndarray array, int64_t count, bint written) except? NULL:
    """The memory of a C-contiguous array of `count` elements, which the caller keeps alive."""
    if array is None or not cnp.PyArray_ISCARRAY_RO(array) or cnp.PyArray_SIZE(array) != count:
        raise ValueError(f"expected a contiguous array of {count} elements")
    if written and not cnp.PyArray_ISWRITEABLE(array):
        raise ValueError("the destination is read-only")
    return cnp.PyArray_BYTES(array)


cdef inline int64_t load(Integers array, int64_t position) noexcept nogil:
    cdef const char* at = array.data + position * array.stride
    if array.size == 8:
        return read_once(<const int64_t*> at)
    if array.size == 4:
        return read_once(<const int32_t*> at)
    return read_once(<const int16_t*> at)


cdef inline int64_t load_ahead(Integers array, int64_t position) noexcept nogil:
    """`load` for a loop that streams through the array."""
    prefetch(<size_t> array.data + position * array.stride + BYTES_AHEAD)
    return load(array, position)


cdef inline void store(Integers array, int64_t position, int64_t value) noexcept nogil:
    cdef char* at = array.data + position * array.stride
    if array.size == 8:
        (<int64_t*> at)[0] = value
    elif array.size == 4:
        (<int32_t*> at)[0] = <int32_t> value
    else:
        (<int16_t*> at)[0] = <int16_t> value


cdef inline void move_item(char* target, const char* source, int64_t size) noexcept nogil:
    # A constant size makes each of these one move.
    if size == 8:
        memcpy(target, source, 8)
    elif size == 4:
        memcpy(target, source, 4)
    else:
        memcpy(target, source, size)


cdef inline bint outside(int64_t index, int64_t extent) noexcept nogil:
    return unlikely(<uint64_t> index >= <uint64_t> extent)
