"""Decides which reductions and dot products run on our own threads.

Each function returns None, having done nothing, for a call that is better left to NumPy. That
includes every call that NumPy would refuse, so the errors are NumPy's own.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t, uint32_t

from ctensor._array.elementwise cimport run_loop
from ctensor._array.tensor cimport TensorBase, alias, allocate, host, new_tensor, share_array
from ctensor._core.abi cimport (
    BFLOAT16, BOOL, COMPLEX64, FLOAT16, FLOAT32, FLOAT64, INT64, MAX_DIMS, UINT8, UINT64, View,
)
from ctensor._core.dtype cimport code_of, dtype_of, is_complex, is_integer
from ctensor._core.layout cimport copy_view, count_of, is_dense
from ctensor._cpu.math.dot cimport dot_product
from ctensor._core.overflow cimport report_float_errors
from ctensor._cpu.math.loops cimport family_of, is_builtin
from ctensor._cpu.math.reduce cimport (
    ALL, ANY, MAXIMUM, MINIMUM, SUM, Fold, lay_out_result, reduce_axes,
)
from ctensor._cpu.math.tuning cimport DOT_FROM, REDUCED_FROM

import numpy as np

cnp.import_array()


cdef extern from "numpy/npy_math.h":
    enum:
        NPY_FPE_INVALID


cdef enum Recipe:
    PLAIN, MEAN, VARIANCE, DEVIATION, DOT, NORM


@cython.final
cdef class Total:
    """How to compute one of NumPy's functions, and the parameters that follow its operand."""

    cdef Recipe recipe
    cdef Fold fold
    cdef tuple parameters
    cdef object default_axis
    cdef bytes name  # in a warning; empty if NumPy gives none


cdef dict TOTALS = {}
cdef object divide = np.divide, square_root = np.sqrt


cdef void register(
    functions, Recipe recipe, Fold fold, str parameters, bytes name=b"", default_axis=None
) except *:
    cdef Total total = Total()
    total.recipe, total.fold, total.name, total.default_axis = recipe, fold, name, default_axis
    total.parameters = tuple(parameters.split())
    for function in functions:
        # `__array_function__` passes on the function behind the dispatcher.
        TOTALS[function] = TOTALS[getattr(function, "_implementation", function)] = total


cdef str WITH_DTYPE = "axis dtype out keepdims", WITHOUT_DTYPE = "axis out keepdims"
register([np.sum], PLAIN, SUM, WITH_DTYPE, b"reduce")
register([np.mean], MEAN, SUM, WITH_DTYPE, b"reduce")
register([np.var], VARIANCE, SUM, "axis dtype out ddof keepdims", b"reduce")
register([np.std], DEVIATION, SUM, "axis dtype out ddof keepdims", b"reduce")
register([np.min, np.amin], PLAIN, MINIMUM, WITHOUT_DTYPE)
register([np.max, np.amax], PLAIN, MAXIMUM, WITHOUT_DTYPE)
register([np.any], PLAIN, ANY, WITHOUT_DTYPE)
register([np.all], PLAIN, ALL, WITHOUT_DTYPE)
register([np.add.reduce], PLAIN, SUM, WITH_DTYPE, b"reduce", 0)
register([np.minimum.reduce], PLAIN, MINIMUM, WITH_DTYPE, b"", 0)
register([np.maximum.reduce], PLAIN, MAXIMUM, WITH_DTYPE, b"", 0)
register([np.logical_or.reduce], PLAIN, ANY, WITH_DTYPE, b"", 0)
register([np.logical_and.reduce], PLAIN, ALL, WITH_DTYPE, b"", 0)
register([np.dot, np.inner], DOT, SUM, "", b"dot")
register([np.vdot], DOT, SUM, "")
register([np.matmul, np.linalg.matmul], DOT, SUM, "", b"matmul")
register([np.vecdot, np.linalg.vecdot], DOT, SUM, "", b"vecdot")
register([np.linalg.norm], NORM, SUM, "", b"dot")


cdef TensorBase large_operand(object value, int64_t least):
    """A private tensor, if `value` is a CPU tensor or a plain ndarray of at least that size."""
    cdef TensorBase tensor
    cdef cnp.ndarray array
    if isinstance(value, TensorBase):
        tensor = <TensorBase> value
        if count_of(&tensor.layout) < least:
            return None
        tensor = alias(tensor)
        if not tensor.memory.backend.is_host or tensor.layout.dtype == BFLOAT16:
            return None
        return tensor if count_of(&tensor.layout) >= least else None
    if not cnp.PyArray_CheckExact(value):
        return None
    array = <cnp.ndarray> value
    if cnp.PyArray_SIZE(array) < least or array.ndim > MAX_DIMS or not is_builtin(array.descr):
        return None
    return share_array(array)


cdef object run_total(object function, tuple args, dict kwargs):
    cdef Total total = <Total> TOTALS.get(function)
    if total is None or not args:
        return None
    if total.recipe == DOT:
        if len(args) != 2 or (kwargs and not is_only_the_axis(total, kwargs)):
            return None
        return dot_of_vectors(args[0], args[1], total.name)
    if total.recipe == NORM:
        return euclidean_norm(args[0], total.name) if len(args) == 1 and not kwargs else None
    cdef TensorBase source = large_operand(args[0], REDUCED_FROM)
    if source is None or len(args) > 1 + len(total.parameters):
        return None
    cdef dict options = kwargs
    if len(args) > 1 or "correction" in kwargs:
        options = dict(zip(total.parameters, args[1:]))
        for name, value in kwargs.items():
            options["ddof" if name == "correction" else name] = value
        if len(options) != len(args) - 1 + len(kwargs):
            return None
    for name in options:
        if name not in total.parameters:
            return None
    return reduce_tensor(total, source, options)


cdef bint is_only_the_axis(Total total, dict kwargs) except -1:
    axis = kwargs.get("axis")
    return total.name == b"vecdot" and len(kwargs) == 1 and type(axis) is int and -1 <= axis <= 0


cdef uint32_t axis_set(object axes, int ndim) except? 0:
    """A bit for each axis; 0 for no axes, or for invalid ones."""
    cdef uint32_t found = 0, bit
    if axes is None:
        return <uint32_t> ((<int64_t> 1 << ndim) - 1)
    for axis in axes if type(axes) is tuple else (axes,):
        if not (type(axis) is int or isinstance(axis, np.integer)) or not -ndim <= axis < ndim:
            return 0
        bit = <uint32_t> 1 << ((<int> axis + ndim) % ndim)
        if found & bit:
            return 0
        found |= bit
    return found


cdef int result_dtype(Total total, int stored, object asked) except -2:
    """The dtype that NumPy reduces in, or -1 to leave the call to it."""
    cdef bint is_whole = stored == BOOL or is_integer(stored)
    cdef int chosen
    if asked is not None:
        dtype = np.dtype(asked)
        if total.fold != SUM or not is_builtin(dtype) or not dtype.isnative:
            return -1
        if not np.can_cast(dtype_of(stored), dtype):
            return -1
        chosen = code_of(dtype)
        if chosen == BOOL or (total.recipe != PLAIN and is_integer(chosen)):
            return -1
        return -1 if total.recipe > MEAN and is_complex(chosen) else chosen
    if total.fold == ANY or total.fold == ALL:
        return BOOL
    if total.fold != SUM or not is_whole:
        return stored
    if total.recipe != PLAIN:
        return FLOAT64
    return UINT64 if stored >= UINT8 else INT64


cdef object reduce_tensor(Total total, TensorBase source, dict options):
    cdef const View* view = &source.layout
    cdef uint32_t axes = axis_set(options.get("axis", total.default_axis), view.ndim)
    keepdims, ddof = options.get("keepdims", False), options.get("ddof", 0)
    if not axes or options.get("out") is not None or type(keepdims) is not bool:
        return None
    cdef int dtype = result_dtype(total, view.dtype, options.get("dtype"))
    cdef int64_t count = 1
    cdef int d
    for d in range(view.ndim):
        if view.strides[d] == 0 and view.shape[d] > 1:
            return None
        count *= view.shape[d] if axes >> d & 1 else 1
    if dtype < 0 or type(ddof) not in (int, float) or not -2.0 ** 53 < ddof < count:
        return None

    cdef Fold fold = total.fold
    cdef int working = FLOAT32 if dtype == FLOAT16 and fold == SUM else dtype
    if dtype == BOOL and (fold == MINIMUM or fold == MAXIMUM):
        fold = ALL if fold == MINIMUM else ANY
    cdef TensorBase result = new_result(source, axes, working), means
    cdef int errors = reduce_axes(fold, &result.layout, view, axes, NULL)
    if total.name:
        report_float_errors(total.name, errors)
    if total.recipe != PLAIN:
        divide_in_place(result, count)
    if total.recipe > MEAN:
        means, result = result, new_result(source, axes, working)
        errors = reduce_axes(SUM, &result.layout, view, axes, means.layout.data)
        # Only a difference can be invalid, and it is nearly always the square that overflows.
        report_float_errors(b"subtract", errors & NPY_FPE_INVALID)
        report_float_errors(b"square", errors & ~NPY_FPE_INVALID)
        if is_complex(working):
            result = apply(np.add, (host(result).real, host(result).imag), None)
        divide_in_place(result, count - ddof)
    if total.recipe == DEVIATION:
        apply(square_root, (result,), result)
    if working != dtype:
        result = share_array(host(result).astype(dtype_of(dtype)))
    return result if keepdims else without_axes(result, axes)


cdef TensorBase new_result(TensorBase source, uint32_t axes, int dtype):
    cdef View layout
    lay_out_result(&layout, &source.layout, axes)
    layout.dtype = dtype
    cdef TensorBase result = allocate(source.memory.backend, &layout, False, False)
    lay_out_result(&result.layout, &source.layout, axes)
    return result


cdef TensorBase without_axes(TensorBase tensor, uint32_t axes):
    """Drop axes from a tensor that nobody else has seen."""
    cdef View* view = &tensor.layout
    cdef int kept = 0, d
    for d in range(view.ndim):
        if not axes >> d & 1:
            view.shape[kept], view.strides[kept] = view.shape[d], view.strides[d]
            kept += 1
    view.ndim, tensor.is_scalar, tensor.host_array = kept, kept == 0, None
    return tensor


cdef TensorBase apply(ufunc, tuple inputs, TensorBase out):
    result = run_loop(family_of(ufunc), inputs, out)
    if result is not None:
        return result
    arrays = [host(value) if isinstance(value, TensorBase) else value for value in inputs]
    return share_array(ufunc(*arrays, out=None if out is None else host(out)))


cdef int divide_in_place(TensorBase totals, double count) except -1:
    # NumPy divides in double precision. Single gives the same bits if it holds the count.
    cdef int dtype = totals.layout.dtype
    cdef bint widens = dtype == COMPLEX64 or (dtype == FLOAT32 and <float> count != count)
    apply(divide, (totals, np.float64(count) if widens else count), totals)
    return 0


cdef TensorBase float_operand(object value):
    cdef TensorBase tensor = large_operand(value, DOT_FROM)
    return tensor if tensor is not None and tensor.layout.dtype in (FLOAT32, FLOAT64) else None


cdef object dot_of_vectors(object left, object right, const char* name):
    cdef TensorBase first = float_operand(left), second
    if first is None or first.layout.ndim != 1:
        return None
    second = float_operand(right)
    if second is None or second.layout.ndim != 1 or second.layout.shape[0] != first.layout.shape[0]:
        return None
    if first.layout.dtype != second.layout.dtype:
        first = share_array(host(first).astype(np.float64, copy=False))
        second = share_array(host(second).astype(np.float64, copy=False))
    cdef View layout
    layout.ndim, layout.dtype = 0, first.layout.dtype
    cdef TensorBase result = allocate(first.memory.backend, &layout, False, False)
    cdef int errors = dot_product(layout.data, &first.layout, &second.layout)
    if name[0]:
        report_float_errors(name, errors)
    result.is_scalar = True
    return result


cdef object euclidean_norm(object value, const char* name):
    """NumPy computes this as a dot product too."""
    cdef TensorBase tensor = float_operand(value)
    cdef View flat
    if tensor is None:
        return None
    copy_view(&flat, &tensor.layout)
    if flat.ndim > 1:
        if not (is_dense(&flat, False) or is_dense(&flat, True)):
            return None
        flat.ndim, flat.shape[0], flat.strides[0] = 1, count_of(&flat), 1
    tensor = new_tensor(tensor.memory, &flat, True)
    cdef TensorBase square = dot_of_vectors(tensor, tensor, name)
    return apply(square_root, (square,), square)
