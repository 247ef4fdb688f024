"""A GPU as a Backend. This is the only module that links CUDA.

Its Python-level methods trust `ctensor._api.gpu` to pass private views, on this device, with the
layouts that include/ctensor/cuda/abi.h asks for.
"""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.pycapsule cimport (
    PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New, PyCapsule_SetName,
)
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.stdint cimport int64_t, uintptr_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from ctensor._core.abi cimport (
    BFLOAT16, INT64, MAX_DIMS, UINT8, Access, Finalize, Scatter, View, item_size,
)
from ctensor._core.dtype cimport code_of, dtype_of
from ctensor._core.grid cimport GridCall
from ctensor._core.layout cimport as_tuple, broadcast_strides, copy_view, count_of
from ctensor._core.reducers cimport REDUCERS
from ctensor._core.storage cimport Backend, Storage, Strided, foreign_owner, new_storage
from ctensor._cuda cimport abi

from ctensor._core.reducers import RESULTS

cnp.import_array()

IS_PRETEND = abi.ct_cuda_is_pretend()
# The number by which DLPack, __cuda_array_interface__ and CUDA itself name the stream we work on.
cdef int LEGACY_STREAM = 1

cdef dict ADVICE = {
    abi.CT_CUDA_NOT_INITIALIZED:
        "CUDA does not survive fork(); start worker processes with 'spawn' or 'forkserver'",
    abi.CT_CUDA_NO_KERNEL_IMAGE:
        "rebuild ctensor with this GPU's compute capability in CTENSOR_CUDA_ARCHS",
}


cdef int require(int status) except -1:
    if status == 0:
        return 0
    if status == abi.CT_CUDA_OUT_OF_MEMORY:
        raise MemoryError("the GPU is out of memory")
    message = f"CUDA error {status}: {abi.ct_cuda_describe(status).decode()}"
    raise RuntimeError(f"{message}; {ADVICE[status]}" if status in ADVICE else message)


cdef bint indices_were_valid(int status) except -1:
    return status != abi.CT_CUDA_BAD_INDEX and require(status) == 0


def count_devices():
    """The number of GPUs. RuntimeError says why if there are none."""
    cdef int count = 0, runtime = 0, driver = 0, status
    with nogil:
        status = abi.ct_cuda_device_count(&count)
    if status == abi.CT_CUDA_NO_DRIVER or status == abi.CT_CUDA_STUB_DRIVER:
        if abi.ct_cuda_versions(&runtime, &driver) == 0 and driver > 0:
            raise RuntimeError(
                f"the NVIDIA driver supports CUDA {driver // 1000}.{driver % 1000 // 10}, "
                f"which is too old for this build of ctensor (CUDA {runtime // 1000}); update it"
            )
        raise RuntimeError("no NVIDIA driver is installed")
    if status == abi.CT_CUDA_NO_DEVICE or (status == 0 and count == 0):
        raise RuntimeError("the NVIDIA driver finds no device")
    require(status)
    return count


def versions():
    """The CUDA release of this build and the newest that the driver supports, as (major, minor)."""
    cdef int runtime = 0, driver = 0
    require(abi.ct_cuda_versions(&runtime, &driver))
    return divmod(runtime // 10, 100), divmod(driver // 10, 100)


def capability(int device):
    """A GPU's compute capability, such as 90."""
    cdef int found = 0
    require(abi.ct_cuda_capability(device, &found))
    return found


def compiled_capabilities():
    """Those that have machine code, in rising order. The last also has PTX."""
    found = []
    while abi.ct_cuda_compiled_capability(len(found)):
        found.append(abi.ct_cuda_compiled_capability(len(found)))
    return sorted(found)


def operations():
    """NumPy's name of each element-wise operation: its number, and the dtype kinds it takes."""
    cdef const abi.CtCudaOperation* table = abi.ct_cuda_operations()
    found = {}
    cdef int at = 0
    while table[at].name != NULL:
        found[table[at].name.decode()] = (at, table[at].kinds.decode())
        at += 1
    return found


@cython.final
@cython.no_gc
cdef class Memory:
    """What keeps a device Storage allocated: a block of the pool, or another library's object."""

    cdef int device
    cdef char* pooled
    cdef object lender
    cdef bint shared  # with a library that may use it on any stream, or reuse it on one

    def __dealloc__(self):
        # Failures go unreported: at exit, or in a forked child, there is nothing left to free.
        with nogil:
            if self.shared:
                abi.ct_cuda_synchronize(self.device, self.pooled != NULL)
            if self.pooled != NULL:
                abi.ct_cuda_release(self.device, self.pooled)


@cython.final
cdef class CudaBackend(Backend):
    cdef int index
    cdef readonly int stream

    def __cinit__(self, device):
        self.device, self.index, self.stream = device, device.index, LEGACY_STREAM

    cdef Memory new_memory(self):
        cdef Memory memory = Memory.__new__(Memory)
        memory.device = self.index
        return memory

    cdef Storage allocate(self, int64_t count, int dtype, bint zeroed):
        cdef Memory memory = self.new_memory()
        cdef int64_t byte_count = count * item_size(dtype)
        with nogil:
            status = abi.ct_cuda_allocate(self.index, byte_count, zeroed, &memory.pooled)
        if status == abi.CT_CUDA_OUT_OF_MEMORY:
            usage = self.memory_usage()
            raise MemoryError(
                f"cannot allocate {byte_count} bytes on {self.device}: {usage['free']} of its "
                f"{usage['total']} bytes are free, and tensors hold {usage['allocated']}"
            )
        require(status)
        return new_storage(self, memory.pooled, byte_count, dtype, memory)

    cdef int upload(self, char* target, const char* host, int64_t byte_count) except -1:
        with nogil:
            status = abi.ct_cuda_upload(self.index, target, host, byte_count)
        return require(status)

    cdef int download(self, char* host, const char* source, int64_t byte_count) except -1:
        with nogil:
            status = abi.ct_cuda_download(self.index, host, source, byte_count)
        return require(status)

    cdef int copy(self, const View* target, const View* source) except -1:
        with nogil:
            status = abi.ct_cuda_copy(self.index, target, source)
        return require(status)

    cdef bint check(self, const Access* access) except -1:
        with nogil:
            status = abi.ct_cuda_check(self.index, access)
        return indices_were_valid(status)

    cdef bint locate(self, const Access* access) except -1:
        with nogil:
            status = abi.ct_cuda_locate(self.index, access)
        return indices_were_valid(status)

    cdef bint gather(self, const Access* access) except -1:
        with nogil:
            status = abi.ct_cuda_gather(self.index, access)
        return indices_were_valid(status)

    cdef bint scatter(self, const Access* access, const Scatter* work) except -1:
        with nogil:
            status = abi.ct_cuda_scatter(self.index, access, work)
        return indices_were_valid(status)

    cdef int reset(self, int reducer, char* states, int64_t count, const char* values) except -1:
        with nogil:
            status = abi.ct_cuda_reset(self.index, reducer, states, count, values)
        return require(status)

    cdef int merge(self, int reducer, char* states, int64_t count, const char* later) except -1:
        with nogil:
            status = abi.ct_cuda_merge(self.index, reducer, states, count, later)
        return require(status)

    cdef bint finalize(self, const Finalize* work) except -1:
        cdef int refused = 0
        with nogil:
            status = abi.ct_cuda_finalize(self.index, work, &refused)
        require(status)
        return not refused

    def group(self, Strided labels not None, Strided offsets not None, Strided order not None):
        with nogil:
            status = abi.ct_cuda_group(self.index, &labels.layout, &offsets.layout, &order.layout)
        require(status)

    def rank_keys(self, Strided keys not None, Strided labels not None):
        cdef int64_t count = 0
        with nogil:
            status = abi.ct_cuda_rank_keys(self.index, &keys.layout, &labels.layout, &count)
        require(status)
        return count

    def dot_rows(
        self, Strided a not None, Strided i not None, Strided b not None, Strided j not None,
        Strided result not None,
    ):
        with nogil:
            status = abi.ct_cuda_dot_rows(
                self.index, &a.layout, &i.layout, &b.layout, &j.layout, &result.layout
            )
        return indices_were_valid(status)

    def normalize(
        self, Strided labels not None, Strided values not None, Strided peaks, Strided totals,
        Strided result not None,
    ):
        cdef const View* by_peak = <View*> NULL if peaks is None else &peaks.layout
        cdef const View* by_total = <View*> NULL if totals is None else &totals.layout
        with nogil:
            status = abi.ct_cuda_normalize(
                self.index, &labels.layout, &values.layout, by_peak, by_total, &result.layout
            )
        require(status)

    def deposit(self, GridCall call not None, bint reproducible):
        cdef int64_t refused = -1
        with nogil:
            status = abi.ct_cuda_deposit(self.index, &call.transfer, reproducible, &refused)
        require(status)
        return refused, False

    def interpolate(self, GridCall call not None, bint fresh):
        cdef int64_t refused = -1
        with nogil:
            status = abi.ct_cuda_interpolate(self.index, &call.transfer, &refused)
        require(status)
        return refused

    def extremes(self, columns):
        return [(column.min().item(), column.max().item()) for column in columns]

    # The kernels from here on stand in for NumPy's functions, which the CPU calls instead.

    def map(self, int operation, cnp.dtype dtype not None, Strided target not None, inputs):
        """Each input is a tensor that broadcasts to the target, or a 0-d ndarray."""
        cdef abi.CtCudaInput described[3]
        cdef View views[3]
        cdef int count = len(inputs), code = code_of(dtype), k
        cdef const View* given
        cdef cnp.ndarray number
        if count > 3:
            raise ValueError("an operation has at most three inputs")
        for k in range(count):
            if isinstance(inputs[k], Strided):
                given = &(<Strided> inputs[k]).layout
                copy_view(&views[k], &target.layout)
                views[k].data, views[k].dtype = given.data, given.dtype
                if not broadcast_strides(given, views[k].ndim, views[k].shape, views[k].strides):
                    raise ValueError("an input does not broadcast to the result")
                described[k].view = &views[k]
            else:
                number = inputs[k]
                described[k].view = NULL
                described[k].dtype = code_of(number.descr)
                memcpy(described[k].number, number.data, item_size(described[k].dtype))
        with nogil:
            status = abi.ct_cuda_map(self.index, operation, code, &target.layout, described, count)
        require(status)

    def reduce(self, Strided source not None, reducer, str result, Strided target not None):
        """Fold the first axis, and write one of the reducer's results to the dense target."""
        cdef Finalize work
        memset(&work, 0, sizeof(work))
        work.reducer, work.result, work.count_result = reducer.id, RESULTS.index(result), -1
        work.result_dtype = work.dtype = target.layout.dtype
        work.cells, work.out = count_of(&target.layout), target.layout.data
        cdef bint is_direct = REDUCERS[work.reducer].in_cell and result == "value"
        cdef Storage states = None
        cdef char* cells = work.out
        if not is_direct:
            states = self.allocate(work.cells * REDUCERS[work.reducer].state_size, UINT8, False)
            work.states = cells = states.data
        with nogil:
            status = abi.ct_cuda_reduce(self.index, &source.layout, work.reducer, cells)
        require(status)
        if not is_direct:
            self.finalize(&work)

    def accumulate(self, Strided values not None):
        with nogil:
            status = abi.ct_cuda_accumulate(self.index, &values.layout)
        require(status)

    def find_true(self, Strided mask not None):
        """A Storage of the positions."""
        cdef Memory memory = self.new_memory()
        cdef int64_t count = 0
        with nogil:
            status = abi.ct_cuda_find_true(self.index, &mask.layout, &memory.pooled, &count)
        require(status)
        return new_storage(self, memory.pooled, count * item_size(INT64), INT64, memory)

    def enumerate(self, Strided target not None):
        with nogil:
            status = abi.ct_cuda_enumerate(self.index, &target.layout)
        require(status)

    def search(
        self, Strided ordered not None, Strided sought not None, bint right, Strided target not None
    ):
        with nogil:
            status = abi.ct_cuda_search(
                self.index, &ordered.layout, &sought.layout, right, &target.layout
            )
        require(status)

    # The device, its memory, and other libraries' memory.

    def name(self):
        cdef char text[256]
        require(abi.ct_cuda_device_name(self.index, text, sizeof(text)))
        return text.decode()

    def synchronize(self):
        with nogil:
            status = abi.ct_cuda_synchronize(self.index, True)
        require(status)

    def order_streams(self, uintptr_t awaited, uintptr_t waiter):
        with nogil:
            status = abi.ct_cuda_order_streams(self.index, awaited, waiter)
        require(status)

    def trim(self):
        with nogil:
            status = abi.ct_cuda_trim(self.index)
        require(status)

    def memory_usage(self):
        cdef abi.CtCudaMemory usage
        require(abi.ct_cuda_memory(self.index, &usage))
        return usage

    @staticmethod
    def device_of(uintptr_t address):
        """The number of the GPU whose memory holds `address`, or None."""
        cdef int device = -1
        require(abi.ct_cuda_device_of(<void*> address, &device))
        return None if device < 0 else device

    def borrow(self, uintptr_t address, int64_t byte_count, cnp.dtype dtype, lender, bint readonly):
        """A Storage over another library's memory, which `lender` keeps allocated."""
        cdef Memory memory = self.new_memory()
        memory.lender, memory.shared = foreign_owner(lender), True
        storage = new_storage(self, <char*> address, byte_count, code_of(dtype), memory)
        storage.readonly = readonly
        return storage

    def mark_shared(self, Storage storage not None):
        """Make freeing `storage` wait for every stream, since another library may be using it."""
        (<Memory?> storage.owner).shared = True

    def export_dlpack(self, tensor, *, stream, max_version, dl_device, copy):
        """`tensor.__dlpack__(...)`."""
        cdef bint versioned = max_version is not None and max_version[0] >= 1
        if dl_device is not None and tuple(dl_device) != (abi.DL_CUDA, self.index):
            if tuple(dl_device) != (abi.DL_CPU, 0) or (copy is not None and not copy):
                raise BufferError(f"cannot export a tensor on {self.device} to device {dl_device}")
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
        if stream is not None and stream not in (0, LEGACY_STREAM):
            self.mark_shared(view.memory)
            if stream != -1:
                self.order_streams(LEGACY_STREAM, stream)
        return new_capsule(view, self.index, versioned, copy)

    @staticmethod
    def import_dlpack(capsule):
        """Take over a capsule, as a Loan."""
        return Loan(capsule)


# DLPack capsules for device memory.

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
