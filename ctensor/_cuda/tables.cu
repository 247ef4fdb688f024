// Passes over a whole table of reducer states. Each is one kernel, which branches on the reducer.
#include "ctensor/cuda/updates.h"

namespace ct::gpu {
namespace {

struct Pattern {
  alignas(8) char bytes[MAX_STATE_BYTES];
};

template <class R>
Pattern identity_of() {
  const typename R::State identity = R::identity();
  Pattern pattern{};
  memcpy(pattern.bytes, &identity, sizeof identity);
  return pattern;
}

template <class Unit>
struct Repeat {
  Unit* target;
  Divisor period;
  Pattern pattern;

  CT_DEVICE void operator()(int64_t at) const {
    target[at] =
        reinterpret_cast<const Unit*>(pattern.bytes)[at - period.divide(at) * period.value];
  }
};

template <class Unit>
void repeat(const Pattern& pattern, int64_t bytes, char* target, int64_t count) {
  const int64_t period = bytes / sizeof(Unit);
  launch(count * period,
         Repeat<Unit>{reinterpret_cast<Unit*>(target), Divisor::of(period), pattern});
}

// Calls `step.apply<R>(cell)` for the reducer with that id.
template <class Step>
struct ForReducer {
  int reducer;
  Step step;

  CT_DEVICE void operator()(int64_t cell) const {
    switch (reducer) {
#define CT_CASE(name, ...) \
  case name##Id: return step.template apply<name>(cell);
      CT_REDUCERS(CT_CASE)
#undef CT_CASE
    }
  }
};

struct UpdateOnce {
  char* states;
  const char* values;

  template <class R>
  CT_DEVICE void apply(int64_t cell) const {
    R::update(reinterpret_cast<typename R::State*>(states)[cell],
              reinterpret_cast<const typename R::Value*>(values)[cell], 0);
  }
};

struct MergeLater {
  char* states;
  const char* later;

  template <class R>
  CT_DEVICE void apply(int64_t cell) const {
    using State = typename R::State;
    R::merge(reinterpret_cast<State*>(states)[cell], reinterpret_cast<const State*>(later)[cell]);
  }
};

struct WriteResult {
  Finalize work;
  int* refused;  // null unless there were weights

  template <class R>
  CT_DEVICE int64_t count_of(const typename R::State& state, int64_t shared) const {
    if constexpr (offers<R, as::Count>) {
      if (work.count_result == CountResult) return R::finalize(state, as::Count{});
    }
    if constexpr (offers<R, as::Occupied>) {
      if (work.count_result == OccupiedResult) return R::finalize(state, as::Occupied{});
    }
    return shared;
  }

  template <class R, class As>
  CT_DEVICE void write(const typename R::State& state, int64_t count, int64_t cell) const {
    if constexpr (offers<R, As>) {
      const auto result = R::finalize(state, As{{count, work.ddof}});
      if constexpr (std::is_same_v<ResultOf<R, As>, uint64_t>) {
        if (work.result_dtype == INT64) {
          return store_converted(work.out, work.dtype, cell, int64_t(result));
        }
      }
      store_converted(work.out, work.dtype, cell, result);
    }
  }

  template <class R>
  CT_DEVICE void apply(int64_t cell) const {
    using State = typename R::State;
    const int64_t* shared = work.counts ? work.counts + cell / work.row % work.bins : nullptr;
    const State state = work.states ? reinterpret_cast<const State*>(work.states)[cell]
                                    : *reinterpret_cast<const State*>(shared);
    const int64_t count = count_of<R>(state, shared ? *shared : 0);
    if (refused && R::had_negative_weight(state)) report(*refused);
    if (count < work.min_count) {
      const int64_t size = item_size(work.dtype);
      for (int64_t at = 0; at < size; ++at) work.out[cell * size + at] = work.fill[at];
      return;
    }
    switch (work.result) {
#define CT_CASE(name) \
  case name##Result: return write<R, as::name>(state, count, cell);
      CT_RESULTS(CT_CASE)
#undef CT_CASE
    }
  }
};

template <class Step>
void for_each_state(int reducer, int64_t count, const Step& step) {
  launch(count, ForReducer<Step>{reducer, step});
}

}  // namespace

void fill_identity(int reducer, char* cells, int64_t count) {
#define CT_IDENTITY(name, ...) identity_of<name>(),
  static const Pattern identities[] = {CT_REDUCERS(CT_IDENTITY)};
#undef CT_IDENTITY
  const int64_t bytes = REDUCERS[reducer].state_size;
  if (bytes % 8 == 0) repeat<uint64_t>(identities[reducer], bytes, cells, count);
  else if (bytes == 4) repeat<uint32_t>(identities[reducer], bytes, cells, count);
  else repeat<uint8_t>(identities[reducer], bytes, cells, count);
}

}  // namespace ct::gpu

using namespace ct;
using namespace ct::gpu;

int ct_cuda_reset(int device, int reducer, char* states, int64_t count, const char* values) {
  return guarded(device, [&](Workspace&) {
    fill_identity(reducer, states, count);
    if (values) for_each_state(reducer, count, UpdateOnce{states, values});
  });
}

int ct_cuda_merge(int device, int reducer, char* states, int64_t count, const char* later) {
  return guarded(device,
                 [&](Workspace&) { for_each_state(reducer, count, MergeLater{states, later}); });
}

int ct_cuda_finalize(int device, const Finalize* work, int* refused) {
  return guarded(device, [&](Workspace& workspace) {
    int* found = work->weighted ? workspace.take<int>(1) : nullptr;
    if (found) set_bytes(found, 0, sizeof *found);
    for_each_state(work->reducer, work->cells, WriteResult{*work, found});
    if (found) download(refused, found, sizeof *found);
  });
}
