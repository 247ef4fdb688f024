"""Passes over a whole table of reducer states: the Backend's `reset`, `merge` and `finalize`."""

cimport cython
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from ctensor._core.abi cimport Finalize, item_size
from ctensor._core.reducers cimport REDUCERS, RESULT_COUNT, ValueResult
from ctensor._cpu.common.load cimport Items, convert_items
from ctensor._cpu.common.loop cimport BLOCK
from ctensor._cpu.common.workers cimport Part, Task, Workers, Workspace, workers_for
from ctensor._cpu.scatter.loops cimport TableLoop, loops_of


cdef extern from "ctensor/host/tables.h" namespace "ct::tables" nogil:
    ctypedef bint (*Finalizer)(
        const char* states, int64_t count, const int64_t* counts, int64_t min_count, double ddof,
        char* out,
    ) noexcept nogil

    cdef struct TableLoops:
        Finalizer finalize[RESULT_COUNT]

    const TableLoops* TABLE_LOOPS


cdef enum:
    TASK_CELLS = 32 * BLOCK
    STEP = 512  # cells that are finalized together, through buffers on the stack

cdef int64_t NO_COUNTS[<int> STEP]  # zeros, for results that do not depend on a count


@cython.final
cdef class Updater:
    """Takes one step on each state, with one operand for each, or none."""

    cdef TableLoop step
    cdef char* states
    cdef const char* operands
    cdef int64_t state_size, operand_size

    cdef void apply(self, Part part, Workspace _space) noexcept nogil:
        self.step(
            self.states + part.first * self.state_size,
            self.operands + part.first * self.operand_size, part.last - part.first,
        )


cdef int update_each(
    TableLoop step, int reducer, char* states, int64_t count, const char* operands,
    int64_t operand_size,
) except -1:
    if count <= BLOCK:  # letting go of the GIL would cost as much as the work
        step(states, operands, count)
        return 0
    cdef Updater kernel = Updater.__new__(Updater)
    cdef Workers workers = workers_for(count)
    kernel.step, kernel.states, kernel.state_size = step, states, REDUCERS[reducer].state_size
    kernel.operands, kernel.operand_size = operands, operand_size
    with nogil:
        workers.chunks(<Task> Updater.apply, kernel, count, TASK_CELLS)
    return 0


cdef int reset_states(int reducer, char* states, int64_t count, const char* values) except -1:
    cdef int64_t size = 0 if values == NULL else item_size(REDUCERS[reducer].value_dtype)
    return update_each(loops_of(reducer).reset, reducer, states, count, values, size)


cdef int merge_states(int reducer, char* states, int64_t count, const char* later) except -1:
    cdef int64_t size = REDUCERS[reducer].state_size
    return update_each(loops_of(reducer).merge, reducer, states, count, later, size)


@cython.final
cdef class Finisher:
    cdef const Finalize* work
    cdef bint refused

    cdef void finalize(self, Part part, Workspace _space) noexcept nogil:
        cdef int64_t first = part.first
        while first < part.last:
            if finalize_block(self.work, first, min(part.last - first, STEP)):
                self.refused = True
            first += STEP


cdef bint finalize_states(const Finalize* work) except -1:
    if work.cells <= STEP:  # letting go of the GIL would cost as much as the work
        return not finalize_block(work, 0, work.cells)
    cdef Finisher kernel = Finisher.__new__(Finisher)
    cdef Workers workers = workers_for(work.cells)
    kernel.work = work
    with nogil:
        workers.chunks(<Task> Finisher.finalize, kernel, work.cells, TASK_CELLS)
    return not kernel.refused


cdef bint finalize_block(const Finalize* work, int64_t first, int64_t count) noexcept nogil:
    """Count, finalize, convert and fill. Returns whether some state had a negative weight."""
    cdef const TableLoops* loops = &TABLE_LOOPS[work.reducer]
    cdef const char* states = work.states + first * REDUCERS[work.reducer].state_size
    cdef char* out = work.out + first * item_size(work.dtype)
    cdef int64_t found[<int> STEP]
    cdef int64_t* counts = NO_COUNTS
    cdef double unconverted[2 * <int> STEP]  # room for any dtype
    cdef bint fills = False, refused = False
    if work.count_result >= 0 or work.counts != NULL:
        counts = found
    if work.count_result >= 0:
        loops.finalize[work.count_result](states, count, NO_COUNTS, 0, 0, <char*> counts)
        fills = has_fewer(counts, count, work.min_count)
    elif work.counts != NULL:
        fills = read_counts(work, first, count, counts)
    if work.states == NULL:
        states = <char*> counts

    cdef char* results = out if work.dtype == work.result_dtype else <char*> unconverted
    if results != states or work.result != ValueResult or not REDUCERS[work.reducer].in_cell:
        refused = loops.finalize[work.result](
            states, count, counts, work.min_count if fills else 0, work.ddof, results
        )
    if results != out:
        convert_items(Items(results, work.result_dtype, 1, NULL), count, work.dtype, out, 1)
    if fills:
        fill_cells(work, counts, count, out)
    return refused


cdef inline bint has_fewer(const int64_t* counts, int64_t count, int64_t least) noexcept nogil:
    cdef int64_t signs = 0, k
    for k in range(count):
        signs |= counts[k] - least
    return signs < 0


cdef bint read_counts(
    const Finalize* work, int64_t first, int64_t count, int64_t* counts
) noexcept nogil:
    """Give each cell the count of its bin. Returns whether one is below `min_count`."""
    cdef int64_t row = work.row, bin = first // row % work.bins, left = row - first % row
    cdef int64_t done = 0, run, k, held
    cdef bint fills = False
    while done < count:
        if row == 1:
            run = min(work.bins - bin, count - done)
            memcpy(&counts[done], work.counts + bin, run * sizeof(int64_t))
            fills |= has_fewer(&counts[done], run, work.min_count)
            bin = 0
        else:
            run, held = min(left, count - done), work.counts[bin]
            for k in range(done, done + run):
                counts[k] = held
            fills |= held < work.min_count
            bin, left = bin + 1 if bin + 1 < work.bins else 0, row
        done += run
    return fills


cdef void fill_cells(
    const Finalize* work, const int64_t* counts, int64_t count, char* out
) noexcept nogil:
    cdef int64_t size = item_size(work.dtype), least = work.min_count, k
    for k in range(count):
        if counts[k] >= least:
            pass
        elif size == 8:
            memcpy(out + 8 * k, work.fill, 8)
        elif size == 4:
            memcpy(out + 4 * k, work.fill, 4)
        else:
            memcpy(out + size * k, work.fill, size)
