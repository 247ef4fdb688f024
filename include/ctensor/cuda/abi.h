// The C ABI of the GPU path. No exception crosses it: each function returns a status, which is 0,
// one of the constants below, or a cudaError_t.
//
// All work is queued on the device's legacy default stream. A function waits for that stream only
// when it has something to tell the host, such as whether the indices were valid.
#pragma once

#include "ctensor/access.h"

enum : int {
  CT_CUDA_BAD_INDEX = -1,
  CT_CUDA_INTERNAL_ERROR = -2,
  CT_CUDA_OUT_OF_MEMORY = 2,
  CT_CUDA_NOT_INITIALIZED = 3,
  CT_CUDA_STUB_DRIVER = 34,
  CT_CUDA_NO_DRIVER = 35,
  CT_CUDA_NO_DEVICE = 100,
  CT_CUDA_NO_KERNEL_IMAGE = 209,
};

// An input of an element-wise operation: a view with the result's shape, or else one number.
struct CtCudaInput {
  const ct::View* view;
  int dtype;
  alignas(8) char number[16];
};

struct CtCudaOperation {
  const char* name;   // NumPy's
  const char* kinds;  // the dtype kinds that it can compute in
};

struct CtCudaMemory {
  int64_t allocated, reserved;  // by this library's pool
  int64_t free, total;          // on the whole device
};

extern "C" {

const char* ct_cuda_describe(int status);
bool ct_cuda_is_pretend();
int ct_cuda_versions(int* runtime, int* driver);
int ct_cuda_device_count(int* count);
// Compute capabilities, such as 90: a device's, and those that were compiled for, ending with 0.
int ct_cuda_capability(int device, int* capability);
int ct_cuda_compiled_capability(int position);
int ct_cuda_device_name(int device, char* name, int capacity);
int ct_cuda_device_of(const void* address, int* device);  // -1 unless it is device memory

int ct_cuda_synchronize(int device, bool all_streams);
// Makes later work on `waiter` wait for the work now queued on `awaited`. Both are cudaStream_t.
int ct_cuda_order_streams(int device, uintptr_t awaited, uintptr_t waiter);

int ct_cuda_allocate(int device, int64_t bytes, bool zeroed, char** address);
int ct_cuda_release(int device, char* address);
int ct_cuda_trim(int device);
int ct_cuda_memory(int device, CtCudaMemory* memory);
int ct_cuda_upload(int device, char* target, const char* host, int64_t bytes);
int ct_cuda_download(int device, char* host, const char* source, int64_t bytes);

// These are the Backend methods of the same names.
int ct_cuda_copy(int device, const ct::View* target, const ct::View* source);
int ct_cuda_check(int device, const ct::Access* access);
int ct_cuda_locate(int device, const ct::Access* access);
int ct_cuda_gather(int device, const ct::Access* access);
int ct_cuda_scatter(int device, const ct::Access* access, const ct::Scatter* work);
int ct_cuda_reset(int device, int reducer, char* states, int64_t count, const char* values);
int ct_cuda_merge(int device, int reducer, char* states, int64_t count, const char* later);
int ct_cuda_finalize(int device, const ct::Finalize* work, int* refused);
int ct_cuda_group(int device, const ct::View* labels, const ct::View* offsets,
                  const ct::View* order);
int ct_cuda_rank_keys(int device, const ct::View* keys, const ct::View* labels, int64_t* count);
int ct_cuda_dot_rows(int device, const ct::View* a, const ct::View* i, const ct::View* b,
                     const ct::View* j, const ct::View* result);
int ct_cuda_normalize(int device, const ct::View* labels, const ct::View* values,
                      const ct::View* peaks, const ct::View* totals, const ct::View* result);

// Folds the first axis of `source` into new, dense states, one for each place on the rest.
int ct_cuda_reduce(int device, const ct::View* source, int reducer, char* states);

// The operations that `ct_cuda_map` knows, by number; the list ends with a null name.
const CtCudaOperation* ct_cuda_operations();
// target = operation(inputs), with the inputs converted to `dtype` and the result from it.
int ct_cuda_map(int device, int operation, int dtype, const ct::View* target,
                const CtCudaInput* inputs, int input_count);

// The views from here on are dense and not empty.
// Running sums, in place, along the middle axis of three. INT64, UINT64, FLOAT32 or FLOAT64.
int ct_cuda_accumulate(int device, const ct::View* values);
// The positions of the true elements of a vector, as a new allocation of INT64.
int ct_cuda_find_true(int device, const ct::View* mask, char** positions, int64_t* count);
// 0, 1, 2, ... into a vector of INT32 or INT64.
int ct_cuda_enumerate(int device, const ct::View* target);
// np.searchsorted into INT64. Both inputs are vectors of INT64, or of UINT64, or of FLOAT64.
int ct_cuda_search(int device, const ct::View* sorted, const ct::View* sought, bool right,
                   const ct::View* target);
}
