"""The fold engine: applies blocks of updates to states, on one thread and in order.

An update brings a row of elements to a place, which is a row of cells; most rows have one element.
From the outside in:

    prepare_fold    decides once how the scatter is cut up, and what needs converting
    fold_portion    reads the updates of each slice, a block at a time (common/blocks.pyx)
    fold_updates    cuts a block into batches whose operands fit the buffers
    apply_elements  only where single elements are left out or may overflow: lists the wanted ones
                    as updates of their own
    apply           converts a batch's operands where it must, and runs each reducer's loop

The loops are in host/fold.h, tiles.h and series.h. Several reducers share a batch, so a tuple of
ops is one pass over the inputs.
"""

from libc.math cimport INFINITY, NAN
from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uint64_t
from libc.string cimport memcmp, memset

from ctensor._core.abi cimport (
    COMPLEX64, COMPLEX128, FLOAT16, FLOAT32, FLOAT64, UINT8, Access, Grouping, Operand, Reduction,
    Scatter, item_size, offset_of, product,
)
from ctensor._core.dtype cimport is_integer
from ctensor._core.layout cimport magnitude
from ctensor._core.reducers cimport KEEPS_HIGHEST, KEEPS_LOWEST, OTHER, REDUCERS, ReducerInfo
from ctensor._cpu.common.blocks cimport (
    Block, BlockReader, Slice, Slices, bin_at, has_short_rows, join_heads, next_block,
    report_handled, slice_at, slices_of, start_reading, take_columns,
)
from ctensor._cpu.common.load cimport (
    Items, convert_items, left_range, moves_within_updates, negate_items, operand_items,
    take_range_flags,
)
from ctensor._cpu.common.loop cimport (
    BLOCK, CACHE_LINE, GROUP, STREAM_AHEAD, STREAMING_ELEMENTS, prefetch_once, prefetch_row,
    unlikely,
)
from ctensor._cpu.common.resolve cimport places_of, raw_places
from ctensor._cpu.common.workers cimport Workspace, divide_up
from ctensor._cpu.scatter.loops cimport (
    LOOP_BUFFER_BYTES, MOST_POINTS, MOST_ROWS, FoldLoop, FoldLoops, Rows, Runs, Updates, loops_of,
    place_at,
)


cdef extern from "ctensor/host/bits.h" namespace "ct" nogil:
    uint64_t pack_bits(const char* bytes, int count)
    int lowest_bit(uint64_t word)


cdef extern from "ctensor/host/narrowing.h" namespace "ct" nogil:
    cdef struct Converted:
        char* narrow
        char* wide

    void raise_overflow()
    bint make_terms(int dtype, Converted values, Converted weights, int64_t count, double harmless)


ctypedef fused real_t:
    float
    double

cdef enum:
    CACHED_BYTES = 1 << 18  # a table this small needs no prefetch
    SIDE_BY_SIDE = 8        # series that are folded side by side, or a few times that
    MANY_SERIES = 512       # enough for wide slices on every thread
    # The cells of one series, if those of all stay in a core's own cache, or in the shared one.
    SMALL_SERIES_BYTES = 1 << 14
    LARGE_SERIES_BYTES = 1 << 19
    ROWS_AHEAD = 8          # of a conversion, when the rows are scattered
    OUT_OF_RANGE = -1       # what `apply` returns if a conversion overflowed

# A reducer's loop for some updates, and which operands it takes as they are.
cdef struct Loop:
    FoldLoop run
    bint is_series, takes_values, takes_weights

# The engine's use of a Workspace's stage.
cdef struct Stage:
    char buffer[<int> LOOP_BUFFER_BYTES]  # the loops', and before them `weigh_carefully`'s
    # The wanted elements of a batch, and what each has as an update of its own.
    int64_t listed[<int> BLOCK]
    int64_t places[<int> BLOCK]
    int64_t picks[<int> BLOCK]
    int64_t value_offsets[<int> BLOCK]
    int64_t weight_offsets[<int> BLOCK]


cdef inline bint usable_as(int dtype, int wanted) noexcept nogil:
    """Whether converting would change no bit."""
    return dtype == wanted or (
        is_integer(dtype) and is_integer(wanted) and item_size(dtype) == item_size(wanted)
    )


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
    fold.blends = own_cells or not fold.has_gaps
    for r in range(work.reduction_count):
        reducer = work.reductions[r].reducer
        dtype = REDUCERS[reducer].value_dtype
        fold.cell_bytes += REDUCERS[reducer].state_size
        fold.blends = fold.blends and loops_of(reducer).series != NULL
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
    cdef bint has_wide_states = fold.cell_bytes > 8 and fold.slices.tile > 1
    fold.has_runs = (has_series or has_wide_states) and finds_runs(fold)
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
    """Whether even one series takes the `series` loop, rather than have its gaps taken out."""
    return fold.blends and (
        fold.side_by_side or fold.has_gaps and is_sorted and fold.access.grouping.source != NULL
    )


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
        fold.blends and updates.width > 1 or blends_singles(fold, updates.sorted)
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
                batch.values, given.count, left, batch.width, batch.width == 1, dtype, work.negate,
                <char*> &space.values[0],
            )
            loaded = dtype
        given.values = batch.values if loop.takes_values else values
        given.weights = batch.weights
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
    if series != NULL and not fold.narrows and slices.weight_span in (1, slices.tile) and (
        fold.has_gaps or fold.side_by_side or width == 1
        or REDUCERS[reduction.reducer].action == OTHER and fold.has_runs and slices.tile >= 4
    ):
        return Loop(
            series, True, floats, own_weights and access.weights.dtype in (FLOAT32, FLOAT64)
        )
    if floats and loops.float_rows != NULL:
        return Loop(
            loops.float_rows, False, True,
            own_weights and access.weights.dtype == FLOAT32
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


cdef inline Rows load_rows(
    Rows rows, int64_t count, int64_t left, int64_t width, bint as_points, int dtype, bint negate,
    char* buffer,
) noexcept nogil:
    """The rows as a loop can take them: in place, or converted into `buffer`."""
    if usable_as(rows.dtype, dtype) and not negate and not (as_points and rows.offsets != NULL):
        return rows
    cdef Rows loaded = Rows(buffer, dtype, width, NULL, 1)
    if rows.stride == 0:  # one row serves all
        count, loaded.stride = 1, 0
        rows.offsets = NULL
    if width > 1 and rows.offsets == NULL and magnitude(rows.step) > magnitude(rows.stride) > 0:
        # Series keep their layout, so that each is one contiguous conversion.
        loaded.stride, loaded.step = 1, count
        rows.stride, rows.step = rows.step, rows.stride
        convert_rows(rows, width, width, count, dtype, buffer)
    else:
        convert_rows(rows, count, left, width, dtype, buffer)
    if negate:
        negate_items(buffer, count * width, dtype)
    return loaded


cdef void convert_rows(
    Rows rows, int64_t count, int64_t left, int64_t width, int dtype, char* out
) noexcept nogil:
    """Write the first `count` of `left` rows densely as `dtype`."""
    cdef int64_t size = item_size(dtype), given_size = item_size(rows.dtype), k
    cdef int64_t row_bytes = rows.stride * given_size
    cdef int64_t requested = min(width * given_size, 8 * CACHE_LINE) if rows.step == 1 else 1
    cdef Items items = Items(rows.data, rows.dtype, rows.step, NULL)
    if rows.offsets == NULL and rows.stride == width * rows.step:
        convert_items(items, count * width, dtype, out, 1)
    elif width < min(count, 16):
        items.stride, items.offsets = rows.stride, rows.offsets
        for k in range(width):
            items.data = rows.data + k * rows.step * given_size
            convert_items(items, count, dtype, out + k * size, width)
    else:
        for k in range(count):
            if rows.offsets != NULL and k + ROWS_AHEAD < left:
                prefetch_row(rows.data, rows.offsets[k + ROWS_AHEAD], row_bytes, requested)
            items.data = rows.data + (k if rows.offsets == NULL else rows.offsets[k]) * row_bytes
            convert_items(items, width, dtype, out + k * width * size, 1)


cdef Rows read_mask(const Updates* batch, int64_t count, uint8_t[::1] wanted) noexcept nogil:
    """Write 0 or 1 for each element of the first `count` updates."""
    if batch.mask.data == NULL:
        memset(&wanted[0], 1, count * batch.width)
    else:
        convert_rows(batch.mask, count, count, batch.width, UINT8, <char*> &wanted[0])
    return Rows(<char*> &wanted[0], UINT8, batch.width, NULL, 1)


cdef int64_t apply_elements(
    const Fold* fold, const Updates* batch, char** cells, Workspace space
) noexcept nogil:
    """As `fold_updates` for up to BLOCK elements, of which each wanted one becomes an update.

    The others are never converted or computed with, so they cannot overflow.
    """
    cdef Stage* stage = <Stage*> &space.stage[0]
    cdef Updates points = batch[0]
    cdef int64_t width = batch.width, valid, count
    cdef Rows rows
    if (
        width == 1 and batch.mask.data == NULL and batch.skip_nan and batch.values.offsets == NULL
        and batch.values.dtype in (FLOAT32, FLOAT64)
    ):
        if batch.values.dtype == FLOAT32:
            valid = list_numbers(<const float*> batch.values.data, batch, &points, stage)
        else:
            valid = list_numbers(<const double*> batch.values.data, batch, &points, stage)
    else:
        valid = list_elements(batch, &points, stage, space)
    count = points.count
    points.places, points.place_size = <char*> stage.places, sizeof(int64_t)
    points.width, points.weight_span, points.sorted = 1, 1, False
    points.readable, points.places_ahead, points.values_ahead = count * (batch.readable > 0), 0, 0
    if keeps_positions(fold.work):
        rows = Rows(NULL, 0, 1, batch.picks, 0)
        find_offsets(
            rows, width, 1, 0 if batch.picks else batch.first, stage.listed, count, stage.picks
        )
        points.picks = stage.picks
    else:
        points.picks = NULL
    if batch.weights.data != NULL:
        points.weights = listed_rows(
            batch.weights, width, batch.weight_span, stage.listed, count, stage.weight_offsets
        )
    if weighs_halves(fold.work) or apply(fold, &points, count, cells, space) == OUT_OF_RANGE:
        weigh_carefully(fold, &points, space)
        loops_of(fold.work.reductions[0].reducer).points(&points, cells[0])
    return valid


cdef int64_t list_elements(
    const Updates* batch, Updates* points, Stage* stage, Workspace space
) noexcept nogil:
    """Give `points` the wanted elements' count, cells and values. Returns as `read_places` does."""
    cdef int64_t valid = read_places(batch, space.positions), width = batch.width
    read_mask(batch, valid, space.wanted)
    if batch.skip_nan:
        leave_out_nan(batch, valid, space)
    points.count = list_wanted(space.wanted, valid * width, stage.listed)
    # An element's place is its cell, counted from the lowest that the batch could reach.
    cdef int64_t lowest = min(<int64_t> (batch.limit - 1) * batch.stride, 0)
    lowest += min((width - 1) * batch.step, 0)
    cdef Rows cells = Rows(NULL, 0, batch.stride, &space.positions[0], batch.step)
    find_offsets(cells, width, 1, -lowest, stage.listed, points.count, stage.places)
    points.origin, points.stride, points.limit = batch.origin + lowest, 1, INT64_MAX
    points.values = listed_rows(
        batch.values, width, 1, stage.listed, points.count, stage.value_offsets
    )
    return valid


cdef inline int64_t list_numbers(
    const real_t* values, const Updates* given, Updates* points, Stage* stage
) noexcept nogil:
    """`list_elements` in one pass, for single floats of which only NaN is left out."""
    cdef Updates batch = given[0]
    cdef real_t* numbers = <real_t*> stage.value_offsets
    cdef uint64_t places[GROUP]
    cdef real_t group[GROUP]
    cdef int64_t stride = batch.values.stride, kept = 0, k = 0, some = GROUP, at, j
    while some == GROUP and k < batch.count:
        prefetch_once(batch.places, k * batch.place_size + batch.places_ahead)
        prefetch_once(<const char*> (values + k * stride), batch.values_ahead)
        some = min(batch.count - k, GROUP)
        for j in range(GROUP):
            at = min(k + j, batch.count - 1)
            places[j], group[j] = place_at(batch, at), values[at * stride]
            if unlikely(places[j] >= batch.limit):
                some = min(some, j)
        for j in range(GROUP):
            if unlikely(j >= some):
                break
            stage.listed[kept], stage.places[kept], numbers[kept] = k + j, places[j], group[j]
            kept += group[j] == group[j]
        k += some
    points.count, points.values = kept, Rows(<char*> numbers, batch.values.dtype, 1, NULL, 1)
    return k


cdef inline int64_t read_places(const Updates* given, int64_t[::1] out) noexcept nogil:
    """Copy the places up to the first invalid one, and return how many that was."""
    cdef Updates batch = given[0]
    cdef uint64_t place
    cdef int64_t k
    for k in range(batch.count):
        place = place_at(batch, k)
        if place >= batch.limit:
            return k
        out[k] = place
    return batch.count


cdef inline void clear_nan(
    const real_t* parts, int64_t count, int64_t each, uint8_t[::1] wanted
) noexcept nogil:
    """A number has `each` parts: two if it is complex."""
    cdef int64_t k
    for k in range(count):
        wanted[k] &= (parts[k * each] == parts[k * each]) & (
            parts[k * each + each - 1] == parts[k * each + each - 1]
        )


cdef void leave_out_nan(const Updates* batch, int64_t count, Workspace space) noexcept nogil:
    """Clear `space.wanted` for each NaN in the first `count` updates."""
    cdef Rows values = batch.values
    cdef int dtype = COMPLEX128 if values.dtype in (COMPLEX64, COMPLEX128) else FLOAT64
    cdef bint dense = values.offsets == NULL and values.stride == batch.width and (
        batch.width == 1 or values.step == 1
    )
    if dense and values.dtype == FLOAT32:
        clear_nan(<const float*> values.data, count * batch.width, 1, space.wanted)
        return
    if not dense or values.dtype != dtype:
        convert_rows(values, count, count, batch.width, dtype, <char*> &space.values[0])
        values.data = <char*> &space.values[0]
    if dtype == FLOAT64:
        clear_nan(<const double*> values.data, count * batch.width, 1, space.wanted)
    else:
        clear_nan(<const double*> values.data, count * batch.width, 2, space.wanted)


cdef int64_t list_wanted(const uint8_t[::1] wanted, int64_t count, int64_t* listed) noexcept nogil:
    """Write the numbers of the wanted elements, and return how many there are."""
    cdef int64_t first = 0, found = 0
    cdef uint64_t bits
    while first < count:
        bits = pack_bits(<const char*> &wanted[first], min(count - first, 64))
        while bits:
            listed[found] = first + lowest_bit(bits)
            bits &= bits - 1
            found += 1
        first += 64
    return found


cdef inline Rows listed_rows(
    Rows rows, int64_t width, int64_t span, const int64_t* listed, int64_t count, int64_t* offsets
) noexcept nogil:
    """The listed elements' items, as rows of one."""
    if rows.offsets == NULL and width == 1:
        return Rows(rows.data, rows.dtype, rows.stride, listed, 0)
    if rows.offsets == NULL and span == 1 and rows.stride == width * rows.step:
        return Rows(rows.data, rows.dtype, rows.step, listed, 0)
    find_offsets(rows, width, span, 0, listed, count, offsets)
    return Rows(rows.data, rows.dtype, 1, offsets, 0)


cdef void find_offsets(
    Rows rows, int64_t width, int64_t span, int64_t start, const int64_t* listed, int64_t count,
    int64_t* out,
) noexcept nogil:
    """Where each listed element's item lies, plus `start`. `span` elements share an item."""
    # Multiplying by these and shifting divides exactly, since no element's number reaches BLOCK.
    cdef int64_t by_width = (1 << 20) // width + 1, by_span = (1 << 20) // span + 1
    cdef int64_t row, column, k
    if width == 1:
        for k in range(count):
            row = listed[k]
            out[k] = start + (row if rows.offsets == NULL else rows.offsets[row]) * rows.stride
        return
    for k in range(count):
        row = listed[k] * by_width >> 20
        column = (listed[k] - row * width) * by_span >> 20
        out[k] = start + column * rows.step
        out[k] += (row if rows.offsets == NULL else rows.offsets[row]) * rows.stride


cdef Converted convert_twice(
    Rows* rows, int64_t count, int dtype, char* narrow, char* wide
) noexcept nogil:
    convert_rows(rows[0], count, count, 1, COMPLEX128 if dtype == COMPLEX64 else FLOAT64, wide)
    convert_rows(rows[0], count, count, 1, dtype, narrow)
    return Converted(narrow, wide)


cdef void weigh_carefully(const Fold* fold, Updates* points, Workspace space) noexcept nogil:
    """Replace values and weights that the reducer's dtype may not hold by their products.

    Such an element is weighted before it is rounded.
    """
    cdef const ReducerInfo* reducer = &REDUCERS[fold.work.reductions[0].reducer]
    cdef int dtype = reducer.value_dtype, flags = take_range_flags()
    cdef char* wide = points.buffer
    cdef Converted weights = Converted(NULL, NULL)
    cdef Converted values = convert_twice(
        &points.values, points.count, dtype, <char*> &space.values[0], wide
    )
    if fold.work.reductions[0].weighted:
        wide += LOOP_BUFFER_BYTES // 2
        weights = convert_twice(
            &points.weights, points.count, dtype, <char*> &space.weights[0], wide
        )
    cdef double harmless = (  # an overflow that changes no cell
        INFINITY if reducer.action == KEEPS_LOWEST
        else -INFINITY if reducer.action == KEEPS_HIGHEST else NAN
    )
    cdef bint overflowed = make_terms(dtype, values, weights, points.count, harmless)
    left_range(flags, False)
    if overflowed:
        raise_overflow()
    if fold.work.negate:
        negate_items(values.narrow, points.count, dtype)
    points.values = Rows(values.narrow, dtype, 1, NULL, 1)
    points.weights.data = NULL
