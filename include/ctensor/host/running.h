// The innermost loops of `accumulate`, for any reducer whose result has the type of its values.
#pragma once

#include <algorithm>

#include "ctensor/host/loop.h"
#include "ctensor/host/streaming.h"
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
  const uint8_t* skips;  // 1 for a value that updates nothing, and else 0; or null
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
  static constexpr bool reports_overflow = R::reports_overflow;
  static CT_INLINE State identity() { return {R::identity(), R::identity()}; }
  static CT_INLINE void update(State& state, Value value, int64_t) {
    R::update(state.total, value, 0);
    R::update(state.own, value, 0);
  }
  static CT_INLINE Value finalize(const State& state, as::Sum result) { return R::finalize(state.total, result); }
};

template <class R>
struct Running {
  using State = typename R::State;
  using Value = typename R::Value;
  static constexpr int group = 8;  // labels read before any store: see GROUP in loop.pxd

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
    if constexpr (sizeof(Value) == 8) {
      if (output == STREAMED) return stream_word(out, bit_cast<long long>(found));
    }
    if (output != DISCARDED) *out = found;
  }

  // A skipped value updates `unused` instead. Arrays choose, since a branch would be mispredicted.
  static CT_INLINE Value advance_unless(bool skip, State& state, State& unused, Value value) {
    const Value operands[2] = {value, Value{}};  // zero cannot overflow
    State* const targets[2] = {&state, &unused};
    R::update(*targets[skip], operands[R::reports_overflow && skip], 0);
    return result(state);
  }

  static CT_INLINE void advance_row(State* __restrict states, const Value* __restrict values,
                                    Value* __restrict results, int64_t width) {
    for (int64_t k = 0; k < width; ++k) {
      R::update(states[k], values[k], 0);
      results[k] = result(states[k]);
    }
  }

  template <class Label>
  static bool advance_rows(RunningBlock block) {
    const int64_t width = block.width;
    const Label* const labels = reinterpret_cast<const Label*>(block.labels);
    const Value* const values = reinterpret_cast<const Value*>(block.values);
    Value* const results = reinterpret_cast<Value*>(block.results);
    State unused = R::identity();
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
        if (block.skips) {
          for (int64_t k = at; k < at + width; ++k) {
            results[k] = advance_unless(block.skips[k], states[k - at], unused, values[k]);
          }
        } else if (width == 2) {  // too short to pay for a loop
          advance_row(states, values + at, results + at, 2);
        } else {
          advance_row(states, values + at, results + at, width);
        }
      }
    }
    return dropped;
  }

  // Takes whole groups from row `k` while none of their values is skipped or dropped. Returns the
  // next row. Constant strides, and a function of its own, keep everything in registers.
  template <class Label, bool dense, Output output>
  static int64_t advance_plain(RunningBlock block, int64_t k) {
    if constexpr (dense) block.label_stride = block.value_stride = block.result_stride = 1;
    constexpr int ahead = 128;  // any further, and the table evicts the lines before their use
    State* const states = reinterpret_cast<State*>(block.states);
    const Label* const labels = reinterpret_cast<const Label*>(block.labels);
    const Value* const values = reinterpret_cast<const Value*>(block.values);
    for (; k + group <= block.rows; k += group) {
      request<0>(labels, (k + ahead) * block.label_stride, sizeof(Label));
      request<0>(values, (k + ahead) * block.value_stride, sizeof(Value));
      uint64_t bins[group], skips = 0;
      if (block.skips) memcpy(&skips, block.skips + k, group);
      if (skips) return k;
      for (int j = 0; j < group; ++j) {
        bins[j] = read_once(labels + (k + j) * block.label_stride);
        if (CT_UNLIKELY(bins[j] >= block.bins)) return k;
      }
      const Value* value = values + k * block.value_stride;
      Value* out = reinterpret_cast<Value*>(block.results) + k * block.result_stride;
      for (int j = 0; j < group; ++j, value += block.value_stride, out += block.result_stride) {
        R::update(states[bins[j]], *value, 0);
        store(output, out, result(states[bins[j]]));
      }
    }
    return k;
  }

  // Takes the rows from `k` up to `end`, whatever they hold. True if some label was dropped.
  template <class Label>
  static bool advance_checked(RunningBlock block, int64_t k, int64_t end) {
    State* const states = reinterpret_cast<State*>(block.states);
    const Label* const labels = reinterpret_cast<const Label*>(block.labels);
    const Value* const values = reinterpret_cast<const Value*>(block.values);
    Value* const results = reinterpret_cast<Value*>(block.results);
    State unused = R::identity();
    bool dropped = false;
    for (; k < end; k += group) {
      const int count = int(std::min<int64_t>(group, end - k));
      uint64_t bins[group];
      for (int j = 0; j < count; ++j) bins[j] = read_once(labels + (k + j) * block.label_stride);
      for (int j = 0; j < count; ++j) {
        const bool skip = (bins[j] >= block.bins) | (block.skips && block.skips[k + j]);
        State& state = states[std::min(bins[j], block.bins)];
        store(block.output, results + (k + j) * block.result_stride,
              advance_unless(skip, state, unused, values[(k + j) * block.value_stride]));
        dropped |= bins[j] >= block.bins;
      }
    }
    return dropped;
  }

  template <class Label>
  static bool advance_column(RunningBlock block) {
    constexpr int checked_together = 64;  // so that changing loops is rarely mispredicted
    auto plain = advance_plain<Label, true, STORED>;
    if (block.label_stride != 1 || block.value_stride != 1 || block.result_stride != 1) {
      plain = advance_plain<Label, false, STORED>;
      block.output = STORED;
    }
    if (block.output == DISCARDED) plain = advance_plain<Label, true, DISCARDED>;
    if (block.output == STREAMED) plain = advance_plain<Label, true, STREAMED>;
    bool dropped = false;
    for (int64_t k = plain(block, 0); k < block.rows; k = plain(block, k + checked_together)) {
      dropped |= advance_checked<Label>(block, k, std::min(k + checked_together, block.rows));
    }
    return dropped;
  }

  static bool advance(RunningBlock block) {
    if (block.width > 1) {
      return block.narrow ? advance_rows<int32_t>(block) : advance_rows<int64_t>(block);
    }
    return block.narrow ? advance_column<int32_t>(block) : advance_column<int64_t>(block);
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
