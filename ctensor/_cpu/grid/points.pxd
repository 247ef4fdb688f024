from libc.stdint cimport int32_t, int64_t, uint32_t

from ctensor._core.grid cimport GRID_AXES, Transfer
from ctensor._cpu.common.workers cimport Workspace
from ctensor._cpu.grid.tiles cimport PASS_CHANNELS, ListedPoint, Tiling

cdef enum:
    BATCH = 256  # points located at a time
    # A point's bucket is its tile, or one of these after the last tile.
    OUTSIDE_BUCKET = 0
    UNDEFINED_BUCKET = 1
    REFUSED_BUCKET = 2
    EXTRA_BUCKETS = 3


# Memory to request early: point k's is at `start + k * step`. `start` may lie outside the array.
cdef struct Stream:
    size_t start
    int64_t step


cdef struct Batch:
    # For `place_points`, which requests the streams as it computes.
    Stream streams[<int> GRID_AXES + 2]
    int stream_count
    int64_t requested  # the first point whose memory is not yet requested
    bint is_far        # a position may be over a period from the grid
    # From `locate_points`.
    double anchors[GRID_AXES][<int> BATCH]
    double fractions[GRID_AXES][<int> BATCH]
    double status[<int> BATCH]  # OUTSIDE, UNDEFINED or REFUSED; otherwise not negative
    # From `place_points`.
    uint32_t buckets[<int> BATCH]
    uint32_t offsets[<int> BATCH]           # of the anchor in its tile's buffer
    double rounded[GRID_AXES][<int> BATCH]  # the fractions, packed in the grid's dtype
    # From `list_points`.
    ListedPoint points[<int> BATCH]
    # From `load_values`, packed in the grid's dtype.
    double values[<int> BATCH * <int> PASS_CHANNELS]
    # Used on the way.
    double coordinates[<int> BATCH]
    int32_t wholes[<int> BATCH]


cdef inline Batch* batch_in(Workspace space) noexcept nogil:
    return <Batch*> &space.stage[0]


cdef void locate_points(
    const Transfer* transfer, int64_t first, int64_t count, Batch* batch
) noexcept nogil
cdef int64_t list_points(
    const Transfer* transfer, int64_t first, int64_t count, const Batch* batch, char* rows,
    int64_t row_bytes, ListedPoint* points,
) noexcept nogil
cdef bint place_points(
    const Transfer* transfer, const Tiling* tiling, int64_t first, int64_t count, Batch* batch,
    bint expects_inside,
) noexcept nogil
cdef bint load_values(
    const Transfer* transfer, int64_t first, int64_t count, int64_t width, Batch* batch
) noexcept nogil
