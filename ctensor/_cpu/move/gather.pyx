"""The gather kernel. Items only move, so its loops are specialised by size, not by dtype."""

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from ctensor._core.abi cimport INT32, Access, View, item_size, product
from ctensor._core.layout cimport magnitude, set_dense_strides
from ctensor._core.threads cimport parallel_for, part_start, threads_for
from ctensor._cpu.move.copy cimport strided_copy
from ctensor._cpu.blocks.load cimport Items, Span, items_of
from ctensor._cpu.loop cimport (
    BLOCK, CACHE_LINE, GROUP, LOOKAHEAD, STREAM_AHEAD, STREAMING_ELEMENTS, Complex128, prefetch,
    prefetch_at, prefetch_once, prefetch_row, read_once, unlikely,
)
from ctensor._cpu.blocks.resolve cimport (
    Places, next_span, places_of, raw_places, resolve_places,
)
from ctensor._cpu.scratch cimport Scratch, borrow_scratch, return_scratch
from ctensor._cpu.blocks.slices cimport Slice, Slices, narrow_access, slice_at, slices_of

ctypedef fused item_t:
    uint8_t
    uint16_t
    uint32_t
    uint64_t
    Complex128

cdef enum:
    WIDEST_TILE = 1 << 16
    CACHED_BYTES = 1 << 18  # a table this small needs no prefetch
    STRIP_BYTES = 4 << 20
    NARROWEST_STRIP = 128

# One block of reads. Steps count bytes.
cdef struct Reads:
    int64_t count
    const int64_t* places
    int64_t readable  # how many places may be looked at, for prefetching; 0 turns it off
    bint streaming    # the places are far larger than the caches
    uint64_t limit
    const char* table
    int64_t place_step
    char* out
    int64_t out_step
    const int64_t* out_offsets
    int64_t width
    int64_t table_column_step
    int64_t out_column_step

cdef struct Gather:
    const Access* access
    Places places
    Slices slices
    int64_t updates
    int64_t update_parts
    int64_t slice_parts
    bint failed


cdef int64_t read_points(item_t* tag, const Reads* block) noexcept nogil:
    """Stops at or shortly before the first place past the limit, and returns how many it read."""
    cdef Reads r = block[0]
    cdef item_t group[GROUP]
    cdef int64_t start = 0, k
    cdef uint64_t place
    while start + GROUP <= r.count:
        if r.streaming:
            prefetch_once(<const char*> (r.places + start), STREAM_AHEAD)
        if start + LOOKAHEAD + GROUP <= r.readable:
            for k in range(GROUP):
                prefetch_at(r.table, r.places[start + LOOKAHEAD + k], r.place_step)
        for k in range(GROUP):
            place = read_once(r.places + start + k)
            if unlikely(place >= r.limit):
                return start
            memcpy(group + k, r.table + <int64_t> place * r.place_step, sizeof(item_t))
        for k in range(GROUP):
            memcpy(r.out + (start + k) * r.out_step, group + k, sizeof(item_t))
        start += GROUP
    for k in range(start, r.count):
        place = read_once(r.places + k)
        if unlikely(place >= r.limit):
            return k
        memcpy(r.out + k * r.out_step, r.table + <int64_t> place * r.place_step, sizeof(item_t))
    return r.count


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


cdef int64_t read_rows(item_t* tag, const Reads* block) noexcept nogil:
    cdef Reads r = block[0]
    cdef int64_t size = sizeof(item_t), k, column
    cdef bint dense = r.table_column_step == size and r.out_column_step == size
    cdef int64_t wanted = min(r.width * size, 8 * CACHE_LINE) if dense else 1
    cdef int64_t distance = LOOKAHEAD // (wanted // CACHE_LINE + 1)
    cdef uint64_t place
    cdef const char* row
    cdef char* out
    for k in range(r.count):
        if k + distance < r.readable:
            prefetch_row(r.table, r.places[k + distance], r.place_step, wanted)
        place = read_once(r.places + k)
        if unlikely(place >= r.limit):
            return k
        row = r.table + <int64_t> place * r.place_step
        out = r.out + (k if r.out_offsets == NULL else r.out_offsets[k]) * r.out_step
        if dense:
            move_row(out, row, r.width * size)
        else:
            for column in range(r.width):
                memcpy(
                    out + column * r.out_column_step, row + column * r.table_column_step,
                    sizeof(item_t),
                )
    return r.count


cdef inline int64_t read_as(item_t* tag, const Reads* block) noexcept nogil:
    if block.width == 1 and block.out_offsets == NULL:
        return read_points(tag, block)
    return read_rows(tag, block)


cdef int64_t read(int64_t size, const Reads* block) noexcept nogil:
    if size == 8:
        return read_as(<uint64_t*> NULL, block)
    if size == 4:
        return read_as(<uint32_t*> NULL, block)
    if size == 2:
        return read_as(<uint16_t*> NULL, block)
    if size == 1:
        return read_as(<uint8_t*> NULL, block)
    return read_as(<Complex128*> NULL, block)


cdef void gather_task(void* context, int64_t task, int worker) noexcept nogil:
    cdef Gather* job = <Gather*> context
    cdef const Access* access = job.access
    cdef int64_t places[BLOCK]
    cdef int64_t offsets[BLOCK]
    cdef int64_t size = item_size(access.table.dtype), number, first, k
    cdef int64_t start = part_start(job.updates, job.update_parts, task % job.update_parts)
    cdef int64_t stop = part_start(job.updates, job.update_parts, task % job.update_parts + 1)
    cdef int64_t part = task // job.update_parts
    cdef const int64_t* raw = NULL
    if access.indices[0].operand.dtype != INT32:
        raw = <const int64_t*> raw_places(access, &job.places)
    cdef bint large = job.places.limit * job.slices.tile * size > CACHED_BYTES
    cdef int64_t resolved = -1  # the block that `places` holds: one block serves every slice
    cdef bint direct
    cdef Slice piece
    cdef Span span
    cdef Items out
    cdef Reads block
    block.limit = job.places.limit
    block.place_step = job.places.stride * size
    block.table_column_step = job.slices.table_step * size
    block.out_column_step = job.slices.stream_step * size
    for number in range(
        part_start(job.slices.count, job.slice_parts, part),
        part_start(job.slices.count, job.slice_parts, part + 1),
    ):
        piece = slice_at(access, &job.slices, number)
        block.table = access.table.data + (job.places.origin + piece.table_offset) * size
        block.width = piece.width
        first = start
        direct = raw != NULL
        while first < stop:
            span = next_span(access, first, stop)
            out = items_of(
                access, access.stream.data + piece.stream_offset * size, access.stream.dtype,
                access.stream.strides, span, offsets,
            )
            block.count = span.count
            block.out, block.out_offsets = <char*> out.data, out.offsets
            block.out_step = out.stride * size
            block.streaming = direct and job.updates >= STREAMING_ELEMENTS
            if direct:
                block.places = raw + first
                block.readable = (stop - first) * large
            else:
                if resolved != first and resolve_places(access, &job.places, span, places):
                    job.failed = True
                    return
                resolved = first
                block.places = places
                block.readable = span.count * large
                for k in range(min(block.readable, LOOKAHEAD)):
                    prefetch(block.table + places[k] * block.place_step)
            k = read(size, &block)
            first += k
            # After a value that needs its mode applied, one block takes the slower way.
            direct = raw != NULL and k == span.count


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
