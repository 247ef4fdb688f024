"""The compiled base of Tensor: its attributes and slots, and how tensors and ndarrays share memory.

`set_` and `resize_` can change a tensor under another thread, or from a caller's `__index__`. So
code that releases the GIL or calls back into Python works on an `alias`, which nobody else holds.
Free-threaded Python makes that true of all code: there, a caller's tensor is read only through
`steady`, or in a critical section on it.
"""

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyBUF_FORMAT, PyBUF_ND, PyObject_GetBuffer
from cpython.memoryview cimport PyMemoryView_Check
from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t

from ctensor._core.abi cimport MAX_DIMS, View, item_size
from ctensor._core.dtype cimport alignment_of, code_of, dtype_of
from ctensor._core.layout cimport (
    as_tuple, checked_count, copy_view, count_of, is_dense, normalize_axis, reach,
    set_dense_strides,
)
from ctensor._core.storage cimport Backend, Storage, Strided, foreign_owner, new_storage

import numpy as np

from ctensor._core.sizes import Count, ElementCount
from ctensor._cpu.backend import HOST

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    PyTypeObject PyArray_Type
    # Takes over a reference to the dtype.
    cnp.ndarray PyArray_NewFromDescr(
        PyTypeObject* type, cnp.dtype dtype, int ndim, cnp.npy_intp* shape, cnp.npy_intp* strides,
        void* data, int flags, PyObject* prototype,
    )


cdef extern from *:
    """
    static PyObject* instantiate(PyObject* type, PyObject* arguments) {
        return ((PyTypeObject*) type)->tp_new((PyTypeObject*) type, arguments, NULL);
    }
    static void clear_exporter(Py_buffer* buffer) { Py_CLEAR(buffer->obj); }
    static PyObject* exporter_of(PyObject* view) {
        PyObject* exporter = PyObject_GetAttrString(view, "obj");
        if (!exporter) PyErr_Clear();  // the view was released
        Py_XDECREF(exporter);          // the view keeps it alive
        return exporter;
    }
    """
    object instantiate(object type, tuple arguments)
    void clear_exporter(Py_buffer* buffer)
    PyObject* exporter_of(PyObject* view)


cdef Backend host_backend = HOST
cdef type tensor_class = TensorBase


@cython.no_gc
cdef class TensorBase(Strided):
    @property
    @cython.critical_section
    def shape(self):
        """The extent of each axis."""
        return as_tuple(self.layout.shape, self.layout.ndim)

    @property
    def ndim(self):
        """The number of axes."""
        return self.layout.ndim

    @property
    def size(self):
        """The number of elements. Called, it gives the shape, or with `dim` one extent."""
        cdef TensorBase view = steady(self)
        count = ElementCount(count_of(&view.layout))
        count._shape = as_tuple(view.layout.shape, view.layout.ndim)
        return count

    @property
    @cython.critical_section
    def strides(self):
        """The step along each axis, in bytes."""
        cdef int64_t size = item_size(self.layout.dtype)
        return tuple([self.layout.strides[d] * size for d in range(self.layout.ndim)])

    @property
    def dtype(self):
        """The NumPy dtype of the elements."""
        return dtype_of(self.layout.dtype)

    @property
    def itemsize(self):
        """Bytes per element."""
        return item_size(self.layout.dtype)

    @property
    @cython.critical_section
    def nbytes(self):
        """The bytes that a contiguous copy would take."""
        return Count(count_of(&self.layout) * item_size(self.layout.dtype))

    @property
    @cython.critical_section
    def device(self):
        """Where the memory is."""
        return self.memory.backend.device

    @property
    @cython.critical_section
    def is_cuda(self):
        """Whether the memory is on a GPU."""
        return not self.memory.backend.is_host

    @cython.critical_section
    def numel(self):
        """The number of elements."""
        return count_of(&self.layout)

    def dim(self):
        """The number of axes."""
        return self.layout.ndim

    @cython.critical_section
    def stride(self, dim=None):
        """The step along each axis, or along `dim`, in elements."""
        strides = as_tuple(self.layout.strides, self.layout.ndim)
        return strides if dim is None else strides[normalize_axis(dim, len(strides))]

    @cython.critical_section
    def storage(self):
        """The allocation that this tensor and its views share."""
        return self.memory

    @cython.critical_section
    def storage_offset(self):
        """How many elements into the storage the first element lies."""
        return offset_in_storage(self)

    def data_ptr(self):
        """The address of the first element."""
        return <size_t> self.layout.data

    @cython.critical_section
    def is_contiguous(self, order="C"):
        """Whether the elements lie without gaps in row-major ("C") or column-major ("F") order."""
        if order != "C" and order != "F":
            raise ValueError(f"order must be 'C' or 'F', not {order!r}")
        return is_dense(&self.layout, order == "F")

    @cython.critical_section
    def __len__(self):
        if self.layout.ndim == 0:
            raise TypeError("len() of a 0-d tensor")
        return self.layout.shape[0]

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        cdef TensorBase view = steady(self)
        if not view.memory.backend.is_host:
            raise BufferError(f"a tensor on {self.device} has no buffer; call .cpu() first")
        if not flags & (PyBUF_FORMAT | PyBUF_ND):
            # torch.asarray asks so, and would take the bytes for float32.
            raise BufferError("a tensor does not pass for bare bytes; wrap it in memoryview()")
        # The ndarray becomes the exporter, so the buffer does not depend on this tensor.
        array = new_array(view)
        if not flags & PyBUF_FORMAT:
            # Those who need no format, as np.ndarray(buffer=t), may keep only this object.
            keep_storage(self, <Storage> array.base)
        clear_exporter(buffer)
        PyObject_GetBuffer(array, buffer, flags)

    def __getitem__(self, key):
        return slots.read(steady(self), key)

    def __setitem__(self, key, value):
        slots.write(steady(self), key, steady_operand(value))

    def __delitem__(self, key):
        raise ValueError("cannot delete tensor elements")

    def __richcmp__(self, other, int code):
        return operate(<Operator> code, self, other)

    def __hash__(self):
        if not self.is_scalar:
            raise TypeError("a tensor is unhashable, unless it is a scalar such as t[1, 2]")
        return hash(self.item())

    def __neg__(self):
        return slots.transform(np.negative, steady(self))

    def __pos__(self):
        return slots.transform(np.positive, steady(self))

    def __abs__(self):
        return slots.transform(np.absolute, steady(self))

    def __invert__(self):
        return slots.transform(np.invert, steady(self))

    def __add__(self, other):
        return operate(ADD, self, other)

    def __radd__(self, other):
        return operate(ADD, other, self)

    def __iadd__(self, other):
        return operate_in_place(ADD, self, other)

    def __sub__(self, other):
        return operate(SUB, self, other)

    def __rsub__(self, other):
        return operate(SUB, other, self)

    def __isub__(self, other):
        return operate_in_place(SUB, self, other)

    def __mul__(self, other):
        return operate(MUL, self, other)

    def __rmul__(self, other):
        return operate(MUL, other, self)

    def __imul__(self, other):
        return operate_in_place(MUL, self, other)

    def __truediv__(self, other):
        return operate(TRUEDIV, self, other)

    def __rtruediv__(self, other):
        return operate(TRUEDIV, other, self)

    def __itruediv__(self, other):
        return operate_in_place(TRUEDIV, self, other)

    def __floordiv__(self, other):
        return operate(FLOORDIV, self, other)

    def __rfloordiv__(self, other):
        return operate(FLOORDIV, other, self)

    def __ifloordiv__(self, other):
        return operate_in_place(FLOORDIV, self, other)

    def __mod__(self, other):
        return operate(MOD, self, other)

    def __rmod__(self, other):
        return operate(MOD, other, self)

    def __imod__(self, other):
        return operate_in_place(MOD, self, other)

    def __pow__(self, other, modulus):
        return operate(POW, self, other) if modulus is None else NotImplemented

    def __rpow__(self, other, modulus):
        return operate(POW, other, self) if modulus is None else NotImplemented

    def __ipow__(self, other):
        return operate_in_place(POW, self, other)

    def __matmul__(self, other):
        return operate(MATMUL, self, other)

    def __rmatmul__(self, other):
        return operate(MATMUL, other, self)

    def __imatmul__(self, other):
        return operate_in_place(MATMUL, self, other)

    def __and__(self, other):
        return operate(AND, self, other)

    def __rand__(self, other):
        return operate(AND, other, self)

    def __iand__(self, other):
        return operate_in_place(AND, self, other)

    def __or__(self, other):
        return operate(OR, self, other)

    def __ror__(self, other):
        return operate(OR, other, self)

    def __ior__(self, other):
        return operate_in_place(OR, self, other)

    def __xor__(self, other):
        return operate(XOR, self, other)

    def __rxor__(self, other):
        return operate(XOR, other, self)

    def __ixor__(self, other):
        return operate_in_place(XOR, self, other)

    def __lshift__(self, other):
        return operate(LSHIFT, self, other)

    def __rlshift__(self, other):
        return operate(LSHIFT, other, self)

    def __ilshift__(self, other):
        return operate_in_place(LSHIFT, self, other)

    def __rshift__(self, other):
        return operate(RSHIFT, self, other)

    def __rrshift__(self, other):
        return operate(RSHIFT, other, self)

    def __irshift__(self, other):
        return operate_in_place(RSHIFT, self, other)

    def __divmod__(self, other):
        return operate(DIVMOD, self, other)

    def __rdivmod__(self, other):
        return operate(DIVMOD, other, self)


# Pickles of operators, and Python's own error messages, then name the public path.
(<PyTypeObject*> TensorBase).tp_name = "ctensor.TensorBase"


cdef inline object operate(Operator code, object left, object right):
    return slots.combine(code, steady_operand(left), steady_operand(right))


cdef inline object operate_in_place(Operator code, TensorBase target, object other):
    if not FREE_THREADED:
        return slots.update(code, target, other)
    cdef TensorBase view = alias(target)
    result = slots.update(code, view, steady_operand(other))
    return target if result is view else result


def register_tensor_class(type cls):
    """Make every new tensor an instance of `cls`, the public subclass."""
    global tensor_class
    if not issubclass(cls, TensorBase):
        raise TypeError(f"{cls} is not a tensor class")
    tensor_class = cls


cdef TensorBase new_tensor(Storage memory, const View* layout, bint readonly):
    cdef TensorBase tensor = <TensorBase> instantiate(tensor_class, ())
    tensor.memory = memory
    tensor.readonly = readonly or memory.readonly
    copy_view(&tensor.layout, layout)
    return tensor


cdef TensorBase alias(TensorBase tensor):
    """A new tensor object over the same elements."""
    cdef TensorBase other = <TensorBase> instantiate(tensor_class, ())
    with cython.critical_section(tensor):
        take_view(other, tensor)
    return other


cdef inline void take_view(TensorBase tensor, TensorBase source) noexcept:
    tensor.memory = source.memory
    tensor.readonly = source.readonly or source.memory.readonly
    tensor.is_scalar = source.is_scalar
    copy_view(&tensor.layout, &source.layout)


cdef int rebind(TensorBase tensor, TensorBase source) except -1:
    """Make `tensor` the view that `source` is."""
    with cython.critical_section(tensor, source):
        # Freeing the old memory can run Python code, so it must wait until the tensor is whole.
        _old_memory, _old_array = tensor.memory, tensor.host_array
        take_view(tensor, source)
        tensor.host_array = None
    return 0


cdef TensorBase allocate(Backend backend, View* layout, bint zeroed, bint fortran):
    """A dense tensor with the shape and dtype of `layout`, whose other fields this fills in."""
    cdef Storage memory = backend.allocate(checked_count(layout), layout.dtype, zeroed)
    layout.data = memory.data
    set_dense_strides(layout, fortran)
    return new_tensor(memory, layout, False)


cdef int64_t offset_in_storage(TensorBase tensor) noexcept:
    return (tensor.layout.data - tensor.memory.data) // item_size(tensor.layout.dtype)


cdef cnp.ndarray new_array(TensorBase tensor):
    """An ndarray over a CPU tensor's elements, which keeps the storage alive."""
    cdef cnp.npy_intp shape[MAX_DIMS]
    cdef cnp.npy_intp strides[MAX_DIMS]
    cdef Storage memory
    cdef char* data
    cdef int ndim, code, flags
    with cython.critical_section(tensor):
        memory, data = tensor.memory, tensor.layout.data
        ndim, code = tensor.layout.ndim, tensor.layout.dtype
        flags = 0 if tensor.readonly else cnp.NPY_ARRAY_WRITEABLE
        for d in range(ndim):
            shape[d] = tensor.layout.shape[d]
            strides[d] = tensor.layout.strides[d] * item_size(code)
    if not memory.backend.is_host:
        raise TypeError(
            f"a tensor on {memory.backend.device} cannot become a NumPy array; call .cpu() first"
        )
    cdef cnp.dtype dtype = dtype_of(code)
    Py_INCREF(dtype)
    cdef cnp.ndarray array = PyArray_NewFromDescr(
        &PyArray_Type, dtype, ndim, shape, strides, data, flags, NULL
    )
    cnp.set_array_base(array, memory)
    return array


cpdef cnp.ndarray host(TensorBase tensor):
    """Like `Tensor.numpy()`, but cached: the array must never reach a user."""
    if tensor is None:
        raise TypeError("expected a tensor, not None")
    if FREE_THREADED:  # the tensor could be rebound before the array was stored
        return new_array(tensor)
    if tensor.host_array is None:
        tensor.host_array = new_array(tensor)
    return <cnp.ndarray> tensor.host_array


cdef TensorBase share_array(cnp.ndarray array):
    """A tensor over the array's memory, or None if it is byte-swapped or unaligned."""
    cdef View layout
    cdef int64_t low, high, stride
    cdef int d
    layout.dtype = code_of(array.descr)
    layout.ndim = cnp.PyArray_NDIM(array)
    layout.data = cnp.PyArray_BYTES(array)
    if layout.ndim > MAX_DIMS:
        raise ValueError(f"a tensor has at most {MAX_DIMS} dimensions, not {layout.ndim}")
    cdef int64_t size = item_size(layout.dtype)
    if cnp.PyArray_ISBYTESWAPPED(array) or <size_t> layout.data & (alignment_of(layout.dtype) - 1):
        return None
    for d in range(layout.ndim):
        layout.shape[d] = cnp.PyArray_DIM(array, d)
        stride = cnp.PyArray_STRIDE(array, d)
        if stride & (size - 1) and layout.shape[d] > 1:
            return None
        layout.strides[d] = 1 if stride == size else stride // size
    if not reach(&layout, &low, &high):
        raise ValueError("the array's strides overflow 64 bits")
    cdef bint readonly = not cnp.PyArray_ISWRITEABLE(array)
    cdef Storage memory = storage_under(array)
    cdef char* first = layout.data + low * size
    if (
        memory is None
        or (first - memory.data) & (size - 1)
        or first < memory.data
        or layout.data + high * size > memory.data + memory.byte_count
    ):
        owner = foreign_owner(array)
        memory = new_storage(host_backend, first, (high - low) * size, layout.dtype, owner)
        memory.readonly = readonly
    return new_tensor(memory, &layout, readonly)


cdef Storage storage_under(cnp.ndarray array):
    """The Storage that `array` came from, so that NumPy's views of a tensor share its storage."""
    cdef PyObject* base = cnp.PyArray_BASE(array)
    while base != NULL:
        if cnp.PyArray_Check(<object> base):
            base = cnp.PyArray_BASE(<cnp.ndarray> base)
        elif PyMemoryView_Check(<object> base):  # np.asarray goes through the buffer protocol
            base = exporter_of(base)
        elif isinstance(<object> base, TensorBase):
            return steady(<TensorBase> base).memory
        else:
            break
    return <Storage> base if base != NULL and type(<object> base) is Storage else None


cpdef int require_writable(TensorBase tensor) except -1:
    if tensor.is_scalar and tensor.readonly:
        raise ValueError(
            "this 0-d tensor is a read-only copy, like a NumPy scalar; to write into an element, "
            "take the view t[1, 2, ...] instead of t[1, 2]"
        )
    if tensor.readonly:
        raise ValueError("the destination is read-only")
    return 0


cpdef TensorBase seal_scalar(TensorBase tensor):
    """Turn a new 0-d tensor, whose storage nobody else has, into a scalar."""
    tensor.is_scalar = tensor.readonly = tensor.memory.readonly = True
    tensor.host_array = None
    return tensor


cdef int keep_storage(TensorBase tensor, Storage memory) except -1:
    with cython.critical_section(tensor):
        if tensor.lent is None:
            tensor.lent = []
    if memory not in tensor.lent:
        tensor.lent.append(memory)
    return 0


def lend_storage(TensorBase tensor not None):
    """An alias to export. Its storage lasts as long as `tensor`, all that some consumers hold."""
    cdef TensorBase view = alias(tensor)
    keep_storage(tensor, view.memory)
    return view


def numpy(TensorBase self not None, *, force=False):
    """An ndarray that shares this tensor's memory. With `force`, a GPU tensor is copied."""
    return new_array(self.cpu() if force else self)


def is_readonly(TensorBase tensor not None):
    return tensor.readonly


def is_scalar(TensorBase tensor not None):
    return tensor.is_scalar


def become(TensorBase tensor not None, TensorBase source not None):
    """Make `tensor` the view that `source` is; the in-place shape methods end with this."""
    rebind(tensor, source)
    return tensor
