from libc.stdint cimport int64_t, uint32_t

from ctensor._core.cloud cimport GRID_AXES, Cloud, Point
from ctensor._cpu.grid.tiles cimport RUN_BYTES_AHEAD, RUNS_AHEAD, Tiling
from ctensor._cpu.loop cimport prefetch_row

cdef enum:
    BATCH = 256  # points located at a time
    FATES = 3    # the buckets after the tiles': outside, undefined and refused


# Fits in a Workspace's stage.
cdef struct Batch:
    double anchors[GRID_AXES][<int> BATCH]
    double fractions[GRID_AXES][<int> BATCH]
    double fates[<int> BATCH]  # negative unless the point counts
    double tiles[<int> BATCH]
    double offsets[<int> BATCH]
    Point points[<int> BATCH]


# Consecutive records of one tile.
cdef struct Run:
    char* records
    int64_t count


# A round of points, as records. Each chunk is sorted by tile on its own, which reads the positions
# only once and within a cache.
cdef struct Sorted:
    const Cloud* cloud
    const Tiling* tiling
    int64_t chunk_points, chunks
    char* records
    uint32_t* starts    # for each chunk, where each bucket begins in it
    int64_t row_length  # of `starts`
    uint32_t* ranks     # NULL, or where each point's record is in its chunk
    int64_t* totals     # of each bucket
    char* staging       # for each worker
    int64_t staging_bytes
    Run* runs           # for each worker, room for one from every chunk


cdef int threads_for_cloud(const Cloud* cloud) except -1
cdef Batch* locate_batch(const Cloud* cloud, int64_t first, int64_t count) noexcept nogil
cdef void list_points(const Cloud* cloud, Batch* batch, int64_t count) noexcept nogil
cdef void decode_records(
    const Cloud* cloud, const Tiling* tiling, int64_t tile, const char* records, int64_t count,
    Point* points,
) noexcept nogil
cdef void load_values(const Cloud* cloud, int64_t point, char* row) noexcept nogil
cdef int64_t first_refused(const Cloud* cloud) except -2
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


cdef inline bint has_refused(const Sorted* sort, int64_t slot) noexcept nogil:
    cdef const uint32_t* skipped = sort.starts + slot * sort.row_length + sort.tiling.tiles
    return skipped[<int> FATES] > skipped[<int> FATES - 1]


cdef inline void request_run(
    const Tiling* tiling, const Run* runs, int64_t present, int64_t count
) noexcept nogil:
    """Request the start of a run that comes some way after the present one."""
    cdef int64_t ahead = min(present + RUNS_AHEAD, count - 1)
    cdef int64_t size = min(runs[ahead].count * tiling.record_bytes, <int64_t> RUN_BYTES_AHEAD)
    prefetch_row(runs[ahead].records, 0, 0, size)
