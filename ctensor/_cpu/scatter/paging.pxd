# Cython's view of include/ctensor/host/paging.h, where these names are documented.

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t


cdef extern from "ctensor/host/paging.h" namespace "ct::paging" nogil:
    enum:
        MOST_BUCKETS, MOST_STREAMS, SPAN, TOGETHER
        PLACES, VALUES, WEIGHTS, ORIGINS, ARRAYS

    cdef struct Rule:
        uint32_t count, skew, multiplier
        int low, high

    cdef struct Pages:
        Rule rule
        uint64_t limit
        uint32_t page_slots
        uint8_t* owners
        uint16_t* counts
        char** arrays
        int64_t* slot_bytes

    cdef struct Streams:
        int count
        const char** starts

    cdef struct Field:
        char* array
        const char* data
        const int64_t* offsets
        int64_t stride, step, size, width

    cdef struct Sorting:
        Pages pages
        uint32_t next_page
        Streams later
        int field_count
        uint32_t* places
        uint32_t* keys
        uint32_t* origins

    void aim(Sorting* at, uint64_t bucket, uint64_t first, uint64_t room)
    uint32_t next_slot(const Sorting* at, uint64_t bucket)
    void open_page(Sorting* at, uint64_t bucket)
    void close_page(Sorting* at, uint64_t bucket)
    bint find_keys(Sorting* at, const char* index, int64_t size, int64_t count)
    void add_field(Sorting* at, Field field)
    int64_t fill_by_index(Sorting* at, const char* index, int64_t size, int64_t count)
    void fill_by_keys(Sorting* at, int64_t first, int64_t count)
