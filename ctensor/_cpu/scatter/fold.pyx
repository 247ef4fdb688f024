"""The fold engine: applies blocks of updates to states, on one thread and in order.

An update brings a row of elements to a place, which is a row of cells; most rows have one element.
From the outside in:

    prepare_fold    decides once how the scatter is cut up, and what needs converting
    fold_portion    reads the updates of each slice, a block at a time (common/blocks.pyx)
    fold_updates    cuts a block into batches whose operands fit the buffers
    apply_elements  only where single elements are left out or may overflow: lists the wanted ones
                    as updates of their own (elements.pyx)
    apply           converts operands where it must (operands.pyx), and runs each reducer's loop

The loops are in host/fold.h, rows.h, tiles.h and series.h. Several reducers share a batch, so a
tuple of ops is one pass over the inputs.
"""

from libc.stdint cimport int64_t
from libc.string cimport memcmp

from ctensor._core.abi cimport (
    COMPLEX64, COMPLEX128, FLOAT16, FLOAT32, FLOAT64, UINT8, Access, Grouping, Operand, Reduction,
    Scatter, item_size, offset_of, product,
)
from ctensor._core.reducers cimport OTHER, REDUCERS
from ctensor._cpu.common.blocks cimport (
    Block, BlockReader, Slice, Slices, bin_at, has_short_rows, join_heads, next_block,
    report_handled, slice_at, slices_of, start_reading, take_columns,
)
from ctensor._cpu.common.load cimport (
    Items, left_range, moves_within_updates, operand_items, take_range_flags,
)
from ctensor._cpu.common.loop cimport BLOCK, STREAM_AHEAD, STREAMING_ELEMENTS
from ctensor._cpu.common.resolve cimport places_of, raw_places
from ctensor._cpu.common.workers cimport Workspace, divide_up
from ctensor._cpu.scatter.elements cimport find_wanted, list_points
from ctensor._cpu.scatter.loops cimport (
    MOST_POINTS, MOST_ROWS, FoldLoop, FoldLoops, Rows, Runs, Updates, loops_of,
)
from ctensor._cpu.scatter.operands cimport load_rows, usable_as, weigh_carefully

cdef enum:
    CACHED_BYTES = 1 << 18  # a table this small needs no prefetch
    SIDE_BY_SIDE = 8        # series that are folded side by side, or a few times that
    MANY_SERIES = 512       # enough for wide slices on every thread
    # The cells of one series, if those of all stay in a core's own cache, or in the shared one.
    SMALL_SERIES_BYTES = 1 << 14
    LARGE_SERIES_BYTES = 1 << 19
    LONG_RUN = 12           # updates that make up for a mispredicted branch at their end
    OUT_OF_RANGE = -1       # what `apply` returns if a conversion overflowed

# A reducer's loop for some updates, and which operands it takes as they are.
cdef struct Loop:
    FoldLoop run
    bint is_series, takes_values, takes_weights


cdef inline bint may_not_hold(int dtype, int given) noexcept nogil:
    """Whether converting from `given` to `dtype` can overflow."""
    if dtype == FLOAT16:
        return given != FLOAT16
    return dtype in (FLOAT32, COMPLEX64) and given in (FLOAT64, COMPLEX128)


cdef inline bint weighs_halves(const Scatter* work) noexcept nogil:
    """Such products are rounded in software, and so raise no flag."""
    cdef int cell_dtype = REDUCERS[work.reductions[0].reducer].cell_dtype
    return cell_dtype == FLOAT16 and work.reductions[0].weighted


cdef void prepare_fold(
    Fold* fold, const Access* access, const Scatter* work, bint own_cells, int64_t widest_tile
) noexcept nogil:
    """A slice gets at most `widest_tile` columns."""
    cdef bint weighted = access.weights.data != NULL, converts_weights = False
    cdef bint masked = moves_within_updates(access, &access.where)
    cdef int reducer, dtype = 0, r
    fold.access, fold.work, fold.own_cells, fold.cell_bytes = access, work, own_cells, 0
    fold.updates, fold.places = product(access.shape, access.update_ndim), places_of(access)
    fold.has_gaps, fold.converts = work.skip_nan or masked, work.negate
    fold.blends, fold.skips_nan = own_cells or not fold.has_gaps, work.skip_nan and not masked
    for r in range(work.reduction_count):
        reducer = work.reductions[r].reducer
        dtype = REDUCERS[reducer].value_dtype
        fold.cell_bytes += REDUCERS[reducer].state_size
        fold.blends = fold.blends and loops_of(reducer).series != NULL
        fold.skips_nan = fold.skips_nan and loops_of(reducer).skips_nan
        fold.converts |= not usable_as(access.stream.dtype, dtype)
        converts_weights |= weighted and not usable_as(access.weights.dtype, dtype)
    # Only a lone reduction is ever narrower than its operands.
    fold.narrows = work.reduction_count == 1 and (
        may_not_hold(dtype, access.stream.dtype) or weighs_halves(work)
        or weighted and may_not_hold(dtype, access.weights.dtype)
    )
    fold.blends = fold.blends and not fold.narrows
    if fold.has_gaps or fold.converts or converts_weights or fold.narrows:
        widest_tile = min(widest_tile, BLOCK)  # a row must fit in a buffer
    cut_into_slices(fold, widest_tile)
    if fold.slices.tile > 1:
        size_batches(fold)
    elif fold.converts or converts_weights or blends_singles(fold, True):
        fold.batch = BLOCK
    else:
        fold.batch = MOST_POINTS
    fold.prefetches = <double> fold.places.reach * place_bytes(fold) > CACHED_BYTES
    fold.streams = product(access.shape, access.ndim) >= STREAMING_ELEMENTS


cdef void size_batches(Fold* fold) noexcept nogil:
    """Some loops take operands as they are that others need converted into a buffer."""
    cdef const Access* access = fold.access
    cdef const Reduction* reduction
    cdef int64_t tile = fold.slices.tile, buffered = 1
    cdef bint converts = fold.converts
    cdef Loop loop
    cdef int r
    fold.converts = False
    for r in range(fold.work.reduction_count):
        reduction = &fold.work.reductions[r]
        loop = loop_for(fold, reduction, tile, False)
        fold.converts |= converts and not loop.takes_values
        if reduction.weighted and not loop.takes_weights and not usable_as(
            access.weights.dtype, REDUCERS[reduction.reducer].value_dtype
        ):
            buffered = max(buffered, divide_up(tile, fold.slices.weight_span))
    fold.batch = min(BLOCK // (tile if fold.converts else buffered), MOST_ROWS)


cdef void cut_into_slices(Fold* fold, int64_t widest_tile) noexcept nogil:
    cdef const Access* access = fold.access
    fold.slices = slices_of(access, widest_tile)
    if access.weights.data != NULL and not fold.has_gaps:
        join_heads(access, &fold.slices, widest_tile)
    cdef bint has_series = fold.slices.columns == 1 and fold.slices.batch_ndim
    cdef bint is_plain_row = (
        fold.cell_bytes <= 8 and fold.slices.stream_step == 1 and not fold.skips_nan
    )
    fold.has_runs = (has_series or fold.slices.tile > 1 and not is_plain_row) and finds_runs(fold)
    cdef int64_t series = series_together(fold) if has_series else 0
    fold.side_by_side = series > 0
    if series:
        take_columns(access, &fold.slices, min(widest_tile, series))


cdef int64_t series_together(const Fold* fold) noexcept nogil:
    """How many slices of single values to fold side by side; 0 if they go faster one by one.

    Where neighbours share a bin, each update of one series would wait for the one before. Series
    side by side also share the work of reading an index, a source and a weight, and can skip NaN
    without a branch. But they need the cells of all in cache.
    """
    cdef const Access* access = fold.access
    cdef int64_t series = access.shape[access.ndim - 1], together = SIDE_BY_SIDE
    if fold.has_gaps and not fold.blends or series < (2 if fold.blends else 4):
        return 0
    cdef double table_bytes = <double> fold.places.reach * fold.cell_bytes
    cdef bint is_small = table_bytes <= SMALL_SERIES_BYTES, by_plan = may_follow_plan(access)
    cdef bint converts = fold.converts and access.stream.dtype != FLOAT32  # in short batches
    if fold.blends and (is_small or by_plan) and not converts:
        together *= 4 if by_plan or series >= MANY_SERIES else 2
    cdef int shared = fold.has_gaps + (access.weights.data != NULL)
    shared += access.source.operand.data != NULL
    if (
        fold.has_runs and (fold.blends or is_small or access.grouping.source != NULL)
        or is_small and series >= 4 and raw_places(access, &fold.places) == NULL
        or fold.blends and table_bytes <= LARGE_SERIES_BYTES and series * shared >= 6
    ):
        return together
    return 0


cdef inline bint may_follow_plan(const Access* access) noexcept nogil:
    cdef const Grouping* plan = &access.grouping
    return plan.offsets != NULL and (plan.order == NULL or plan.source != NULL)


cdef bint finds_runs(const Fold* fold) noexcept nogil:
    """Whether consecutive updates mostly share a place, going by a few short stretches."""
    cdef const Access* access = fold.access
    cdef const Operand* index = &access.indices[0].operand
    if may_follow_plan(access):
        return True
    if access.index_count > 1:
        return False
    cdef int64_t size = item_size(index.dtype), pairs = min(fold.updates - 1, 16), repeats = 0
    cdef int64_t first, here, following, k
    for k in range(pairs):
        first = (fold.updates - 1) // 4 * (k // 4) + k % 4 if pairs == 16 else k
        here = offset_of(first, access.update_ndim, access.shape, index.strides)
        following = offset_of(first + 1, access.update_ndim, access.shape, index.strides)
        repeats += memcmp(index.data + here * size, index.data + following * size, size) == 0
    return 2 * repeats > pairs


cdef void take_whole(Portion* portion, const Fold* fold) noexcept nogil:
    """Every update, slice and place, into the scatter's own cells."""
    cdef int r
    portion.first, portion.last, portion.by_plan = 0, fold.updates, False
    portion.sorted_weights = NULL
    portion.first_slice, portion.last_slice = 0, fold.slices.count
    portion.first_place, portion.last_place = 0, fold.places.limit
    for r in range(fold.work.reduction_count):
        portion.cells[r] = fold.work.reductions[r].cells


cdef bint fold_portion(const Fold* fold, const Portion* portion, Workspace space) noexcept nogil:
    """False if some index was invalid; its update is left out."""
    if suits_along(fold, portion):
        return loops_of(fold.work.reductions[0].reducer).along(fold.access, portion.cells[0])
    cdef const Operand* index = &fold.access.indices[0].operand
    cdef int64_t index_step = index.strides[fold.access.update_ndim - 1] * item_size(index.dtype)
    cdef BlockReader reader
    cdef const Block* block
    cdef Updates updates
    cdef Slice piece
    cdef int64_t number
    start_reading(&reader, fold.access, &fold.places, portion.first, portion.last)
    reader.first_place, reader.last_place = portion.first_place, portion.last_place
    reader.by_plan, reader.sorted_weights = portion.by_plan, portion.sorted_weights
    reader.numbered = keeps_positions(fold.work)
    reader.as_runs = portion.by_plan and takes_runs(fold)
    for number in range(portion.first_slice, portion.last_slice):
        piece = slice_at(fold.access, &fold.slices, number)
        block = next_block(&reader, space)
        while block != NULL:
            updates = updates_of(fold, block, &piece, space)
            updates.sorted = portion.by_plan
            if block.places == <char*> &space.places[0] and not portion.by_plan:
                # Such places are cached, so the loop requests the next block's index instead.
                updates.places_ahead = <size_t> index.data + reader.next * index_step
                updates.places_ahead -= <size_t> block.places
            if reader.as_runs:
                updates.runs = Runs(
                    fold.access.grouping.offsets + 1, bin_at(fold.access, updates.first),
                    updates.first,
                )
            report_handled(&reader, fold_updates(fold, &updates, <char**> portion.cells, space))
            block = next_block(&reader, space)
    return not reader.failed


cdef inline bint suits_along(const Fold* fold, const Portion* portion) noexcept nogil:
    """Whether it is the whole of a scatter in short rows, of values that are used as they are."""
    cdef const Access* access = fold.access
    return (
        access.update_ndim == 2 and has_short_rows(access, fold.cell_bytes)
        and access.weights.data == access.where.data == access.source.operand.data == NULL
        and not (fold.converts or fold.has_gaps) and fold.work.reduction_count == 1
        and loops_of(fold.work.reductions[0].reducer).along != NULL
        and portion.last - portion.first == fold.updates
        and portion.last_place - portion.first_place == fold.places.limit
    )


cdef inline bint takes_runs(const Fold* fold) noexcept nogil:
    """Whether no block in a Plan's order goes to a `points` loop, which alone needs places."""
    cdef bint has_rows = fold.slices.tile > 1 and fold.slices.columns % fold.slices.tile != 1
    return (
        fold.access.where.data == NULL and (has_rows or blends_singles(fold, True))
        and (fold.blends or not fold.has_gaps) and not fold.narrows
    )


cdef inline bint blends_singles(const Fold* fold, bint is_sorted) noexcept nogil:
    """Whether even one series takes the `series` loop, which reads its values where they lie."""
    return fold.blends and (
        fold.side_by_side
        or is_sorted and fold.access.grouping.source != NULL
        and (fold.has_gaps or has_steady_runs(fold.access))
    )


cdef inline bint has_steady_runs(const Access* access) noexcept nogil:
    """Whether a Plan's bins are long, or of one length, so that their ends cost a loop little."""
    cdef int64_t bins = access.indices[0].size, k
    cdef const int64_t* offsets = access.grouping.offsets
    if offsets[bins] >= LONG_RUN * bins:
        return True
    offsets += bins // 2
    for k in range(1, min(bins // 2, 8)):
        if offsets[k + 1] - offsets[k] != offsets[1] - offsets[0]:
            return False
    return offsets[1] > offsets[0]


cdef inline Rows rows_of(Items items, int64_t offset, int64_t step) noexcept nogil:
    return Rows(
        items.data + offset * item_size(items.dtype), items.dtype, items.stride, items.offsets, step
    )


cdef Updates updates_of(
    const Fold* fold, const Block* block, const Slice* piece, Workspace space
) noexcept nogil:
    """One slice of a block."""
    cdef const Access* access = fold.access
    cdef Items mask = Items(NULL, UINT8, 0, NULL)
    cdef int64_t ahead = STREAM_AHEAD * fold.streams
    if moves_within_updates(access, &access.where):
        mask = operand_items(access, &access.where, block.span, &space.index_offsets[0])
    return Updates(
        count=block.span.count, width=piece.width,
        places=block.places, place_size=block.place_size, limit=fold.places.limit,
        runs=Runs(NULL, 0, 0),
        origin=fold.places.origin + piece.table_offset, stride=fold.places.stride,
        step=fold.slices.table_step, first=block.span.first, picks=block.span.picks,
        first_position=fold.work.first_position,
        values=rows_of(block.stream, piece.stream_offset, fold.slices.stream_step),
        weights=rows_of(block.weights, piece.weight_offset, fold.slices.weight_step),
        mask=rows_of(mask, piece.mask_offset, fold.slices.mask_step),
        weight_span=fold.slices.weight_span, skip_nan=fold.work.skip_nan, sorted=False,
        readable=block.readable * fold.prefetches, places_ahead=ahead, values_ahead=ahead,
        buffer=<char*> &space.stage[0], spill=fold.work.spill,
    )


cdef int64_t fold_updates(
    const Fold* fold, const Updates* updates, char** cells, Workspace space
) noexcept nogil:
    """Run every reduction up to the first invalid place, and return how many updates that was."""
    cdef bint by_element = fold.has_gaps and not (
        fold.skips_nan or fold.blends and updates.width > 1 or blends_singles(fold, updates.sorted)
    )
    cdef Updates batch = updates[0]
    cdef int64_t left = updates.count, applied
    by_element |= fold.narrows and weighs_halves(fold.work)
    while left:
        if by_element:
            batch.count = min(left, BLOCK // batch.width)
            applied = apply_elements(fold, &batch, cells, space)
        else:
            batch.count = min(left, fold.batch)
            applied = apply(fold, &batch, left, cells, space)
        if applied == OUT_OF_RANGE:
            by_element = True
            continue
        left -= applied
        if applied < batch.count:
            break
        if left:
            advance(&batch, applied)
    return updates.count - left


cdef inline void advance_rows(Rows* rows, int64_t count) noexcept nogil:
    if rows.offsets != NULL:
        rows.offsets += count
    elif rows.data != NULL:
        rows.data += count * rows.stride * item_size(rows.dtype)


cdef inline void advance(Updates* updates, int64_t count) noexcept nogil:
    """Pass over `count` updates, which must leave some."""
    updates.places += count * updates.place_size
    updates.readable -= count
    updates.first += count
    updates.runs.start += count
    while updates.runs.ends != NULL and updates.runs.ends[updates.runs.place] <= updates.runs.start:
        updates.runs.place += 1
    if updates.picks != NULL:
        updates.picks += count
    advance_rows(&updates.values, count)
    advance_rows(&updates.weights, count)
    advance_rows(&updates.mask, count)


cdef inline size_t end_of(Rows rows, int64_t count) noexcept nogil:
    """About where the next batch's rows begin, which a loop over a buffer does well to request."""
    if rows.offsets != NULL and count:
        count = rows.offsets[count - 1]
    return <size_t> rows.data + count * rows.stride * item_size(rows.dtype)


cdef int64_t apply(
    const Fold* fold, const Updates* batch, int64_t left, char** cells, Workspace space
) noexcept nogil:
    """As `fold_updates` for one batch, the first of `left` updates.

    If a conversion leaves the reducer's range, it applies nothing and returns OUT_OF_RANGE.
    """
    cdef const Scatter* work = fold.work
    cdef Updates given = batch[0]
    cdef int flags = take_range_flags() if fold.narrows else 0, loaded = -1, dtype, r
    cdef const Reduction* reduction
    cdef int64_t weights = divide_up(batch.width, batch.weight_span)
    cdef Loop loop
    cdef Rows values
    for r in range(work.reduction_count):
        reduction = &work.reductions[r]
        dtype = REDUCERS[reduction.reducer].value_dtype
        loop = loop_for(fold, reduction, batch.width, batch.sorted)
        if batch.width == 1 and not loop.is_series and suits_float_points(fold, reduction, batch):
            loop.run, loop.takes_values = loops_of(reduction.reducer).float_points, True
        if dtype != loaded and not loop.takes_values:
            values = load_rows(
                batch.values, given.count, left, batch.width,
                batch.width == 1 and not loop.is_series, dtype, work.negate,
                <char*> &space.values[0],
            )
            loaded = dtype
        given.values = batch.values if loop.takes_values else values
        given.weights, given.values_ahead = batch.weights, batch.values_ahead
        if batch.values_ahead and given.values.data != batch.values.data and not reduction.weighted:
            given.values_ahead = end_of(batch.values, batch.count) - <size_t> values.data
        if not reduction.weighted:
            given.weights = Rows(NULL, dtype, 0, NULL, 0)
        elif not loop.takes_weights:
            given.weights = load_rows(
                batch.weights, given.count, left, weights,
                weights == 1 and (batch.width == 1 or loop.is_series), dtype, False,
                <char*> &space.weights[0],
            )
        if fold.narrows and left_range(flags, reduction.weighted):
            return OUT_OF_RANGE
        given.count = loop.run(&given, cells[r])
    return given.count


cdef inline Loop loop_for(
    const Fold* fold, const Reduction* reduction, int64_t width, bint is_sorted
) noexcept nogil:
    """Apart from a width of 1, it is the same for every batch of a scatter."""
    cdef const FoldLoops* loops = loops_of(reduction.reducer)
    if width == 1 and not blends_singles(fold, is_sorted):
        return Loop(loops.points, False, False, False)
    cdef const Access* access = fold.access
    cdef const Slices* slices = &fold.slices
    cdef bint floats = access.stream.dtype == FLOAT32 and not fold.work.negate
    cdef bint own_weights = reduction.weighted and slices.weight_span == 1 and width > 1
    cdef FoldLoop series = loops.float_series if floats else loops.series
    cdef bint is_plain = REDUCERS[reduction.reducer].action != OTHER
    cdef bint is_vector_faster = slices.tile >= 8 and (is_plain or floats)
    if series != NULL and not fold.narrows and slices.weight_span in (1, slices.tile) and (
        fold.has_gaps and (not fold.skips_nan or fold.has_runs or is_vector_faster)
        or fold.side_by_side or width == 1
        or fold.has_runs and slices.tile >= 4 and (not is_plain or slices.stream_step > 1)
    ):
        return Loop(
            series, True, floats, own_weights and access.weights.dtype in (FLOAT32, FLOAT64)
        )
    if floats and loops.float_rows != NULL:
        return Loop(
            loops.float_rows, False, True,
            own_weights and access.weights.dtype == FLOAT32 and not fold.has_gaps
            and slices.weight_step == slices.stream_step == slices.table_step == 1,
        )
    return Loop(loops.rows, False, False, False)


cdef inline bint suits_float_points(
    const Fold* fold, const Reduction* reduction, const Updates* batch
) noexcept nogil:
    return (
        batch.values.dtype == FLOAT32 and batch.values.offsets == NULL
        and loops_of(reduction.reducer).float_points != NULL
        and not (reduction.weighted or fold.work.negate)
    )


cdef int64_t apply_elements(
    const Fold* fold, const Updates* batch, char** cells, Workspace space
) noexcept nogil:
    """As `fold_updates` for up to BLOCK elements, of which each wanted one becomes an update.

    The others are never converted or computed with, so they cannot overflow.
    """
    cdef Updates points = batch[0]
    points.skip_nan = False
    if find_wanted(batch, space) and not fold.narrows:
        points.values_ahead *= 4  # as far as the next batch's scan reaches
        return apply(fold, &points, points.count, cells, space)
    cdef int64_t valid = list_points(batch, keeps_positions(fold.work), &points, space)
    if weighs_halves(fold.work) or apply(fold, &points, points.count, cells, space) == OUT_OF_RANGE:
        weigh_carefully(fold.work, &points, space)
        loops_of(fold.work.reductions[0].reducer).points(&points, cells[0])
    return valid
