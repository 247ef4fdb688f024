// Loads and stores whose dtype is known only at run time.
//
// The usual dtypes take an inline branch and the rest one shared call, so a kernel is compiled once
// for the type that it computes in, not once for each combination of operands.
#pragma once

#include "ctensor/cuda/walk.h"
#include "ctensor/number.h"

namespace ct::gpu {

template <class T>
constexpr bool is_pack = false;
template <class T>
constexpr bool is_pack<Pack<T>> = true;

// Whether converting between `dtype` and T keeps the bits.
template <class T>
CT_DEVICE bool stored_as(int dtype) {
  if constexpr (std::is_integral_v<T>) {
    return dtype == dtype_code<std::make_signed_t<T>> ||
           dtype == dtype_code<std::make_unsigned_t<T>>;
  } else {
    return dtype == dtype_code<T>;
  }
}

// As `convert`, but a negative float wraps into an unsigned type as on a CPU; a GPU would saturate.
template <class To, class From>
CT_DEVICE To cast(From from) {
  if constexpr (std::is_integral_v<To> && !std::is_integral_v<From>) {
    const double real = convert<double>(from);
    return real < 0x1p63 ? To(int64_t(real)) : To(uint64_t(real));
  } else {
    return convert<To>(from);
  }
}

CT_DEVICE uint16_t to_bfloat16(float value) {
  const uint32_t bits = bit_cast<uint32_t>(value);
  return uint16_t(value != value ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

template <class T>
CT_DEVICE_CALL T load_converted(const char* data, int dtype, int64_t at) {
  switch (dtype) {
#define CT_CASE(code, type) \
  case code: return cast<T>(reinterpret_cast<const type*>(data)[at]);
    CT_DTYPES(CT_CASE)
#undef CT_CASE
  }
  return cast<T>(bit_cast<float>(uint32_t(reinterpret_cast<const uint16_t*>(data)[at]) << 16));
}

template <class T>
CT_DEVICE_CALL void store_converted(char* data, int dtype, int64_t at, T value) {
  switch (dtype) {
#define CT_CASE(code, type) \
  case code: reinterpret_cast<type*>(data)[at] = cast<type>(value); return;
    CT_DTYPES(CT_CASE)
#undef CT_CASE
  }
  reinterpret_cast<uint16_t*>(data)[at] = to_bfloat16(convert<float>(value));
}

struct Elements {
  char* data;
  int dtype;

  template <class Stored, class T, int N>
  CT_DEVICE void load_from(const int64_t (&at)[N], T (&values)[N]) const {
    Stored stored[N];
    CT_EACH(u, N) stored[u] = reinterpret_cast<const Stored*>(data)[at[u]];
    CT_EACH(u, N) values[u] = T(stored[u]);
  }

  template <class T, int N>
  CT_DEVICE void load(const int64_t (&at)[N], T (&values)[N]) const {
    if constexpr (is_pack<T>) {
      load_from<T>(at, values);
    } else {
      if (stored_as<T>(dtype)) return load_from<T>(at, values);
      if constexpr (std::is_same_v<T, double>) {
        if (dtype == FLOAT32) return load_from<float>(at, values);
      } else if constexpr (std::is_integral_v<T> && sizeof(T) == 8) {
        if (dtype == INT32) return load_from<int32_t>(at, values);
      }
      CT_EACH(u, N) values[u] = load_converted<T>(data, dtype, at[u]);
    }
  }

  template <class T, int N>
  CT_DEVICE void store(const int64_t (&at)[N], const bool (&live)[N], const T (&values)[N]) const {
    if (stored_as<T>(dtype)) {
      CT_EACH(u, N) if (live[u]) reinterpret_cast<T*>(data)[at[u]] = values[u];
    } else if (dtype == BOOL) {
      CT_EACH(u, N) if (live[u]) reinterpret_cast<Bool*>(data)[at[u]] = convert<Bool>(values[u]);
    } else {
      CT_EACH(u, N) if (live[u]) store_converted(data, dtype, at[u], values[u]);
    }
  }
};

// A dense vector of INT32 or INT64. Without data it reads as 0, 1, 2, ...
struct Integers {
  char* data;
  bool wide;

  static Integers of(const char* data, int dtype) {
    return {const_cast<char*>(data), dtype == INT64};
  }

  static Integers take(int64_t count, int64_t largest, Workspace& workspace) {
    const bool wide = largest > INT32_MAX;
    return {workspace.take(count, wide ? 8 : 4), wide};
  }

  int item_bytes() const { return wide ? 8 : 4; }

  template <int N>
  CT_DEVICE void load(const int64_t (&at)[N], int64_t (&values)[N]) const {
    if (!data) CT_EACH(u, N) values[u] = at[u];
    else if (wide) Elements{data, INT64}.load_from<int64_t>(at, values);
    else Elements{data, INT32}.load_from<int32_t>(at, values);
  }

  CT_DEVICE int64_t operator[](int64_t at) const {
    if (!data) return at;
    return wide ? reinterpret_cast<int64_t*>(data)[at] : reinterpret_cast<int32_t*>(data)[at];
  }

  CT_DEVICE void store(int64_t at, int64_t value) const {
    if (wide) reinterpret_cast<int64_t*>(data)[at] = value;
    else reinterpret_cast<int32_t*>(data)[at] = int32_t(value);
  }
};

// Calls `use` with a value of a type that moves `bytes` at once. A complex number may be aligned
// only for its parts.
template <class Use>
void with_unit(int64_t bytes, bool aligned, Use use) {
  if (bytes == 1) use(uint8_t{});
  else if (bytes == 2) use(uint16_t{});
  else if (bytes == 4) use(uint32_t{});
  else if (bytes == 8) aligned ? use(uint64_t{}) : use(Complex<uint32_t>{});
  else aligned ? use(Pack<uint32_t>{}) : use(Complex<uint64_t>{});
}

}  // namespace ct::gpu
