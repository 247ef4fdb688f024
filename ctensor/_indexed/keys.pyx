"""Subscripts that are basic or all integer arrays. Other keys go to a layer above."""

cimport numpy as cnp
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongAndOverflow
from cpython.number cimport PyNumber_AsSsize_t
from cpython.pyport cimport PY_SSIZE_T_MAX
from cpython.slice cimport PySlice_AdjustIndices, PySlice_Unpack
from libc.math cimport fabs
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memmove

from ctensor._array.convert cimport assign, duplicate, require_distinct_elements
from ctensor._array.tensor cimport (
    TensorBase, alias, new_tensor, require_writable, seal_scalar, slots,
)
from ctensor._core.abi cimport FLOAT64, MAX_DIMS, View, item_size, product
from ctensor._core.dtype cimport dtype_of, is_integer
from ctensor._core.layout cimport count_of, is_dense, ranges_meet
from ctensor._core.storage cimport Storage

import numpy as np

from ctensor._array.views import stretched
from ctensor._indexed.gather import gather
from ctensor._indexed.scatter import scatter

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    int PyArray_Pack(cnp.dtype dtype, void* item, object value) except -1

cdef object numpy_integer = np.integer
cdef object read_advanced = None, write_advanced = None

cdef enum Kind:
    INTEGER, SLICE, NEW_AXIS, ELLIPSIS

cdef enum:
    MAX_KEY_LENGTH = 2 * MAX_DIMS + 1

cdef struct Term:
    Kind kind
    Py_ssize_t start, stop, step

# A key reduced to plain numbers, so that applying it runs none of the caller's code.
cdef struct Key:
    int length
    int integers, slices, new_axes
    bint has_ellipsis
    Term terms[<int> MAX_KEY_LENGTH + 1]  # a last ellipsis is implied


cdef bint read_term(Key* key, object item) except -1:
    """Append one item of a key. False if it is not a basic index."""
    cdef Term* term = &key.terms[key.length]
    if type(item) is slice:
        read_slice(term, <slice> item)
        term.kind = SLICE
        key.slices += 1
    elif item is None:
        term.kind = NEW_AXIS
        key.new_axes += 1
    elif item is Ellipsis:
        if key.has_ellipsis:
            raise IndexError("an index can only have a single ellipsis ('...')")
        term.kind = ELLIPSIS
        key.has_ellipsis = True
    elif is_integer_key(item):
        term.start = PyNumber_AsSsize_t(item, IndexError)
        term.kind = INTEGER
        key.integers += 1
    else:
        return False
    key.length += 1
    return True


cdef inline int read_slice(Term* term, slice item) except -1:
    term.start, term.stop, term.step = 0, PY_SSIZE_T_MAX, 1
    if item.step is None and read_bound(&term.start, item.start):
        if read_bound(&term.stop, item.stop):
            return 0
    return PySlice_Unpack(item, &term.start, &term.stop, &term.step)


cdef inline bint read_bound(Py_ssize_t* bound, object value) except -1:
    """Read None or a small int, which is quicker than the general route. False for the rest."""
    cdef int overflow = 0
    if type(value) is not int:
        return value is None
    bound[0] = PyLong_AsLongAndOverflow(value, &overflow)
    return not overflow


cpdef bint is_integer_key(object item) except -1:
    """Whether `item` indexes as an integer. As in NumPy, a scalar does, but not a 0-d array."""
    if type(item) is int or isinstance(item, numpy_integer):
        return True
    if isinstance(item, TensorBase):
        return (<TensorBase> item).is_scalar and is_integer((<TensorBase> item).layout.dtype)
    if cnp.PyArray_Check(item) or isinstance(item, (bool, list, np.bool_)):
        return False
    return hasattr(type(item), "__index__") and not hasattr(type(item), "__len__")


cdef bint read_key(Key* key, object items) except -1:
    key.length = key.integers = key.slices = key.new_axes = 0
    key.has_ellipsis = False
    if not isinstance(items, tuple):
        return read_term(key, items)
    for item in <tuple> items:
        if key.length == MAX_KEY_LENGTH:
            raise IndexError("too many indices for a tensor")
        if not read_term(key, item):
            return False
    return True


cdef inline bint select(View* new, const View* old, Key* key, object items) except -1:
    """`apply_key`, with a short cut for a valid Python int on each axis."""
    cdef bint is_tuple = type(items) is tuple
    cdef Py_ssize_t at = 0, offset = 0
    if old.ndim != (len(<tuple> items) if is_tuple else 1):
        return apply_key(new, old, key, items)
    for d in range(old.ndim):
        item = (<tuple> items)[d] if is_tuple else items
        if item is None or not (read_bound(&at, item) and -old.shape[d] <= at < old.shape[d]):
            return apply_key(new, old, key, items)
        offset += (at + old.shape[d] * (at < 0)) * old.strides[d]
    new.data = old.data + offset * item_size(old.dtype)
    new.dtype, new.ndim, key.has_ellipsis = old.dtype, 0, False
    return True


cdef bint apply_key(View* new, const View* old, Key* key, object items) except -1:
    """Read `items` into `key`, and make the view that it selects. False if it is not basic."""
    if not read_key(key, items):
        return False
    cdef Term* term
    cdef int untouched = old.ndim - key.integers - key.slices
    cdef int axis = 0, k, _
    cdef int64_t offset = 0, extent
    if untouched < 0:
        raise IndexError(
            f"too many indices: the tensor is {old.ndim}-dimensional, "
            f"but {key.integers + key.slices} were indexed"
        )
    if untouched + key.slices + key.new_axes > MAX_DIMS:
        raise IndexError(f"the result would have more than {MAX_DIMS} dimensions")
    new.ndim, key.terms[key.length].kind = 0, ELLIPSIS
    for k in range(key.length + (untouched > 0 and not key.has_ellipsis)):
        term = &key.terms[k]
        if term.kind == ELLIPSIS:
            for _ in range(untouched):
                append_axis(new, old.shape[axis], old.strides[axis])
                axis += 1
        elif term.kind == NEW_AXIS:
            append_axis(new, 1, 0)
        elif term.kind == SLICE:
            extent = PySlice_AdjustIndices(old.shape[axis], &term.start, &term.stop, term.step)
            if extent:
                offset += term.start * old.strides[axis]
            elif key.length == 1 and term.step > 0 and is_dense(old, False):
                # An empty tail keeps its place, so that resize_ grows it there.
                offset = term.start * product(old.shape + 1, old.ndim - 1)
            # A step that is never taken may be large enough to overflow.
            if extent == 0 or (extent == 1 and fabs(<double> term.step * old.strides[axis]) > 1e15):
                term.step = 1
            append_axis(new, extent, old.strides[axis] * term.step)
            axis += 1
        else:
            extent = old.shape[axis]
            if not -extent <= term.start < extent:
                raise IndexError(
                    f"index {term.start} is out of bounds for axis {axis} with size {extent}"
                )
            offset += (term.start + (extent if term.start < 0 else 0)) * old.strides[axis]
            axis += 1
    new.dtype = old.dtype
    # An empty view's strides were never checked against the storage.
    new.data = old.data + (offset * item_size(old.dtype) if count_of(old) else 0)
    return True


cdef inline void append_axis(View* view, int64_t extent, int64_t stride) noexcept:
    view.shape[view.ndim] = extent
    view.strides[view.ndim] = stride
    view.ndim += 1


cpdef tuple leading_indices(object array, object key):
    """The key's integer arrays, if they are all of it and so index the first axes; else None."""
    cdef tuple items = <tuple> key if type(key) is tuple else (key,)
    if not 0 < len(items) <= axes_of(array):
        return None
    for item in items:
        if axes_of(item) == 0 or not (
            cnp.PyArray_ISINTEGER(<cnp.ndarray> item) if cnp.PyArray_Check(item)
            else is_integer((<TensorBase> item).layout.dtype)
        ):
            return None
    return items


cdef inline int axes_of(object item) noexcept:
    if isinstance(item, TensorBase):
        return (<TensorBase> item).layout.ndim
    return cnp.PyArray_NDIM(<cnp.ndarray> item) if cnp.PyArray_Check(item) else 0


def place_where(TensorBase target not None, bits, TensorBase values not None):
    """`target[mask] = values` for a PackedMask."""
    target = alias(target)
    require_distinct_elements(target)
    values = alias(values)
    if values.numel() not in (1, bits.count):
        raise ValueError(
            f"cannot assign {values.numel()} values to the {bits.count} places of a mask"
        )
    if ranges_meet(&target.layout, &values.layout):
        values = duplicate(values, values.layout.dtype, values.memory.backend)
    bits.place(target, stretched(values, bits.count))


cdef TensorBase copy_element(TensorBase tensor, const View* element):
    cdef Storage memory = tensor.memory
    cdef Storage copy = memory.backend.allocate(1, element.dtype, False)
    cdef View layout
    layout.data, layout.ndim, layout.dtype = copy.data, 0, element.dtype
    cdef TensorBase scalar = new_tensor(copy, &layout, False)
    if memory.backend.is_host:
        memcpy(layout.data, element.data, item_size(layout.dtype))
    else:
        memory.backend.copy(&layout, element)
    if tensor.is_scalar and not tensor.readonly:  # a computed scalar stays writable
        scalar.is_scalar = True
        return scalar
    return seal_scalar(scalar)


cdef object read(TensorBase tensor, object items):
    cdef Key key
    cdef View view
    if not select(&view, &tensor.layout, &key, items):
        indices = leading_indices(tensor, items)
        return read_advanced(tensor, items) if indices is None else gather(tensor, indices, 0, 0)
    if view.ndim or key.has_ellipsis:
        return new_tensor(tensor.memory, &view, tensor.readonly)
    return copy_element(tensor, &view)


cdef inline bint store_element(TensorBase tensor, const View* element, object value) except -1:
    """Write a Python int or float, or a 0-d tensor of the same dtype. False for other values."""
    if tensor.readonly or not tensor.memory.backend.is_host:
        return False
    if type(value) is float and element.dtype == FLOAT64:
        (<double*> element.data)[0] = PyFloat_AS_DOUBLE(value)
        return True
    if type(value) is float or type(value) is int:
        _held = tensor.memory  # a warning's handler could rebind the tensor
        return PyArray_Pack(dtype_of(element.dtype), element.data, value) == 0
    if not isinstance(value, TensorBase) or not (<TensorBase> value).memory.backend.is_host:
        return False
    cdef const View* source = &(<TensorBase> value).layout
    if source.ndim or source.dtype != element.dtype:
        return False
    memmove(element.data, source.data, item_size(element.dtype))
    return True


cdef object write(TensorBase tensor, object items, object value):
    cdef Key key
    cdef View view
    if tensor.readonly:
        require_writable(tensor)
    if not select(&view, &tensor.layout, &key, items):
        indices = leading_indices(tensor, items)
        if indices is None:
            write_advanced(tensor, items, value)
        else:
            scatter(tensor, indices, 0, 0, value, "set", assigning=True)
        return
    if view.ndim == 0 and store_element(tensor, &view, value):
        return
    cdef TensorBase target = new_tensor(tensor.memory, &view, tensor.readonly)
    if not (view.ndim or key.has_ellipsis or isinstance(value, (float, int))) and np.ndim(value):
        raise ValueError("setting a tensor element with a sequence")
    assign(target, value)


def register_subscripts(reader, writer):
    """Give tensors their subscripts. `reader` and `writer` take the keys that are left over."""
    global read_advanced, write_advanced
    read_advanced, write_advanced = reader, writer
    slots.read, slots.write = read, write
