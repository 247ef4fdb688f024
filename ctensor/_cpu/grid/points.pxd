from libc.stdint cimport int32_t, int64_t, uint32_t

from ctensor._core.grid cimport GRID_AXES, Transfer, Point
from ctensor._cpu.grid.tiles cimport Tiling

cdef enum:
    BATCH = 256  # points located at a time
    FATES = 3    # the buckets after the tiles': outside, undefined and refused


# Fits in a Workspace's stage.
cdef struct Batch:
    double anchors[GRID_AXES][<int> BATCH]
    double fractions[GRID_AXES][<int> BATCH]
    double fates[<int> BATCH]  # negative unless the point counts
    Point points[<int> BATCH]
    int32_t buckets[<int> BATCH]
    int32_t offsets[<int> BATCH]  # in the tile's buffer
    double rounded[GRID_AXES][<int> BATCH]  # the fractions, packed in the grid's dtype
    int misses  # batches for which not to try the short way, since it has just failed
    # Used on the way.
    double coordinates[<int> BATCH]
    int32_t wholes[<int> BATCH]


cdef int threads_for_cloud(const Transfer* transfer) except -1
cdef Batch* locate_batch(const Transfer* transfer, int64_t first, int64_t count) noexcept nogil
cdef bint place_inside(
    const Transfer* transfer, const Tiling* tiling, int64_t first, int64_t count, Batch* batch
) noexcept nogil
cdef void place_batch(
    const Transfer* transfer, const Tiling* tiling, int64_t first, int64_t count, Batch* batch
) noexcept nogil
cdef void list_points(const Transfer* transfer, Batch* batch, int64_t count) noexcept nogil
cdef void load_values(
    const Transfer* transfer, int64_t first, int64_t count, const uint32_t* places, int64_t width,
    char* rows,
) noexcept nogil
cdef void load_tame_values(const Transfer* transfer, int64_t point, char* row) noexcept nogil
cdef bint any_wild(const Transfer* transfer, int64_t first, int64_t count) noexcept nogil
cdef int64_t first_refused(const Transfer* transfer) except -2
