"""A softmax that visits one group at a time, so that it reads and writes each value once.

The sorted members are cut into pieces of a fixed length. A group no longer than that belongs to the
piece in which it starts. A longer one is shared by the pieces that it meets, in three phases: each
finds the peak and total of its part, the first merges those in order, and each writes its part.
"""

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy
from libcpp.algorithm cimport upper_bound

from ctensor._core.abi cimport FLOAT32, INT32, product
from ctensor._core.storage cimport Strided
from ctensor._core.threads cimport parallel_for, part_start, threads_for
from ctensor._cpu.common.loop cimport prefetch
from ctensor._cpu.common.scratch cimport Scratch, borrow_scratch, return_scratch, workspace

# This affects the bits. A piece of eight float64 columns must fit in the workspace's stage.
cdef enum:
    PIECE = 1024

# These affect only speed.
cdef enum:
    BAND = 128  # columns of a task, so that a few wide rows still occupy every thread
    ROWS_AHEAD = 24
    TASKS_PER_THREAD = 16

cdef enum Phase:
    FIND
    MERGE
    WRITE

ctypedef fused real_t:
    float
    double

cdef struct Partial:
    double peak
    double total

cdef struct Softmax:
    const int64_t* offsets
    const char* order  # NULL if the members are sorted already
    bint narrow_order
    const char* values
    char* result
    int dtype
    bint log
    int64_t bins, outer, edges, inner, pieces, bands, tasks
    Partial* partials  # (outer, pieces, 2, inner): a piece meets at most two long groups
    Phase phase
    bint has_long_group

# The members `first` to `last` of a group, in one slice and at most eight columns.
cdef struct Tile:
    int64_t first, last
    int64_t origin  # the offset of those columns in the slice's first row
    int columns

ctypedef void (*Runner)(Softmax*, int64_t) noexcept nogil


cdef extern from "ctensor/host/edges.h" namespace "ct" nogil:
    enum:
        LANES
    void pad_scores(...)
    void find_peaks(...)
    void exponentiate(...)
    void divide_by_totals(...)
    double exp_nonpositive(double x)
    Runner widest "CT_WIDEST"(Runner function)


cdef extern from "ctensor/host/logarithm.h" namespace "ct" nogil:
    double log_of_total(double x)


cdef inline int64_t row_at(const Softmax* job, int64_t member) noexcept nogil:
    if job.order == NULL:
        return member * job.inner
    if job.narrow_order:
        return (<const int32_t*> job.order)[member] * job.inner
    return (<const int64_t*> job.order)[member] * job.inner


cdef inline void move_rows(
    const Softmax* job, Tile tile, real_t* stage, bint inward, int columns
) noexcept nogil:
    cdef const real_t* values = <const real_t*> job.values + tile.origin
    cdef real_t* result = <real_t*> job.result + tile.origin
    cdef int64_t member, ahead
    for member in range(tile.first, tile.last):
        if inward:
            ahead = row_at(job, min(member + ROWS_AHEAD, job.edges - 1))
            prefetch(values + ahead + columns - 1)
            prefetch(result + ahead + columns - 1)
            if columns > 1:
                prefetch(values + ahead)
                prefetch(result + ahead)
            memcpy(stage, values + row_at(job, member), columns * sizeof(real_t))
        else:
            memcpy(result + row_at(job, member), stage, columns * sizeof(real_t))
        stage += columns


cdef inline void move_tile(Softmax job, Tile tile, real_t* stage, bint inward) noexcept nogil:
    """Values into the stage, or the stage into the result. Each width gets its own loop."""
    if tile.columns == 8:
        move_rows(&job, tile, stage, inward, 8)
    elif tile.columns == 4:
        move_rows(&job, tile, stage, inward, 4)
    elif tile.columns == 2:
        move_rows(&job, tile, stage, inward, 2)
    else:
        move_rows(&job, tile, stage, inward, 1)


cdef inline void write_logarithms(
    const Softmax* job, Tile tile, const real_t* peaks, const double* totals
) noexcept nogil:
    cdef const real_t* values = <const real_t*> job.values + tile.origin
    cdef real_t* result = <real_t*> job.result + tile.origin
    cdef real_t shifts[LANES]
    cdef int64_t member, row
    cdef int k
    for k in range(tile.columns):
        shifts[k] = 0 if totals[k] == 0 else <real_t> log_of_total(totals[k])
    for member in range(tile.first, tile.last):
        row = row_at(job, member)
        for k in range(tile.columns):
            result[row + k] = values[row + k] - peaks[k] - shifts[k]


cdef inline void run_tile(
    const Softmax* job, Tile tile, Partial* partials, real_t* stage
) noexcept nogil:
    """`partials` is NULL for a whole group; otherwise FIND fills it, and WRITE reads it."""
    cdef int64_t count = (tile.last - tile.first) * tile.columns
    cdef real_t peaks[LANES]
    cdef double totals[LANES]
    cdef int k
    move_tile(job[0], tile, stage, True)
    if tile.columns < LANES:
        pad_scores(stage + count)
    if job.phase == FIND:
        find_peaks(stage, count, tile.columns, peaks)
    else:
        for k in range(LANES):
            peaks[k] = <real_t> partials[k % tile.columns].peak
    if job.phase == FIND or not job.log:
        exponentiate(stage, count, tile.columns, peaks, totals)
    if job.phase == WRITE:
        for k in range(LANES):
            totals[k] = partials[k % tile.columns].total
    elif partials != NULL:
        for k in range(tile.columns):
            partials[k] = Partial(peaks[k], totals[k])
        return
    if job.log:
        write_logarithms(job, tile, peaks, totals)
    else:
        divide_by_totals(stage, count, totals)
        move_tile(job[0], tile, stage, False)


cdef inline Partial* partials_of(
    const Softmax* job, int64_t outer, int64_t piece, int64_t group_start
) noexcept nogil:
    cdef bint starts_inside = group_start > piece * PIECE
    return job.partials + ((outer * job.pieces + piece) * 2 + starts_inside) * job.inner


cdef inline void merge(Partial* into, Partial later) noexcept nogil:
    if later.peak > into.peak:
        into.total = into.total * exp_nonpositive(into.peak - later.peak) + later.total
        into.peak = later.peak
    else:
        into.total += later.total * exp_nonpositive(later.peak - into.peak)


cdef void run_unit(Softmax* job, int64_t unit) noexcept nogil:
    """One phase of one piece, in one slice and one band of columns."""
    cdef int64_t piece = unit % job.pieces, outer = unit // job.pieces // job.bands
    cdef int64_t left = unit // job.pieces % job.bands * BAND, right = min(left + BAND, job.inner)
    cdef int64_t low = piece * PIECE, high = min(low + PIECE, job.edges)
    cdef const int64_t* bound = upper_bound(job.offsets, job.offsets + job.bins, low)
    cdef int64_t start, end = (bound - 1)[0], column, holder, later
    cdef char* stage = workspace().stage
    cdef Partial* partials
    cdef Partial* own
    cdef Tile tile
    while end < high:
        start, end = end, bound[0]
        bound += 1
        if end - start <= PIECE:
            if job.phase != FIND or start < low or start == end:
                continue
            tile.first, tile.last = start, end
            partials = NULL
        else:
            job.has_long_group = True
            tile.first, tile.last = max(start, low), min(end, high)
            holder = piece if job.phase == FIND else start // PIECE
            partials = partials_of(job, outer, holder, start)
        if job.phase == MERGE:
            for later in range(piece + 1, (end - 1) // PIECE + 1 if start >= low else 0):
                own = partials_of(job, outer, later, start)
                for column in range(left, right):
                    merge(partials + column, own[column])
            continue
        column, tile.columns = left, LANES
        while column < right:
            while column + tile.columns > right:
                tile.columns //= 2
            tile.origin = outer * job.edges * job.inner + column
            own = partials + column if partials != NULL else partials
            if job.dtype == FLOAT32:
                run_tile(job, tile, own, <float*> stage)
            else:
                run_tile(job, tile, own, <double*> stage)
            column += tile.columns


cdef Runner widest_unit = widest(run_unit)


cdef void softmax_task(void* context, int64_t task, int worker) noexcept nogil:
    cdef Softmax* shared = <Softmax*> context
    cdef Softmax job = shared[0]
    cdef int64_t units = job.outer * job.bands * job.pieces, unit
    for unit in range(part_start(units, job.tasks, task), part_start(units, job.tasks, task + 1)):
        widest_unit(&job, unit)
    if job.has_long_group:
        shared.has_long_group = True


def softmax_by_group(
    Strided offsets not None, Strided order, Strided values not None, Strided result not None,
    bint log,
):
    """`offsets` and `order` are those of a Plan that drops no member.

    The views are private, dense and not empty. The float32 or float64 values, and the result, which
    may be the same, are (outer, edges, inner).
    """
    cdef Softmax job
    cdef int threads = threads_for(4 * product(values.layout.shape, 3))
    job.offsets, job.bins = <const int64_t*> offsets.layout.data, offsets.layout.shape[0] - 1
    job.order = <char*> NULL if order is None else order.layout.data
    job.narrow_order = order is not None and order.layout.dtype == INT32
    job.values, job.result, job.dtype = values.layout.data, result.layout.data, values.layout.dtype
    job.outer, job.edges = values.layout.shape[0], values.layout.shape[1]
    job.inner = values.layout.shape[2]
    job.pieces, job.bands = (job.edges - 1) // PIECE + 1, (job.inner - 1) // BAND + 1
    job.tasks = min(job.outer * job.bands * job.pieces, threads * TASKS_PER_THREAD)
    job.log, job.phase, job.has_long_group = log, FIND, False
    cdef Scratch scratch = borrow_scratch(
        job.outer * job.pieces * 2 * job.inner * sizeof(Partial) if job.pieces > 1 else 1
    )
    job.partials = <Partial*> scratch.data
    with nogil:
        parallel_for(softmax_task, &job, job.tasks, threads)
        if job.has_long_group:
            job.phase = MERGE
            parallel_for(softmax_task, &job, job.tasks, threads)
            job.phase = WRITE
            parallel_for(softmax_task, &job, job.tasks, threads)
    return_scratch(scratch)
