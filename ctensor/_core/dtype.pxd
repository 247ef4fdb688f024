cimport numpy as cnp

from ctensor._core.abi cimport COMPLEX64, COMPLEX128, INT8, UINT64, item_size


cdef int code_of(cnp.dtype dtype) except -1
cdef cnp.dtype dtype_of(int code)


cdef inline bint is_integer(int code) noexcept nogil:
    return INT8 <= code <= UINT64


cdef inline bint is_complex(int code) noexcept nogil:
    return code == COMPLEX64 or code == COMPLEX128


cdef inline int alignment_of(int code) noexcept nogil:
    return item_size(code) // 2 if is_complex(code) else item_size(code)
