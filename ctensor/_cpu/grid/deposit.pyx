"""Adds points to a grid. The order of the additions follows the sizes and the data alone.

Each tile adds its points in a buffer, which joins the grid when the tile's colour has its turn.
A crowded tile is split into pieces, whose buffers are filled beforehand and summed in order.
Buffers hold doubles, so a float32 node is rounded once for each tile that reaches it. A tile with
few points has no buffer, and rounds it once for each anchor in a batch.
Values that are not finite count as 0 in all of that, and are added afterwards, one at a time.
"""

cimport cython
from libc.float cimport DBL_MAX, FLT_MAX
from libc.math cimport fabs
from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.string cimport memset

from ctensor._core.abi cimport FLOAT32
from ctensor._core.grid cimport MOST_ROUNDINGS, NEEDS_FLOAT64, GridCall, Transfer, stencil_nodes
from ctensor._core.overflow cimport has_overflowed, watch_overflow
from ctensor._cpu.common.partition cimport assign_slots, count_keys, prefix_sum
from ctensor._cpu.common.workers cimport PARTS_PER_WORKER, Part, Task, Workspace, divide_up
from ctensor._cpu.grid.points cimport (
    BATCH, Batch, batch_in, list_points, load_values, locate_points,
)
from ctensor._cpu.grid.records cimport TiledPoints
from ctensor._cpu.grid.tiles cimport (
    COLOURS, BufferLayout, ListedPoint, Run, add_buffer, colour_of, most_overlap,
)

import numpy as np

ctypedef void (*Spreader)(const Transfer*, const BufferLayout*, const Run*, char*) noexcept nogil

cdef extern from "ctensor/host/stencils.h" nogil:
    Spreader widest "CT_WIDEST"(Spreader function)
    void spread_run "(ct::transfer_run<true, false>)"(
        const Transfer*, const BufferLayout*, const Run*, char*
    ) noexcept
    void spread_derivative "(ct::transfer_run<true, true>)"(
        const Transfer*, const BufferLayout*, const Run*, char*
    ) noexcept
    void spread_points "ct::spread_points"(const Transfer&, ListedPoint*, int64_t, bint)

cdef enum:
    CELL_BYTES = 8
    USUAL_COLOURS = 8
    SUMMED_TOGETHER = 1024  # cells of a crowded tile's buffers

cdef Spreader widest_spread = widest(spread_run), widest_derivative = widest(spread_derivative)


@cython.final
cdef class Deposit(TiledPoints):
    # If a colour has too few tiles for the workers, every buffer is filled beforehand. That
    # changes no sum.
    cdef bint fills_all
    # Of each tile, and then their end: the buffers filled beforehand. The workers' own come first.
    cdef uint32_t[::1] first_buffers
    cdef uint32_t[::1] crowded  # the tiles with several pieces
    cdef uint32_t[::1] colours, places, by_colour, colour_ends
    cdef int64_t colour_start
    cdef uint8_t[::1] listed  # room for every point of a direct deposit, if a batch has too little
    cdef bint is_single  # there is one round of tiles, which meets every point before it writes
    cdef bint too_large  # a finite value does not fit a float32 record

    cdef bint limit_roundings(self) noexcept nogil:
        """Keep a float32 node's roundings to MOST_ROUNDINGS, or return False.

        A buffer rounds it once. A batch of a sparse tile may do so for each node of a stencil.
        """
        cdef int64_t each = MOST_ROUNDINGS // divide_up(self.whole.count, self.round_points)
        cdef int64_t batches = each // stencil_nodes(self.whole)
        self.tiling.sparse_points = min(self.tiling.sparse_points, batches * BATCH)
        return most_overlap(&self.whole, &self.tiling) <= each

    cdef bint values_fit(self) noexcept nogil:
        """Whether records can hold every finite value."""
        cdef int64_t count = self.whole.count, parts = self.workers.parts_for(count)
        if self.whole.dtype == FLOAT32 and self.whole.value_dtype != FLOAT32:
            self.workers.split(<Task> Deposit.find_large, self, count, parts)
        return not self.too_large

    cdef void find_large(self, Part points, Workspace space) noexcept nogil:
        cdef const double* values = <const double*> self.whole.values
        cdef int64_t stride = self.whole.value_stride, apart = self.whole.value_channel_stride
        cdef int64_t point, channel
        for point in range(points.first, points.last):
            for channel in range(self.whole.channels):
                if FLT_MAX < fabs(values[point * stride + channel * apart]) <= DBL_MAX:
                    self.too_large = True

    cdef int set_up(self) except -1:
        cdef int64_t tiles = self.tiling.tiles, workers = self.workers.count
        cdef int64_t pieces = self.round_points // self.piece_points
        self.fills_all = tiles == 1 or (
            workers > 1 and tiles < USUAL_COLOURS * PARTS_PER_WORKER * workers
        )
        cdef int64_t buffers = pieces + (tiles if self.fills_all else min(tiles, pieces) + workers)
        self.allocate(buffers, 6, tiles + COLOURS)
        self.first_buffers = self.row(self.lists, 0, tiles + 1)
        self.crowded = self.row(self.lists, 1, tiles)
        self.colours = self.row(self.lists, 2, tiles)
        self.places = self.row(self.lists, 3, tiles)
        self.by_colour = self.row(self.lists, 4, tiles)
        self.colour_ends = self.row(self.lists, 5, COLOURS + 1)
        return 0

    cdef void run_round(self) noexcept nogil:
        if self.direct:
            self.add_directly()
            return
        self.non_finite = False
        if not (self.sort() and self.fill_beforehand()):
            return
        if self.non_finite and self.is_single and not self.values_fit():
            return
        self.join_by_colour()
        if self.non_finite:
            self.add_non_finite()

    cdef void add_directly(self) noexcept nogil:
        """List the points together, so that those which share their nodes are summed first."""
        cdef const Transfer* transfer = &self.transfer
        cdef Batch* batch = batch_in(self.workers.own)
        cdef ListedPoint* points = batch.points
        cdef int64_t number, first, count, listed = 0
        if transfer.count > BATCH:
            points = <ListedPoint*> &self.listed[0]
        for number in range(divide_up(transfer.count, BATCH)):
            first = number * BATCH
            count = min(<int64_t> BATCH, transfer.count - first)
            locate_points(transfer, first, count, batch)
            listed += list_points(transfer, first, count, batch, NULL, 0, points + listed)
        spread_points(transfer[0], points, listed, False)

    cdef void add_non_finite(self) noexcept nogil:
        cdef const Transfer* transfer = &self.transfer
        cdef Batch* batch = batch_in(self.workers.own)
        cdef int64_t number, first, count, listed
        for number in range(divide_up(transfer.count, BATCH)):
            first = number * BATCH
            count = min(<int64_t> BATCH, transfer.count - first)
            if load_values(transfer, first, count, transfer.channels, batch):
                locate_points(transfer, first, count, batch)
                listed = list_points(transfer, first, count, batch, NULL, 0, batch.points)
                spread_points(transfer[0], batch.points, listed, True)

    cdef bint fill_beforehand(self) noexcept nogil:
        """Leave each such tile's sum in its first buffer. False if a point is refused."""
        cdef int64_t tile, pieces, crowded = 0, used = 0 if self.fills_all else self.workers.count
        for tile in range(self.tiling.tiles):
            self.first_buffers[tile], pieces = used, self.pieces_in(tile)
            if pieces > 1:
                self.crowded[crowded] = tile
                crowded += 1
            if pieces > 1 or (self.fills_all and not self.is_sparse(tile)):
                used += pieces
        self.first_buffers[self.tiling.tiles] = used
        if used > self.first_buffers[0]:
            self.visit_pieces()
            self.workers.each(<Task> Deposit.sum_crowded, self, crowded * self.slices())
        return not self.refused

    cdef void visit_piece(self, int64_t tile, int64_t piece, Workspace space) noexcept nogil:
        if self.is_filled_beforehand(tile):
            self.fill(tile, piece, self.buffer(self.first_buffers[tile] + piece), space)

    cdef void sum_crowded(self, Part part, Workspace space) noexcept nogil:
        cdef int64_t tile = self.crowded[part.number // self.slices()]
        cdef int64_t first = part.number % self.slices() * SUMMED_TOGETHER, piece, k
        cdef int64_t count = min(SUMMED_TOGETHER, self.tiling.buffer_bytes // CELL_BYTES - first)
        cdef double* sums = <double*> self.buffer(self.first_buffers[tile]) + first
        cdef const double* cells
        for piece in range(1, self.pieces_in(tile)):
            cells = <double*> self.buffer(self.first_buffers[tile] + piece) + first
            for k in range(count):
                sums[k] += cells[k]

    cdef void join_by_colour(self) noexcept nogil:
        cdef int64_t tile, colour, count
        for tile in range(self.tiling.tiles):
            self.colours[tile] = COLOURS  # which gets no turn
            if self.points_in(tile):
                self.colours[tile] = colour_of(&self.transfer, &self.tiling, tile)
        memset(&self.colour_ends[0], 0, (COLOURS + 1) * sizeof(uint32_t))
        count_keys(self.colours, self.colour_ends)
        prefix_sum(self.colour_ends, 0)
        assign_slots(self.colours, self.colour_ends, self.places)
        for tile in range(self.tiling.tiles):
            self.by_colour[self.places[tile]] = tile
        self.colour_start = 0
        for colour in range(COLOURS):
            count = self.colour_ends[colour] - self.colour_start
            self.workers.each(<Task> Deposit.join_tile, self, count)
            self.colour_start += count

    cdef void join_tile(self, Part part, Workspace space) noexcept nogil:
        cdef int64_t tile = self.by_colour[self.colour_start + part.number]
        if self.is_filled_beforehand(tile):
            add_buffer(&self.transfer, &self.tiling, tile, self.buffer(self.first_buffers[tile]))
        elif self.is_sparse(tile):
            self.apply_piece(tile, 0, NULL, space)
        else:
            self.fill(tile, 0, self.buffer(space.worker), space)
            add_buffer(&self.transfer, &self.tiling, tile, self.buffer(space.worker))

    cdef void fill(self, int64_t tile, int64_t piece, char* buffer, Workspace space) noexcept nogil:
        memset(buffer, 0, self.tiling.buffer_bytes)
        self.apply_piece(tile, piece, buffer, space)

    cdef void apply_run(self, const Run* run, char* buffer) noexcept nogil:
        cdef Spreader spread = widest_derivative if self.transfer.derived else widest_spread
        spread(&self.transfer, &self.tiling.layout, run, buffer)

    cdef void apply_points(self, Batch* batch, int64_t count) noexcept nogil:
        spread_points(self.transfer, batch.points, count, False)

    cdef bint is_sparse(self, int64_t tile) noexcept nogil:
        return self.tiling.tiles > 1 and self.points_in(tile) < self.tiling.sparse_points

    cdef bint is_filled_beforehand(self, int64_t tile) noexcept nogil:
        return self.first_buffers[tile + 1] > self.first_buffers[tile]

    cdef int64_t slices(self) noexcept nogil:
        """The tasks that sum one tile's buffers."""
        return divide_up(self.tiling.buffer_bytes, SUMMED_TOGETHER * CELL_BYTES)


def deposit(GridCall call not None, bint reproducible):
    """Add the values to the grid, always reproducibly, or change nothing if a point is refused.

    Returns that point, -1 or NEEDS_FLOAT64; and whether some arithmetic overflowed, though perhaps
    only a coordinate's.
    """
    cdef Deposit kernel = Deposit.__new__(Deposit)
    cdef bint fits
    kernel.prepare(&call.transfer, True, CELL_BYTES)
    if not kernel.direct:
        kernel.is_single = kernel.passes == 1 and kernel.round_points == call.transfer.count
        with nogil:
            fits = call.transfer.dtype != FLOAT32 or (
                kernel.limit_roundings() and (kernel.is_single or kernel.values_fit())
            )
        if not fits:
            return NEEDS_FLOAT64, False
        kernel.set_up()
    elif kernel.passes and call.transfer.count > BATCH:
        kernel.listed = np.empty(call.transfer.count * sizeof(ListedPoint), np.uint8)
    watch_overflow()
    refused = kernel.run(not kernel.is_single)
    return NEEDS_FLOAT64 if kernel.too_large else refused, has_overflowed()
