"""A scatter that sorts its updates into buckets of cells, which threads then take one at a time.

Its total work does not grow with the threads, and in a table that no cache holds it costs less than
missing on every update. A round sorts as many chunks of updates as its scratch allows. Then each
bucket gets its segment of every chunk in turn, so each cell still gets its updates in their order.
"""

from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t

from ctensor._core.abi cimport Access, item_size
from ctensor._core.reducers cimport REDUCERS
from ctensor._core.threads cimport parallel_for
from ctensor._cpu.scatter cimport tuning
from ctensor._cpu.common.from_index cimport stream_items
from ctensor._cpu.common.load cimport Items, Span
from ctensor._cpu.common.producer cimport Block, Producer, find_weights, set_up
from ctensor._cpu.common.slices cimport Slice, is_per_element, slice_at
from ctensor._cpu.common.loop cimport BLOCK, CACHE_LINE, GROUP, load_lines, prefetch_at, prefetch_row
from ctensor._cpu.scatter.apply cimport Job, Share, apply_block
from ctensor._cpu.scatter.buckets cimport (
    CHUNK, MOST_BUCKETS, Layout, bucket_of, dealt_lines, ranges_for,
)
from ctensor._cpu.scatter.crowd cimport Annex, annex_bytes, merge_annex, open_annex
from ctensor._cpu.scatter.rounds cimport (
    Round, area_of, origins_of, places_in, reorder_task, sort_task, sorter_bytes,
)
from ctensor._cpu.scatter.survey cimport Course, place_bytes, sample_places, sizes_of
from ctensor._cpu.common.scratch cimport Workspace, workspace
from ctensor._cpu.common.views cimport vector

cdef enum:
    MOST_SORTERS = 128
    BUCKETS_PER_THREAD = 4
    CHUNKS_PER_THREAD = 4
    SEGMENT_AHEAD = 2048  # bytes


cdef inline bint is_one_value(const Access* access) noexcept nogil:
    cdef int d
    for d in range(access.update_ndim):
        if access.stream.strides[d]:
            return False
    return access.source.operand.data == NULL


cdef void decide_payload(Round* round) noexcept nogil:
    cdef const Access* access = round.job.access
    cdef int64_t row_bytes = round.job.slices.tile * item_size(access.stream.dtype)
    cdef int r
    round.numbered = row_bytes >= tuning.MOVED_ROW_BYTES or is_per_element(access)
    round.value_bytes = 0 if round.numbered or is_one_value(access) else row_bytes
    round.weight_bytes = 0
    if access.weights.data != NULL and not round.numbered:
        round.weight_bytes = item_size(access.weights.dtype)
    for r in range(round.job.work.reduction_count):
        round.numbered |= REDUCERS[round.job.work.reductions[r].reducer].keeps_position


cdef void size_round(Round* round, const Course* course, int64_t updates) noexcept nogil:
    """All but the arrays, for the largest round."""
    cdef const Job* job = &course.job
    cdef int threads = course.method.threads
    round.job, round.failed = job, False
    round.layout = NULL
    round.annex = NULL
    decide_payload(round)
    if sizes_of(job).laid_out and not (course.crowd.count or course.method.lanes):
        round.layout = <const Layout*> job.access.grouping.layout
    cdef int64_t slot_bytes = round.value_bytes + round.weight_bytes
    cdef int64_t room = tuning.PLANNED_ROUND_BYTES
    round.chunk = CHUNK
    if round.layout != NULL:
        round.buckets = round.layout.buckets
    else:
        round.buckets = ranges_for(job.places.limit, place_bytes(job), BUCKETS_PER_THREAD * threads)
        slot_bytes += sizeof(int32_t) + sizeof(uint16_t) * round.numbered
        room = tuning.ROUND_BYTES
        while round.chunk > tuning.SMALLEST_CHUNK and (
            round.chunk * slot_bytes > tuning.CHUNK_BYTES or 2 * threads * round.chunk > updates
        ):
            round.chunk //= 2
    round.task_chunks = CHUNK // round.chunk if course.crowd.count else 1
    cdef int64_t task = round.task_chunks * round.chunk, tasks = (updates - 1) // task + 1
    cdef int64_t lines = job.places.limit * min(place_bytes(job), CACHE_LINE) // CACHE_LINE
    cdef int64_t most = max(tuning.ENOUGH_PER_LINE * lines // task, CHUNKS_PER_THREAD * threads)
    most = max(1, min(most, room // (task * max(slot_bytes, 1))))
    if round.layout == NULL and round.value_bytes and tasks > CHUNKS_PER_THREAD * threads:
        # The scratch stays smaller than the values.
        most = min(most, (tasks - 1) // (2 if round.value_bytes > 4 else 3) + 1)
    tasks = (tasks - 1) // ((tasks - 1) // most + 1) + 1
    round.chunks = tasks * round.task_chunks
    round.sweeping = (
        tasks * task >= lines and place_bytes(job) << round.buckets.low <= tuning.NEAR_BYTES
        and (round.value_bytes or job.slices.tile == 1) and job.places.stride > 0
        and (not job.places.is_index or job.places.stride == job.slices.tile)
        and (job.slices.tile == 1 or job.slices.table_step == 1)
    )


cdef inline char* take(char* scratch, int64_t* used, int64_t size) noexcept nogil:
    cdef char* start = <char*> (<size_t> scratch + used[0])
    used[0] += (size + 2 * CACHE_LINE - 1) // CACHE_LINE * CACHE_LINE
    return start


cdef int64_t lay_out(Round* round, const Course* course, char* scratch) noexcept nogil:
    """Give the round its arrays, and return their size."""
    cdef int64_t used = 0, own_slots = round.chunk * (round.layout == NULL), stretches
    cdef int64_t sorters = min(course.method.threads, MOST_SORTERS) * (round.layout == NULL)
    cdef int64_t buckets = max(round.buckets.count, 2 * BUCKETS_PER_THREAD * course.method.threads)
    round.area_bytes = 0
    take(NULL, &round.area_bytes, round.chunk * round.value_bytes)
    round.weights_at = round.area_bytes
    take(NULL, &round.area_bytes, round.chunk * round.weight_bytes)
    round.places_at = round.area_bytes
    take(NULL, &round.area_bytes, own_slots * sizeof(int32_t))
    round.origins_at = round.area_bytes
    take(NULL, &round.area_bytes, own_slots * sizeof(uint16_t) * round.numbered)
    round.areas = take(scratch, &used, round.chunks * round.area_bytes)
    round.sorters = take(scratch, &used, sorters * sorter_bytes(round))
    if round.layout == NULL:
        round.starts = <uint16_t*> take(
            scratch, &used, 2 * round.chunks * (min(buckets, MOST_BUCKETS) + 1)
        )
    if course.crowd.count:
        round.annex = <Annex*> take(scratch, &used, sizeof(Annex))
        stretches = round.chunks // round.task_chunks
        scratch = take(scratch, &used, stretches * annex_bytes(round.job, &course.crowd))
        if round.share != NULL:
            open_annex(round.annex, round.job, &course.crowd, scratch)
    return used


cdef int64_t bucket_bytes(const Course* course, int64_t updates) noexcept nogil:
    """The scratch for shares that differ from this many updates by one at most."""
    cdef Round round
    cdef int64_t most = 0, count
    for count in range(updates, updates + 2):
        size_round(&round, course, count)
        round.share = NULL
        most = max(most, lay_out(&round, course, NULL))
    return most


cdef void even_out(Round* round, const Course* course) noexcept nogil:
    """Deal out cache lines instead if one range of places would keep its thread busy alone."""
    cdef const Job* job = round.job
    cdef int64_t count = sample_places(job, round.share.first_update, round.share.last_update)
    cdef const int64_t[::1] sample = vector(workspace().places, count)
    cdef int64_t threads = course.method.threads, crowded = 0, run = 0, longest = 0, k
    cdef uint32_t bucket = 0
    for k in range(count):
        while crowded < course.crowd.count and course.crowd.places[crowded] < sample[k]:
            crowded += 1
        if crowded == course.crowd.count or course.crowd.places[crowded] != sample[k]:
            run = run + 1 if bucket_of(round.buckets, sample[k]) == bucket else 1
            bucket, longest = bucket_of(round.buckets, sample[k]), max(longest, run)
    cdef int64_t size = REDUCERS[job.work.reductions[0].reducer].state_size
    if longest > count // threads + 8:
        round.buckets = dealt_lines(
            BUCKETS_PER_THREAD * threads, <size_t> round.share.cells[0] // size + job.places.origin
        )
        round.sweeping = False


cdef void sweep(const Round* round, int64_t first) noexcept nogil:
    cdef const Job* job = round.job
    cdef int64_t count = min(<int64_t> 1 << round.buckets.low, job.places.limit - first), size
    cdef int64_t offset = job.places.origin + round.piece.table_offset + first * job.places.stride
    cdef int r
    for r in range(job.work.reduction_count):
        size = REDUCERS[job.work.reductions[r].reducer].state_size
        load_lines(round.share.cells[r] + offset * size, count * job.places.stride * size)


cdef inline void request(
    const char* array, int64_t slot, int64_t count, int64_t size
) noexcept nogil:
    if count and size:
        prefetch_row(array, slot, size, min(count * size, SEGMENT_AHEAD) + 1)


cdef void apply_carried(const Round* round, int64_t bucket) noexcept nogil:
    """A block for each segment, whose values lie in the round's arrays."""
    cdef const Access* access = round.job.access
    cdef int64_t segments = round.buckets.count + 1, first_place = bucket << round.buckets.low
    cdef int64_t[::1] picks = vector(workspace().picks, BLOCK)
    cdef const uint16_t* starts = round.starts + bucket
    cdef const uint16_t[::1] origins
    cdef const char* area
    cdef int64_t chunk, first, slot, last, count, done, k
    cdef Job job = round.job[0]
    cdef bint direct = not job.by_element and job.slices.tile <= 4 and (
        access.stream.dtype == REDUCERS[job.work.reductions[0].reducer].value_dtype
    )
    cdef Slice piece = round.piece
    cdef Block block
    block.runs.ends = NULL
    block.owning, job.streaming = False, direct
    block.place_size = sizeof(int32_t) if round.layout == NULL else sizeof(uint16_t)
    block.stream = Items(access.stream.data, access.stream.dtype, 0, NULL)
    block.weights = Items(NULL, access.weights.dtype, 1, NULL)
    block.span = Span(0, 0, NULL)
    if round.numbered:
        block.span.picks = &picks[0]
    if round.value_bytes:
        block.stream.stride, job.slices.stream_step, piece.stream_offset = piece.width, 1, 0
    if round.layout != NULL:
        piece.table_offset += first_place * job.places.stride
    if round.sweeping:
        sweep(round, first_place)
    for chunk in range(round.chunks):
        if chunk + 2 < round.chunks:  # segments are too short for the hardware to follow
            slot, area = starts[2 * segments], area_of(round, chunk + 2)
            count = starts[2 * segments + 1] - slot
            job.values_ahead = 2 * round.area_bytes + (slot - starts[0]) * round.value_bytes
            job.places_ahead = places_in(round, chunk + 2) - places_in(round, chunk)
            job.places_ahead += (slot - starts[0]) * block.place_size
            # The loops request as much as they apply, if they read it as it is.
            done = min(count, (starts[1] - starts[0]) // GROUP * GROUP) * direct
            request(area, slot + done, count - done, round.value_bytes)
            request(places_in(round, chunk + 2), slot + done, count - done, block.place_size)
            request(area + round.weights_at, slot, count, round.weight_bytes)
            request(<char*> origins_of(round, chunk + 2), slot, count, 2 * round.numbered)
            prefetch_at(<const char*> starts, 8 * segments, 2)
        slot, last, area = starts[0], starts[1], area_of(round, chunk)
        origins, first = vector(origins_of(round, chunk), last), round.first + chunk * round.chunk
        while slot < last:
            block.span.count = min(last - slot, BLOCK)
            for k in range(block.span.count if round.numbered else 0):
                picks[k] = first + origins[slot + k]
            block.places = places_in(round, chunk) + slot * block.place_size
            block.readable = 0 if round.sweeping else block.span.count
            if round.value_bytes:
                block.stream.data = area + slot * round.value_bytes
            block.weights.data = area + round.weights_at + slot * round.weight_bytes
            slot += apply_block(&job, round.share, &piece, &block)
        starts += segments


cdef void apply_picked(const Round* round, int64_t count) noexcept nogil:
    cdef Workspace* room = workspace()
    cdef Job job = round.job[0]
    cdef Producer producer
    cdef Block* block = &producer.block
    set_up(&producer, job.access, 0, count, 0, job.places.limit, True)
    block.span, block.readable, job.streaming = Span(0, count, &room.picks[0]), count, False
    block.places, block.place_size = <char*> room.places, sizeof(int64_t)
    block.stream = stream_items(job.access, block.span, room.stream_offsets)
    find_weights(&producer, room.weight_offsets)
    apply_block(&job, round.share, &round.piece, block)


cdef void apply_fetched(const Round* round, int64_t bucket) noexcept nogil:
    """Whole blocks, whose values are found by their numbers."""
    cdef int64_t[::1] places = vector(workspace().places, BLOCK)
    cdef int64_t[::1] picks = vector(workspace().picks, BLOCK)
    cdef const char* given
    cdef int64_t count = 0, chunk, slot
    cdef const uint16_t* starts = round.starts + bucket
    for chunk in range(round.chunks):
        given = places_in(round, chunk)
        for slot in range(starts[0], starts[1]):
            if round.layout == NULL:
                places[count] = (<const int32_t*> given)[slot]
            else:
                places[count] = (bucket << round.buckets.low) + (<const uint16_t*> given)[slot]
            picks[count] = round.first + chunk * round.chunk + origins_of(round, chunk)[slot]
            count += 1
            if count == BLOCK:
                apply_picked(round, count)
                count = 0
        starts += round.buckets.count + 1
    if count:
        apply_picked(round, count)


cdef void bucket_task(void* context, int64_t bucket, int worker) noexcept nogil:
    cdef const Round* round = <Round*> context
    cdef int64_t stretches = (round.chunks - 1) // round.task_chunks + 1
    if bucket == round.buckets.count:
        merge_annex(round.annex, stretches, round.job, round.share, &round.piece)
    elif round.numbered and not round.value_bytes:
        apply_fetched(round, bucket)
    else:
        apply_carried(round, bucket)


cdef bint scatter_by_buckets(
    const Course* course, const Share* share, char* scratch
) noexcept nogil:
    """False if some index was invalid; the other updates are applied."""
    cdef Round round
    cdef int threads = course.method.threads
    size_round(&round, course, share.last_update - share.first_update)
    round.share = share
    lay_out(&round, course, scratch)
    if round.layout == NULL and threads > 1:
        even_out(&round, course)
    cdef int64_t slots = round.chunks * round.chunk, segments = round.buckets.count + 1
    cdef int64_t number, tasks
    for number in range(share.first_slice, share.last_slice):
        round.piece = slice_at(round.job.access, &round.job.slices, number)
        round.last = share.first_update
        while round.last < share.last_update:
            round.first, round.last = round.last, min(round.last + slots, share.last_update)
            round.chunks = (round.last - round.first - 1) // round.chunk + 1
            if round.layout == NULL:
                tasks = (round.chunks - 1) // round.task_chunks + 1
                parallel_for(sort_task, &round, tasks, min(threads, MOST_SORTERS))
            else:
                round.starts = round.layout.starts + round.first // CHUNK * segments
                parallel_for(reorder_task, &round, round.chunks, threads)
            parallel_for(bucket_task, &round, round.buckets.count + (round.annex != NULL), threads)
    return not round.failed
