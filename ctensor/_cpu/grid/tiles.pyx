"""Cuts a grid's anchors into tiles, and moves nodes between the grid and a tile's buffer.

A buffer holds the tile and its halo: the further `order` nodes along each axis that its points
reach. The modes act only here, so the loops over points never meet an edge.
"""

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset

from ctensor._core.abi cimport CLIP, FLOAT32, WRAP, item_size
from ctensor._core.grid cimport GridAxis, node_at, stencil_nodes
from ctensor._core.layout cimport magnitude
from ctensor._cpu.common.loop cimport CACHE_LINE, prefetch_row
from ctensor._cpu.common.workers cimport divide_up, part_start

# A buffer's element. The grid's is `real`.
ctypedef fused cell_t:
    float
    double

ctypedef void (*Adder)(const Transfer*, const Tiling*, int64_t, char*) noexcept nogil

cdef extern from "ctensor/host/loop.h" nogil:
    Adder widest "CT_WIDEST"(Adder function)

cdef extern from "ctensor/host/bits.h" namespace "ct" nogil:
    int lowest_bit(uint64_t word)

# These decide the order of a deposit's additions, and so its bits.
cdef enum:
    TILE_BYTES = 128 << 10  # stay in the second-level cache
    LAST_AXIS_STRETCH = 4   # a tile is this much longer along the last axis, whose nodes adjoin
    SHORTEST_EDGE = 4       # more than any order, so that a halo reaches only into the next tile
    # A grid up to this size is one tile, and needs no sort. Readers share their one buffer.
    WHOLE_DEPOSIT_BYTES = 640 << 10
    WHOLE_READ_BYTES = 4 << 20
    SPARSE_NODES = 8        # with more nodes than this for each one touched, no buffer pays

cdef enum:
    LAST = 2
    LINES_AHEAD = 6
    WORD_BITS = 64


cdef Tiling tiling_for(
    const Transfer* transfer, bint depositing, int64_t cell_bytes
) noexcept nogil:
    cdef Tiling tiling
    cdef int64_t channels = transfer.channels
    cdef int64_t padded = 1 if channels == 1 else divide_up(channels, CHANNEL_GROUP) * CHANNEL_GROUP
    # A read may take a group that runs into the next node, but a write may not.
    cdef int64_t node_cells = padded if depositing else channels, cells = node_cells
    cdef int a
    # Cells twice as wide as the nodes get twice the bytes, since more tiles would slow the sort.
    cdef int64_t widening = cell_bytes // item_size(transfer.dtype)
    cdef int64_t most_nodes = widening * TILE_BYTES // (node_cells * cell_bytes)
    cdef double whole_bytes = node_cells * cell_bytes
    for a in range(GRID_AXES):
        tiling.edges[a] = max(transfer.axes[a].extent, 1)
        whole_bytes *= tiling.edges[a] + transfer.axes[a].order
    if whole_bytes > (WHOLE_DEPOSIT_BYTES if depositing else WHOLE_READ_BYTES):
        choose_edges(transfer, tiling.edges, most_nodes, widening * LAST_AXIS_STRETCH)
    tiling.tiles = 1
    for a in reversed(range(GRID_AXES)):
        tiling.bits[a] = 0
        while 1 << tiling.bits[a] < tiling.edges[a]:
            tiling.bits[a] += 1
        tiling.counts[a] = divide_up(max(transfer.axes[a].extent, 1), tiling.edges[a])
        tiling.tiles *= tiling.counts[a]
        tiling.layout.steps[a] = cells
        cells *= tiling.edges[a] + transfer.axes[a].order
    tiling.buffer_nodes = cells // node_cells
    tiling.buffer_bytes = (cells + CHANNEL_GROUP) * cell_bytes
    tiling.sparse_points = tiling.buffer_nodes // (stencil_nodes(transfer[0]) * SPARSE_NODES)
    tiling.record_values = padded if depositing else 0
    tiling.layout.channels = channels
    tiling.layout.width = max(1 + transfer.dims + tiling.record_values, padded * transfer.outputs)
    tiling.record_bytes = tiling.layout.width * item_size(transfer.dtype)
    tiling.head_bytes = (1 + transfer.dims) * item_size(transfer.dtype)
    return tiling


cdef void choose_edges(
    const Transfer* transfer, int64_t* edges, int64_t most_nodes, int64_t stretch
) noexcept nogil:
    """Double the shortest edge until the tile is full."""
    cdef int a, shortest
    cdef int64_t length, least
    for a in range(GRID_AXES):
        edges[a] = max(min(<int64_t> SHORTEST_EDGE, transfer.axes[a].extent), 1)
    while 2 * edges[0] * edges[1] * edges[2] <= most_nodes:
        shortest, least = -1, 0
        for a in range(GRID_AXES):
            length = edges[a] * (1 if a == LAST else stretch)
            if edges[a] < transfer.axes[a].extent and (shortest < 0 or length < least):
                shortest, least = a, length
        if shortest < 0:
            return
        edges[shortest] = min(2 * edges[shortest], transfer.axes[shortest].extent)


cdef int colour_of(const Transfer* transfer, const Tiling* tiling, int64_t tile) noexcept nogil:
    """A number below COLOURS. Tiles of one colour share no node, even with their halos.

    Neighbours differ, and a periodic axis has a third colour for a tile that would meet the first.
    """
    cdef int64_t at
    cdef int colour = 0, a
    cdef const GridAxis* axis
    cdef bint wraps
    for a in reversed(range(GRID_AXES)):
        axis = &transfer.axes[a]
        at = tile % tiling.counts[a]
        tile //= tiling.counts[a]
        wraps = axis.mode == WRAP and (at + 1) * tiling.edges[a] + axis.order > axis.size
        colour = 3 * colour + (2 if wraps and at > 0 and at % 2 == 0 else at % 2)
    return colour


cdef int64_t most_overlap(const Transfer* transfer, const Tiling* tiling) noexcept nogil:
    """The most tiles that reach one node."""
    cdef const GridAxis* axis
    cdef int64_t tiles = 1, last_edge
    cdef int a
    for a in range(GRID_AXES):
        axis = &transfer.axes[a]
        last_edge = axis.extent - (tiling.counts[a] - 1) * tiling.edges[a]
        if axis.order and tiling.counts[a] > 1:  # a halo may reach across a short last tile
            tiles *= 3 if axis.mode == WRAP and last_edge < axis.order else 2
    return tiles


cdef void corner_of(const Tiling* tiling, int64_t tile, int64_t* corner) noexcept nogil:
    """Write the tile's first anchor along each axis."""
    cdef int a
    for a in reversed(range(GRID_AXES)):
        corner[a] = tile % tiling.counts[a] * tiling.edges[a]
        tile //= tiling.counts[a]


cdef int64_t side_length(
    const Transfer* transfer, const Tiling* tiling, int a, int64_t corner
) noexcept nogil:
    """The places along axis `a` that a tile's points can reach."""
    return min(tiling.edges[a], transfer.axes[a].extent - corner) + transfer.axes[a].order


# The part of a buffer to move along one axis: the places from `first` up to `last`.
cdef struct Side:
    const GridAxis* axis
    int64_t corner
    int64_t first, last
    int64_t step


cdef inline void add_nonzero(
    real* nodes, int64_t stride, const cell_t* cells, int64_t step, int64_t count
) noexcept nogil:
    """Add up to WORD_BITS cells. A branch on each would often be mispredicted.

    A node that gets nothing must not be written: it may be -0.0, or another thread's to change.
    """
    cdef uint64_t nonzero = 0
    cdef int64_t k
    for k in range(count):
        nonzero |= <uint64_t> (cells[k * step] != 0) << k
    if nonzero == ~<uint64_t> 0 >> (WORD_BITS - count):
        for k in range(count):
            nodes[k * stride] = <real> (nodes[k * stride] + cells[k * step])
        return
    while nonzero:
        k = lowest_bit(nonzero)
        nodes[k * stride] = <real> (nodes[k * stride] + cells[k * step])
        nonzero &= nonzero - 1


cdef inline void move_run(
    real* nodes, int64_t stride, cell_t* cells, int64_t step, int64_t count, bint adding
) noexcept nogil:
    cdef int64_t k = 0
    if not adding:
        for k in range(count):
            cells[k * step] = <cell_t> nodes[k * stride]
        return
    while k + WORD_BITS <= count:
        add_nonzero(nodes + k * stride, stride, cells + k * step, step, WORD_BITS)
        k += WORD_BITS
    if k < count:
        add_nonzero(nodes + k * stride, stride, cells + k * step, step, count - k)


cdef inline void move_nodes(
    const Transfer* transfer, real* nodes, cell_t* cells, const Side* side, int64_t count,
    bint adding,
) noexcept nogil:
    """`count` consecutive nodes along `side`, with all their channels."""
    cdef int64_t channels = transfer.channels, apart = transfer.channel_stride, k
    cdef int64_t stride = side.axis.stride, step = side.step
    if (apart == 1 or channels == 1) and stride == channels and step == channels:
        move_run(nodes, 1, cells, 1, count * channels, adding)
    elif channels > CHANNEL_GROUP or channels > count:
        for k in range(count):
            move_run(nodes + k * stride, apart, cells + k * step, 1, channels, adding)
    else:
        for k in range(channels):
            move_run(nodes + k * apart, stride, cells + k, step, count, adding)


cdef inline void move_line(
    const Transfer* transfer, real* line, cell_t* cells, const Side* side, bint adding
) noexcept nogil:
    """`line` is NULL if it lies outside the grid."""
    cdef int64_t at = side.first, count, node
    cdef const GridAxis* axis = side.axis
    while at < side.last:
        node = -1 if line == NULL else node_at(axis[0], side.corner + at)
        count = 1
        if node >= 0:
            if node == side.corner + at - axis.shift:
                count = min(side.last - at, axis.size - node)
            move_nodes(
                transfer, line + node * axis.stride, cells + at * side.step, side, count, adding
            )
        elif not adding:
            memset(cells + at * side.step, 0, transfer.channels * sizeof(cell_t))
        at += count


cdef inline void move_box(
    const Transfer* transfer, real* grid, cell_t* buffer, const Side* sides, bint adding
) noexcept nogil:
    cdef const Side* outer = &sides[0]
    cdef const Side* middle = &sides[1]
    cdef const Side* inner = &sides[2]
    cdef real* line
    cdef int64_t i, j, plane, row, ahead, lines = middle.last - middle.first
    cdef int64_t line_bytes = (inner.last - inner.first) * inner.axis.stride * sizeof(real)
    cdef int64_t line_start = (inner.corner + inner.first - inner.axis.shift) * inner.axis.stride
    cdef bint requesting = 0 < line_bytes <= 32 * CACHE_LINE  # the processor follows longer lines
    for i in range(outer.first, outer.last):
        plane = node_at(outer.axis[0], outer.corner + i)
        for j in range(middle.first, middle.last):
            row = node_at(middle.axis[0], middle.corner + j)
            line = NULL
            if plane >= 0 and row >= 0:
                line = grid + plane * outer.axis.stride + row * middle.axis.stride
                ahead = line_start + LINES_AHEAD * middle.axis.stride
                if j + LINES_AHEAD >= middle.last:
                    ahead += outer.axis.stride - lines * middle.axis.stride
                if requesting:
                    prefetch_row(<const char*> line, ahead, sizeof(real), line_bytes)
            move_line(transfer, line, buffer + i * outer.step + j * middle.step, inner, adding)


cdef void move_tile(
    const Transfer* transfer, const Tiling* tiling, int64_t tile, char* buffer, int64_t slab,
    int64_t slabs, bint adding,
) noexcept nogil:
    cdef Side sides[GRID_AXES]
    cdef int64_t corner[GRID_AXES]
    cdef int64_t length
    cdef int a, longest = 0
    corner_of(tiling, tile, corner)
    for a in range(GRID_AXES):
        length = side_length(transfer, tiling, a, corner[a])
        sides[a] = Side(&transfer.axes[a], corner[a], 0, length, tiling.layout.steps[a])
        if length > sides[longest].last:
            longest = a
    length = sides[longest].last
    sides[longest].first = part_start(length, slabs, slab)
    sides[longest].last = part_start(length, slabs, slab + 1)
    # Lines follow the grid's memory, whatever its layout.
    for a in range(LAST):
        if sides[a].axis.size > 1 and (
            magnitude(sides[a].axis.stride) < magnitude(sides[LAST].axis.stride)
        ):
            sides[a], sides[LAST] = sides[LAST], sides[a]
    if transfer.dtype != FLOAT32:
        move_box(transfer, <double*> transfer.grid, <double*> buffer, sides, adding)
    elif adding:
        move_box(transfer, <float*> transfer.grid, <double*> buffer, sides, True)
    else:
        move_box(transfer, <float*> transfer.grid, <float*> buffer, sides, False)


cdef inline void merge_place(
    const Transfer* transfer, const Tiling* tiling, int a, int64_t corner, int64_t place,
    double* cells,
) noexcept nogil:
    """Move the cells at `place` along axis `a` to the place that stands for their node."""
    cdef const GridAxis* axis = &transfer.axes[a]
    cdef int64_t step = tiling.layout.steps[a], span = (tiling.edges[a] + axis.order) * step
    cdef int64_t count = (tiling.edges[0] + transfer.axes[0].order) * tiling.layout.steps[0]
    cdef int64_t kept = place, k
    if axis.mode == WRAP:
        kept = place % axis.size
    elif axis.mode == CLIP:
        kept = node_at(axis[0], corner + place) + axis.shift - corner
    if kept == place:
        return
    for _ in range(count // span):
        for k in range(step):
            cells[kept * step + k] += cells[place * step + k]
            cells[place * step + k] = 0
        cells += span


cdef void merge_edges(
    const Transfer* transfer, const Tiling* tiling, int64_t tile, double* cells
) noexcept nogil:
    """Past an edge, several places may be one node. Sum them, so that it is rounded only once."""
    cdef int64_t corner[GRID_AXES]
    cdef int64_t last, k
    cdef int a
    corner_of(tiling, tile, corner)
    for a in range(GRID_AXES):
        last = side_length(transfer, tiling, a, corner[a]) - 1
        for k in range(transfer.axes[a].order):
            merge_place(transfer, tiling, a, corner[a], k, cells)
            merge_place(transfer, tiling, a, corner[a], last - k, cells)


cdef void add_tile(
    const Transfer* transfer, const Tiling* tiling, int64_t tile, char* buffer
) noexcept nogil:
    if transfer.dtype == FLOAT32:
        merge_edges(transfer, tiling, tile, <double*> buffer)
    move_tile(transfer, tiling, tile, buffer, 0, 1, True)


cdef Adder widest_add = widest(add_tile)


cdef void add_buffer(
    const Transfer* transfer, const Tiling* tiling, int64_t tile, char* buffer
) noexcept nogil:
    widest_add(transfer, tiling, tile, buffer)


cdef void fill_buffer(
    const Transfer* transfer, const Tiling* tiling, int64_t tile, char* buffer, int64_t slab,
    int64_t slabs,
) noexcept nogil:
    """Copy one of `slabs` slabs of the tile from the grid."""
    move_tile(transfer, tiling, tile, buffer, slab, slabs, False)
