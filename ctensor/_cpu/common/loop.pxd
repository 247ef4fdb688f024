# Cython's view of include/ctensor/host/loop.h.

from libc.stdint cimport int32_t, int64_t


cdef extern from "ctensor/host/loop.h" namespace "ct" nogil:
    cdef struct Bool:
        pass
    cdef struct Half:
        pass
    ctypedef struct Complex64:
        pass
    ctypedef struct Complex128:
        pass

    void prefetch(const void* address)
    void prefetch_once(const char* base, int64_t offset)
    void prefetch_at(const char* base, int64_t index, int64_t step)
    void prefetch_far(const char* base, int64_t index, int64_t step)
    void prefetch_row(const char* base, int64_t index, int64_t step, int64_t size)
    void load_lines(const char* data, int64_t size)
    int64_t read_once(const int64_t* address)
    int32_t read_once(const int32_t* address)
    char* choose(bint chosen, const char* base, int64_t index, int64_t step, char* other)

    # C++ deduces the types from the arguments, which Cython passes on unchanged.
    void convert_into(...)
    void negate_in_place(...)


cdef extern from "ctensor/host/loop.h" nogil:
    bint unlikely "CT_UNLIKELY"(bint condition)

cdef enum:
    BLOCK = 1024      # updates handled at a time, so that the buffers stay in cache
    # Some processors hold a load back until every earlier store has its address. So a loop whose
    # stores go where loaded indices say reads this many indices before it stores anything.
    GROUP = 8
    CACHE_LINE = 64
    STREAMING_ELEMENTS = 1 << 21  # inputs this long stay in no cache, and should evict nothing
    STREAM_AHEAD = 2048           # bytes of such an input requested ahead
    LOOKAHEAD = 48    # cache lines requested ahead of their use
