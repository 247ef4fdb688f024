"""Counts binned points: the fast path behind a histogram without weights.

It serves a lone sum or count whose updates all bring the same value, with no weights, mask or
source, into dense Bins that have no more cells than points, of which there are some thousands. Each
worker counts in 32 bits as it bins the points. A cell then gets its whole count at once, so the
result does not depend on who counted what.
"""

cimport cython
from libc.stdint cimport UINT32_MAX, int64_t, uint32_t
from libc.string cimport memset

from ctensor._core.abi cimport Access, Reduction, Scatter, product
from ctensor._core.binning cimport BINNED
from ctensor._core.reducers cimport COUNTS, EXACT, REDUCERS
from ctensor._cpu.common.lanes cimport Lanes
from ctensor._cpu.common.load cimport (
    Items, convert_items, left_range, negate_items, take_range_flags,
)
from ctensor._cpu.common.loop cimport BLOCK, GROUP, Complex128
from ctensor._cpu.common.workers cimport Part, Task, Workers, Workspace, workers_for
from ctensor._cpu.grid.bins cimport Counters, count_points
from ctensor._cpu.scatter.loops cimport FoldLoops, loops_of

cdef enum:
    MOST_CELLS = 1 << 22
    FEWEST_POINTS = 1 << 12  # fewer would not repay setting up the lanes
    SCRATCH_BYTES = 128 << 20
    TASK_POINTS = 16 * BLOCK
    TINY_TABLE = 1 << 10     # each of so few cells gets several counters
    COPY_BITS = 2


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
        and FEWEST_POINTS <= product(access.shape, access.ndim) <= UINT32_MAX
        and read_value(access, work, &value)
    )


@cython.final
cdef class Tally(Lanes):
    cdef const Access* access
    cdef const Scatter* work
    cdef Complex128 value  # room for one of any dtype
    cdef int64_t cells
    cdef int copy_bits

    cdef int64_t table_bytes(self, int64_t lane) noexcept nogil:
        return (self.cells + GROUP) * sizeof(uint32_t) << self.copy_bits

    cdef bint fold(self, Part lane, Workspace space) noexcept nogil:
        """It only clears: a worker's lane is whichever parts it comes to take."""
        memset(self.table(lane.number), 0, self.table_bytes(lane.number))
        return True

    cdef void count_part(self, Part part, Workspace space) noexcept nogil:
        cdef Counters counters = Counters(
            <uint32_t*> self.table(space.worker), self.cells, self.copy_bits
        )
        cdef int flags = take_range_flags()
        count_points(self.access, part.first, part.last, counters, space)
        left_range(flags, False)  # guessing a far point's bin may overflow, which harms no result

    cdef void finish(self, Part cells, Workspace space) noexcept nogil:
        cdef const Reduction* reduction = &self.work.reductions[0]
        cdef const FoldLoops* loops = loops_of(reduction.reducer)
        cdef int64_t[::1] totals = space.places
        cdef const uint32_t* counters
        cdef int64_t bits = self.copy_bits, count, lane, copy, k
        cdef char* states
        while cells.first < cells.last:
            count = min(cells.last - cells.first, BLOCK)
            for k in range(count):
                totals[k] = 0
            for lane in range(self.count):
                counters = <uint32_t*> self.table(lane) + (cells.first << bits)
                for copy in range(1 << bits):
                    for k in range(count):
                        totals[k] += counters[(k << bits) + copy] if bits else counters[k]
            states = reduction.cells + cells.first * REDUCERS[reduction.reducer].state_size
            loops.repeat(states, self.work.fresh_cells != 0, &totals[0], count, <char*> &self.value)
            cells.first += count


cdef int scatter_by_tally(const Access* access, const Scatter* work) except -1:
    cdef int64_t points = product(access.shape, access.ndim)
    cdef Workers workers = workers_for(points)
    cdef Tally tally = Tally.__new__(Tally)
    tally.access, tally.work, tally.cells = access, work, dense_cells(access)
    read_value(access, work, &tally.value)
    tally.copy_bits = COPY_BITS if tally.cells <= min(TINY_TABLE, points // 64) else 0
    workers.count = min(workers.count, SCRATCH_BYTES // tally.table_bytes(0))
    tally.allocate(workers.count)
    with nogil:
        tally.fold_all(workers, 0)
        workers.chunks(<Task> Tally.count_part, tally, points, TASK_POINTS)
        tally.merge_all(workers, tally.cells)
    tally.release()
    return 0
