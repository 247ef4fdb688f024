// Devices, streams and the memory pool.
#include "ctensor/cuda/runtime.h"

#include <atomic>
#include <cstdio>
#include <mutex>

static_assert(CUDART_VERSION >= 12050, "ctensor needs CUDA 12.5 or later");

namespace ct::gpu {
namespace {

constexpr int MAX_DEVICES = 128;

struct Device {
  std::atomic<bool> opened;
  DeviceLimits limits;
  size_t total_bytes;
  cudaMemPool_t pool;  // null where the driver has no pools, as on some virtual GPUs
};

Device devices[MAX_DEVICES];
std::mutex opening;
thread_local Device* current = nullptr;

int attribute(cudaDeviceAttr which, int device) {
  int value;
  require(cudaDeviceGetAttribute(&value, which, device));
  return value;
}

void open(Device& state, int device) {
  state.limits = {attribute(cudaDevAttrMultiProcessorCount, device),
                  attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, device),
                  attribute(cudaDevAttrL2CacheSize, device)};
  size_t free_bytes;
  require(cudaMemGetInfo(&free_bytes, &state.total_bytes));
  if (!attribute(cudaDevAttrMemoryPoolsSupported, device)) return;
  // A pool of our own, since the default pool's settings belong to the whole process.
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = device;
  require(cudaMemPoolCreate(&state.pool, &properties));
  uint64_t keep_everything = UINT64_MAX;
  require(cudaMemPoolSetAttribute(state.pool, cudaMemPoolAttrReleaseThreshold, &keep_everything));
}

// The runtime can restore a device only by creating a context on it, so this goes to the driver.
struct Contexts {
  int (*get)(void**);
  int (*set)(void*);
};

template <class Function>
void find_in_driver(const char* name, Function& function) {
  void* address = nullptr;
  require(cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault, nullptr));
  if (!address) throw Failure{CT_CUDA_NO_DRIVER};
  function = reinterpret_cast<Function>(address);
}

const Contexts& contexts() {
  static const Contexts found = [] {
    Contexts functions;
    find_in_driver("cuCtxGetCurrent", functions.get);
    find_in_driver("cuCtxSetCurrent", functions.set);
    return functions;
  }();
  return found;
}

void trim() {
  require(cudaStreamSynchronize(cudaStreamLegacy));
  if (current->pool) require(cudaMemPoolTrimTo(current->pool, 0));
}

// The runtime also remembers a failure, and would blame it on the next launch.
cudaError_t forgotten(cudaError_t status) {
  if (status != cudaSuccess) cudaGetLastError();
  return status;
}

cudaError_t try_to_allocate(void** address, int64_t bytes) {
  if (!current->pool) return forgotten(cudaMalloc(address, bytes));
  return forgotten(cudaMallocFromPoolAsync(address, bytes, current->pool, cudaStreamLegacy));
}

int64_t pool_bytes(cudaMemPoolAttr which) {
  uint64_t bytes = 0;
  if (current->pool) require(cudaMemPoolGetAttribute(current->pool, which, &bytes));
  return int64_t(bytes);
}

}  // namespace

void require(cudaError_t status) {
  if (forgotten(status) != cudaSuccess) throw Failure{status};
}

const DeviceLimits& limits() { return current->limits; }

DeviceScope::DeviceScope(int device) {
  if (device < 0 || device >= MAX_DEVICES) throw Failure{cudaErrorInvalidDevice};
  // The driver's codes for these failures are the runtime's.
  require(cudaError_t(contexts().get(&previous_context)));
  try {
    require(cudaSetDevice(device));
    current = devices + device;
    if (!current->opened) {
      const std::lock_guard<std::mutex> lock(opening);
      if (!current->opened) open(*current, device);
      current->opened = true;
    }
  } catch (...) {
    contexts().set(previous_context);
    throw;
  }
}

DeviceScope::~DeviceScope() { contexts().set(previous_context); }

char* allocate(int64_t bytes) {
  if (uint64_t(bytes) > current->total_bytes) throw Failure{CT_CUDA_OUT_OF_MEMORY};
  void* address = nullptr;
  bytes = bytes ? bytes : 1;  // even an empty storage has an address of its own
  cudaError_t status = try_to_allocate(&address, bytes);
  if (status == cudaErrorMemoryAllocation) {
    trim();
    status = try_to_allocate(&address, bytes);
    if (status != cudaSuccess) trim();  // a failed attempt may have grown the pool
  }
  require(status);
  return static_cast<char*>(address);
}

cudaError_t release(void* address) {
  return forgotten(current->pool ? cudaFreeAsync(address, cudaStreamLegacy) : cudaFree(address));
}

void set_bytes(void* target, int byte, int64_t count) {
  if (count) require(cudaMemsetAsync(target, byte, count, cudaStreamLegacy));
}

// Both copies are done with the host's memory when they return, even if it is pinned.
void upload(void* target, const void* host, int64_t bytes) {
  if (bytes) require(cudaMemcpy(target, host, bytes, cudaMemcpyHostToDevice));
}

void download(void* host, const void* source, int64_t bytes) {
  if (bytes) require(cudaMemcpy(host, source, bytes, cudaMemcpyDeviceToHost));
}

}  // namespace ct::gpu

using namespace ct::gpu;

const char* ct_cuda_describe(int status) {
  return status < 0 ? "internal error" : cudaGetErrorString(cudaError_t(status));
}

bool ct_cuda_is_pretend() {
#if defined(__CUDACC__)
  return false;
#else
  return true;
#endif
}

int ct_cuda_versions(int* runtime, int* driver) {
  *runtime = CUDART_VERSION;
  return forgotten(cudaDriverGetVersion(driver));
}

int ct_cuda_device_count(int* count) { return forgotten(cudaGetDeviceCount(count)); }

// Reading attributes creates no context, so asking whether there is a GPU takes none of its memory.
int ct_cuda_capability(int device, int* capability) {
  int major = 0, minor = 0;
  cudaError_t status = cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
  if (!status) status = cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device);
  *capability = 10 * major + minor;
  return forgotten(status);
}

int ct_cuda_compiled_capability(int position) {
  static constexpr int compiled[] = {__CUDA_ARCH_LIST__, 0};
  return compiled[position] / 10;
}

int ct_cuda_device_name(int device, char* name, int capacity) {
  cudaDeviceProp properties;
  const int status = forgotten(cudaGetDeviceProperties(&properties, device));
  if (!status) snprintf(name, capacity, "%s", properties.name);
  return status;
}

int ct_cuda_device_of(const void* address, int* device) {
  cudaPointerAttributes attributes;
  const int status = forgotten(cudaPointerGetAttributes(&attributes, address));
  if (status) return status;
  const bool on_device =
      attributes.type == cudaMemoryTypeDevice || attributes.type == cudaMemoryTypeManaged;
  *device = on_device ? attributes.device : -1;
  return 0;
}

int ct_cuda_synchronize(int device, bool all_streams) {
  return guarded(device, [&](Workspace&) {
    require(all_streams ? cudaDeviceSynchronize() : cudaStreamSynchronize(cudaStreamLegacy));
  });
}

int ct_cuda_order_streams(int device, uintptr_t awaited, uintptr_t waiter) {
  return guarded(device, [&](Workspace&) {
    cudaEvent_t event;
    require(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    cudaError_t status = cudaEventRecord(event, reinterpret_cast<cudaStream_t>(awaited));
    if (!status) status = cudaStreamWaitEvent(reinterpret_cast<cudaStream_t>(waiter), event, 0);
    require(cudaEventDestroy(event));  // the driver keeps it until the wait is over
    require(status);
  });
}

int ct_cuda_allocate(int device, int64_t bytes, bool zeroed, char** address) {
  return guarded(device, [&](Workspace&) {
    *address = allocate(bytes);
    if (zeroed) set_bytes(*address, 0, bytes);
  });
}

int ct_cuda_release(int device, char* address) {
  return guarded(device, [&](Workspace&) { require(release(address)); });
}

int ct_cuda_trim(int device) {
  return guarded(device, [](Workspace&) { trim(); });
}

int ct_cuda_memory(int device, CtCudaMemory* memory) {
  return guarded(device, [&](Workspace&) {
    size_t free_bytes, total_bytes;
    require(cudaMemGetInfo(&free_bytes, &total_bytes));
    *memory = {pool_bytes(cudaMemPoolAttrUsedMemCurrent),
               pool_bytes(cudaMemPoolAttrReservedMemCurrent), int64_t(free_bytes),
               int64_t(total_bytes)};
  });
}

int ct_cuda_upload(int device, char* target, const char* host, int64_t bytes) {
  return guarded(device, [&](Workspace&) { upload(target, host, bytes); });
}

int ct_cuda_download(int device, char* host, const char* source, int64_t bytes) {
  return guarded(device, [&](Workspace&) { download(host, source, bytes); });
}
