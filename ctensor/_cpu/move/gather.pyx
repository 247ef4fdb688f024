"""The gather kernel. Items only move, so its loops are specialised by size, not by dtype."""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy

from ctensor._core.abi cimport (
    CLIP, INT32, INT64, INVALID, Access, Index, item_size, product, resolve,
)
from ctensor._cpu.common.blocks cimport (
    Block, BlockReader, Slice, Slices, has_short_rows, narrow_access, next_block, report_handled,
    slice_at, slices_of, start_reading,
)
from ctensor._cpu.common.items cimport Bytes1, Bytes2, Bytes4, Bytes8, Bytes16, Item
from ctensor._cpu.common.loop cimport (
    BLOCK, CACHE_LINE, GROUP, LOOKAHEAD, STREAM_AHEAD, STREAMING_ELEMENTS, prefetch_far,
    prefetch_once, prefetch_row, read_once, unlikely,
)
from ctensor._cpu.common.resolve cimport Places, places_of
from ctensor._cpu.common.scratch cimport Scratch, borrow_scratch, return_scratch
from ctensor._cpu.common.workers cimport (
    Part, Task, Workers, Workspace, divide_up, part_start, workers_for,
)


cdef extern from "ctensor/host/moves.h" namespace "ct" nogil:
    void prefetch_far_row "ct::prefetch_row<2>"(const char*, int64_t, int64_t, int64_t)
    void store_item(...)
    void stream_row(char* out, const char* row, int64_t size)
    void finish_streaming()


ctypedef fused index_t:
    int32_t
    int64_t

cdef enum:
    WIDEST_TILE = 1 << 16
    CACHED_BYTES = 1 << 18  # a table this small needs no prefetch
    # A result this large would only evict the table. Beside a long index, half as much would.
    STREAMED_BYTES = 32 << 20
    STRIP_BYTES = 1 << 19
    LARGEST_STRIP_BYTES = 4 << 20
    NARROWEST_STRIP = 32
    STRIP_ROWS_AHEAD = 8

cdef struct Layout:
    Places places
    Slices slices
    int64_t item_bytes
    bint prefetches, streams, streams_out


cdef inline void move_row(
    char* out, const Item* cells, int64_t at, int64_t last, bint streams
) noexcept nogil:
    """A short row is a few fixed moves that may overlap, which is much cheaper than a call."""
    store_item(out, cells, at, streams)
    if sizeof(Item) == 16 and last > 16:
        store_item(out + 16, cells, at + 16, False)
        store_item(out + last - 16, cells, at + last - 16, False)
    if last:
        store_item(out + last, cells, at + last, False)


cdef inline int64_t read_points(
    Layout layout, const Item* cells, const index_t* places, Block block, const int64_t* offsets,
    int64_t step, int64_t out_step, int64_t last,
) noexcept nogil:
    """Stops at or shortly before the first place past the table, and returns how many it read.

    A point is a dense row of up to a cache line, whose last Item starts `last` bytes into it.
    """
    cdef char* out = <char*> block.stream.data
    cdef int64_t count = block.span.count, start = 0, k, to
    cdef uint64_t limit = layout.places.limit, place
    cdef bint streams = layout.streams_out and out_step == sizeof(Item) and not (offsets or last)
    if block.readable == count:  # no earlier block could look ahead into this one
        for k in range(min(count, LOOKAHEAD)):
            prefetch_far(<const char*> cells, places[k], step)
    while start + GROUP <= count:
        if layout.streams:
            prefetch_once(<const char*> &places[start], STREAM_AHEAD)
        if start + LOOKAHEAD + GROUP <= block.readable:
            for k in range(GROUP):
                to = places[start + LOOKAHEAD + k]
                prefetch_far(<const char*> cells, to, step)
                if last:
                    prefetch_far(<const char*> cells + last + sizeof(Item) - 1, to, step)
        for k in range(GROUP):
            place = <int64_t> read_once(&places[start + k])
            if unlikely(place >= limit):
                return start
            to = start + k if offsets == NULL else offsets[start + k]
            move_row(out + to * out_step, cells, <int64_t> place * step, last, streams)
        start += GROUP
    for k in range(start, count):
        place = <int64_t> read_once(&places[k])
        if unlikely(place >= limit):
            return k
        to = k if offsets == NULL else offsets[k]
        move_row(out + to * out_step, cells, <int64_t> place * step, last, streams)
    return count


cdef inline int64_t read_rows(
    Layout layout, const Item* cells, const index_t* places, Block block, int64_t size, bint dense
) noexcept nogil:
    """Returns as `read_points` does."""
    cdef int64_t step = layout.places.stride * layout.item_bytes, place, k, column
    cdef int64_t out_step = block.stream.stride * layout.item_bytes
    cdef int64_t across = layout.slices.table_step, out_across = layout.slices.stream_step
    cdef int64_t wanted = min(size, 8 * CACHE_LINE) if dense else 1
    cdef int64_t distance = (2 if dense else 1) * LOOKAHEAD // (wanted // CACHE_LINE + 1)
    cdef const int64_t* offsets = block.stream.offsets
    cdef bint streams = layout.streams_out and out_step == size and offsets == NULL
    streams &= (<size_t> block.stream.data | size) % 4 == 0
    cdef const char* row
    cdef char* out
    for k in range(block.span.count):
        if k + distance < block.readable:
            prefetch_far_row(<const char*> cells, places[k + distance], step, wanted)
        place = read_once(&places[k])
        if unlikely(<uint64_t> place >= <uint64_t> layout.places.limit):
            return k
        row = <const char*> cells + place * step
        out = <char*> block.stream.data + (k if offsets == NULL else offsets[k]) * out_step
        if not dense:
            for column in range(size // <int64_t> sizeof(Item)):
                (<Item*> out)[column * out_across] = (<const Item*> row)[column * across]
        elif streams:
            stream_row(out, row, size)
        else:
            memcpy(out, row, size)
    return block.span.count


cdef inline int64_t read_at(
    Layout layout, const Item* cells, const index_t* places, Block block, int64_t size, bint dense
) noexcept nogil:
    """Each update reads `size` bytes. Calls that look alike differ in what is a constant."""
    cdef int64_t step = layout.places.stride * layout.item_bytes, last = size - sizeof(Item)
    cdef int64_t out_step = block.stream.stride * layout.item_bytes
    cdef const int64_t* offsets = block.stream.offsets
    if not dense:
        return read_rows(layout, cells, places, block, size, False)
    if sizeof(Item) == 16 and size > CACHE_LINE:
        return read_rows(layout, cells, places, block, size, True)
    if offsets != NULL:
        return read_points(layout, cells, places, block, offsets, step, out_step, last)
    if last:
        return read_points(layout, cells, places, block, NULL, step, out_step, last)
    if step == out_step == size:
        return read_points(layout, cells, places, block, NULL, sizeof(Item), sizeof(Item), 0)
    return read_points(layout, cells, places, block, NULL, step, out_step, 0)


cdef int64_t read_block(
    const Layout* layout, const Item* cells, Block block, int64_t size, bint dense
) noexcept nogil:
    if block.place_size == 4:
        return read_at(layout[0], cells, <const int32_t*> block.places, block, size, dense)
    return read_at(layout[0], cells, <const int64_t*> block.places, block, size, dense)


cdef inline bint read_short_rows(
    const Access* access, const Item* cells, const index_t* indices, Part rows, int64_t stride,
    int64_t step,
) noexcept nogil:
    """`stride` lies between the places of a row, and `step` between its columns."""
    cdef const Index* index = &access.indices[0]
    cdef int64_t size = index.size, width = access.shape[1], table_stride = access.table.strides[0]
    cdef int64_t index_stride = index.operand.strides[0], out_stride = access.stream.strides[0]
    cdef Item* out = <Item*> access.stream.data
    cdef int64_t row, at, k
    for row in range(rows.first, rows.last):
        if width < out_stride:  # the processor does not follow a jump from one row to the next
            at, k = row + STRIP_ROWS_AHEAD, min(width, 2 * NARROWEST_STRIP)
            prefetch_row(<char*> indices, at, index_stride * sizeof(index_t), k * sizeof(index_t))
            prefetch_row(<char*> out, at, out_stride * sizeof(Item), k * sizeof(Item))
        for k in range(width):
            at = read_once(indices + row * index_stride + k)
            if unlikely(<uint64_t> at >= <uint64_t> size):
                at = resolve(at, size, index.mode)
                if at == INVALID:
                    return False
                if at < 0:
                    continue
            out[row * out_stride + k] = cells[row * table_stride + k * step + at * stride]
    return True


cdef bint read_short_rows_of(const Access* access, const Item* cells, Part rows) noexcept nogil:
    """False if some index was invalid."""
    cdef const char* index = access.indices[0].operand.data
    cdef int64_t stride = access.indices[0].stride, step = access.table.strides[1]
    if access.indices[0].operand.dtype == INT32:
        return read_short_rows(access, cells, <const int32_t*> index, rows, stride, step)
    if stride == 1 and step == 0:  # the same call, compiled for the usual layout
        return read_short_rows(access, cells, <const int64_t*> index, rows, 1, 0)
    return read_short_rows(access, cells, <const int64_t*> index, rows, stride, step)


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Gather:
    """A task takes one range of the updates through one range of the slices."""

    cdef const Access* access
    cdef Layout layout
    cdef int64_t updates, update_parts, slice_parts
    cdef int64_t strip_width
    cdef char* strips  # room for one on each worker
    cdef bint failed

    cdef void read_part(self, Part part, Workspace space) noexcept nogil:
        cdef int64_t run = part.number % self.update_parts, share = part.number // self.update_parts
        cdef int64_t slices = self.layout.slices.count, number
        cdef const Block* block
        cdef BlockReader reader
        cdef Slice piece
        start_reading(
            &reader, self.access, &self.layout.places,
            part_start(self.updates, self.update_parts, run),
            part_start(self.updates, self.update_parts, run + 1),
        )
        for number in range(
            part_start(slices, self.slice_parts, share),
            part_start(slices, self.slice_parts, share + 1),
        ):
            piece = slice_at(self.access, &self.layout.slices, number)
            block = next_block(&reader, space)
            while block != NULL and not reader.failed:
                report_handled(&reader, self.read(block[0], &piece))
                block = next_block(&reader, space)
            if reader.failed:
                self.failed = True
                break
        if self.layout.streams_out:
            finish_streaming()

    cdef void read_strip(self, Part part, Workspace space) noexcept nogil:
        """A strip of the result reads only that strip of the table, which fits a core's own cache.

        It is packed first, since a power-of-two row stride would defeat the cache.
        """
        cdef Access strip = self.access[0]
        cdef Index* index = &strip.indices[0]
        cdef int64_t size = self.layout.item_bytes, width = self.strip_width, row
        cdef int64_t run = part.number % self.update_parts
        cdef int64_t left = part.number // self.update_parts * width
        cdef const char* cells = strip.table.data + left * size
        narrow_access(&strip, 1, left, min(left + width, strip.shape[1]))
        cdef int64_t row_bytes = strip.shape[1] * size, stride = index.stride * size
        strip.table.data = self.strips + space.worker * index.size * width * size
        for row in range(index.size):
            prefetch_row(cells, row + STRIP_ROWS_AHEAD, stride, min(row_bytes, 8 * CACHE_LINE))
            memcpy(strip.table.data + row * row_bytes, cells + row * stride, row_bytes)
        index.stride = strip.shape[1]
        part.first = part_start(strip.shape[0], self.update_parts, run)
        part.last = part_start(strip.shape[0], self.update_parts, run + 1)
        self.read_along(&strip, part)

    cdef void read_short(self, Part rows, Workspace space) noexcept nogil:
        self.read_along(self.access, rows)

    cdef void read_along(self, const Access* access, Part rows) noexcept nogil:
        cdef const char* cells = access.table.data
        cdef int64_t size = self.layout.item_bytes
        if not (
            read_short_rows_of(access, <const Bytes8*> cells, rows) if size == 8
            else read_short_rows_of(access, <const Bytes4*> cells, rows) if size == 4
            else read_short_rows_of(access, <const Bytes2*> cells, rows) if size == 2
            else read_short_rows_of(access, <const Bytes1*> cells, rows) if size == 1
            else read_short_rows_of(access, <const Bytes16*> cells, rows)
        ):
            self.failed = True

    cdef int64_t read(self, Block block, const Slice* piece) noexcept nogil:
        cdef const Layout* layout = &self.layout
        cdef int64_t item = layout.item_bytes, size = piece.width * item
        cdef bint dense = layout.slices.table_step == layout.slices.stream_step == 1 or size == item
        cdef const char* cells = self.access.table.data
        cells += (layout.places.origin + piece.table_offset) * item
        block.stream.data += piece.stream_offset * item
        block.readable *= layout.prefetches
        if dense:  # the row moves in the largest Items that fit
            item = size
        return (
            read_block(layout, <const Bytes16*> cells, block, size, dense) if item >= 16
            else read_block(layout, <const Bytes8*> cells, block, size, dense) if item >= 8
            else read_block(layout, <const Bytes4*> cells, block, size, dense) if item >= 4
            else read_block(layout, <const Bytes2*> cells, block, size, dense) if item >= 2
            else read_block(layout, <const Bytes1*> cells, block, size, dense)
        )


cdef inline bint has_dense_rows(const Access* access) noexcept:
    return access.stream.strides[1] == access.indices[0].operand.strides[1] == 1


cdef int64_t strip_width(const Access* access, int64_t size) noexcept:
    """For `out[i, j] = table[index[i, j], j]`, how many columns to take at a time; otherwise 0."""
    cdef const Index* index = &access.indices[0]
    if not (
        access.ndim == access.update_ndim == 2 and access.shape[0] >= index.size // 2
        and access.index_count == 1 and index.operand.dtype in (INT32, INT64) and index.mode <= CLIP
        and access.table.strides[0] == 0 and access.table.strides[1] == 1 and has_dense_rows(access)
    ):
        return 0
    cdef int64_t column = index.size * size
    cdef int64_t width = max(STRIP_BYTES // column // NARROWEST_STRIP, 1) * NARROWEST_STRIP
    return width if width <= min(access.shape[1] // 4, LARGEST_STRIP_BYTES // column) else 0


cdef bint run_gather(const Access* access) except -1:
    cdef int64_t elements = product(access.shape, access.ndim)
    cdef Workers workers = workers_for(elements)
    cdef int64_t tasks = workers.parts_for(elements)
    cdef Gather kernel = Gather.__new__(Gather)
    cdef Layout* layout = &kernel.layout
    cdef Scratch scratch
    kernel.access, kernel.updates = access, product(access.shape, access.update_ndim)
    layout.places, layout.slices = places_of(access), slices_of(access, WIDEST_TILE)
    layout.item_bytes = item_size(access.table.dtype)
    layout.prefetches = layout.places.reach * layout.slices.tile * layout.item_bytes > CACHED_BYTES
    layout.streams = kernel.updates >= STREAMING_ELEMENTS
    cdef int64_t cached = STREAMED_BYTES // (2 if layout.streams else 1) // layout.item_bytes
    layout.streams_out = elements >= cached and kernel.updates >= 64
    kernel.strip_width = strip_width(access, layout.item_bytes)
    kernel.slice_parts = min(layout.slices.count, tasks)
    kernel.update_parts = min(kernel.updates, divide_up(tasks, kernel.slice_parts))
    if kernel.strip_width:
        tasks = divide_up(access.shape[1], kernel.strip_width)
        kernel.update_parts = divide_up(workers.count, tasks)
        scratch = borrow_scratch(
            workers.count * access.indices[0].size * kernel.strip_width * layout.item_bytes
        )
        kernel.strips = scratch.data
        with nogil:
            workers.each(<Task> Gather.read_strip, kernel, tasks * kernel.update_parts)
        return_scratch(scratch)
    elif has_short_rows(access, layout.item_bytes) and has_dense_rows(access):
        with nogil:
            workers.split(<Task> Gather.read_short, kernel, access.shape[0], tasks)
    elif elements <= 8 * BLOCK:  # too brief to release the GIL
        kernel.read_part(Part(0, 0, 1), workers.own)
    else:
        with nogil:
            workers.each(<Task> Gather.read_part, kernel, kernel.slice_parts * kernel.update_parts)
    return not kernel.failed
