// The CPU scatter's innermost loops, as templates over the reducer. updates.h has their contracts,
// and rows.h those for rows.
//
// Every loop gives each cell its updates one by one and in order, so all have a plain loop's bits.
// Each takes a copy of its Updates, which the compiler then knows that no store can change.
#pragma once

#include "ctensor/host/bits.h"
#include "ctensor/host/rows.h"
#include "ctensor/host/series.h"
#include "ctensor/statistics.h"

namespace ct {

// Single values

template <class R, bool Weighted, class Given = typename R::Value>
CT_INLINE void update_point(const Updates& u, typename R::State& state, int64_t k) {
  using Value = typename R::Value;
  const Value value = reinterpret_cast<const Given*>(u.values.data)[k * u.values.stride];
  if constexpr (Weighted) {
    const Value weight = reinterpret_cast<const Value*>(u.weights.data)[k * u.weights.stride];
    R::update(state, value, weight, number_at(u, k));
  } else {
    update<R>(state, value, number_at(u, k));
  }
}

// Calls visit(cell, k) for whole groups of updates with valid places, from `k` and before `last`.
// Returns where it stopped. An update has `Width` dense elements.
template <class R, int Width, class Given = typename R::Value, class Visit>
CT_INLINE int64_t visit_groups(const Updates& u, typename R::State* table, int64_t k, int64_t last,
                               Visit visit) {
  constexpr int64_t state_size = sizeof(*table), value_size = sizeof(Given);
  const char* const bytes = reinterpret_cast<char*>(table);
  uint64_t group[GROUP];
  for (; k + GROUP <= last; k += GROUP) {
    if (u.values_ahead) {  // as non-temporal, which keeps an 8 MB table in the last-level cache
      prefetch_once(u.places, k * u.place_size + u.places_ahead);
      for (int64_t byte = 0; byte < GROUP * Width * value_size; byte += 64) {
        prefetch_once(u.values.data, k * u.values.stride * value_size + u.values_ahead + byte);
      }
      if (u.weights.data) prefetch_once(u.weights.data, k * u.weights.stride * value_size + u.values_ahead);
    }
    if (k + LOOKAHEAD + GROUP <= u.readable) {
      read_group(u, k + LOOKAHEAD, group);
      for (int j = 0; j < GROUP; ++j) {
        if (Width > 1) prefetch_row(bytes, group[j], u.stride * state_size, Width * state_size);
        else prefetch_far(bytes, group[j], u.stride * state_size);
      }
    }
    read_group(u, k, group);
    for (int j = 0; j < GROUP; ++j) {
      if (CT_UNLIKELY(group[j] >= u.limit)) return k;
      CT_KEEP();  // GCC would join these predictable branches into one chain of maxima
    }
    CT_UNROLL
    for (int j = 0; j < GROUP; ++j) visit(table + int64_t(group[j]) * u.stride, k + j);
  }
  return k;
}

// Whether an update wins a contest is hard to predict. So those of a word's worth that might are
// flagged without a branch, and applied afterwards. That gains 1.3 times where bins get few values.
template <class R>
CT_INLINE int64_t fold_contest(const Updates& u, typename R::State* table) {
  const auto values = reinterpret_cast<const typename R::Value*>(u.values.data);
  char* const contends = u.buffer;
  for (int64_t first = 0;; first += 64) {
    const int64_t stop = std::min(first + 64, u.count);
    const int64_t last = visit_groups<R, 1>(u, table, first, stop, [&](auto* cell, int64_t k) CT_LAMBDA {
      contends[k - first] = !R::loses(*cell, values[k * u.values.stride]);
    });
    for (uint64_t bits = pack_bits(contends, int(last - first)); bits; bits &= bits - 1) {
      const int64_t k = first + lowest_bit(bits);
      const uint64_t place = place_at(u, k);  // another thread may have changed it
      if (place < u.limit) update_point<R, false>(u, table[int64_t(place) * u.stride], k);
    }
    if (last < first + 64) return last;
  }
}

template <class R, bool Weighted, class Given = typename R::Value>
CT_INLINE int64_t fold_groups(const Updates& u, typename R::State* table) {
  if constexpr (R::is_contest && !Weighted) {
    return fold_contest<R>(u, table);
  } else {
    return visit_groups<R, 1, Given>(u, table, 0, u.count, [&](auto* cell, int64_t k) CT_LAMBDA {
      update_point<R, Weighted, Given>(u, *cell, k);
    });
  }
}

// Keeps a state in registers while the place stays the same.
template <class R, class Index, bool Weighted, class Given = typename R::Value>
CT_INLINE int64_t fold_runs(const Updates& u, typename R::State* table, int64_t k) {
  while (k < u.count) {
    const uint64_t place = place_at<Index>(u, k);
    if (CT_UNLIKELY(place >= u.limit)) break;
    typename R::State state = table[int64_t(place) * u.stride];
    update_point<R, Weighted, Given>(u, state, k++);
    if constexpr (!std::is_void_v<Index>) {  // sorted places need only one look for each group
      while (u.sorted && k + GROUP <= u.count && place_at<Index>(u, k + GROUP - 1) == place) {
        prefetch_at(u.values.data + u.values_ahead, k, sizeof(Given));
        prefetch_at(u.places + u.places_ahead, k, sizeof(Index));
        for (int j = 0; j < GROUP; ++j) update_point<R, Weighted, Given>(u, state, k + j);
        k += GROUP;
      }
    }
    while (k < u.count && place_at<Index>(u, k) == place) update_point<R, Weighted, Given>(u, state, k++);
    table[int64_t(place) * u.stride] = state;
  }
  return k;
}

// Requests the first cells, unless an earlier call could. Returns whether the places mostly repeat.
CT_NOINLINE inline bool look_over(const Updates* updates, const char* table, int64_t state_size) {
  const Updates& u = *updates;
  for (int64_t k = 0; u.readable == u.count && k < std::min<int64_t>(u.count, LOOKAHEAD); ++k) {
    prefetch_at(table, place_at(u, k), u.stride * state_size);
  }
  if (u.count < 64) return false;
  int repeats = 0;
  for (int k = 0; k < 48; k += 12) {
    const uint64_t place = place_at(u, k);
    repeats += (place == place_at(u, k + 4)) & (place == place_at(u, k + 8));
  }
  return repeats >= 3;
}

template <class R, class Given = typename R::Value>
int64_t fold_points(const Updates* updates, char* cells) {
  const Updates u = *updates;
  const auto table = table_of<R>(u, cells);
  const bool repeats = look_over(updates, reinterpret_cast<char*>(table), sizeof(*table));
  if constexpr (R::takes_weights && std::is_same_v<Given, typename R::Value>) {
    if (u.weights.data) {
      int64_t done = 0;
      if constexpr (is_tuned<R>) done = repeats ? 0 : fold_groups<R, true>(u, table);
      return fold_runs<R, void, true>(u, table, done);
    }
  }
  if constexpr (is_tuned<R>) {
    if (u.stride == 1 && u.values.stride == 1) {  // the same calls, compiled for the usual layouts
      if (u.place_size == 8) {
        return fold_runs<R, int64_t, false, Given>(u, table, repeats ? 0 : fold_groups<R, false, Given>(u, table));
      }
      return fold_runs<R, int32_t, false, Given>(u, table, repeats ? 0 : fold_groups<R, false, Given>(u, table));
    }
  }
  return fold_runs<R, void, false, Given>(u, table, repeats ? 0 : fold_groups<R, false, Given>(u, table));
}

// Tables

template <class R>
void reset_states(char* cells, const char* given, int64_t count) {
  const auto states = reinterpret_cast<typename R::State*>(cells);
  const auto values = reinterpret_cast<const typename R::Value*>(given);
  std::fill_n(states, count, R::identity());
  if constexpr (!R::in_cell) {
    for (int64_t k = 0; values && k < count; ++k) R::update(states[k], values[k], 0);
  }
}

template <class R>
CT_NOINLINE void merge_tables(char* cells, const char* later, int64_t count) {
  using State = typename R::State;
  for (int64_t k = 0; k < count; ++k) {
    R::merge(reinterpret_cast<State*>(cells)[k], reinterpret_cast<const State*>(later)[k]);
  }
}

template <class R>
void merge_named(char* cells, int64_t step, const char* later, int64_t count, Spill*) {
  using State = typename R::State;
  const auto earlier = reinterpret_cast<State*>(cells);
  const auto states = reinterpret_cast<const State*>(later);
  const State identity = R::identity();
  char is_named[64];  // flags first, since a branch on each would often be mispredicted
  for (int64_t first = 0; first < count; first += 64) {
    const int some = int(std::min<int64_t>(count - first, 64));
    for (int k = 0; k < some; ++k) is_named[k] = memcmp(states + first + k, &identity, sizeof(State)) != 0;
    uint64_t bits = pack_bits(is_named, some);
    if (~bits == 0 && step == 1) {
      merge_tables<R>(cells + first * sizeof(State), later + first * sizeof(State), 64);
      continue;
    }
    for (; bits; bits &= bits - 1) {
      const int64_t k = first + lowest_bit(bits);
      R::merge(earlier[k * step], states[k]);
    }
  }
}

template <class R>
void repeat_update(char* cells, bool fresh, const int64_t* times, int64_t count, const char* given) {
  using Value = typename R::Value;
  const auto states = reinterpret_cast<typename R::State*>(cells);
  const Value value = *reinterpret_cast<const Value*>(given);
  if (fresh) reset_states<R>(cells, nullptr, count);
  const bool may_add_nothing = fresh && std::is_integral_v<typename R::State>;  // which saves a branch
  for (int64_t k = 0; k < count; ++k) {
    if (!may_add_nothing && times[k] == 0) continue;
    if constexpr (R::action == COUNTS) states[k] += times[k];
    else R::update(states[k], value, convert<Value>(times[k]), 0);
  }
}

template <class R>
FoldLoops loops_for() {
  using Value = typename R::Value;
  FoldLoops loops = {};
  loops.points = fold_points<R>;
  loops.rows = fold_rows<R>;
  loops.reset = reset_states<R>;
  loops.merge = merge_tables<R>;
  if constexpr (R::order != SEQUENTIAL) loops.merge_named = merge_named<R>;
  if constexpr (R::in_cell) loops.along = fold_along<R>;
  if constexpr (is_tuned<R> && R::action != OTHER) {  // the others' loops do not vectorise
    loops.rows = CT_WIDEST(fold_rows<R>);
    loops.merge_named = CT_WIDEST(merge_named<R>);
  }
  // The update of a wide state is long enough to gain from three-operand instructions.
  if constexpr (is_tuned<R> && sizeof(typename R::State) > 32) loops.points = CT_WIDEST(fold_points<R>);
  if constexpr (R::action == ADDS && std::is_same_v<Value, double>) {
    constexpr FoldLoop float_rows = fold_rows<R, float>;
    loops.float_rows = CT_WIDEST(float_rows);
  }
  if constexpr (std::is_same_v<R, Sum<double>> || std::is_same_v<R, Mean<double>>) {
    loops.float_points = fold_points<R, float>;
  }
#if defined(__GNUC__)
  if constexpr (FourStates<R>::value) {
    constexpr FoldLoop float_series = fold_series<R, float>;
    loops.series = CT_WIDEST(fold_series<R>);
    loops.float_series = CT_WIDEST(float_series);
  }
#endif
  if constexpr (R::action == COUNTS || (R::action == ADDS && !std::is_same_v<Value, Half>)) {
    loops.repeat = repeat_update<R>;
  }
  return loops;
}

}  // namespace ct
