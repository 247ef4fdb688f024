from libc.stdint cimport int64_t

from ctensor._core.abi cimport Access, Scatter, View


cdef object bucket_layout(const View* labels, int64_t bins)
cdef bint suits_buckets(const Access* access, const Scatter* work) noexcept
cdef int scatter_by_buckets(const Access* access, const Scatter* work, int threads) except -1
