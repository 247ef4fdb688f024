from libc.stdint cimport int64_t

from ctensor._core.grid cimport GRID_AXES, Point, Transfer

ctypedef fused real:
    float
    double


cdef extern from "ctensor/host/stencils.h" namespace "ct" nogil:
    enum:
        CHANNEL_GROUP, PASS_CHANNELS

    cdef struct BufferLayout:
        int64_t steps[GRID_AXES]
        int64_t channels, width

    cdef struct Run:
        char* records
        int64_t count
        const char* ahead
        int64_t pace

    cdef struct ListedPoint:
        Point point
        int64_t number
        char* row


cdef struct Tiling:
    int64_t edges[GRID_AXES]   # anchors in a tile: a power of two, unless it is the whole extent
    int bits[GRID_AXES]        # that hold an anchor's place within its tile
    int64_t counts[GRID_AXES]
    int64_t tiles
    int64_t sparse_points      # a tile with fewer is better off in the grid than in a buffer
    int64_t buffer_nodes, buffer_bytes
    BufferLayout layout
    int64_t record_bytes
    int64_t head_bytes         # of a record without its values
    int64_t record_values      # at the end of each record, with their padding

cdef enum:
    COLOURS = 27


cdef Tiling tiling_for(const Transfer* transfer, bint depositing, int64_t cell_bytes) noexcept nogil
cdef int colour_of(const Transfer* transfer, const Tiling* tiling, int64_t tile) noexcept nogil
cdef int64_t most_overlap(const Transfer* transfer, const Tiling* tiling) noexcept nogil
cdef void corner_of(const Tiling* tiling, int64_t tile, int64_t* corner) noexcept nogil
cdef int64_t side_length(
    const Transfer* transfer, const Tiling* tiling, int a, int64_t corner
) noexcept nogil
cdef void add_buffer(
    const Transfer* transfer, const Tiling* tiling, int64_t tile, char* buffer
) noexcept nogil
cdef void fill_buffer(
    const Transfer* transfer, const Tiling* tiling, int64_t tile, char* buffer, int64_t slab,
    int64_t slabs,
) noexcept nogil
