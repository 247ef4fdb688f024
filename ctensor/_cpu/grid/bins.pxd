from libc.stdint cimport int32_t, int64_t

from ctensor._core.abi cimport Access, Index
from ctensor._cpu.common.load cimport Span

cdef enum:
    STRETCH = 512  # points binned at a time, so that every axis finds them in the nearest cache

# A point's place is `start`, plus its bin on each of these axes times that axis's step.
cdef struct Axes:
    const Index* indices
    int count
    bint stepping  # the steps are the indices' strides, not 1
    int32_t start

cdef void place_stretch(
    const Access* access, const Axes* axes, Span span, int32_t* places
) noexcept nogil
cdef bint place_points(
    const Access* access, const Axes* axes, Span span, int64_t[::1] out
) noexcept nogil
