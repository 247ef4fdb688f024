cimport cython
from libc.stdint cimport int64_t

from ctensor._core.abi cimport MAX_DIMS, Access, Scatter
from ctensor._core.storage cimport Storage
from ctensor._cpu.common.resolve cimport Places
from ctensor._cpu.common.workers cimport Part, Workers, Workspace

# All the axes of the target, in the order of a private table's dense layout.
cdef struct Outline:
    int ndim
    int64_t shape[2 * MAX_DIMS]
    int64_t strides[2 * MAX_DIMS]

# What a pass over the sums does with each cell that got an update.
cdef enum Step:
    ADD_TO_TARGET, ADD_TO_SUMS, REPLACE_TARGET


@cython.final
cdef class WideSums:
    # The scatter that fills the sums.
    cdef Access access
    cdef Scatter work
    cdef Storage sums
    cdef float* target
    cdef int64_t parts        # of a number: two if it is complex
    cdef Places places        # of the target
    cdef int64_t[::1] listed  # the place of each row of sums; None if one row is the whole target
    cdef Outline outline      # of a row
    cdef int64_t width        # cells in a row
    cdef Step step

    cdef void run(self, Step step, Workers workers) noexcept
    cdef void run_cells(self, Part cells, Workspace space) noexcept nogil


cdef bint may_drift(const Access* access, const Scatter* work) noexcept
cdef int64_t cell_count(const Access* access) noexcept
cdef WideSums wide_sums(const Access* access, const Scatter* work, int64_t[::1] listed)
cdef void make_dense(Access* access, Outline* outline) noexcept
