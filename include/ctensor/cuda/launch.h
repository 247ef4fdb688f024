// The only two ways to start a kernel, and the only device intrinsics that kernels use.
//
//   launch(count, body)                        body(item) for each item, in any order
//   launch_blocks(count, shared_bytes, body)   body(block) for each Block
//
// The tests supply a second implementation of this file's lower half, which runs on the host.
#pragma once

#include <algorithm>

#include "ctensor/cuda/runtime.h"

namespace ct::gpu {

constexpr int THREADS = 256;         // in each block of `launch`
constexpr int BLOCK_THREADS = 1024;  // in each block of `launch_blocks`

// Sixteen bytes of a row, moved and added as one.
template <class T>
struct alignas(16) Pack {
  static constexpr int lanes = 16 / sizeof(T);
  T lane[lanes];
};

constexpr int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }

}  // namespace ct::gpu

#if !defined(__CUDACC__)
#include <pretend_launch.h>
#else

#define CT_DEVICE __device__ __forceinline__
#define CT_DEVICE_CALL static __device__ __noinline__
#define CT_LAMBDA [=] __device__
#define CT_UNROLL _Pragma("unroll")
#define CT_NO_UNROLL _Pragma("unroll 1")

namespace ct::gpu {

struct Block {
  int64_t index, count;
  char* shared;

  // Runs `step(thread)` on every thread, and waits for them all.
  template <class Step>
  CT_DEVICE void each_thread(Step step) const {
    step(int(threadIdx.x));
    __syncthreads();
  }
};

template <class Body>
__global__ void __launch_bounds__(THREADS)
    item_kernel(int64_t count, const __grid_constant__ Body body) {
  const int64_t step = int64_t(gridDim.x) * THREADS;
  CT_NO_UNROLL
  for (int64_t item = int64_t(blockIdx.x) * THREADS + threadIdx.x; item < count; item += step) {
    body(item);
  }
}

template <class Body>
__global__ void __launch_bounds__(BLOCK_THREADS) block_kernel(const __grid_constant__ Body body) {
  extern __shared__ __align__(16) char shared[];
  body(Block{blockIdx.x, gridDim.x, shared});
}

template <class Body>
void launch(int64_t count, const Body& body) {
  static_assert(sizeof(Body) < 4000, "kernel parameters are limited to 4 KiB");
  if (count <= 0) return;
  const int64_t blocks =
      std::min<int64_t>(divide_up(count, THREADS), limits().multiprocessors * 256);
  item_kernel<<<unsigned(blocks), THREADS>>>(count, body);
  require(cudaGetLastError());
}

template <class Body>
void launch_blocks(int count, int shared_bytes, const Body& body) {
  // Always the device's limit, so that concurrent callers cannot lower it for each other.
  require(cudaFuncSetAttribute(block_kernel<Body>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               limits().shared_bytes));
  block_kernel<<<count, BLOCK_THREADS, shared_bytes>>>(body);
  require(cudaGetLastError());
}

CT_DEVICE uint64_t multiply_high(uint64_t a, uint64_t b) { return __umul64hi(a, b); }

CT_DEVICE int count_ones(uint32_t bits) { return __popc(bits); }

template <class T>
CT_DEVICE void atomic_add(T* cell, T value) {
  if constexpr (std::is_integral_v<T> && sizeof(T) == 8) {
    atomicAdd(reinterpret_cast<unsigned long long*>(cell), static_cast<unsigned long long>(value));
  } else {
    atomicAdd(cell, value);
  }
}

// The cell must be in global memory.
template <class T>
CT_DEVICE void atomic_add(Pack<T>* cell, Pack<T> value) {
#if __CUDA_ARCH__ >= 900
  if constexpr (std::is_same_v<T, float>) {
    const float* lane = value.lane;
    atomicAdd(reinterpret_cast<float4*>(cell), make_float4(lane[0], lane[1], lane[2], lane[3]));
  } else
#endif
  {
    CT_UNROLL
    for (int k = 0; k < Pack<T>::lanes; ++k) atomicAdd(cell->lane + k, value.lane[k]);
  }
}

// Returns what the cell held.
CT_DEVICE uint32_t compare_and_swap(uint32_t* cell, uint32_t expected, uint32_t value) {
  return atomicCAS(cell, expected, value);
}

CT_DEVICE uint64_t compare_and_swap(uint64_t* cell, uint64_t expected, uint64_t value) {
  return atomicCAS(reinterpret_cast<unsigned long long*>(cell), expected, value);
}

}  // namespace ct::gpu
#endif
