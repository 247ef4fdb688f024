"""One thread's scatter: for each block of a producer, convert the values and run the leaves."""

from libc.math cimport INFINITY, NAN
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset, strcmp

from ctensor._core.abi cimport (
    BOOL, COMPLEX64, COMPLEX128, FLOAT16, FLOAT32, FLOAT64, SERIAL, UINT8, Access, Scatter,
    item_size, product,
)
from ctensor._core.dtype cimport is_integer
from ctensor._core.reducers cimport REDUCERS, SumF32Id, SumF64Id
from ctensor._cpu.common.from_index cimport LONG_BLOCK, IndexProducer, produce_from_index
from ctensor._cpu.common.load cimport Items, convert_items, items_of, negate_items
from ctensor._cpu.common.producer cimport Block, Producer, Runs, next_block, report_handled, set_up
from ctensor._cpu.common.resolve cimport places_of
from ctensor._cpu.common.slices cimport (
    Slice, is_per_element, join_heads, moves_within_updates, put_abreast, slice_at, slices_of,
)
from ctensor._cpu.common.loop cimport (
    BLOCK, STREAM_AHEAD, STREAMING_ELEMENTS, Complex64, Half, prefetch_row,
)
from ctensor._cpu.move.short_rows cimport add_short_rows, has_short_rows
from ctensor._cpu.scatter.leaves cimport Leaves, Sieve, Updates, leaves_of, place_at
from ctensor._cpu.scatter.narrowing cimport (
    Converted, left_range, make_terms, raise_overflow, take_range_flags, try_narrowing,
)
from ctensor._cpu.scatter.row_sums cimport (
    HIGHEST, LOWEST, NO_FOLD, SUM, Fold, HeadSums, RowSums, sum_heads, sum_rows,
)
from ctensor._cpu.scatter.series cimport ABREAST, Series, sum_series
from ctensor._cpu.common.scratch cimport Workspace, workspace

ctypedef void (*Replacer)(const double*, int64_t, Sieve, double, double*) noexcept nogil


cdef extern from "ctensor/reducer_list.h" namespace "ct":
    enum:
        SumU64Id, MeanF64Id, MinF32Id, MinF64Id, MaxF32Id, MaxF64Id


cdef extern from "ctensor/host/fold.h" nogil:
    double zero_unless "ct::zero_unless"(bint kept, double value)
    Replacer widest "CT_WIDEST"(Replacer function)


cdef enum:
    CACHED_BYTES = 1 << 18
    WIDEST_SUMMED_BYTES = 1024  # wider rows stream better whole than a tile at a time
    # Narrower rows are faster in the reducer's own loop, unless they come in runs.
    NARROWEST_SUMMED_BYTES = 128
    NARROWEST_CONVERTED = 5
    # Series go side by side if that leaves tiles for every thread, and a tile's cells stay cached.
    FEWEST_SERIES = 128
    SERIES_PLACES = 1024
    ROWS_AHEAD = 8
    PREFETCHED_ROW_BYTES = 512
    TERMS = BLOCK // 2  # a buffer holds so many elements both narrow and wide


cdef int64_t state_bytes(const Scatter* work) noexcept nogil:
    """The bytes of one cell, over all the reductions."""
    cdef int64_t total = 0
    cdef int r
    for r in range(work.reduction_count):
        total += REDUCERS[work.reductions[r].reducer].state_size
    return total


cdef inline bint usable_as(int dtype, int wanted) noexcept nogil:
    return dtype == wanted or (
        is_integer(dtype) and is_integer(wanted) and item_size(dtype) == item_size(wanted)
    )


cdef inline bint is_plain(const Scatter* work) noexcept nogil:
    return work.reduction_count == 1 and not work.negate


cdef inline Fold fold_of(int reducer) noexcept nogil:
    if reducer in (SumF32Id, SumF64Id):
        return SUM
    if reducer in (MinF32Id, MinF64Id):
        return LOWEST
    return HIGHEST if reducer in (MaxF32Id, MaxF64Id) else NO_FOLD


cdef inline bint may_not_hold(int dtype, int given) noexcept nogil:
    if dtype == FLOAT16:
        return given != FLOAT16
    return dtype in (FLOAT32, COMPLEX64) and given in (FLOAT64, COMPLEX128)


cdef inline bint weighs_halves(const Scatter* work) noexcept nogil:
    """Such products are rounded in software, and so raise no flag."""
    cdef int cell_dtype = REDUCERS[work.reductions[0].reducer].cell_dtype
    return cell_dtype == FLOAT16 and work.reductions[0].weighted


cdef Job job_of(const Access* access, const Scatter* work, int64_t widest_tile) noexcept nogil:
    cdef Job job
    cdef int reducer = work.reductions[0].reducer, r
    cdef int dtype = REDUCERS[reducer].value_dtype
    job.by_element = work.skip_nan or is_per_element(access)
    # Only a lone reduction is ever narrower than its operands.
    job.narrows = may_not_hold(dtype, access.stream.dtype) or weighs_halves(work) or (
        work.reductions[0].weighted and may_not_hold(dtype, access.weights.dtype)
    )
    for r in range(work.reduction_count):
        if job.by_element or work.negate or not usable_as(
            access.stream.dtype, REDUCERS[work.reductions[r].reducer].value_dtype
        ):
            widest_tile = min(widest_tile, BLOCK)  # a row must fit in the conversion buffer
    job.access, job.work = access, work
    job.places = places_of(access)
    job.slices = slices_of(access, widest_tile)
    cdef Fold fold = fold_of(reducer)
    cdef bint weighted = access.weights.data != NULL
    cdef bint dense = (
        job.slices.table_step == job.slices.stream_step == 1 and is_plain(work)
        and not work.skip_nan and access.stream.dtype in (FLOAT32 if fold == SUM else dtype, dtype)
    )
    job.sums_rows = (
        dense and not job.by_element and (fold == SUM or fold != NO_FOLD and not weighted)
        and job.slices.tile * REDUCERS[reducer].state_size <= WIDEST_SUMMED_BYTES
    )
    job.sums_heads = (
        dense and fold == SUM and job.by_element and not moves_within_updates(access, &access.where)
        and work.reductions[0].weighted and access.weights.dtype in (FLOAT32, FLOAT64)
    )
    if job.sums_heads:
        join_heads(access, &job.slices, widest_tile)
    job.sums_series = (
        reducer in (SumF64Id, MeanF64Id) and is_plain(work) and not weighted
        and job.slices.columns == 1 and job.slices.count >= FEWEST_SERIES
        and access.shape[access.ndim - 1] >= ABREAST and access.stream.dtype in (FLOAT32, FLOAT64)
        and job.places.is_index and job.places.limit <= SERIES_PLACES and not is_per_element(access)
    )
    if job.sums_series:
        put_abreast(access, &job.slices, ABREAST)
    job.large = job.places.limit * (
        job.slices.tile if job.places.is_index else 1
    ) > CACHED_BYTES // state_bytes(work)
    job.streaming = product(access.shape, access.ndim) >= STREAMING_ELEMENTS
    job.places_ahead = job.values_ahead = STREAM_AHEAD
    return job


cdef Share whole_share(const Job* job) noexcept nogil:
    cdef Share share
    cdef int r
    share.first_update = share.first_slice = share.first_place = 0
    share.last_update = product(job.access.shape, job.access.update_ndim)
    share.last_slice = job.slices.count
    share.last_place = job.places.limit
    share.large_part = True
    for r in range(job.work.reduction_count):
        share.cells[r] = job.work.reductions[r].cells
    return share


cdef inline Updates updates_for(
    const Job* job, const Share* share, const Slice* piece, const Block* block, int r
) noexcept nogil:
    """One slice of a block for reduction `r`, as if its values had the reducer's dtype."""
    cdef int reducer = job.work.reductions[r].reducer
    cdef int64_t state_size = REDUCERS[reducer].state_size
    cdef int64_t size = item_size(REDUCERS[reducer].value_dtype)
    return Updates(
        count=block.span.count, places=block.places, place_size=block.place_size,
        readable=block.readable, limit=job.places.limit,
        first_owned=share.first_place * block.owning,
        owned=share.last_place - share.first_place if block.owning else job.places.limit,
        streaming=job.streaming, places_ahead=job.places_ahead, values_ahead=job.values_ahead,
        cells=share.cells[r] + (job.places.origin + piece.table_offset) * state_size,
        place_step=job.places.stride * state_size,
        values=block.stream.data + piece.stream_offset * item_size(block.stream.dtype),
        value_step=block.stream.stride * size, value_offsets=block.stream.offsets, weights=NULL,
        first=block.span.first, picks=block.span.picks, width=piece.width,
        cell_column_step=job.slices.table_step * state_size,
        value_column_step=job.slices.stream_step * size,
    )


cdef inline Items moved(Items items, int64_t elements) noexcept nogil:
    items.data += elements * item_size(items.dtype)
    return items


cdef inline const char* dense_items(
    Items items, int64_t count, int dtype, char* buffer
) noexcept nogil:
    if items.dtype == dtype and items.stride == 1 and items.offsets == NULL and dtype != BOOL:
        return items.data
    convert_items(items, count, dtype, buffer, 1)
    return buffer


cdef inline int begin_trial(const Job* job) noexcept nogil:
    return take_range_flags() if job.narrows else 0


cdef inline bint fails_trial(const Job* job, int flags) noexcept nogil:
    """Whether a conversion since `begin_trial` left the range. That is not reported by itself."""
    return job.narrows and left_range(flags, job.work.reductions[0].weighted)


cdef int64_t apply_block(
    const Job* job, const Share* share, const Slice* piece, const Block* block
) noexcept nogil:
    """Run every reduction on one slice of a block, and return how many updates were applied."""
    if job.sums_series and piece.width == ABREAST:
        return apply_series(job, share, piece, block)
    if job.narrows and weighs_halves(job.work):
        return apply_terms(job, share, piece, block, 0)
    if job.by_element:
        return apply_elements(job, share, piece, block)
    cdef const Scatter* work = job.work
    cdef Workspace* room = workspace()
    cdef char* converted = <char*> room.values
    cdef Items values = moved(block.stream, piece.stream_offset)
    cdef int64_t count = block.span.count, done = count, size
    cdef int dtype, converted_dtype = -1, flags, r
    cdef bint as_points = piece.width == 1
    cdef const Leaves* leaves
    cdef Updates b
    cdef RowSums sums
    for r in range(work.reduction_count):
        leaves = leaves_of(work.reductions[r].reducer)
        dtype = REDUCERS[work.reductions[r].reducer].value_dtype
        size = item_size(dtype)
        b = updates_for(job, share, piece, block, r)
        if work.reductions[r].weighted:
            flags = begin_trial(job)
            b.weights = dense_items(block.weights, count, dtype, <char*> room.weights)
            if fails_trial(job, flags):
                return apply_terms(job, share, piece, block, 0)
        if job.sums_rows and not as_points and (
            block.runs.ends != NULL or piece.width * size >= NARROWEST_SUMMED_BYTES
            or values.dtype != dtype and piece.width >= NARROWEST_CONVERTED
        ):
            b.value_step = values.stride * item_size(values.dtype)
            sums = RowSums(&b, fold_of(work.reductions[r].reducer), dtype, values.dtype, block.runs)
            return sum_rows(&sums)
        if work.negate or not usable_as(values.dtype, dtype) or (as_points and values.offsets):
            if not as_points:
                done = apply_converted_rows(job, share, piece, block, leaves, b, dtype)
                continue
            if converted_dtype != dtype:
                flags = begin_trial(job)
                convert_items(values, count, dtype, converted, 1)
                if fails_trial(job, flags):
                    return apply_terms(job, share, piece, block, 0)
                if work.negate:
                    negate_items(converted, count, dtype)
            converted_dtype = dtype
            b.values, b.value_step = converted, size
        if block.runs.ends != NULL:
            leaves.runs(&b, block.runs)
        else:
            done = leaves.points(&b) if as_points else leaves.rows(&b)
    return done


cdef void convert_rows(
    Items rows, int64_t first, int64_t count, int64_t total, int64_t width, int64_t step,
    int dtype, char* out,
) noexcept nogil:
    """Write `count` of `total` rows densely as `dtype`. Their columns are `step` apart."""
    cdef int64_t size = item_size(dtype), given_size = item_size(rows.dtype), row, k
    cdef int64_t wanted = min(width * given_size, PREFETCHED_ROW_BYTES) if step == 1 else 1
    if rows.offsets == NULL:
        rows = moved(rows, first * rows.stride)
    else:
        rows.offsets += first
    if rows.offsets == NULL and rows.stride == width * step:
        convert_items(Items(rows.data, rows.dtype, step, NULL), count * width, dtype, out, 1)
    elif width < min(count, 16):
        for k in range(width):
            convert_items(moved(rows, k * step), count, dtype, out + k * size, width)
    else:
        for k in range(count):
            if rows.offsets != NULL and first + k + ROWS_AHEAD < total:
                row = rows.offsets[k + ROWS_AHEAD]
                prefetch_row(rows.data, row, rows.stride * given_size, wanted)
            row = (rows.offsets[k] if rows.offsets else k) * rows.stride
            convert_items(
                Items(rows.data + row * given_size, rows.dtype, step, NULL), width, dtype,
                out + k * width * size, 1,
            )


cdef inline void keep_part(Updates* b, int64_t first, int64_t count) noexcept nogil:
    """Narrow the places and the numbers to `count` updates from `first`."""
    b.count = count
    b.places += first * b.place_size
    b.readable -= first
    b.first += first
    if b.picks != NULL:
        b.picks += first


cdef int64_t apply_converted_rows(
    const Job* job, const Share* share, const Slice* piece, const Block* block,
    const Leaves* leaves, Updates whole, int dtype,
) noexcept nogil:
    cdef Items values = moved(block.stream, piece.stream_offset)
    cdef char* converted = <char*> workspace().values
    cdef int flags
    cdef int64_t size = item_size(dtype), start = 0, done
    cdef Updates b
    whole.values = converted
    whole.value_offsets = NULL
    whole.value_step, whole.value_column_step = whole.width * size, size
    while start < whole.count:
        b = whole
        keep_part(&b, start, min(whole.count - start, BLOCK // b.width))
        if b.weights != NULL:
            b.weights += start * size
        flags = begin_trial(job)
        convert_rows(
            values, start, b.count, whole.count, b.width, job.slices.stream_step, dtype, converted
        )
        if fails_trial(job, flags):
            return apply_terms(job, share, piece, block, start)
        if job.work.negate:
            negate_items(converted, b.count * b.width, dtype)
        done = leaves.rows(&b)
        start += done
        if done < b.count:
            break
    return start


cdef int64_t apply_series(
    const Job* job, const Share* share, const Slice* piece, const Block* block
) noexcept nogil:
    cdef Updates b = updates_for(job, share, piece, block, 0)
    cdef Series series = Series(
        &b, moved(block.stream, piece.stream_offset), job.slices.stream_step,
        job.work.reductions[0].reducer == MeanF64Id, job.work.skip_nan,
    )
    return sum_series(&series)


cdef inline double either(bint kept, double value, double other) noexcept nogil:
    """`value if kept else other`, which compilers would make a branch. Subtracting 0 keeps -0.0."""
    return zero_unless(kept, value) - zero_unless(not kept, -other)


cdef void replace_unwanted(
    const double* values, int64_t count, Sieve sieve, double other, double* out
) noexcept nogil:
    cdef int64_t k
    for k in range(count):
        out[k] = either(
            sieve.wanted[k] & ((values[k] == values[k]) | (not sieve.skip_nan)), values[k], other
        )


cdef Replacer widest_replacement = widest(replace_unwanted)


cdef int64_t compare_sifted(int reducer, Updates b, Sieve sieve) noexcept nogil:
    """Extremes of dense rows without a branch: an unwanted value becomes one that cannot win."""
    cdef double* sifted = <double*> workspace().weights
    cdef double loser = INFINITY if reducer == MinF64Id else -INFINITY
    widest_replacement(<const double*> b.values, b.count * b.width, sieve, loser, sifted)
    b.values = <char*> sifted
    b.value_offsets = NULL
    b.value_step, b.value_column_step = b.width * sizeof(double), sizeof(double)
    return leaves_of(reducer).rows(&b)


cdef inline Items mask_of(
    const Access* access, const Slice* piece, const Block* block
) noexcept nogil:
    return items_of(
        access, access.where.data + piece.mask_offset, access.where.dtype, access.where.strides,
        block.span, workspace().index_offsets,
    )


cdef bint heads_fit(const Job* job, Items weights, int64_t total, int64_t width) noexcept nogil:
    """`sum_heads` converts each weight as it goes, when it is too late to choose another way."""
    cdef int64_t heads = (width - 1) // job.slices.weight_span + 1, step = job.slices.weight_step, k
    cdef const double* given = <const double*> weights.data
    cdef int flags = begin_trial(job)
    for k in range(total):
        try_narrowing(
            given + (k if weights.offsets == NULL else weights.offsets[k]) * weights.stride, heads,
            step,
        )
    return not fails_trial(job, flags)


cdef int64_t apply_elements(
    const Job* job, const Share* share, const Slice* piece, const Block* block
) noexcept nogil:
    """`apply_block` where each element is weighted or left out on its own."""
    cdef const Access* access = job.access
    cdef const Scatter* work = job.work
    cdef Workspace* room = workspace()
    cdef Items values = moved(block.stream, piece.stream_offset), weights, mask
    cdef bint has_mask = moves_within_updates(access, &access.where)
    cdef Sieve sieve = Sieve(&room.wanted[0], work.skip_nan, work.fresh_cells != 0)
    cdef int64_t total = block.span.count, width = piece.width, start = 0, count, done
    cdef int reducer, dtype, converted_dtype, flags, r
    cdef Updates b
    cdef HeadSums sums
    if access.weights.data != NULL:
        weights = moved(block.weights, piece.weight_offset * is_per_element(access))
    if job.sums_heads:
        if job.narrows and not heads_fit(job, weights, total, width):
            return apply_terms(job, share, piece, block, 0)
        b = updates_for(job, share, piece, block, 0)
        dtype = REDUCERS[work.reductions[0].reducer].value_dtype
        sums = HeadSums(&b, dtype, values, weights, job.slices.weight_step, job.slices.weight_span)
        return sum_heads(&sums)
    if has_mask:
        mask = mask_of(access, piece, block)
    else:
        memset(room.wanted, 1, min(total * width, BLOCK))
    while start < total:
        count = done = min(total - start, BLOCK // width)
        if has_mask:
            convert_rows(
                mask, start, count, total, width, job.slices.mask_step, UINT8, <char*> room.wanted
            )
        converted_dtype = -1
        for r in range(work.reduction_count):
            reducer = work.reductions[r].reducer
            dtype = REDUCERS[reducer].value_dtype
            b = updates_for(job, share, piece, block, r)
            keep_part(&b, start, count)
            b.values = <char*> room.values
            flags = begin_trial(job)
            if dtype != converted_dtype:
                convert_rows(
                    values, start, count, total, width, job.slices.stream_step, dtype,
                    <char*> room.values,
                )
                if work.negate:
                    negate_items(<char*> room.values, count * width, dtype)
                converted_dtype = dtype
            if work.reductions[r].weighted:
                b.weights = <char*> room.weights
                convert_rows(
                    weights, start, count, total, width, job.slices.weight_step, dtype,
                    <char*> room.weights,
                )
            if fails_trial(job, flags):
                return apply_terms(job, share, piece, block, start)
            if b.weights == NULL and sieve.own_cells and width > 1 and (
                reducer in (MinF64Id, MaxF64Id)
            ):
                done = compare_sifted(reducer, b, sieve)
            else:
                done = leaves_of(reducer).elements(&b, sieve)
        start += done
        if done < count:
            break
    return start


cdef void expand_runs(Runs runs, int64_t count, int64_t* places) noexcept nogil:
    cdef int64_t k
    for k in range(count):
        while runs.ends[runs.place] - runs.start <= k:
            runs.place += 1
        places[k] = runs.place


cdef Converted convert_twice(
    Items rows, int64_t first, int64_t count, int64_t width, int64_t step, int dtype, char* buffer
) noexcept nogil:
    cdef int wide = COMPLEX128 if dtype == COMPLEX64 else FLOAT64
    cdef char* narrow = buffer + TERMS * item_size(wide)
    convert_rows(rows, first, count, first + count, width, step, wide, buffer)
    convert_rows(rows, first, count, first + count, width, step, dtype, narrow)
    return Converted(narrow, buffer, width, 1)


cdef int64_t apply_terms(
    const Job* job, const Share* share, const Slice* piece, const Block* block, int64_t start
) noexcept nogil:
    """`apply_block` from update `start` on, where the reducer's dtype may not hold some element.

    Such an element is weighted before it is rounded, and overflows only if it is applied.
    """
    cdef Updates whole = updates_for(job, share, piece, block, 0), b
    cdef int64_t span = job.slices.weight_span, count, column, done
    if block.runs.ends != NULL:
        expand_runs(block.runs, whole.count, workspace().positions)
        whole.places, whole.place_size = <char*> workspace().positions, sizeof(int64_t)
    while start < whole.count:
        count = done = min(whole.count - start, max(TERMS // whole.width, 1))
        column = 0
        while done and column < whole.width:
            b = whole
            keep_part(&b, start, count)
            b.width = min(whole.width - column, TERMS)
            if column % span:  # a part starts with a weight's first column, or has only one weight
                b.width = min(b.width, span - column % span)
            b.cells += column * b.cell_column_step
            done = apply_some_terms(job, piece, block, b, start, column)
            column += b.width
        start += done
        if done < count:
            break
    return start


cdef int64_t apply_some_terms(
    const Job* job, const Slice* piece, const Block* block, Updates b, int64_t start, int64_t column
) noexcept nogil:
    """`b` has up to TERMS elements, and begins at this update and column of the block's slice."""
    cdef const Access* access = job.access
    cdef const Slices* slices = &job.slices
    cdef Workspace* room = workspace()
    cdef int reducer = job.work.reductions[0].reducer, dtype = REDUCERS[reducer].value_dtype
    cdef int64_t span = slices.weight_span, k
    cdef uint64_t place
    cdef Items items
    if moves_within_updates(access, &access.where):
        items = moved(mask_of(access, piece, block), column * slices.mask_step)
        convert_rows(
            items, start, b.count, start + b.count, b.width, slices.mask_step, UINT8,
            <char*> room.wanted,
        )
    else:
        memset(room.wanted, 1, b.count * b.width)
    for k in range(b.count):
        place = place_at(&b, k)
        if place >= b.limit or place - b.first_owned >= b.owned:
            memset(room.wanted + k * b.width, 0, b.width)
    cdef int flags = take_range_flags()
    items = moved(block.stream, piece.stream_offset + column * slices.stream_step)
    cdef Converted values = convert_twice(
        items, start, b.count, b.width, slices.stream_step, dtype, <char*> room.values
    )
    cdef Converted weights = Converted(NULL, NULL, 0, 1)
    if job.work.reductions[0].weighted:
        items = moved(
            block.weights,
            piece.weight_offset * is_per_element(access) + column // span * slices.weight_step,
        )
        weights = convert_twice(
            items, start, b.count, (b.width - 1) // span + 1, slices.weight_step, dtype,
            <char*> room.weights,
        )
        weights.span = span
    cdef bint overflowed = weigh_terms(reducer, values, weights, b.count)
    left_range(flags, False)
    if overflowed:
        raise_overflow()
    if job.work.negate:
        negate_items(values.narrow, b.count * b.width, dtype)
    b.values = values.narrow
    return leaves_of(reducer).elements(&b, Sieve(&room.wanted[0], False, False))


cdef bint weigh_terms(
    int reducer, Converted values, Converted weights, int64_t rows
) noexcept nogil:
    cdef int dtype = REDUCERS[reducer].value_dtype
    cdef double loser = NAN  # an overflow that changes no cell
    if strcmp(REDUCERS[reducer].op, "min") == 0:
        loser = INFINITY
    elif strcmp(REDUCERS[reducer].op, "max") == 0:
        loser = -INFINITY
    if dtype == FLOAT16:
        return make_terms(<Half*> NULL, values, weights, workspace().wanted, rows, loser)
    if dtype == FLOAT32:
        return make_terms(<float*> NULL, values, weights, workspace().wanted, rows, loser)
    if dtype == FLOAT64:
        return make_terms(<double*> NULL, values, weights, workspace().wanted, rows, loser)
    return make_terms(<Complex64*> NULL, values, weights, workspace().wanted, rows, loser)


cdef bint apply_blocks(const Job* job, const Share* share, Producer* producer) noexcept nogil:
    """False if some index was invalid; its update is left out."""
    cdef const Block* block
    cdef int64_t number
    cdef Slice piece
    for number in range(share.first_slice, share.last_slice):
        piece = slice_at(job.access, &job.slices, number)
        block = next_block(producer)
        while block != NULL:
            report_handled(producer, apply_block(job, share, &piece, block))
            block = next_block(producer)
    return not producer.failed


cdef bint apply_share(const Job* job, const Share* share) noexcept nogil:
    """`apply_blocks` in the order of the index."""
    cdef const Access* access = job.access
    cdef int reducer = job.work.reductions[0].reducer
    if (
        reducer in (SumF32Id, SumF64Id, SumU64Id) and is_plain(job.work) and has_short_rows(access)
        and usable_as(access.stream.dtype, REDUCERS[reducer].value_dtype) and not job.by_element
        and share.last_place - share.first_place == job.places.limit
        and share.first_slice < share.last_slice
    ):
        return add_short_rows(access, share.cells[0], share.first_update, share.last_update)
    cdef IndexProducer index
    # Others' updates could be invalid operations in a spare cell, and `ufunc.at` reports those.
    cdef bint filtering = not (
        share.large_part and job.slices.tile == 1 and not job.by_element
        and job.work.summation != SERIAL
        and access.weights.data == NULL and access.source.operand.data == NULL
    )
    set_up(
        &index.producer, access, share.first_update, share.last_update, share.first_place,
        share.last_place, job.large,
    )
    produce_from_index(&index, &job.places, job.work.reduction_count == 1, filtering)
    if (
        job.slices.tile == 1 and not (job.by_element or job.work.negate)
        and access.weights.data == NULL and access.source.operand.data == NULL
        and usable_as(access.stream.dtype, REDUCERS[reducer].value_dtype)
    ):
        index.longest = LONG_BLOCK
    return apply_blocks(job, share, &index.producer)
