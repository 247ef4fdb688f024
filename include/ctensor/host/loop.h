// What the Cython loops need from C++: reducers behind untyped pointers, and processor hints.
//
// A null `R*` carries a reducer's type, since Cython can specialise on types but not call their
// static members.
#pragma once

#include "ctensor/host/float_flags.h"
#include "ctensor/statistics.h"

#if defined(__SSE2__) || defined(_M_X64)
#include <emmintrin.h>
#endif

namespace ct {

// These must be inlined early: GCC finds no effect in a function that only prefetches, and drops
// calls to it. The address may come from an unchecked index, so it avoids pointer arithmetic.
template <int Locality>
CT_INLINE void request(const void* base, int64_t index, int64_t step) {
  const auto address = reinterpret_cast<const char*>(uintptr_t(base) + uintptr_t(index) * step);
#if defined(__GNUC__)
  __builtin_prefetch(address, 0, Locality);
#elif defined(_M_X64)
  _mm_prefetch(address, Locality == 0 ? _MM_HINT_NTA : Locality == 2 ? _MM_HINT_T1 : _MM_HINT_T0);
#endif
}

CT_INLINE void prefetch(const void* address) { request<3>(address, 0, 0); }

CT_INLINE void prefetch_at(const char* base, int64_t index, int64_t step) {
  request<3>(base, index, step);
}

// Into the second-level cache, which holds more and keeps more requests pending than the first.
CT_INLINE void prefetch_far(const char* base, int64_t index, int64_t step) {
  request<2>(base, index, step);
}

// For data that is read once: it should not push a table out of the caches.
CT_INLINE void prefetch_once(const char* base, int64_t offset) { request<0>(base, offset, 1); }

// Requests the first `size` bytes of a row, wherever it starts within a cache line.
template <int Locality = 3>
CT_INLINE void prefetch_row(const char* base, int64_t index, int64_t step, int64_t size) {
  for (int64_t byte = 0; byte < size - 1; byte += 64) request<Locality>(base + byte, index, step);
  request<Locality>(base + size - 1, index, step);
}

CT_INLINE void prefetch_far_row(const char* base, int64_t index, int64_t step, int64_t size) {
  prefetch_row<2>(base, index, step, size);
}

// Real loads, one for each cache line. A burst of prefetches this long would mostly be dropped.
CT_INLINE void load_lines(const char* data, int64_t size) {
  for (int64_t byte = 0; byte < size; byte += 64) (void) *static_cast<const volatile char*>(data + byte);
}

// Another thread may rewrite a caller's index: the value checked must be the value used.
template <class T>
CT_INLINE T read_once(const T* address) {
  return *static_cast<const volatile T*>(address);
}

// `chosen ? address : other` without a branch, which would be mispredicted half the time.
CT_INLINE char* choose(bool chosen, const char* base, int64_t index, int64_t step, char* other) {
  const uintptr_t address = uintptr_t(base) + uintptr_t(index) * uintptr_t(step);
  return reinterpret_cast<char*>(uintptr_t(other) ^ ((uintptr_t(other) ^ address) & (0 - uintptr_t(chosen))));
}

template <class R>
CT_INLINE int64_t state_size(R*) { return sizeof(typename R::State); }

template <class R>
CT_INLINE int64_t value_size(R*) { return sizeof(typename R::Value); }

template <class R>
CT_INLINE typename R::State& state_at(char* cell) {
  return *reinterpret_cast<typename R::State*>(cell);
}

template <class R>
CT_INLINE typename R::Value value_at(const char* value) {
  return *reinterpret_cast<const typename R::Value*>(value);
}

template <class R>
CT_INLINE void reset(R*, char* cell) { state_at<R>(cell) = R::identity(); }

template <class R>
CT_INLINE void update(R*, char* cell, const char* value, int64_t position) {
  R::update(state_at<R>(cell), value_at<R>(value), position);
}

#if defined(__SSE2__) || defined(_M_X64)
// Summary::update, bit for bit, with half the loads and stores.
CT_INLINE void update(Summary*, char* cell, const char* given, int64_t) {
  Summary::State& state = state_at<Summary>(cell);
  double* const fields = reinterpret_cast<double*>(cell);
  const double value = value_at<Summary>(given);
  const __m128d twice = _mm_set1_pd(value), one = _mm_set1_pd(1);
  const __m128d mean_spread = _mm_loadu_pd(fields), before = _mm_loadu_pd(fields + 2);
  const __m128d extremes = _mm_loadu_pd(fields + 4);
  const __m128d weight_sum = _mm_add_pd(before, _mm_move_sd(twice, one));
  const __m128d distance = _mm_sub_sd(twice, mean_spread);
  const __m128d step = _mm_mul_sd(distance, _mm_div_sd(one, weight_sum));
  const __m128d growth = _mm_mul_sd(_mm_mul_sd(before, step), distance);
  _mm_storeu_pd(fields, _mm_add_pd(mean_spread, _mm_unpacklo_pd(step, growth)));
  _mm_storeu_pd(fields + 2, weight_sum);
  _mm_storeu_pd(fields + 4, _mm_move_sd(_mm_max_pd(twice, extremes), _mm_min_pd(twice, extremes)));
  if (CT_UNLIKELY(is_nan(value * 0))) {
    Moments<double>::spoil_unless_finite(state.moments, value);
    if (is_nan(value) && !is_nan(state.lowest)) state.lowest = state.highest = value;
  }
}
#endif

// float16 is rounded in software, which would leave the processor's overflow flag unset.
template <template <class, class> class Arithmetic, class V>
CT_INLINE void update(Arithmetic<Half, V>*, char* cell, const char* given, int64_t position) {
  using R = Arithmetic<Half, V>;
  const auto is_infinite = [](Half half) { return (half.bits & 0x7fff) == 0x7c00; };
  const Half before = state_at<R>(cell);
  R::update(state_at<R>(cell), value_at<R>(given), position);
  if (CT_UNLIKELY(is_infinite(state_at<R>(cell))) && !is_infinite(before) &&
      std::isfinite(convert<double>(value_at<R>(given)))) {
    raise_overflow();
  }
}

// An update without a branch, for values that are left out at random: those add zero instead.
CT_INLINE double zero_unless(bool kept, double value) {
  return bit_cast<double>(bit_cast<uint64_t>(value) & (0 - uint64_t(kept)));
}

CT_INLINE void blend(Sum<double>*, char* cell, double value, bool kept) {
  state_at<Sum<double>>(cell) += zero_unless(kept, value);
}

CT_INLINE void blend(Mean<double>*, char* cell, double value, bool kept) {
  Mean<double>::merge(state_at<Mean<double>>(cell),
                      {zero_unless(kept, value), {{zero_unless(kept, 1)}}});
}

CT_INLINE void blend(Count<double>*, char* cell, double, bool kept) {
  state_at<Count<double>>(cell) += kept;
}

// Where most updates lose to the state, a loop may sift those out first, without a branch.
template <class R>
CT_INLINE bool sifts(R*) { return false; }

template <class T, Choice choice>
CT_INLINE bool sifts(Pick<T, choice>*) { return Pick<T, choice>::is_contest; }

template <class R>
CT_INLINE bool loses(R*, char*, const char*) { return false; }

template <class T, Choice choice, class R = Pick<T, choice>>
CT_INLINE bool loses(Pick<T, choice>*, char* cell, const char* value) {
  return R::loses(state_at<R>(cell), value_at<R>(value));
}

template <class R>
CT_INLINE void update_weighted(R*, char* cell, const char* value, const char* weight,
                               int64_t position) {
  R::update(state_at<R>(cell), value_at<R>(value), value_at<R>(weight), position);
}

template <class R>
CT_INLINE void merge(R*, char* cell, char* later) {
  R::merge(state_at<R>(cell), state_at<R>(later));
}

template <class R>
CT_INLINE bool holds_nan(R*, const char* value) { return is_nan(value_at<R>(value)); }

// Room for one state or value. As a local that only `move_*` and the calls above touch, it stays in
// registers.
struct alignas(16) Slot {
  char bytes[MAX_STATE_BYTES];
};

template <class R>
CT_INLINE void move_state(R*, char* to, char* from) {
  state_at<R>(to) = state_at<R>(from);
}

template <class R>
CT_INLINE void move_value(R*, char* to, const char* from) {
  *reinterpret_cast<typename R::Value*>(to) = value_at<R>(from);
}

template <class To, class From>
CT_INLINE void convert_into(To* to, const From* from) { *to = convert<To>(*from); }

template <class T>
CT_INLINE void negate_in_place(T* value) { *value = negate(*value); }

using Complex64 = Complex<float>;
using Complex128 = Complex<double>;

// CT_WIDEST(f) is `f` compiled again for AVX2 where the processor has it, and otherwise `f`.
#if defined(__GNUC__) && defined(__x86_64__)
template <auto function, class... Arguments>
__attribute__((target("avx2"), flatten)) auto with_avx2(Arguments... arguments) {
  return function(arguments...);
}

template <auto function, class Result, class... Arguments>
auto widest(Result (*)(Arguments...)) -> Result (*)(Arguments...) {
  return __builtin_cpu_supports("avx2") ? with_avx2<function, Arguments...> : function;
}
#define CT_WIDEST(function) ct::widest<function>(function)
#else
#define CT_WIDEST(function) (function)
#endif

}  // namespace ct
