cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t
from libcpp.atomic cimport atomic

from ctensor._core.abi cimport View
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

# Tasks follow from the sizes alone, so these fix the order of a sum. One unit of work, as
# `workers_for` counts it, is an addition of float64 values.
cdef enum:
    TASK_WORK = 1 << 14  # the least in a task
    MOST_TASKS = 256

cdef struct Inner:
    Function function
    void* extra


@cython.final
cdef class Loop:
    cdef Inner inner
    cdef bytes name
    cdef int inputs, operands
    cdef int dtypes[MAX_OPERANDS]
    cdef int64_t cost            # of one element, in bytes moved
    cdef bint is_cheap           # it waits for memory rather than for arithmetic
    cdef bint refuses_negatives  # it raises, which no worker may, if its second input is negative


cdef class LoopTable:
    cdef object ufunc
    cdef int inputs, outputs
    cdef atomic[void*]* known  # for each combination of kinds: a Loop, None, or NULL if not sought
    cdef list held             # keeps all that alive, since another thread may be reading it

    cdef Loop loop_for(self, const int* kinds)
    cdef Loop search(self, tuple types)


cdef bint read_view(object array, View* view) except -1


cdef inline void collect_float_errors(atomic[int]* collected) noexcept nogil:
    cdef int errors = take_float_errors()
    if errors:
        collected.fetch_or(errors)


cdef inline bint is_builtin(cnp.dtype dtype) noexcept:
    """Whether this is one of NumPy's own dtypes, and one that a tensor can have."""
    if dtype.type_num <= cnp.NPY_CDOUBLE:
        return dtype.type_num >= 0 and dtype.type_num != cnp.NPY_LONGDOUBLE
    return dtype.type_num == cnp.NPY_FLOAT16
