from libc.stdint cimport int32_t, int64_t, uint32_t

from ctensor._core.abi cimport Access, Index
from ctensor._cpu.common.load cimport Span
from ctensor._cpu.common.workers cimport Workspace


cdef extern from "ctensor/host/bins.h" namespace "ct" nogil:
    cdef struct Counters:
        uint32_t* table
        uint32_t cells
        int copy_bits


# A point's place is `start`, plus its bin on each of these axes times that axis's step.
cdef struct Axes:
    const Index* indices
    int count
    bint stepping  # the steps are the indices' strides, not 1
    int32_t start

cdef void count_points(
    const Access* access, int64_t first, int64_t last, Counters counters, Workspace space
) noexcept nogil
cdef bint place_points(
    const Access* access, const Axes* axes, Span span, int64_t[::1] out, Workspace space
) noexcept nogil
