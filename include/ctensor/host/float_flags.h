// Raising the processor's floating-point flags, where NumPy will look for them.
#pragma once

#include <cfenv>
#include <cfloat>

namespace ct {

// By real arithmetic, since `feraiseexcept` may set only the x87 unit's flags, as MinGW's does.
inline void raise_flags(int flags) {
  volatile double huge = DBL_MAX, tiny = DBL_MIN, zero = 0;
  [[maybe_unused]] volatile double result;
  if (flags & FE_OVERFLOW) result = huge * huge;
  if (flags & FE_UNDERFLOW) result = tiny * tiny;
  if (flags & FE_DIVBYZERO) result = huge / zero;
  if (flags & FE_INVALID) result = zero / zero;
}

inline void raise_overflow() { raise_flags(FE_OVERFLOW); }

}  // namespace ct
