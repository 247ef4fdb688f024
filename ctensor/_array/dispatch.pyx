"""Runs a NumPy function on tensors: on zero-copy views on the CPU, through a hook on a GPU."""

cimport numpy as cnp

from ctensor._array.convert cimport as_tensor, require_distinct_elements
from ctensor._array.elementwise cimport run_loop
from ctensor._array.tensor cimport TensorBase, new_array, require_writable, steady
from ctensor._array.totals cimport run_total
from ctensor._cpu.math.loops cimport Family, family_of

import numpy as np

from ctensor._array import screening
from ctensor._array.guards import GUARDS as _GUARDS
from ctensor._cpu.math.probe import CLIP as _CLIP

cnp.import_array()

cdef enum:
    NESTING = 34  # deeper than any array, yet bounded for a list that contains itself

cdef object numpy_scalar = np.generic
cdef object ufunc_type = np.ufunc
# On a small array, a method takes half the time of the function that calls it.
cdef dict methods = {
    getattr(np, name): getattr(np.ndarray, name)
    for name in "all any argmax argmin max mean min prod std sum var".split()
}
cdef dict guards = _GUARDS
cdef frozenset clips = frozenset([np.clip, getattr(np.clip, "_implementation", np.clip)])
cdef object memory_map = np.memmap
cdef object device_runner = None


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
    return screening.is_foreign(value)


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
    if cnp.PyArray_CheckExact(result) or type(result) is memory_map:
        return as_tensor(result) if fits_a_tensor((<cnp.ndarray> result).descr) else result
    if isinstance(result, numpy_scalar):
        return as_scalar(as_tensor(np.array(result))) if fits_a_tensor(result.dtype) else result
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


cdef object run_ourselves(object function, tuple args, dict kwargs, object out):
    """The result from our own threads, or None if the call is left to NumPy."""
    cdef Family family = family_of(function)
    if family is None and function not in clips:
        return run_total(function, args, kwargs)
    if kwargs and len(kwargs) > ("out" in kwargs):
        return None
    if family is None:
        if len(args) != 3:
            return None
        if args[1] is None:
            family, args = family_of(np.minimum), (args[0], args[2])
        elif args[2] is None:
            family, args = family_of(np.maximum), args[:2]
        else:
            family = family_of(_CLIP)
        if not isinstance(args[0], TensorBase):  # to `clip`, a Python number here is not weak
            return None
    return run_loop(family, args, out)


cdef inline object run_numpy(object function, tuple args, dict kwargs):
    guard = guards.get(function)
    if guard is not None:
        args = guard(args, kwargs or {})
    return function(*args, **kwargs) if kwargs else function(*args)


cdef object run_operator(object ufunc, object spelling, tuple operands):
    """A Python operator on any operands. Another library's array may take the call over."""
    if involves_device(operands, 2):
        return device_runner(ufunc, operands, {})
    return wrapped(spelling(*unwrapped(operands, NESTING)))


cdef bint is_simple_reduction(tuple args, dict kwargs) except -1:
    """Whether a CPU tensor is reduced over one axis or all, with no other operand or option."""
    if not 0 < len(args) < 3 or not isinstance(args[0], TensorBase) or involves_device(args[0], 0):
        return False
    axis = args[1] if len(args) == 2 else kwargs.get("axis")
    if axis is not None and type(axis) is not int:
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
    result = run_ourselves(function, args, kwargs, out)
    if result is not None:
        return result
    method = methods.get(function)
    if method is not None and is_simple_reduction(args, kwargs):
        return wrapped(method(new_array(<TensorBase> args[0]), *args[1:], **kwargs))
    if type(function) is ufunc_type:
        for operand in args:
            if is_sparse(operand):
                return function(*args, **kwargs)
    if not kwargs:
        if involves_device(args, NESTING):
            return device_runner(function, args, kwargs)
        if convert and holds_foreign(args, NESTING):
            args, _ = screening.screened(function, args, kwargs)
        return wrapped(run_numpy(function, unwrapped(args, NESTING), None))
    named = tuple(kwargs.values())
    if involves_device(args, NESTING) or involves_device(named, NESTING):
        return device_runner(function, args, kwargs)
    if convert and (holds_foreign(args, NESTING) or holds_foreign(named, NESTING)):
        args, kwargs = screening.screened(function, args, kwargs)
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


cpdef object run_politely(object function, tuple args, dict kwargs):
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
