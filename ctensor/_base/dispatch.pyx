"""Runs a NumPy function on tensors: on zero-copy views on the CPU, through a hook on a GPU."""

cimport numpy as cnp

from ctensor._base.convert cimport wrap
from ctensor._base.tensor cimport TensorBase, host, require_writable

import numpy as np

cnp.import_array()

cdef object numpy_scalar = np.generic
cdef object device_runner = None


def register_device_runner(runner):
    """Send calls that involve a GPU tensor to `runner(function, args, kwargs)`."""
    global device_runner
    device_runner = runner


cdef bint involves_device(object value, int depth) except -1:
    if isinstance(value, TensorBase):
        return not (<TensorBase> value).memory.backend.is_host
    if depth and isinstance(value, (tuple, list)):
        for item in value:
            if involves_device(item, depth - 1):
                return True
    return False


cdef object unwrapped(object value, int depth):
    if isinstance(value, TensorBase):
        return host(<TensorBase> value)
    if depth and type(value) is list:
        return [unwrapped(item, depth - 1) for item in <list> value]
    if depth and isinstance(value, tuple):
        return tuple([unwrapped(item, depth - 1) for item in <tuple> value])
    return value


cdef object wrapped(object result):
    if cnp.PyArray_Check(result) or isinstance(result, numpy_scalar):
        return wrap(result) if result.dtype.kind not in "OSUMm" else result
    if type(result) in (list, tuple):
        return type(result)([wrapped(item) for item in result])
    if isinstance(result, tuple) and hasattr(result, "_make"):
        return result._make([wrapped(item) for item in result])
    return result


cpdef object run(object function, tuple args, dict kwargs):
    """`function(*args, **kwargs)` with tensors for arrays. An `out` keyword comes back as given."""
    cdef int depth = 34  # deeper than any array, yet bounded for a list that contains itself
    out = kwargs.get("out")
    outs = out if type(out) is tuple else (out,)
    for target in outs:
        if isinstance(target, TensorBase):
            require_writable(target)
    if involves_device(args, depth) or involves_device(tuple(kwargs.values()), depth):
        return device_runner(function, args, kwargs)
    result = function(
        *unwrapped(args, depth), **{name: unwrapped(item, depth) for name, item in kwargs.items()}
    )
    if out is None:
        return wrapped(result)
    if len(outs) == 1:
        return wrapped(result) if outs[0] is None else outs[0]
    return tuple([wrapped(made) if given is None else given for given, made in zip(outs, result)])


def call(function, /, *args, **kwargs):
    """`run` with the arguments spelled out."""
    return run(function, args, kwargs)
