// CUB's stable sort of pairs, for the pretend devices.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <numeric>
#include <vector>

namespace cub {

struct DeviceRadixSort {
  template <class Key, class Value>
  static cudaError_t SortPairs(void* scratch, size_t& bytes, const Key* keys, Key* sorted_keys,
                               const Value* values, Value* sorted_values, int64_t count,
                               int first_bit, int end_bit, cudaStream_t) {
    if (!scratch) return bytes = count * (sizeof(Key) + sizeof(Value)), cudaSuccess;
    const PretendAccess access;
    const auto digits = [&](int64_t at) {
      return uint64_t(keys[at]) << (64 - end_bit) >> (64 - end_bit + first_bit);
    };
    std::vector<int64_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](int64_t a, int64_t b) { return digits(a) < digits(b); });
    for (int64_t at = 0; at < count; ++at) {
      sorted_keys[at] = keys[order[at]];
      sorted_values[at] = values[order[at]];
    }
    return cudaSuccess;
  }
};

}  // namespace cub
