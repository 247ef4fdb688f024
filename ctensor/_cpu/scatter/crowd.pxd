cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t

from ctensor._core.abi cimport MAX_REDUCTIONS
from ctensor._cpu.common.blocks cimport Slice
from ctensor._cpu.common.workers cimport Workspace
from ctensor._cpu.scatter.choose cimport Method
from ctensor._cpu.scatter.fold cimport Fold, Portion
from ctensor._cpu.scatter.loops cimport Updates


@cython.final
cdef class Crowd:
    cdef const Fold* fold
    cdef const Method* method
    cdef int64_t starts[<int> MAX_REDUCTIONS + 1]  # of each reduction's states in a table
    cdef uint8_t[:, ::1] tables
    cdef uint32_t multiplier
    cdef uint8_t[::1] numbers  # where in the crowd a place with this hash would be
    cdef uint32_t[::1] members  # and the place that is there

    cdef int64_t set_up(self, const Fold* fold, const Method* method) except -1
    cdef char* states(self, int64_t stretch, int reduction) noexcept nogil
    cdef void clear(self, int64_t stretch) noexcept nogil
    cdef void mark(
        self, const uint32_t* places, uint32_t* keys, int64_t count, uint32_t key
    ) noexcept nogil
    cdef void apply(self, int64_t stretch, Updates* updates, Workspace space) noexcept nogil
    cdef void merge(self, int64_t stretch, char** cells, const Slice* piece) noexcept nogil


cdef bint fold_in_stretches(
    const Fold* fold, const Method* method, Portion portion, Workspace space
) noexcept nogil
