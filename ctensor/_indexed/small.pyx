"""Short ways for small inputs and dense labels on the CPU. They give the long way's bits."""

cimport numpy as cnp
from libc.stdint cimport INT64_MAX, int64_t

from ctensor._array.tensor cimport TensorBase, allocate, new_array, steady, steady_operand
from ctensor._core.abi cimport BFLOAT16, FLOAT32, FLOAT64, INT32, INT64, View
from ctensor._core.layout cimport copy_view, count_of, is_dense
from ctensor._core.storage cimport Backend, Storage
from ctensor._core.overflow cimport has_overflowed, report_overflow, watch_overflow
from ctensor._cpu.scatter.vectors cimport (
    HIGHEST, LOWEST, MEAN, SMALL_BINS, SUM, Statistic, aggregate_vector, bins_for,
)

import numpy as np

from ctensor._array.dispatch import call
from ctensor._cpu.backend import HOST

cnp.import_array()

cdef enum:
    # Affects bits: the kernels must not split so few updates into lanes.
    SMALL_UPDATES = 1 << 13

cdef Backend host_backend = HOST
cdef dict STATISTICS = {"sum": SUM, "count": SUM, "mean": MEAN, "min": LOWEST, "max": HIGHEST}


cdef bint read_vector(object data, View* view) noexcept:
    """Describe a vector of 4- or 8-byte numbers. It is valid only until Python code runs."""
    if isinstance(data, TensorBase):
        copy_view(view, &(<TensorBase> data).layout)
        return view.ndim == 1 and (<TensorBase> data).memory.backend.is_host
    if not cnp.PyArray_CheckExact(data):
        return False
    cdef cnp.ndarray array = <cnp.ndarray> data
    cdef int number = cnp.PyArray_TYPE(array)
    cdef int64_t size = cnp.PyArray_ITEMSIZE(array)
    if cnp.PyArray_NDIM(array) != 1 or not cnp.PyArray_ISBEHAVED_RO(array) or size not in (4, 8):
        return False
    if number in (cnp.NPY_FLOAT, cnp.NPY_DOUBLE):
        view.dtype = FLOAT32 if size == 4 else FLOAT64
    elif cnp.PyTypeNum_ISSIGNED(number):
        view.dtype = INT32 if size == 4 else INT64
    else:
        return False
    view.data, view.ndim = cnp.PyArray_BYTES(array), 1
    view.shape[0], view.strides[0] = cnp.PyArray_DIM(array, 0), cnp.PyArray_STRIDE(array, 0) // size
    return cnp.PyArray_STRIDE(array, 0) % size == 0


cdef inline bint read_labels(object index, View* labels) noexcept:
    return (
        read_vector(index, labels) and labels.dtype in (INT32, INT64) and labels.strides[0] == 1
        and 0 < labels.shape[0] <= SMALL_UPDATES
    )


cdef run(bytes name, Statistic statistic, index, values, int dtype, int64_t bins):
    """`values` None counts. `dtype` is the result's, and must be that of `values`."""
    cdef View labels, given, layout
    cdef int64_t one = 1
    if not 0 < bins <= SMALL_BINS:
        return None
    layout.dtype, layout.ndim, layout.shape[0] = dtype, 1, bins
    cdef TensorBase result = allocate(host_backend, &layout, False, False)
    # Allocating may have run Python code, so the inputs are looked at again.
    if not read_labels(index, &labels):
        return None
    if values is None:
        given.data, given.dtype, given.strides[0] = <char*> &one, INT64, 0
    elif not read_vector(values, &given) or given.shape[0] != labels.shape[0]:
        return None
    watch_overflow()
    if given.dtype != dtype or not aggregate_vector(statistic, &labels, &given, &result.layout):
        return None
    if has_overflowed():
        report_overflow(name)
    return result


def small_aggregate(index, values, op, size, axis, skipna, ddof, min_count):
    """`aggregate` with its other options at their defaults, or None if it takes the long way."""
    cdef View labels, given
    for option in (axis, ddof, min_count):
        if type(option) is not int or option != 0:
            return None
    index, values = steady_operand(index), steady_operand(values)
    statistic = STATISTICS.get(op) if type(op) is str and skipna is False else None
    if statistic is None or not read_labels(index, &labels):
        return None
    if type(values) is int and values == 1 and statistic == SUM:
        values, given.dtype = None, INT64
    elif not read_vector(values, &given) or given.shape[0] != labels.shape[0]:
        return None
    elif given.dtype not in (FLOAT32, FLOAT64, INT64) or (given.dtype == INT64 and op == "mean"):
        return None
    elif op == "count":
        values, given.dtype = None, INT64
    if size is None:
        return run(b"aggregate", statistic, index, values, given.dtype, bins_for(&labels))
    if type(size) is int and 0 < size <= SMALL_BINS:
        return run(b"aggregate", statistic, index, values, given.dtype, size)
    return None


def small_bincount(x, weights, minlength):
    """`bincount`, or None if it takes the long way."""
    cdef View labels
    if type(minlength) is not int or not 0 <= minlength <= SMALL_BINS:
        return None
    x, weights = steady_operand(x), steady_operand(weights)
    if not read_labels(x, &labels):
        return None
    cdef int64_t bins = max(bins_for(&labels), <int64_t> minlength)
    return run(b"bincount", SUM, x, weights, INT64 if weights is None else FLOAT64, bins)


def implied_size(TensorBase index not None):
    """One more than the largest of any integer labels, and at least 0."""
    index = steady(index)
    cdef Storage memory = index.memory
    cdef View labels
    copy_view(&labels, &index.layout)
    cdef int64_t count = count_of(&labels), bins
    if count == 0:
        return 0
    if memory.backend.is_host and labels.dtype in (INT32, INT64) and (
        is_dense(&labels, False) or is_dense(&labels, True)
    ):
        labels.ndim, labels.shape[0] = 1, count
        bins = bins_for(&labels)
        if bins < INT64_MAX:
            return bins
    return max(int(call(np.max, index)) + 1, 0)


cpdef with_plain_scalars(object data, int depth):
    """Nested lists with ndarrays for their 0-d CPU tensors, which NumPy reads much faster."""
    cdef TensorBase tensor
    if isinstance(data, TensorBase):
        tensor = steady(<TensorBase> data)
        is_plain = tensor.memory.backend.is_host and tensor.layout.dtype != BFLOAT16
        return new_array(tensor) if is_plain and tensor.layout.ndim == 0 else data
    if depth == 0 or type(data) not in (list, tuple):
        return data
    for item in data:
        if isinstance(item, (TensorBase, list, tuple)):
            return [with_plain_scalars(part, depth - 1) for part in data]
    return data
