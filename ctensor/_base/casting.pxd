from ctensor._base.tensor cimport TensorBase
from ctensor._core.storage cimport Backend

cdef enum Op:
    SET, SUM, PROD, MIN, MAX, AND, OR

cdef int read_op(object op) except -1
cdef int read_summation(object summation) except -1
cpdef int reducer_for(str op, int cell_dtype, int value_dtype) except -1
cdef int scatter_reducer(int op, int cell_dtype, int value_dtype) noexcept
cdef TensorBase operand_on(object data, Backend backend)
cdef TensorBase strict_values(object data, TensorBase target, int op, str what)
cdef bint may_overflow(int source, int target) noexcept
cdef int value_dtype_for(int target, int values, int weights, int op, int summation) except -1
