"""Lists the terms of an exact deposit, for an exact scatter to add to the grid.

A tile first sums its points' shares in pairs of doubles, which loses nothing: what a pair cannot
hold is a term too. That leaves about two terms for each node, in place of one for each share.
"""

cimport cython
from libc.stdint cimport int64_t

from ctensor._core.abi cimport FLOAT64
from ctensor._core.grid cimport GRID_AXES, REFUSED, GridCall, Transfer
from ctensor._cpu.common.workers cimport Part, Task, Workspace
from ctensor._cpu.grid.points cimport (
    BATCH, Batch, batch_in, list_points, load_values, locate_points,
)
from ctensor._cpu.grid.records cimport TiledPoints
from ctensor._cpu.grid.tiles cimport BufferLayout, ListedPoint, Run, corner_of, side_length

import numpy as np


cdef extern from "ctensor/host/terms.h" namespace "ct" nogil:
    cdef struct Pair:
        pass

    cdef cppclass TermList:
        int64_t* cells
        double* terms
        int64_t capacity, first_channel, count

    cdef struct PairBuffer:
        Pair* pairs
        BufferLayout layout
        int64_t corner[GRID_AXES]
        int64_t lengths[GRID_AXES]

    void clear_pairs(const PairBuffer&)
    void sum_run(const Transfer&, const PairBuffer&, Run, TermList&)
    void list_pairs(const Transfer&, const PairBuffer&, TermList&)
    void list_shares(const Transfer&, const ListedPoint*, int64_t, bint, TermList&)

cdef enum:
    SHARES_PER_EXCESS = 32  # a guess. If there are more such terms, the points are taken again.


@cython.final
cdef class Terms(TiledPoints):
    cdef TermList found

    cdef void run_round(self) noexcept nogil:
        cdef int64_t count = self.transfer.count
        self.found.first_channel, self.non_finite = self.first_channel, False
        if not self.direct and self.sort():
            self.visit_pieces()
        if self.direct or (self.non_finite and not self.refused):
            self.workers.split(<Task> Terms.list_part, self, count, self.workers.parts_for(count))

    cdef void list_part(self, Part points, Workspace space) noexcept nogil:
        """List the shares of the values that no record holds."""
        cdef const Transfer* transfer = &self.transfer
        cdef Batch* batch = batch_in(space)
        cdef int64_t first = points.first, count, listed, k
        while first < points.last:
            count = min(<int64_t> BATCH, points.last - first)
            if self.direct or load_values(transfer, first, count, transfer.channels, batch):
                locate_points(transfer, first, count, batch)
                for k in range(count):
                    if batch.status[k] == REFUSED:
                        self.refused = True
                listed = list_points(transfer, first, count, batch, NULL, 0, batch.points)
                list_shares(transfer[0], batch.points, listed, not self.direct, self.found)
            first += count

    cdef void visit_piece(self, int64_t tile, int64_t piece, Workspace space) noexcept nogil:
        if self.tiling.tiles > 1 and self.points_in(tile) < self.tiling.sparse_points:
            self.apply_piece(tile, piece, NULL, space)
            return
        cdef PairBuffer buffer
        buffer.pairs, buffer.layout = <Pair*> self.buffer(space.worker), self.tiling.layout
        corner_of(&self.tiling, tile, buffer.corner)
        for a in range(GRID_AXES):
            buffer.lengths[a] = side_length(&self.transfer, &self.tiling, a, buffer.corner[a])
        clear_pairs(buffer)
        self.apply_piece(tile, piece, <char*> &buffer, space)
        list_pairs(self.transfer, buffer, self.found)

    cdef void apply_run(self, const Run* run, char* buffer) noexcept nogil:
        sum_run(self.transfer, (<PairBuffer*> buffer)[0], run[0], self.found)

    cdef void apply_points(self, Batch* batch, int64_t count) noexcept nogil:
        list_shares(self.transfer, batch.points, count, False, self.found)

    cdef int64_t expected_terms(self) noexcept:
        cdef const Transfer* whole = &self.whole
        cdef double shares = whole.count, pieces, rounds
        for _ in range(whole.dims):
            shares *= whole.order + 1
        if not self.direct:
            rounds = 1 + (whole.count - 1) // self.round_points
            pieces = rounds * self.tiling.tiles + whole.count // self.piece_points
            shares = min(shares, 2 * pieces * self.tiling.buffer_nodes + shares / SHARES_PER_EXCESS)
        return <int64_t> min(shares * whole.channels, 2.0 ** 62)


def deposit_terms(GridCall call not None):
    """A refused point or -1, and vectors of cells and terms whose true sums are the deposit.

    Only the shape of the call's grid is read, and its cells are numbered in C order.
    """
    cdef Transfer transfer = call.transfer
    cdef int64_t stride = transfer.channels, capacity, refused
    cdef int64_t[::1] cells
    cdef double[::1] terms
    cdef Terms kernel
    if transfer.dtype != FLOAT64 or transfer.derived or transfer.patch_stride:
        raise ValueError("expected a plain deposit on a float64 grid")
    for a in reversed(range(GRID_AXES)):
        transfer.axes[a].stride = stride
        stride *= transfer.axes[a].size
    capacity = 0
    while True:
        kernel = Terms.__new__(Terms)
        kernel.prepare(&transfer, True, sizeof(Pair))
        if not kernel.direct:
            # Each piece lists a whole buffer, and no sum depends on how many there are.
            kernel.piece_points = max(
                kernel.piece_points, kernel.round_points // kernel.workers.parts_for(transfer.count)
            )
            kernel.allocate(kernel.workers.count, 0, 0)
        capacity = max(capacity, kernel.expected_terms(), 1)
        cells, terms = np.empty(capacity, np.int64), np.empty(capacity)
        kernel.found.cells, kernel.found.terms = &cells[0], &terms[0]
        kernel.found.capacity = capacity
        refused = kernel.run(False)
        capacity = kernel.found.count
        if refused >= 0 or capacity <= kernel.found.capacity:
            return refused, cells.base[:capacity], terms.base[:capacity]
