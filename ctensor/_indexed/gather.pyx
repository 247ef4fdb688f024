"""Indexed reads."""

cimport numpy as cnp
from cpython.number cimport PyNumber_Index

from ctensor._indexed.access cimport (
    Lowering, attach_stream, begin, finish, first_axis, index_tensor, index_tensors,
    raise_if_out_of_bounds, reaches_nothing, read_modes,
)
from ctensor._array.convert cimport (
    assign, duplicate, require_device, snapshot, writable_target, write_back,
)
from ctensor._array.tensor cimport TensorBase, allocate, seal_scalar
from ctensor._array.unshared cimport is_unshareable
from ctensor._core.abi cimport BOOL, DROP, MAX_DIMS, UINT8, View
from ctensor._core.layout cimport as_tuple, count_of, ranges_meet, reshape_strides
from ctensor._core.storage cimport Backend

import numpy as np

from ctensor._indexed import bounds
from ctensor._array.convert import as_array, new, same_units, unmask
from ctensor._array.foreign import masked_error
from ctensor._array.views import stretched
from ctensor._indexed.ops import read_fill

cnp.import_array()

cdef enum:
    COORDINATES_COST = 16  # of turning a flat position into coordinates, in copied cells


def gather(
    table, indices, axes, int position, *, mode="raise", out=None, bint along=False, fill=None
):
    """Read `table` at `indices`, one for each of `axes`; the index's axes go at `position`.

    With `along`, the one index has the table's dimensions and gives the result its shape. Mode
    "drop" needs `fill`, a 0-d ndarray of the table's dtype.
    """
    if is_unshareable(table):
        return gather_bytes(as_array(table), indices, axes, position, mode, out, along, fill)
    return gather_from(snapshot(table), indices, axes, position, mode, out, along, fill)


def take(
    x=None, indices=None, axis=None, out=None, mode="raise", *, fill_value=0, input=None,
    index=None,
):
    """Read the elements or rows of `x` at `indices` into a new tensor, as `np.take` does.

    >>> ct.take([10, 20, 30], [2, 0, 2]).tolist()
    [30, 10, 30]
    >>> ct.take([[1, 2], [3, 4]], [1, -1], axis=0, mode="drop").tolist()
    [[3, 4], [0, 0]]

    x: the array to read. PyTorch's name for it, `input`, works too.
    indices: integers of any shape. PyTorch's name for them, `index`, works too.
    axis: the axis to read along. By default, `x` is flattened first.
    out: an array to write the result to. If an argument is wrong, it is unchanged.
    mode: what to do with an index outside `x`: "raise" (negatives count from the end), "wrap",
        "clip" or "drop", which gives `fill_value` for any index outside 0..n-1.
    fill_value: the result for a dropped index. It must fit the dtype of `x`.
    """
    if x is None or indices is None or input is not None or index is not None:
        if (x is None) == (input is None) or (indices is None) == (index is None):
            raise TypeError("take() needs exactly one tensor and one index")
        x, indices = input if x is None else x, index if indices is None else indices
    cdef bint drops = isinstance(mode, str) and mode == "drop"
    if not drops and (type(fill_value) is not int or fill_value):
        raise ValueError(f"fill_value applies to mode 'drop', not {mode!r}")
    if not (isinstance(x, TensorBase) or cnp.PyArray_CheckExact(x)):
        same_units(x, out, fill_value)
        data, visible = unmask(x)
        if visible is not None and take(~visible, indices, axis, None, mode).any():
            raise masked_error(x)
        x = data
    if not cnp.PyArray_Check(indices) or cnp.PyArray_TYPE(indices) == cnp.NPY_BOOL:
        indices = with_booleans_as_integers(indices)
    table = as_array(x) if is_unshareable(x) else snapshot(x)
    fill = None
    if drops:
        fill = read_fill("take", fill_value, table.dtype)
        if out is not None:
            read_fill("take", fill_value, writable_target(out).dtype)  # it must fit both
    if axis is None:
        result = take_flat(table, indices, mode, out, fill)
    else:
        result = take_along(table, indices, PyNumber_Index(axis), mode, out, fill)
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


cdef take_along(table, indices, axis, mode, out, fill):
    if not isinstance(table, TensorBase):
        return gather_bytes(np.atleast_1d(table), (indices,), axis, 0, mode, out, False, fill)
    if (<TensorBase> table).layout.ndim == 0:
        flatten(table)
    return gather_from(table, (indices,), axis, 0, mode, out, False, fill)


cdef take_flat(table, indices, mode, out, fill):
    cdef TensorBase index, dense
    if flatten(table) if isinstance(table, TensorBase) else table.ndim <= 1:
        return take_along(table, indices, 0, mode, out, fill)
    index = index_tensor(indices, "index", None)
    if count_of(&index.layout) < table.size // COORDINATES_COST:
        if fill is None:
            return gather(table, coordinates(index, table.shape, mode), 0, 0, out=out)
        # Only the first coordinate can then be out of range.
        first, rest = np.divmod(bounds.on_host(index).astype(np.int64), table.size // len(table))
        places = first, *np.unravel_index(rest, table.shape[1:])
        return gather(table, places, 0, 0, mode=mode, out=out, fill=fill)
    dense = snapshot(table)
    dense = duplicate(dense, dense.layout.dtype, dense.memory.backend)
    flatten(dense)
    return gather_from(dense, (index,), 0, 0, mode, out, False, fill)


def coordinates(TensorBase index not None, tuple shape, mode):
    """C-order positions in a tensor of `shape` as an index for each axis. Raises as `take` does."""
    size = int(np.prod(shape, dtype=np.int64))
    gather(stretched(new((), bool, index.device), size), (index,), 0, 0, mode=mode)
    modes = mode if isinstance(mode, (tuple, list)) else (mode,)
    return np.unravel_index(bounds.flat_positions((index,), (size,), modes), shape)


cdef bint flatten(TensorBase table) except -1:
    """Make the private `table` a vector, if its strides allow it."""
    cdef View flat
    flat.ndim, flat.shape[0] = 1, count_of(&table.layout)
    if not reshape_strides(&table.layout, &flat):
        return False
    table.layout.ndim = 1
    table.layout.shape[0], table.layout.strides[0] = flat.shape[0], flat.strides[0]
    return True


cdef int begin_reading(
    Lowering* lowering, TensorBase table, tuple indices, axes, int position, mode, bint along, fill
) except -1:
    cdef int modes[MAX_DIMS]
    read_modes(mode, len(indices), modes, True)
    for k in range(len(indices)):
        if modes[k] == DROP and fill is None:
            raise ValueError("mode 'drop' is for writing and take; use 'raise', 'wrap' or 'clip'")
    position = first_axis(axes, position, table.layout.ndim)
    axes = axes if isinstance(axes, (tuple, list)) else None
    return begin(lowering, &table.layout, indices, modes, axes, position, along)


cdef gather_bytes(array, indices, axes, int position, mode, out, bint along, fill):
    """Gather from an ndarray that no tensor can share: its bytes can be shared all the same."""
    cdef TensorBase model = stretched(new((), array.dtype.newbyteorder("=")), array.shape)
    cdef tuple tensors = index_tensors(indices, model.memory.backend)
    cdef Lowering lowering
    begin_reading(&lowering, model, tensors, axes, position, mode, along, fill)
    if max(array.ndim, lowering.access.ndim) == MAX_DIMS or reaches_nothing(&lowering):
        return gather_from(snapshot(array), tensors, axes, position, mode, out, along, fill)
    axes = [lowering.axes[k] for k in range(len(tensors))]
    if along:
        tensors, axes = bounds.index_per_axis(tensors[0], axes[0]), 0
    items = snapshot(array[..., None].view(np.uint8))
    fill = None if fill is None else fill[None].view(np.uint8)
    items = gather_from(items, tensors, axes, lowering.position, mode, None, False, fill)
    cdef TensorBase result = snapshot(np.asarray(items).view(array.dtype)[..., 0])
    if out is None:
        return result
    cdef TensorBase target = writable_target(out)
    require_fit(target, result, &result.layout)
    assign(target, result)
    write_back(out, target)
    return out


cdef gather_from(TensorBase table, indices, axes, int position, mode, out, bint along, fill):
    cdef Backend backend = table.memory.backend
    cdef tuple tensors = index_tensors(indices, backend)
    cdef Lowering lowering
    cdef View layout
    cdef TensorBase result = None, target = None
    begin_reading(&lowering, table, tensors, axes, position, mode, along, fill)
    layout.dtype, layout.ndim = table.layout.dtype, lowering.access.ndim
    layout.shape = lowering.access.shape
    if out is not None:
        target = writable_target(out)
        require_fit(target, table, &layout)
        if target.layout.dtype == layout.dtype and not meets_any(target, [table, *tensors]):
            result = target
    if result is None:
        result = allocate(backend, &layout, False, False)
    if fill is not None:  # the kernels skip what is dropped
        assign(result, duplicate(snapshot(fill), layout.dtype, backend))
    if reaches_nothing(&lowering):
        raise_if_out_of_bounds(&lowering, tensors, None, None, False)
    else:
        attach_stream(&lowering, result)
        finish(&lowering, True)
        if (result is target and not backend.check(&lowering.access)) or not backend.gather(
            &lowering.access
        ):
            raise_if_out_of_bounds(&lowering, tensors, None, None, True)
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
