// The dtype list and the strided view that every kernel takes.
#pragma once

#include "ctensor/platform.h"

namespace ct {

constexpr int MAX_DIMS = 32;

// X(code, C++ type); the types are those of number.h.
#define CT_DTYPES(X)                \
  X(BOOL, ct::Bool)                 \
  X(INT8, int8_t)                   \
  X(INT16, int16_t)                 \
  X(INT32, int32_t)                 \
  X(INT64, int64_t)                 \
  X(UINT8, uint8_t)                 \
  X(UINT16, uint16_t)               \
  X(UINT32, uint32_t)               \
  X(UINT64, uint64_t)               \
  X(FLOAT16, ct::Half)              \
  X(FLOAT32, float)                 \
  X(FLOAT64, double)                \
  X(COMPLEX64, ct::Complex<float>)  \
  X(COMPLEX128, ct::Complex<double>)

enum DType : int {
#define CT_CODE(code, type) code,
  CT_DTYPES(CT_CODE)
#undef CT_CODE
  BFLOAT16,  // kernels move it but never compute with it
};

CT_INLINE int64_t item_size(int dtype) {
  // One hexadecimal digit per dtype, last dtype first: log2 of its size.
  return int64_t{1} << (0x143321321032100 >> 4 * dtype & 15);
}

// Strides count elements and may be negative or zero. `data` is aligned for the dtype, which for a
// complex dtype means for one of its parts.
struct View {
  char* data;
  int dtype;
  int ndim;
  int64_t shape[MAX_DIMS];
  int64_t strides[MAX_DIMS];
};

CT_INLINE int64_t product(const int64_t* extents, int count) {
  int64_t total = 1;
  for (int d = 0; d < count; ++d) total *= extents[d];
  return total;
}

// The offset of the element at C-order `position`, which must exist.
CT_INLINE int64_t offset_of(int64_t position, int ndim, const int64_t* shape,
                            const int64_t* strides) {
  int64_t offset = 0;
  for (int d = ndim - 1; d > 0; --d) {
    offset += position % shape[d] * strides[d];
    position /= shape[d];
  }
  return ndim ? offset + position * strides[0] : 0;
}

// Drops axes of extent 1 from [first, last) and merges neighbours that every operand walks as one
// axis. The survivors are written from axis `to` on (to <= first); returns the axis after them.
CT_INLINE int collapse(int64_t* shape, int64_t* const* strides, int operands, int first, int last,
                       int to) {
  const int start = to;
  for (int d = first; d < last; ++d) {
    if (shape[d] == 1) continue;
    bool merges = to > start;
    for (int k = 0; merges && k < operands; ++k) {
      merges = strides[k][to - 1] == strides[k][d] * shape[d];
    }
    if (merges) shape[to - 1] *= shape[d];
    else shape[to++] = shape[d];
    for (int k = 0; k < operands; ++k) strides[k][to - 1] = strides[k][d];
  }
  return to;
}

}  // namespace ct
