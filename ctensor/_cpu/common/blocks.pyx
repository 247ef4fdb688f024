"""Cuts an access into slices, along the axes that no index touches, and into blocks of updates.

This is the one way in which gather and scatter get their updates. A block's indices are resolved to
places first, so that index dtypes, modes and masks do not multiply the innermost loops.
"""

from libc.stdint cimport int32_t, int64_t

from ctensor._core.abi cimport (
    CLIP, INT32, INT64, Access, Grouping, Index, Operand, item_size, offset_of, product,
)
from ctensor._core.layout cimport magnitude
from ctensor._cpu.common.load cimport Items, Span, convert_items, operand_items
from ctensor._cpu.common.loop cimport BLOCK
from ctensor._cpu.common.resolve cimport (
    ALL_KEPT, SOME_INVALID, Outcome, Places, apply_mask, next_span, raw_places, resolve_index,
    resolve_places,
)
from ctensor._cpu.common.workers cimport Workspace

ctypedef void (*Reading)(Items, int64_t, int64_t, int64_t*) noexcept nogil


cdef extern from "ctensor/host/loop.h" nogil:
    Reading widest "CT_WIDEST"(Reading function)


cdef extern from "ctensor/host/sift.h" namespace "ct" nogil:
    int64_t sift(...)


cdef enum:
    FEW_UPDATES = 16
    # With few updates, this many strided columns stay cached from one update to the next.
    STRIDED_TILE = 256
    LONGEST_SHORT_ROW = 64
    SHORT_ROW_REACH = 8 << 20  # bytes; a row that reaches further needs its cells prefetched


cdef bint has_short_rows(const Access* access, int64_t cell_bytes) noexcept nogil:
    """Whether it is `gather(x, 1, index)` on a narrow matrix, or a scatter of that form.

    That takes one element-wise int32 or int64 index in rows of up to 64, which reaches no further
    than the caches. Working out a block's places would cost more than using them, so gather and
    scatter each have a loop that needs no blocks.
    """
    cdef const Index* index = &access.indices[0]
    return (
        access.ndim == access.update_ndim == 2 and access.shape[1] <= LONGEST_SHORT_ROW
        and (access.table.strides[0] != 0 or access.table.strides[1] != 0)
        and access.index_count == 1 and index.operand.dtype in (INT32, INT64)
        and index.mode <= CLIP
        and 0 < <double> index.stride * index.size * cell_bytes <= SHORT_ROW_REACH
    )


cdef Slices slices_of(const Access* access, int64_t widest_tile) noexcept nogil:
    cdef int last = access.ndim - 1
    cdef Slices slices = Slices(1, access.ndim - access.update_ndim, 1, 1, 0, 0, 0, 0, 1)
    cdef bint tight = slices.batch_ndim and runs_tighter_than_updates(access, last)
    if tight or (slices.batch_ndim and product(access.shape, access.update_ndim) < FEW_UPDATES):
        take_columns(access, &slices, widest_tile if tight else min(widest_tile, STRIDED_TILE))
    else:
        slices.count = elements_per_update(access)
    return slices


cdef void take_columns(const Access* access, Slices* slices, int64_t tile) noexcept nogil:
    """Let the last axis supply the columns of slices that have none."""
    cdef int last = access.ndim - 1
    slices.batch_ndim -= 1
    slices.columns = access.shape[last]
    slices.tile = min(slices.columns, tile)
    slices.table_step = access.table.strides[last]
    slices.stream_step = access.stream.strides[last]
    if access.weights.data != NULL:
        slices.weight_step = access.weights.strides[last]
        slices.weight_span = 1 if slices.weight_step else slices.tile
    if access.where.data != NULL:
        slices.mask_step = access.where.strides[last]
    slices.count = product(access.shape + access.update_ndim, slices.batch_ndim) * tiles(slices)


cdef void join_heads(const Access* access, Slices* slices, int64_t widest_tile) noexcept nogil:
    """Make one row of dense rows that lie end to end and have a weight each.

    An edge of an attention layer is then fetched once, not once for each head.
    """
    cdef int heads = access.update_ndim + slices.batch_ndim - 1
    if (
        slices.batch_ndim and slices.weight_step == 0
        and slices.table_step == slices.stream_step == 1
        and access.shape[heads] * slices.columns <= widest_tile
        and access.table.strides[heads] == access.stream.strides[heads] == slices.columns
        and slices.tile == slices.columns
    ):
        slices.batch_ndim -= 1
        slices.count //= access.shape[heads]
        slices.tile = slices.columns = slices.columns * access.shape[heads]
        slices.weight_step = access.weights.strides[heads]


cdef bint runs_tighter_than_updates(const Access* access, int axis) noexcept nogil:
    cdef int64_t stream_step = magnitude(access.stream.strides[axis])
    cdef int64_t update_step = magnitude(
        access.source.stride if access.source.operand.data != NULL
        else access.stream.strides[access.update_ndim - 1]
    )
    cdef int part
    if 0 < stream_step < update_step:
        return True
    for part in range(access.index_count):
        if magnitude(access.table.strides[axis]) > magnitude(access.indices[part].stride):
            return False
    return True


cdef inline int64_t tiles(const Slices* slices) noexcept nogil:
    return 1 if slices.tile == slices.columns else (slices.columns - 1) // slices.tile + 1


cdef Slice slice_at(const Access* access, const Slices* slices, int64_t number) noexcept nogil:
    cdef int64_t column = 0
    if slices.tile != slices.columns:
        column = number % tiles(slices) * slices.tile
        number //= tiles(slices)
    return Slice(
        min(slices.tile, slices.columns - column),
        batch_offset(access, &access.table, slices, number) + column * slices.table_step,
        batch_offset(access, &access.stream, slices, number) + column * slices.stream_step,
        0 if access.weights.data == NULL
        else batch_offset(access, &access.weights, slices, number) + column * slices.weight_step,
        0 if access.where.data == NULL
        else batch_offset(access, &access.where, slices, number) + column * slices.mask_step,
    )


cdef inline int64_t batch_offset(
    const Access* access, const Operand* operand, const Slices* slices, int64_t number
) noexcept nogil:
    cdef int first = access.update_ndim
    return offset_of(number, slices.batch_ndim, access.shape + first, operand.strides + first)


cdef inline void advance(Operand* operand, int axis, int64_t steps) noexcept nogil:
    if operand.data != NULL:
        operand.data += steps * operand.strides[axis] * item_size(operand.dtype)


cdef int64_t narrow_access(Access* access, int axis, int64_t start, int64_t stop) noexcept nogil:
    """Keep a range of one axis. Returns how many elements further on the table now starts."""
    cdef int k
    access.shape[axis] = stop - start
    advance(&access.stream, axis, start)
    advance(&access.weights, axis, start)
    advance(&access.where, axis, start)
    advance(&access.source.operand, axis, start)
    for k in range(access.index_count):
        advance(&access.indices[k].operand, axis, start)
    return start * access.table.strides[axis]


cdef void start_reading(
    BlockReader* reader, const Access* access, const Places* places, int64_t first, int64_t last
) noexcept nogil:
    """For every place, in the order of the index. The caller may then change either."""
    reader.access, reader.places = access, places
    reader.first, reader.next, reader.last = first, first, last
    reader.first_place, reader.last_place = 0, places.limit
    reader.raw, reader.held = raw_places(access, places), -1
    reader.by_plan = reader.stalled = reader.failed = False


cdef const Block* next_block(BlockReader* reader, Workspace space) noexcept nogil:
    """NULL after the last one. The blocks then start again, for the next slice."""
    cdef bint filters = reader.last_place - reader.first_place < reader.places.limit
    cdef const Grouping* plan = &reader.access.grouping
    if reader.next >= reader.last:
        reader.next = reader.first
        return NULL
    if reader.by_plan and (
        plan.order != NULL or reader.access.indices[0].operand.data == NULL
        or plan.source != NULL and reader.as_runs
    ):
        read_by_plan(reader, space)
    elif reader.raw != NULL and not (filters or reader.stalled):
        read_in_place(reader, space)
    else:  # also for one block, after an index that needed its mode applied
        read_resolved(reader, filters, space)
    return &reader.block


cdef void describe_block(
    Block* block, const Access* access, Span span, Workspace space
) noexcept nogil:
    """Make a block of the updates in `span`, whose places are in `space.places`."""
    describe_all_but_stream(block, access, span, space)
    if access.source.operand.data == NULL:
        block.stream = operand_items(access, &access.stream, span, &space.value_offsets[0])
        return
    cdef int64_t[::1] rows = space.value_offsets
    cdef int64_t k
    # The source was checked, but another thread may have changed it since.
    if resolve_index(access, &access.source, span, rows, space) != ALL_KEPT:
        for k in range(span.count):
            rows[k] = max(rows[k], 0)
    block.stream = Items(access.stream.data, access.stream.dtype, access.source.stride, &rows[0])


cdef inline void describe_all_but_stream(
    Block* block, const Access* access, Span span, Workspace space
) noexcept nogil:
    block.span, block.readable = span, span.count
    block.places, block.place_size = <char*> &space.places[0], sizeof(int64_t)
    block.weights = Items(NULL, 0, 0, NULL)
    if access.weights.data != NULL:
        block.weights = operand_items(access, &access.weights, span, &space.weight_offsets[0])


cdef inline void read_in_place(BlockReader* reader, Workspace space) noexcept nogil:
    cdef const Access* access = reader.access
    cdef Block* block = &reader.block
    cdef int64_t first = reader.next
    cdef int64_t longest = LONG_BLOCK if access.source.operand.data == NULL else <int64_t> BLOCK
    describe_block(block, access, Span(first, min(reader.last - first, longest), NULL), space)
    block.place_size = item_size(access.indices[0].operand.dtype)
    block.places, block.readable = reader.raw + first * block.place_size, reader.last - first
    reader.next, reader.held = first + block.span.count, -1


cdef void read_resolved(BlockReader* reader, bint filters, Workspace space) noexcept nogil:
    cdef Span span = next_span(reader.access, reader.next, reader.last)
    reader.next += span.count
    if reader.held == span.first:
        return
    reader.held = span.first
    cdef Outcome outcome = resolve_places(reader.access, reader.places, span, space)
    reader.failed |= outcome == SOME_INVALID
    if outcome != ALL_KEPT or filters:
        span = keep_wanted(reader, span, space.places, space.picks)
    describe_block(&reader.block, reader.access, span, space)


cdef void read_by_plan(BlockReader* reader, Workspace space) noexcept nogil:
    """It finds the places from the Plan's offsets, and needs no labels."""
    cdef const Access* access = reader.access
    cdef const Grouping* plan = &access.grouping
    cdef int64_t first = reader.next, count = min(reader.last - first, BLOCK)
    reader.next += count
    if reader.held == first:
        return
    reader.held = first
    cdef Span span = Span(first, count, NULL)
    if plan.order != NULL and (
        reader.numbered or plan.source == NULL or access.where.data != NULL
        or access.weights.data != NULL and reader.sorted_weights == NULL
    ):
        span.picks = &space.picks[0]
        read_integers(plan.order, plan.order_dtype, first, count, space.picks)
    if not reader.as_runs:
        find_bins(plan.offsets, bin_at(access, first), first, count, space.places)
    if apply_mask(access, span, ALL_KEPT, space) != ALL_KEPT:
        span = keep_wanted(reader, span, space.places, space.picks)
    if plan.source == NULL or span.count < count:
        describe_block(&reader.block, access, span, space)
    else:
        describe_all_but_stream(&reader.block, access, span, space)
        reader.block.stream = read_sorted_source(access, first, count, space.value_offsets)
    if reader.sorted_weights != NULL:
        reader.block.weights = Items(reader.sorted_weights, access.weights.dtype, 1, NULL)
        reader.block.weights.data += first * item_size(access.weights.dtype)


cdef inline Items read_sorted_source(
    const Access* access, int64_t first, int64_t count, int64_t[::1] rows
) noexcept nogil:
    """The Plan's source is private, and valid wherever `where` keeps an update."""
    cdef int dtype = access.source.operand.dtype
    cdef Items source = Items(access.grouping.source + first * item_size(dtype), dtype, 1, NULL)
    widest(wrap_negatives)(source, count, access.source.size, &rows[0])
    return Items(access.stream.data, access.stream.dtype, access.source.stride, &rows[0])


cdef void wrap_negatives(Items source, int64_t count, int64_t size, int64_t* out) noexcept nogil:
    cdef const int32_t* narrow = <const int32_t*> source.data
    cdef const int64_t* wide = <const int64_t*> source.data
    cdef int64_t row, k
    for k in range(count):
        row = narrow[k] if source.dtype == INT32 else wide[k]
        out[k] = row + (size & (row >> 63))


cdef void read_integers(
    const char* data, int dtype, int64_t first, int64_t count, int64_t[::1] out
) noexcept nogil:
    cdef Items items = Items(data + first * item_size(dtype), dtype, 1, NULL)
    convert_items(items, count, INT64, <char*> &out[0], 1)


cdef inline void find_bins(
    const int64_t* offsets, int64_t place, int64_t first, int64_t count, int64_t[::1] out
) noexcept nogil:
    """Write the bin of each sorted update from `first`, whose own is `place`."""
    cdef int64_t k
    for k in range(count):
        out[k] = 0
    out[0] = place
    while offsets[place + 1] < first + count:
        place += 1
        out[offsets[place] - first] = place
    place = 0
    for k in range(count):
        place = max(place, out[k])
        out[k] = place


cdef Span keep_wanted(
    const BlockReader* reader, Span span, int64_t[::1] places, int64_t[::1] picks
) noexcept nogil:
    """Drop the updates outside the reader's places, skipped ones among them."""
    cdef int64_t first = reader.first_place, extent = reader.last_place - first
    span.count = sift(&places[0], span.count, first, extent, span.first, span.picks, &picks[0])
    return Span(0, span.count, &picks[0])
