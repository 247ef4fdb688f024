"""Produces blocks in the order of the index."""

from libc.stdint cimport int64_t, uint64_t

from ctensor._core.abi cimport Access, item_size
from ctensor._cpu.common.load cimport Items, Span, items_of
from ctensor._cpu.common.producer cimport Block, Producer, find_weights, source_items
from ctensor._cpu.common.resolve cimport (
    ALL_KEPT, SOME_INVALID, Outcome, Places, next_span, raw_places, resolve_index, resolve_places,
)
from ctensor._cpu.common.loop cimport BLOCK, GROUP
from ctensor._cpu.common.scratch cimport Workspace, workspace
from ctensor._cpu.common.views cimport vector


cdef void produce_from_index(
    IndexProducer* self, const Places* places, bint in_place, bint filtering
) noexcept nogil:
    """Call it after `set_up`. Without `filtering`, unwanted places are left to the kernel."""
    cdef Producer* producer = &self.producer
    cdef bint wants_all = producer.first_place == 0 and producer.last_place == places.limit
    producer.produce, self.longest = produce, BLOCK
    self.places, self.held, self.filtering = places, -1, filtering and not wants_all
    self.raw = raw_places(producer.access, places) if in_place and not self.filtering else NULL
    producer.block.owning = not (wants_all or filtering)


cdef void produce(Producer* producer) noexcept nogil:
    cdef IndexProducer* self = <IndexProducer*> producer
    cdef const Access* access = producer.access
    cdef Block* block = &producer.block
    cdef Span span = next_span(access, producer.next, producer.last)
    # After a value that needs its mode applied, one block takes the slower way.
    cdef bint in_place = self.raw != NULL and not producer.stalled
    if in_place:
        span.count = min(producer.last - span.first, self.longest)
    producer.next += span.count
    if self.held == span.first and not in_place:
        return
    cdef Workspace* room = workspace()
    cdef int64_t[::1] places = vector(room.places, span.count)
    cdef Outcome outcome
    block.span = span
    if in_place:
        self.held = -1
        block.place_size = item_size(access.indices[0].operand.dtype)
        block.places = self.raw + span.first * block.place_size
        block.readable = (producer.last - span.first) * producer.prefetching
    else:
        self.held = span.first
        outcome = resolve_places(access, self.places, span, places)
        producer.failed |= outcome == SOME_INVALID
        if outcome != ALL_KEPT or self.filtering:
            block.span = keep_wanted(producer, span, places, vector(room.picks, span.count))
        block.places, block.place_size = <char*> room.places, sizeof(int64_t)
        block.readable = block.span.count * producer.prefetching
    block.stream = stream_items(access, block.span, room.stream_offsets)
    find_weights(producer, room.weight_offsets)


cdef Items stream_items(const Access* access, Span span, int64_t* buffer) noexcept nogil:
    if access.source.operand.data == NULL:
        return items_of(
            access, access.stream.data, access.stream.dtype, access.stream.strides, span, buffer
        )
    cdef int64_t[::1] rows = vector(buffer, span.count)
    cdef int64_t k
    # The source was checked, but another thread may have changed it since.
    if resolve_index(access, &access.source, span, rows) != ALL_KEPT:
        for k in range(span.count):
            rows[k] = max(rows[k], 0)
    return source_items(access, buffer)


cdef Span keep_wanted(
    const Producer* producer, Span span, int64_t[::1] places, int64_t[::1] picks
) noexcept nogil:
    """Drop the updates outside the producer's places, skipped ones among them, without a branch."""
    cdef uint64_t first = producer.first_place, extent = producer.last_place - first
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
    return Span(0, kept, &picks[0])
