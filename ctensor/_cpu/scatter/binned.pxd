from ctensor._core.abi cimport Access, Scatter


cdef bint suits_buckets(const Access* access, const Scatter* work) noexcept
cdef bint scatter_by_buckets(const Access* access, const Scatter* work, int threads) except -1
