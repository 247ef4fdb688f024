cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t
from libcpp.atomic cimport atomic

from ctensor._core.overflow cimport take_float_errors

ctypedef void (*Function)(
    char** data, const cnp.npy_intp* count, const cnp.npy_intp* steps, void* extra
) noexcept nogil

cdef enum:
    MAX_OPERANDS = 4
    # An operand's kind is its dtype code, or one of these for a Python number.
    PYTHON_INT = 16
    PYTHON_FLOAT = 17
    PYTHON_COMPLEX = 18

cdef struct Inner:
    Function function
    void* extra


@cython.final
cdef class Loop:
    cdef Inner inner
    cdef bytes name
    cdef int inputs, operands
    cdef int dtypes[MAX_OPERANDS]
    cdef int64_t cost             # of one element, in bytes moved
    cdef bint is_cheap            # it waits for memory rather than for arithmetic
    cdef bint refuses_negatives  # it raises, which no worker may, if its second input is negative


cdef class Family:
    cdef object ufunc
    cdef int inputs, outputs
    cdef dict known

    cdef Loop loop_for(self, const int* kinds)
    cdef Loop search(self, tuple types)


cdef Family family_of(object function)


cdef inline void collect_float_errors(atomic[int]* collected) noexcept nogil:
    cdef int errors = take_float_errors()
    if errors:
        collected.fetch_or(errors)


cdef inline void call_binary(
    Inner inner, const char* left, int64_t left_step, const char* right, int64_t right_step,
    char* out, int64_t out_step, cnp.npy_intp count,
) noexcept nogil:
    cdef char* data[3]
    cdef cnp.npy_intp steps[3]
    data[0], data[1], data[2] = <char*> left, <char*> right, out
    steps[0], steps[1], steps[2] = left_step, right_step, out_step
    inner.function(data, &count, steps, inner.extra)


cdef inline bint is_builtin(cnp.dtype dtype) noexcept:
    """Whether this is one of NumPy's own dtypes, and one that a tensor can have."""
    if dtype.type_num <= cnp.NPY_CDOUBLE:
        return dtype.type_num >= 0 and dtype.type_num != cnp.NPY_LONGDOUBLE
    return dtype.type_num == cnp.NPY_FLOAT16
