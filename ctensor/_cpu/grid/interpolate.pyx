"""Reads a grid at points. A point's result has the same bits whichever method finds it.

Each tile is copied into a buffer, its points' results replace their records, and each chunk then
returns those to the points' order. A grid of one tile is one buffer that all threads read, and
sparse points read the grid itself. A result that is not finite is then read again, if a node of
weight 0 or an overflow may have caused it.
"""

cimport cython
from libc.float cimport DBL_MAX, FLT_MAX
from libc.math cimport INFINITY, NAN, fabs
from libc.stdint cimport int64_t, uint32_t

from ctensor._core.abi cimport FLOAT32, item_size
from ctensor._core.grid cimport GRID_AXES, OUTSIDE, REFUSED, GridCall, Transfer
from ctensor._core.overflow cimport NPY_FPE_OVERFLOW, take_float_errors, watch_overflow
from ctensor._cpu.common.loop cimport load_lines
from ctensor._cpu.common.workers cimport Part, Task, Workspace
from ctensor._cpu.grid.points cimport (
    BATCH, EXTRA_BUCKETS, OUTSIDE_BUCKET, UNDEFINED_BUCKET, Batch, batch_in, list_points,
    locate_points,
)
from ctensor._cpu.grid.records cimport TiledPoints
from ctensor._cpu.grid.tiles cimport BufferLayout, ListedPoint, Run, fill_buffer, real

ctypedef void (*Reader)(const Transfer*, const BufferLayout*, const Run*, char*) noexcept nogil
ctypedef int64_t (*Lister)(const Transfer*, int64_t, int64_t, bint, Batch*) noexcept nogil

cdef extern from "ctensor/host/stencils.h" nogil:
    Reader widest_reader "CT_WIDEST"(Reader function)
    Lister widest_lister "CT_WIDEST"(Lister function)
    void read_run "(ct::transfer_run<false, false>)"(
        const Transfer*, const BufferLayout*, const Run*, char*
    ) noexcept
    void read_derivatives "(ct::transfer_run<false, true>)"(
        const Transfer*, const BufferLayout*, const Run*, char*
    ) noexcept
    void read_points "ct::read_points"(const Transfer&, const ListedPoint*, int64_t, int64_t)
    void reread_non_finite_results "ct::reread_non_finite_results"(
        const Transfer&, const ListedPoint*, int64_t
    )

cdef Reader widest_read = widest_reader(read_run)
cdef Reader widest_derivatives = widest_reader(read_derivatives)


cdef inline int64_t columns_of(const Transfer* transfer) noexcept nogil:
    """The results of one point."""
    return transfer.channels * transfer.outputs


cdef inline bint all_finite(const real* values, int64_t count, int64_t stride) noexcept nogil:
    cdef real largest = FLT_MAX if real is float else DBL_MAX
    cdef int64_t k
    cdef int found = 0
    for k in range(count):
        found |= not fabs(values[k * stride]) <= largest
    return not found


cdef inline bint rows_are_finite(
    const Transfer* transfer, const real* rows, int64_t count
) noexcept nogil:
    cdef int64_t stride = transfer.value_stride, apart = transfer.value_channel_stride, column
    if stride == columns_of(transfer) and (stride == 1 or apart == 1):
        return all_finite(rows, count * stride, 1)
    for column in range(columns_of(transfer)):
        if not all_finite(rows + column * apart, count, stride):
            return False
    return True


cdef inline int64_t list_doubtful(
    const Transfer* transfer, int64_t first, int64_t count, bint doubts_all, Batch* batch,
    real* results,
) noexcept nogil:
    """List the points of a batch whose results a second reading might change."""
    cdef int64_t stride = transfer.value_stride, apart = transfer.value_channel_stride, column, k
    cdef real* rows = results + first * stride
    cdef double* doubts = batch.coordinates
    cdef double far
    cdef int a, doubted = 0
    if rows_are_finite(transfer, rows, count):
        return 0
    locate_points(transfer, first, count, batch)
    for k in range(count):
        doubts[k] = doubts_all or transfer.derived  # whose weights may also be 0 between the nodes
    for a in range(GRID_AXES - transfer.dims, GRID_AXES):
        # Closer to a node than this, a weight may be 0, or count as 0.
        far = 0.5 - max(transfer.axes[a].slack, 2.0 ** -16)
        for k in range(count):
            doubts[k] = 1 if fabs(batch.fractions[a][k] - 0.5) >= far else doubts[k]
    for column in range(columns_of(transfer)):
        for k in range(count):
            doubts[k] = 1 if fabs(rows[k * stride + column * apart]) == INFINITY else doubts[k]
    for k in range(count):
        batch.status[k] = batch.status[k] if doubts[k] else OUTSIDE
        doubted |= doubts[k] != 0
    if not doubted:
        return 0
    stride *= sizeof(real)
    return list_points(transfer, first, count, batch, <char*> rows, stride, batch.points)


cdef int64_t list_any_doubtful(
    const Transfer* transfer, int64_t first, int64_t count, bint doubts_all, Batch* batch
) noexcept nogil:
    if transfer.dtype == FLOAT32:
        return list_doubtful(transfer, first, count, doubts_all, batch, <float*> transfer.values)
    return list_doubtful(transfer, first, count, doubts_all, batch, <double*> transfer.values)


cdef Lister widest_list = widest_lister(list_any_doubtful)


cdef void reread(
    const Transfer* transfer, int64_t first, int64_t last, bint doubts_all, Batch* batch
) noexcept nogil:
    """Read points again, with care, where their results are not finite and might be."""
    cdef int64_t listed
    while first < last and (transfer.order > 0 or transfer.derived):  # or every weight is 1
        listed = widest_list(transfer, first, min(<int64_t> BATCH, last - first), doubts_all, batch)
        if listed:
            reread_non_finite_results(transfer[0], batch.points, listed)
        first += BATCH


cdef inline void write_skipped(const Transfer* transfer, char* row, double value) noexcept nogil:
    cdef int64_t column
    for column in range(columns_of(transfer)):
        if transfer.dtype == FLOAT32:
            (<float*> row)[column * transfer.value_channel_stride] = <float> value
        else:
            (<double*> row)[column * transfer.value_channel_stride] = value


cdef inline void copy_results(
    const Transfer* transfer, real* records, int64_t width, const uint32_t[::1] skipped,
    const uint32_t[::1] slots, real* rows,
) noexcept nogil:
    """Return a chunk's results to the points' order. `skipped` has the starts after the tiles'."""
    cdef int64_t stride = transfer.value_stride, apart = transfer.value_channel_stride
    cdef int64_t columns = columns_of(transfer), count = slots.shape[0], column, k
    cdef const real* record
    cdef real* row
    for k in range(skipped[<int> OUTSIDE_BUCKET] * width, count * width):
        records[k] = 0 if k < skipped[<int> UNDEFINED_BUCKET] * width else NAN
    if columns == 1:
        for k in range(count):
            rows[k * stride] = records[slots[k] * width]
        return
    for k in range(count):  # a loop over as few as three columns would cost more than the copies
        record, row = records + slots[k] * width, rows + k * stride
        row[0], row[apart] = record[0], record[1]
        if columns > 2:
            row[2 * apart] = record[2]
        for column in range(3, columns):
            row[column * apart] = record[column]


@cython.final
cdef class Interpolation(TiledPoints):
    cdef int64_t slabs  # of the buffer, if there is one tile

    cdef void run_round(self) noexcept nogil:
        cdef int64_t count = self.transfer.count, parts = self.workers.parts_for(count)
        if self.direct:
            self.workers.split(<Task> Interpolation.read_directly, self, count, parts)
        elif not self.sort():
            return
        elif self.tiling.tiles == 1:
            self.slabs = parts
            self.workers.each(<Task> Interpolation.copy_slab, self, parts)
            self.visit_pieces()
        else:
            self.visit_pieces()
            self.workers.chunks(<Task> Interpolation.restore_chunk, self, count, self.chunk_points)
        # Partial sums that overflow both ways give a NaN. Only the flag tells it from a node's NaN.
        if take_float_errors() & NPY_FPE_OVERFLOW and not self.refused:
            self.workers.split(<Task> Interpolation.reread_every_nan, self, count, parts)

    cdef void reread_every_nan(self, Part points, Workspace space) noexcept nogil:
        reread(&self.transfer, points.first, points.last, True, batch_in(space))

    cdef void read_directly(self, Part points, Workspace space) noexcept nogil:
        cdef const Transfer* transfer = &self.transfer
        cdef int64_t row_bytes = transfer.value_stride * item_size(transfer.dtype)
        cdef int64_t first = points.first, count, listed, k
        cdef Batch* batch = batch_in(space)
        cdef char* rows
        while first < points.last:
            count = min(<int64_t> BATCH, points.last - first)
            rows = transfer.values + first * row_bytes
            locate_points(transfer, first, count, batch)
            listed = list_points(transfer, first, count, batch, rows, row_bytes, batch.points)
            read_points(transfer[0], batch.points, listed, transfer.value_channel_stride)
            for k in range(count if listed < count else 0):
                if batch.status[k] == REFUSED:
                    self.refused = True
                    return
                if batch.status[k] < 0:
                    write_skipped(
                        transfer, rows + k * row_bytes, 0 if batch.status[k] == OUTSIDE else NAN
                    )
            reread(transfer, first, first + count, False, batch)
            first += count

    cdef void copy_slab(self, Part slab, Workspace space) noexcept nogil:
        fill_buffer(&self.transfer, &self.tiling, 0, self.buffer(0), slab.number, self.slabs)

    cdef void visit_piece(self, int64_t tile, int64_t piece, Workspace space) noexcept nogil:
        if self.tiling.tiles == 1:
            self.apply_piece(tile, piece, self.buffer(0), space)
        elif self.points_in(tile) < self.tiling.sparse_points:
            self.apply_piece(tile, piece, NULL, space)
        else:
            fill_buffer(&self.transfer, &self.tiling, tile, self.buffer(space.worker), 0, 1)
            self.apply_piece(tile, piece, self.buffer(space.worker), space)

    cdef void apply_run(self, const Run* run, char* buffer) noexcept nogil:
        cdef Reader read = widest_derivatives if self.transfer.derived else widest_read
        read(&self.transfer, &self.tiling.layout, run, buffer)

    cdef void apply_points(self, Batch* batch, int64_t count) noexcept nogil:
        read_points(self.transfer, batch.points, count, 1)

    cdef void restore_chunk(self, Part chunk, Workspace space) noexcept nogil:
        cdef int64_t size = (chunk.last - chunk.first) * self.tiling.record_bytes
        load_lines(self.address(self.records, chunk.number), size)
        self.finish_chunk(chunk.number, chunk, space)

    cdef void finish_chunk(self, int64_t row, Part points, Workspace space) noexcept nogil:
        cdef const Transfer* transfer = &self.transfer
        cdef int64_t width = self.tiling.layout.width, tiles = self.tiling.tiles
        cdef const uint32_t[::1] slots = self.row(self.slots, row, points.last - points.first)
        cdef const uint32_t[::1] starts = self.row(self.starts, row, tiles + EXTRA_BUCKETS)
        cdef char* records = self.address(self.records, row)
        cdef char* rows = (
            transfer.values + points.first * transfer.value_stride * item_size(transfer.dtype)
        )
        if transfer.dtype == FLOAT32:
            copy_results(transfer, <float*> records, width, starts[tiles:], slots, <float*> rows)
        else:
            copy_results(transfer, <double*> records, width, starts[tiles:], slots, <double*> rows)
        reread(transfer, points.first, points.last, False, batch_in(space))


def interpolate(GridCall call not None, bint fresh):
    """Write the values and return -1, or return a refused point.

    The values are then unchanged, unless they are `fresh`.
    """
    if call.transfer.value_dtype != call.transfer.dtype:
        raise TypeError("the values must have the grid's dtype")
    cdef Interpolation kernel = Interpolation.__new__(Interpolation)
    kernel.prepare(&call.transfer, False, item_size(call.transfer.dtype))
    if not kernel.direct:
        kernel.allocate(1 if kernel.tiling.tiles == 1 else kernel.workers.count, 0, 0)
    watch_overflow()
    return kernel.run(not fresh)
