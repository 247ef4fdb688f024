"""A GPU as a Backend. This is the only module that links CUDA.

Its Python-level methods trust `ctensor._api.gpu` to pass private views, on this device, with the
layouts that include/ctensor/cuda/abi.h asks for.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcpy

from ctensor._core.abi cimport INT64, Access, Scatter, View, item_size
from ctensor._core.dtype cimport code_of
from ctensor._core.grid cimport GridCall
from ctensor._core.layout cimport broadcast_strides, copy_view
from ctensor._core.reducers cimport REDUCER_COUNT, REDUCERS
from ctensor._core.storage cimport Backend, Storage, Strided, new_storage
from ctensor._cuda cimport abi

cnp.import_array()

IS_PRETEND = abi.ct_cuda_is_pretend()
# The number by which DLPack, __cuda_array_interface__ and CUDA itself name the stream we work on.
LEGACY_STREAM = 1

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


def device_of(uintptr_t address):
    """The number of the GPU whose memory holds `address`, or None."""
    cdef int device = -1
    require(abi.ct_cuda_device_of(<void*> address, &device))
    return None if device < 0 else device


def operations():
    """NumPy's name of each element-wise operation: its number, and the dtype kinds it takes."""
    cdef const abi.CtCudaOperation* table = abi.ct_cuda_operations()
    found = {}
    cdef int at = 0
    while table[at].name != NULL:
        found[table[at].name.decode()] = (at, table[at].kinds.decode())
        at += 1
    return found


cdef dict REDUCER_NUMBERS = {
    (REDUCERS[at].op.decode(), REDUCERS[at].cell_dtype, REDUCERS[at].value_dtype): at
    for at in range(REDUCER_COUNT)
}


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

    def __cinit__(self, device):
        self.device = device
        self.index = device.index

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

    def reduce(self, Strided source not None, str op, cnp.dtype dtype, Strided states not None):
        """Fold the first axis with the reducer that reducer_list.h has for `op` and `dtype`."""
        cdef int reducer = REDUCER_NUMBERS[op, code_of(dtype), code_of(dtype)]
        with nogil:
            status = abi.ct_cuda_reduce(self.index, &source.layout, reducer, states.layout.data)
        require(status)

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

    def borrow(self, uintptr_t address, int64_t byte_count, cnp.dtype dtype, lender, bint readonly):
        """A Storage over another library's memory, which `lender` keeps allocated."""
        cdef Memory memory = self.new_memory()
        memory.lender, memory.shared = lender, True
        storage = new_storage(self, <char*> address, byte_count, code_of(dtype), memory)
        storage.readonly = readonly
        return storage

    def mark_shared(self, Storage storage not None):
        """Make freeing `storage` wait for every stream, since another library may be using it."""
        (<Memory?> storage.owner).shared = True

    def export_dlpack(self, tensor, *, stream, max_version, dl_device, copy):
        """`tensor.__dlpack__(...)`."""
        return export_dlpack(self, tensor, stream, max_version, dl_device, copy)


include "dlpack.pxi"
include "edges.pxi"
