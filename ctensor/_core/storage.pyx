"""Allocations, the views that keep them alive, and what a device must provide."""

cimport cython
cimport numpy as cnp
from cpython.number cimport PyNumber_Index
from cpython.object cimport PyObject, PyTypeObject
from libc.stdint cimport int64_t

from ctensor._core.abi cimport Access, Finalize, Scatter, View, item_size
from ctensor._core.dtype cimport code_of, dtype_of
from ctensor._core.layout cimport checked_count, read_extents

import numpy as np

from ctensor._core.device import CPU
from ctensor._core.device import device as Device
from ctensor._core.dtype import as_dtype
from ctensor._core.sizes import Count

cnp.import_array()


cdef extern from "Python.h":
    ctypedef struct Py_tss_t:
        pass
    Py_tss_t* PyThread_tss_alloc()
    int PyThread_tss_create(Py_tss_t* key)
    void* PyThread_tss_get(Py_tss_t* key)
    int PyThread_tss_set(Py_tss_t* key, void* value)


cdef dict openers = {}
cdef dict backends = {}
cdef Backend host_backend = None
cdef Storage EMPTY = None

# Memory that went back and forth between libraries has a chain of owners. Releasing them one inside
# another would overflow the stack, so those beyond this depth wait for the outermost release.
cdef enum:
    MAX_NESTED_RELEASES = 8

cdef Py_tss_t* nested_releases = PyThread_tss_alloc()  # a count for each thread
cdef list waiting_owners = []

if nested_releases == NULL or PyThread_tss_create(nested_releases):
    raise ImportError("the process has used up its slots for thread-specific data")


@cython.final
@cython.internal
@cython.no_gc
cdef class ForeignOwner:
    cdef object owner

    def __dealloc__(self):
        cdef size_t depth = <size_t> PyThread_tss_get(nested_releases)
        if depth >= MAX_NESTED_RELEASES:
            waiting_owners.append(self.owner)
            return
        PyThread_tss_set(nested_releases, <void*> (depth + 1))
        self.owner = None
        while depth == 0 and waiting_owners:
            del waiting_owners[:]  # which may add others
        PyThread_tss_set(nested_releases, <void*> depth)


cdef object foreign_owner(object owner):
    """What a Storage should hold of another library's object, which may start such a chain."""
    cdef PyObject* base = <PyObject*> owner
    while base != NULL and cnp.PyArray_CheckExact(<object> base):
        base = cnp.PyArray_BASE(<cnp.ndarray> base)
    if base == NULL:
        return owner
    cdef ForeignOwner link = ForeignOwner.__new__(ForeignOwner)
    link.owner = owner
    return link


cdef class Backend:
    """One device's kernels. Callers keep the memory alive while a kernel runs."""

    cdef Storage allocate(self, int64_t count, int dtype, bint zeroed):
        raise NotImplementedError

    cdef int upload(self, char* target, const char* host, int64_t byte_count) except -1:
        raise NotImplementedError

    cdef int download(self, char* host, const char* source, int64_t byte_count) except -1:
        raise NotImplementedError

    cdef int copy(self, const View* target, const View* source) except -1:
        """Copy between disjoint, non-empty views of one shape. Only a GPU is asked to convert."""
        raise NotImplementedError

    cdef bint check(self, const Access* access) except -1:
        """Whether every index, and the source, is valid. Reads neither table nor stream."""
        raise NotImplementedError

    cdef bint locate(self, const Access* access) except -1:
        """Write each update's cell, or SKIPPED, to the stream. False if an index is invalid.

        There are no slice axes, and the stream is a dense vector of INT32 or INT64.
        """
        raise NotImplementedError

    cdef bint gather(self, const Access* access) except -1:
        """False if an index is invalid; the stream may then be partly written."""
        raise NotImplementedError

    cdef bint scatter(self, const Access* access, const Scatter* work) except -1:
        """False if an index is invalid. Then, as after an exception, no cell has changed."""
        raise NotImplementedError

    cdef int reset(self, int reducer, char* states, int64_t count, const char* values) except -1:
        """Give dense states the identity, and then one value each, unless `values` is NULL."""
        raise NotImplementedError

    cdef int merge(self, int reducer, char* states, int64_t count, const char* later) except -1:
        """Merge dense states into others, whose updates all come earlier."""
        raise NotImplementedError

    cdef bint finalize(self, const Finalize* work) except -1:
        """False if a state had a negative weight, which its reducer refuses."""
        raise NotImplementedError

    def group(self, Strided labels, Strided offsets, Strided order):
        """Sort updates by label, stably, into `offsets` and `order` as a Grouping describes them.

        All are dense vectors. `labels` (INT32 or INT64) holds bins or SKIPPED, and `order` is as
        long as it; entries of `order` from `offsets[-1]` on may be left unset. It may return
        whether the labels ascend with none skipped, or None if it does not know.
        """
        raise NotImplementedError

    def rank_keys(self, Strided keys, Strided labels):
        """Number the distinct rows of `keys` in lexicographic order. Only a GPU is asked.

        `keys` is a dense, non-empty (n, d) INT64 matrix. Row k's number goes to `labels[k]`, a
        dense vector of INT32 or INT64. Returns how many there are.
        """
        raise NotImplementedError


def register_backend(kind, opener):
    """Make `opener(device)` supply the Backend of each device of type `kind`, on first use."""
    openers[kind] = opener


cpdef Backend backend_for(object device):
    """The Backend of anything that names a device. None is the CPU."""
    if device is None or device is CPU:  # hashing a device runs Python code
        return host_backend
    if type(device) is not Device:  # parsing its name again would take a microsecond
        device = Device(device)
    backend = backends.get(device)
    if backend is None:
        if device.type not in openers:
            raise RuntimeError(f"cannot use {device}: this build of ctensor has no CUDA path")
        backend = backends.setdefault(device, openers[device.type](device))
    return backend


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Storage:
    """Storage(size=0, dtype=None, device=None)

    One allocation of fixed size, shared by all the tensors that view it. `size` is a number of
    zeroed elements, or a sequence of values to copy.
    """

    def __cinit__(self):
        # Even an instance that skipped __init__ is valid, and empty.
        if EMPTY is not None:
            self.backend, self.data, self.dtype_code = EMPTY.backend, EMPTY.data, EMPTY.dtype_code

    def __init__(self, size=0, dtype=None, device=None):
        cdef View extent
        values = None
        if np.ndim(size):
            if np.ma.is_masked(size):
                raise ValueError("a Storage holds no mask; take ct.tensor(values).storage()")
            values = np.array(size, dtype=dtype).ravel()
            dtype, size = values.dtype, values.size
        extent.dtype = code_of(as_dtype(dtype))
        extent.ndim = read_extents((size,), extent.shape, "size")
        cdef Storage fresh = backend_for(device).allocate(
            checked_count(&extent), extent.dtype, True
        )
        with cython.critical_section(self):
            if self.owner is not None:
                raise TypeError("a Storage cannot be reallocated")
            self.data, self.byte_count, self.dtype_code = fresh.data, fresh.byte_count, extent.dtype
            self.backend, self.owner = fresh.backend, fresh
        if values is not None:
            self.write(0, values)

    cdef int write(self, int64_t start, values) except -1:
        cdef cnp.ndarray array = np.array(values, dtype=self.dtype)
        if self.readonly:
            raise ValueError("the storage is read-only")
        return self.backend.upload(
            self.data + start * item_size(self.dtype_code), cnp.PyArray_BYTES(array), array.nbytes
        )

    cdef object read(self, int64_t start, int64_t count):
        cdef cnp.ndarray array = np.empty(count, self.dtype)
        self.backend.download(
            cnp.PyArray_BYTES(array), self.data + start * item_size(self.dtype_code), array.nbytes
        )
        return array

    cdef int64_t position(self, key) except -1:
        key = PyNumber_Index(key)
        if not -len(self) <= key < len(self):
            raise IndexError(f"index {key} is out of bounds for a storage of size {len(self)}")
        return key + len(self) if key < 0 else key

    @property
    def dtype(self):
        """The dtype it was allocated for. A tensor may view it as another."""
        return dtype_of(self.dtype_code)

    @property
    def device(self):
        """Where the memory is."""
        return self.backend.device

    @property
    def is_cuda(self):
        """Whether the memory is on a GPU."""
        return not self.backend.is_host

    @property
    def size(self):
        """The number of elements; `size()` gives the same."""
        return Count(len(self))

    @property
    def nbytes(self):
        """The number of bytes; `nbytes()` gives the same."""
        return Count(self.byte_count)

    def element_size(self):
        """Bytes per element."""
        return item_size(self.dtype_code)

    def data_ptr(self):
        """The address of the first byte."""
        return <size_t> self.data

    def tolist(self):
        """The elements as Python numbers."""
        return self.read(0, len(self)).tolist()

    def to(self, device):
        """This storage if it is on `device`, otherwise a copy there."""
        if backend_for(device) is self.backend:
            return self
        return Storage(self.read(0, len(self)), device=device)

    def cpu(self):
        """This storage if it is on the CPU, otherwise a copy there."""
        return self.to(CPU)

    def cuda(self, device=0):
        """This storage if it is on that GPU, otherwise a copy there."""
        return self.to(device)

    def __len__(self):
        return self.byte_count // item_size(self.dtype_code)

    def __getitem__(self, key):
        return self.read(self.position(key), 1).item()

    def __setitem__(self, key, value):
        self.write(self.position(key), np.array(value, dtype=self.dtype).reshape(1))

    def __sizeof__(self):
        return object.__sizeof__(self) + self.byte_count

    def __reduce__(self):
        return Storage, (self.read(0, len(self)), None, self.device)

    def __repr__(self):
        return f"<ctensor.Storage of {len(self)} {self.dtype} on {self.device}>"


(<PyTypeObject*> Storage).tp_name = "ctensor.Storage"  # so that pickles and reprs name this path


cdef Storage new_storage(
    Backend backend, char* data, int64_t byte_count, int dtype, object owner
):
    cdef Storage storage = Storage.__new__(Storage)
    storage.backend = backend
    storage.data = data
    storage.byte_count = byte_count
    storage.dtype_code = dtype
    storage.owner = () if owner is None else owner
    return storage


@cython.no_gc
cdef class Strided:
    """A view together with the storage that it lies in: what kernels accept from Python."""

    def __cinit__(self):
        # Even an instance that skipped __init__ is a valid, empty vector.
        self.memory = EMPTY
        self.layout.data = EMPTY.data
        self.layout.dtype = EMPTY.dtype_code
        self.layout.ndim = 1
        self.layout.strides[0] = 1


def register_host(Backend backend):
    """Install the CPU's backend, which must come before any tensor."""
    global EMPTY, host_backend
    host_backend = backends[CPU] = backend
    EMPTY = backend.allocate(0, code_of(as_dtype(np.float64)), False)
