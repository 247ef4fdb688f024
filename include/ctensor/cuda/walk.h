// From a position in C order to an offset in memory, for several positions at a time.
//
// Kernels work on batches: each thread issues the loads of N items before it uses any of them,
// which keeps enough loads in flight to fill the memory bus, and pays for each run-time choice
// once.
#pragma once

#include "ctensor/cuda/launch.h"

#define CT_EACH(u, count) CT_UNROLL for (int u = 0; u < count; ++u)

namespace ct::gpu {

constexpr int BATCH = 4;

// The items of one thread. Neighbouring threads hold neighbouring items, so that access coalesces.
template <int N = BATCH>
struct Batch {
  int64_t items[N];  // one past the end repeats the last item: it may be read but not written
  bool live[N];

  static int64_t threads_for(int64_t count) { return divide_up(count, N * THREADS) * THREADS; }

  CT_DEVICE Batch(int64_t thread, int64_t count) {
    const int64_t lane = thread & (THREADS - 1), first = (thread - lane) * N + lane;
    CT_EACH(u, N) {
      live[u] = first + u * THREADS < count;
      items[u] = live[u] ? first + u * THREADS : count - 1;
    }
  }
};

// Division by a fixed positive number as a multiplication, exact for dividends in 0..2^63-1.
struct Divisor {
  int64_t value;
  uint64_t magic;
  int shift;

  static Divisor of(int64_t value) {
    int shift = 0;
    while ((uint64_t{1} << shift) < uint64_t(value)) ++shift;
    const unsigned __int128 excess = (uint64_t{1} << shift) - uint64_t(value);
    return {value, uint64_t((excess << 64) / uint64_t(value)) + 1, shift};
  }

  CT_DEVICE int64_t divide(int64_t dividend) const {
    return int64_t((multiply_high(dividend, magic) + dividend) >> shift);
  }

  template <int N>
  CT_DEVICE void split(const int64_t (&items)[N], int64_t (&rows)[N], int64_t (&columns)[N]) const {
    if (value == 1) {
      CT_EACH(u, N) rows[u] = items[u], columns[u] = 0;
      return;
    }
    CT_EACH(u, N) {
      rows[u] = divide(items[u]);
      columns[u] = items[u] - rows[u] * value;
    }
  }
};

// One operand's axes, collapsed on their own, so that a dense operand never divides.
struct Walk {
  struct Axis {
    Divisor extent;
    int64_t stride;
  };
  static constexpr int NEAR = 3;

  int64_t outer_stride;
  int inner_count;
  Axis near[NEAR];  // innermost first
  const Axis* far;  // the rest, in device memory: kernel parameters are small

  static Walk line(int64_t stride) { return {stride, 0, {}, nullptr}; }

  static Walk over(int ndim, const int64_t* shape, const int64_t* strides, Workspace& workspace) {
    int64_t extents[MAX_DIMS], steps[MAX_DIMS];
    int64_t* const operands[] = {steps};
    std::copy_n(shape, ndim, extents);
    std::copy_n(strides, ndim, steps);
    ndim = collapse(extents, operands, 1, 0, ndim, 0);
    Walk walk = line(ndim ? steps[0] : 0);
    Axis axes[MAX_DIMS];
    for (int d = ndim - 1; d > 0; --d) {
      axes[walk.inner_count++] = {Divisor::of(extents[d]), steps[d]};
    }
    std::copy_n(axes, std::min(walk.inner_count, int(NEAR)), walk.near);
    if (walk.inner_count > NEAR) {
      Axis* far = workspace.take<Axis>(walk.inner_count - NEAR);
      upload(far, axes + NEAR, (walk.inner_count - NEAR) * sizeof(Axis));
      walk.far = far;
    }
    return walk;
  }

  // Adds the offset of each position to `offsets`.
  template <int N>
  CT_DEVICE void advance(const int64_t (&positions)[N], int64_t (&offsets)[N]) const {
    int64_t rest[N];
    CT_EACH(u, N) rest[u] = positions[u];
    CT_NO_UNROLL
    for (int d = 0; d < inner_count; ++d) {
      Axis axis;
      if (d < NEAR) axis = near[d];
      else axis = far[d - NEAR];
      CT_EACH(u, N) {
        const int64_t quotient = axis.extent.divide(rest[u]);
        offsets[u] += (rest[u] - quotient * axis.extent.value) * axis.stride;
        rest[u] = quotient;
      }
    }
    CT_EACH(u, N) offsets[u] += rest[u] * outer_stride;
  }

  CT_DEVICE int64_t operator()(int64_t position) const {
    const int64_t positions[1] = {position};
    int64_t offsets[1] = {0};
    advance(positions, offsets);
    return offsets[0];
  }
};

// Reorders the axes of views of one shape so that the first view is walked in memory order.
inline void sort_axes(View* views, int count) {
  for (int d = 1; d < views->ndim; ++d) {
    for (int e = d; e > 0 && std::abs(views->strides[e - 1]) < std::abs(views->strides[e]); --e) {
      for (View* view = views; view < views + count; ++view) {
        std::swap(view->shape[e - 1], view->shape[e]);
        std::swap(view->strides[e - 1], view->strides[e]);
      }
    }
  }
}

inline bool is_aligned(const void* address, int64_t bytes) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

}  // namespace ct::gpu
