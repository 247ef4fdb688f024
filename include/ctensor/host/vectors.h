// Short vectors of numbers, where the compiler has them.
#pragma once

#include <algorithm>

#include "ctensor/host/loop.h"

namespace ct {

// Compilers keep an array of a few vectors in registers, but not one of many scalars.
template <class T, int Count>
struct Vector;

template <class T>
struct Vector<T, 1> {
  using type = T;
  struct InMemory {
    type value;
  };
};

#if defined(__GNUC__)
constexpr int VECTOR_BYTES = 32;

template <class T, int Count>
struct Vector {
  typedef T type __attribute__((vector_size(Count * sizeof(T))));
  struct __attribute__((packed, may_alias)) InMemory {
    type value;
  };
};
#else
constexpr int VECTOR_BYTES = 0;
#endif

}  // namespace ct
