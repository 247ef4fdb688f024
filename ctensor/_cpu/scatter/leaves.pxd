from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint64_t

from ctensor._cpu.common.producer cimport Runs
from ctensor._cpu.common.loop cimport read_once


# One block of updates for one reducer, with values already of its dtype. Steps count bytes.
cdef struct Updates:
    int64_t count
    const char* places
    int place_size    # int64, int32 or uint16
    int64_t readable  # how many places may be looked at, for prefetching; 0 turns it off
    uint64_t limit
    uint64_t first_owned, owned  # points only: places outside this range are passed over
    bint streaming    # the inputs are far larger than the caches
    int64_t places_ahead, values_ahead
    char* cells
    int64_t place_step
    const char* values
    int64_t value_step
    const int64_t* value_offsets  # rows only: row k is value_offsets[k] steps in, unless NULL
    const char* weights           # dense, or NULL
    int64_t first                 # update k is number picks[k], or first + k without picks
    const int64_t* picks
    int64_t width                 # rows only, as are the column steps
    int64_t cell_column_step
    int64_t value_column_step

# Which elements of a block's rows are applied.
cdef struct Sieve:
    const uint8_t* wanted  # 0 or 1 for each
    bint skip_nan
    bint own_cells         # nobody else writes to them, so an unwanted one may be stored unchanged

# Stops at or shortly before the first place that is not below the limit, and returns how many
# updates it handled.
ctypedef int64_t (*Apply)(const Updates* block) noexcept nogil

cdef struct Leaves:
    Apply points
    Apply rows
    # As `rows`, for dense values that have a weight each, if any.
    int64_t (*elements)(const Updates* block, Sieve sieve) noexcept nogil
    void (*runs)(const Updates* block, Runs runs) noexcept nogil
    void (*reset)(char* cells, int64_t count) noexcept nogil
    void (*merge)(char* cells, int64_t step, char* later, int64_t count) noexcept nogil
    # Neither reads nor writes a cell whose later state is the identity: another thread may own it.
    void (*merge_named)(char* cells, int64_t step, char* later, int64_t count) noexcept nogil

cdef const Leaves* leaves_of(int reducer) noexcept nogil


cdef inline uint64_t place_at(const Updates* b, int64_t k) noexcept nogil:
    if b.place_size == 8:
        return read_once(<const int64_t*> b.places + k)
    if b.place_size == 4:
        return <int64_t> read_once(<const int32_t*> b.places + k)
    return (<const uint16_t*> b.places)[k]
