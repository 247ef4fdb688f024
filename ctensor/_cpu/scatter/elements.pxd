from libc.stdint cimport int64_t

from ctensor._cpu.common.workers cimport Workspace
from ctensor._cpu.scatter.loops cimport Updates

ctypedef int64_t (*Lister)(const Updates*, bint, Updates*, Workspace) noexcept nogil

cdef bint find_wanted(const Updates* batch, Workspace space) noexcept nogil
cdef Lister list_points  # `list_flagged`, in the widest vectors
