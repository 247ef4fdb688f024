"""A scatter whose consecutive updates lie close together, as sorted labels and meshes do.

A first pass records the range of places in each neighbourhood of updates. Each task then owns a
range of places, and reads only the neighbourhoods that reach into it.
"""

from libc.stdint cimport INT64_MAX, int64_t
from libcpp.algorithm cimport upper_bound

from ctensor._core.threads cimport parallel_for, part_start
from ctensor._cpu.common.load cimport Span
from ctensor._cpu.common.resolve cimport SOME_INVALID, next_span, resolve_places
from ctensor._cpu.common.loop cimport BLOCK
from ctensor._cpu.scatter.apply cimport Job, Share, apply_share
from ctensor._cpu.scatter.survey cimport cut_evenly
from ctensor._cpu.common.scratch cimport workspace
from ctensor._cpu.scatter.tuning cimport NEIGHBOURHOOD
from ctensor._cpu.common.views cimport vector

cdef enum:
    MOST_PARTS = 256

cdef enum Overlap:
    APART, PARTLY, WITHIN

cdef struct Reach:
    int64_t lowest, highest  # the highest is negative if every update is skipped

cdef struct Neighbours:
    const Job* job
    const Share* share
    Reach* reaches
    int64_t count
    int64_t parts
    int64_t edges[<int> MOST_PARTS + 1]
    bint failed

ctypedef void (*Widener)(const int64_t*, int64_t, Reach*) noexcept nogil


cdef extern from "ctensor/host/loop.h" nogil:
    Widener widest "CT_WIDEST"(Widener function)


cdef void widen(const int64_t* data, int64_t count, Reach* reach) noexcept nogil:
    cdef const int64_t[::1] places = vector(data, count)
    cdef int64_t lowest = reach.lowest, highest = reach.highest, k
    for k in range(count):
        lowest, highest = min(lowest, places[k] & INT64_MAX), max(highest, places[k])
    reach[0] = Reach(lowest, highest)


cdef Widener widen_reach = widest(widen)


cdef int64_t neighbour_bytes(int64_t updates) noexcept nogil:
    return (updates // NEIGHBOURHOOD + 1) * sizeof(Reach)


cdef inline int64_t first_update(const Neighbours* self, int64_t number) noexcept nogil:
    return min(self.share.first_update + number * NEIGHBOURHOOD, self.share.last_update)


cdef void measure_task(void* context, int64_t task, int worker) noexcept nogil:
    cdef Neighbours* self = <Neighbours*> context
    cdef int64_t[::1] places = vector(workspace().places, BLOCK)
    cdef int64_t number, first
    cdef Span span
    for number in range(
        part_start(self.count, self.parts, task), part_start(self.count, self.parts, task + 1)
    ):
        self.reaches[number], first = Reach(INT64_MAX, -1), first_update(self, number)
        while first < first_update(self, number + 1):
            span = next_span(self.job.access, first, first_update(self, number + 1))
            if resolve_places(self.job.access, &self.job.places, span, places) == SOME_INVALID:
                self.failed = True
            widen_reach(&places[0], span.count, &self.reaches[number])
            first += span.count


cdef bint rereads_too_much(Neighbours* self) noexcept nogil:
    cdef const int64_t* start = &self.edges[0]
    cdef const int64_t* end = start + self.parts
    cdef int64_t again = 0, sampled = min(self.count, 64), k
    cdef Reach reach
    for k in range(sampled):
        reach = self.reaches[part_start(self.count, sampled, k)]
        if reach.highest >= 0:
            again += upper_bound(start, end, reach.highest) - upper_bound(start, end, reach.lowest)
    return again > sampled


cdef inline Overlap overlap(const Neighbours* self, int64_t part, int64_t number) noexcept nogil:
    cdef Reach reach = self.reaches[number]
    cdef int64_t first = self.edges[part], last = self.edges[part + 1]
    if reach.highest < first or reach.lowest >= last or first == last:
        return APART
    return WITHIN if first <= reach.lowest and reach.highest < last else PARTLY


cdef void part_task(void* context, int64_t part, int worker) noexcept nogil:
    cdef Neighbours* self = <Neighbours*> context
    cdef Share share = self.share[0]
    cdef int64_t number = 0
    cdef Overlap kind
    while number < self.count:
        kind, share.first_update = overlap(self, part, number), first_update(self, number)
        while number < self.count and overlap(self, part, number) == kind:
            number += 1
        share.last_update = first_update(self, number)
        share.first_place = self.edges[part] if kind == PARTLY else 0
        share.last_place = self.edges[part + 1] if kind == PARTLY else self.job.places.limit
        share.large_part = kind == WITHIN
        if kind != APART and not apply_share(self.job, &share):
            self.failed = True


cdef bint scatter_by_neighbours(
    const Job* job, const Share* share, int threads, char* scratch
) noexcept nogil:
    """False if some index was invalid; the other updates are applied."""
    cdef Neighbours self
    cdef int64_t k
    self.job, self.share, self.reaches, self.failed = job, share, <Reach*> scratch, False
    self.count = (share.last_update - share.first_update - 1) // NEIGHBOURHOOD + 1
    self.parts = min(4 * threads, MOST_PARTS)
    parallel_for(measure_task, &self, self.parts, threads)
    cut_evenly(job, share.first_update, share.last_update, self.parts, self.edges)
    while self.parts > 2 and rereads_too_much(&self):
        self.parts = (self.parts + 1) // 2
        for k in range(self.parts):
            self.edges[k] = self.edges[2 * k]
        self.edges[self.parts] = job.places.limit
    parallel_for(part_task, &self, self.parts, threads)
    return not self.failed
