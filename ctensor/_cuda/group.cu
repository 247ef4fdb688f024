// Grouping updates by label, ranking keys, and searching sorted vectors.
#include "ctensor/cuda/sorting.h"

namespace ct::gpu {

void enumerate(Integers target, int64_t count) {
  launch(count, CT_LAMBDA(int64_t at) { target.store(at, at); });
}

void find_offsets(Integers sorted_keys, int64_t count, int64_t* offsets, int64_t bins) {
  // With short segments, noting where the key changes is cheaper than a search for each bin.
  // Only a bin deep inside a run of empty ones is then left to search for.
  const bool marked = bins > count / 32;
  if (marked) {
    set_bytes(offsets, 0xff, (bins + 1) * sizeof(int64_t));
    launch(count, CT_LAMBDA(int64_t at) {
      const int64_t key = sorted_keys[at], previous = at ? sorted_keys[at - 1] : -1;
      CT_NO_UNROLL
      for (int64_t bin = key; bin > previous && bin > key - 16; --bin) offsets[bin] = at;
    });
  }
  launch(bins + 1, CT_LAMBDA(int64_t bin) {
    if (marked && offsets[bin] >= 0) return;
    offsets[bin] = bisect(0, count, [&](int64_t at) { return sorted_keys[at] < bin; });
  });
}

namespace {

void group(Integers labels, int64_t count, int64_t* offsets, int64_t bins, Integers order,
           Workspace& workspace) {
  const Integers keys = Integers::take(count, bins, workspace);
  const Integers sorted_keys = Integers::take(count, bins, workspace);
  const Integers updates{workspace.take(count, order.item_bytes()), order.wide};
  launch(count, CT_LAMBDA(int64_t at) {
    const int64_t label = labels[at];
    keys.store(at, uint64_t(label) < uint64_t(bins) ? label : bins);
    updates.store(at, at);
  });
  sort_pairs(keys, sorted_keys, updates.data, order.data, order.item_bytes(), count,
             bits_for(bins));
  find_offsets(sorted_keys, count, offsets, bins);
}

int64_t rank_keys(const int64_t* keys, int64_t count, int64_t width, Integers labels,
                  Workspace& workspace) {
  Integers order = Integers::take(count, count, workspace);
  Integers next_order = Integers::take(count, count, workspace);
  const Integers digits{workspace.take(count, 8), true}, sorted{workspace.take(count, 8), true};
  enumerate(order, count);
  for (int64_t column = width - 1; column >= 0; --column) {
    // Flipping the sign bit makes the unsigned order the signed one.
    launch(count, CT_LAMBDA(int64_t at) {
      digits.store(at, keys[order[at] * width + column] ^ INT64_MIN);
    });
    sort_pairs(digits, sorted, order.data, next_order.data, order.item_bytes(), count, 64);
    std::swap(order, next_order);
  }
  int64_t* ranks = reinterpret_cast<int64_t*>(digits.data);
  launch(count, CT_LAMBDA(int64_t at) {
    const int64_t *row = keys + order[at] * width, *above = keys + order[at ? at - 1 : 0] * width;
    bool differs = false;
    for (int64_t column = 0; column < width; ++column) differs |= row[column] != above[column];
    ranks[at] = differs;
  });
  running_sum(ranks, count, workspace);
  launch(count, CT_LAMBDA(int64_t at) { labels.store(order[at], ranks[at]); });
  int64_t last;
  download(&last, ranks + count - 1, sizeof last);
  return last + 1;
}

// NumPy's sorting order, in which NaN comes last.
template <class T>
CT_DEVICE bool sorts_before(T a, T b) {
  return a < b || (is_nan(b) && !is_nan(a));
}

template <class T>
void search(const View& sorted_view, const View& sought_view, bool right, int64_t* target) {
  const T* sorted = reinterpret_cast<const T*>(sorted_view.data);
  const T* sought = reinterpret_cast<const T*>(sought_view.data);
  const int64_t length = sorted_view.shape[0];
  launch(sought_view.shape[0], CT_LAMBDA(int64_t item) {
    const T value = sought[item];
    target[item] = bisect(0, length, [&](int64_t at) {
      return right ? !sorts_before(value, sorted[at]) : sorts_before(sorted[at], value);
    });
  });
}

}  // namespace
}  // namespace ct::gpu

using namespace ct;
using namespace ct::gpu;

int ct_cuda_group(int device, const View* labels, const View* offsets, const View* order) {
  return guarded(device, [&](Workspace& workspace) {
    group(Integers::of(labels->data, labels->dtype), labels->shape[0],
          reinterpret_cast<int64_t*>(offsets->data), offsets->shape[0] - 1,
          Integers::of(order->data, order->dtype), workspace);
  });
}

int ct_cuda_rank_keys(int device, const View* keys, const View* labels, int64_t* count) {
  return guarded(device, [&](Workspace& workspace) {
    *count = rank_keys(reinterpret_cast<const int64_t*>(keys->data), keys->shape[0], keys->shape[1],
                       Integers::of(labels->data, labels->dtype), workspace);
  });
}

int ct_cuda_enumerate(int device, const View* target) {
  return guarded(device, [&](Workspace&) {
    enumerate(Integers::of(target->data, target->dtype), target->shape[0]);
  });
}

int ct_cuda_search(int device, const View* sorted, const View* sought, bool right,
                   const View* target) {
  return guarded(device, [&](Workspace&) {
    int64_t* places = reinterpret_cast<int64_t*>(target->data);
    if (sorted->dtype == INT64) search<int64_t>(*sorted, *sought, right, places);
    else if (sorted->dtype == UINT64) search<uint64_t>(*sorted, *sought, right, places);
    else search<double>(*sorted, *sought, right, places);
  });
}
