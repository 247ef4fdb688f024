// Running sums, and the positions of true elements.
//
// Each thread sums one chunk, the chunk totals get their own running sum, and each thread then
// finishes its chunk. The chunks are fixed, so floats give the same bits on every run.
#include "ctensor/cuda/sorting.h"

namespace ct::gpu {
namespace {

constexpr int64_t CHUNK = 32;

template <class T>
struct Scan {
  T* values;  // (outer, length, inner)
  T* totals;  // (outer, chunks, inner)
  int64_t length;
  Divisor chunks, inner;
  bool finishing;

  CT_DEVICE void operator()(int64_t item) const {
    const int64_t line = inner.divide(item), column = item - line * inner.value;
    const int64_t outer = chunks.divide(line), chunk = line - outer * chunks.value;
    T* first = values + (outer * length + chunk * CHUNK) * inner.value + column;
    const int64_t count = length - chunk * CHUNK;
    T held[CHUNK];
    CT_EACH(u, CHUNK) held[u] = u < count ? first[u * inner.value] : T{};
    if (finishing && chunk) held[0] = add(totals[item - inner.value], held[0]);
    CT_EACH(u, CHUNK - 1) held[u + 1] = add(held[u], held[u + 1]);
    if (finishing) {
      CT_EACH(u, CHUNK) if (u < count) first[u * inner.value] = held[u];
    } else {
      totals[item] = held[CHUNK - 1];
    }
  }
};

template <class T>
void scan(T* values, int64_t outer, int64_t length, int64_t inner, Workspace& workspace) {
  const int64_t chunks = divide_up(length, CHUNK), items = outer * chunks * inner;
  Scan<T> body{values, nullptr, length, Divisor::of(chunks), Divisor::of(inner), false};
  if (chunks > 1) {
    body.totals = workspace.take<T>(items);
    launch(items, body);
    scan(body.totals, outer, chunks, inner, workspace);
  }
  body.finishing = true;
  launch(items, body);
}

int64_t find_true(const char* mask, int64_t length, char** result, Workspace& workspace) {
  const int64_t chunks = divide_up(length, CHUNK);
  int64_t* ends = workspace.take<int64_t>(chunks);
  uint32_t* bits = workspace.take<uint32_t>(chunks);
  // The mask is read once, so one that changes meanwhile cannot overrun the result.
  launch(chunks, CT_LAMBDA(int64_t chunk) {
    uint32_t found = 0, count = 0;
    CT_EACH(u, CHUNK) {
      const uint32_t is_true = chunk * CHUNK + u < length && mask[chunk * CHUNK + u];
      found |= is_true << u;
      count += is_true;
    }
    bits[chunk] = found;
    ends[chunk] = count;
  });
  running_sum(ends, chunks, workspace);
  int64_t total;
  download(&total, ends + chunks - 1, sizeof total);
  *result = allocate(total * sizeof(int64_t));
  int64_t* positions = reinterpret_cast<int64_t*>(*result);
  launch(length, CT_LAMBDA(int64_t at) {
    const uint32_t from_here = bits[at / CHUNK] >> at % CHUNK;
    if (from_here & 1) positions[ends[at / CHUNK] - count_ones(from_here)] = at;
  });
  return total;
}

}  // namespace

void running_sum(int64_t* values, int64_t count, Workspace& workspace) {
  scan(values, 1, count, 1, workspace);
}

}  // namespace ct::gpu

using namespace ct;
using namespace ct::gpu;

int ct_cuda_accumulate(int device, const View* values) {
  return guarded(device, [&](Workspace& workspace) {
    const auto run = [&](auto* data) {
      scan(data, values->shape[0], values->shape[1], values->shape[2], workspace);
    };
    if (values->dtype == FLOAT32) run(reinterpret_cast<float*>(values->data));
    else if (values->dtype == FLOAT64) run(reinterpret_cast<double*>(values->data));
    else run(reinterpret_cast<int64_t*>(values->data));
  });
}

int ct_cuda_find_true(int device, const View* mask, char** positions, int64_t* count) {
  return guarded(device, [&](Workspace& workspace) {
    *count = find_true(mask->data, mask->shape[0], positions, workspace);
  });
}
