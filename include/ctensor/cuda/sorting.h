// The stable sort behind `reproducible`, `serial` and plans, and the running sum that ranks need.
#pragma once

#include "ctensor/cuda/elements.h"

namespace ct::gpu {

// Sorts by bits first_bit..bits-1 of the keys, read as unsigned. Payload items have 4 or 8 bytes.
void sort_pairs(Integers keys, Integers sorted_keys, const char* payload, char* sorted_payload,
                int payload_bytes, int64_t count, int bits, int first_bit = 0);

inline int bits_for(int64_t largest) {
  int bits = 1;
  while (largest >> bits) ++bits;
  return bits;
}

void enumerate(Integers target, int64_t count);

// offsets[b] becomes the number of keys below b, for each b in 0..bins.
void find_offsets(Integers sorted_keys, int64_t count, int64_t* offsets, int64_t bins);

// Inclusive, and in place.
void running_sum(int64_t* values, int64_t count, Workspace& workspace);

// The first position in low..high at which `before` is false; it is true on a prefix.
template <class Before>
CT_DEVICE int64_t bisect(int64_t low, int64_t high, Before before) {
  while (low < high) {
    const int64_t middle = low + (high - low) / 2;
    if (before(middle)) low = middle + 1;
    else high = middle;
  }
  return low;
}

}  // namespace ct::gpu
