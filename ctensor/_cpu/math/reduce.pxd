from libc.stdint cimport uint32_t

from ctensor._core.abi cimport View

cdef enum Fold:
    SUM, MINIMUM, MAXIMUM, ANY, ALL

cdef void lay_out_result(View* result, const View* source, uint32_t axes) noexcept
cdef int reduce_axes(
    Fold fold, const View* result, const View* source, uint32_t axes, const char* centers
) except -1
