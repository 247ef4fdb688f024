from libc.stdint cimport int64_t, uint8_t, uint32_t

from ctensor._core.grid cimport Transfer, Point
from ctensor._cpu.grid.points cimport FATES
from ctensor._cpu.grid.tiles cimport Tiling


# Consecutive records of one tile.
cdef struct Run:
    char* records
    int64_t count
    const char* ahead  # as many records from here are requested meanwhile


# A round of points, as records. Each chunk is sorted by tile on its own, which reads the positions
# only once and within a cache.
cdef struct Sorted:
    const Transfer* transfer
    const Tiling* tiling
    int64_t chunk_points, chunks
    char* records
    uint32_t* starts    # for each chunk, where each bucket begins in it
    int64_t row_length  # of `starts`
    uint32_t* ranks     # NULL, or where each point's record is in its chunk
    int64_t* totals     # of each bucket
    char* staging       # for each worker
    int64_t staging_bytes
    uint8_t* tamed      # for each worker, whether it has put 0 for a wild value
    Run* runs           # for each worker, room for one from every chunk


ctypedef void (*Visit)(const void* job, const Point* point, char* record) noexcept nogil

cdef void lay_out_sort(
    Sorted* sort, int64_t points, bint ranked, int threads, char* base, int64_t* used
) noexcept nogil
cdef void sort_chunk(
    const Sorted* sort, int64_t first, int64_t count, int64_t slot, int worker
) noexcept nogil
cdef bint sort_points(Sorted* sort, int threads) noexcept nogil
cdef int64_t list_runs(
    const Sorted* sort, int64_t tile, int64_t piece, int64_t pieces, Run* runs
) noexcept nogil
cdef Run take_run(const Tiling* tiling, const Run* runs, int64_t at, int64_t count) noexcept nogil
cdef void visit_points(
    const Sorted* sort, int64_t tile, const Run* runs, int64_t count, Visit visit, const void* job
) noexcept nogil


cdef inline bint has_refused(const Sorted* sort, int64_t slot) noexcept nogil:
    cdef const uint32_t* skipped = sort.starts + slot * sort.row_length + sort.tiling.tiles
    return skipped[<int> FATES] > skipped[<int> FATES - 1]
