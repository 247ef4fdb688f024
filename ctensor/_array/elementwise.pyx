"""Decides which element-wise calls run on our own threads.

Each function returns None, having done nothing, for a call that is better left to NumPy. That
includes every call that NumPy would refuse, so the errors are NumPy's own.
"""

cimport numpy as cnp
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.math cimport fabs, isfinite
from libc.stdint cimport int64_t

from ctensor._array.tensor cimport (
    TensorBase, alias, allocate, host, share_array, steady, steady_operand,
)
from ctensor._core.abi cimport (
    BFLOAT16, BOOL, COMPLEX64, FLOAT16, FLOAT32, FLOAT64, INT64, MAX_DIMS, UINT8, View, item_size,
)
from ctensor._core.dtype cimport dtype_of, is_integer
from ctensor._core.layout cimport copy_view, count_of, is_dense, ranges_meet, strides_nest
from ctensor._core.storage cimport Storage
from ctensor._cpu.math.elementwise cimport run_broadcast, run_strided
from ctensor._cpu.math.loops cimport (
    MAX_OPERANDS, PYTHON_COMPLEX, PYTHON_FLOAT, PYTHON_INT, Family, Loop, is_builtin,
)
from ctensor._cpu.math.tuning cimport BYTES_PER_WORK, ITERATED_FROM

import numpy as np

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyArray_Descr:
        pass
    int PyArray_Pack(PyArray_Descr* dtype, void* item, object value) except -1
    bint PyArray_CanCastTypeTo(PyArray_Descr* source, PyArray_Descr* target, cnp.NPY_CASTING rule)


cdef enum:
    UNSUITED = -1
    CAST_FIRST = 8192  # NumPy converts a vector up to this long before its loop starts

cdef object numpy_scalar = np.generic


cdef inline PyArray_Descr* descriptor(int dtype):
    cdef cnp.dtype found = dtype_of(dtype)  # which lives for ever
    return <PyArray_Descr*> <void*> found


cdef inline int kind_of(object value) noexcept:
    cdef int dtype
    if isinstance(value, TensorBase):
        dtype = (<TensorBase> value).layout.dtype
        return dtype if dtype != BFLOAT16 and (<TensorBase> value).memory.backend.is_host else -1
    if type(value) is float:
        return PYTHON_FLOAT
    if type(value) is int:
        return PYTHON_INT
    if type(value) is complex:
        return PYTHON_COMPLEX
    return BOOL if type(value) is bool else UNSUITED


cdef inline bint is_ordinary(double value, int dtype) noexcept:
    """Whether converting to `dtype` can neither overflow nor underflow."""
    if value == 0 or not isfinite(value):
        return True
    if dtype == FLOAT16:
        return 1e-4 < fabs(value) < 65000
    return 1e-37 < fabs(value) < 1e38 if dtype in (FLOAT32, COMPLEX64) else True


cdef bint store_number(char* item, object number, Loop loop, int position) except -1:
    """Convert a Python number for one of a loop's inputs. False if NumPy might have a remark."""
    cdef int dtype = loop.dtypes[position], overflow = 0, bits = 8 * item_size(dtype)
    cdef int64_t whole = 0
    cdef double real = 0, imaginary = 0
    if type(number) is float:
        real = <double> number
    elif type(number) is complex:
        real, imaginary = number.real, number.imag
    else:
        real = whole = PyLong_AsLongLongAndOverflow(number, &overflow)
        if overflow or (not is_integer(dtype) and fabs(real) >= 2.0 ** 53):
            return False
        if whole < 0 and position == 1 and loop.refuses_negatives:
            return False
        if is_integer(dtype) and dtype >= UINT8 and (whole < 0 or whole >> (bits - 1) > 1):
            return False
        if is_integer(dtype) and dtype < UINT8 and not -1 <= whole >> (bits - 1) <= 0:
            return False
    if dtype == FLOAT64:
        (<double*> item)[0] = real
    elif dtype == INT64:
        (<int64_t*> item)[0] = whole
    elif is_ordinary(real, dtype) and is_ordinary(imaginary, dtype):
        PyArray_Pack(descriptor(dtype), item, number)
    else:
        return False
    return True


cdef inline bint same_shape(const View* a, const View* b) noexcept:
    if a.ndim != b.ndim:
        return False
    for d in range(a.ndim):
        if a.shape[d] != b.shape[d]:
            return False
    return True


cdef bint hinders(const View* operand, const View* out) noexcept:
    """Whether writing an element of `out` might change another element of `operand`."""
    if operand.data != out.data or operand.dtype != out.dtype or not same_shape(operand, out):
        return ranges_meet(operand, out)
    for d in range(out.ndim):
        if operand.strides[d] != out.strides[d] and out.shape[d] > 1:
            return True
    return False


cdef TensorBase run_direct(Family family, object first, object second, TensorBase target):
    """A call of any size whose operands need neither converting nor broadcasting.

    They are `steady` tensors and Python numbers; `second` is None for one input. `target` is None
    for a new result, and otherwise known to be writable.
    """
    cdef int kinds[2]
    cdef int inputs = family.inputs, k
    kinds[0], kinds[1] = kind_of(first), kind_of(second) if inputs == 2 else 0
    if kinds[0] == UNSUITED or kinds[1] == UNSUITED or inputs > 2 or family.outputs > 1:
        return None
    if not isinstance(first, TensorBase) and not isinstance(second, TensorBase):
        return None
    cdef Loop loop = family.loop_for(kinds)
    if loop is None or (loop.refuses_negatives and kinds[1] != PYTHON_INT):
        return None

    cdef double numbers[2][2]
    cdef char* data[3]
    cdef cnp.npy_intp steps[3]
    cdef const View* views[3]
    cdef Storage held_first = None, held_second = None, held_target = None
    views[0] = views[1] = views[2] = NULL
    for k in range(inputs):
        data[k], steps[k] = <char*> numbers[k], 0
        operand = second if k else first
        if not isinstance(operand, TensorBase) and not store_number(data[k], operand, loop, k):
            return None
    # No Python code runs from here until the layouts are read, so no tensor can be rebound.
    if isinstance(first, TensorBase):
        views[0], held_first = &(<TensorBase> first).layout, (<TensorBase> first).memory
    if isinstance(second, TensorBase):
        views[1], held_second = &(<TensorBase> second).layout, (<TensorBase> second).memory
    if target is not None:
        views[inputs], held_target = &target.layout, target.memory
        if target.readonly or not held_target.backend.is_host:
            return None
        # NumPy may turn such a call around, and some loops round differently going forwards.
        if target.layout.ndim == 1 and target.layout.strides[0] < 0:
            return None
    cdef Storage held = held_second if held_first is None else held_first
    if not held.backend.is_host or (held_second is not None and not held_second.backend.is_host):
        return None

    cdef const View* model = NULL
    cdef bint fortran = False
    for k in range(inputs + 1):
        if views[k] == NULL:
            continue
        if views[k].dtype != loop.dtypes[k]:
            return None
        data[k], steps[k] = views[k].data, item_size(loop.dtypes[k])
        if k < inputs and target is not None and hinders(views[k], &target.layout):
            return None
        if views[k].ndim == 0 and k < inputs:
            steps[k] = 0
            continue
        if model == NULL:
            model = views[k]
            fortran = model.ndim > 1 and not is_dense(model, False)
        if not same_shape(views[k], model):
            return None
        if model.ndim == 1:
            steps[k] *= views[k].strides[0]
        elif not is_dense(views[k], fortran):
            return None

    cdef int64_t count = 1 if model == NULL else count_of(model)
    cdef View layout
    if count == 0:
        return None
    if target is None:
        layout.ndim = 0
        if model != NULL:
            copy_view(&layout, model)
        layout.dtype = loop.dtypes[inputs]
        target = allocate(held.backend, &layout, False, fortran)
        target.is_scalar = layout.ndim == 0
        data[inputs], steps[inputs] = layout.data, item_size(layout.dtype)
    run_strided(loop, data, steps, count)
    return target


cdef double broadcast_count(tuple operands) noexcept:
    """How many elements the tensors and ndarrays among these broadcast to, if they do."""
    cdef int64_t extents[MAX_DIMS]
    cdef int64_t extent
    cdef int known = 0, ndim, d
    cdef double count = 1
    for operand in operands:
        if isinstance(operand, TensorBase):
            ndim = (<TensorBase> operand).layout.ndim
        else:
            ndim = cnp.PyArray_NDIM(<cnp.ndarray> operand) if cnp.PyArray_Check(operand) else 0
        if ndim > MAX_DIMS:
            return 0
        for d in range(ndim):
            if isinstance(operand, TensorBase):
                extent = (<TensorBase> operand).layout.shape[ndim - 1 - d]
            else:
                extent = cnp.PyArray_DIM(<cnp.ndarray> operand, ndim - 1 - d)
            if d >= known or extents[d] == 1:
                extents[d] = extent
        known = max(known, ndim)
    for d in range(known):
        count *= extents[d]
    return count


cdef object private_operand(object value):
    """A Python number as it is, or a tensor that nobody can rebind; None for anything else."""
    if isinstance(value, numpy_scalar):
        value = np.asarray(value)
    if cnp.PyArray_CheckExact(value):
        return share_array(value) if is_builtin((<cnp.ndarray> value).descr) else None
    if isinstance(value, TensorBase):
        value = alias(<TensorBase> value)
    return None if kind_of(value) == UNSUITED else value


cdef bint can_write(TensorBase out, int dtype, list others) except -1:
    if out.readonly or not strides_nest(&out.layout):
        return False
    if not PyArray_CanCastTypeTo(
        descriptor(dtype), descriptor(out.layout.dtype), cnp.NPY_SAME_KIND_CASTING
    ):
        return False
    for other in others:
        if isinstance(other, TensorBase) and hinders(&(<TensorBase> other).layout, &out.layout):
            return False
    return True


cdef object run_large(Family family, tuple inputs, tuple outs):
    """A large call with any strides and dtypes. `outs` has None for each result to allocate."""
    cdef double count = broadcast_count(inputs + outs)
    cdef int kinds[MAX_OPERANDS]
    cdef int k
    if count < ITERATED_FROM // 8:
        return None
    cdef list operands = [private_operand(value) for value in inputs]
    for k in range(family.inputs):
        kinds[k] = kind_of(operands[k])
        if kinds[k] == UNSUITED:
            return None
    cdef Loop loop = family.loop_for(kinds)
    if loop is None or (loop.refuses_negatives and kinds[1] != PYTHON_INT):
        return None

    cdef list arrays = []
    cdef int64_t cost = loop.cost
    cdef bint buffered = False
    cdef cnp.ndarray array
    for k in range(family.inputs):
        if not isinstance(operands[k], TensorBase):
            array = np.empty((), dtype_of(loop.dtypes[k]))
            if not store_number(cnp.PyArray_BYTES(array), operands[k], loop, k):
                return None
        else:
            array = host(operands[k])
            if kinds[k] != loop.dtypes[k]:
                if not buffered and array.ndim <= 1 and cnp.PyArray_SIZE(array) <= CAST_FIRST:
                    array = array.astype(dtype_of(loop.dtypes[k]))
                else:
                    buffered, cost = True, cost + 2 * item_size(loop.dtypes[k])
        arrays.append(array)
    for k in range(family.outputs):
        if outs[k] is None:
            arrays.append(None)
            continue
        out = None if isinstance(outs[k], numpy_scalar) else private_operand(outs[k])
        if not isinstance(out, TensorBase):
            return None
        if not can_write(out, loop.dtypes[family.inputs + k], operands):
            return None
        if k and outs[0] is not None and ranges_meet(
            &(<TensorBase> out).layout, &(<TensorBase> operands[family.inputs]).layout
        ):
            return None
        operands.append(out)
        arrays.append(host(out))
    if count * cost < ITERATED_FROM * BYTES_PER_WORK or broadcast_count(tuple(arrays)) == 0:
        return None
    made = run_broadcast(loop, arrays, cost)
    results = [share_array(made[k]) if outs[k] is None else outs[k] for k in range(len(outs))]
    return results[0] if len(results) == 1 else tuple(results)


cdef object run_loop(Family family, tuple inputs, object out):
    """Either of the above, for `out` as a ufunc takes it. Its tensors are known to be writable."""
    if len(inputs) != family.inputs:
        return None
    if type(out) is tuple and len(<tuple> out) == 1 == family.outputs:
        out = (<tuple> out)[0]
    if family.inputs <= 2 and (out is None or isinstance(out, TensorBase)):
        result = run_direct(
            family, steady_operand(inputs[0]),
            steady_operand(inputs[1]) if family.inputs == 2 else None, steady(<TensorBase> out),
        )
        if result is not None:
            return result if out is None else out
    if out is None:
        return run_large(family, inputs, (None,) * family.outputs)
    outs = out if type(out) is tuple else (out,)
    return run_large(family, inputs, outs) if len(outs) == family.outputs else None
