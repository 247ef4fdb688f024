// Devices, scratch memory and failures, as the host side of each kernel sees them.
#pragma once

#include <cuda_runtime.h>

#include <new>
#include <vector>

#include "ctensor/cuda/abi.h"

namespace ct::gpu {

struct Failure {
  int status;
};

// Throws a Failure unless `status` is success.
void require(cudaError_t status);

struct DeviceLimits {
  int multiprocessors;
  int shared_bytes;  // the most that one block may ask for
  int cache_bytes;   // L2
};

// Of the current device.
const DeviceLimits& limits();

// Makes a device current, and afterwards gives the thread back the context that it had: other
// libraries in the process keep their current device there.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;

 private:
  void* previous_context;
};

char* allocate(int64_t bytes);
cudaError_t release(void* address);
void set_bytes(void* target, int byte, int64_t count);
void upload(void* target, const void* host, int64_t bytes);
void download(void* host, const void* source, int64_t bytes);

// Scratch memory. It returns to the pool in stream order, so queued kernels may still be using it.
class Workspace {
 public:
  Workspace() = default;
  Workspace(const Workspace&) = delete;
  ~Workspace() {
    for (void* block : blocks) release(block);
  }

  template <class T = char>
  T* take(int64_t count, int64_t item_bytes = sizeof(T)) {
    if (count > INT64_MAX / item_bytes) throw Failure{CT_CUDA_OUT_OF_MEMORY};
    blocks.reserve(blocks.size() + 1);
    blocks.push_back(allocate(count * item_bytes));
    return static_cast<T*>(blocks.back());
  }

 private:
  std::vector<void*> blocks;
};

// Runs `body(workspace)` on `device` and turns its failure into a status.
template <class Body>
int guarded(int device, Body body) noexcept {
  try {
    DeviceScope scope(device);
    Workspace workspace;
    body(workspace);
    return 0;
  } catch (const Failure& failure) {
    return failure.status;
  } catch (const std::bad_alloc&) {
    return CT_CUDA_OUT_OF_MEMORY;
  } catch (...) {
    return CT_CUDA_INTERNAL_ERROR;
  }
}

}  // namespace ct::gpu
