"""One thread's scatter: for each block of a producer, convert the values and run the leaves."""

from libc.stdint cimport int64_t

from ctensor._core.abi cimport FLOAT32, Access, Scatter, item_size, product
from ctensor._core.dtype cimport is_integer
from ctensor._core.reducers cimport REDUCERS, SumF32Id, SumF64Id
from ctensor._cpu.blocks.from_index cimport IndexProducer, produce_from_index
from ctensor._cpu.blocks.load cimport Items, convert_items, negate_items
from ctensor._cpu.blocks.producer cimport Block, Producer, next_block, report_handled, set_up
from ctensor._cpu.blocks.resolve cimport places_of
from ctensor._cpu.blocks.slices cimport Slice, slice_at, slices_of
from ctensor._cpu.loop cimport BLOCK, STREAMING_ELEMENTS
from ctensor._cpu.scatter.leaves cimport Leaves, Updates, leaves_of
from ctensor._cpu.scatter.row_sums cimport RowSums, sum_rows
from ctensor._cpu.scratch cimport Workspace, workspace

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
    cdef const Scatter* work = job.work
    cdef Workspace* room = workspace()
    cdef char* converted = <char*> room.values
    cdef Items values = block.stream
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
            b.weights = <char*> room.weights
            convert_items(block.weights, count, dtype, <char*> room.weights, 1)
        if job.sums_rows and not as_points and (
            block.runs.ends != NULL or piece.width * size >= NARROWEST_SUMMED_BYTES
            or values.dtype != dtype and piece.width >= NARROWEST_CONVERTED
        ):
            b.value_step = values.stride * item_size(values.dtype)
            sums = RowSums(&b, dtype, values.dtype, block.runs)
            return sum_rows(&sums)
        if work.negate or not usable_as(values.dtype, dtype) or (as_points and values.offsets):
            if not as_points:
                done = apply_converted_rows(job, leaves, b, values, dtype, converted)
                continue
            if converted_dtype != dtype:
                convert_items(values, count, dtype, converted, 1)
                if work.negate:
                    negate_items(converted, count, dtype)
            converted_dtype = dtype
            b.values, b.value_step = converted, size
        if block.runs.ends != NULL:
            leaves.runs(&b, block.runs)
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
    cdef IndexProducer index
    cdef bint filtering = not (
        share.large_part and job.slices.tile == 1 and not job.work.skip_nan
        and access.weights.data == NULL and access.source.operand.data == NULL
    )
    set_up(
        &index.producer, access, share.first_update, share.last_update, share.first_place,
        share.last_place, job.large,
    )
    produce_from_index(&index, &job.places, job.work.reduction_count == 1, filtering)
    return apply_blocks(job, share, &index.producer)
