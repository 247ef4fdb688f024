#include <cuda_runtime.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

namespace {

constexpr int DEVICES = 2;
constexpr size_t CAPACITY = size_t{6} << 30;
constexpr size_t PAGE = 1 << 16;
constexpr size_t FENCE = 256;          // bytes after each allocation that must stay as they were
constexpr size_t POISONED = 1 << 22;   // leading bytes of each allocation that start as garbage
constexpr char POISON = char(0xa5);

std::recursive_mutex one_at_a_time;
thread_local intptr_t current_device = 0;

[[noreturn]] void crash(const char* reason) {
  fprintf(stderr, "pretend GPU: %s\n", reason);
  abort();
}

// Tests choose the driver and the GPUs through the environment.
int setting(const char* name, int otherwise) {
  const char* text = getenv(name);
  return text ? atoi(text) : otherwise;
}

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

}  // namespace

struct PretendMemory {
  char* base = static_cast<char*>(
      mmap(nullptr, CAPACITY, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  std::map<size_t, size_t> blocks;  // offset -> bytes
  size_t used = 0, reserved = 0;
  // A protection key opens the memory to one thread at no cost, where the processor has them.
  int key = pkey_alloc(0, PKEY_DISABLE_ACCESS);

  PretendMemory() {
    if (key >= 0) pkey_mprotect(base, CAPACITY, PROT_READ | PROT_WRITE, key);
  }

  void set_access(size_t bytes, bool allowed) const {
    if (key >= 0) pkey_set(key, allowed ? 0 : PKEY_DISABLE_ACCESS);
    else mprotect(base, bytes, allowed ? PROT_READ | PROT_WRITE : PROT_NONE);
  }

  // The bytes from `base` to the end of the last block, in whole pages.
  size_t extent() const {
    const auto last = blocks.rbegin();
    return blocks.empty() ? 0 : round_up(last->first + last->second + FENCE, PAGE);
  }

  bool holds(const void* address) const { return address >= base && address < base + CAPACITY; }

  void require_allocated(const void* address, size_t bytes) const {
    const size_t offset = static_cast<const char*>(address) - base;
    auto block = blocks.upper_bound(offset);
    if (!holds(address) || block == blocks.begin()) crash("not memory of the current device");
    --block;
    if (offset + bytes > block->first + block->second) crash("a copy overruns its allocation");
  }
};

namespace {

PretendMemory& memory_of(intptr_t device) {
  static PretendMemory* memories = new PretendMemory[DEVICES];  // outlives every tensor
  return memories[device];
}

PretendMemory& memory() { return memory_of(current_device); }

int get_context(void** context) { return *context = reinterpret_cast<void*>(current_device), 0; }
int set_context(void* context) { return current_device = reinterpret_cast<intptr_t>(context), 0; }

}  // namespace

PretendAccess::PretendAccess() {
  one_at_a_time.lock();
  opened = memory().extent();
  memory().set_access(opened, true);
}

PretendAccess::~PretendAccess() {
  memory().set_access(opened, false);
  one_at_a_time.unlock();
}

const char* cudaGetErrorString(cudaError_t status) {
  return status == cudaErrorMemoryAllocation ? "out of memory" : "invalid device ordinal";
}

cudaError_t cudaDriverGetVersion(int* version) {
  return *version = setting("PRETEND_DRIVER", CUDART_VERSION), cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  int driver;
  cudaDriverGetVersion(&driver);
  if (driver / 1000 < CUDART_VERSION / 1000) return cudaErrorInsufficientDriver;
  return *count = DEVICES, cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device >= DEVICES) return cudaErrorInvalidDevice;
  return current_device = device, cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int device) {
  const int capability = setting(device ? "PRETEND_GPU_1" : "PRETEND_GPU_0", 90);
  if (which == cudaDevAttrComputeCapabilityMajor) return *value = capability / 10, cudaSuccess;
  if (which == cudaDevAttrComputeCapabilityMinor) return *value = capability % 10, cudaSuccess;
  // Small, so that small tests reach every method.
  const bool is_size =
      which == cudaDevAttrMaxSharedMemoryPerBlockOptin || which == cudaDevAttrL2CacheSize;
  *value = is_size ? 1 << 12 : 1;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  return strcpy(properties->name, "pretend device on the host"), cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, int, int, void*) {
  *function = strcmp(name, "cuCtxGetCurrent") ? reinterpret_cast<void*>(set_context)
                                              : reinterpret_cast<void*>(get_context);
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  *attributes = {cudaMemoryTypeUnregistered, -1};
  for (int device = 0; device < DEVICES; ++device) {
    if (memory_of(device).holds(address)) *attributes = {cudaMemoryTypeDevice, device};
  }
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
  *free_bytes = CAPACITY - memory().reserved;
  *total_bytes = CAPACITY;
  return cudaSuccess;
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  return *pool = &memory_of(properties->location.id), cudaSuccess;
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, cudaMemPoolAttr which, void* value) {
  *static_cast<uint64_t*>(value) =
      which == cudaMemPoolAttrUsedMemCurrent ? pool->used : pool->reserved;
  return cudaSuccess;
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t) {
  const std::lock_guard lock(one_at_a_time);
  const size_t needed = pool->extent();
  madvise(pool->base + needed, pool->reserved - needed, MADV_DONTNEED);
  pool->reserved = needed;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** address, size_t bytes) {
  const std::lock_guard lock(one_at_a_time);
  PretendMemory& pool = memory();
  size_t offset = 0;
  for (const auto [start, length] : pool.blocks) {
    if (offset + bytes + FENCE <= start) break;
    offset = round_up(start + length + FENCE, 256);
  }
  if (offset + bytes + FENCE > CAPACITY) return cudaErrorMemoryAllocation;
  pool.blocks[offset] = bytes;
  pool.used += bytes;
  pool.reserved = std::max(pool.reserved, pool.extent());
  const PretendAccess access;
  memset(pool.base + offset, POISON, std::min(bytes, POISONED));
  memset(pool.base + offset + bytes, POISON, FENCE);
  return *address = pool.base + offset, cudaSuccess;
}

cudaError_t cudaFree(void* address) {
  const PretendAccess access;
  PretendMemory& pool = memory();
  char* start = static_cast<char*>(address);
  const auto block = pool.blocks.find(start - pool.base);
  if (block == pool.blocks.end()) crash("freed what the current device did not allocate");
  const size_t bytes = block->second;
  if (std::count(start + bytes, start + bytes + FENCE, POISON) != FENCE) {
    crash("a kernel wrote past the end of an allocation");
  }
  memset(start, POISON, std::min(bytes, POISONED));
  if (bytes > POISONED) {
    madvise(pool.base + round_up(block->first, PAGE), (bytes / PAGE - 1) * PAGE, MADV_DONTNEED);
  }
  pool.used -= bytes;
  pool.blocks.erase(block);
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* target, const void* source, size_t bytes, cudaMemcpyKind kind) {
  const PretendAccess access;
  memory().require_allocated(kind == cudaMemcpyHostToDevice ? target : source, bytes);
  return memcpy(target, source, bytes), cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* target, int byte, size_t count, cudaStream_t) {
  const PretendAccess access;
  memory().require_allocated(target, count);
  return memset(target, byte, count), cudaSuccess;
}
