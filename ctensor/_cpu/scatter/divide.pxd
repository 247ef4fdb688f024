from libc.stdint cimport int64_t

from ctensor._cpu.common.workers cimport Part, Workers, Workspace
from ctensor._cpu.scatter.choose cimport Method
from ctensor._cpu.scatter.fold cimport Fold, Portion


cdef class Divider:
    cdef Fold fold
    cdef Method method
    cdef int64_t parts    # 0 if it has no `apply_part`, and needs all the workers to itself
    cdef Portion portion  # that `apply` is working on
    cdef bint failed      # some index was invalid; the other updates are applied
    cdef bint checks      # only Buckets: `apply` checks every index first, and then clears this

    cdef int64_t set_up(self, int64_t updates, Workers workers) except -1
    cdef int take_scratch(self, memory) except -1
    cdef bint apply_part(self, int64_t part, Portion portion, Workspace space) noexcept nogil
    cdef void apply(self, Portion portion, Workers workers) noexcept nogil

    cdef void apply_own_part(self, Part part, Workspace space) noexcept nogil


cdef Divider divider_for(const Method* method)
