from ctensor._array.tensor cimport TensorBase
from ctensor._core.abi cimport BFLOAT16
from ctensor._core.storage cimport Backend

cdef enum Kind:
    SELECTS     # a cell takes one of the values, which must therefore fit
    ARITHMETIC  # integers wrap and floats round
    BITWISE

# An op of `scatter_into`.
cdef class Op:
    cdef str name
    cdef Kind kind
    cdef short reducers[<int> BFLOAT16 + 1][<int> BFLOAT16 + 1]  # by cell and value dtype, or -1

cdef Op read_op(object op)
cdef int read_summation(object summation) except -1
cdef int reducer_for(str op, int cell_dtype, int value_dtype) except -1
cdef TensorBase operand_on(object data, Backend backend)
cdef TensorBase strict_values(object data, TensorBase target, Op op, str what)
cdef TensorBase assigned_values(object data, TensorBase target)
cdef TensorBase converted(TensorBase tensor, int dtype)
cdef bint may_overflow(int source, int target) noexcept
cdef bint keeps_overflow(str reducer) except -1
cdef bint leaves_range(object data, int dtype) except -1
cdef int value_dtype_for(int target, int values, int weights, Op op, int summation) except -1
