// The innermost loops of an exact deposit, which lists terms and writes to no grid.
//
// The transfer's dtype is FLOAT64, and its strides number the cells of a dense grid.
#pragma once

#include <atomic>

#include "ctensor/exact.h"
#include "ctensor/host/stencils.h"

namespace ct {

using exact::Pair;

// Terms in any order, each with its cell. Those past the capacity are only counted.
struct TermList {
  int64_t* cells;
  double* terms;
  int64_t capacity;
  int64_t first_channel;  // of the present pass, which is added to the cells
  std::atomic<int64_t> count{0};
};

// One task's terms, which join the list a few at a time.
class TermWriter {
 public:
  explicit TermWriter(TermList& list) : list(list) {}

  CT_INLINE void add(int64_t cell, double term, bool wanted = true) {
    cells[count] = cell, terms[count] = term;
    count += wanted;
    if (CT_UNLIKELY(count == LENGTH)) flush();
  }

  void flush() {
    if (count == 0) return;
    const int64_t first = list.count.fetch_add(count, std::memory_order_relaxed);
    if (first + count <= list.capacity) {
      for (int k = 0; k < count; ++k) list.cells[first + k] = cells[k] + list.first_channel;
      std::copy_n(terms, count, list.terms + first);
    }
    count = 0;
  }

 private:
  static constexpr int LENGTH = 256;
  TermList& list;
  int count = 0;
  int64_t cells[LENGTH];
  double terms[LENGTH];
};

// A tile's buffer, whose cells are unrounded sums.
struct PairBuffer {
  Pair* pairs;
  BufferLayout layout;
  int64_t corner[GRID_AXES], lengths[GRID_AXES];
};

// No sum of terms other than 0 gives a `high` of -0, so that marks a cell without any.
inline void clear_pairs(const PairBuffer& buffer) {
  std::fill_n(buffer.pairs, buffer.lengths[0] * buffer.layout.steps[0], Pair{-0.0, 0});
}

// Adds any term to a cell of the buffer, and lists what that cannot hold.
inline void add_term(const Transfer& transfer, const PairBuffer& buffer, int64_t offset,
                     double term, TermWriter& writer) {
  if (term == 0) return;
  const double excess = exact::add_to_pair(buffer.pairs[offset].high, buffer.pairs[offset].low, term);
  if (excess == 0) return;
  int64_t cell = 0;
  for (int a = 0; a < GRID_AXES; ++a) {
    const int64_t node = node_at(transfer.axes[a], buffer.corner[a] + offset / buffer.layout.steps[a]);
    if (node < 0) return;
    cell += node * transfer.axes[a].stride;
    offset %= buffer.layout.steps[a];
  }
  writer.add(cell + offset, excess);
}

template <int Order, int Dims>
void sum_run_as(const Transfer& transfer, const PairBuffer& buffer, Run run, TermWriter& writer) {
  const BufferLayout layout = buffer.layout;
  const double* records = reinterpret_cast<const double*>(run.records);
  const int64_t step = layout.steps[2], last = (run.count - 1) * layout.width;
  Pair* pairs = buffer.pairs;
  for (int64_t at = 0; at <= last; at += layout.width) {
    run.request();
    const TileStencil<double, Order, Dims> stencil(layout, records + at);
    const Pair* later = pairs + offset_in(records + std::min(at + 2 * layout.width, last));
    for (int line = 0; line < stencil.lines; ++line) prefetch(later + stencil.offset(line));
    const int64_t anchor = offset_in(records + at);
    for (int64_t channel = 0; channel < layout.channels; ++channel) {
      const double value = records[at + 1 + Dims + channel], *weights = stencil.weights[Dims - 1];
      for (int line = 0; line < stencil.lines; ++line) {
        for (int k = 0; k <= Order; k += 2) {
          const int64_t offset = anchor + channel + stencil.offset(line) + k * step;
          const double term = value * weights[k] * stencil.weight(line);
          if (k == Order) {
            if (term != 0 && exact::try_add(pairs[offset].high, pairs[offset].low, term)) continue;
          } else {
            const double next = value * weights[k + 1] * stencil.weight(line);
            if (term != 0 && next != 0 &&
                exact::try_add_both(pairs[offset], pairs[offset + step], term, next)) {
              continue;
            }
            add_term(transfer, buffer, offset + step, next, writer);
          }
          add_term(transfer, buffer, offset, term, writer);
        }
      }
    }
  }
}

// Adds a run of records to a buffer.
inline void sum_run(const Transfer& transfer, const PairBuffer& buffer, Run run, TermList& list) {
  TermWriter writer(list);
  with_constant<0, 3>(transfer.order, [&](auto order) {
    using Order = decltype(order);
    with_constant<1, GRID_AXES>(transfer.dims, [&](auto dims) {
      sum_run_as<Order::value, decltype(dims)::value>(transfer, buffer, run, writer);
    });
  });
  writer.flush();
}

inline void list_pairs(const Transfer& transfer, const PairBuffer& buffer, TermList& list) {
  TermWriter writer(list);
  const GridAxis* axes = transfer.axes;
  const BufferLayout layout = buffer.layout;
  for (int64_t i = 0; i < buffer.lengths[0]; ++i) {
    const int64_t plane = node_at(axes[0], buffer.corner[0] + i);
    for (int64_t j = 0; j < buffer.lengths[1]; ++j) {
      const int64_t row = node_at(axes[1], buffer.corner[1] + j);
      if (plane < 0 || row < 0) continue;
      const int64_t line = plane * axes[0].stride + row * axes[1].stride;
      const Pair* pairs = buffer.pairs + i * layout.steps[0] + j * layout.steps[1];
      for (int64_t k = 0; k < buffer.lengths[2]; ++k, pairs += layout.steps[2]) {
        const int64_t node = node_at(axes[2], buffer.corner[2] + k);
        for (int64_t channel = 0; node >= 0 && channel < layout.channels; ++channel) {
          const int64_t cell = line + node * axes[2].stride + channel;
          const Pair pair = pairs[channel];
          writer.add(cell, pair.high, bit_cast<uint64_t>(pair.high) != bit_cast<uint64_t>(-0.0));
          writer.add(cell, pair.low, pair.low != 0);
        }
      }
    }
  }
  writer.flush();
}

// Lists each share of the points as a term of its own.
inline void list_shares(const Transfer& transfer, const ListedPoint* points, int64_t count,
                        bool only_non_finite, TermList& list) {
  TermWriter writer(list);
  with_constant<0, 3>(transfer.order, [&](auto order) {
    for (int64_t k = 0; k < count; ++k) {
      const Stencil<double, decltype(order)::value> stencil(transfer, points[k].point);
      for (int64_t channel = 0; channel < transfer.channels; ++channel) {
        const double value = listed_value(transfer, points[k], channel, only_non_finite);
        const auto add = [&](int, int64_t cell, double share) { writer.add(cell + channel, share); };
        spread(transfer, points[k].point, stencil, value, add);
      }
    }
  });
  writer.flush();
}

}  // namespace ct
