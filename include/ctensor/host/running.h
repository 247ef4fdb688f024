// The innermost loops of `accumulate`, for any reducer whose result has the type of its values.
#pragma once

#include <algorithm>

#include "ctensor/host/loop.h"
#include "ctensor/statistics.h"

namespace ct {

// A block of values, each of which updates one state and gets that state's result. Strides count
// elements.
struct RunningBlock {
  int64_t count;
  char* states;
  uint64_t bins;       // labels outside them share one more state, which stays empty
  const char* labels;  // perhaps the caller's own
  int64_t label_stride;
  bool narrow;  // int32 labels, or else int64
  const char* values;
  int64_t value_stride;
  char* results;
  int64_t result_stride;
  const uint8_t* skips;  // 1 for a value that updates nothing, and else 0; or null
};

struct RunningLoops {
  int64_t state_size;
  int order;
  void (*clear)(char* states, int64_t count);
  // Makes states that began empty what they would be had they begun as the earlier ones.
  void (*follow)(const char* earlier, char* later, int64_t count);
  // Returns whether some label was outside the bins.
  bool (*advance)(RunningBlock block);
};

template <class R>
struct Running {
  using State = typename R::State;
  using Value = typename R::Value;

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

  template <class Label, bool dense>
  static bool advance_by(RunningBlock block) {
    // Constant strides free registers, which makes a sum 1.4 times as fast.
    if constexpr (dense) block.label_stride = block.value_stride = block.result_stride = 1;
    constexpr int group = 8;    // labels read before any store: see GROUP in loop.pxd
    constexpr int ahead = 256;  // elements
    State* const states = reinterpret_cast<State*>(block.states);
    const Label* const labels = reinterpret_cast<const Label*>(block.labels);
    const Value* const values = reinterpret_cast<const Value*>(block.values);
    Value* const results = reinterpret_cast<Value*>(block.results);
    State unused = R::identity();
    bool dropped = false;
    const auto bin_at = [&](int64_t k) {
      return uint64_t(int64_t(read_once(labels + k * block.label_stride)));
    };
    const auto advance_unless_skipped = [&](int64_t k, uint64_t bin) {
      State& state = states[std::min(bin, block.bins)];
      const bool skip = (bin >= block.bins) | (block.skips && block.skips[k]);
      // Indexed, so as not to branch. A skipped value gives way to zero, which cannot overflow.
      const Value operands[2] = {values[k * block.value_stride], Value{}};
      State* const targets[2] = {&state, &unused};
      R::update(*targets[skip], operands[R::reports_overflow && skip], 0);
      results[k * block.result_stride] = result(state);
      dropped |= bin >= block.bins;
    };
    int64_t k = 0;
    for (; k + group <= block.count; k += group) {
      request<0>(labels, (k + ahead) * block.label_stride, sizeof(Label));
      request<0>(values, (k + ahead) * block.value_stride, sizeof(Value));
      uint64_t bins[group], highest = 0;
      for (int j = 0; j < group; ++j) {
        bins[j] = bin_at(k + j);
        highest = std::max(highest, bins[j]);
      }
      if (block.skips || highest >= block.bins) {
        for (int j = 0; j < group; ++j) advance_unless_skipped(k + j, bins[j]);
        continue;
      }
      const Value* value = values + k * block.value_stride;
      Value* out = results + k * block.result_stride;
      for (int j = 0; j < group; ++j, value += block.value_stride, out += block.result_stride) {
        R::update(states[bins[j]], *value, 0);
        *out = result(states[bins[j]]);
      }
    }
    for (; k < block.count; ++k) advance_unless_skipped(k, bin_at(k));
    return dropped;
  }

  template <class Label>
  static CT_INLINE bool advance_as(RunningBlock block) {
    const bool dense =
        block.label_stride == 1 && block.value_stride == 1 && block.result_stride == 1;
    return dense ? advance_by<Label, true>(block) : advance_by<Label, false>(block);
  }

  static bool advance(RunningBlock block) {
    return block.narrow ? advance_as<int32_t>(block) : advance_as<int64_t>(block);
  }

  static RunningLoops loops() { return {sizeof(State), R::order, clear, follow, advance}; }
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
