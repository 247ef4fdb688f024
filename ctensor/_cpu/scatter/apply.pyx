"""One thread's scatter: for each block, find the places, fetch the values and run the leaves."""

from libc.stdint cimport int64_t, uint64_t

from ctensor._core.abi cimport FLOAT32, Access, Scatter, item_size, product
from ctensor._core.dtype cimport is_integer
from ctensor._core.reducers cimport REDUCERS, SumF32Id, SumF64Id
from ctensor._cpu.scatter.leaves cimport Leaves, Updates, leaves_of
from ctensor._cpu.blocks.load cimport Items, Span, convert_items, items_of, negate_items
from ctensor._cpu.loop cimport BLOCK, GROUP, STREAMING_ELEMENTS, Complex128
from ctensor._cpu.blocks.resolve cimport (
    ALL_KEPT, SOME_INVALID, Outcome, next_span, places_of, raw_places, resolve_index,
    resolve_places,
)
from ctensor._cpu.scatter.row_sums cimport RowSums, sum_rows
from ctensor._cpu.blocks.slices cimport Slice, slice_at, slices_of

cdef enum:
    CACHED_BYTES = 1 << 18
    WIDEST_SUMMED_BYTES = 1024  # wider rows stream better whole than a tile at a time
    # Narrower rows are faster in the reducer's own loop, unless they come in runs.
    NARROWEST_SUMMED_BYTES = 128
    NARROWEST_CONVERTED = 5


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


cdef Job job_of(const Access* access, const Scatter* work, int64_t widest_tile) noexcept nogil:
    cdef Job job
    cdef int r
    for r in range(work.reduction_count):
        if work.negate or not usable_as(
            access.stream.dtype, REDUCERS[work.reductions[r].reducer].value_dtype
        ):
            widest_tile = min(widest_tile, BLOCK)  # a row must fit in the conversion buffer
    job.access, job.work = access, work
    job.places = places_of(access)
    job.slices = slices_of(access, widest_tile)
    job.large = job.places.limit * (
        job.slices.tile if job.places.is_index else 1
    ) > CACHED_BYTES // state_bytes(work)
    job.streaming = product(access.shape, access.ndim) >= STREAMING_ELEMENTS
    cdef int reducer = work.reductions[0].reducer
    job.sums_rows = (
        job.slices.table_step == job.slices.stream_step == 1 and reducer in (SumF32Id, SumF64Id)
        and work.reduction_count == 1 and not (work.negate or work.skip_nan)
        and access.stream.dtype in (FLOAT32, REDUCERS[reducer].value_dtype)
        and job.slices.tile * REDUCERS[reducer].state_size <= WIDEST_SUMMED_BYTES
    )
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


cdef int64_t apply_block(
    const Job* job, const Share* share, const Slice* piece, const Block* block
) noexcept nogil:
    """Run every reduction on one slice of a block, and return how many updates were applied."""
    cdef const Access* access = job.access
    cdef const Scatter* work = job.work
    cdef Complex128 weights[BLOCK]
    cdef Complex128 converted[BLOCK]
    cdef int64_t buffer[BLOCK]
    cdef Items values = block.values
    cdef int64_t count = block.span.count, done = count, state_size, size
    cdef int dtype, converted_dtype = -1, r
    cdef bint as_points = piece.width == 1 and not work.skip_nan
    cdef const Leaves* leaves
    cdef Updates b
    cdef RowSums sums
    values.data += piece.stream_offset * item_size(values.dtype)
    for r in range(work.reduction_count):
        leaves = leaves_of(work.reductions[r].reducer)
        state_size = REDUCERS[work.reductions[r].reducer].state_size
        dtype = REDUCERS[work.reductions[r].reducer].value_dtype
        size = item_size(dtype)
        b = Updates(
            count=count, places=block.places, place_size=block.place_size, readable=block.readable,
            limit=job.places.limit, first_owned=share.first_place * block.owning,
            owned=share.last_place - share.first_place if block.owning else job.places.limit,
            streaming=job.streaming,
            cells=share.cells[r] + (job.places.origin + piece.table_offset) * state_size,
            place_step=job.places.stride * state_size,
            values=values.data, value_step=values.stride * size, value_offsets=values.offsets,
            weights=NULL, first=block.span.first, picks=block.span.picks, skip_nan=work.skip_nan,
            width=piece.width, cell_column_step=job.slices.table_step * state_size,
            value_column_step=job.slices.stream_step * size,
        )
        if work.reductions[r].weighted:
            b.weights = <char*> weights
            convert_items(
                items_of(
                    access, access.weights.data, access.weights.dtype, access.weights.strides,
                    block.span, buffer,
                ),
                count, dtype, <char*> weights, 1,
            )
        if job.sums_rows and not as_points and (
            block.run_ends != NULL or piece.width * size >= NARROWEST_SUMMED_BYTES
            or values.dtype != dtype and piece.width >= NARROWEST_CONVERTED
        ):
            b.value_step = values.stride * item_size(values.dtype)
            sums = RowSums(
                &b, dtype, values.dtype, block.run_ends, block.run_place, block.run_start
            )
            return sum_rows(&sums)
        if work.negate or not usable_as(values.dtype, dtype) or (as_points and values.offsets):
            if not as_points:
                done = apply_converted_rows(job, leaves, b, values, dtype, <char*> converted)
                continue
            if converted_dtype != dtype:
                convert_items(values, count, dtype, <char*> converted, 1)
                if work.negate:
                    negate_items(<char*> converted, count, dtype)
            converted_dtype = dtype
            b.values, b.value_step = <char*> converted, size
        if block.run_ends != NULL:
            leaves.runs(&b, block.run_ends, block.run_place, block.run_start)
        else:
            done = leaves.points(&b) if as_points else leaves.rows(&b)
    return done


cdef int64_t apply_converted_rows(
    const Job* job, const Leaves* leaves, Updates b, Items values, int dtype, char* converted
) noexcept nogil:
    cdef int64_t total = b.count, size = item_size(dtype), source_size = item_size(values.dtype)
    cdef int64_t step = job.slices.stream_step, start = 0, done, row, k
    cdef Items line
    b.values = converted
    b.value_offsets = NULL
    b.value_step, b.value_column_step = b.width * size, size
    while start < total:
        b.count = min(total - start, BLOCK // b.width)
        # Convert along whichever direction is longer.
        if b.width < b.count:
            for k in range(b.width):
                line = values
                line.data += k * step * source_size
                convert_items(line, b.count, dtype, converted + k * size, b.width)
        else:
            for k in range(b.count):
                row = (values.offsets[k] if values.offsets else k) * values.stride
                line = Items(values.data + row * source_size, values.dtype, step, NULL)
                convert_items(line, b.width, dtype, converted + k * b.value_step, 1)
        if job.work.negate:
            negate_items(converted, b.count * b.width, dtype)
        done = leaves.rows(&b)
        start += done
        if done < b.count:
            break
        b.places += done * b.place_size
        b.readable -= done
        b.first += done
        if b.picks != NULL:
            b.picks += done
        if b.weights != NULL:
            b.weights += done * size
        if values.offsets != NULL:
            values.offsets += done
        else:
            values.data += done * values.stride * source_size
    return start


cdef Items values_of(const Access* access, Span span, int64_t* buffer) noexcept nogil:
    cdef int64_t k
    if access.source.operand.data == NULL:
        return items_of(
            access, access.stream.data, access.stream.dtype, access.stream.strides, span, buffer
        )
    # The source was checked, but another thread may have changed it since.
    if resolve_index(access, &access.source, span, buffer) != ALL_KEPT:
        for k in range(span.count):
            buffer[k] = max(buffer[k], 0)
    return source_items(access, buffer)


cdef Span keep_owned(Span span, int64_t* places, const Share* share, int64_t* picks) noexcept nogil:
    """Drop the updates outside the share's places, skipped ones among them, without a branch."""
    cdef uint64_t first = share.first_place, extent = share.last_place - share.first_place
    cdef int64_t group[GROUP]
    cdef int64_t numbers[GROUP]
    cdef int64_t kept = 0, k = 0, j
    while k + GROUP <= span.count:
        for j in range(GROUP):
            group[j] = places[k + j]
            numbers[j] = span.first + k + j if span.picks == NULL else span.picks[k + j]
        for j in range(GROUP):
            places[kept], picks[kept] = group[j], numbers[j]
            kept += <uint64_t> group[j] - first < extent
        k += GROUP
    for j in range(k, span.count):
        places[kept] = places[j]
        picks[kept] = span.first + j if span.picks == NULL else span.picks[j]
        kept += <uint64_t> places[kept] - first < extent
    return Span(0, kept, picks)


cdef bint apply_share(const Job* job, const Share* share) noexcept nogil:
    """False if some index was invalid; its update is left out."""
    cdef const Access* access = job.access
    cdef int64_t places[BLOCK]
    cdef int64_t picks[BLOCK]
    cdef int64_t offsets[BLOCK]
    cdef bint owns_all = share.first_place == 0 and share.last_place == job.places.limit
    cdef bint filtering = not owns_all and not (
        share.large_part and job.slices.tile == 1 and not job.work.skip_nan
        and access.weights.data == NULL and access.source.operand.data == NULL
    )
    cdef int raw_size = item_size(access.indices[0].operand.dtype)
    cdef const char* raw = NULL
    cdef int64_t resolved = -1  # the block that `block` holds: one block serves every slice
    cdef int64_t number, first, done
    cdef bint valid = True, direct
    cdef Outcome outcome
    cdef Slice piece
    cdef Span span
    cdef Block block
    if not filtering and job.work.reduction_count == 1:
        raw = raw_places(access, &job.places)
    block.run_ends = NULL
    block.owning = not owns_all and not filtering
    for number in range(share.first_slice, share.last_slice):
        piece = slice_at(access, &job.slices, number)
        first = share.first_update
        direct = raw != NULL
        while first < share.last_update:
            span = next_span(access, first, share.last_update)
            if direct:
                resolved = -1
                block.span, block.places, block.place_size = span, raw + first * raw_size, raw_size
                block.readable = (share.last_update - first) * job.large
                block.values = values_of(access, span, offsets)
            elif resolved != first:
                resolved = first
                outcome = resolve_places(access, &job.places, span, places)
                valid &= outcome != SOME_INVALID
                block.span, block.places, block.place_size = span, <char*> places, 8
                if outcome != ALL_KEPT or filtering:
                    block.span = keep_owned(span, places, share, picks)
                block.readable = block.span.count * job.large
                block.values = values_of(access, block.span, offsets)
            done = apply_block(job, share, &piece, &block)
            first += done if direct else span.count
            # After a value that needs its mode applied, one block takes the slower way.
            direct = raw != NULL and (done == span.count or not direct)
    return valid
