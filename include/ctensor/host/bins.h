// Counts places, and finds them eight at a time if every axis is EVEN. binning.h has the rule.
#pragma once

#include <algorithm>

#include "ctensor/binning.h"
#include "ctensor/host/vectors.h"

#if defined(__GNUC__) && defined(__x86_64__)
#include <immintrin.h>
#endif

namespace ct {

constexpr int COUNT_LAG = 64;             // places between finding one and counting it
constexpr uint32_t NEAR_CELLS = 1 << 17;  // the counters of more need prefetching

// Each addition to a counter waits for the one before. So the outside points are spread over eight
// cells after the last, and each cell has `1 << copy_bits` counters, which are taken in turn.
struct Counters {
  uint32_t* table;
  uint32_t cells;
  int copy_bits;

  // It reads every slot before any store: see GROUP in loop.pxd.
  CT_INLINE void count_eight(const int32_t* slots, int ahead) const {
    int64_t group[8];
    for (int j = 0; ahead && cells > NEAR_CELLS && j < 8; ++j) prefetch(table + slots[ahead + j]);
    for (int j = 0; j < 8; ++j) group[j] = read_once(slots + j);
    for (int j = 0; j < 8; ++j) ++table[group[j]];
  }
};

// It overwrites the places, up to the end of their last group of eight.
inline void count_places(const Counters to, int32_t* places, int count) {
  for (; count % 8; ++count) places[count] = -1;
  for (int k = 0; k < count; ++k) {
    places[k] = std::min<uint32_t>(places[k], to.cells + (k & 7)) << to.copy_bits | (k & ((1 << to.copy_bits) - 1));
  }
  for (int k = 0; k < count; k += 8) to.count_eight(places + k, k + COUNT_LAG < count ? COUNT_LAG : 0);
}

struct EvenAxis {
  const char *data, *ahead;  // it requests as much from `ahead` as it reads from `data`
  int64_t stride;
  uint32_t step;
  int32_t sure;  // the cells below it are never in doubt
  const Binning* rule;
};

// Writes the places of groups of eight points, or -1. Given a table, it counts them instead.
using EvenPlacer = void (*)(const EvenAxis* axes, uint32_t start, int count, int32_t* places, Counters to);

#if defined(__GNUC__) && defined(__x86_64__)
// Counting is bound by its stores, so the vector work and the wait for memory hide behind it.
template <int Axes, class T, bool Dense, bool CountsNear = false>
__attribute__((target("avx2"))) void place_evenly(const EvenAxis* given, uint32_t start, int count,
                                                  int32_t* places, const Counters to) {
  if (!CountsNear && Dense && to.table && to.cells <= NEAR_CELLS) {  // the same loop, with fewer branches
    return place_evenly<Axes, T, Dense, Dense>(given, start, count, places, to);
  }
  using Eight = Vector<uint32_t, 8>::type;
  EvenAxis axes[Axes];
  Binning rules[Axes];
  for (int a = 0; a < Axes; ++a) axes[a] = given[a], rules[a] = *given[a].rule;
  const Eight numbers = {0, 1, 2, 3, 4, 5, 6, 7}, spare = numbers + to.cells;
  for (int64_t k = 0; k < count; k += 8) {
    Eight place = Eight{} + start, outside = {};  // of the points 0 1 4 5 2 3 6 7
#pragma GCC unroll 3
    for (int a = 0; a < Axes; ++a) {
      const int64_t stride = Dense ? 1 : axes[a].stride;
      const T* const at = reinterpret_cast<const T*>(axes[a].data) + k * stride;
      prefetch_once(axes[a].ahead, k * stride * sizeof(T));
      const __m256d x[2] = {{at[0], at[stride], at[2 * stride], at[3 * stride]},
                            {at[4 * stride], at[5 * stride], at[6 * stride], at[7 * stride]}};
      __m256 fixed[2];
      for (int j = 0; j < 2; ++j) fixed[j] = __m256((x[j] - rules[a].origin) * rules[a].scale + rules[a].offset);
      Eight bins = Eight(_mm256_shuffle_ps(fixed[0], fixed[1], 0xdd)) - CELL_ZERO_BITS;
      const Eight is_near = Eight(Eight(_mm256_shuffle_ps(fixed[0], fixed[1], 0x88)) <= rules[a].doubt);
      if (CT_UNLIKELY(_mm256_movemask_ps(__m256(is_near & ~(bins - axes[a].sure))))) {  // as `bin_from_guess`
        const Eight beyond = Eight{} + uint32_t(rules[a].count + 1), i = bins < beyond ? bins : beyond;
        const double* const starts = starts_of(axes[a].rule);
        const __m256d low = {starts[i[0]], starts[i[1]], starts[i[4]], starts[i[5]]};
        const __m256d high = {starts[i[2]], starts[i[3]], starts[i[6]], starts[i[7]]};
        bins += Eight(_mm256_shuffle_ps(__m256(x[0] < low), __m256(x[1] < high), 0x88));
      }
      place += bins * axes[a].step;
      outside |= Eight(bins >= uint32_t(rules[a].count));
    }
    place |= outside;
    if (CountsNear || to.table) {
      place = (place < spare ? place : spare) << to.copy_bits | (numbers & ((1 << to.copy_bits) - 1));
      memcpy(places + k, &place, sizeof(place));
      if (k >= COUNT_LAG) to.count_eight(places + k - COUNT_LAG, CountsNear ? 0 : COUNT_LAG - 8);
    } else {
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(places + k), _mm256_permute4x64_epi64(__m256i(place), 0xd8));
    }
  }
  for (int k = std::max(count - COUNT_LAG, 0); to.table && k < count; k += 8) to.count_eight(places + k, 0);
}

template <class T, bool Dense>
constexpr EvenPlacer PLACERS[3] = {place_evenly<1, T, Dense>, place_evenly<2, T, Dense>, place_evenly<3, T, Dense>};

// For one to three axes. Null if the processor has none.
inline EvenPlacer even_placer(int axes, bool singles, bool dense) {
  if (!__builtin_cpu_supports("avx2")) return nullptr;
  if (singles) return (dense ? PLACERS<float, true> : PLACERS<float, false>)[axes - 1];
  return (dense ? PLACERS<double, true> : PLACERS<double, false>)[axes - 1];
}
#else
inline EvenPlacer even_placer(int, bool, bool) { return nullptr; }
#endif

}  // namespace ct
