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

// One variant of the loops. `Index` is void unless the table, the values and any positions are dense.
template <class R, class Given, class Index, bool Weighted>
struct Points {
  using State = typename R::State;
  using Value = typename R::Value;
  static constexpr bool dense = !std::is_void_v<Index>;
  const Updates u;
  State* const table;

  CT_INLINE State& cell_at(uint64_t place) const { return table[int64_t(place) * (dense ? 1 : u.stride)]; }
  CT_INLINE const Given* value_at(int64_t k) const {
    return reinterpret_cast<const Given*>(u.values.data) + k * (dense ? 1 : u.values.stride);
  }
  CT_INLINE int64_t number(int64_t k) const { return dense ? u.first_position + u.first + k : number_at(u, k); }

  CT_INLINE void apply(State& state, int64_t k) const {
    const auto weights = reinterpret_cast<const Value*>(u.weights.data);
    if constexpr (Weighted) R::update(state, *value_at(k), weights[k * u.weights.stride], number(k));
    else update<R>(state, *value_at(k), number(k));
  }

  // Calls visit(cell, k) from `k` on, while the places are valid and a whole group lies before `last`.
  // Returns where it stopped.
  template <class Visit>
  CT_INLINE int64_t visit_groups(int64_t k, int64_t last, Visit visit) const {
    const int64_t place_size = dense ? (std::is_same_v<Index, int32_t> ? 4 : 8) : u.place_size;
    const int64_t cell_step = (dense ? 1 : u.stride) * int64_t{sizeof(State)};
    constexpr int ahead = LOOKAHEAD / (1 + (sizeof(State) > 16) + (sizeof(State) == 64));
    constexpr int64_t reach = sizeof(State) % 64 ? sizeof(State) : 1;  // tables start on a cache line
    for (; k + GROUP <= last; k += GROUP) {
      if (u.values_ahead) {  // as non-temporal, which keeps an 8 MB table in the last-level cache
        prefetch_once(u.places, k * place_size + u.places_ahead);
        for (size_t byte = 0; byte < GROUP * sizeof(Given); byte += 64) {
          prefetch_once(reinterpret_cast<const char*>(value_at(k)), u.values_ahead + byte);
        }
        if (Weighted) prefetch_once(u.weights.data, k * u.weights.stride * sizeof(Value) + u.values_ahead);
      }
      for (int j = 0; k + ahead + GROUP <= u.readable && j < GROUP; ++j) {
        const uint64_t place = place_at<Index>(u, k + ahead + j);
        if (sizeof(State) > 16) prefetch_row(reinterpret_cast<char*>(table), place, cell_step, reach);
        else prefetch_far(reinterpret_cast<char*>(table), place, cell_step);
      }
      CT_UNROLL
      for (int half = 0; half < GROUP; half += GROUP / 2) {  // a whole group would not stay in registers
        uint64_t places[GROUP / 2];
        for (int j = 0; j < GROUP / 2; ++j) {
          if (CT_UNLIKELY((places[j] = place_at<Index>(u, k + half + j)) >= u.limit)) return k + half;
        }
        CT_UNROLL
        for (int j = 0; j < GROUP / 2; ++j) visit(cell_at(places[j]), k + half + j);
      }
    }
    return k;
  }

  // Whether an update wins a contest is hard to predict. So those of a word's worth that might are
  // flagged without a branch, and applied afterwards. That gains 1.3 times where bins get few values.
  CT_INLINE int64_t fold_contest() const {
    for (int64_t first = 0;; first += 64) {
      volatile char* const contends = u.buffer;  // GCC would shift the flags together to store them
      const auto flag = [&](State& cell, int64_t k) CT_LAMBDA { contends[k - first] = !R::loses(cell, *value_at(k)); };
      const int64_t last = visit_groups(first, std::min(first + 64, u.count), flag);
      for (uint64_t bits = pack_bits(u.buffer, int(last - first)); bits; bits &= bits - 1) {
        const int64_t k = first + lowest_bit(bits);
        const uint64_t place = place_at<Index>(u, k);  // another thread may have changed it
        if (place < u.limit) apply(cell_at(place), k);
      }
      if (last < first + 64) return last;
    }
  }

  // Here a branch on an empty state is predictable, and shortens the chain from update to update.
  CT_INLINE void apply_in_run(State& state, int64_t k) const {
    if constexpr (R::action == SKIPS_NAN) {
      if (!CT_UNLIKELY(is_nan(state))) return void(state = R::further(state, *value_at(k)));
    }
    apply(state, k);
  }

  // Keeps a state in registers while the place stays the same.
  CT_INLINE int64_t fold_runs(int64_t k) const {
    while (k < u.count) {
      const uint64_t place = place_at<Index>(u, k);
      if (CT_UNLIKELY(place >= u.limit)) break;
      State state = cell_at(place);
      apply(state, k++);
      if constexpr (dense) {  // sorted places need only one look for each group
        while (u.sorted && k + GROUP <= u.count && place_at<Index>(u, k + GROUP - 1) == place) {
          prefetch_at(u.values.data + u.values_ahead, k, sizeof(Given));
          prefetch_at(u.places + u.places_ahead, k, sizeof(Index));
          for (int j = 0; j < GROUP; ++j) apply_in_run(state, k + j);
          k += GROUP;
        }
      }
      while (k < u.count && place_at<Index>(u, k) == place) apply_in_run(state, k++);
      if constexpr (std::is_same_v<R, Mean<double>>) {  // to store a pair, GCC would pack it at every update
        static_cast<volatile double&>(cell_at(place).sum) = state.sum;
        cell_at(place).weight = state.weight;
      } else {
        cell_at(place) = state;
      }
    }
    return k;
  }

  static int64_t fold(const Updates* updates, char* cells, bool repeats) {
    const Points points = {*updates, table_of<R>(*updates, cells)};
    const auto apply = [&](State& cell, int64_t k) CT_LAMBDA { points.apply(cell, k); };
    if constexpr (Weighted && !is_tuned<R>) return points.fold_runs(0);
    else if constexpr (R::is_contest && !Weighted) return points.fold_runs(repeats ? 0 : points.fold_contest());
    else return points.fold_runs(repeats ? 0 : points.visit_groups(0, points.u.count, apply));
  }
};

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
int64_t fold_points(const Updates* u, char* cells) {
  if constexpr (can_skip_nan<R>) {
    if (u->skip_nan) return fold_points<SkippingNan<R>, Given>(u, cells);
  }
  const bool repeats = look_over(u, reinterpret_cast<char*>(table_of<R>(*u, cells)), sizeof(typename R::State));
  if constexpr (R::takes_weights && std::is_same_v<Given, typename R::Value>) {
    if (u->weights.data) return Points<R, Given, void, true>::fold(u, cells, repeats);
  }
  if constexpr (is_tuned<R>) {
    if (u->stride == 1 && u->values.stride == 1 && !(R::keeps_position && u->picks)) {
      if (u->place_size == 8) return Points<R, Given, int64_t, false>::fold(u, cells, repeats);
      return Points<R, Given, int32_t, false>::fold(u, cells, repeats);
    }
  }
  return Points<R, Given, void, false>::fold(u, cells, repeats);
}

template <class R>
void fold_records(const Records* records, char* cells) {
  using Value = typename R::Value;
  constexpr int64_t size = sizeof(Value) + 4, state_size = sizeof(typename R::State), ahead = 256;
  const Records r = *records;
  const auto table = reinterpret_cast<typename R::State*>(cells);
  const auto read = [&](auto item, int64_t byte) CT_LAMBDA {
    std::memcpy(&item, r.data + byte, sizeof(item));
    return item;
  };
  const auto place_of = [&](int64_t k) CT_LAMBDA { return read(uint32_t(), k * size + sizeof(Value)); };
  const auto apply = [&](uint64_t place, int64_t k) CT_LAMBDA {
    if (!CT_UNLIKELY(place >= r.limit)) update<R>(table[place], read(Value(), k * size), 0);
  };
  int64_t k = 0, requested = r.later_place * state_size, wanted = requested;
  for (; k + GROUP <= r.count; k += GROUP) {
    const int64_t later = k + ahead < r.count ? k + ahead : k + ahead - r.count + r.following;
    for (int byte = 0; byte < GROUP * size; byte += 64) prefetch_at(r.data, later * size + byte, 1);
    for (wanted += r.later_places * state_size; requested < wanted; requested += 64) prefetch_far(cells, requested, 1);
    for (int j = 0; !r.is_cached && k + LOOKAHEAD + GROUP <= r.count && j < GROUP; ++j) {
      prefetch_far(cells, place_of(k + LOOKAHEAD + j), state_size);
    }
    CT_UNROLL
    for (int half = 0; half < GROUP; half += GROUP / 2) {
      uint64_t places[GROUP / 2];
      for (int j = 0; j < GROUP / 2; ++j) places[j] = place_of(k + half + j);
      CT_UNROLL
      for (int j = 0; j < GROUP / 2; ++j) apply(places[j], k + half + j);
    }
  }
  for (; k < r.count; ++k) apply(place_of(k), k);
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
  loops.skips_nan = can_skip_nan<R>;
  loops.reset = reset_states<R>;
  loops.merge = merge_tables<R>;
  if constexpr (R::order != SEQUENTIAL) loops.merge_named = merge_named<R>;
  if constexpr (!R::keeps_position && (sizeof(Value) == 4 || sizeof(Value) == 8)) loops.records = fold_records<R>;
  if constexpr (R::in_cell) loops.along = fold_along<R>;
  if constexpr (is_tuned<R> && R::action != OTHER) {  // the others' loops do not vectorise
    loops.rows = CT_WIDEST(fold_rows<R>);
    loops.merge_named = CT_WIDEST(merge_named<R>);
  }
  // The update of a wide state is long enough to gain from three-operand instructions.
  if constexpr (is_tuned<R> && sizeof(typename R::State) > 16) loops.points = CT_WIDEST(fold_points<R>);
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
