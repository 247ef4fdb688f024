// The CPU's loops for the reducers of exact.h. updates.h has their contracts.
#pragma once

#include <iterator>

#include "ctensor/host/exact_results.h"
#include "ctensor/host/fold.h"
#include "ctensor/reducer_list.h"

namespace ct::exact {

constexpr int64_t CACHED_DIGIT_BYTES = 8 << 20;

template <class R>
constexpr bool is_compact = std::is_same_v<R, CompactSum<double>>;
template <class R>
constexpr bool is_plain_sum = is_compact<R> || std::is_same_v<R, Sum<double>>;

template <class R>
CT_INLINE Pair& first_pair(typename R::State& state) {
  if constexpr (is_compact<R>) return state;
  else return *R::part(state, REAL_PART).pairs;
}

// Not inlined, since the loops of plain sums are unrolled, and seldom need it.
template <class R, bool Weighted>
CT_NOINLINE void update_apart(typename R::State& state, const typename R::Value* value,
                              const typename R::Value* weight, Spill* spill) {
  if constexpr (Weighted) R::update(state, *value, *weight, spill);
  else R::update(state, *value, spill);
}

template <class R, bool Weighted>
CT_INLINE void update_one(typename R::State& state, const typename R::Value* value,
                          const typename R::Value* weight, Spill* spill) {
  if constexpr (is_plain_sum<R>) {
    if (try_add(first_pair<R>(state).high, first_pair<R>(state).low, Weighted ? *value * *weight : *value)) {
      if constexpr (!is_compact<R>) ++state.count;
      return;
    }
  }
  update_apart<R, Weighted>(state, value, weight, spill);
}

// For plain sums in two distinct cells, this is 1.7 times as fast as one by one.
template <class R, bool Weighted>
CT_INLINE void update_two(typename R::State& a, typename R::State& b, const typename R::Value* values,
                          int64_t value_step, const typename R::Value* weights, int64_t weight_step, Spill* spill) {
  if constexpr (is_plain_sum<R>) {
    const double first = Weighted ? values[0] * weights[0] : values[0];
    const double second = Weighted ? values[value_step] * weights[weight_step] : values[value_step];
    if (!CT_UNLIKELY(&a == &b) && try_add_both(first_pair<R>(a), first_pair<R>(b), first, second)) {
      if constexpr (!is_compact<R>) {
        ++a.count;
        ++b.count;
      }
      return;
    }
  }
  update_apart<R, Weighted>(a, values, weights, spill);
  update_apart<R, Weighted>(b, values + value_step, weights + weight_step, spill);
}

// Whether neighbouring updates often name one cell, as among a few groups. Going two at a time would
// then take up to twice as long.
CT_NOINLINE inline bool often_collide(const Updates* updates) {
  constexpr int sample = 64, fewest = 7;
  int collisions = 0;
  for (int k = 0; updates->count > sample && k < sample; ++k) {
    collisions += place_at(*updates, k) == place_at(*updates, k + 1);
  }
  return collisions >= fewest;
}

// Hard data would wait for memory twice: for a sum's window, and then for the digits in it. This
// requests both for later groups, which gains 3 times once the windows outgrow the caches.
template <class R>
CT_NOINLINE void request_digits(const Updates& u, typename R::State* table, int64_t first, int part, int power) {
  const auto window_at = [&](int64_t k) -> Window* {
    const uint64_t place = k < u.count ? place_at(u, k) : u.limit;
    return place < u.limit ? R::part(table[int64_t(place) * u.stride], part).link() : nullptr;
  };
  for (int64_t k = first + GROUP; k < first + 2 * GROUP; ++k) {
    prefetch(window_at(k + 2 * GROUP));
    if (Window* const window = window_at(k)) {
      const int place = power * digits_of(reinterpret_cast<const double*>(u.values.data)[k * u.values.stride]).place;
      prefetch_row(reinterpret_cast<char*>(window->digits()), place - window->first, 8, 16 * power);
    }
  }
}

// As `visit_groups`, but an update is long, so cells are requested further ahead.
template <class R, bool Weighted, class Index>
CT_INLINE int64_t fold_groups_as(const Updates& u, typename R::State* table, int64_t stride, int64_t value_stride,
                                 bool in_twos) {
  using Value = typename R::Value;
  constexpr int64_t size = sizeof(*table), ahead = size > 32 ? LOOKAHEAD / 2 : 2 * LOOKAHEAD;
  const auto values = reinterpret_cast<const Value*>(u.values.data);
  const auto weights = reinterpret_cast<const Value*>(u.weights.data);
  const int64_t weight_stride = Weighted ? u.weights.stride : 0;
  [[maybe_unused]] const bool is_hard = u.spill->bytes() > CACHED_DIGIT_BYTES;
  int64_t k = 0;
  for (; k + GROUP <= u.count; k += GROUP) {
    if constexpr (std::is_same_v<Value, double> && !is_compact<R>) {
      if (CT_UNLIKELY(is_hard)) {
        request_digits<R>(Updates(u), table, k, REAL_PART, 1);
        if (R::layout.pairs[SQUARES_PART]) request_digits<R>(Updates(u), table, k, SQUARES_PART, 2);
      }
    }
    if (u.values_ahead) {
      prefetch_once(u.places, k * u.place_size + u.places_ahead);
      prefetch_once(u.values.data, k * value_stride * int64_t{sizeof(Value)} + u.values_ahead);
    }
    for (int j = 0; k + ahead + GROUP <= u.readable && j < GROUP; ++j) {
      const auto bytes = reinterpret_cast<const char*>(table);
      if (size > 32) prefetch_row(bytes, place_at<Index>(u, k + ahead + j), stride * size, size);
      else prefetch_at(bytes, place_at<Index>(u, k + ahead + j), stride * size);
    }
    uint64_t group[GROUP];
    for (int j = 0; j < GROUP; ++j) {
      if (CT_UNLIKELY((group[j] = place_at<Index>(u, k + j)) >= u.limit)) return k;
    }
    if (!in_twos) {
      for (int j = 0; j < GROUP; ++j) {
        update_one<R, Weighted>(table[int64_t(group[j]) * stride], values + (k + j) * value_stride,
                                weights + (k + j) * weight_stride, u.spill);
      }
      continue;
    }
    CT_UNROLL
    for (int j = 0; j < GROUP; j += 2) {
      update_two<R, Weighted>(table[int64_t(group[j]) * stride], table[int64_t(group[j + 1]) * stride],
                              values + (k + j) * value_stride, value_stride, weights + (k + j) * weight_stride,
                              weight_stride, u.spill);
    }
  }
  return k;
}

template <class R, bool Weighted>
int64_t fold_points_as(const Updates* updates, char* cells) {
  using Value = typename R::Value;
  const Updates u = *updates;
  const auto table = table_of<R>(u, cells);
  const auto values = reinterpret_cast<const Value*>(u.values.data);
  const auto weights = reinterpret_cast<const Value*>(u.weights.data);
  const int64_t stride = u.values.stride, weight_stride = Weighted ? u.weights.stride : 0;
  int64_t k = 0;
  if (!look_over(updates, reinterpret_cast<char*>(table), sizeof(*table))) {
    const bool in_twos = is_plain_sum<R> && !often_collide(updates);
    if (is_plain_sum<R> && u.stride == 1 && stride == 1) {  // the same call, compiled for the usual layouts
      k = u.place_size == 8 ? fold_groups_as<R, Weighted, int64_t>(u, table, 1, 1, in_twos)
                            : fold_groups_as<R, Weighted, int32_t>(u, table, 1, 1, in_twos);
    } else {
      k = fold_groups_as<R, Weighted, void>(u, table, u.stride, stride, in_twos);
    }
  }
  for (uint64_t place; k < u.count && (place = place_at(u, k)) < u.limit;) {
    auto& state = table[int64_t(place) * u.stride];
    update_apart<R, Weighted>(state, values + k * stride, weights + k * weight_stride, u.spill);
    [[maybe_unused]] const int64_t next = ++k;
    if constexpr (is_plain_sum<R>) {  // the rest of a run stays in registers
      auto [high, low] = first_pair<R>(state);
      while (k < u.count && place_at(u, k) == place &&
             try_add(high, low, Weighted ? values[k * stride] * weights[k * weight_stride] : values[k * stride])) {
        ++k;
      }
      first_pair<R>(state) = {high, low};
      if constexpr (!is_compact<R>) state.count += k - next;
    }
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
        update_one<R, Weighted>(row[j * u.step], values + j * u.values.step, weights + j * weight_step, u.spill);
      }
    }
  }
  return at.count;
}

template <class R, bool AsRows>
int64_t fold(const Updates* updates, char* cells) {
  if constexpr (R::takes_weights) {
    if (updates->weights.data) {
      return AsRows ? fold_rows_as<R, true>(updates, cells) : fold_points_as<R, true>(updates, cells);
    }
  }
  return AsRows ? fold_rows_as<R, false>(updates, cells) : fold_points_as<R, false>(updates, cells);
}

// A first value is a term of a plain sum, but does not count as an update.
template <class R>
void reset(char* cells, const char* given, int64_t count) {
  const auto states = reinterpret_cast<typename R::State*>(cells);
  const auto values = reinterpret_cast<const typename R::Value*>(given);
  std::fill_n(states, count, R::identity());
  for (int64_t k = 0; values && k < count; ++k) {
    first_pair<R>(states[k]).high = convert<double>(values[k]);
    if constexpr (is_complex<typename R::Value>) R::part(states[k], IMAG_PART).pairs->high = values[k].imag;
  }
}

template <class R>
CT_INLINE void merge(typename R::State& state, const typename R::State& later, Spill* spill) {
  if constexpr (is_compact<R>) {
    if (Pair* const moved = R::moved(later)) {
      if (Pair* const room = move_out(state, spill)) merge_totals({room, 1}, {moved, 1}, spill);
    } else if (!R::is_empty(later)) {
      R::update(state, later.high, spill);
      R::update(state, later.low, spill);
    }
  } else if (later.count != 0) {
    state.count = add(state.count, later.count);
    for (int part = 0; part < PART_COUNT; ++part) {
      if (R::layout.pairs[part]) merge_totals(R::part(state, part), R::part(later, part), spill);
    }
  }
}

template <class R>
void merge_named(char* cells, int64_t step, const char* given, int64_t count, Spill* spill) {
  const auto states = reinterpret_cast<typename R::State*>(cells);
  const auto later = reinterpret_cast<const typename R::State*>(given);
  for (int64_t k = 0; k < count; ++k) merge<R>(states[k * step], later[k], spill);
}

struct Loops {
  FoldLoops fold;
  Layout layout;
};

template <class R>
Loops loops_for() {
  FoldLoops loops = {};
  constexpr FoldLoop points = fold<R, false>;
  loops.points = points;
  if constexpr (is_plain_sum<R>) loops.points = CT_WIDEST(points);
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
