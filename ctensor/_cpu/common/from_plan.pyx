"""Produces blocks in a Plan's order: bin by bin, each with all of its updates."""

from libc.stdint cimport int64_t

from ctensor._core.abi cimport INT64, Access, Grouping, Operand, item_size
from ctensor._cpu.common.from_index cimport keep_wanted, stream_items
from ctensor._cpu.common.load cimport Items, Span, convert_items
from ctensor._cpu.common.producer cimport Block, Producer, find_weights, source_items
from ctensor._cpu.common.resolve cimport ALL_KEPT, masked
from ctensor._cpu.common.loop cimport BLOCK
from ctensor._cpu.common.scratch cimport Workspace, workspace
from ctensor._cpu.common.views cimport vector


cdef void produce_from_plan(PlanProducer* self, bint as_runs, bint numbered) noexcept nogil:
    """Call it after `set_up`, with the wanted bins' stretch of the sorted updates."""
    cdef Producer* producer = &self.producer
    producer.produce = produce
    producer.block.runs.ends = producer.access.grouping.offsets + 1 if as_runs else NULL
    self.numbered = numbered


cdef void produce(Producer* producer) noexcept nogil:
    cdef PlanProducer* self = <PlanProducer*> producer
    cdef const Access* access = producer.access
    cdef const Grouping* plan = &access.grouping
    cdef const Operand* labels = &access.indices[0].operand
    cdef const int64_t[::1] ends = vector(plan.offsets + 1, access.indices[0].size)
    cdef Workspace* room = workspace()
    cdef Block* block = &producer.block
    cdef Span stretch = Span(producer.next, min(producer.last - producer.next, BLOCK), NULL)
    cdef int64_t[::1] places = vector(room.places, stretch.count)
    cdef int64_t[::1] rows = vector(room.stream_offsets, stretch.count)
    producer.next += stretch.count
    block.span, block.places, block.place_size = stretch, <char*> room.places, sizeof(int64_t)
    if plan.order != NULL and self.numbered:
        block.span.picks = &room.picks[0]
        read_integers(plan.order, plan.order_dtype, stretch, room.picks)
    if stretch.first == producer.first:
        self.place = producer.first_place
    if block.runs.ends != NULL or plan.order != NULL:
        while ends[self.place] <= stretch.first:
            self.place += 1
    if block.runs.ends != NULL:
        block.runs.place, block.runs.start = self.place, stretch.first
    elif plan.order != NULL:
        expand_places(ends, self.place, stretch, places)
    else:
        read_integers(labels.data, labels.dtype, stretch, room.places)
    if plan.source != NULL:
        read_source(access, stretch, rows)
    if access.where.data != NULL:
        masked(access, block.span, places, ALL_KEPT)
        if plan.source != NULL:
            keep_rows(places, rows)
        block.span = keep_wanted(producer, block.span, places, vector(room.picks, stretch.count))
    if plan.source != NULL:
        block.stream = source_items(access, room.stream_offsets)
    else:
        block.stream = stream_items(access, block.span, room.stream_offsets)
    find_weights(producer, room.weight_offsets)
    block.readable = block.span.count * producer.prefetching


cdef void read_integers(const char* data, int dtype, Span span, int64_t* out) noexcept nogil:
    cdef Items items = Items(data + span.first * item_size(dtype), dtype, 1, NULL)
    convert_items(items, span.count, INT64, <char*> out, 1)


cdef inline void expand_places(
    const int64_t[::1] ends, int64_t place, Span span, int64_t[::1] out
) noexcept nogil:
    """Write the bin of each sorted update, given that of the first."""
    cdef int64_t k
    for k in range(span.count):
        out[k] = 0
    out[0] = place
    while ends[place] < span.first + span.count:
        out[ends[place] - span.first] = place + 1
        place += 1
    place = 0
    for k in range(span.count):
        place = max(place, out[k])
        out[k] = place


cdef inline void read_source(const Access* access, Span stretch, int64_t[::1] rows) noexcept nogil:
    """The sorted source is private, and valid wherever `where` keeps an update."""
    cdef int64_t size = access.source.size, k
    read_integers(access.grouping.source, access.source.operand.dtype, stretch, &rows[0])
    for k in range(stretch.count):
        rows[k] += size & (rows[k] >> 63)


cdef inline void keep_rows(const int64_t[::1] places, int64_t[::1] rows) noexcept nogil:
    """Drop the source rows of the skipped updates."""
    cdef int64_t kept = 0, k
    for k in range(places.shape[0]):
        rows[kept] = rows[k]
        kept += places[k] >= 0
