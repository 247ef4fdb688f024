from libc.stdint cimport int64_t

from ctensor._core.abi cimport View

cdef enum:
    SMALL_BINS = 4096  # their states and counts fit in a Workspace's stage

cdef enum Statistic:
    SUM, MEAN, LOWEST, HIGHEST

# Labels are a dense vector of INT32 or INT64.
cdef int64_t bins_for(const View* labels) except -1
cdef bint aggregate_vector(
    Statistic statistic, const View* labels, const View* values, const View* out
) noexcept
