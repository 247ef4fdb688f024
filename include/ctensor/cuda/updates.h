// What the two scatter methods, folding and atomics, have in common.
#pragma once

#include "ctensor/accuracy.h"
#include "ctensor/cuda/locate.h"
#include "ctensor/reducer_list.h"

namespace ct::gpu {

// A sum over rows that are aligned runs of Packs. Each lane gets the bits that Sum<T> would give.
template <class T>
struct PackedSum : Reducer {
  using State = Pack<T>;
  using Value = Pack<T>;
  static constexpr Order order = ROUNDED;
  static CT_INLINE State identity() {
    State state;
    for (int k = 0; k < State::lanes; ++k) state.lane[k] = Sum<T>::identity();
    return state;
  }
  static CT_INLINE void merge(State& state, const State& later) {
    for (int k = 0; k < State::lanes; ++k) state.lane[k] += later.lane[k];
  }
  static CT_INLINE void update(State& state, Value value, int64_t) { merge(state, value); }
  static CT_INLINE void update(State& state, Value value, T weight, int64_t) {
    for (int k = 0; k < State::lanes; ++k) state.lane[k] += value.lane[k] * weight;
  }
};

// Whether it adds in single precision, which a cell can bear for only MOST_ADDITIONS updates.
template <class R>
constexpr bool may_drift =
    std::is_same_v<R, SumF32> || std::is_same_v<R, SumC64> || std::is_same_v<R, PackedSum<float>>;

template <class Value>
struct WeightOf {
  using Type = Value;
};
template <class T>
struct WeightOf<Pack<T>> {
  using Type = T;
};

// An operand that differs within an update. It lies in device memory, and is read in a call, so
// that kernels keep no registers for it.
struct PerElement {
  Elements elements;
  Walk rows, columns;
};

template <class T>
CT_DEVICE_CALL T load_element(const PerElement* operand, int64_t update, int64_t column) {
  const int64_t at = operand->rows(update) + operand->columns(column);
  return load_converted<T>(operand->elements.data, operand->elements.dtype, at);
}

// The values of a scatter, in the order in which a kernel visits them.
struct Updates {
  Elements values;
  Integers rows;  // visit j reads the slice that starts at rows[j] * row_stride
  int64_t row_stride;
  Walk columns;
  Integers order;       // the number of the update at each visit
  const char* weights;  // null, or one for each visit, in the reducer's value dtype
  bool skip_nan, negate;
  const PerElement* mask = nullptr;
  const PerElement* element_weights = nullptr;  // in place of `weights`

  // Calls absorb(u, apply) for each live visit, where apply(state) folds that visit into a state.
  template <class R, int N, class Absorb>
  CT_DEVICE void visit(const int64_t (&visits)[N], const int64_t (&column_numbers)[N],
                       const int64_t (&column_offsets)[N], const bool (&live)[N],
                       Absorb absorb) const {
    using Value = typename R::Value;
    using Weight = typename WeightOf<Value>::Type;
    int64_t at[N];
    Value value[N];
    Weight weight[N] = {};
    rows.load(visits, at);
    if (weights) CT_EACH(u, N) weight[u] = reinterpret_cast<const Weight*>(weights)[visits[u]];
    CT_EACH(u, N) at[u] = at[u] * row_stride + column_offsets[u];
    values.load(at, value);
    CT_EACH(u, N) {
      if (!live[u]) continue;
      if constexpr (!is_pack<Value>) {
        if (skip_nan && is_nan(value[u])) continue;
        if (negate) value[u] = ct::negate(value[u]);
        if (mask && !load_element<uint8_t>(mask, order[visits[u]], column_numbers[u])) continue;
        if (element_weights) {
          weight[u] = load_element<Weight>(element_weights, order[visits[u]], column_numbers[u]);
        }
      }
      absorb(u, [&](typename R::State& state) {
        if (weights || element_weights) R::update(state, value[u], weight[u], order[visits[u]]);
        else R::update(state, value[u], order[visits[u]]);
      });
    }
  }
};

// A table of states: one row for each bin.
struct Cells {
  char* data;
  Walk rows, columns;
};

// One reduction of a scatter.
struct Task {
  int reducer;
  bool packed;  // it adds float32 or float64, and everything counts in Packs
  int summation;
  bool in_order;  // as in Scatter
  Divisor width;
  Updates updates;
  Cells cells;
};

// Runs of visits that each belong to one bin.
struct Segments {
  int64_t count;
  int64_t visits;
  const int64_t* offsets;  // count + 1 entries; null for one segment that holds every visit
  Integers bins;           // the bin at each visit; without data, segment s is bin s
};

// Folds each segment into its bin in visiting order. Nothing is written if it fails to allocate.
void fold(const Task& task, const Segments& segments, Workspace& workspace);

// Fills new, dense cells with the reducer's identity.
void fill_identity(int reducer, char* cells, int64_t count);

enum class Atomics {
  UNSUPPORTED,
  FLOAT_SUM,        // the order changes the rounding
  INTEGER_SUM,      // the order changes nothing
  INTEGER_EXTREME,  // likewise, and most updates only read
  FLOAT_EXTREME,    // the order picks among equal zeros and among NaNs; finds `order_matters` then
};
Atomics atomics_for(int reducer);

// Applies `count` updates in any order, leaving out those with a bad index.
void apply_atomically(const Task& task, const Bins& bins, int64_t count);

// Merges dense states, `task.width` for each bin, into the task's cells.
void merge_states(const Task& task, const char* states, int64_t bins);

// Likewise for float64 or complex128 sums, into cells of single precision.
void merge_wide_sums(const Task& task, const char* sums, int64_t bins);

// Whether some bin may get more than MOST_ADDITIONS updates. It checks the indices, and waits.
bool has_busy_bin(const Bins& bins, int64_t count, Workspace& workspace);

}  // namespace ct::gpu
