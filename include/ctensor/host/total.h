// A running sum whose error does not grow with the count: float32 and complex64 add up in double
// precision, and are rounded once. Other types add up as they are. All zero bits are an empty sum.
#pragma once

#include "ctensor/number.h"

namespace ct {

template <class T>
struct Total {
  using Wide = std::conditional_t<std::is_same_v<T, float>, double,
                                  std::conditional_t<std::is_same_v<T, Complex<float>>, Complex<double>, T>>;
  Wide sum;

  CT_INLINE void add(T value) { sum = ct::add(sum, convert<Wide>(value)); }
  CT_INLINE T rounded() const { return convert<T>(sum); }
};

template <class T>
CT_INLINE bool widens(const T*) { return sizeof(Total<T>) > sizeof(T); }

// Moves short sums into their totals, which start from them if they are the `first`. Inlined, it
// would keep GCC from vectorising the loops that make the sums.
template <class T>
#if defined(__GNUC__)
__attribute__((noinline))
#endif
void carry(T* sums, Total<T>* totals, int64_t count, bool first) {
  for (int64_t k = 0; k < count; ++k) {
    if (first) totals[k] = {};
    totals[k].add(sums[k]);
    sums[k] = {};
  }
}

template <class T>
CT_INLINE void round_totals(T* sums, const Total<T>* totals, int64_t count) {
  for (int64_t k = 0; k < count; ++k) sums[k] = totals[k].rounded();
}

}  // namespace ct
