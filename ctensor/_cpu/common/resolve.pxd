from libc.stdint cimport int64_t

from ctensor._core.abi cimport Access, Index
from ctensor._cpu.common.load cimport Span


# How the CPU kernels number the places that an access's updates reach. Place p, in 0..limit-1, is
# origin + p * stride elements into the table.
cdef struct Places:
    int64_t origin
    int64_t stride
    int64_t limit
    bint is_index  # a place is simply the position on the one indexed axis

cdef enum Outcome:
    ALL_KEPT, SOME_SKIPPED, SOME_INVALID

cdef Places places_of(const Access* access) noexcept nogil
cdef const char* raw_places(const Access* access, const Places* places) noexcept nogil
cdef Span next_span(const Access* access, int64_t first, int64_t last) noexcept nogil
cdef Outcome resolve_index(
    const Access* access, const Index* index, Span span, int64_t[::1] positions
) noexcept nogil
cdef Outcome resolve_places(
    const Access* access, const Places* places, Span span, int64_t[::1] out
) noexcept nogil
cdef Outcome masked(
    const Access* access, Span span, int64_t[::1] out, Outcome outcome
) noexcept nogil
