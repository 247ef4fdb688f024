from libc.stdint cimport int64_t

from ctensor._core.abi cimport Access, Scatter
from ctensor._cpu.scatter.apply cimport Job
from ctensor._cpu.scatter.choose cimport Method, Sizes
from ctensor._cpu.scatter.crowd cimport Crowd


# A scatter with its method decided.
cdef struct Course:
    Job job
    Method method
    Crowd crowd

cdef int64_t free_parts(const Access* access, int axis) noexcept nogil
cdef int64_t place_bytes(const Job* job) noexcept nogil
cdef Sizes sizes_of(const Job* job) noexcept nogil
cdef int set_course(
    Course* course, const Access* access, const Scatter* work, int threads
) except -1
cdef int64_t sample_places(const Job* job, int64_t first, int64_t last) noexcept nogil
cdef void cut_evenly(
    const Job* job, int64_t first, int64_t last, int64_t parts, int64_t* edges
) noexcept nogil
