"""Runs NumPy's functions and Python's operators on tensors.

On the CPU a call goes to the backend's own loops if they can finish it, and otherwise to NumPy, on
zero-copy views. On a GPU it goes to a hook that `ctensor.cuda` installs.
"""

cimport cython
cimport numpy as cnp

from ctensor._array.convert cimport as_tensor, require_distinct_elements
from ctensor._array.long_sums cimport LARGE_SUM, run_sum, summing_functions
from ctensor._array.tensor cimport (
    Operator, TensorBase, allocate, host, new_array, require_writable, slots, steady,
    steady_operand,
)
from ctensor._core.abi cimport View
from ctensor._core.layout cimport count_of, strides_nest
from ctensor._core.storage cimport Strided
from ctensor._cpu.backend cimport LARGE_FROM, CpuBackend

import builtins
import operator
from array import array as TypedArray
from collections import deque

import numpy as np

from ctensor._array import foreign_calls, numpy_crashes, pytorch
from ctensor._array.convert import is_plain
from ctensor._cpu.backend import HOST

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyArray_Descr:
        pass
    cnp.ndarray PyArray_FromScalar(object scalar, PyArray_Descr* dtype)


cdef enum:
    NESTING = 34  # deeper than any array, yet bounded for a list that contains itself

cdef object numpy_scalar = np.generic
cdef object ufunc_type = np.ufunc
# On a small array, a method takes half the time of the function that calls it.
cdef dict methods = {
    getattr(np, name): getattr(np.ndarray, name)
    for name in "all any argmax argmin max mean min prod std sum var".split()
}
cdef dict guards = with_implementations(numpy_crashes.GUARDS)
cdef dict summing = with_implementations(summing_functions())
cdef CpuBackend cpu = HOST
cdef dict loop_tables = cpu.loop_tables, reductions = with_implementations(cpu.reductions)
cdef object power_ufunc = cpu.power_ufunc
cdef object clip = np.clip, clip_implementation = getattr(np.clip, "_implementation", np.clip)
cdef object power = np.power, matmul = np.matmul
cdef tuple REPEATABLE = (list, tuple, str, bytes, bytearray, TypedArray, deque)
cdef object memory_map = np.memmap
cdef object device_runner = None


cdef dict with_implementations(dict table):
    """`__array_function__` passes on the function behind NumPy's dispatcher, so list that too."""
    return table | {getattr(key, "_implementation", key): value for key, value in table.items()}


def register_device_runner(runner):
    """Send calls that involve a GPU tensor to `runner(function, args, kwargs)`."""
    global device_runner
    device_runner = runner


cdef bint involves_device(object value, int depth) except -1:
    if isinstance(value, TensorBase):
        return not steady(<TensorBase> value).memory.backend.is_host
    if depth and isinstance(value, (tuple, list)):
        for item in value:
            if involves_device(item, depth - 1):
                return True
    return False


cpdef bint is_sparse(object value) except -1:
    """Sparse tensors, a layer above this one, do their own arithmetic with dense ones."""
    if isinstance(value, TensorBase) or type(value) is float or type(value) is int:
        return False
    return not cnp.PyArray_Check(value) and hasattr(type(value), "_add_into")


cdef bint holds_foreign(object value, int depth) except -1:
    """Whether `value`, or a sequence in it, holds another library's array."""
    if isinstance(value, (TensorBase, int, float, str, type)) or value is None:
        return False
    if depth and isinstance(value, (tuple, list)):
        for item in value:
            if holds_foreign(item, depth - 1):
                return True
        return False
    if cnp.PyArray_CheckExact(value) or isinstance(value, (cnp.dtype, cnp.generic)):
        return False
    return foreign_calls.is_foreign(value)


cdef object unwrapped(object value, int depth):
    """`value` with new ndarrays for tensors: callbacks and other libraries may keep them."""
    if isinstance(value, TensorBase):
        return new_array(<TensorBase> value)
    if depth and type(value) is list:
        return [unwrapped(item, depth - 1) for item in <list> value]
    if depth and isinstance(value, tuple):
        return tuple([unwrapped(item, depth - 1) for item in <tuple> value])
    return value


cdef bint fits_a_tensor(cnp.dtype dtype) except -1:
    if dtype.type_num <= cnp.NPY_CDOUBLE:
        return dtype.type_num != cnp.NPY_LONGDOUBLE
    return dtype.char == "e" or dtype.name == "bfloat16"


cpdef TensorBase as_scalar(TensorBase tensor):
    """Mark a new 0-d result as standing for a NumPy scalar: `+=` rebinds it, and it hashes.

    Unlike `t[1, 2]` it stays writable, as the Array API and PyTorch expect: nobody takes it for a
    view, so no write can go astray.
    """
    if tensor is None or tensor.layout.ndim:
        raise TypeError("expected a 0-d tensor")
    tensor.is_scalar = True
    return tensor


cdef object wrapped(object result):
    """`result` with tensors for arrays, except where that would lose a mask or a dtype."""
    cdef cnp.ndarray array
    if cnp.PyArray_CheckExact(result) or type(result) is memory_map:
        return as_tensor(result) if fits_a_tensor((<cnp.ndarray> result).descr) else result
    if isinstance(result, numpy_scalar):
        array = PyArray_FromScalar(result, NULL)
        return as_scalar(as_tensor(array)) if fits_a_tensor(array.descr) else result
    if type(result) in (list, tuple):
        return type(result)([wrapped(item) for item in result])
    if isinstance(result, tuple) and hasattr(result, "_make"):
        return result._make([wrapped(item) for item in result])
    return result


cdef int require_target(object target) except -1:
    if isinstance(target, TensorBase):
        require_writable(<TensorBase> target)
        require_distinct_elements(steady(<TensorBase> target))
    return 0


cdef inline object on_host(object value):
    """A CPU tensor's cached ndarray, which must not reach the caller. Anything else stays."""
    if isinstance(value, TensorBase) and steady(<TensorBase> value).memory.backend.is_host:
        return host(<TensorBase> value)
    return value


cdef inline double size_of(object value) noexcept:
    if isinstance(value, TensorBase):
        return count_of(&(<TensorBase> value).layout)
    return cnp.PyArray_SIZE(<cnp.ndarray> value) if cnp.PyArray_Check(value) else 1


cdef Strided new_result(View* layout, bint fortran):
    cdef TensorBase result = allocate(cpu, layout, False, fortran)
    result.is_scalar = layout.ndim == 0
    return result


cdef object run_broadcast(object table, tuple inputs, tuple outs):
    """A large element-wise call on the backend, or None. `outs` has None for each new result."""
    cdef double most = 1  # that the operands could broadcast to
    for value in inputs if outs is None else inputs + outs:
        most *= size_of(value)
    if most < LARGE_FROM:
        return None
    cdef tuple made = cpu.run_broadcast(
        table,
        tuple([on_host(value) for value in inputs]),
        None if outs is None else tuple([on_host(out) for out in outs]),
    )
    if made is None:
        return None
    results = [
        as_tensor(array) if outs is None or outs[k] is None else outs[k]
        for k, array in enumerate(made)
    ]
    return results[0] if len(results) == 1 else tuple(results)


cdef object run_elementwise(object table, tuple inputs, tuple outs):
    """An element-wise call on the backend, or None. The tensors in `outs` have been checked."""
    out = None if outs is None or len(outs) != 1 else outs[0]
    if 0 < len(inputs) <= 2 and (outs is None or isinstance(out, TensorBase)):
        result = cpu.run_direct(
            table, len(inputs), steady_operand(inputs[0]),
            steady_operand(inputs[1]) if len(inputs) == 2 else None, steady(<TensorBase> out),
            new_result,
        )
        if result is not None:
            return result if out is None else out
    return run_broadcast(table, inputs, outs)


cdef object run_reduction(object function, tuple args, dict kwargs):
    """A large reduction or dot product on the backend, or None."""
    if size_of(args[0]) < LARGE_FROM or function not in reductions:
        return None
    return wrapped(reductions[function](tuple([on_host(value) for value in args]), kwargs or {}))


cdef object run_on_backend(object function, tuple args, dict kwargs, tuple outs):
    """The result from the CPU's own loops, or None if the call is left to NumPy."""
    if function is clip or function is clip_implementation:
        # To `clip`, a Python number in the first place is not weak.
        if len(args) != 3 or not isinstance(args[0], TensorBase):
            return None
        if args[1] is None:
            function, args = np.minimum, (args[0], args[2])
        elif args[2] is None:
            function, args = np.maximum, args[:2]
        else:
            function = clip
    table = loop_tables.get(function)
    if table is None:
        return run_reduction(function, args, kwargs) if args else None
    if kwargs and len(kwargs) > ("out" in kwargs):
        return None
    return run_elementwise(table, args, outs)


cdef inline object run_numpy(object function, tuple args, dict kwargs):
    guard = guards.get(function)
    if guard is not None:
        args = guard(args, kwargs or {})
    name = summing.get(function)
    if name is not None:
        return run_sum(function, name, args, kwargs or {})
    return function(*args, **kwargs) if kwargs else function(*args)


cdef bint is_simple_reduction(object function, tuple args, dict kwargs) except -1:
    """Whether a CPU tensor is reduced over one axis or all, with no other operand or option."""
    if not 0 < len(args) < 3 or not isinstance(args[0], TensorBase) or involves_device(args[0], 0):
        return False
    axis = args[1] if len(args) == 2 else kwargs.get("axis")
    if axis is not None and type(axis) is not int:
        return False
    if size_of(args[0]) >= LARGE_SUM and function in summing:
        return False
    cdef int named_axis = len(args) == 1 and "axis" in kwargs
    return len(kwargs) == named_axis + (type(kwargs.get("keepdims")) is bool)


cdef object execute(object function, tuple args, dict kwargs, bint convert):
    if args is None or kwargs is None:
        raise TypeError("expected a tuple of arguments and a dict of keywords")
    out = kwargs.get("out") if kwargs else None
    cdef tuple outs = None
    if out is not None:
        outs = out if type(out) is tuple else (out,)
        for target in outs:
            require_target(target)
    result = run_on_backend(function, args, kwargs, outs)
    if result is not None:
        return result
    method = methods.get(function)
    if method is not None and is_simple_reduction(function, args, kwargs):
        return wrapped(method(host(<TensorBase> args[0]), *args[1:], **kwargs))
    if type(function) is ufunc_type:
        for operand in args:
            if is_sparse(operand):
                return function(*args, **kwargs)
    if not kwargs:
        if involves_device(args, NESTING):
            return device_runner(function, args, kwargs)
        if convert and holds_foreign(args, NESTING):
            args, _ = foreign_calls.numpy_arguments(function, args, kwargs)
        return wrapped(run_numpy(function, unwrapped(args, NESTING), None))
    named = tuple(kwargs.values())
    if involves_device(args, NESTING) or involves_device(named, NESTING):
        return device_runner(function, args, kwargs)
    if convert and (holds_foreign(args, NESTING) or holds_foreign(named, NESTING)):
        args, kwargs = foreign_calls.numpy_arguments(function, args, kwargs)
    keywords = {name: unwrapped(item, NESTING) for name, item in kwargs.items()}
    result = run_numpy(function, unwrapped(args, NESTING), keywords)
    if out is None or out is Ellipsis:
        return wrapped(result)
    if len(outs) == 1:
        return wrapped(result) if outs[0] is None else outs[0]
    return tuple([wrapped(made) if given is None else given for given, made in zip(outs, result)])


cpdef object run(object function, tuple args, dict kwargs):
    """`function(*args, **kwargs)` with tensors for arrays. An `out` keyword comes back as given."""
    return execute(function, args, kwargs, True)


cpdef object run_deferring(object function, tuple args, dict kwargs):
    """As `run`, but an operand from pandas, xarray or the like may take the call over."""
    return execute(function, args, kwargs, False)


def call(function, /, *args, **kwargs):
    """`run` with the arguments spelled out."""
    return execute(function, args, kwargs, True)


cdef class UfuncBase:
    """Makes the plain calls of a ufunc with no Python in between. `_call` takes the others."""

    cdef object ufunc
    cdef Py_ssize_t inputs

    def __init__(self, ufunc):
        self.ufunc, self.inputs = ufunc, ufunc.nin

    def __call__(self, *args, **keywords):
        if len(args) == self.inputs and len(keywords) == ("out" in keywords):
            return execute(self.ufunc, args, keywords, True)
        return self._call(args, keywords)


def on_device(*values):
    """Whether any of `values`, or of the sequences among them, is a tensor on a GPU."""
    return involves_device(values, NESTING)


@cython.final
cdef class Operation:
    """An operator runs the loop that ndarray's would, or else ndarray's operator itself.

    So promotion, `** 2` shortcuts and deference to other array types are exactly NumPy's.
    """

    cdef object ufunc, plain, in_place, table

    def __cinit__(self, ufunc, plain, in_place=None):
        self.ufunc, self.plain, self.in_place = ufunc, plain, in_place
        self.table = loop_tables.get(ufunc)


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


cdef object power_on_backend(object base, object exponent, TensorBase target):
    """ndarray has shortcuts for a few scalar exponents, such as `square` for 2."""
    ufunc = power
    if isinstance(exponent, TensorBase) or cnp.PyArray_CheckExact(exponent):
        if not exponent.ndim:
            return None
    elif not isinstance(exponent, (int, float, np.number)):
        return None
    elif exponent in (2, 0.5, -1, 1, 0):
        ufunc = power_ufunc(base.dtype, exponent)
    table = loop_tables.get(ufunc)
    if table is None:
        return None
    inputs = (base, exponent) if ufunc is power else (base,)
    return run_elementwise(table, inputs, None if target is None else (target,))


cdef inline object operate_on_backend(Operator code, object left, object right, TensorBase target):
    """As `run_on_backend`, without its look-ups."""
    if code == Operator.MATMUL:
        return run_reduction(matmul, (left, right), None) if target is None else None
    if code == Operator.POW:
        return power_on_backend(left, right, target)
    table = (<Operation> OPERATIONS[<Py_ssize_t> code]).table
    result = cpu.run_direct(table, 2, left, right, target, new_result)
    if result is not None:
        return result
    return run_broadcast(table, (left, right), None if target is None else (target,))


cdef object combine(Operator code, object left, object right):
    result = operate_on_backend(code, left, right, None)
    if result is not None:
        return result
    cdef Operation operation = <Operation> OPERATIONS[<Py_ssize_t> code]
    first, second = plain_operand(left), plain_operand(right)
    if first is not None and second is not None:
        return wrapped(operation.plain(first, second))
    if has_own_operators(left) or has_own_operators(right):
        return NotImplemented
    if code == Operator.MUL and (repeats(left, right) or repeats(right, left)):
        return NotImplemented
    sides = (left, right)
    if not is_plain(left, right):  # another library's array may take the call over
        if code != Operator.DIVMOD and (pytorch.is_tensor(left) or pytorch.is_tensor(right)):
            return foreign_calls.take_over(operation.plain, sides, {})
        sides = tuple([foreign_calls.operand(side, operation.ufunc, False) for side in sides])
    if involves_device(sides, 2):
        return device_runner(operation.ufunc, sides, {})
    return wrapped(operation.plain(*unwrapped(sides, NESTING)))


cdef object update(Operator code, TensorBase target, object other):
    if target.is_scalar and (type(other) is int or type(other) is float):
        return combine(code, target, other)  # Python is slower to find the plain operator
    cdef Operation operation = <Operation> OPERATIONS[<Py_ssize_t> code]
    if code in (Operator.ADD, Operator.SUB) and is_sparse(other):
        other._add_into(target, negate=code == Operator.SUB)
        return target
    if target.is_scalar:  # the name is rebound
        return NotImplemented
    if not target.readonly and strides_nest(&target.layout):
        if operate_on_backend(code, target, other, target) is not None:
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
        operand = other if is_plain(other) else foreign_calls.operand(other, operation.ufunc, True)
    result = operation.in_place(array, operand)
    return target if result is array else wrapped(result)


cdef object transform(object ufunc, TensorBase tensor):
    result = cpu.run_direct(loop_tables[ufunc], 1, tensor, None, None, new_result)
    return run(ufunc, (tensor,), {}) if result is None else result


slots.combine, slots.update, slots.transform = combine, update, transform
