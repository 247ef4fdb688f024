"""Basic indexing: integers, slices, None and the ellipsis. Other keys go to the subclass."""

cimport cython
cimport numpy as cnp
from cpython.number cimport PyNumber_AsSsize_t
from cpython.slice cimport PySlice_AdjustIndices, PySlice_Unpack
from libc.stdint cimport int64_t

from ctensor._base.convert cimport assign, duplicate
from ctensor._base.tensor cimport TensorBase, new_tensor, require_writable, seal_scalar
from ctensor._core.abi cimport MAX_DIMS, View, item_size
from ctensor._core.layout cimport count_of

import numpy as np

cnp.import_array()

cdef object numpy_integer = np.integer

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
    Term terms[MAX_KEY_LENGTH]


cdef bint read_term(Key* key, object item) except -1:
    """Append one item of a key. False if it is not a basic index."""
    cdef Term* term = &key.terms[key.length]
    if type(item) is slice:
        PySlice_Unpack(item, &term.start, &term.stop, &term.step)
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


cpdef bint is_integer_key(object item) except -1:
    """Whether `item` indexes as an integer. As in NumPy, a 0-d array does not, but a scalar does."""
    if type(item) is int or isinstance(item, numpy_integer):
        return True
    if isinstance(item, TensorBase):
        return (<TensorBase> item).is_scalar and item.dtype.kind in "iu"
    if isinstance(item, (bool, list, np.bool_)) or cnp.PyArray_Check(item):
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


cdef TensorBase apply_key(TensorBase tensor, const Key* key):
    cdef const View* old = &tensor.layout
    cdef View new
    cdef Term term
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
    new.ndim = 0
    for k in range(key.length + (not key.has_ellipsis)):
        term.kind = ELLIPSIS
        if k < key.length:
            term = key.terms[k]
        if term.kind == ELLIPSIS:
            for _ in range(untouched):
                append_axis(&new, old.shape[axis], old.strides[axis])
                axis += 1
        elif term.kind == NEW_AXIS:
            append_axis(&new, 1, 0)
        elif term.kind == SLICE:
            extent = PySlice_AdjustIndices(old.shape[axis], &term.start, &term.stop, term.step)
            if extent:
                offset += term.start * old.strides[axis]
            # A step that is never taken may be large enough to overflow.
            append_axis(&new, extent, old.strides[axis] * (term.step if extent > 1 else 1))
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
    return new_tensor(tensor.memory, &new, tensor.readonly)


cdef inline void append_axis(View* view, int64_t extent, int64_t stride) noexcept:
    view.shape[view.ndim] = extent
    view.strides[view.ndim] = stride
    view.ndim += 1


@cython.no_gc
cdef class Indexable(TensorBase):
    def __getitem__(self, items):
        cdef Key key
        if not read_key(&key, items):
            return self._get_advanced(items)
        cdef TensorBase view = apply_key(self, &key)
        if view.layout.ndim or key.has_ellipsis:
            return view
        return seal_scalar(duplicate(view, view.layout.dtype, view.memory.backend))

    def __setitem__(self, items, value):
        cdef Key key
        require_writable(self)
        if not read_key(&key, items):
            self._set_advanced(items, value)
            return
        cdef TensorBase view = apply_key(self, &key)
        if view.layout.ndim == 0 and not key.has_ellipsis and np.ndim(value):
            raise ValueError("setting a tensor element with a sequence")
        assign(view, value)

    def __delitem__(self, items):
        raise ValueError("cannot delete tensor elements")
