// The innermost loops of `accumulate`, for any reducer whose result has the type of its values.
#pragma once

#include <algorithm>

#include "ctensor/host/loop.h"
#include "ctensor/host/moves.h"
#include "ctensor/statistics.h"

namespace ct {

// What becomes of the results of a dense column. Any others are stored.
enum Output { STORED, STREAMED, DISCARDED };

// A block of values, each of which updates one state and gets that state's result. A row of values
// has one label, and a bin has a row of states. Strides count elements.
struct RunningBlock {
  int64_t rows;
  int64_t width;  // if above 1, the values and the results are dense
  char* states;
  uint64_t bins;       // labels outside them share one more bin, which stays empty
  const char* labels;  // perhaps the caller's own
  int64_t label_stride;
  bool narrow;  // int32 labels, or else int64
  const char* values;
  int64_t value_stride;
  char* results;
  int64_t result_stride;
  const uint8_t* wanted;  // 0 for a value that updates nothing, and else 1; or null
  bool skipna;
  char* spare;  // room for the values, dense; it may be where they are
  Output output;
};

struct RunningLoops {
  int64_t state_size;
  int order;
  void (*clear)(char* states, int64_t count);
  // Makes states that began empty what they would be had they begun as the earlier ones.
  void (*follow)(const char* earlier, char* later, int64_t count);
  // Returns whether some label was outside the bins.
  bool (*advance)(RunningBlock block);
  // For a ROUNDED reducer: `advance` on Paired states, and the step between two of their lanes.
  bool (*advance_pairs)(RunningBlock block);
  void (*carry)(char* states, char* pairs, int64_t count);
};

// Also keeps the state that began empty, which is how a lane's sum is rounded for the later lanes.
template <class R>
struct Paired : Reducer {
  struct State {
    typename R::State total, own;
  };
  using Value = typename R::Value;
  static constexpr Action action = R::action;
  static CT_INLINE State identity() { return {R::identity(), R::identity()}; }
  static CT_INLINE void update(State& state, Value value, int64_t) {
    R::update(state.total, value, 0);
    R::update(state.own, value, 0);
  }
  template <class As>
  static CT_INLINE Value finalize(const State& state, As result) { return R::finalize(state.total, result); }
};

// `first ? a : b` by masks, since a branch would be mispredicted.
template <class T>
CT_INLINE T blend(bool first, T a, T b) {
  if constexpr (is_complex<T>) {
    return {blend(first, a.real, b.real), blend(first, a.imag, b.imag)};
  } else {
    const uint64_t x = bit_cast<uint64_t>(a), y = bit_cast<uint64_t>(b);
    return bit_cast<T>(y ^ ((x ^ y) & (0 - uint64_t(first))));
  }
}

template <class R>
struct Running {
  using State = typename R::State;
  using Value = typename R::Value;
  static constexpr int group = 8;  // labels read before any store: see GROUP in loop.pxd
  // Whether an update by `stand_in` changes nothing. A complex 1 times an infinity would be NaN.
  static constexpr bool is_neutral = R::action == ADDS || (R::action == MULTIPLIES && !is_complex<Value>);

  static void clear(char* states, int64_t count) {
    std::fill_n(reinterpret_cast<State*>(states), count, R::identity());
  }

  static void follow(const char* earlier, char* later, int64_t count) {
    for (int64_t k = 0; k < count; ++k) {
      State state = reinterpret_cast<const State*>(earlier)[k];
      R::merge(state, reinterpret_cast<State*>(later)[k]);
      reinterpret_cast<State*>(later)[k] = state;
    }
  }

  static CT_INLINE Value result(const State& state) {
    if constexpr (offers<R, as::Sum>) {
      return R::finalize(state, as::Sum{});
    } else if constexpr (offers<R, as::Occupied>) {
      const Value empty = convert<Value>(std::is_integral_v<Value> ? 0.0 : double(NAN));
      return R::finalize(state, as::Occupied{}) ? R::finalize(state, as::Value{}) : empty;
    } else {
      return R::finalize(state, as::Value{});
    }
  }

  static CT_INLINE void store(Output output, Value* out, Value found) {
    if (output == STORED || (output == STREAMED && sizeof(Value) != 8)) *out = found;
    else if (output == STREAMED) store_item(reinterpret_cast<char*>(out), reinterpret_cast<Bytes8*>(&found), 0, true);
  }

  static CT_INLINE bool skips(const RunningBlock& block, int64_t k, Value value) {
    return (block.wanted && !block.wanted[k]) | (block.skipna & is_nan(value));
  }

  // What a skipped value becomes. It cannot overflow.
  static CT_INLINE Value stand_in() { return R::finalize(R::identity(), as::Value{}); }

  static CT_INLINE Value advance_unless(bool skip, State& state, Value value) {
    if constexpr (R::is_contest) {  // R::update would branch on the value, and so on `skip`
      const Value held = state.value;
      const bool stays = skip | R::loses(state, value) | (value == held) | (held != held);
      state = {blend(stays, held, value), blend<int64_t>(skip, state.position, 0)};
    } else {
      State next = state;
      R::update(next, blend(skip, stand_in(), value), 0);
      if constexpr (is_neutral) state = next;
      else if constexpr (!R::keeps_position) state = blend(skip, state, next);
      else state = {blend(skip, state.value, next.value), blend(skip, state.position, next.position)};
    }
    return result(state);
  }

  // Copies the values to `spare`, with `stand_in` for those that are skipped.
  static void neutralize(RunningBlock block) {
    for (int64_t k = 0; k < block.rows * block.width; ++k) {
      const Value value = reinterpret_cast<const Value*>(block.values)[k * block.value_stride];
      reinterpret_cast<Value*>(block.spare)[k] = blend(skips(block, k, value), stand_in(), value);
    }
  }

  static CT_INLINE void advance_row(State* __restrict states, const Value* __restrict values,
                                    Value* __restrict results, int64_t width) {
    for (int64_t k = 0; k < width; ++k) {
      R::update(states[k], values[k], 0);
      results[k] = result(states[k]);
    }
  }

  // `Width` is a constant for rows too short to pay for a loop, and otherwise 0.
  template <class Label, int Width>
  static bool advance_rows(RunningBlock block) {
    const bool has_skips = !is_neutral && (block.wanted || block.skipna);
    const int64_t width = Width ? Width : block.width;
    const Label* const labels = reinterpret_cast<const Label*>(block.labels);
    const Value* const values = reinterpret_cast<const Value*>(block.values);
    Value* const results = reinterpret_cast<Value*>(block.results);
    bool dropped = false;
    for (int64_t first = 0; first < block.rows; first += group) {
      const int count = int(std::min<int64_t>(group, block.rows - first));
      uint64_t bins[group];
      for (int j = 0; j < count; ++j) {
        bins[j] = read_once(labels + (first + j) * block.label_stride);
      }
      for (int64_t j = 0, at = first * width; j < count; ++j, at += width) {
        if (bins[j] >= block.bins) {
          std::fill_n(results + at, width, result(R::identity()));
          dropped = true;
          continue;
        }
        State* const states = reinterpret_cast<State*>(block.states) + bins[j] * width;
        if (CT_UNLIKELY(has_skips)) {
          for (int64_t k = at; k < at + width; ++k) {
            results[k] = advance_unless(skips(block, k, values[k]), states[k - at], values[k]);
          }
        } else {
          advance_row(states, values + at, results + at, width);
        }
      }
    }
    return dropped;
  }

  // Takes a column from row `k` up to `end`, and returns the next row. Unless it is `checked`, it
  // takes whole groups while none of their values is skipped or dropped. Constant strides, and a
  // function of its own, keep everything in registers.
  template <class Label, bool dense, Output output, bool checked>
  static int64_t advance_groups(RunningBlock block, int64_t k, int64_t end, bool& any_dropped) {
    if constexpr (is_neutral) block.wanted = nullptr, block.skipna = false;  // `neutralize` saw to them
    if constexpr (dense) block.label_stride = block.value_stride = block.result_stride = 1;
    constexpr int ahead = 128;  // any further, and the table evicts the lines before their use
    State* const states = reinterpret_cast<State*>(block.states);
    const Label* const labels = reinterpret_cast<const Label*>(block.labels);
    const Value* const values = reinterpret_cast<const Value*>(block.values);
    bool dropped = false;
    for (; checked ? k < end : k + group <= end; k += group) {
      const int64_t count = checked ? std::min<int64_t>(group, end - k) : group;
      request<0>(labels, (k + ahead) * block.label_stride, sizeof(Label));
      request<0>(values, (k + ahead) * block.value_stride, sizeof(Value));
      const Value* value = values + k * block.value_stride;
      if (!checked && block.wanted && memcmp(block.wanted + k, "\1\1\1\1\1\1\1\1", group)) return k;
      for (int j = 0; j < group && !checked && block.skipna; ++j) {
        if (is_nan(value[j * block.value_stride])) return k;
      }
      uint64_t bins[group], changes = 0;
      for (int j = 0; j < count; ++j) {
        bins[j] = read_once(labels + (k + j) * block.label_stride);
        changes |= bins[j] ^ bins[0];
        if (CT_UNLIKELY(!checked && bins[j] >= block.bins)) return k;
      }
      Value* out = reinterpret_cast<Value*>(block.results) + k * block.result_stride;
      if (is_neutral && checked && !changes && count == group && bins[0] < block.bins) {
        State state = states[bins[0]];  // a run of one label keeps its total in a register
        for (int j = 0; j < group; ++j) {
          R::update(state, value[j * block.value_stride], 0);
          store(output, out + j * block.result_stride, result(state));
        }
        states[bins[0]] = state;
        continue;
      }
      for (int j = 0; j < count; ++j, value += block.value_stride, out += block.result_stride) {
        if constexpr (checked) {
          const bool skip = (bins[j] >= block.bins) | skips(block, k + j, *value);
          store(output, out, advance_unless(skip, states[std::min(bins[j], block.bins)], *value));
          dropped |= bins[j] >= block.bins;
        } else {
          R::update(states[bins[j]], *value, 0);
          store(output, out, result(states[bins[j]]));
        }
      }
    }
    any_dropped |= dropped;
    return std::min(k, end);
  }

  // In a run of one label, each of the plain loop's updates would wait for the last one's store.
  template <class Label>
  static CT_INLINE bool starts_with_runs(const RunningBlock& block) {
    constexpr int sampled = 32;
    if (block.rows <= sampled) return false;
    const Label* labels = reinterpret_cast<const Label*>(block.labels);
    int changes = 0;
    for (int j = 0; j < sampled; ++j, labels += block.label_stride) {
      changes += labels[0] != labels[block.label_stride];
    }
    return changes <= 1;
  }

  template <class Label>
  static bool advance_by(RunningBlock block) {
    if (block.width == 2) return advance_rows<Label, 2>(block);
    if (block.width > 2) return advance_rows<Label, 0>(block);
    constexpr int checked_together = 64;  // so that changing loops is rarely mispredicted
    auto plain = advance_groups<Label, true, STORED, false>;
    auto checked = advance_groups<Label, false, STORED, true>;
    if (block.label_stride != 1 || block.value_stride != 1 || block.result_stride != 1) {
      plain = advance_groups<Label, false, STORED, false>;
    } else if (block.output == DISCARDED) {
      plain = advance_groups<Label, true, DISCARDED, false>;
    } else if (block.output == STREAMED) {
      plain = advance_groups<Label, true, STREAMED, false>;
      checked = advance_groups<Label, true, STREAMED, true>;
    }
    bool dropped = false;
    int64_t k = is_neutral && starts_with_runs<Label>(block) ? checked(block, 0, block.rows, dropped) : 0;
    while ((k = plain(block, k, block.rows, dropped)) < block.rows) {
      k = checked(block, k, std::min(k + checked_together, block.rows), dropped);
    }
    return dropped;
  }

  static bool advance(RunningBlock block) {
    if (is_neutral && (block.wanted || block.skipna)) {  // a pass of its own vectorises
      CT_WIDEST(neutralize)(block);
      block.values = block.spare, block.value_stride = 1;
    }
    return block.narrow ? advance_by<int32_t>(block) : advance_by<int64_t>(block);
  }

  // Merges each pair's own state into one of `states`, and starts the pair again from that.
  static void carry(char* states, char* pairs, int64_t count) {
    for (int64_t k = 0; k < count; ++k) {
      auto& pair = reinterpret_cast<typename Paired<R>::State*>(pairs)[k];
      R::merge(reinterpret_cast<State*>(states)[k], pair.own);
      pair = {reinterpret_cast<State*>(states)[k], R::identity()};
    }
  }

  static RunningLoops loops() {
    if constexpr (R::order != ROUNDED) return {sizeof(State), R::order, clear, follow, advance, nullptr, nullptr};
    else return {sizeof(State), R::order, clear, follow, advance, Running<Paired<R>>::advance, carry};
  }
};

template <class T>
RunningLoops running_loops_for(const char* op) {
  if (!strcmp(op, "sum")) return Running<Sum<T>>::loops();
  if (!strcmp(op, "prod")) return Running<Prod<T>>::loops();
  if (!strcmp(op, "min")) return Running<Pick<T, LOWEST>>::loops();
  if (!strcmp(op, "max")) return Running<Pick<T, HIGHEST>>::loops();
  return Running<Pick<T, LAST>>::loops();
}

// `dtype` is the widest of its kind.
inline RunningLoops running_loops(const char* op, int dtype) {
  if (dtype == INT64) return running_loops_for<int64_t>(op);
  if (dtype == UINT64) return running_loops_for<uint64_t>(op);
  if (dtype == FLOAT64) return running_loops_for<double>(op);
  return running_loops_for<Complex<double>>(op);
}

}  // namespace ct
