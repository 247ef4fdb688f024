from libc.stdint cimport int64_t

from ctensor._cpu.common.load cimport Items
from ctensor._cpu.scatter.leaves cimport Updates


cdef extern from "ctensor/host/series.h" namespace "ct" nogil:
    enum:
        ABREAST

# ABREAST series of FLOAT32 or FLOAT64 values, `step` elements apart, for SumF64 or MeanF64.
cdef struct Series:
    const Updates* block
    Items values
    int64_t step
    bint counts  # the reducer is the mean
    bint skip_nan

# Returns as `Apply` does.
cdef int64_t sum_series(const Series* job) noexcept nogil
