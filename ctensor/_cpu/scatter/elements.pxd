from libc.stdint cimport int64_t

from ctensor._cpu.common.workers cimport Workspace
from ctensor._cpu.scatter.loops cimport Updates

cdef int64_t list_points(
    const Updates* batch, bint numbered, Updates* points, Workspace space
) noexcept nogil
