from libc.stdint cimport int64_t, uint8_t, uint64_t

cpdef enum Running:
    SUM
    PRODUCT
    LEAST
    GREATEST
    LATEST

cdef enum Action:
    CLEAR, FOLLOW, SCAN, RUSH

cdef struct Stream:
    const char* data
    int64_t step  # bytes

# What to do with `count` states or, in a scan, with `count` values.
cdef struct Step:
    Action action
    char* states
    int64_t count
    const char* earlier   # the states to follow
    const int64_t* places
    const char* values
    const uint8_t* skips  # or NULL
    char* results
    Stream coming[2]      # what the next block will read
    uint64_t bins         # in a rush, whose places are the labels that `coming[0]` follows

cdef int64_t perform(int op, int wide, const Step* step) noexcept nogil
