from libc.stdint cimport int64_t

from ctensor._core.abi cimport Access, View
from ctensor._cpu.common.workers cimport Workers, Workspace


cdef bint are_valid(
    const Access* access, bint indices_too, int64_t first, int64_t last, Workspace space
) noexcept nogil
cdef bint check_access(const Access* access, bint indices_too, Workers workers) except -1
cdef bint check_indices(const Access* access) except -1
cdef bint locate_updates(const Access* access) except -1
cdef int64_t largest_label(const View* labels) except -2
