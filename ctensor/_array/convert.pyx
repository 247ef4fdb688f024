"""Making tensors from other objects, and copying between layouts, dtypes and devices."""

cimport numpy as cnp
from libc.stdint cimport int64_t

from ctensor._array.tensor cimport (
    TensorBase, alias, allocate, host, new_array, require_writable, seal_scalar, share_array,
    steady,
)
from ctensor._core.abi cimport BFLOAT16, View, item_size
from ctensor._core.dtype cimport code_of, dtype_of
from ctensor._core.layout cimport (
    broadcast_strides, copy_view, count_of, is_dense, magnitude, ranges_meet, reach,
    read_extents, strides_nest,
)
from ctensor._core.storage cimport Backend, backend_for

import numpy as np

from ctensor._array import alignment, foreign
from ctensor._core.dtype import as_dtype
from ctensor._cpu.backend import HOST

cnp.import_array()

cdef int NESTING = foreign.NESTING
cdef Backend host_backend = HOST
cdef object numpy_asarray = np.asarray


cdef bint plain(object data, int depth) except -1:
    """Whether NumPy can read `data` with nothing to lose: no mask, null, unit or gradient."""
    if cnp.PyArray_CheckExact(data) or isinstance(data, (int, TensorBase, float)) or data is None:
        return True
    if type(data) is list:
        for item in <list> data:
            if depth == 0 or not (
                type(item) is float or type(item) is int or plain(item, depth - 1)
            ):
                return False
        return True
    if type(data) is tuple:
        for item in <tuple> data:
            if depth == 0 or not plain(item, depth - 1):
                return False
        return True
    return cnp.PyArray_IsAnyScalar(data) or type(data) is range


def is_plain(*operands):
    """Whether all are tensors, plain ndarrays, numbers or None, or lists and tuples of those."""
    return plain(operands, NESTING)


def as_array(data):
    """Host data of any dtype as a plain ndarray, refusing what `as_tensor` refuses."""
    return numpy_asarray(data) if plain(data, NESTING) else foreign.read(data)


cpdef with_plain_scalars(object data, int depth):
    """Nested lists with ndarrays for their 0-d CPU tensors, which NumPy reads much faster."""
    cdef TensorBase tensor
    if isinstance(data, TensorBase):
        tensor = steady(<TensorBase> data)
        is_shared = tensor.memory.backend.is_host and tensor.layout.dtype != BFLOAT16
        return new_array(tensor) if is_shared and tensor.layout.ndim == 0 else data
    if depth == 0 or type(data) not in (list, tuple):
        return data
    for item in data:
        if isinstance(item, (TensorBase, list, tuple)):
            return [with_plain_scalars(part, depth - 1) for part in data]
    return data


def unmask(data, *, bint nulls=False):
    """`data` without its mask, and a boolean ndarray that is True where it is not masked.

    The second is None if nothing is masked. What is plain comes back as it is, and anything else as
    an ndarray of any dtype. With `nulls`, those of integers and booleans are masked, not NaN.
    """
    if plain(data, NESTING):
        return data, None
    array, hidden = foreign.split(data, nulls)
    return array, None if hidden is None else numpy_asarray(~hidden)


def same_units(*operands):
    """Raise TypeError if two operands carry different units. Call it before converting them."""
    if not plain(operands, NESTING):
        foreign.same_units(*operands)


def same_labels(*operands):
    """The labels of operands that broadcast against each other; ValueError if they disagree."""
    return () if plain(operands, NESTING) else alignment.common_labels(*operands)


def same_labels_from(axis, values, index):
    """As `same_labels`, for an index, or a tuple of them, that meets `values` from `axis` on."""
    if not (plain(index, NESTING) or plain(values, NESTING)):
        alignment.require_from_axis(axis, values, index)


def same_labels_except(axis, *operands):
    """As `same_labels`, for operands that are matched along every axis but one."""
    if not plain(operands, NESTING):
        alignment.require_except_axis(axis, operands)


def point_labels(sample):
    """The labels of points, given as a vector, as the rows of a matrix or as several vectors."""
    labels = same_labels(sample)
    return labels[len(labels) - 1:] if isinstance(sample, (list, tuple)) else labels[:1]


cpdef TensorBase as_tensor(object data):
    """`data` itself if it is a tensor; otherwise a CPU tensor that shares its memory if it can.

    Raises if a mask hides part of `data`, if its nulls would round its integers, or if PyTorch is
    recording its gradient.
    """
    if isinstance(data, TensorBase):
        return <TensorBase> data
    cdef cnp.ndarray array
    if cnp.PyArray_CheckExact(data):
        array = <cnp.ndarray> data
    else:
        array = numpy_asarray(data) if plain(data, NESTING) else foreign.read(data)
    cdef TensorBase tensor = share_array(array)
    if tensor is None:
        tensor = share_array(array.astype(dtype_of(code_of(array.descr))))
    return tensor


cpdef TensorBase wrap(object result):
    """What NumPy returned, as a tensor. A NumPy scalar becomes a read-only 0-d tensor."""
    if cnp.PyArray_Check(result) or isinstance(result, TensorBase):
        return as_tensor(result)
    return seal_scalar(as_tensor(np.array(result)))


cdef TensorBase snapshot(object data):
    """As `as_tensor`, but always an object that no other code can rebind."""
    return alias(<TensorBase> data) if isinstance(data, TensorBase) else as_tensor(data)


def share(array):
    """A tensor over the memory of an ndarray; ValueError says why if there can be none."""
    if not cnp.PyArray_Check(array):
        raise TypeError(f"expected a NumPy array, not {type(array).__name__}")
    is_masked = not cnp.PyArray_CheckExact(array) and foreign.hidden_in(array) is not None
    tensor = None if is_masked else share_array(array)
    if tensor is not None:
        return tensor
    if is_masked:
        reason = "its masked elements must become NaN"
    elif not array.dtype.isnative:
        reason = "its bytes are not in this machine's order"
    elif not array.flags.aligned:
        reason = "it is not aligned"
    else:
        reason = f"its strides {array.strides} are not multiples of its item size"
    raise ValueError(f"cannot share this array's memory, because {reason}; copy it instead")


def new(shape, dtype=None, device=None, *, bint zeroed=False, bint fortran=False):
    """A dense tensor. `dtype` None is the default float, and `device` None the CPU."""
    cdef View layout
    layout.dtype = code_of(as_dtype(dtype))
    layout.ndim = read_extents(shape, layout.shape, "shape")
    return allocate(backend_for(device), &layout, zeroed, fortran)


def copy_of(TensorBase tensor not None, dtype=None, device=None, order="C"):
    """A copy in order C, F, A or K. `dtype` and `device` default to the tensor's own."""
    cdef TensorBase source = alias(tensor)
    cdef View layout
    cdef Backend backend = source.memory.backend if device is None else backend_for(device)
    if order not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be one of 'C', 'F', 'A' or 'K', not {order!r}")
    copy_view(&layout, &source.layout)
    if dtype is not None:
        layout.dtype = code_of(as_dtype(dtype))
    if order in ("A", "K") and is_dense(&layout, False):
        order = "C"
    elif order in ("A", "K") and is_dense(&layout, True):
        order = "F"
    cdef TensorBase target = allocate(backend, &layout, False, order == "F")
    if order == "K":
        order_strides_like(&target.layout, &source.layout)
    transfer(target, source)
    return target


cdef void order_strides_like(View* dense, const View* model) noexcept:
    cdef int64_t stride, other
    for d in range(dense.ndim):
        stride = magnitude(model.strides[d])
        dense.strides[d] = 1
        for e in range(dense.ndim):
            other = magnitude(model.strides[e])
            if other < stride or (other == stride and e > d):
                dense.strides[d] *= dense.shape[e]


cdef TensorBase duplicate(TensorBase source, int dtype, Backend backend):
    """A C-contiguous copy."""
    cdef View layout
    source = alias(source)
    copy_view(&layout, &source.layout)
    layout.dtype = dtype
    cdef TensorBase target = allocate(backend, &layout, False, False)
    transfer(target, source)
    return target


cdef int transfer(TensorBase target, TensorBase source) except -1:
    """Copy between private, disjoint tensors of one shape, across dtypes and devices."""
    cdef Backend sender = source.memory.backend, receiver = target.memory.backend
    cdef int dtype = target.layout.dtype
    cdef int64_t byte_count = count_of(&target.layout) * item_size(dtype)
    if byte_count == 0:
        return 0
    if sender is receiver:
        if sender.is_host and dtype != source.layout.dtype:
            np.copyto(host(target), host(source), casting="unsafe")
            return 0
        return sender.copy(&target.layout, &source.layout)
    if not is_dense(&target.layout, False):
        return transfer(target, duplicate(source, dtype, receiver))
    if dtype != source.layout.dtype or not is_dense(&source.layout, False):
        source = duplicate(source, dtype, sender)
    if receiver.is_host:
        return sender.download(target.layout.data, source.layout.data, byte_count)
    if not sender.is_host:
        source = duplicate(source, dtype, host_backend)
    return receiver.upload(target.layout.data, source.layout.data, byte_count)


cdef int require_distinct_elements(TensorBase tensor) except -1:
    if not strides_nest(&tensor.layout) and repeats_an_element(&tensor.layout):
        raise ValueError(
            "cannot write into a view in which several elements share one place in memory, such as "
            "an expanded one; clone() it first"
        )
    return 0


cdef bint repeats_an_element(const View* view) except -1:
    cdef int64_t low, high
    reach(view, &low, &high)
    if count_of(view) > high - low:
        return True
    offsets = np.zeros((), np.int64)
    for d in range(view.ndim):
        offsets = np.add.outer(offsets, np.arange(view.shape[d]) * view.strides[d])
    return np.unique(offsets).size < offsets.size


cdef int require_device(TensorBase tensor, Backend backend) except -1:
    if tensor.memory.backend is not backend:
        raise ValueError(
            f"operands are on different devices, {backend.device} and {tensor.device}; "
            "move one with .to(device)"
        )
    return 0


cpdef TensorBase cast_for_assignment(object value, TensorBase target):
    """`value` as a private tensor with the target's dtype and device, cast as NumPy assigns."""
    cdef TensorBase source
    target = steady(target)
    if isinstance(value, TensorBase) or cnp.PyArray_Check(value):
        source = snapshot(value)
        require_device(source, target.memory.backend)
        if source.is_scalar and source.layout.dtype != target.layout.dtype and (
            target.dtype.kind == "i" and source.dtype.kind in "iuf"
        ):  # it stands for a NumPy scalar, so its range is checked
            np.empty((), target.dtype)[()] = source.item()
    else:
        if not plain(value, NESTING):
            value = foreign.read(value, dtype_of(target.layout.dtype))
        # Assigning a list or a scalar checks ranges that casting an array does not.
        staged = numpy_asarray(value, dtype_of(target.layout.dtype))
        if cnp.PyArray_IsAnyScalar(value):
            staged[()] = value
        source = as_tensor(staged)
    if source.layout.dtype != target.layout.dtype or (
        source.memory.backend is not target.memory.backend
    ):
        return duplicate(source, target.layout.dtype, target.memory.backend)
    return source


cpdef int assign(TensorBase target, object value) except -1:
    """`target[...] = value`: all or nothing, and as if `value` were copied first."""
    cdef View stretched
    target = alias(target)
    require_writable(target)
    require_distinct_elements(target)
    cdef TensorBase source = cast_for_assignment(value, target)
    copy_view(&stretched, &target.layout)
    if not broadcast_strides(&source.layout, stretched.ndim, stretched.shape, stretched.strides):
        raise ValueError(
            f"could not broadcast values of shape {source.shape} into shape {target.shape}"
        )
    if count_of(&stretched) == 0:
        return 0
    if ranges_meet(&target.layout, &source.layout):
        if same_elements(&target.layout, &source.layout):
            return 0
        source = duplicate(source, source.layout.dtype, source.memory.backend)
        broadcast_strides(&source.layout, stretched.ndim, stretched.shape, stretched.strides)
    stretched.data = source.layout.data
    return target.memory.backend.copy(&target.layout, &stretched)


cdef bint same_elements(const View* a, const View* b) noexcept:
    if a.data != b.data or a.ndim != b.ndim:
        return False
    for d in range(a.ndim):
        if a.shape[d] != b.shape[d] or a.strides[d] != b.strides[d]:
            return False
    return True


cpdef TensorBase writable_target(object target):
    """A private tensor to write through. Call `write_back` once the write has succeeded.

    For an ndarray whose memory cannot be shared, it is a temporary copy.
    """
    cdef TensorBase tensor
    if isinstance(target, TensorBase):
        tensor = alias(<TensorBase> target)
    else:
        if not cnp.PyArray_CheckExact(target):
            target = foreign.target_array(target)
        tensor = share_array(target)
        if tensor is None:
            return stand_in_for(target)
    require_writable(tensor)
    require_distinct_elements(tensor)
    return tensor


cdef TensorBase stand_in_for(array):
    if not array.flags.writeable:
        raise ValueError("the destination is read-only")
    # Its bytes can be shared even though its items cannot.
    as_bytes = array.squeeze()[..., None].view(np.uint8)
    require_distinct_elements(share_array(as_bytes))
    return as_tensor(array)


cpdef int write_back(object target, TensorBase written) except -1:
    if cnp.PyArray_Check(target) and cnp.PyArray_BYTES(target) != written.layout.data:
        numpy_asarray(target)[...] = host(written)
    return 0


def write_together(list writes not None):
    """For each (target, values, out): `assign` values of the target's dtype, and `write_back`.

    No Python code runs in between, so Ctrl-C takes effect before all the writes or after them.
    """
    for target, values, out in writes:
        assign(target, values)
        write_back(out, target)
