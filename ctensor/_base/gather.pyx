"""Indexed reads."""

cimport numpy as cnp
from cpython.number cimport PyNumber_Index

from ctensor._base.access cimport (
    Draft, attach_stream, begin, finish, index_tensors, raise_if_out_of_bounds, reaches_nothing,
    read_modes,
)
from ctensor._base.convert cimport (
    assign, duplicate, require_device, snapshot, writable_target, write_back,
)
from ctensor._base.tensor cimport TensorBase, allocate, seal_scalar
from ctensor._core.abi cimport BOOL, DROP, MAX_DIMS, UINT8, View
from ctensor._core.layout cimport as_tuple, count_of, ranges_meet, reshape_strides
from ctensor._core.storage cimport Backend

import numpy as np

from ctensor._base.convert import as_array, same_units, unmask
from ctensor._base.foreign import masked_error

cnp.import_array()


def gather(table, indices, axes, int position, *, mode="raise", out=None, bint along=False):
    """Read `table` at `indices`, one for each of `axes`; the index's axes go at `position`.

    With `along`, the one index has the table's dimensions and gives the result its shape.
    """
    return gather_from(snapshot(table), indices, axes, position, mode, out, along)


def take(x=None, indices=None, axis=None, out=None, mode="raise", *, input=None, index=None):
    """The elements of `x` at `indices` along `axis`, or in the flattened `x`, as `np.take`.

    `mode` is "raise" (negatives count from the end), "wrap" or "clip". If the call raises, `out` is
    unchanged. `input` and `index` are PyTorch's names for the first two arguments.
    """
    if x is None or indices is None or input is not None or index is not None:
        if (x is None) == (input is None) or (indices is None) == (index is None):
            raise TypeError("take() needs exactly one tensor and one index")
        x, indices = input if x is None else x, index if indices is None else indices
    if not (isinstance(x, TensorBase) or cnp.PyArray_CheckExact(x)):
        same_units(x, out)
        data, visible = unmask(x)
        if visible is not None and not take(visible, indices, axis, None, mode).all():
            raise masked_error(x)
        x = data
    cdef TensorBase table = snapshot(x)
    if axis is None or table.layout.ndim == 0:
        table = flattened(table)
    if not cnp.PyArray_Check(indices) or cnp.PyArray_TYPE(indices) == cnp.NPY_BOOL:
        indices = with_booleans_as_integers(indices)
    axis = 0 if axis is None else PyNumber_Index(axis)
    result = gather_from(table, (indices,), axis, 0, mode, out, False)
    if out is None and (<TensorBase> result).layout.ndim == 0:
        return seal_scalar(result)
    return result


cdef with_booleans_as_integers(indices):
    if not isinstance(indices, TensorBase):
        staged = as_array(indices)
        if staged.dtype.kind not in "biu":
            return indices
        indices = staged
    cdef TensorBase tensor = snapshot(indices)
    if tensor.layout.dtype != BOOL:
        return tensor
    return duplicate(tensor, UINT8, tensor.memory.backend)


cdef TensorBase flattened(TensorBase table):
    """The private `table`, or a copy, as a vector."""
    cdef View flat
    flat.ndim, flat.shape[0] = 1, count_of(&table.layout)
    if not reshape_strides(&table.layout, &flat):
        table = duplicate(table, table.layout.dtype, table.memory.backend)
        flat.strides[0] = 1
    table.layout.ndim = 1
    table.layout.shape[0], table.layout.strides[0] = flat.shape[0], flat.strides[0]
    return table


cdef gather_from(TensorBase table, indices, axes, int position, mode, out, bint along):
    cdef Backend backend = table.memory.backend
    cdef list tensors = index_tensors(indices, backend)
    cdef int modes[MAX_DIMS]
    cdef Draft draft
    cdef View layout
    cdef TensorBase result = None, target = None
    read_modes(mode, len(tensors), modes, True)
    for k in range(len(tensors)):
        if modes[k] == DROP:
            raise ValueError("mode 'drop' is for writing; reading takes 'raise', 'wrap' or 'clip'")
    begin(&draft, &table.layout, tensors, axes, position, modes, along)
    layout.dtype, layout.ndim = table.layout.dtype, draft.access.ndim
    layout.shape = draft.access.shape
    if out is not None:
        target = writable_target(out)
        require_fit(target, table, &layout)
        if target.layout.dtype == layout.dtype and not meets_any(target, [table, *tensors]):
            result = target
    if result is None:
        result = allocate(backend, &layout, False, False)
    if reaches_nothing(&draft):
        raise_if_out_of_bounds(&draft, tensors, None, None, False)
    else:
        attach_stream(&draft, result)
        finish(&draft, True)
        if (result is target and not backend.check(&draft.access)) or not backend.gather(
            &draft.access
        ):
            raise_if_out_of_bounds(&draft, tensors, None, None, True)
    if out is None:
        return result
    if result is not target:
        assign(target, result)
    write_back(out, target)
    return out


cdef int require_fit(TensorBase target, TensorBase table, const View* layout) except -1:
    require_device(target, table.memory.backend)
    shape = as_tuple(layout.shape, layout.ndim)
    if target.shape != shape:
        raise ValueError(f"out has shape {target.shape}, but the result has shape {shape}")
    if target.layout.dtype != layout.dtype and not np.can_cast(
        table.dtype, target.dtype, "same_kind"
    ):
        raise TypeError(f"cannot write {table.dtype} into an out of {target.dtype}")
    return 0


cdef bint meets_any(TensorBase target, list others) noexcept:
    for other in others:
        if ranges_meet(&target.layout, &(<TensorBase> other).layout):
            return True
    return False
