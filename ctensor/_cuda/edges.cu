// take_dot, and the element-wise steps of group_softmax.
#include <cmath>

#include "ctensor/cuda/locate.h"

namespace ct::gpu {
namespace {

// Up to this many bytes of partial sums for each dot product fit in any device's shared memory.
constexpr int PARTIAL_BYTES = 32;
constexpr int BLOCKS_PER_MULTIPROCESSOR = 16;

// The rows that one index names.
template <class T>
struct Rows {
  const T* table;
  int64_t count, row_stride, head_stride;
  Integers index;
  bool is_unsigned;

  static Rows of(const View& table, const View& index) {
    return {reinterpret_cast<const T*>(table.data), table.shape[0], table.strides[0],
            table.strides[1], {index.data, index.dtype != INT32}, index.dtype == UINT64};
  }

  // Null for a bad index.
  CT_DEVICE const T* find(int64_t edge, int64_t head) const {
    int64_t row = index[edge];
    if (row < 0 && !is_unsigned) row += count;
    return uint64_t(row) < uint64_t(count) ? table + row * row_stride + head * head_stride : nullptr;
  }

  bool holds_packs() const {
    return is_aligned(table, 16) && row_stride % Pack<T>::lanes == 0 &&
           head_stride % Pack<T>::lanes == 0;
  }
};

// A block takes BLOCK_THREADS products at a time. Each is shared by a team of neighbouring threads,
// so that their loads coalesce; one thread then adds the team's sums in order.
template <class T>
struct Dots {
  static constexpr int N = Pack<T>::lanes;
  static constexpr int64_t STRETCH = 64;  // packs that are summed apart, to keep rounding small

  Rows<T> left, right;
  int64_t count, width;
  Divisor heads;
  int team_bits;
  bool packed;  // changes how elements are loaded, but not the order of the sum
  T* result;
  Findings* findings;

  CT_DEVICE Pack<T> load(const T* row, int64_t column) const {
    if (packed && column + N <= width) return *reinterpret_cast<const Pack<T>*>(row + column);
    Pack<T> pack;
    CT_EACH(u, N) pack.lane[u] = column + u < width ? row[column + u] : T{};
    return pack;
  }

  CT_DEVICE T share_of(int64_t item, int member) const {
    const int64_t edge = heads.divide(item), head = item - edge * heads.value;
    const T *a = left.find(edge, head), *b = right.find(edge, head);
    T total{};
    if (!a || !b) {
      report(findings->bad_index);
      return total;
    }
    const int64_t step = N << team_bits;
    CT_NO_UNROLL
    for (int64_t column = member * N; column < width;) {
      const int64_t end = column + STRETCH * step < width ? column + STRETCH * step : width;
      T sum{};
      CT_NO_UNROLL
      for (; column < end; column += 2 * step) {
        const Pack<T> x[] = {load(a, column), load(a, column + step)};
        const Pack<T> y[] = {load(b, column), load(b, column + step)};
        CT_EACH(p, 2) CT_EACH(u, N) sum = add(sum, multiply(x[p].lane[u], y[p].lane[u]));
      }
      total = add(total, sum);
    }
    return total;
  }

  CT_DEVICE void operator()(const Block& block) const {
    T* const shares = reinterpret_cast<T*>(block.shared);
    const int team = 1 << team_bits;
    for (int64_t first = block.index * BLOCK_THREADS; first < count;
         first += block.count * BLOCK_THREADS) {
      block.each_thread([&](int thread) {
        CT_NO_UNROLL
        for (int slot = thread; slot < team * BLOCK_THREADS; slot += BLOCK_THREADS) {
          const int64_t item = first + (slot >> team_bits);
          if (item < count) shares[slot] = share_of(item, slot & (team - 1));
        }
      });
      block.each_thread([&](int thread) {
        if (first + thread >= count) return;
        T total{};
        for (int member = 0; member < team; ++member) {
          total = add(total, shares[thread * team + member]);
        }
        result[first + thread] = total;
      });
    }
  }
};

template <class T>
void dot_rows(const View& a, const View& i, const View& b, const View& j, const View& result,
              Workspace& workspace) {
  const int64_t count = result.shape[0] * result.shape[1], width = a.shape[2];
  const auto left = Rows<T>::of(a, i), right = Rows<T>::of(b, j);
  int team_bits = 0;  // each member gets at least two packs
  while ((sizeof(T) << team_bits) < PARTIAL_BYTES && (4 * Pack<T>::lanes << team_bits) <= width) {
    ++team_bits;
  }
  Findings* findings = Findings::take(workspace);
  const int64_t blocks = std::min<int64_t>(divide_up(count, BLOCK_THREADS),
                                           limits().multiprocessors * BLOCKS_PER_MULTIPROCESSOR);
  launch_blocks(int(blocks), int(BLOCK_THREADS * sizeof(T)) << team_bits,
                Dots<T>{left, right, count, width, Divisor::of(result.shape[1]), team_bits,
                        left.holds_packs() && right.holds_packs(),
                        reinterpret_cast<T*>(result.data), findings});
  collect(findings);
}

template <class T>
struct Normalize {
  Integers labels;
  const T *values, *peaks;
  const double* totals;
  T* result;
  int64_t count, bins;
  Divisor edges, inner;

  CT_DEVICE void operator()(int64_t thread) const {
    const Batch<> batch(thread, count);
    int64_t lines[BATCH], columns[BATCH], slices[BATCH], members[BATCH], found[BATCH];
    inner.split(batch.items, lines, columns);
    edges.split(lines, slices, members);
    labels.load(members, found);
    T held[BATCH];
    // The result may be the values, so an item that is not this thread's own must not be read.
    CT_EACH(u, BATCH) held[u] = batch.live[u] ? values[batch.items[u]] : T{};
    CT_EACH(u, BATCH) {
      const int64_t cell = (slices[u] * bins + found[u]) * inner.value + columns[u];
      if (found[u] < 0) held[u] = peaks && totals ? T(-infinity()) : T{};
      else if (!totals) held[u] = exp(held[u] - peaks[cell]);
      else if (!peaks) held[u] = T(held[u] / totals[cell]);
      else held[u] = held[u] - peaks[cell] - T(totals[cell]);
    }
    CT_EACH(u, BATCH) if (batch.live[u]) result[batch.items[u]] = held[u];
  }
};

template <class T>
T* data_of(const View* view) {
  return view ? reinterpret_cast<T*>(view->data) : nullptr;
}

template <class T>
void normalize(const View* labels, const View* values, const View* peaks, const View* totals,
               const View* result) {
  const int64_t count = product(result->shape, 3);
  launch(Batch<>::threads_for(count),
         Normalize<T>{Integers::of(labels->data, labels->dtype), data_of<T>(values),
                      data_of<T>(peaks), data_of<double>(totals), data_of<T>(result), count,
                      (peaks ? peaks : totals)->shape[1], Divisor::of(result->shape[1]),
                      Divisor::of(result->shape[2])});
}

}  // namespace
}  // namespace ct::gpu

using namespace ct;
using namespace ct::gpu;

int ct_cuda_dot_rows(int device, const View* a, const View* i, const View* b, const View* j,
                     const View* result) {
  return guarded(device, [&](Workspace& workspace) {
    const auto run = result->dtype == FLOAT32      ? dot_rows<float>
                     : result->dtype == FLOAT64    ? dot_rows<double>
                     : result->dtype == COMPLEX64  ? dot_rows<Complex<float>>
                     : result->dtype == COMPLEX128 ? dot_rows<Complex<double>>
                                                   : dot_rows<uint64_t>;
    run(*a, *i, *b, *j, *result, workspace);
  });
}

int ct_cuda_normalize(int device, const View* labels, const View* values, const View* peaks,
                      const View* totals, const View* result) {
  return guarded(device, [&](Workspace&) {
    const auto run = result->dtype == FLOAT32 ? normalize<float> : normalize<double>;
    run(labels, values, peaks, totals, result);
  });
}
