from libc.stdint cimport int64_t, uint32_t

from ctensor._core.grid cimport GRID_AXES, Transfer, Point

cdef enum:
    # These decide the order of a deposit's additions, and so its bits.
    PASS_CHANNELS = 16           # more channels take more passes over the points
    TILE_BYTES = 128 << 10       # of a tile's nodes, which stay in the second-level cache
    LAST_AXIS_STRETCH = 4        # a tile is this much longer along the last axis
    WHOLE_DEPOSIT_BYTES = 640 << 10  # a grid up to this size is one tile, and needs no sort
    PIECE_POINTS = 1 << 15       # a tile with more points is split
    CHUNK_POINTS = 1 << 14       # sorted at a time, at least
    RUN_POINTS = 16              # that a chunk should have for each tile
    FEWEST_CHUNKS = 64
    UNSORTED_POINTS = 1 << 10    # turned into records at a time, where there is one tile
    STRANDS = 4                  # a tile takes every fourth point first
    SPARSE_NODES = 8             # with more nodes than this for each one touched, no buffer pays
    FEW_POINTS = 256             # go straight to the grid
    ROUND_BYTES = 256 << 20      # of scratch, or the grid's size if that is more
    # These affect only speed.
    WHOLE_READ_BYTES = 4 << 20
    TASKS_PER_THREAD = 4
    RUNS_AHEAD = 2
    RECORDS_AHEAD = 96
    BATCHES_AHEAD = 2
    POINTS_AHEAD = 8
    LINES_AHEAD = 6

ctypedef fused real:
    float
    double


cdef extern from "ctensor/host/stencils.h" nogil:
    enum:
        CHANNEL_GROUP "ct::CHANNEL_GROUP"
    cdef struct BufferLayout "ct::BufferLayout":
        int64_t channels
        int64_t steps[GRID_AXES]
    ctypedef struct Constant "ct::Window<0>":
        pass
    ctypedef struct Linear "ct::Window<1>":
        pass
    ctypedef struct Quadratic "ct::Window<2>":
        pass
    ctypedef struct Cubic "ct::Window<3>":
        pass
    ctypedef struct Line "ct::Axes<1>":
        pass
    ctypedef struct Plane "ct::Axes<2>":
        pass
    ctypedef struct Space "ct::Axes<3>":
        pass

    uint32_t offset_in "ct::offset_in"(...)
    void spread_in_buffer "ct::spread_in_buffer"(...)
    void read_in_buffer "ct::read_in_buffer"(...)
    void spread_in_grid "ct::spread_in_grid"(...)
    void read_in_grid "ct::read_in_grid"(...)
    void spread_wild_in_grid "ct::spread_wild_in_grid"(...)
    void read_wild_in_grid "ct::read_wild_in_grid"(...)
    bint has_wild_values "ct::has_wild_values"(const Transfer* transfer, int64_t first, int64_t count)
    void request_nodes "ct::request_nodes"(const Transfer& transfer, const Point& point)


ctypedef fused window_t:
    Constant
    Linear
    Quadratic
    Cubic

ctypedef fused axes_t:
    Line
    Plane
    Space


cdef struct Tiling:
    int64_t edges[GRID_AXES]   # anchors in a tile: a power of two, unless it is the whole extent
    int64_t counts[GRID_AXES]
    int64_t tiles
    int64_t stencil_nodes      # that one point touches
    int64_t buffer_nodes
    int64_t buffer_bytes
    BufferLayout layout
    int64_t record_width       # in reals
    int64_t record_bytes
    int64_t carried            # values at the end of each record


cdef Tiling tiling_for(const Transfer* transfer, bint depositing) noexcept nogil
cdef int64_t round_points(const Transfer* transfer, int64_t point_bytes) noexcept nogil
cdef int colour_of(const Transfer* transfer, const Tiling* tiling, int64_t tile) noexcept nogil
cdef void corner_of(const Tiling* tiling, int64_t tile, int64_t* corner) noexcept nogil
cdef void add_buffer(
    const Transfer* transfer, const Tiling* tiling, int64_t tile, char* buffer
) noexcept nogil
cdef void fill_buffer(
    const Transfer* transfer, const Tiling* tiling, int64_t tile, char* buffer, int64_t part,
    int64_t parts,
) noexcept nogil


cdef inline int64_t divide_up(int64_t count, int64_t size) noexcept nogil:
    return (count + size - 1) // size


cdef inline int64_t padded_channels(int64_t channels) noexcept nogil:
    return 1 if channels == 1 else divide_up(channels, CHANNEL_GROUP) * CHANNEL_GROUP


cdef inline bint is_sparse(const Tiling* tiling, int64_t points) noexcept nogil:
    """Whether so few points of one tile are better off in the grid itself than in a buffer."""
    return points < tiling.buffer_nodes // (tiling.stencil_nodes * SPARSE_NODES)


cdef inline char* carve(char* base, int64_t* used, int64_t byte_count) noexcept nogil:
    """The next stretch of the scratch at `base`, which is NULL while sizes are being added up."""
    cdef char* start = <char*> (<size_t> base + used[0])
    used[0] += divide_up(byte_count, 128) * 128
    return start
