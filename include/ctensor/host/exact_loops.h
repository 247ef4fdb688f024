// The CPU's loops for the reducers of exact.h. updates.h has their contracts.
#pragma once

#include "ctensor/host/exact_results.h"
#include "ctensor/host/fold.h"
#include "ctensor/reducer_list.h"

namespace ct::exact {

template <class R>
constexpr bool is_plain_sum = std::is_same_v<R, Sum<double>>;

// Two updates of plain sums at once, which is 1.5 times as fast as one by one.
template <class R>
CT_INLINE bool try_both(typename R::State& a, typename R::State& b, double a_term, double b_term) {
  Pair &first = *R::part(a, REAL_PART).pairs, &second = *R::part(b, REAL_PART).pairs;
  if (CT_UNLIKELY(&a == &b) || !try_add_both(first, second, a_term, b_term)) return false;
  ++a.count;
  ++b.count;
  return true;
}

template <class R, bool Weighted>
CT_INLINE void update(typename R::State& state, const typename R::Value* value,
                      const typename R::Value* weight, Spill* spill) {
  if constexpr (Weighted) R::update(state, *value, *weight, spill);
  else R::update(state, *value, spill);
}

// The same, for loops that are unrolled, or that seldom need it.
template <class R, bool Weighted>
CT_NOINLINE void update_apart(typename R::State& state, const typename R::Value* value,
                              const typename R::Value* weight, Spill* spill) {
  update<R, Weighted>(state, value, weight, spill);
}

template <class R, bool Weighted>
CT_INLINE void update_two(typename R::State& a, typename R::State& b, const typename R::Value* values,
                          int64_t value_step, const typename R::Value* weights, int64_t weight_step, Spill* spill) {
  if constexpr (is_plain_sum<R>) {
    const double first = Weighted ? values[0] * weights[0] : values[0];
    const double second = Weighted ? values[value_step] * weights[weight_step] : values[value_step];
    if (try_both<R>(a, b, first, second)) return;
  }
  update_apart<R, Weighted>(a, values, weights, spill);
  update_apart<R, Weighted>(b, values + value_step, weights + weight_step, spill);
}

template <class R, bool Weighted>
int64_t fold_points_as(const Updates* updates, char* cells) {
  using Value = typename R::Value;
  const Updates u = *updates;
  const auto table = table_of<R>(u, cells);
  const auto values = reinterpret_cast<const Value*>(u.values.data);
  const auto weights = reinterpret_cast<const Value*>(u.weights.data);
  const int64_t stride = u.values.stride, weight_stride = Weighted ? u.weights.stride : 0;
  typename R::State* waiting = table;
  int64_t k = 0;
  if (!look_over(updates, reinterpret_cast<char*>(table), sizeof(*table))) {
    k = visit_groups<R, 1>(u, table, 0, u.count, [&](auto* cell, int64_t at) CT_LAMBDA {
      if (at % 2 == 0) {
        waiting = cell;
        return;
      }
      update_two<R, Weighted>(*waiting, *cell, values + (at - 1) * stride, stride,
                              weights + (at - 1) * weight_stride, weight_stride, u.spill);
    });
  }
  for (uint64_t place; k < u.count && (place = place_at(u, k)) < u.limit; ++k) {
    update<R, Weighted>(table[int64_t(place) * u.stride], values + k * stride, weights + k * weight_stride, u.spill);
  }
  return k;
}

template <class R, bool Weighted>
int64_t fold_rows_as(const Updates* updates, char* cells) {
  using State = typename R::State;
  using Value = typename R::Value;
  const Updates u = *updates;
  const Addresses& at = find_addresses(updates, cells, sizeof(State));
  const Requests requests = start_requests(updates, at, sizeof(State));
  // The row is cut into spans that share a weight, unless each element has its own.
  const bool shares = Weighted && u.weight_span > 1;
  const int64_t span = shares ? u.weight_span : u.width, weight_step = Weighted && !shares ? u.weights.step : 0;
  for (int64_t k = 0; k < at.count; ++k) {
    request_update(at, k + requests.distance, requests);
    const auto row = reinterpret_cast<State*>(at.cells[k]);
    const auto values = reinterpret_cast<const Value*>(at.values[k]);
    auto weights = Weighted ? reinterpret_cast<const Value*>(at.weights[k]) : nullptr;
    for (int64_t j = 0; j < u.width; weights += shares ? u.weights.step : 0) {
      const int64_t last = j + std::min(span, u.width - j);
      for (; j + 2 <= last; j += 2) {
        update_two<R, Weighted>(row[j * u.step], row[(j + 1) * u.step], values + j * u.values.step, u.values.step,
                                weights + j * weight_step, weight_step, u.spill);
      }
      for (; j < last; ++j) {
        update_apart<R, Weighted>(row[j * u.step], values + j * u.values.step, weights + j * weight_step, u.spill);
      }
    }
  }
  return at.count;
}

template <class R, bool AsRows>
int64_t fold(const Updates* updates, char* cells) {
  if constexpr (R::takes_weights) {
    if (updates->weights.data) return (AsRows ? fold_rows_as<R, true> : fold_points_as<R, true>)(updates, cells);
  }
  return (AsRows ? fold_rows_as<R, false> : fold_points_as<R, false>)(updates, cells);
}

// A first value is a term of a plain sum, but is not counted.
template <class R>
void reset(char* cells, const char* given, int64_t count) {
  const auto states = reinterpret_cast<typename R::State*>(cells);
  const auto values = reinterpret_cast<const typename R::Value*>(given);
  std::fill_n(states, count, R::identity());
  for (int64_t k = 0; values && k < count; ++k) {
    R::part(states[k], REAL_PART).pairs->high = convert<double>(values[k]);
    if constexpr (is_complex<typename R::Value>) R::part(states[k], IMAG_PART).pairs->high = values[k].imag;
  }
}

template <class R>
void merge_named(char* cells, int64_t step, const char* given, int64_t count, Spill* spill) {
  const auto states = reinterpret_cast<typename R::State*>(cells);
  const auto later = reinterpret_cast<const typename R::State*>(given);
  for (int64_t k = 0; k < count; ++k) {
    if (later[k].count == 0) continue;
    states[k * step].count = add(states[k * step].count, later[k].count);
    for (int part = 0; part < PART_COUNT; ++part) {
      if (R::layout.pairs[part]) merge_totals(R::part(states[k * step], part), R::part(later[k], part), spill);
    }
  }
}

struct Loops {
  FoldLoops fold;
  Layout layout;
};

template <class R>
Loops loops_for() {
  FoldLoops loops = {};
  loops.points = fold<R, false>;
  loops.rows = fold<R, true>;
  loops.reset = reset<R>;
  loops.merge_named = merge_named<R>;
  return {loops, R::layout};
}

inline const Loops& loops_of(int reducer) {
#define CT_LOOPS(name, ...) loops_for<name>(),
  static const Loops all[] = {CT_EXACT_REDUCERS(CT_LOOPS)};
#undef CT_LOOPS
  return all[reducer - (REDUCER_COUNT - int(std::size(all)))];
}

// Gives a sum its own copy of its digits. If memory runs out, it keeps the link that it had.
inline void copy_window(Total total, Spill* spill) {
  Window* const old = total.link();
  if (Window* const copy = old ? spill->allocate(old->first, old->count, total.pairs) : nullptr) {
    std::copy_n(old->digits(), old->count, copy->digits());
    total.link() = copy;
  }
}

inline void drop_window(Total total, Spill*) {
  if (total.link()) total.link() = nullptr;
}

}  // namespace ct::exact
