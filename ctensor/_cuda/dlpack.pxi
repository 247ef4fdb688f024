# DLPack capsules for device memory. Part of binding.pyx.

from cpython.object cimport PyObject
from cpython.pycapsule cimport (
    PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New, PyCapsule_SetName,
)
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.stdlib cimport calloc, free

from ctensor._core.abi cimport BFLOAT16, MAX_DIMS
from ctensor._core.dtype cimport dtype_of
from ctensor._core.layout cimport as_tuple, count_of


cdef extern from "Python.h":
    bint Py_IsInitialized() nogil


cdef const char* OLD_NAME = "dltensor"
cdef const char* NEW_NAME = "dltensor_versioned"
cdef dict TYPE_CODES = {"i": 0, "u": 1, "f": 2, "bfloat16": 4, "c": 5, "b": 6}
cdef dict KINDS = {code: kind for kind, code in TYPE_CODES.items()}


# One allocation serves either protocol.
cdef struct Export:
    abi.DlManaged old
    abi.DlVersioned new
    View layout
    PyObject* storage


cdef void end_export(void* context) noexcept nogil:
    # A consumer may let go on any thread, and even after the interpreter has ended.
    if Py_IsInitialized():
        with gil:
            Py_XDECREF((<Export*> context).storage)
    free(context)


cdef void delete_old(abi.DlManaged* managed) noexcept nogil:
    end_export(managed.context)


cdef void delete_new(abi.DlVersioned* managed) noexcept nogil:
    end_export(managed.context)


cdef void drop_capsule(object capsule) noexcept:
    # A consumer renames the capsule, and from then on calls the deleter itself.
    if PyCapsule_IsValid(capsule, OLD_NAME):
        delete_old(<abi.DlManaged*> PyCapsule_GetPointer(capsule, OLD_NAME))
    elif PyCapsule_IsValid(capsule, NEW_NAME):
        delete_new(<abi.DlVersioned*> PyCapsule_GetPointer(capsule, NEW_NAME))


cdef object export_dlpack(CudaBackend backend, tensor, stream, max_version, dl_device, copy):
    cdef bint versioned = max_version is not None and max_version[0] >= 1
    if dl_device is not None and tuple(dl_device) != (abi.DL_CUDA, backend.index):
        if tuple(dl_device) != (abi.DL_CPU, 0) or (copy is not None and not copy):
            raise BufferError(f"cannot export a tensor on {backend.device} to device {dl_device}")
        return tensor.cpu().__dlpack__(max_version=max_version)
    if stream is not None and not isinstance(stream, int):
        raise TypeError(f"stream must be an integer or None, not {type(stream).__name__}")
    if stream is not None and stream < -1:
        raise ValueError(f"{stream} is not a CUDA stream")
    cdef Strided view = tensor
    if view.readonly and not versioned and not copy:
        raise BufferError("a read-only tensor needs DLPack 1.0 (max_version), or copy=True")
    if copy:
        view = tensor.clone()
    # The protocol forbids 0, but those who send it mean the legacy default stream.
    if stream not in (None, 0, LEGACY_STREAM):
        backend.mark_shared(view.memory)
        if stream != -1:
            backend.order_streams(LEGACY_STREAM, stream)
    return new_capsule(view, backend.index, versioned, copy)


cdef object new_capsule(Strided view, int device, bint versioned, bint copied):
    cdef int dtype = view.layout.dtype
    cdef int type_code = TYPE_CODES["bfloat16" if dtype == BFLOAT16 else chr(dtype_of(dtype).kind)]
    cdef Export* export = <Export*> calloc(1, sizeof(Export))
    if export == NULL:
        raise MemoryError
    copy_view(&export.layout, &view.layout)
    cdef abi.DlTensor* described = &export.new.tensor if versioned else &export.old.tensor
    described.data = view.layout.data if count_of(&view.layout) else NULL
    described.device_type, described.device_id = abi.DL_CUDA, device
    described.ndim = view.layout.ndim
    described.type_code, described.type_bits = type_code, 8 * item_size(dtype)
    described.type_lanes = 1
    described.shape, described.strides = export.layout.shape, export.layout.strides
    export.old.context = export.new.context = export
    export.old.deleter, export.new.deleter = delete_old, delete_new
    export.new.major = 1
    export.new.flags = view.readonly * abi.DL_READ_ONLY + copied * abi.DL_COPIED
    Py_INCREF(view.memory)
    export.storage = <PyObject*> view.memory
    if versioned:
        return PyCapsule_New(&export.new, NEW_NAME, drop_capsule)
    return PyCapsule_New(&export.old, OLD_NAME, drop_capsule)


@cython.final
@cython.no_gc
cdef class Loan:
    """Takes over a DLPack capsule, describes its memory, and gives that back when it dies."""

    cdef abi.DlManaged* old
    cdef abi.DlVersioned* new
    cdef readonly object address, device, dtype_name, shape, strides
    cdef readonly bint readonly

    def __cinit__(self, capsule):
        cdef abi.DlVersioned* offered
        if PyCapsule_IsValid(capsule, NEW_NAME):
            offered = <abi.DlVersioned*> PyCapsule_GetPointer(capsule, NEW_NAME)
            if offered.major > 1:
                raise BufferError(f"DLPack {offered.major} is newer than ctensor knows")
            PyCapsule_SetName(capsule, "used_dltensor_versioned")
            self.new = offered
            self.readonly = offered.flags & abi.DL_READ_ONLY
            self.describe(&offered.tensor)
        elif PyCapsule_IsValid(capsule, OLD_NAME):
            self.old = <abi.DlManaged*> PyCapsule_GetPointer(capsule, OLD_NAME)
            PyCapsule_SetName(capsule, "used_dltensor")
            self.describe(&self.old.tensor)
        else:
            raise BufferError("expected a DLPack capsule that has not been used yet")

    cdef int describe(self, const abi.DlTensor* tensor) except -1:
        if tensor.device_type != abi.DL_CUDA and tensor.device_type != abi.DL_CUDA_MANAGED:
            raise BufferError(f"DLPack device type {tensor.device_type} is not a CUDA device")
        if not 0 <= tensor.ndim <= MAX_DIMS:
            raise BufferError(f"a tensor has at most {MAX_DIMS} dimensions, not {tensor.ndim}")
        kind = KINDS.get(tensor.type_code)
        if kind is None or tensor.type_lanes != 1 or tensor.type_bits % 8:
            raise BufferError(f"ctensor has no dtype for DLPack's type code {tensor.type_code}")
        self.dtype_name = kind if kind == "bfloat16" else f"{kind}{tensor.type_bits // 8}"
        self.address = <uintptr_t> tensor.data + tensor.byte_offset
        self.device = tensor.device_id
        self.shape = as_tuple(tensor.shape, tensor.ndim)
        self.strides = None if tensor.strides == NULL else as_tuple(tensor.strides, tensor.ndim)
        return 0

    def __dealloc__(self):
        if self.old != NULL and self.old.deleter != NULL:
            self.old.deleter(self.old)
        if self.new != NULL and self.new.deleter != NULL:
            self.new.deleter(self.new)
