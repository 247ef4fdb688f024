"""Views that need no dialect: each function here has one meaning and works on every device."""

cimport numpy as cnp
from cpython.number cimport PyNumber_Index
from libc.stdint cimport INT64_MAX, int64_t

from ctensor._array.convert cimport transfer
from ctensor._array.tensor cimport (
    TensorBase, alias, allocate, new_tensor, offset_in_storage, rebind, require_writable, steady,
)
from ctensor._core.abi cimport MAX_DIMS, View, item_size
from ctensor._core.dtype cimport alignment_of, code_of
from ctensor._core.layout cimport (
    as_tuple, broadcast_strides, checked_count, copy_view, count_of, is_dense, magnitude,
    normalize_axis, reach, read_extents, reshape_strides, set_dense_strides,
)
from ctensor._core.storage cimport Storage

import numpy as np

from ctensor._core.dtype import as_dtype

cnp.import_array()


def view_of_storage(Storage storage not None, dtype, offset, shape, strides=None, readonly=False):
    """Any view of a storage, with its whole extent checked. Offset and strides count elements."""
    cdef View layout
    cdef int64_t low, high
    layout.dtype = code_of(as_dtype(dtype))
    layout.ndim = read_extents(shape, layout.shape, "shape")
    checked_count(&layout)
    cdef int64_t size = item_size(layout.dtype)
    if strides is None:
        set_dense_strides(&layout, False)
    elif read_extents(strides, layout.strides, "strides") != layout.ndim:
        raise ValueError(f"shape {shape} and strides {strides} differ in length")
    # Slicing multiplies strides that no element uses, so those must not overflow either.
    cdef View padded
    copy_view(&padded, &layout)
    cdef bint fits = True
    for d in range(layout.ndim):
        padded.shape[d] = max(layout.shape[d], 1)
        fits = fits and magnitude(layout.strides[d]) <= INT64_MAX // size
    fits = fits and reach(&padded, &low, &high) and reach(&layout, &low, &high)
    offset = PyNumber_Index(offset)
    if not fits:
        raise ValueError(f"{describe(&layout, offset)} overflows 64 bits")
    if offset + low < 0:
        raise ValueError(f"{describe(&layout, offset)} starts before its storage")
    if offset + high > storage.byte_count // size:
        raise ValueError(
            f"{describe(&layout, offset)} needs {offset + high} elements, "
            f"but its storage has {storage.byte_count // size}"
        )
    if <size_t> storage.data % alignment_of(layout.dtype):
        raise ValueError(f"the storage is not aligned for {as_dtype(dtype)}")
    layout.data = storage.data + <int64_t> offset * size
    return new_tensor(storage, &layout, readonly)


cdef str describe(const View* view, offset):
    shape, strides = as_tuple(view.shape, view.ndim), as_tuple(view.strides, view.ndim)
    return f"a view with shape {shape}, strides {strides} and offset {offset}"


def same_view(TensorBase tensor not None, bint readonly=False):
    """A new tensor object over the same elements, optionally made read-only."""
    cdef TensorBase view = alias(tensor)
    view.readonly |= readonly
    return view


def reshaped(TensorBase tensor not None, shape):
    """The view that reads `tensor` in C order as `shape` (one extent may be -1), or None."""
    cdef View layout
    cdef int unknown = -1
    layout.ndim = read_extents(shape, layout.shape, "shape")
    tensor = steady(tensor)
    layout.dtype = tensor.layout.dtype
    layout.data = tensor.layout.data
    cdef int64_t count = count_of(&tensor.layout)
    for d in range(layout.ndim):
        if layout.shape[d] == -1:
            if unknown >= 0:
                raise ValueError("can only specify one unknown dimension")
            unknown = d
            layout.shape[d] = 1
    cdef int64_t known = checked_count(&layout)
    if (known == 0 or count % known) if unknown >= 0 else known != count:
        raise ValueError(f"cannot reshape a tensor of size {count} into shape {shape}")
    if unknown >= 0:
        layout.shape[unknown] = count // known
    if not reshape_strides(&tensor.layout, &layout):
        return None
    return new_tensor(tensor.memory, &layout, tensor.readonly)


def permuted(TensorBase tensor not None, axes):
    """The view whose axis `d` is the tensor's axis `axes[d]`."""
    cdef int64_t order[MAX_DIMS]
    cdef int64_t seen = 0
    cdef int count = read_extents(axes, order, "axes")
    cdef View layout
    tensor = steady(tensor)
    if count != tensor.layout.ndim:
        raise ValueError(f"axes {axes} don't match a tensor of {tensor.layout.ndim} dimensions")
    copy_view(&layout, &tensor.layout)
    for d in range(count):
        axis = normalize_axis(order[d], count)
        if seen >> axis & 1:
            raise ValueError(f"repeated axis in {axes}")
        seen |= <int64_t> 1 << axis
        layout.shape[d] = tensor.layout.shape[axis]
        layout.strides[d] = tensor.layout.strides[axis]
    return new_tensor(tensor.memory, &layout, tensor.readonly)


def reversed_axes(TensorBase tensor not None):
    """The view with the order of the axes reversed."""
    cdef View layout
    tensor = steady(tensor)
    copy_view(&layout, &tensor.layout)
    for d in range(layout.ndim):
        layout.shape[d] = tensor.layout.shape[layout.ndim - 1 - d]
        layout.strides[d] = tensor.layout.strides[layout.ndim - 1 - d]
    return new_tensor(tensor.memory, &layout, tensor.readonly)


def stretched(TensorBase tensor not None, shape):
    """The view that broadcasts `tensor` to `shape`. It is read-only only if the tensor is."""
    cdef View layout
    layout.ndim = read_extents(shape, layout.shape, "shape")
    tensor = steady(tensor)
    layout.dtype = tensor.layout.dtype
    layout.data = tensor.layout.data
    checked_count(&layout)
    if layout.ndim < tensor.layout.ndim or not broadcast_strides(
        &tensor.layout, layout.ndim, layout.shape, layout.strides
    ):
        raise ValueError(f"cannot broadcast shape {tensor.shape} to {shape}")
    return new_tensor(tensor.memory, &layout, tensor.readonly)


def reinterpreted(TensorBase tensor not None, dtype):
    """The same bytes as another dtype. If the item size differs, the last axis takes it up."""
    cdef View layout
    cdef int code = code_of(as_dtype(dtype))
    if not np.dtype(dtype).isnative:
        raise ValueError("a tensor's bytes are always in this machine's order")
    tensor = steady(tensor)
    copy_view(&layout, &tensor.layout)
    layout.dtype = code
    cdef int64_t old_size = item_size(tensor.layout.dtype), size = item_size(code)
    cdef int last = layout.ndim - 1
    cdef bint aligned = (
        (layout.data - tensor.memory.data) % size == 0
        and <size_t> layout.data % alignment_of(code) == 0
    )
    if size != old_size:
        if last < 0:
            raise ValueError("a 0-d tensor can only be viewed as a dtype of the same size")
        if layout.shape[last] > 1 and layout.strides[last] != 1 and count_of(&layout):
            raise ValueError("to view a dtype of another size, the last axis must be contiguous")
        if layout.shape[last] * old_size % size:
            raise ValueError(f"the last axis does not hold a whole number of {as_dtype(dtype)}")
        layout.shape[last] = layout.shape[last] * old_size // size
        layout.strides[last] = 1
        for d in range(last):
            aligned &= layout.shape[d] < 2 or layout.strides[d] * old_size % size == 0
            layout.strides[d] = layout.strides[d] * old_size // size
    if not aligned:
        raise ValueError(f"the offset or the strides are not aligned for {as_dtype(dtype)}")
    return new_tensor(tensor.memory, &layout, tensor.readonly)


def resize(TensorBase tensor not None, shape):
    """`Tensor.resize_`: keep the storage while it is large enough, else move to a padded copy."""
    cdef View layout
    layout.ndim = read_extents(shape, layout.shape, "shape")
    cdef TensorBase old = alias(tensor), grown, head
    require_writable(old)
    if not is_dense(&old.layout, False):
        raise ValueError("cannot resize a tensor that is not contiguous; call contiguous() first")
    layout.dtype = old.layout.dtype
    cdef int64_t room = old.memory.byte_count // item_size(layout.dtype) - offset_in_storage(old)
    if checked_count(&layout) <= room:
        layout.data = old.layout.data
        set_dense_strides(&layout, False)
        rebind(tensor, new_tensor(old.memory, &layout, False))
        return tensor
    grown = allocate(old.memory.backend, &layout, True, False)
    old.layout.ndim, old.layout.shape[0], old.layout.strides[0] = 1, room, 1
    head = new_tensor(grown.memory, &old.layout, False)
    head.layout.data = grown.layout.data
    transfer(head, old)
    rebind(tensor, grown)
    return tensor


def view_through(function, TensorBase tensor not None, *args, **kwargs):
    """Apply a NumPy function that only rearranges strides, such as `np.flip`, on any device.

    NumPy sees an array of zero-byte items whose strides count elements, so it reads no memory.
    A list or tuple of views comes back as the same kind of sequence.
    """
    tensor = alias(tensor)
    outline = np.lib.stride_tricks.as_strided(
        np.empty((), np.dtype([])), tensor.shape, tensor.stride()
    )
    result = function(outline, *args, **kwargs)
    if isinstance(result, (list, tuple)):
        return type(result)([fill_outline(tensor, outline, part) for part in result])
    return fill_outline(tensor, outline, result)


cdef fill_outline(TensorBase tensor, cnp.ndarray whole, cnp.ndarray part):
    moved = cnp.PyArray_BYTES(part) - cnp.PyArray_BYTES(whole) if part.size else 0
    return view_of_storage(
        tensor.memory, tensor.dtype, offset_in_storage(tensor) + moved, (<object> part).shape,
        (<object> part).strides, tensor.readonly or not cnp.PyArray_ISWRITEABLE(part),
    )
