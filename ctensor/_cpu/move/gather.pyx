"""The gather kernel. Items only move, so its loops are specialised by size, not by dtype."""

from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy

from ctensor._core.abi cimport Access, View, item_size, product
from ctensor._core.layout cimport magnitude, set_dense_strides
from ctensor._core.threads cimport parallel_for, part_start, threads_for
from ctensor._cpu.common.from_index cimport IndexProducer, produce_from_index
from ctensor._cpu.common.producer cimport Block, Producer, next_block, report_handled, set_up
from ctensor._cpu.common.resolve cimport Places, places_of
from ctensor._cpu.common.slices cimport Slice, Slices, narrow_access, slice_at, slices_of
from ctensor._cpu.common.loop cimport (
    BLOCK, CACHE_LINE, GROUP, LOOKAHEAD, STREAM_AHEAD, STREAMING_ELEMENTS, prefetch_far,
    prefetch_once, prefetch_row, read_once, unlikely,
)
from ctensor._cpu.move.copy cimport strided_copy
from ctensor._cpu.move.short_rows cimport has_short_rows, read_short_rows
from ctensor._cpu.common.scratch cimport Scratch, borrow_scratch, return_scratch
from ctensor._cpu.common.items cimport Bytes1, Bytes2, Bytes4, Bytes8, Bytes16, Item
from ctensor._cpu.common.views cimport matrix, vector

ctypedef fused index_t:
    int32_t
    int64_t

cdef enum:
    WIDEST_TILE = 1 << 16
    CACHED_BYTES = 1 << 18  # a table this small needs no prefetch
    STRIP_BYTES = 4 << 20
    NARROWEST_STRIP = 128

cdef struct Gather:
    const Access* access
    Places places
    Slices slices
    int64_t updates
    int64_t update_parts
    int64_t slice_parts
    bint failed


cdef int64_t read_points(
    const Item[:] table, const index_t[::1] places, Item[:] out, int64_t readable, bint streaming
) noexcept nogil:
    """Stops at or shortly before the first place past the table, and returns how many it read."""
    cdef Item group[GROUP]
    cdef int64_t count = out.shape[0], step = table.strides[0], start = 0, k
    cdef uint64_t limit = table.shape[0], place
    cdef const char* cells = <const char*> &table[0]
    if readable == count:  # no earlier block could look ahead into this one
        for k in range(min(count, LOOKAHEAD)):
            prefetch_far(cells, places[k], step)
    while start + GROUP <= count:
        if streaming:
            prefetch_once(<const char*> &places[start], STREAM_AHEAD)
        if start + LOOKAHEAD + GROUP <= readable:
            for k in range(GROUP):
                prefetch_far(cells, places[start + LOOKAHEAD + k], step)
        for k in range(GROUP):
            place = <int64_t> read_once(&places[start + k])
            if unlikely(place >= limit):
                return start
            group[k] = table[<int64_t> place]
        for k in range(GROUP):
            out[start + k] = group[k]
        start += GROUP
    for k in range(start, count):
        place = <int64_t> read_once(&places[k])
        if unlikely(place >= limit):
            return k
        out[k] = table[<int64_t> place]
    return count


cdef inline void move_row(char* out, const char* row, int64_t size) noexcept nogil:
    """A short row is two fixed moves that may overlap, which is much cheaper than a call."""
    if size > 64 or size < 4:
        memcpy(out, row, size)
    elif size >= 32:
        memcpy(out, row, 32)
        memcpy(out + size - 32, row + size - 32, 32)
    elif size >= 16:
        memcpy(out, row, 16)
        memcpy(out + size - 16, row + size - 16, 16)
    elif size >= 8:
        memcpy(out, row, 8)
        memcpy(out + size - 8, row + size - 8, 8)
    else:
        memcpy(out, row, 4)
        memcpy(out + size - 4, row + size - 4, 4)


cdef int64_t read_rows(
    const Item[:, :] table, const index_t[::1] places, const Block* block, int64_t column_stride
) noexcept nogil:
    """Returns as `read_points` does."""
    cdef int64_t width = table.shape[1], size = sizeof(Item), count = block.span.count, k, column
    cdef bint dense = table.strides[1] == size and column_stride == 1
    cdef int64_t wanted = min(width * size, 8 * CACHE_LINE) if dense else 1
    cdef int64_t distance = LOOKAHEAD // (wanted // CACHE_LINE + 1), readable = block.readable
    cdef const int64_t* offsets = block.stream.offsets
    cdef Item* first_row = <Item*> block.stream.data
    cdef int64_t stride = block.stream.stride, place
    cdef Item[:] out
    for k in range(count):
        if k + distance < readable:
            prefetch_row(<const char*> &table[0, 0], places[k + distance], table.strides[0], wanted)
        place = read_once(&places[k])
        if unlikely(<uint64_t> place >= <uint64_t> table.shape[0]):
            return k
        out = vector(
            first_row + (k if offsets == NULL else offsets[k]) * stride, width, column_stride
        )
        if dense:
            move_row(<char*> &out[0], <const char*> &table[place, 0], width * size)
        else:
            for column in range(width):
                out[column] = table[place, column]
    return count


cdef inline int64_t read_block(
    const Item* cells, const index_t* index, const Gather* job, Block block, const Slice* piece
) noexcept nogil:
    cdef int64_t count = block.span.count, limit = job.places.limit, stride = job.places.stride
    cdef const index_t[::1] places = vector(index, max(count, block.readable))
    cells += job.places.origin + piece.table_offset
    block.stream.data += piece.stream_offset * <int64_t> sizeof(Item)
    if piece.width == 1 and block.stream.offsets == NULL:
        return read_points[Item, index_t](
            vector(cells, limit, stride), places,
            vector(<Item*> block.stream.data, count, block.stream.stride), block.readable,
            job.updates >= STREAMING_ELEMENTS,
        )
    return read_rows[Item, index_t](
        matrix(cells, limit, piece.width, stride, job.slices.table_step), places, &block,
        job.slices.stream_step,
    )


cdef void read_slice(
    const Item* cells, const Gather* job, Producer* producer, const Slice* piece
) noexcept nogil:
    cdef const Block* block = next_block(producer)
    cdef int64_t count
    while block != NULL and not producer.failed:
        if block.place_size == 4:
            count = read_block(cells, <const int32_t*> block.places, job, block[0], piece)
        else:
            count = read_block(cells, <const int64_t*> block.places, job, block[0], piece)
        report_handled(producer, count)
        block = next_block(producer)


cdef void gather_task(void* context, int64_t task, int worker) noexcept nogil:
    cdef Gather* job = <Gather*> context
    cdef const Access* access = job.access
    cdef const char* cells = access.table.data
    cdef int64_t size = item_size(access.table.dtype), limit = job.places.limit, number
    cdef int64_t stretch = task % job.update_parts, part = task // job.update_parts
    cdef IndexProducer index
    cdef Slice piece
    cdef int64_t first = part_start(job.updates, job.update_parts, stretch)
    cdef int64_t last = part_start(job.updates, job.update_parts, stretch + 1)
    if has_short_rows(access):
        if not read_short_rows(access, first, last):
            job.failed = True
        return
    set_up(
        &index.producer, access, first, last, 0, limit,
        limit * job.slices.tile * size > CACHED_BYTES,
    )
    produce_from_index(&index, &job.places, True, False)
    for number in range(
        part_start(job.slices.count, job.slice_parts, part),
        part_start(job.slices.count, job.slice_parts, part + 1),
    ):
        piece = slice_at(access, &job.slices, number)
        if size == 8:
            read_slice(<const Bytes8*> cells, job, &index.producer, &piece)
        elif size == 4:
            read_slice(<const Bytes4*> cells, job, &index.producer, &piece)
        elif size == 2:
            read_slice(<const Bytes2*> cells, job, &index.producer, &piece)
        elif size == 1:
            read_slice(<const Bytes1*> cells, job, &index.producer, &piece)
        else:
            read_slice(<const Bytes16*> cells, job, &index.producer, &piece)
        if index.producer.failed:
            job.failed = True
            return


cdef int64_t strip_width(const Access* access) noexcept:
    """For `out[i, j] = table[index[i, j], j]`, how many columns to take at a time; otherwise 0."""
    cdef int64_t rows = access.indices[0].size
    if (
        access.ndim != 2 or access.update_ndim != 2 or access.index_count != 1
        or access.table.strides[0] != 0 or magnitude(access.table.strides[1]) != 1
        or access.shape[0] < rows // 2
    ):
        return 0
    cdef int64_t width = STRIP_BYTES // item_size(access.table.dtype) // rows
    return width if NARROWEST_STRIP <= width <= access.shape[1] // 4 else 0


cdef bint gather_by_strips(const Access* access, int64_t width) except -1:
    """A strip of the result reads only that strip of the table, which is packed to stay cached."""
    cdef Scratch scratch = borrow_scratch(STRIP_BYTES)
    cdef int64_t start = 0
    cdef bint valid = True
    cdef View columns, packed
    cdef Access strip
    columns.dtype, columns.ndim, columns.shape[0] = access.table.dtype, 2, access.indices[0].size
    columns.strides[0], columns.strides[1] = access.indices[0].stride, access.table.strides[1]
    while valid and start < access.shape[1]:
        strip = access[0]
        columns.shape[1] = min(width, access.shape[1] - start)
        columns.data = access.table.data + item_size(columns.dtype) * narrow_access(
            &strip, 1, start, start + columns.shape[1]
        )
        packed = columns
        packed.data = strip.table.data = scratch.data
        set_dense_strides(&packed, False)
        strided_copy(&packed, &columns)
        strip.indices[0].stride, strip.table.strides[1] = packed.strides[0], 1
        valid = gather_whole(&strip)
        start += width
    return_scratch(scratch)
    return valid


cdef bint run_gather(const Access* access) except -1:
    cdef int64_t width = strip_width(access)
    return gather_by_strips(access, width) if width else gather_whole(access)


cdef bint gather_whole(const Access* access) except -1:
    cdef int64_t work = product(access.shape, access.ndim)
    cdef int threads = threads_for(work)
    cdef int64_t tasks = 1 if threads == 1 else 4 * threads
    cdef Gather job
    job.access = access
    job.places = places_of(access)
    job.slices = slices_of(access, WIDEST_TILE)
    job.updates = product(access.shape, access.update_ndim)
    job.slice_parts = min(job.slices.count, tasks)
    job.update_parts = min(job.updates, (tasks - 1) // job.slice_parts + 1)
    job.failed = False
    if work <= BLOCK:
        gather_task(&job, 0, 0)
    else:
        with nogil:
            parallel_for(gather_task, &job, job.slice_parts * job.update_parts, threads)
    return not job.failed
