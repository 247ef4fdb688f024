# Cython's view of include/ctensor/host/updates.h, where these names are documented.

from libc.stdint cimport int64_t, uint64_t

from ctensor._core.abi cimport Access, Spill


cdef extern from "ctensor/host/updates.h" namespace "ct" nogil:
    enum:
        MOST_POINTS, MOST_ROWS, LOOP_BUFFER_BYTES

    cdef struct Rows:
        const char* data
        int dtype
        int64_t stride
        const int64_t* offsets
        int64_t step

    cdef struct Runs:
        const int64_t* ends
        int64_t place, start

    cdef struct Updates:
        int64_t count, width
        const char* places
        int place_size
        uint64_t limit
        Runs runs
        int64_t origin, stride, step
        int64_t first
        const int64_t* picks
        int64_t first_position
        Rows values, weights, mask
        int64_t weight_span
        bint skip_nan
        Spill* spill
        bint sorted
        int64_t readable
        int64_t places_ahead, values_ahead
        char* buffer

    cdef struct Records:
        const char* data
        int64_t count
        uint64_t limit
        int64_t following
        bint is_cached
        int64_t later_place, later_places

    ctypedef int64_t (*FoldLoop)(const Updates* updates, char* cells) noexcept
    ctypedef void (*TableLoop)(char* cells, const char* operands, int64_t count) noexcept

    cdef struct FoldLoops:
        FoldLoop points, float_points, rows, float_rows, series, float_series
        bint skips_nan
        bint (*along)(const Access* access, char* cells) noexcept nogil
        void (*records)(const Records* records, char* cells) noexcept nogil
        TableLoop reset, merge
        void (*merge_named)(
            char* cells, int64_t step, const char* later, int64_t count, Spill* spill
        ) noexcept nogil
        void (*repeat)(
            char* cells, bint fresh, const int64_t* times, int64_t count, const char* value
        ) noexcept nogil

    uint64_t place_at(const Updates& updates, int64_t k)


cdef const FoldLoops* loops_of(int reducer) noexcept nogil
