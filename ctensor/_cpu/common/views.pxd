# Typed memoryviews that cost nothing to make: see include/ctensor/host/views.h.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from ctensor._cpu.common.items cimport Bytes1, Bytes2, Bytes4, Bytes8, Bytes16


cdef extern from "ctensor/host/views.h" namespace "ct" nogil:
    int32_t[::1] vector(const int32_t* data, int64_t count) noexcept
    int64_t[::1] vector(const int64_t* data, int64_t count) noexcept
    uint8_t[::1] vector(const uint8_t* data, int64_t count) noexcept
    uint16_t[::1] vector(const uint16_t* data, int64_t count) noexcept
    uint32_t[::1] vector(const uint32_t* data, int64_t count) noexcept
    uint64_t[::1] vector(const uint64_t* data, int64_t count) noexcept
    float[::1] vector(const float* data, int64_t count) noexcept
    double[::1] vector(const double* data, int64_t count) noexcept
    Bytes1[::1] vector(const Bytes1* data, int64_t count) noexcept
    Bytes2[::1] vector(const Bytes2* data, int64_t count) noexcept
    Bytes4[::1] vector(const Bytes4* data, int64_t count) noexcept
    Bytes8[::1] vector(const Bytes8* data, int64_t count) noexcept
    Bytes16[::1] vector(const Bytes16* data, int64_t count) noexcept

    int64_t[:] vector(const int64_t* data, int64_t count, int64_t stride) noexcept
    float[:] vector(const float* data, int64_t count, int64_t stride) noexcept
    double[:] vector(const double* data, int64_t count, int64_t stride) noexcept
    Bytes1[:] vector(const Bytes1* data, int64_t count, int64_t stride) noexcept
    Bytes2[:] vector(const Bytes2* data, int64_t count, int64_t stride) noexcept
    Bytes4[:] vector(const Bytes4* data, int64_t count, int64_t stride) noexcept
    Bytes8[:] vector(const Bytes8* data, int64_t count, int64_t stride) noexcept
    Bytes16[:] vector(const Bytes16* data, int64_t count, int64_t stride) noexcept

    # The data, the rows, the columns, the row stride and, unless it is 1, the column stride.
    int64_t[:, ::1] matrix(const int64_t*, int64_t, int64_t, int64_t) noexcept
    uint8_t[:, ::1] matrix(const uint8_t*, int64_t, int64_t, int64_t) noexcept
    uint16_t[:, ::1] matrix(const uint16_t*, int64_t, int64_t, int64_t) noexcept
    int64_t[:, :] matrix(const int64_t*, int64_t, int64_t, int64_t, int64_t) noexcept
    Bytes1[:, :] matrix(const Bytes1*, int64_t, int64_t, int64_t, int64_t) noexcept
    Bytes2[:, :] matrix(const Bytes2*, int64_t, int64_t, int64_t, int64_t) noexcept
    Bytes4[:, :] matrix(const Bytes4*, int64_t, int64_t, int64_t, int64_t) noexcept
    Bytes8[:, :] matrix(const Bytes8*, int64_t, int64_t, int64_t, int64_t) noexcept
    Bytes16[:, :] matrix(const Bytes16*, int64_t, int64_t, int64_t, int64_t) noexcept
