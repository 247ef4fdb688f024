"""Python's operators.

On the CPU each runs the loop that ndarray's operator would, or else that operator itself. So
promotion, `** 2` shortcuts and deference to other array types are exactly NumPy's. On a GPU each is
the matching ufunc.
"""

cimport cython
cimport numpy as cnp

from ctensor._array.dispatch cimport (
    involves_device, is_sparse, require_target, run, run_operator, wrapped,
)
from ctensor._array.elementwise cimport run_direct, run_large, run_loop
from ctensor._array.tensor cimport Operator, TensorBase, host, new_array, slots
from ctensor._array.totals cimport dot_of_vectors
from ctensor._core.layout cimport strides_nest
from ctensor._cpu.math.loops cimport Family, family_of

import builtins
import operator
from array import array as TypedArray
from collections import deque

import numpy as np

from ctensor._array import pytorch, screening
from ctensor._array.convert import is_plain
from ctensor._array.handover import take_over
from ctensor._cpu.math.probe import power_ufunc

cnp.import_array()

cdef tuple REPEATABLE = (list, tuple, str, bytes, bytearray, TypedArray, deque)


@cython.final
cdef class Operation:
    cdef object ufunc, plain, in_place
    cdef Family family

    def __cinit__(self, ufunc, plain, in_place=None):
        self.ufunc, self.plain, self.in_place = ufunc, plain, in_place
        self.family = family_of(ufunc)


cdef tuple OPERATIONS = tuple([operation for _, operation in sorted([
    (Operator.LT, Operation(np.less, operator.lt)),
    (Operator.LE, Operation(np.less_equal, operator.le)),
    (Operator.EQ, Operation(np.equal, operator.eq)),
    (Operator.NE, Operation(np.not_equal, operator.ne)),
    (Operator.GT, Operation(np.greater, operator.gt)),
    (Operator.GE, Operation(np.greater_equal, operator.ge)),
    (Operator.ADD, Operation(np.add, operator.add, operator.iadd)),
    (Operator.SUB, Operation(np.subtract, operator.sub, operator.isub)),
    (Operator.MUL, Operation(np.multiply, operator.mul, operator.imul)),
    (Operator.TRUEDIV, Operation(np.divide, operator.truediv, operator.itruediv)),
    (Operator.FLOORDIV, Operation(np.floor_divide, operator.floordiv, operator.ifloordiv)),
    (Operator.MOD, Operation(np.remainder, operator.mod, operator.imod)),
    (Operator.POW, Operation(np.power, operator.pow, operator.ipow)),
    (Operator.MATMUL, Operation(np.matmul, operator.matmul, operator.imatmul)),
    (Operator.AND, Operation(np.bitwise_and, operator.and_, operator.iand)),
    (Operator.OR, Operation(np.bitwise_or, operator.or_, operator.ior)),
    (Operator.XOR, Operation(np.bitwise_xor, operator.xor, operator.ixor)),
    (Operator.LSHIFT, Operation(np.left_shift, operator.lshift, operator.ilshift)),
    (Operator.RSHIFT, Operation(np.right_shift, operator.rshift, operator.irshift)),
    # Cython takes a bare `divmod` for a C version, if an earlier module in the build used one.
    (Operator.DIVMOD, Operation(np.divmod, builtins.divmod)),
])])


cdef inline object plain_operand(object value):
    """What NumPy should see of a CPU tensor, an ndarray or a Python number; otherwise None."""
    if isinstance(value, TensorBase):
        return host(<TensorBase> value) if (<TensorBase> value).memory.backend.is_host else None
    if type(value) is float or type(value) is int or cnp.PyArray_CheckExact(value):
        return value
    return None


cdef bint has_own_operators(object value) except -1:
    return is_sparse(value) or getattr(type(value), "__array_ufunc__", True) is None


cdef bint repeats(object count, object sequence) except -1:
    """Whether `count * sequence` is left to Python, as it is for NumPy's integer scalars."""
    return (
        isinstance(count, TensorBase) and (<TensorBase> count).is_scalar
        and count.dtype.kind in "iu" and isinstance(sequence, REPEATABLE)
    )


cdef Family power_family(object base, object exponent):
    """The loops behind `base ** exponent`. ndarray has shortcuts for a few scalar exponents."""
    cdef Operation power = <Operation> OPERATIONS[<Py_ssize_t> Operator.POW]
    if isinstance(exponent, TensorBase) or cnp.PyArray_CheckExact(exponent):
        return power.family if exponent.ndim else None
    if not isinstance(exponent, (int, float, np.number)):
        return None
    if exponent not in (2, 0.5, -1, 1, 0):
        return power.family
    return family_of(power_ufunc(base.dtype, exponent))


cdef object run_ourselves(Operator code, object left, object right, TensorBase target):
    """The result from our own threads, or None if the call is left to NumPy."""
    cdef Family family = (<Operation> OPERATIONS[<Py_ssize_t> code]).family
    if code == Operator.MATMUL:
        return dot_of_vectors(left, right, "matmul") if target is None else None
    if code == Operator.POW:
        family = power_family(left, right)
        if family is None:
            return None
        if family.inputs == 1:
            return run_loop(family, (left,), target)
    result = run_direct(family, left, right, target)
    if result is not None:
        return result
    return run_large(family, (left, right), (target,) * family.outputs)


cdef object combine(Operator code, object left, object right):
    cdef Operation operation = <Operation> OPERATIONS[<Py_ssize_t> code]
    result = run_ourselves(code, left, right, None)
    if result is not None:
        return result
    first, second = plain_operand(left), plain_operand(right)
    if first is not None and second is not None:
        return wrapped(operation.plain(first, second))
    if has_own_operators(left) or has_own_operators(right):
        return NotImplemented
    if code == Operator.MUL and (repeats(left, right) or repeats(right, left)):
        return NotImplemented
    if is_plain(left, right):
        return run_operator(operation.ufunc, operation.plain, (left, right))
    if code != Operator.DIVMOD and (pytorch.is_tensor(left) or pytorch.is_tensor(right)):
        return take_over(operation.plain, (left, right), {})
    operands = tuple([screening.operand(side, operation.ufunc, False) for side in (left, right)])
    return run_operator(operation.ufunc, operation.plain, operands)


cdef object update(Operator code, TensorBase target, object other):
    cdef Operation operation = <Operation> OPERATIONS[<Py_ssize_t> code]
    if code in (Operator.ADD, Operator.SUB) and is_sparse(other):
        other._add_into(target, negate=code == Operator.SUB)
        return target
    if target.is_scalar:
        return NotImplemented  # Python goes on to the plain operator, and rebinds the name
    if not target.readonly and strides_nest(&target.layout):
        if run_ourselves(code, target, other, target) is not None:
            return target
    array, operand = plain_operand(target), plain_operand(other)
    if operand is None and has_own_operators(other):
        if is_sparse(other):
            raise TypeError("in place, a sparse tensor can only be added or subtracted")
        return NotImplemented
    require_target(target)
    if array is None or operand is None:
        if involves_device((target, other), 2):
            return run(operation.ufunc, (target, other), {"out": target})
        array = new_array(target)
        operand = other if is_plain(other) else screening.operand(other, operation.ufunc, True)
    result = operation.in_place(array, operand)
    return target if result is array else wrapped(result)


cdef object transform(object ufunc, TensorBase tensor):
    result = run_direct(family_of(ufunc), tensor, None, None)
    return run(ufunc, (tensor,), {}) if result is None else result


def register_operators():
    slots.combine, slots.update, slots.transform = combine, update, transform
