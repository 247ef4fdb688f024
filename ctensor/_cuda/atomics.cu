// Scatter with atomics.
//
// Many updates into few cells would queue up on the same memory words. Each block then works on a
// copy of the cells in shared memory, and merges that into the real ones at the end.
#include "ctensor/cuda/updates.h"

#define CT_ATOMIC_REDUCERS(X)                                                        \
  X(SumU32, INTEGER_SUM) X(SumU64, INTEGER_SUM) X(CountU64, INTEGER_SUM)             \
  X(CountF64, INTEGER_SUM) X(SumF32, FLOAT_SUM) X(SumF64, FLOAT_SUM)                 \
  X(SumC64, FLOAT_SUM) X(SumC128, FLOAT_SUM) X(MeanF64, FLOAT_SUM)                   \
  X(MinI32, INTEGER_EXTREME) X(MinI64, INTEGER_EXTREME) X(MaxI32, INTEGER_EXTREME)   \
  X(MaxI64, INTEGER_EXTREME) X(MinF32, FLOAT_EXTREME) X(MinF64, FLOAT_EXTREME)       \
  X(MaxF32, FLOAT_EXTREME) X(MaxF64, FLOAT_EXTREME)

namespace ct::gpu {
namespace {

template <class R>
constexpr bool is_extreme = R::action == KEEPS_LOWEST || R::action == KEEPS_HIGHEST;

template <class State>
using Word = std::conditional_t<sizeof(State) % 8 == 0, uint64_t, uint32_t>;

template <class R>
CT_DEVICE bool is_identity(const typename R::State& state) {
  using State = typename R::State;
  struct Words {
    Word<State> word[sizeof(State) / sizeof(Word<State>)];
  };
  const Words held = bit_cast<Words>(state), identity = bit_cast<Words>(R::identity());
  bool same = true;
  CT_EACH(k, int(sizeof(State) / sizeof(Word<State>))) same &= held.word[k] == identity.word[k];
  return same;
}

template <class R>
CT_DEVICE void merge_atomically(typename R::State* cell, const typename R::State& later) {
  using State = typename R::State;
  if constexpr (is_extreme<R>) {
    // A cell only ever moves one way, so a value that loses to a stale copy has lost for good.
    Word<State>* word = reinterpret_cast<Word<State>*>(cell);
    for (Word<State> seen = *word;;) {
      State merged = bit_cast<State>(seen);
      R::merge(merged, later);
      const Word<State> expected = seen, wanted = bit_cast<Word<State>>(merged);
      if (wanted == expected) return;
      seen = compare_and_swap(word, expected, wanted);
      if (seen == expected) return;
    }
  } else if constexpr (is_complex<State>) {
    atomic_add(&cell->real, later.real);
    atomic_add(&cell->imag, later.imag);
  } else if constexpr (std::is_same_v<R, MeanF64>) {
    atomic_add(&cell->sum, later.sum);
    atomic_add(&cell->weight, later.weight);
  } else {
    atomic_add(cell, later);
  }
}

template <class R>
struct Apply {
  using State = typename R::State;
  Task task;
  Locator locator;
  int64_t count;  // of updates times columns

  template <bool Shared>
  CT_DEVICE void run(int64_t thread, State* cells) const {
    Batch<> batch(thread, count);
    int64_t updates[BATCH], columns[BATCH], bins[BATCH], from[BATCH] = {}, to[BATCH] = {};
    task.width.split(batch.items, updates, columns);
    locator.find(updates, bins, batch.live);
    if (task.width.value > 1) task.updates.columns.advance(columns, from);
    if constexpr (Shared) {
      CT_EACH(u, BATCH) to[u] = int(bins[u]) * int(task.width.value) + int(columns[u]);
    } else {
      task.cells.rows.advance(bins, to);
      if (task.width.value > 1) task.cells.columns.advance(columns, to);
    }
    task.updates.template visit<R>(updates, columns, from, batch.live, [&](int u, auto apply) {
      State state = R::identity();
      apply(state);
      if constexpr (is_extreme<R> && std::is_floating_point_v<State>) {
        const bool negative_zero = bit_cast<Word<State>>(state) == bit_cast<Word<State>>(-State(0));
        if (negative_zero || is_nan(state)) report(locator.findings->order_matters);
      }
      merge_atomically<R>(cells + to[u], state);
    });
  }

  CT_DEVICE void operator()(int64_t thread) const {
    run<false>(thread, reinterpret_cast<State*>(task.cells.data));
  }
};

template <class State>
CT_DEVICE State* cell_at(const Task& task, int64_t item) {
  const int64_t bin = task.width.divide(item);
  return reinterpret_cast<State*>(task.cells.data) + task.cells.rows(bin) +
         task.cells.columns(item - bin * task.width.value);
}

template <class R>
struct ApplyPrivately {
  using State = typename R::State;
  Apply<R> apply;
  int64_t threads;
  int cell_count;

  CT_DEVICE void operator()(const Block& block) const {
    State* cells = reinterpret_cast<State*>(block.shared);
    block.each_thread([&](int thread) {
      CT_NO_UNROLL
      for (int at = thread; at < cell_count; at += BLOCK_THREADS) cells[at] = R::identity();
    });
    block.each_thread([&](int thread) {
      const int64_t step = block.count * BLOCK_THREADS;
      CT_NO_UNROLL
      for (int64_t at = block.index * BLOCK_THREADS + thread; at < threads; at += step) {
        apply.template run<true>(at, cells);
      }
    });
    block.each_thread([&](int thread) {
      CT_NO_UNROLL
      for (int at = thread; at < cell_count; at += BLOCK_THREADS) {
        if (!is_identity<R>(cells[at])) {
          merge_atomically<R>(cell_at<State>(apply.task, at), cells[at]);
        }
      }
    });
  }
};

template <class R>
void apply_with(const Task& task, const Bins& bins, int64_t count) {
  const Apply<R> body{task, bins.locator, count * task.width.value};
  const int64_t threads = Batch<>::threads_for(body.count);
  if constexpr (!is_pack<typename R::State>) {
    const int64_t cells = bins.count * task.width.value, bytes = cells * sizeof(typename R::State);
    if (bytes <= limits().shared_bytes && body.count >= 16 * limits().multiprocessors * cells) {
      const int64_t blocks =
          std::min<int64_t>(divide_up(threads, BLOCK_THREADS), 2 * limits().multiprocessors);
      return launch_blocks(int(blocks), int(bytes), ApplyPrivately<R>{body, threads, int(cells)});
    }
  }
  launch(threads, body);
}

// A Cell may be narrower than the states.
template <class R, class Cell = typename R::State>
struct Merge {
  using State = typename R::State;
  Task task;
  const State* states;

  CT_DEVICE void operator()(int64_t item) const {
    const State later = states[item];
    if (is_identity<R>(later)) return;
    Cell& cell = *cell_at<Cell>(task, item);
    if constexpr (std::is_same_v<Cell, State>) R::merge(cell, later);
    else Sum<Cell, State>::update(cell, later, 0);
  }
};

// Bins share counters if there are many, so a count may be too high but never too low.
struct CountUpdates {
  Locator locator;
  int64_t count;
  int* counters;
  int bits;
  bool hashed;

  CT_DEVICE void operator()(int64_t thread) const {
    Batch<> batch(thread, count);
    int64_t bins[BATCH];
    locator.find(batch.items, bins, batch.live);
    CT_EACH(u, BATCH) {
      if (!batch.live[u]) continue;
      int* counter = counters + (hashed ? uint64_t(bins[u]) * 0x9E3779B97F4A7C15 >> (64 - bits) : bins[u]);
      if (*counter <= MOST_ADDITIONS) atomic_add(counter, 1);  // so few queue up at a busy one
    }
  }
};

template <class Use>
void with_reducer(const Task& task, Use use) {
  if (task.packed) {
    const bool is_single = REDUCERS[task.reducer].value_dtype == FLOAT32;
    return is_single ? use(PackedSum<float>{}) : use(PackedSum<double>{});
  }
#define CT_TRY(name, kind) \
  if (task.reducer == name##Id) return use(name{});
  CT_ATOMIC_REDUCERS(CT_TRY)
#undef CT_TRY
  throw Failure{CT_CUDA_INTERNAL_ERROR};
}

}  // namespace

Atomics atomics_for(int reducer) {
#define CT_TRY(name, kind) \
  if (reducer == name##Id) return Atomics::kind;
  CT_ATOMIC_REDUCERS(CT_TRY)
#undef CT_TRY
  return Atomics::UNSUPPORTED;
}

void apply_atomically(const Task& task, const Bins& bins, int64_t count) {
  with_reducer(task, [&](auto reducer) { apply_with<decltype(reducer)>(task, bins, count); });
}

void merge_states(const Task& task, const char* states, int64_t bins) {
  with_reducer(task, [&](auto reducer) {
    using R = decltype(reducer);
    launch(bins * task.width.value,
           Merge<R>{task, reinterpret_cast<const typename R::State*>(states)});
  });
}

void merge_wide_sums(const Task& task, const char* sums, int64_t bins) {
  const int64_t cells = bins * task.width.value;
  if (task.reducer == SumF64Id) {
    launch(cells, Merge<SumF64, float>{task, reinterpret_cast<const double*>(sums)});
  } else {
    launch(cells, Merge<SumC128, Complex<float>>{task, reinterpret_cast<const Complex<double>*>(sums)});
  }
}

bool has_busy_bin(const Bins& bins, int64_t count, Workspace& workspace) {
  int bits = 4;
  while (int64_t{8} << bits < count) ++bits;
  const int64_t size = std::min(bins.count, int64_t{1} << bits);
  int* counters = workspace.take<int>(size);
  Findings* findings = bins.locator.findings;
  set_bytes(counters, 0, size * sizeof(int));
  launch(Batch<>::threads_for(count), CountUpdates{bins.locator, count, counters, bits, size < bins.count});
  launch(size, CT_LAMBDA(int64_t k) {
    if (counters[k] > MOST_ADDITIONS) report(findings->busy);
  });
  return collect(findings).busy;
}

}  // namespace ct::gpu
