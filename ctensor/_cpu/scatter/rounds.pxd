from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t

from ctensor._cpu.common.slices cimport Slice
from ctensor._cpu.common.loop cimport BLOCK
from ctensor._cpu.scatter.apply cimport Job, Share
from ctensor._cpu.scatter.buckets cimport CHUNK, MOST_BUCKETS, Buckets, Layout
from ctensor._cpu.scatter.crowd cimport Annex


# One thread's room for sorting a chunk. An area of its own follows it.
cdef struct Sorter:
    int32_t labels[<int> CHUNK]
    uint16_t names[<int> CHUNK + 32]  # padded, so that the arrays do not share cache sets
    uint16_t origins[<int> CHUNK + 32]
    uint32_t cursors[<int> MOST_BUCKETS + 32]
    uint16_t slots[<int> BLOCK]

# Consecutive chunks of updates, each sorted by bucket.
cdef struct Round:
    const Job* job
    const Share* share
    Slice piece
    const Layout* layout   # the Plan's, or NULL
    Annex* annex           # NULL without a crowd
    Buckets buckets
    int64_t first, last    # updates
    int64_t chunk, chunks
    int64_t task_chunks
    int64_t value_bytes    # what a slot carries; 0 if it is fetched by the update's number
    int64_t weight_bytes
    bint numbered
    bint sweeping          # a bucket's cells are all brought into the cache first
    # Each chunk has an area with these arrays, one after another.
    char* areas
    int64_t area_bytes
    int64_t weights_at, places_at, origins_at  # the values come first
    uint16_t* starts       # (chunks, buckets + 1)
    char* sorters
    bint failed

cdef void sort_task(void* context, int64_t task, int worker) noexcept nogil
cdef void reorder_task(void* context, int64_t chunk, int worker) noexcept nogil


cdef inline int64_t sorter_bytes(const Round* round) noexcept nogil:
    return sizeof(Sorter) + round.area_bytes


cdef inline char* area_of(const Round* round, int64_t chunk) noexcept nogil:
    return round.areas + chunk * round.area_bytes


cdef inline uint16_t* origins_of(const Round* round, int64_t chunk) noexcept nogil:
    """With a layout or if `numbered`: which update of the chunk each slot holds."""
    if round.layout != NULL:
        return round.layout.origins + round.first + chunk * CHUNK
    return <uint16_t*> (area_of(round, chunk) + round.origins_at)


cdef inline const char* places_in(const Round* round, int64_t chunk) noexcept nogil:
    """int32, or the layout's uint16."""
    if round.layout != NULL:
        return <char*> (round.layout.places + round.first + chunk * CHUNK)
    return area_of(round, chunk) + round.places_at
