"""Python's operators.

On the CPU each is ndarray's own operator, so promotion, `** 2` shortcuts and deference to other
array types are exactly NumPy's. On a GPU each is the matching ufunc.
"""

cimport cython
cimport numpy as cnp

from ctensor._base.dispatch cimport (
    involves_device, is_sparse, require_target, run, run_on_host, run_operator, wrapped,
)
from ctensor._base.exports cimport Exportable
from ctensor._base.tensor cimport TensorBase, host, new_array

import operator

import numpy as np

cnp.import_array()


@cython.final
cdef class Operation:
    cdef object ufunc, plain, in_place

    def __cinit__(self, ufunc, plain, in_place=None):
        self.ufunc, self.plain, self.in_place = ufunc, plain, in_place


cdef Operation ADD = Operation(np.add, operator.add, operator.iadd)
cdef Operation SUB = Operation(np.subtract, operator.sub, operator.isub)
cdef Operation MUL = Operation(np.multiply, operator.mul, operator.imul)
cdef Operation TRUEDIV = Operation(np.divide, operator.truediv, operator.itruediv)
cdef Operation FLOORDIV = Operation(np.floor_divide, operator.floordiv, operator.ifloordiv)
cdef Operation MOD = Operation(np.remainder, operator.mod, operator.imod)
cdef Operation POW = Operation(np.power, operator.pow, operator.ipow)
cdef Operation MATMUL = Operation(np.matmul, operator.matmul, operator.imatmul)
cdef Operation AND = Operation(np.bitwise_and, operator.and_, operator.iand)
cdef Operation OR = Operation(np.bitwise_or, operator.or_, operator.ior)
cdef Operation XOR = Operation(np.bitwise_xor, operator.xor, operator.ixor)
cdef Operation LSHIFT = Operation(np.left_shift, operator.lshift, operator.ilshift)
cdef Operation RSHIFT = Operation(np.right_shift, operator.rshift, operator.irshift)
cdef Operation DIVMOD = Operation(np.divmod, divmod)
# In the order of Python's comparison codes.
cdef tuple COMPARISONS = (
    Operation(np.less, operator.lt),
    Operation(np.less_equal, operator.le),
    Operation(np.equal, operator.eq),
    Operation(np.not_equal, operator.ne),
    Operation(np.greater, operator.gt),
    Operation(np.greater_equal, operator.ge),
)


cdef inline object plain_operand(object value):
    """What NumPy should see of a CPU tensor, an ndarray or a Python number; otherwise None."""
    if isinstance(value, TensorBase):
        return host(<TensorBase> value) if (<TensorBase> value).memory.backend.is_host else None
    if type(value) is float or type(value) is int or cnp.PyArray_CheckExact(value):
        return value
    return None


cdef bint has_own_operators(object value) except -1:
    return is_sparse(value) or getattr(type(value), "__array_ufunc__", True) is None


cdef object combine(Operation operation, object left, object right):
    first, second = plain_operand(left), plain_operand(right)
    if first is not None and second is not None:
        return wrapped(run_on_host(operation.ufunc, operation.plain, (first, second), None))
    if has_own_operators(left) or has_own_operators(right):
        return NotImplemented
    return run_operator(operation.ufunc, operation.plain, (left, right))


cdef object update(Operation operation, TensorBase target, object other):
    if target.is_scalar:
        return NotImplemented  # Python goes on to the plain operator, and rebinds the name
    array, operand = plain_operand(target), plain_operand(other)
    if operand is None and has_own_operators(other):
        if is_sparse(other):
            raise TypeError("in place, a sparse tensor can only be added or subtracted")
        return NotImplemented
    require_target(target)
    if array is None or operand is None:
        if involves_device((target, other), 2):
            return run(operation.ufunc, (target, other), {"out": target})
        array, operand = new_array(target), other
    result = run_on_host(operation.ufunc, operation.in_place, (array, operand), None)
    return target if result is array else wrapped(result)


cdef object transform(object ufunc, TensorBase tensor):
    if tensor.memory.backend.is_host:
        return wrapped(run_on_host(ufunc, ufunc, (host(tensor),), None))
    return run(ufunc, (tensor,), {})


@cython.no_gc
cdef class Operators(Exportable):
    def __richcmp__(self, other, int code):
        return combine(<Operation> COMPARISONS[code], self, other)

    def __hash__(self):
        if not self.is_scalar:
            raise TypeError("a tensor is unhashable, unless it is a scalar such as t[1, 2]")
        return hash(self.item())

    def __neg__(self):
        return transform(np.negative, self)

    def __pos__(self):
        return transform(np.positive, self)

    def __abs__(self):
        return transform(np.absolute, self)

    def __invert__(self):
        return transform(np.invert, self)

    def __add__(self, other):
        return combine(ADD, self, other)

    def __radd__(self, other):
        return combine(ADD, other, self)

    def __iadd__(self, other):
        if is_sparse(other):
            other._add_into(self)
            return self
        return update(ADD, self, other)

    def __sub__(self, other):
        return combine(SUB, self, other)

    def __rsub__(self, other):
        return combine(SUB, other, self)

    def __isub__(self, other):
        if is_sparse(other):
            other._add_into(self, negate=True)
            return self
        return update(SUB, self, other)

    def __mul__(self, other):
        return combine(MUL, self, other)

    def __rmul__(self, other):
        return combine(MUL, other, self)

    def __imul__(self, other):
        return update(MUL, self, other)

    def __truediv__(self, other):
        return combine(TRUEDIV, self, other)

    def __rtruediv__(self, other):
        return combine(TRUEDIV, other, self)

    def __itruediv__(self, other):
        return update(TRUEDIV, self, other)

    def __floordiv__(self, other):
        return combine(FLOORDIV, self, other)

    def __rfloordiv__(self, other):
        return combine(FLOORDIV, other, self)

    def __ifloordiv__(self, other):
        return update(FLOORDIV, self, other)

    def __mod__(self, other):
        return combine(MOD, self, other)

    def __rmod__(self, other):
        return combine(MOD, other, self)

    def __imod__(self, other):
        return update(MOD, self, other)

    def __pow__(self, other, modulus):
        return combine(POW, self, other) if modulus is None else NotImplemented

    def __rpow__(self, other, modulus):
        return combine(POW, other, self) if modulus is None else NotImplemented

    def __ipow__(self, other):
        return update(POW, self, other)

    def __matmul__(self, other):
        return combine(MATMUL, self, other)

    def __rmatmul__(self, other):
        return combine(MATMUL, other, self)

    def __imatmul__(self, other):
        return update(MATMUL, self, other)

    def __and__(self, other):
        return combine(AND, self, other)

    def __rand__(self, other):
        return combine(AND, other, self)

    def __iand__(self, other):
        return update(AND, self, other)

    def __or__(self, other):
        return combine(OR, self, other)

    def __ror__(self, other):
        return combine(OR, other, self)

    def __ior__(self, other):
        return update(OR, self, other)

    def __xor__(self, other):
        return combine(XOR, self, other)

    def __rxor__(self, other):
        return combine(XOR, other, self)

    def __ixor__(self, other):
        return update(XOR, self, other)

    def __lshift__(self, other):
        return combine(LSHIFT, self, other)

    def __rlshift__(self, other):
        return combine(LSHIFT, other, self)

    def __ilshift__(self, other):
        return update(LSHIFT, self, other)

    def __rshift__(self, other):
        return combine(RSHIFT, self, other)

    def __rrshift__(self, other):
        return combine(RSHIFT, other, self)

    def __irshift__(self, other):
        return update(RSHIFT, self, other)

    def __divmod__(self, other):
        return combine(DIVMOD, self, other)

    def __rdivmod__(self, other):
        return combine(DIVMOD, other, self)
