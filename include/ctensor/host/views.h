// Typed memoryviews of memory that the caller keeps alive.
//
// Acquiring one through the buffer protocol needs the GIL and takes as long as a whole small call.
// These fill in Cython's slice with `None` as its owner, which it never counts references to, and
// compile to the same code as pointers. Include them from Cython modules only.
#pragma once

#include "ctensor/platform.h"

namespace ct {

template <int Ndim>
struct Borrowed {
  const void* data;
  int64_t shape[Ndim];
  int64_t steps[Ndim];  // bytes

  template <class Slice>
  CT_INLINE operator Slice() const {
    Slice slice;
    slice.memview = reinterpret_cast<decltype(slice.memview)>(Py_None);
    slice.data = static_cast<char*>(const_cast<void*>(data));
    for (int d = 0; d < Ndim; ++d) {
      slice.shape[d] = shape[d];
      slice.strides[d] = steps[d];
      slice.suboffsets[d] = -1;
    }
    return slice;
  }
};

// Strides count elements.
template <class T>
CT_INLINE Borrowed<1> vector(const T* data, int64_t count, int64_t stride = 1) {
  return {data, {count}, {stride * int64_t(sizeof(T))}};
}

template <class T>
CT_INLINE Borrowed<2> matrix(const T* data, int64_t rows, int64_t columns, int64_t row_stride,
                             int64_t column_stride = 1) {
  constexpr int64_t size = sizeof(T);
  return {data, {rows, columns}, {row_stride * size, column_stride * size}};
}

}  // namespace ct
