from libc.stdint cimport int64_t

from ctensor._core.abi cimport Access, Scatter
from ctensor._cpu.scatter.apply cimport Job, Share

cdef enum:
    MAX_OWNERS = 64

# Parts of a job that reach disjoint cells, so that each cell's updates stay in order.
cdef struct Division:
    int64_t parts
    bint by_place  # otherwise by slice
    int64_t edges[<int> MAX_OWNERS + 1]

cdef Job divide(
    const Access* access, const Scatter* work, int threads, Division* division
) noexcept nogil
cdef void narrow_share(const Division* division, int64_t part, Share* share) noexcept nogil
cdef bint scatter_in_order(const Access* access, const Scatter* work, int threads) except -1
