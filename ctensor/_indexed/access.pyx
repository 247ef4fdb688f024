"""Lowers a table, its indices and their operands to an Access (include/ctensor/access.h).

The steps are `begin`, an `attach_` for each operand, and `finish`.
"""

cimport numpy as cnp
from cpython.tuple cimport PyTuple_GET_ITEM
from libc.stdint cimport int64_t, uint64_t

from ctensor._array.convert cimport duplicate, require_device, snapshot
from ctensor._array.tensor cimport TensorBase
from ctensor._core.abi cimport (
    BOOL, CLIP, DROP, FROM_END, MAX_DIMS, STRICT, WRAP, Access, Index, Operand, View,
    collapse,
)
from ctensor._core.binning cimport BINNED
from ctensor._core.dtype cimport is_integer
from ctensor._core.layout cimport (
    as_tuple, broadcast_strides, checked_count, copy_view, magnitude, normalize_axis,
)
from ctensor._core.storage cimport Backend, backend_for

from ctensor._indexed import bounds
from ctensor._indexed.types import RAISE

cnp.import_array()

cdef dict MODES = {"raise": FROM_END, "drop": DROP, "wrap": WRAP, "clip": CLIP}
cdef dict MODE_NAMES = {code: name for name, code in MODES.items()}
MODE_NAMES |= {STRICT: bounds.STRICT, BINNED: "drop"}
cdef object default_mode = RAISE


cdef int read_modes(object mode, int count, int* modes, bint from_end) except -1:
    """One code for each index. Unless `from_end`, "raise" refuses negatives."""
    cdef int k
    if mode is default_mode:
        for k in range(count):
            modes[k] = FROM_END if from_end else STRICT
        return 0
    cdef bint per_axis = isinstance(mode, (tuple, list))
    if per_axis:
        mode = tuple(mode)  # the caller's list could shrink
        if len(mode) != count:
            raise ValueError(f"mode has {len(mode)} entries for {count} indexed axes")
    for k in range(count):
        name = mode[k] if per_axis else mode
        code = MODES.get(name) if isinstance(name, str) else None
        if code is None and name is not bounds.STRICT:
            raise ValueError(f"unknown mode {name!r}; expected 'raise', 'drop', 'wrap' or 'clip'")
        modes[k] = STRICT if code is None else code
        if modes[k] == FROM_END and not from_end:
            modes[k] = STRICT
    return 0


cdef TensorBase index_tensor(object index, str what, Backend backend):
    """A private integer tensor on `backend`'s device, or where it is if that is None."""
    cdef TensorBase tensor
    if cnp.PyArray_Check(index) or isinstance(index, TensorBase):
        tensor = snapshot(index)
    else:
        tensor = snapshot(bounds.integers_from_python(index, what))
    if not is_integer(tensor.layout.dtype):
        hint = "; a mask goes in brackets, or in where=" if tensor.layout.dtype == BOOL else ""
        raise TypeError(f"{what} must hold integers, not {tensor.dtype}{hint}")
    if backend is None or tensor.memory.backend is backend:
        return tensor
    if not tensor.memory.backend.is_host:
        require_device(tensor, backend)
    return duplicate(tensor, tensor.layout.dtype, backend)


cdef tuple index_tensors(object indices, Backend backend):
    if type(indices) is tuple and len(<tuple> indices) == 1:  # the usual case needs no list
        return (index_tensor((<tuple> indices)[0], "index", backend),)
    cdef tuple tensors = tuple([index_tensor(index, "index", backend) for index in indices])
    if not 0 < len(tensors) <= MAX_DIMS:
        raise IndexError(f"an index tuple needs 1 to {MAX_DIMS} entries, not {len(tensors)}")
    return tensors


def as_index(index, what="index", device=None):
    """`index` as an integer tensor, on `device` if one is given."""
    return index_tensor(index, what, None if device is None else backend_for(device))


cdef int broadcast_indices(tuple indices, View* common) except -1:
    """Give `common` the shape to which the indices broadcast."""
    cdef const View* view
    cdef int count = len(indices), ndim = 0, back, k
    cdef int64_t extent, own
    for k in range(count):
        ndim = max(ndim, layout_of(indices, k).ndim)
    for back in range(1, ndim + 1):
        extent = 1
        for k in range(count):
            view = layout_of(indices, k)
            own = view.shape[view.ndim - back] if back <= view.ndim else 1
            if extent == 1:
                extent = own
            elif own != 1 and own != extent:
                shapes = " ".join([str(index.shape) for index in indices])
                raise IndexError(f"shape mismatch: indices of shapes {shapes} do not broadcast")
        common.shape[ndim - back] = extent
    common.ndim = ndim
    return 0


cdef inline const View* layout_of(tuple tensors, int k) noexcept:
    return &(<TensorBase> PyTuple_GET_ITEM(tensors, k)).layout


cdef int begin(
    Lowering* lowering, const View* table, tuple indices, const int* modes, object axes,
    int position, bint along,
) except -1:
    """Describe the table and the indices, which address `axes` and put their shape at `position`.

    If `axes` is None, they address consecutive axes from `position`, which must exist. With
    `along`, the one index has all the table's axes, as in `take_along_axis`.
    """
    cdef Access* access = &lowering.access
    cdef View result
    cdef uint64_t indexed = 0
    cdef int count = len(indices), axis, k, d
    if count > table.ndim:
        raise IndexError(f"too many indices: {count} for a tensor of {table.ndim} dimensions")
    if axes is None:
        if position + count > table.ndim:
            raise IndexError(
                f"too many indices: {count} from axis {position} of {table.ndim} dimensions"
            )
    elif len(axes) != count:
        raise ValueError(f"{len(axes)} axes were given for {count} indices")
    for k in range(count):
        axis = position + k if axes is None else normalize_axis(axes[k], table.ndim)
        lowering.axes[k] = axis
        if indexed >> axis & 1:
            raise ValueError(f"axis {axis} is indexed twice")
        indexed |= <uint64_t> 1 << axis
    broadcast_indices(indices, &result)
    lowering.along, lowering.index_ndim = along, result.ndim
    if along:
        lowering.position = 0
        lay_out_along(lowering, table, &result, count)
    else:
        lowering.position = position
        lay_out_block(lowering, table, &result, indexed, count)
    access.table.data, access.table.dtype = table.data, table.dtype
    access.stream.data = access.weights.data = access.where.data = NULL
    access.source.operand.data = NULL
    access.grouping.offsets = NULL
    access.grouping.order = access.grouping.source = NULL
    access.index_count = count
    for k in range(count):
        access.indices[k].size = table.shape[lowering.axes[k]]
        access.indices[k].stride = table.strides[lowering.axes[k]]
        access.indices[k].mode = modes[k]
        attach_per_update(lowering, &access.indices[k].operand, indices[k], "index")
    result.ndim, result.dtype = access.ndim, BOOL
    for d in range(access.ndim):
        result.shape[d] = access.shape[d]
    checked_count(&result)
    return 0


cdef int first_axis(object axes, int position, int ndim) except -1:
    """The `position` for `begin`, where a caller's `axes` may be the first of a run of axes."""
    if isinstance(axes, (tuple, list)):
        return position
    return normalize_axis(axes, ndim) if ndim else 0  # `begin` refuses a table without axes


cdef int lay_out_block(
    Lowering* lowering, const View* table, const View* index, uint64_t indexed, int count
) except -1:
    cdef Access* access = &lowering.access
    cdef int kept = 0, at, d
    access.ndim = table.ndim - count + index.ndim
    if access.ndim > MAX_DIMS:
        raise IndexError(f"the result would have {access.ndim} dimensions; the limit is {MAX_DIMS}")
    if not 0 <= lowering.position <= table.ndim - count:
        raise ValueError(f"the index cannot be placed at axis {lowering.position}")
    for d in range(table.ndim):
        if not indexed >> d & 1:
            at = kept if kept < lowering.position else kept + index.ndim
            access.shape[at], access.table.strides[at] = table.shape[d], table.strides[d]
            kept += 1
    for d in range(index.ndim):
        access.shape[lowering.position + d] = index.shape[d]
        access.table.strides[lowering.position + d] = 0
    return 0


cdef int lay_out_along(
    Lowering* lowering, const View* table, const View* index, int count
) except -1:
    cdef Access* access = &lowering.access
    cdef bint fits = count == 1 and index.ndim == table.ndim
    access.ndim = table.ndim
    for d in range(table.ndim if fits else 0):
        fits &= d == lowering.axes[0] or index.shape[d] <= table.shape[d]
        access.shape[d] = index.shape[d]
        access.table.strides[d] = 0 if d == lowering.axes[0] else table.strides[d]
    if not fits:
        raise ValueError(
            f"an index of shape {as_tuple(index.shape, index.ndim)} must have the dimensions of "
            f"the tensor, {as_tuple(table.shape, table.ndim)}, and be no larger apart from axis "
            f"{lowering.axes[0]}"
        )
    return 0


cdef int attach_per_update(
    Lowering* lowering, Operand* operand, TensorBase tensor, str what
) except -1:
    """Attach an operand that broadcasts to the index's shape."""
    cdef const int64_t* shape = lowering.access.shape + lowering.position
    operand.data, operand.dtype = tensor.layout.data, tensor.layout.dtype
    for d in range(lowering.access.ndim):
        operand.strides[d] = 0
    if tensor.layout.ndim > lowering.index_ndim or not broadcast_strides(
        &tensor.layout, lowering.index_ndim, shape, operand.strides + lowering.position
    ):
        raise ValueError(
            f"{what} of shape {tensor.shape} does not broadcast to the index's shape "
            f"{as_tuple(shape, lowering.index_ndim)}"
        )
    return 0


cdef int attach_modifier(
    Lowering* lowering, Operand* operand, TensorBase tensor, str what
) except -1:
    """Weights or a mask: one for each update or, with more axes than the index, each element."""
    cdef const Access* access = &lowering.access
    if tensor.layout.ndim <= lowering.index_ndim:
        return attach_per_update(lowering, operand, tensor, what)
    operand.data, operand.dtype = tensor.layout.data, tensor.layout.dtype
    if tensor.layout.ndim > access.ndim or not broadcast_strides(
        &tensor.layout, access.ndim, access.shape, operand.strides
    ):
        raise ValueError(
            f"{what} of shape {tensor.shape} has more axes than the index, but does not broadcast "
            f"to the updates' shape {as_tuple(access.shape, access.ndim)}"
        )
    return 0


cdef int attach_view(Lowering* lowering, const View* view, TensorBase shown) except -1:
    cdef Access* access = &lowering.access
    access.stream.data, access.stream.dtype = view.data, view.dtype
    if not broadcast_strides(view, access.ndim, access.shape, access.stream.strides):
        raise ValueError(
            f"shape mismatch: values of shape {shown.shape} do not broadcast to the indexed shape "
            f"{as_tuple(access.shape, access.ndim)}"
        )
    return 0


cdef int attach_stream(Lowering* lowering, TensorBase stream) except -1:
    return attach_view(lowering, &stream.layout, stream)


cdef int attach_source(Lowering* lowering, TensorBase values, TensorBase source) except -1:
    """Attach values whose rows `source` picks: one of their axes stands for all the index's."""
    cdef const View* view = &values.layout
    cdef Index* index = &lowering.access.source
    cdef int trailing = lowering.access.ndim - lowering.position - lowering.index_ndim
    cdef int axis = view.ndim - trailing - 1
    cdef View row
    cdef int d
    if not 0 <= axis <= lowering.position:
        raise ValueError(
            f"with source, values needs {lowering.position + 1 + trailing} dimensions, "
            f"but has shape {values.shape}"
        )
    attach_per_update(lowering, &index.operand, source, "source")
    index.size, index.stride, index.mode = view.shape[axis], view.strides[axis], FROM_END
    copy_view(&row, view)
    row.ndim = axis + lowering.index_ndim + trailing
    for d in range(lowering.index_ndim):
        row.shape[axis + d] = 1
    for d in range(trailing):
        row.shape[row.ndim - trailing + d] = view.shape[axis + 1 + d]
        row.strides[row.ndim - trailing + d] = view.strides[axis + 1 + d]
    return attach_view(lowering, &row, values)


cdef bint reaches_nothing(const Lowering* lowering) noexcept:
    """Whether something is empty, so that no kernel may run and any index in use is invalid."""
    cdef const Access* access = &lowering.access
    for d in range(access.ndim):
        if access.shape[d] == 0:
            return True
    for k in range(access.index_count):
        if access.indices[k].size == 0:
            return True
    return access.source.operand.data != NULL and access.source.size == 0


cdef void finish(Lowering* lowering, bint order_by_stream) noexcept:
    """Put the update axes first, then the slice axes by falling stride, and collapse both."""
    cdef Access* access = &lowering.access
    cdef int64_t* strides[MAX_DIMS + 5]
    cdef int order[MAX_DIMS]
    cdef int operands = 2, updates = 0, at, k, d
    strides[0], strides[1] = access.table.strides, access.stream.strides
    for k in range(access.index_count):
        operands += enlist(&access.indices[k].operand, strides + operands)
    operands += enlist(&access.weights, strides + operands)
    operands += enlist(&access.where, strides + operands)
    operands += enlist(&access.source.operand, strides + operands)
    cdef const int64_t* key = strides[order_by_stream]
    for d in range(access.ndim):
        at = d
        if is_update_axis(lowering, d, strides, operands):
            while at > updates:
                order[at] = order[at - 1]
                at -= 1
            updates += 1
        else:
            while at > updates and magnitude(key[order[at - 1]]) < magnitude(key[d]):
                order[at] = order[at - 1]
                at -= 1
        order[at] = d
    if access.ndim > 1:
        permute(access.shape, order, access.ndim)
        for k in range(operands):
            permute(strides[k], order, access.ndim)
    access.update_ndim = collapse(access.shape, strides, operands, 0, updates, 0)
    access.ndim = collapse(
        access.shape, strides, operands, updates, access.ndim, access.update_ndim
    )
    if access.update_ndim == 0:
        prepend(access.shape, access.ndim, 1)
        for k in range(operands):
            prepend(strides[k], access.ndim, 0)
        access.update_ndim = 1
        access.ndim += 1


cdef inline bint enlist(Operand* operand, int64_t** slot) noexcept:
    slot[0] = operand.strides
    return operand.data != NULL


cdef inline bint is_update_axis(
    const Lowering* lowering, int d, int64_t** strides, int operands
) noexcept:
    if not lowering.along:
        return lowering.position <= d < lowering.position + lowering.index_ndim
    # An index that was expanded along an axis moves whole rows.
    for k in range(2, operands):
        if strides[k][d]:
            return True
    return d == lowering.axes[0]


cdef inline void permute(int64_t* items, const int* order, int count) noexcept:
    cdef int64_t before[MAX_DIMS]
    for d in range(count):
        before[d] = items[d]
    for d in range(count):
        items[d] = before[order[d]]


cdef inline void prepend(int64_t* items, int count, int64_t item) noexcept:
    cdef int d
    for d in range(count, 0, -1):
        items[d] = items[d - 1]
    items[0] = item


cdef int raise_if_out_of_bounds(
    const Lowering* lowering, tuple indices, TensorBase where, TensorBase source, bint expected
) except -1:
    """Find and name the first bad index. `expected` says that a kernel has met one."""
    cdef const Index* index
    if source is not None:
        indices = (*indices, source)
    shape = bounds.common_shape(indices)
    cdef int k
    for k in range(len(indices)):
        if k < lowering.access.index_count:
            index = &lowering.access.indices[k]
            what, axis = "index", f"axis {lowering.axes[k]}"
        else:
            index = &lowering.access.source
            what, axis = "source", "the values' axis"
        bounds.require_in_bounds(
            indices[k], shape, where, index.size, MODE_NAMES[index.mode], what, axis
        )
    if expected:
        raise bounds.changed_index_error()
    return 0
