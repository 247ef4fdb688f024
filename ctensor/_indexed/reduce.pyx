"""Scatters into new tables of reducer states: the compiled half of `aggregate`."""

from libc.stdint cimport int64_t

from ctensor._indexed.casting cimport keeps_overflow, reducer_for
from ctensor._indexed.indexer cimport Indexer
from ctensor._indexed.request cimport Request, for_groups
from ctensor._array.tensor cimport TensorBase
from ctensor._core.abi cimport INT64, MAX_REDUCTIONS, Reduction, Scatter, View
from ctensor._core.dtype cimport code_of, dtype_of
from ctensor._core.layout cimport checked_count, read_extents, set_dense_strides
from ctensor._core.reducers cimport REDUCERS, ReducerInfo, StateField
from ctensor._core.storage cimport Backend, Storage, backend_for
from ctensor._core.overflow cimport NPY_FPE_OVERFLOW, report_overflow

import functools

import numpy as np

from ctensor._array.convert import new
from ctensor._indexed.request import operand


def state_size(str op, dtype):
    """Bytes per cell of the reducer `op` over values of `dtype`."""
    return REDUCERS[find(op, dtype)].state_size


@functools.cache
def state_fields(str op, dtype):
    """The dtype and byte offset of each field of that cell, by name."""
    cdef const ReducerInfo* info = &REDUCERS[find(op, dtype)]
    cdef StateField field
    fields = {}
    for k in range(info.field_count):
        field = info.fields[k]
        # Signed values may share an unsigned reducer, and must read back as they came.
        held = dtype if field.dtype == info.value_dtype else dtype_of(field.dtype)
        fields[field.name.decode()] = held, field.offset
    return fields


cdef int find(str op, dtype) except -1:
    cdef int code = code_of(np.dtype(dtype))
    return reducer_for(op, code, code)


def reduce(
    shape, index, int axis, TensorBase values not None, list reducers, *, mode, summation, source,
    TensorBase weights, where, bint skip_nan,
):
    """Fold `values` into a new dense table of `shape` for each `(op, dtype, weighted)`.

    Returns the tables' storages, whose elements are 8-byte words, or states if those are smaller.
    """
    cdef Scatter work
    cdef Storage states
    if len(reducers) > MAX_REDUCTIONS:
        raise ValueError(f"one pass runs at most {MAX_REDUCTIONS} reducers")
    size = None
    if not isinstance(index, Indexer):
        size = shape[axis : axis + (len(index) if isinstance(index, tuple) else 1)]
    cdef Request inputs = for_groups(
        index, values, size, axis, source, weights, where, mode, summation, None
    )
    work.fresh_cells = checked_count(&inputs.table)
    work.skip_nan, work.negate = skip_nan, False
    work.reduction_count = len(reducers)
    tables = []
    for k, (op, dtype, weighted) in enumerate(reducers):
        reducer = find(op, dtype)
        words = REDUCERS[reducer].state_size // <int64_t> sizeof(int64_t)
        unit = np.int64 if words else dtype
        count = <object> work.fresh_cells * max(words, 1)
        states = (<TensorBase> new(count, unit, inputs.backend.device)).memory
        work.reductions[k] = Reduction(reducer, weighted and weights is not None, states.data)
        tables.append(states)
    if not inputs.run(&work) and work.fresh_cells:
        leave_empty(inputs.backend, &work)
    if inputs.errors & NPY_FPE_OVERFLOW and any([keeps_overflow(op) for op, _, _ in reducers]):
        report_overflow(b"aggregate")
    return tables


cdef int leave_empty(Backend backend, Scatter* work) except -1:
    """Give every cell the identity, through a scatter whose one update is dropped."""
    cdef Request inputs = for_groups(
        [-1], operand(0, backend.device), work.fresh_cells, 0, None, None, None, "drop", "serial",
        None,
    )
    for k in range(work.reduction_count):
        work.reductions[k].weighted = False
    inputs.run(work)
    return 0
