from libc.stdint cimport int64_t

from ctensor._core.abi cimport Scatter, item_size
from ctensor._core.dtype cimport is_integer
from ctensor._cpu.common.workers cimport Workspace
from ctensor._cpu.scatter.loops cimport Rows, Updates

cdef Rows load_rows(
    Rows rows, int64_t count, int64_t left, int64_t width, bint as_points, int dtype, bint negate,
    char* buffer,
) noexcept nogil
cdef void convert_rows(
    Rows rows, int64_t count, int64_t left, int64_t width, int dtype, char* out
) noexcept nogil
cdef void weigh_carefully(const Scatter* work, Updates* points, Workspace space) noexcept nogil


cdef inline bint usable_as(int dtype, int wanted) noexcept nogil:
    """Whether converting would change no bit."""
    return dtype == wanted or (
        is_integer(dtype) and is_integer(wanted) and item_size(dtype) == item_size(wanted)
    )
