"""Counts binned points: the scatter behind a histogram without weights.

Counts are exact in any order, so each thread keeps a table of its own. Its counters have 16 bits,
which keeps four times as many bins in cache, and it notes the rare ones that wrap in a list.
"""

from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memset, strcmp

from ctensor._core.abi cimport FLOAT64, Access, Reduction, Scatter, product
from ctensor._core.binning cimport BINNED
from ctensor._core.reducers cimport REDUCERS, SumF64Id
from ctensor._core.threads cimport parallel_for, threads_for
from ctensor._cpu.common.load cimport Items, Span, convert_items
from ctensor._cpu.grid.bins cimport STRETCH, Axes, place_stretch
from ctensor._cpu.common.loop cimport GROUP, prefetch_at, read_once, unlikely
from ctensor._cpu.common.scratch cimport Scratch, borrow_scratch, return_scratch
from ctensor._cpu.common.views cimport vector


cdef extern from "ctensor/reducer_list.h" namespace "ct" nogil:
    enum:
        SumU64Id

ctypedef fused total_t:
    int64_t
    double

# These affect only speed.
cdef enum:
    MOST_CELLS = 1 << 22
    SCRATCH_BYTES = 64 << 20
    CACHED_CELLS = 1 << 18
    TASK_POINTS = 1 << 16
    MERGE_TASK = 1 << 14
    MERGE_RUN = 256
    PADDING = 128  # keeps threads off each other's cache lines

cdef enum:
    PERIOD = 1 << 16  # of a counter

# The head of a thread's scratch. Its counters follow, and then the places of those that wrapped.
cdef struct Sheet:
    bint started
    int64_t wraps

cdef struct Tally:
    const Access* access
    const Scatter* work
    int64_t points, cells, sheet_bytes, wraps_start
    int threads
    char* scratch


cdef int64_t dense_cells(const Access* access) noexcept:
    """How many bins there are, or 0 unless they lie in C order without gaps."""
    cdef int64_t cells = 1
    cdef int axis
    for axis in range(access.index_count - 1, -1, -1):
        if access.indices[axis].size > 1 and access.indices[axis].stride != cells:
            return 0
        cells *= access.indices[axis].size
    return cells


cdef bint adds_ones(const Access* access) noexcept:
    cdef double value
    for d in range(access.ndim):
        if access.stream.strides[d]:
            return False
    convert_items(
        Items(access.stream.data, access.stream.dtype, 1, NULL), 1, FLOAT64, <char*> &value, 1
    )
    return value == 1


cdef bint suits_tally(const Access* access, const Scatter* work) noexcept:
    if (
        access.indices[0].mode != BINNED or work.reduction_count != 1 or work.negate
        or work.reductions[0].weighted or access.ndim != access.update_ndim
        or access.where.data != NULL or access.source.operand.data != NULL
        or not 0 < dense_cells(access) <= min(MOST_CELLS, product(access.shape, access.ndim))
    ):
        return False
    for d in range(access.ndim):
        if access.table.strides[d]:
            return False
    cdef int reducer = work.reductions[0].reducer
    if strcmp(REDUCERS[reducer].op, "count") == 0:
        return not work.skip_nan
    # Floats add ones exactly only if they start from zero.
    return (reducer == SumU64Id or (reducer == SumF64Id and work.fresh_cells)) and adds_ones(access)


cdef inline Sheet* sheet_of(const Tally* tally, int thread) noexcept nogil:
    return <Sheet*> (tally.scratch + thread * tally.sheet_bytes)


cdef inline uint16_t* counters_of(Sheet* sheet) noexcept nogil:
    """Place p has counter p + 1. The first takes the outside points, which then need no branch."""
    return <uint16_t*> (<char*> sheet + PADDING)


cdef inline int32_t* wraps_of(const Tally* tally, Sheet* sheet) noexcept nogil:
    return <int32_t*> (<char*> sheet + tally.wraps_start)


cdef inline void count_one(
    const Tally* tally, Sheet* sheet, uint16_t[::1] counters, int64_t place
) noexcept nogil:
    counters[place + 1] += 1
    if unlikely(counters[place + 1] == 0):
        wraps_of(tally, sheet)[sheet.wraps] = place
        sheet.wraps += 1


cdef inline void count_places(
    const Tally* tally, Sheet* sheet, const int32_t* places, int64_t count, const int32_t* coming
) noexcept nogil:
    cdef uint16_t[::1] counters = vector(counters_of(sheet), tally.cells + 1)
    cdef int64_t group[GROUP]
    cdef int64_t k = 0, j
    while k + GROUP <= count:
        for j in range(GROUP if coming != NULL else 0):
            prefetch_at(<char*> &counters[1], coming[k + j], sizeof(uint16_t))
        for j in range(GROUP):
            group[j] = read_once(places + k + j)
        for j in range(GROUP):
            count_one(tally, sheet, counters, group[j])
        k += GROUP
    for j in range(k, count):
        count_one(tally, sheet, counters, places[j])


cdef void count_task(void* context, int64_t task, int worker) noexcept nogil:
    cdef const Tally* tally = <const Tally*> context
    cdef const Access* access = tally.access
    cdef Sheet* sheet = sheet_of(tally, worker)
    cdef Axes axes = Axes(&access.indices[0], access.index_count, True, 0)
    cdef int32_t buffers[2][<int> STRETCH]
    cdef int32_t* places = buffers[0]
    cdef int32_t* waiting = buffers[1]
    cdef int64_t first = task * TASK_POINTS, last = min(first + TASK_POINTS, tally.points)
    cdef int64_t count, pending = 0
    if not sheet.started:
        memset(sheet, 0, tally.wraps_start)
        sheet.started = True
    # Counting runs one stretch behind, so that the next one's counters can be requested meanwhile.
    while first < last:
        count = min(STRETCH, last - first)
        place_stretch(access, &axes, Span(first, count, NULL), places)
        if tally.cells > CACHED_CELLS and count == STRETCH:
            count_places(tally, sheet, waiting, pending, places)
        else:
            count_places(tally, sheet, waiting, pending, NULL)
        places, waiting, pending = waiting, places, count
        first += count
    count_places(tally, sheet, waiting, pending, NULL)


cdef inline void merge_run(const Tally* tally, int64_t first, total_t[::1] cells) noexcept nogil:
    cdef uint32_t buffer[<int> MERGE_RUN]
    cdef uint32_t[::1] sums = vector(buffer, cells.shape[0])
    cdef const uint16_t[::1] counters
    cdef int64_t k
    cdef int thread
    memset(buffer, 0, sizeof(buffer))
    for thread in range(tally.threads):
        if sheet_of(tally, thread).started:
            counters = vector(counters_of(sheet_of(tally, thread)) + 1 + first, cells.shape[0])
            for k in range(cells.shape[0]):
                sums[k] += counters[k]
    if tally.work.fresh_cells:
        for k in range(cells.shape[0]):
            cells[k] = <int32_t> sums[k]
    elif total_t is int64_t:
        for k in range(cells.shape[0]):
            if sums[k]:  # another thread may own a cell that no point names
                cells[k] = <uint64_t> cells[k] + sums[k]


cdef void merge_task(void* context, int64_t task, int worker) noexcept nogil:
    cdef const Tally* tally = <const Tally*> context
    cdef const Reduction* reduction = &tally.work.reductions[0]
    cdef int64_t first = task * MERGE_TASK, last = min(first + MERGE_TASK, tally.cells), count
    while first < last:
        count = min(MERGE_RUN, last - first)
        if reduction.reducer == SumF64Id:
            merge_run[double](tally, first, vector(<double*> reduction.cells + first, count))
        else:
            merge_run[int64_t](tally, first, vector(<int64_t*> reduction.cells + first, count))
        first += count


cdef void add_wraps(const Tally* tally, Sheet* sheet) noexcept nogil:
    cdef const Reduction* reduction = &tally.work.reductions[0]
    cdef const int32_t[::1] places = vector(wraps_of(tally, sheet), sheet.wraps)
    cdef int64_t k
    for k in range(places.shape[0]):
        if places[k] < 0:
            continue
        if reduction.reducer == SumF64Id:
            (<double*> reduction.cells)[places[k]] += PERIOD
        else:
            (<uint64_t*> reduction.cells)[places[k]] += PERIOD


cdef inline int64_t padded(int64_t byte_count) noexcept:
    return byte_count + -<size_t> byte_count % PADDING


cdef int scatter_by_tally(const Access* access, const Scatter* work) except -1:
    cdef Tally tally
    cdef int thread
    tally.access, tally.work = access, work
    tally.points, tally.cells = product(access.shape, access.ndim), dense_cells(access)
    tally.wraps_start = PADDING + padded((tally.cells + 1) * sizeof(uint16_t))
    tally.sheet_bytes = tally.wraps_start + padded(tally.points // PERIOD * sizeof(int32_t))
    tally.threads = max(1, min(threads_for(tally.points), SCRATCH_BYTES // tally.sheet_bytes))
    cdef int merging_threads = threads_for(tally.cells)
    cdef Scratch scratch = borrow_scratch(tally.threads * tally.sheet_bytes)
    tally.scratch = scratch.data
    for thread in range(tally.threads):
        sheet_of(&tally, thread)[0] = Sheet(False, 0)
    with nogil:
        parallel_for(count_task, &tally, (tally.points - 1) // TASK_POINTS + 1, tally.threads)
        parallel_for(merge_task, &tally, (tally.cells - 1) // MERGE_TASK + 1, merging_threads)
        for thread in range(tally.threads):
            add_wraps(&tally, sheet_of(&tally, thread))
    return_scratch(scratch)
    return 0
