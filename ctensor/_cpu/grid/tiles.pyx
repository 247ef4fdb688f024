"""Cuts a grid's anchors into tiles, and moves nodes between the grid and a tile's padded buffer.

The modes act only here, so the loops over points never meet an edge.
"""

from libc.stdint cimport int64_t

from ctensor._core.abi cimport FLOAT32, WRAP, item_size
from ctensor._core.grid cimport GridAxis, node_at
from ctensor._core.layout cimport magnitude
from ctensor._core.threads cimport part_start
from ctensor._cpu.common.loop cimport CACHE_LINE, prefetch_row
from ctensor._cpu.common.views cimport vector

cdef enum:
    SHORTEST_EDGE = 4  # more than any order, so that a tile reaches only into the next one
    LAST = 2


cdef Tiling tiling_for(const Transfer* transfer, bint depositing) noexcept nogil:
    cdef Tiling tiling
    cdef int64_t size = item_size(transfer.dtype), channels = transfer.channels, step
    cdef int64_t grouped = padded_channels(channels)
    cdef int64_t lanes = grouped if depositing else channels
    cdef double whole_bytes = lanes * size
    cdef int a
    for a in range(GRID_AXES):
        tiling.edges[a] = max(transfer.axes[a].extent, 1)
        whole_bytes *= tiling.edges[a] + transfer.axes[a].order
    if whole_bytes > (WHOLE_DEPOSIT_BYTES if depositing else WHOLE_READ_BYTES):
        choose_edges(transfer, tiling.edges, TILE_BYTES // (lanes * size))
    tiling.tiles = tiling.stencil_nodes = 1
    tiling.layout.channels = channels
    step = lanes
    for a in reversed(range(GRID_AXES)):
        tiling.counts[a] = divide_up(max(transfer.axes[a].extent, 1), tiling.edges[a])
        tiling.tiles *= tiling.counts[a]
        tiling.stencil_nodes *= transfer.axes[a].order + 1
        tiling.layout.steps[a] = step
        step *= tiling.edges[a] + transfer.axes[a].order
    tiling.buffer_nodes = step // lanes
    tiling.buffer_bytes = divide_up((step + CHANNEL_GROUP) * size, 2 * CACHE_LINE) * 2 * CACHE_LINE
    tiling.carried = grouped if depositing and transfer.value_stride != 0 else 0
    tiling.record_width = max(1 + transfer.dims + tiling.carried, 0 if depositing else grouped)
    tiling.record_bytes = tiling.record_width * size
    return tiling


cdef void choose_edges(const Transfer* transfer, int64_t* edges, int64_t most_nodes) noexcept nogil:
    """Double the shortest edge until the tile is full."""
    cdef int a, shortest
    cdef int64_t length, least
    for a in range(GRID_AXES):
        edges[a] = max(min(<int64_t> SHORTEST_EDGE, transfer.axes[a].extent), 1)
    while 2 * edges[0] * edges[1] * edges[2] <= most_nodes:
        shortest, least = -1, 0
        for a in range(GRID_AXES):
            length = edges[a] * (1 if a == LAST else LAST_AXIS_STRETCH)
            if edges[a] < transfer.axes[a].extent and (shortest < 0 or length < least):
                shortest, least = a, length
        if shortest < 0:
            return
        edges[shortest] = min(2 * edges[shortest], transfer.axes[shortest].extent)


cdef int64_t round_points(const Transfer* transfer, int64_t point_bytes) noexcept nogil:
    """The points to take at a time. Every round sweeps the grid, so a large grid has long ones."""
    cdef double grid_bytes = transfer.channels * item_size(transfer.dtype)
    for a in range(GRID_AXES):
        grid_bytes *= transfer.axes[a].size
    cdef double longest = min(max(<double> ROUND_BYTES, grid_bytes) / point_bytes, 2.0 ** 31)
    return divide_up(transfer.count, divide_up(transfer.count, <int64_t> longest))


cdef int colour_of(const Transfer* transfer, const Tiling* tiling, int64_t tile) noexcept nogil:
    """A number below 27. Tiles of one colour share no node."""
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


cdef void corner_of(const Tiling* tiling, int64_t tile, int64_t* corner) noexcept nogil:
    """Write the tile's first anchor along each axis."""
    cdef int a
    for a in reversed(range(GRID_AXES)):
        corner[a] = tile % tiling.counts[a] * tiling.edges[a]
        tile //= tiling.counts[a]


# One axis of a buffer.
cdef struct Span:
    const GridAxis* axis
    int64_t corner
    int64_t first, last
    int64_t step


cdef inline void move_run(
    real* nodes, int64_t stride, real* cells, int64_t step, int64_t count, bint adding
) noexcept nogil:
    cdef real[:] grid = vector(nodes, count, stride)
    cdef real[:] buffer = vector(cells, count, step)
    cdef real[::1] dense_grid = vector(nodes, count)
    cdef real[::1] dense_buffer = vector(cells, count)
    cdef int64_t k
    if stride == 1 and step == 1 and adding:
        for k in range(count):
            dense_grid[k] += dense_buffer[k]
    elif stride == 1 and step == 1:
        for k in range(count):
            dense_buffer[k] = dense_grid[k]
    elif adding:
        for k in range(count):
            grid[k] += buffer[k]
    else:
        for k in range(count):
            buffer[k] = grid[k]


cdef void move_nodes(
    const Transfer* transfer, real* nodes, real* cells, const Span* span, int64_t count, bint adding
) noexcept nogil:
    """`count` consecutive nodes along `span`, with all their channels."""
    cdef int64_t channels = transfer.channels, stride = span.axis.stride, k
    if transfer.channel_stride == 1 and stride == channels and span.step == channels:
        move_run(nodes, 1, cells, 1, count * channels, adding)
    elif channels > CHANNEL_GROUP or channels > count:
        for k in range(count):
            move_run(
                nodes + k * stride, transfer.channel_stride, cells + k * span.step, 1, channels, adding
            )
    else:
        for k in range(channels):
            move_run(nodes + k * transfer.channel_stride, stride, cells + k, span.step, count, adding)


cdef void move_line(
    const Transfer* transfer, real* line, real* cells, const Span* span, bint adding
) noexcept nogil:
    """`line` is NULL if it lies outside the grid."""
    cdef int64_t at = span.first, count, node, k
    cdef const GridAxis* axis = span.axis
    while at < span.last:
        node = -1 if line == NULL else node_at(axis[0], span.corner + at)
        count = 1
        if node >= 0:
            if node == span.corner + at - axis.shift:
                count = min(span.last - at, axis.size - node)
            move_nodes(
                transfer, line + node * axis.stride, cells + at * span.step, span, count, adding
            )
        elif not adding:
            for k in range(transfer.channels):
                cells[at * span.step + k] = 0
        at += count


cdef void move_box(const Transfer* transfer, real* buffer, const Span* spans, bint adding) noexcept nogil:
    cdef const Span* outer = &spans[0]
    cdef const Span* middle = &spans[1]
    cdef const Span* inner = &spans[2]
    cdef real* grid = <real*> transfer.grid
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
    const Transfer* transfer, const Tiling* tiling, int64_t tile, char* buffer, int64_t part,
    int64_t parts, bint adding,
) noexcept nogil:
    cdef Span spans[GRID_AXES]
    cdef int64_t corner[GRID_AXES]
    cdef int64_t length
    cdef int a, first_real = GRID_AXES - transfer.dims, longest = LAST
    cdef const GridAxis* axis
    corner_of(tiling, tile, corner)
    for a in range(GRID_AXES):
        axis = &transfer.axes[a]
        length = min(tiling.edges[a], axis.extent - corner[a]) + axis.order
        spans[a] = Span(axis, corner[a], 0, length, tiling.layout.steps[a])
    for a in reversed(range(first_real, LAST)):
        if spans[a].last >= spans[longest].last:
            longest = a
    length = spans[longest].last
    spans[longest].first = part_start(length, parts, part)
    spans[longest].last = part_start(length, parts, part + 1)
    # Lines follow the grid's memory, whatever its layout.
    for a in range(first_real, LAST):
        if spans[a].axis.size > 1 and (
            magnitude(spans[a].axis.stride) < magnitude(spans[LAST].axis.stride)
        ):
            spans[a], spans[LAST] = spans[LAST], spans[a]
    if transfer.dtype == FLOAT32:
        move_box(transfer, <float*> buffer, spans, adding)
    else:
        move_box(transfer, <double*> buffer, spans, adding)


cdef void add_buffer(
    const Transfer* transfer, const Tiling* tiling, int64_t tile, char* buffer
) noexcept nogil:
    move_tile(transfer, tiling, tile, buffer, 0, 1, True)


cdef void fill_buffer(
    const Transfer* transfer, const Tiling* tiling, int64_t tile, char* buffer, int64_t part,
    int64_t parts,
) noexcept nogil:
    """Copy one of `parts` slabs of the tile from the grid."""
    move_tile(transfer, tiling, tile, buffer, part, parts, False)
