from libc.stdint cimport int64_t

from ctensor._core.abi cimport INT32, INT64, Access, Index
from ctensor._cpu.common.load cimport Items, Span
from ctensor._cpu.common.workers cimport Workspace


# How the CPU kernels number the places that an access's updates reach. Place p, in 0..limit-1, is
# origin + p * stride elements into the table.
cdef struct Places:
    int64_t origin
    int64_t stride
    int64_t limit
    int64_t reach  # how many places the indices alone span
    bint is_index  # a place is simply the position on the one indexed axis

cdef enum Outcome:
    ALL_KEPT, SOME_SKIPPED, SOME_INVALID

cdef Places places_of(const Access* access) noexcept nogil
cdef const char* raw_places(const Access* access, const Places* places) noexcept nogil
cdef Span next_span(const Access* access, int64_t first, int64_t last) noexcept nogil
cdef Outcome resolve_index(
    const Access* access, const Index* index, Span span, int64_t[::1] positions, Workspace space
) noexcept nogil
cdef Outcome resolve_places(
    const Access* access, const Places* places, Span span, Workspace space
) noexcept nogil
cdef Outcome apply_mask(
    const Access* access, Span span, Outcome outcome, Workspace space
) noexcept nogil


cdef inline bint is_plain_index(Items index) noexcept nogil:
    return index.offsets == NULL and index.stride == 1 and index.dtype in (INT32, INT64)
