from ctensor._array.tensor cimport TensorBase
from ctensor._core.abi cimport BFLOAT16, EXACT_SUMS
from ctensor._core.storage cimport Backend

cdef enum:
    DTYPES = BFLOAT16 + 1
    SUMMATIONS = EXACT_SUMS + 1

cdef enum Effect:
    SELECTS     # a cell takes one of the values, which must therefore fit
    ARITHMETIC  # integers wrap and floats round
    BITWISE

# An op of `scatter_into`.
cdef class ScatterOp:
    cdef str name
    cdef Effect effect
    cdef str on_booleans  # the op on bytes that does this one's work
    cdef short reducers[SUMMATIONS][DTYPES][DTYPES]  # each one's id + 1, once it has been looked up

    cdef int reducer(self, int cell_dtype, int value_dtype, int summation) except -1

cdef ScatterOp read_op(object op)
cdef int read_summation(object summation) except -1
cdef TensorBase operand_on(object data, Backend backend)
cdef TensorBase strict_values(object data, TensorBase target, ScatterOp op, str what)
cdef TensorBase assigned_values(object data, TensorBase target)
cdef TensorBase converted(TensorBase tensor, int dtype)
cdef bint may_overflow(int source, int target) noexcept
cdef bint leaves_range(object data, int dtype) except -1
cdef int value_dtype_for(
    int target, int values, int weights, ScatterOp op, int summation
) except -1
