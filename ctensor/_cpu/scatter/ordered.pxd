from libc.stdint cimport int64_t

from ctensor._cpu.scatter.apply cimport Share
from ctensor._cpu.scatter.survey cimport Course

cdef enum:
    MAX_OWNERS = 64

# Parts of a job that reach disjoint cells, so that each cell's updates stay in order.
cdef struct Parts:
    int64_t count
    int64_t edges[<int> MAX_OWNERS + 1]  # of the owners' places

cdef void cut_into_parts(Course* course, Parts* parts) noexcept nogil
cdef bint apply_part(
    const Course* course, const Parts* parts, int64_t part, Share share
) noexcept nogil
cdef int64_t turn_bytes(const Course* course, int64_t updates) noexcept nogil
cdef bint take_turn(const Course* course, const Share* share, char* scratch) noexcept nogil
cdef bint scatter_in_order(Course* course) except -1
