"""Counts binned points: the fast path behind a histogram without weights.

It serves a lone sum or count whose updates all bring the same value, with no weights, mask or
source, into dense Bins that have no more cells than points, of which there are some thousands. Each
lane counts in 16 bits, which keeps four times as many bins in cache, and lists the rare counters
that wrap. A cell then gets its whole count at once, so the result does not depend on the lanes.
"""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint16_t
from libc.string cimport memset

from ctensor._core.abi cimport Access, Reduction, Scatter, product
from ctensor._core.binning cimport BINNED
from ctensor._core.reducers cimport COUNTS, EXACT, REDUCERS
from ctensor._cpu.common.lanes cimport Lanes
from ctensor._cpu.common.load cimport (
    Items, Span, convert_items, left_range, negate_items, take_range_flags,
)
from ctensor._cpu.common.loop cimport BLOCK, GROUP, Complex128, prefetch_at, read_once, unlikely
from ctensor._cpu.common.workers cimport Part, Workers, Workspace, workers_for
from ctensor._cpu.grid.bins cimport STRETCH, Axes, place_stretch
from ctensor._cpu.scatter.loops cimport FoldLoops, loops_of

import numpy as np

cdef enum:
    MOST_CELLS = 1 << 22
    FEWEST_POINTS = 1 << 12  # fewer would not repay setting up the lanes
    SCRATCH_BYTES = 64 << 20
    CACHED_CELLS = 1 << 18  # more need prefetching
    SMALL_TABLE = 1 << 13   # so cheap that each thread may take several lanes
    PERIOD = 1 << 16        # of a counter


cdef int64_t dense_cells(const Access* access) noexcept:
    """How many bins there are, or 0 unless they lie in C order without gaps."""
    cdef int64_t cells = 1
    cdef int axis
    for axis in range(access.index_count - 1, -1, -1):
        if access.indices[axis].size > 1 and access.indices[axis].stride != cells:
            return 0
        cells *= access.indices[axis].size
    return cells


cdef bint read_value(const Access* access, const Scatter* work, Complex128* out) noexcept:
    """Convert the first value to the reducer's dtype. False if that cannot hold it."""
    cdef int dtype = REDUCERS[work.reductions[0].reducer].value_dtype, flags = take_range_flags()
    convert_items(Items(access.stream.data, access.stream.dtype, 1, NULL), 1, dtype, <char*> out, 1)
    if work.negate:
        negate_items(<char*> out, 1, dtype)
    return not left_range(flags, False)


cdef bint suits_tally(const Access* access, const Scatter* work) noexcept:
    if access.indices[0].mode != BINNED or work.reduction_count != 1:
        return False
    cdef int reducer = work.reductions[0].reducer
    cdef bint needs_values = REDUCERS[reducer].action != COUNTS
    cdef Complex128 value
    for d in range(access.ndim):
        if access.table.strides[d] or access.stream.strides[d] and needs_values:
            return False
    return (
        loops_of(reducer).repeat != NULL and not (work.skip_nan or work.reductions[0].weighted)
        and (not work.in_order or REDUCERS[reducer].order == EXACT)
        and access.ndim == access.update_ndim
        and access.where.data == NULL and access.source.operand.data == NULL
        and 0 < dense_cells(access) <= min(MOST_CELLS, product(access.shape, access.ndim))
        and product(access.shape, access.ndim) >= FEWEST_POINTS and read_value(access, work, &value)
    )


cdef inline int64_t count_places(
    uint16_t* counters, const int32_t* places, int64_t count, const int32_t* coming,
    int32_t* wrapped, int64_t wraps,
) noexcept nogil:
    """Returns the new length of `wrapped`. Meanwhile it requests the counters of `coming`."""
    cdef int64_t group[GROUP]
    cdef int64_t k = 0, j
    while k < count:
        for j in range(GROUP if coming != NULL else 0):
            prefetch_at(<char*> counters, coming[k + j], sizeof(uint16_t))
        for j in range(GROUP):
            group[j] = read_once(places + k + j)
        for j in range(GROUP):
            counters[group[j]] += 1
            if unlikely(counters[group[j]] == 0) and group[j] >= 0:
                wrapped[wraps] = group[j]
                wraps += 1
        k += GROUP
    return wraps


@cython.final
cdef class Tally(Lanes):
    cdef const Access* access
    cdef const Scatter* work
    cdef Complex128 value         # room for one of any dtype
    cdef int64_t cells
    cdef int32_t[:, ::1] wrapped  # for each lane, the places whose counters wrapped
    cdef int64_t[::1] wraps       # and how many those are

    cdef int64_t table_bytes(self, int64_t lane) noexcept nogil:
        return (self.cells + 1) * sizeof(uint16_t)

    cdef inline uint16_t* counters(self, int64_t lane) noexcept nogil:
        """Counter -1 takes the outside points, which then need no branch."""
        return <uint16_t*> self.table(lane) + 1

    cdef bint fold(self, Part lane, Workspace space) noexcept nogil:
        cdef Axes axes = Axes(&self.access.indices[0], self.access.index_count, True, 0)
        cdef uint16_t* counters = self.counters(lane.number)
        cdef int32_t* wrapped = &self.wrapped[lane.number, 0]
        cdef int32_t* places = <int32_t*> &space.keys[0]
        cdef int32_t* waiting = <int32_t*> &space.places[0]
        cdef int64_t count, pending = 0, wraps = 0, k
        cdef int flags = take_range_flags()
        memset(counters - 1, 0, self.table_bytes(lane.number))
        # Counting runs a stretch behind, so that the next one's counters can be requested.
        while lane.first < lane.last:
            count = min(STRETCH, lane.last - lane.first)
            place_stretch(self.access, &axes, Span(lane.first, count, NULL), places)
            for k in range(GROUP):  # fill up the last group
                places[count + k] = -1
            if self.cells > CACHED_CELLS and count == STRETCH:
                wraps = count_places(counters, waiting, pending, places, wrapped, wraps)
            else:
                wraps = count_places(counters, waiting, pending, NULL, wrapped, wraps)
            places, waiting, pending = waiting, places, count
            lane.first += count
        self.wraps[lane.number] = count_places(counters, waiting, pending, NULL, wrapped, wraps)
        left_range(flags, False)  # guessing a far point's bin may overflow, which harms no result
        return True

    cdef void finish(self, Part cells, Workspace space) noexcept nogil:
        cdef const Reduction* reduction = &self.work.reductions[0]
        cdef const FoldLoops* loops = loops_of(reduction.reducer)
        cdef int64_t[::1] totals = space.places
        cdef const uint16_t* counters
        cdef int64_t count, lane, k
        cdef char* states
        while cells.first < cells.last:
            count = min(cells.last - cells.first, BLOCK)
            for k in range(count):
                totals[k] = 0
            for lane in range(self.count):
                counters = self.counters(lane) + cells.first
                for k in range(count):
                    totals[k] += counters[k]
                for k in range(self.wraps[lane]):
                    if 0 <= self.wrapped[lane, k] - cells.first < count:
                        totals[self.wrapped[lane, k] - cells.first] += PERIOD
            states = reduction.cells + cells.first * REDUCERS[reduction.reducer].state_size
            loops.repeat(states, self.work.fresh_cells != 0, &totals[0], count, <char*> &self.value)
            cells.first += count


cdef int scatter_by_tally(const Access* access, const Scatter* work) except -1:
    cdef int64_t points = product(access.shape, access.ndim)
    cdef Workers workers = workers_for(points)
    cdef Tally tally = Tally.__new__(Tally)
    tally.access, tally.work, tally.cells = access, work, dense_cells(access)
    read_value(access, work, &tally.value)
    cdef int64_t lanes = workers.parts_for(points) if tally.cells <= SMALL_TABLE else workers.count
    lanes = min(lanes, SCRATCH_BYTES // tally.table_bytes(0))
    tally.wrapped = np.empty((lanes, points // lanes // PERIOD + 1), np.int32)
    tally.wraps = np.empty(lanes, np.int64)
    tally.allocate(lanes)
    with nogil:
        tally.fold_all(workers, points)
        tally.merge_all(workers, tally.cells)
    tally.release()
    return 0
