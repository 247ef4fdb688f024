"""The first half of a binned round: copies each chunk's updates into the order of their buckets."""

from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t

from ctensor._core.abi cimport Access, Operand, item_size
from ctensor._cpu.common.from_index cimport stream_items
from ctensor._cpu.common.load cimport Items, Span
from ctensor._cpu.common.producer cimport Producer, find_weights, set_up
from ctensor._cpu.common.resolve cimport (
    ALL_KEPT, SOME_INVALID, Outcome, next_span, raw_places, resolve_places,
)
from ctensor._cpu.common.loop cimport (
    BLOCK, CACHE_LINE, GROUP, STREAM_AHEAD, prefetch_at, prefetch_far, prefetch_once,
)
from ctensor._cpu.scatter.buckets cimport CHUNK, MOST_BUCKETS, name_buckets, open_segments
from ctensor._cpu.scatter.crowd cimport clear_stretch, divert, find_crowded
from ctensor._cpu.common.scratch cimport workspace
from ctensor._cpu.common.items cimport Bytes1, Bytes2, Bytes4, Bytes8, Bytes16, Item
from ctensor._cpu.common.views cimport vector


cdef extern from "ctensor/host/streaming.h" namespace "ct" nogil:
    void stream_out(void* target, const void* bytes)
    void finish_streaming()


cdef inline void spread_items(
    Item* target, Items given, int64_t width, int64_t step, const uint16_t[::1] slots
) noexcept nogil:
    cdef const Item* data = <const Item*> given.data
    cdef int64_t count = slots.shape[0], row_bytes = width * sizeof(Item), k = 0, j, column
    cdef int64_t group[GROUP]
    cdef const Item* row
    while given.offsets == NULL and k + GROUP <= count:
        for j in range((GROUP * row_bytes - 1) // CACHE_LINE + 1):
            prefetch_once(<const char*> (data + k * given.stride), STREAM_AHEAD + j * CACHE_LINE)
        for j in range(GROUP):
            group[j] = slots[k + j]
        for j in range(GROUP):
            for column in range(width):
                target[group[j] * width + column] = data[(k + j) * given.stride + column * step]
        k += GROUP
    for j in range(k, count):
        row = data + (j if given.offsets == NULL else given.offsets[j]) * given.stride
        for column in range(width):
            target[slots[j] * width + column] = row[column * step]


cdef inline void spread_as(
    Item* target, Items given, int64_t width, int64_t step, const uint16_t[::1] slots
) noexcept nogil:
    if width == 1:  # the same call, compiled for the usual widths
        spread_items(target, given, 1, 0, slots)
    elif width == 3:
        spread_items(target, given, 3, step, slots)
    else:
        spread_items(target, given, width, step, slots)


cdef void spread(
    char* target, Items given, int64_t width, int64_t step, const uint16_t[::1] slots
) noexcept nogil:
    """Copy rows to their slots."""
    cdef int64_t size = item_size(given.dtype)
    if size == 1:
        spread_as(<Bytes1*> target, given, width, step, slots)
    elif size == 2:
        spread_as(<Bytes2*> target, given, width, step, slots)
    elif size == 4:
        spread_as(<Bytes4*> target, given, width, step, slots)
    elif size == 8:
        spread_as(<Bytes8*> target, given, width, step, slots)
    else:
        spread_as(<Bytes16*> target, given, width, step, slots)


cdef inline void find_operands(Producer* producer, const Access* access, Span span) noexcept nogil:
    set_up(producer, access, 0, 0, 0, 0, False)
    producer.block.span = span
    producer.block.stream = stream_items(access, span, workspace().stream_offsets)
    find_weights(producer, workspace().weight_offsets)


cdef int64_t drop_skipped(int64_t[::1] places, int64_t first, uint16_t[::1] origins) noexcept nogil:
    cdef int64_t group[GROUP]
    cdef int64_t kept = 0, k = 0, j
    while k < places.shape[0]:
        for j in range(GROUP):
            group[j] = places[k + j] if k + j < places.shape[0] else -1
        for j in range(GROUP):
            places[kept], origins[kept] = group[j], first + k + j
            kept += group[j] >= 0
        k += GROUP
    return kept


cdef void tally(
    const uint16_t[::1] names, uint32_t[::1] counts, const char* index, int64_t index_bytes
) noexcept nogil:
    """Count the buckets. Meanwhile, request the index's next block."""
    cdef uint32_t group[GROUP]
    cdef int64_t k = 0, j
    while k + GROUP <= names.shape[0]:
        prefetch_at(index, k, index_bytes)
        for j in range(GROUP):
            group[j] = names[k + j]
        for j in range(GROUP):
            counts[group[j]] += 1
        k += GROUP
    for j in range(k, names.shape[0]):
        counts[names[j]] += 1


cdef int64_t label_chunk(
    Round* round, int64_t task, int64_t start, int64_t last, Sorter* sorter
) noexcept nogil:
    """Note and count the buckets of the updates that are to be sorted, and return how many are.

    Their origins are noted only if some update is left out.
    """
    cdef const Job* job = round.job
    cdef int64_t[::1] places = vector(workspace().places, BLOCK)
    cdef uint32_t[::1] counts = vector(sorter.cursors, round.buckets.count + 1)
    cdef const char* index = raw_places(job.access, &job.places)
    cdef int64_t index_bytes = item_size(job.access.indices[0].operand.dtype) * (index != NULL)
    cdef int64_t first = start, kept = 0, count, k
    cdef bint whole = True
    cdef Producer producer
    cdef Outcome outcome
    cdef Span span, crowded
    if index == NULL:
        index = <char*> sorter
    for k in range(counts.shape[0]):
        counts[k] = 0
    while first < last:
        span = next_span(job.access, first, last)
        count, outcome = span.count, resolve_places(job.access, &job.places, span, places)
        if outcome == SOME_INVALID:
            round.failed = True
        if round.annex != NULL:
            crowded = find_crowded(round.annex, span, places, outcome == ALL_KEPT)
            find_operands(&producer, job.access, crowded)
            divert(round.annex, task, round.piece, &producer.block)
        if whole and (outcome != ALL_KEPT or round.annex != NULL):
            whole = False
            for k in range(kept):
                sorter.origins[k] = k
        if not whole:
            count = drop_skipped(
                vector(&places[0], count), first - start, vector(sorter.origins + kept, count + 1)
            )
        first += span.count
        name_buckets(&round.buckets, &places[0], count, sorter.labels + kept, sorter.names + kept)
        tally(vector(sorter.names + kept, count), counts, index + first * index_bytes, index_bytes)
        kept += count
    return kept


cdef inline void assign_slots(
    Item* target, Item* values, Sorter* sorter, int64_t done, int32_t[::1] places,
    uint16_t[::1] slots,
) noexcept nogil:
    """Move each update's place to its slot, and with it a dense value, unless `target` is NULL."""
    cdef const uint16_t[::1] names = vector(sorter.names + done, slots.shape[0])
    cdef const int32_t[::1] labels = vector(sorter.labels + done, slots.shape[0])
    cdef uint32_t[::1] cursors = vector(sorter.cursors, MOST_BUCKETS)
    cdef uint32_t group[GROUP]
    cdef uint32_t slot
    cdef int64_t k = 0, j
    while k + GROUP <= slots.shape[0]:
        if target != NULL:
            prefetch_once(<const char*> (values + k), STREAM_AHEAD)
        for j in range(GROUP):
            group[j] = names[k + j]
        for j in range(GROUP):
            slot = cursors[group[j]]
            cursors[group[j]], group[j] = slot + 1, slot
        for j in range(GROUP):
            slots[k + j], places[group[j]] = group[j], labels[k + j]
            if target != NULL:
                target[group[j]] = values[k + j]
        k += GROUP
    for j in range(k, slots.shape[0]):
        slot = cursors[names[j]]
        cursors[names[j]], slots[j], places[slot] = slot + 1, slot, labels[j]
        if target != NULL:
            target[slot] = values[j]


cdef void sort_block(const Round* round, int64_t done, Span span, Sorter* sorter) noexcept nogil:
    """Move `span`, which follows `done` updates of its chunk, with all that it carries."""
    cdef char* area = <char*> (sorter + 1)
    cdef int32_t[::1] places = vector(<int32_t*> (area + round.places_at), round.chunk)
    cdef uint16_t[::1] origins = vector(<uint16_t*> (area + round.origins_at), round.chunk)
    cdef uint16_t[::1] slots = vector(sorter.slots, span.count)
    cdef Producer producer
    cdef Items* values = &producer.block.stream
    cdef int64_t fused = 0, k
    find_operands(&producer, round.job.access, span)
    values.data += round.piece.stream_offset * item_size(values.dtype)
    if round.job.slices.tile == values.stride == 1 and values.offsets == NULL:
        fused = round.value_bytes
    if fused == 8:
        assign_slots(<Bytes8*> area, <Bytes8*> values.data, sorter, done, places, slots)
    elif fused == 4:
        assign_slots(<Bytes4*> area, <Bytes4*> values.data, sorter, done, places, slots)
    else:
        assign_slots(<Bytes1*> NULL, <Bytes1*> NULL, sorter, done, places, slots)
    if round.value_bytes and fused != 8 and fused != 4:
        spread(area, values[0], round.piece.width, round.job.slices.stream_step, slots)
    if round.weight_bytes:
        spread(area + round.weights_at, producer.block.weights, 1, 0, slots)
    for k in range(span.count if round.numbered else 0):
        origins[slots[k]] = done + k if span.picks == NULL else sorter.origins[done + k]


cdef void publish(
    const Round* round, int64_t chunk, const Sorter* sorter, int64_t start, int64_t size
) noexcept nogil:
    """Copy part of the sorter's own area. Fetching lines that other cores have read costs more."""
    cdef char* target = area_of(round, chunk) + start
    cdef const char* source = <const char*> (sorter + 1) + start
    cdef int64_t k
    for k in range((size + CACHE_LINE - 1) // CACHE_LINE * (CACHE_LINE // 16)):
        stream_out(target + 16 * k, source + 16 * k)


cdef void sort_chunk(Round* round, int64_t task, int64_t chunk, Sorter* sorter) noexcept nogil:
    cdef int64_t start = round.first + chunk * round.chunk, segments = round.buckets.count + 1
    cdef int64_t last = min(start + round.chunk, round.last), done = 0, k
    cdef int64_t kept = label_chunk(round, task, start, last, sorter)
    cdef int64_t[::1] picks = vector(workspace().picks, BLOCK)
    cdef Span span
    open_segments(
        vector(sorter.cursors, segments), vector(round.starts + chunk * segments, segments)
    )
    while done < kept:
        if kept == last - start:
            span = next_span(round.job.access, start + done, last)
        else:
            span = Span(0, min(kept - done, BLOCK), &picks[0])
            for k in range(span.count):
                picks[k] = start + sorter.origins[done + k]
        sort_block(round, done, span, sorter)
        done += span.count
    publish(round, chunk, sorter, 0, kept * round.value_bytes)
    publish(round, chunk, sorter, round.weights_at, kept * round.weight_bytes)
    publish(round, chunk, sorter, round.places_at, kept * sizeof(int32_t))
    publish(round, chunk, sorter, round.origins_at, kept * sizeof(uint16_t) * round.numbered)
    finish_streaming()


cdef void sort_task(void* context, int64_t task, int worker) noexcept nogil:
    """With a crowd, a task is one stretch."""
    cdef Round* round = <Round*> context
    cdef int64_t chunk
    if round.annex != NULL:
        clear_stretch(round.annex, task)
    for chunk in range(task * round.task_chunks, min((task + 1) * round.task_chunks, round.chunks)):
        sort_chunk(round, task, chunk, <Sorter*> (round.sorters + worker * sorter_bytes(round)))


cdef inline void collect_items(
    Item* target, Item* data, int64_t stride, int64_t width, int64_t step,
    const uint16_t[::1] origins,
) noexcept nogil:
    cdef Item group[GROUP]
    cdef int64_t k = 0, j, column
    while width == stride == 1 and sizeof(Item) >= 4 and k + GROUP <= origins.shape[0]:
        prefetch_far(<const char*> data, CHUNK + k, sizeof(Item))
        for j in range(GROUP):
            group[j] = data[origins[k + j]]
        for j in range(GROUP * <int> sizeof(Item) // 16):
            stream_out(<char*> (target + k) + 16 * j, <char*> &group[0] + 16 * j)
        k += GROUP
    finish_streaming()
    for j in range(k, origins.shape[0]):
        prefetch_far(<const char*> data, CHUNK + j, stride * sizeof(Item))
        for column in range(width):
            target[j * width + column] = data[origins[j] * stride + column * step]


cdef void collect(
    char* target, const Operand* given, int64_t offset, int64_t width, int64_t step,
    const uint16_t[::1] origins,
) noexcept nogil:
    """Fill each slot with the row that its origin names, counting from `offset` elements in."""
    cdef int64_t size = item_size(given.dtype), stride = given.strides[0]
    cdef char* data = given.data + offset * size
    if size == 1:
        collect_items(<Bytes1*> target, <Bytes1*> data, stride, width, step, origins)
    elif size == 2:
        collect_items(<Bytes2*> target, <Bytes2*> data, stride, width, step, origins)
    elif size == 4:
        collect_items(<Bytes4*> target, <Bytes4*> data, stride, width, step, origins)
    elif size == 8:
        collect_items(<Bytes8*> target, <Bytes8*> data, stride, width, step, origins)
    else:
        collect_items(<Bytes16*> target, <Bytes16*> data, stride, width, step, origins)


cdef void reorder_task(void* context, int64_t chunk, int worker) noexcept nogil:
    """`sort_task` where a Plan knows the order."""
    cdef const Round* round = <Round*> context
    cdef const Access* access = round.job.access
    cdef int64_t first = round.first + chunk * CHUNK
    cdef int64_t kept = round.starts[chunk * (round.buckets.count + 1) + round.buckets.count]
    cdef const uint16_t[::1] origins = vector(origins_of(round, chunk), kept)
    if round.value_bytes:
        collect(
            area_of(round, chunk), &access.stream,
            round.piece.stream_offset + first * access.stream.strides[0], round.piece.width,
            round.job.slices.stream_step, origins,
        )
    if round.weight_bytes:
        collect(
            area_of(round, chunk) + round.weights_at, &access.weights,
            first * access.weights.strides[0], 1, 0, origins,
        )
