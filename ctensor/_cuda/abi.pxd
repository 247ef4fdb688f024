# Cython's view of include/ctensor/cuda, where these names are documented.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t

from ctensor._core.abi cimport Access, Finalize, Scatter, View
from ctensor._core.grid cimport Transfer


cdef extern from "ctensor/cuda/abi.h" nogil:
    enum:
        CT_CUDA_BAD_INDEX, CT_CUDA_OUT_OF_MEMORY, CT_CUDA_NOT_INITIALIZED, CT_CUDA_STUB_DRIVER
        CT_CUDA_NO_DRIVER, CT_CUDA_NO_DEVICE, CT_CUDA_NO_KERNEL_IMAGE

    cdef struct CtCudaInput:
        const View* view
        int dtype
        char number[16]

    cdef struct CtCudaOperation:
        const char* name
        const char* kinds

    cdef struct CtCudaMemory:
        int64_t allocated, reserved, free, total

    const char* ct_cuda_describe(int status)
    bint ct_cuda_is_pretend()
    int ct_cuda_versions(int* runtime, int* driver)
    int ct_cuda_device_count(int* count)
    int ct_cuda_capability(int device, int* capability)
    int ct_cuda_compiled_capability(int position)
    int ct_cuda_device_name(int device, char* name, int capacity)
    int ct_cuda_device_of(const void* address, int* device)
    int ct_cuda_synchronize(int device, bint all_streams)
    int ct_cuda_order_streams(int device, uintptr_t awaited, uintptr_t waiter)
    int ct_cuda_allocate(int device, int64_t bytes, bint zeroed, char** address)
    int ct_cuda_release(int device, char* address)
    int ct_cuda_trim(int device)
    int ct_cuda_memory(int device, CtCudaMemory* memory)
    int ct_cuda_upload(int device, char* target, const char* host, int64_t bytes)
    int ct_cuda_download(int device, char* host, const char* source, int64_t bytes)
    int ct_cuda_copy(int device, const View* target, const View* source)
    int ct_cuda_check(int device, const Access* access)
    int ct_cuda_locate(int device, const Access* access)
    int ct_cuda_gather(int device, const Access* access)
    int ct_cuda_scatter(int device, const Access* access, const Scatter* work)
    int ct_cuda_reset(int device, int reducer, char* states, int64_t count, const char* values)
    int ct_cuda_merge(int device, int reducer, char* states, int64_t count, const char* later)
    int ct_cuda_finalize(int device, const Finalize* work, int* refused)
    int ct_cuda_group(int device, const View* labels, const View* offsets, const View* order)
    int ct_cuda_rank_keys(int device, const View* keys, const View* labels, int64_t* count)
    int ct_cuda_dot_rows(
        int device, const View* a, const View* i, const View* b, const View* j, const View* result
    )
    int ct_cuda_normalize(
        int device, const View* labels, const View* values, const View* peaks, const View* totals,
        const View* result,
    )
    int ct_cuda_reduce(int device, const View* source, int reducer, char* states)
    const CtCudaOperation* ct_cuda_operations()
    int ct_cuda_map(
        int device, int operation, int dtype, const View* target, const CtCudaInput* inputs,
        int input_count,
    )
    int ct_cuda_accumulate(int device, const View* values)
    int ct_cuda_find_true(int device, const View* mask, char** positions, int64_t* count)
    int ct_cuda_enumerate(int device, const View* target)
    int ct_cuda_search(
        int device, const View* sorted, const View* sought, bint right, const View* target
    )


cdef extern from "ctensor/cuda/dlpack.h" namespace "ct" nogil:
    enum:
        DL_CPU, DL_CUDA, DL_CUDA_MANAGED, DL_READ_ONLY, DL_COPIED

    cdef struct DlTensor:
        void* data
        int32_t device_type, device_id, ndim
        uint8_t type_code, type_bits
        uint16_t type_lanes
        int64_t* shape
        int64_t* strides
        uint64_t byte_offset

    cdef struct DlManaged:
        DlTensor tensor
        void* context
        void (*deleter)(DlManaged*) noexcept nogil

    cdef struct DlVersioned:
        uint32_t major, minor
        void* context
        void (*deleter)(DlVersioned*) noexcept nogil
        uint64_t flags
        DlTensor tensor


cdef extern from "ctensor/cuda/points.h" nogil:
    int ct_cuda_deposit(int device, const Transfer* transfer, bint reproducible, int64_t* refused)
    int ct_cuda_interpolate(int device, const Transfer* transfer, int64_t* refused)
