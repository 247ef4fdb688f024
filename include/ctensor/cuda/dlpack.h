// The memory layout of DLPack 1.0's structures.
#pragma once

#include <cstdint>

namespace ct {

struct DlTensor {
  void* data;
  int32_t device_type, device_id;
  int32_t ndim;
  uint8_t type_code, type_bits;
  uint16_t type_lanes;
  int64_t* shape;
  int64_t* strides;  // in elements; null means C order
  uint64_t byte_offset;
};

// In a capsule named "dltensor".
struct DlManaged {
  DlTensor tensor;
  void* context;
  void (*deleter)(DlManaged*);
};

// In a capsule named "dltensor_versioned".
struct DlVersioned {
  uint32_t major, minor;
  void* context;
  void (*deleter)(DlVersioned*);
  uint64_t flags;
  DlTensor tensor;
};

enum : int { DL_CPU = 1, DL_CUDA = 2, DL_CUDA_MANAGED = 13 };
enum : int { DL_READ_ONLY = 1, DL_COPIED = 2 };

}  // namespace ct
