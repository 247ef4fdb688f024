// The radix sort. CUB takes long to compile, so nothing else lives here.
#include <cub/device/device_radix_sort.cuh>

#include "ctensor/cuda/sorting.h"

namespace ct::gpu {
namespace {

template <class Key, class Payload>
void sort_as(const char* keys, char* sorted_keys, const char* payload, char* sorted_payload,
             int64_t count, int bits, int first_bit) {
  size_t bytes = 0;
  const auto sort = [&](void* scratch) {
    require(cub::DeviceRadixSort::SortPairs(
        scratch, bytes, reinterpret_cast<const Key*>(keys), reinterpret_cast<Key*>(sorted_keys),
        reinterpret_cast<const Payload*>(payload), reinterpret_cast<Payload*>(sorted_payload),
        count, first_bit, bits, cudaStreamLegacy));
  };
  sort(nullptr);  // only asks for the size
  Workspace workspace;
  sort(workspace.take(bytes));
}

}  // namespace

void sort_pairs(Integers keys, Integers sorted_keys, const char* payload, char* sorted_payload,
                int payload_bytes, int64_t count, int bits, int first_bit) {
  const auto sort = keys.wide
      ? (payload_bytes == 8 ? sort_as<uint64_t, uint64_t> : sort_as<uint64_t, uint32_t>)
      : (payload_bytes == 8 ? sort_as<uint32_t, uint64_t> : sort_as<uint32_t, uint32_t>);
  if (count) sort(keys.data, sorted_keys.data, payload, sorted_payload, count, bits, first_bit);
}

}  // namespace ct::gpu
