// The CPU's loops that finalize a dense table of states, for each reducer. fold.h resets and merges it.
#pragma once

#include "ctensor/host/exact_results.h"
#include "ctensor/host/loop.h"
#include "ctensor/reducer_list.h"

namespace ct::tables {

// A state with fewer than `min_count` values gives zero, which cannot overflow when it is converted.
// Returns whether some state had a negative weight.
template <class R, class As>
bool finalize(const char* table, int64_t count, const int64_t* counts, int64_t min_count,
              double ddof, char* out) {
  const auto states = reinterpret_cast<const typename R::State*>(table);
  const auto results = reinterpret_cast<ResultOf<R, As>*>(out);
  bool refused = false;
  for (int64_t k = 0; k < count; ++k) {
    refused |= R::had_negative_weight(states[k]);
    if (min_count && counts[k] < min_count) results[k] = {};
    else results[k] = R::finalize(states[k], As{{counts[k], ddof}});
  }
  return refused;
}

using Finalizer = bool (*)(const char*, int64_t, const int64_t*, int64_t, double, char*);

struct TableLoops {
  Finalizer finalize[RESULT_COUNT];
};

template <class R, class As>
Finalizer finalizer() {
  if constexpr (!offers<R, As>) {
    return nullptr;
  } else if constexpr (R::in_cell && std::is_same_v<As, as::Value>) {
    return finalize<Set<typename R::State>, As>;  // one copying loop for each type
  } else if constexpr (!R::in_cell && !R::spills && std::is_same_v<ResultOf<R, As>, double>) {
    constexpr Finalizer loop = finalize<R, As>;  // it may divide or take a logarithm
    return CT_WIDEST(loop);
  } else {
    return finalize<R, As>;
  }
}

template <class R>
TableLoops loops_of() {
#define CT_FINALIZER(name) finalizer<R, as::name>(),
  return {{CT_RESULTS(CT_FINALIZER)}};
#undef CT_FINALIZER
}

inline const TableLoops TABLE_LOOPS[] = {
#define CT_LOOPS(name, ...) loops_of<name>(),
    CT_ALL_REDUCERS(CT_LOOPS)
#undef CT_LOOPS
};

}  // namespace ct::tables
