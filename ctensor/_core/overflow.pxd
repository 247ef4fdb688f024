cdef extern from "numpy/npy_math.h":
    enum:
        NPY_FPE_DIVIDEBYZERO, NPY_FPE_OVERFLOW, NPY_FPE_UNDERFLOW, NPY_FPE_INVALID

cdef int take_float_errors() noexcept nogil
cdef int report_float_errors(const char* name, int errors) except -1
cdef void watch_overflow() noexcept
cdef bint has_overflowed() noexcept
cpdef int report_overflow(bytes name) except -1
