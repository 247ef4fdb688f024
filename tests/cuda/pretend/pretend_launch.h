// launch.h's kernels and intrinsics on the host: one work item at a time, in a shuffled order.
#pragma once

#include <cstdlib>
#include <numeric>

#define CT_DEVICE inline
#define CT_DEVICE_CALL static
#define CT_LAMBDA [=]
#define CT_UNROLL
#define CT_NO_UNROLL

namespace ct::gpu {

// The order differs from one call to the next, so a result that depends on it will not repeat.
template <class Step>
void shuffled(int64_t count, const Step& step) {
  if (count <= 0) return;
  int64_t stride = std::rand() % count + 1, item = std::rand() % count;
  while (std::gcd(stride, count) != 1) ++stride;
  for (int64_t done = 0; done < count; ++done, item = (item + stride) % count) step(item);
}

struct Block {
  int64_t index, count;
  char* shared;

  template <class Step>
  void each_thread(Step step) const {
    shuffled(BLOCK_THREADS, [&](int64_t thread) { step(int(thread)); });
  }
};

template <class Body>
void launch(int64_t count, const Body& body) {
  const PretendAccess access;
  shuffled(count, body);
}

template <class Body>
void launch_blocks(int count, int shared_bytes, const Body& body) {
  const PretendAccess access;
  shuffled(count, [&](int64_t index) {
    std::vector<char> shared(shared_bytes, char(0xa5));
    body(Block{index, count, shared.data()});
  });
}

inline uint64_t multiply_high(uint64_t a, uint64_t b) {
  return uint64_t(static_cast<unsigned __int128>(a) * b >> 64);
}

inline int count_ones(uint32_t bits) { return __builtin_popcount(bits); }

template <class T>
void atomic_add(T* cell, T value) {
  *cell += value;
}

template <class T>
void atomic_add(Pack<T>* cell, Pack<T> value) {
  for (int k = 0; k < Pack<T>::lanes; ++k) cell->lane[k] += value.lane[k];
}

template <class T>
T compare_and_swap(T* cell, T expected, T value) {
  return __sync_val_compare_and_swap(cell, expected, value);
}

}  // namespace ct::gpu
