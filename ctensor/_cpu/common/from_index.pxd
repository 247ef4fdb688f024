from libc.stdint cimport int64_t

from ctensor._core.abi cimport Access
from ctensor._cpu.common.load cimport Items, Span
from ctensor._cpu.common.producer cimport Producer
from ctensor._cpu.common.resolve cimport Places


cdef enum:
    LONG_BLOCK = 4096

cdef struct IndexProducer:
    Producer producer
    const Places* places
    const char* raw  # the caller's index, if kernels may read it in place
    bint filtering   # drop the updates outside the wanted places
    int64_t longest  # block of `raw`; a kernel that needs no buffer may raise it to LONG_BLOCK
    int64_t held     # where the resolved block starts: one block serves every slice

cdef void produce_from_index(
    IndexProducer* self, const Places* places, bint in_place, bint filtering
) noexcept nogil
cdef Items stream_items(const Access* access, Span span, int64_t* buffer) noexcept nogil
cdef Span keep_wanted(
    const Producer* producer, Span span, int64_t[::1] places, int64_t[::1] picks
) noexcept nogil
