"""Divides a scatter, or one lane of it, into parts that reach different cells.

Each cell's updates then stay in order. buckets.pyx has the one way that moves them first.
"""

cimport cython
from libc.stdint cimport INT64_MAX, int64_t

from ctensor._core.abi cimport Access
from ctensor._cpu.common.blocks cimport narrow_access
from ctensor._cpu.common.load cimport Span
from ctensor._cpu.common.resolve cimport SOME_INVALID, next_span, resolve_places
from ctensor._cpu.common.workers cimport (
    PARTS_PER_WORKER, Part, Task, Workers, Workspace, divide_up, part_start,
)
from ctensor._cpu.scatter.choose cimport (
    BY_AXIS, BY_NEIGHBOURS, BY_OWNERS, Method, free_parts, sample_places,
)
from ctensor._cpu.scatter.crowd cimport fold_in_stretches
from ctensor._cpu.scatter.fold cimport (
    Fold, Portion, fold_portion, prepare_fold, state_size, take_whole,
)

import numpy as np

cdef enum:
    NARROWEST_TILE_BYTES = 1024  # of a dense row that several threads share

cdef struct Reach:
    int64_t lowest, highest

ctypedef Reach (*Widener)(Reach, const int64_t[::1], int64_t) noexcept nogil


cdef extern from "ctensor/host/loop.h" nogil:
    Widener widest "CT_WIDEST"(Widener function)


cdef Reach widen(Reach reach, const int64_t[::1] places, int64_t count) noexcept nogil:
    """Take in the places that are not skipped."""
    cdef int64_t lowest = reach.lowest, highest = reach.highest, k
    for k in range(count):
        lowest, highest = min(lowest, places[k] & INT64_MAX), max(highest, places[k])
    return Reach(lowest, highest)


cdef Widener widen_widely = widest(widen)


cdef class Divider:
    """Divides by slices, which repeats little work. Subclasses divide in other ways.

    Call `set_up`, `take_scratch`, and then `apply` or else `apply_part` for every part.
    """

    cdef int64_t set_up(self, int64_t updates, Workers workers) except -1:
        """Prepare for portions of up to this many updates, and return the scratch that it needs."""
        cdef Fold* fold = &self.fold
        cdef int64_t threads = self.method.threads, tile = divide_up(fold.slices.tile, threads)
        if fold.slices.table_step == 1:
            tile = max(tile, NARROWEST_TILE_BYTES // fold.cell_bytes)
        if fold.slices.count < threads and tile < fold.slices.tile:
            prepare_fold(fold, fold.access, fold.work, fold.own_cells, tile)
        self.parts = 1 if threads == 1 else min(fold.slices.count, PARTS_PER_WORKER * threads)
        return 0

    cdef int take_scratch(self, memory) except -1:
        return 0

    cdef bint apply_part(self, int64_t part, Portion portion, Workspace space) noexcept nogil:
        portion.first_slice = part_start(self.fold.slices.count, self.parts, part)
        portion.last_slice = part_start(self.fold.slices.count, self.parts, part + 1)
        return fold_in_stretches(&self.fold, &self.method, portion, space)

    cdef void apply(self, Portion portion, Workers workers) noexcept nogil:
        self.portion = portion
        workers.each(<Task> Divider.apply_own_part, self, self.parts)

    cdef void apply_own_part(self, Part part, Workspace space) noexcept nogil:
        if not self.apply_part(part.number, self.portion, space):
            self.failed = True


@cython.final
cdef class ByAxis(Divider):
    """A part is a range of an update axis along which the table moves: an access of its own."""

    cdef int64_t set_up(self, int64_t updates, Workers workers) except -1:
        self.parts = self.method.threads
        return 0

    cdef bint apply_part(self, int64_t part, Portion portion, Workspace space) noexcept nogil:
        cdef Access access = self.fold.access[0]
        cdef Fold fold
        cdef int axis = 0, r
        while free_parts(&access, axis) < self.parts:
            axis += 1
        cdef int64_t extent = access.shape[axis]
        cdef int64_t moved = narrow_access(
            &access, axis, part_start(extent, self.parts, part),
            part_start(extent, self.parts, part + 1),
        )
        prepare_fold(&fold, &access, self.fold.work, self.fold.own_cells, INT64_MAX)
        take_whole(&portion, &fold)
        for r in range(fold.work.reduction_count):
            portion.cells[r] += moved * state_size(fold.work, r)
        return fold_portion(&fold, &portion, space)


cdef class ByOwners(Divider):
    """A part owns a range of places. It reads the whole index, and keeps its own updates."""

    cdef int64_t[::1] edges

    cdef int64_t set_up(self, int64_t updates, Workers workers) except -1:
        self.parts = self.method.threads
        self.edges = np.empty(self.parts + 1, np.int64)
        self.cut_evenly(0, self.fold.updates, workers.own)
        return 0

    cdef void cut_evenly(self, int64_t first, int64_t last, Workspace space) noexcept nogil:
        """Cut the places at a sample's quantiles, so that skewed indices still spread evenly."""
        cdef int64_t count = sample_places(&self.fold, first, last, space)
        cdef int64_t parts = self.edges.shape[0] - 1, limit = self.fold.places.limit, k
        self.edges[0], self.edges[parts] = 0, limit
        for k in range(1, parts):
            self.edges[k] = space.places[count * k // parts] if count else limit

    cdef bint apply_part(self, int64_t part, Portion portion, Workspace space) noexcept nogil:
        portion.first_place, portion.last_place = self.edges[part], self.edges[part + 1]
        return fold_in_stretches(&self.fold, &self.method, portion, space)


@cython.final
cdef class ByNeighbours(ByOwners):
    """Owners for an index whose consecutive updates lie close together: sorted, or a mesh's.

    A first pass records the range of places in each run of updates. An owner then reads only the
    runs that reach into its own range.
    """

    cdef int64_t run
    cdef int64_t[::1] lowest, highest  # the highest is negative if every update is skipped

    cdef int64_t set_up(self, int64_t updates, Workers workers) except -1:
        self.parts, self.run = 0, self.method.stretch // 8
        self.edges = np.empty(2 * workers.count + 1, np.int64)
        self.lowest, self.highest = np.empty((2, updates // self.run + 1), np.int64)
        return 0

    cdef void apply(self, Portion portion, Workers workers) noexcept nogil:
        self.portion = portion
        workers.chunks(<Task> ByNeighbours.measure, self, portion.last - portion.first, self.run)
        self.cut_evenly(portion.first, portion.last, workers.own)
        workers.each(<Task> ByNeighbours.apply_range, self, self.edges.shape[0] - 1)

    cdef void measure(self, Part run, Workspace space) noexcept nogil:
        cdef int64_t first = self.portion.first + run.first, last = self.portion.first + run.last
        cdef Reach reach = Reach(INT64_MAX, -1)
        cdef Span span
        while first < last:
            span = next_span(self.fold.access, first, last)
            if resolve_places(self.fold.access, &self.fold.places, span, space) == SOME_INVALID:
                self.failed = True
            reach = widen_widely(reach, space.places, span.count)
            first += span.count
        self.lowest[run.number], self.highest[run.number] = reach.lowest, reach.highest

    cdef void apply_range(self, Part part, Workspace space) noexcept nogil:
        cdef int64_t low = self.edges[part.number], high = self.edges[part.number + 1], k
        cdef Portion portion = self.portion
        cdef bint within
        for k in range(divide_up(portion.last - portion.first, self.run) if low < high else 0):
            if self.highest[k] < low or self.lowest[k] >= high:
                continue
            within = low <= self.lowest[k] and self.highest[k] < high
            portion.first = self.portion.first + k * self.run
            portion.last = min(portion.first + self.run, self.portion.last)
            portion.first_place = 0 if within else low
            portion.last_place = self.fold.places.limit if within else high
            if not fold_portion(&self.fold, &portion, space):
                self.failed = True


cdef Divider divider_for(const Method* method):
    if method.division == BY_AXIS:
        return ByAxis.__new__(ByAxis)
    if method.division == BY_OWNERS:
        return ByOwners.__new__(ByOwners)
    if method.division == BY_NEIGHBOURS:
        return ByNeighbours.__new__(ByNeighbours)
    return Divider.__new__(Divider)
