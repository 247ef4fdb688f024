"""Sums and extremes of dense float rows, in tiles that stay in registers over a run of one place.

Each cell still gets its updates one by one and in order, so the bits are a plain loop's.
"""

from libc.stdint cimport int64_t, uint64_t

from ctensor._core.abi cimport FLOAT32
from ctensor._cpu.common.load cimport Items
from ctensor._cpu.scatter.leaves cimport Updates, place_at
from ctensor._cpu.common.loop cimport prefetch_row, unlikely
from ctensor._cpu.common.scratch cimport workspace

ctypedef fused cell_t:
    float
    double

ctypedef fused value_t:
    float
    double

ctypedef fused weight_t:
    float
    double

ctypedef int64_t (*Summer)(const RowSums*) noexcept nogil
ctypedef int64_t (*HeadSummer)(const HeadSums*) noexcept nogil


cdef extern from "ctensor/host/tiles.h" nogil:
    enum:
        FAR_ROWS "ct::FAR_ROWS"
        NEAR_ROWS "ct::NEAR_ROWS"
    void add_rows "ct::add_rows"(...)
    void compare_rows "ct::compare_rows"(...)
    void add_headed_rows "ct::add_headed_rows"(...)
    Summer widest "CT_WIDEST"(Summer function)
    HeadSummer widest_for_heads "CT_WIDEST"(HeadSummer function)


cdef enum:
    STRETCH = 32  # rows that stay cached from one tile to the next
    RUNS_AHEAD = 4


cdef inline void fold_rows(
    Fold fold, cell_t* target, int64_t width, const value_t** rows, const cell_t* weights,
    int64_t count, const cell_t* next_target,
) noexcept nogil:
    if fold == SUM:
        add_rows(target, width, rows, weights, count, next_target)
    elif cell_t is float and value_t is float or cell_t is double and value_t is double:
        compare_rows(target, width, rows, fold == HIGHEST, count, next_target)


cdef inline void sum_runs(
    Fold fold, const RowSums* job, const Updates* b, const cell_t* weights, const value_t** rows
) noexcept nogil:
    cdef int64_t place = job.runs.place, first = 0, last, ahead
    while first < b.count:
        while job.runs.ends[place] - job.runs.start <= first:
            place += 1
        last = min(job.runs.ends[place] - job.runs.start, first + STRETCH, b.count)
        ahead = min(place + RUNS_AHEAD, <int64_t> b.limit - 1)
        fold_rows[cell_t, value_t](
            fold, <cell_t*> (b.cells + place * b.place_step), b.width, rows + first,
            weights + first if weights != NULL else weights, last - first,
            <const cell_t*> (b.cells + ahead * b.place_step),
        )
        first = last


cdef inline int64_t find_targets(const Updates* b, cell_t** targets) noexcept nogil:
    """Stops at the first invalid place, and returns how many rows it found."""
    cdef int64_t count = 0, k
    cdef uint64_t place
    while count < b.count:
        place = place_at(b, count)
        if unlikely(place >= b.limit):
            break
        targets[count] = <cell_t*> (b.cells + <int64_t> place * b.place_step)
        count += 1
    for k in range(NEAR_ROWS if count else 0):
        targets[count + k] = targets[count - 1]
    return count


cdef inline int64_t sum_singly(
    Fold fold, const Updates* b, const cell_t* weights, const value_t** rows
) noexcept nogil:
    cdef cell_t** targets = <cell_t**> workspace().cell_rows
    cdef int64_t count = find_targets[cell_t](b, targets), k
    for k in range(count):
        fold_rows[cell_t, value_t](
            fold, targets[k], b.width, rows + k, weights + k if weights != NULL else weights, 1,
            <const cell_t*> targets[k + NEAR_ROWS],
        )
    return count


cdef inline int64_t sum_as(
    Fold fold, const RowSums* job, const cell_t* weights, const value_t* values
) noexcept nogil:
    cdef Updates b = job.block[0]
    cdef const value_t** rows = <const value_t**> workspace().value_rows
    cdef int64_t step = b.value_step // <int64_t> sizeof(value_t), k
    for k in range(b.count):
        rows[k] = values + (k if b.value_offsets == NULL else b.value_offsets[k]) * step
    for k in range(FAR_ROWS if b.count else 0):
        rows[b.count + k] = rows[b.count - 1]
    for k in range(min(b.count, NEAR_ROWS)):
        prefetch_row(<const char*> rows[k], 0, 0, b.width * sizeof(value_t))
    if job.runs.ends == NULL:
        return sum_singly(fold, &b, weights, rows)
    sum_runs(fold, job, &b, weights, rows)
    return b.count


cdef int64_t sum_any(const RowSums* job) noexcept nogil:
    cdef const Updates* b = job.block
    if job.cell_dtype == FLOAT32:
        return sum_as(SUM, job, <const float*> b.weights, <const float*> b.values)
    if job.value_dtype == FLOAT32:
        return sum_as(SUM, job, <const double*> b.weights, <const float*> b.values)
    return sum_as(SUM, job, <const double*> b.weights, <const double*> b.values)


cdef int64_t compare_any(const RowSums* job) noexcept nogil:
    cdef Fold fold = HIGHEST if job.fold == HIGHEST else LOWEST
    if job.cell_dtype == FLOAT32:
        return sum_as(fold, job, <const float*> NULL, <const float*> job.block.values)
    return sum_as(fold, job, <const double*> NULL, <const double*> job.block.values)


cdef inline void find_rows(const Items* items, int64_t count, const value_t** rows) noexcept nogil:
    cdef const value_t* data = <const value_t*> items.data
    cdef int64_t k
    for k in range(count):
        rows[k] = data + (k if items.offsets == NULL else items.offsets[k]) * items.stride
    for k in range(FAR_ROWS if count else 0):
        rows[count + k] = rows[count - 1]


cdef inline int64_t sum_heads_as(
    const HeadSums* job, cell_t** targets, const value_t** rows, const weight_t** weights
) noexcept nogil:
    cdef int64_t* offsets = workspace().positions
    cdef int64_t count = find_targets[cell_t](job.block, targets), width = job.block.width
    cdef int64_t first = 0, last, column
    find_rows[value_t](&job.values, count, rows)
    find_rows[weight_t](&job.weights, count, weights)
    for column in range(width):
        offsets[column] = column // job.weight_span * job.weight_step
    while first < count:
        last = first + 1
        while last < min(count, first + STRETCH) and targets[last] == targets[first]:
            last += 1
        add_headed_rows(
            targets[first], width, job.weight_span, rows + first, weights + first, offsets,
            last - first, <const cell_t*> targets[last - 1 + NEAR_ROWS],
        )
        first = last
    return count


cdef inline int64_t sum_heads_by(const HeadSums* job, const weight_t** weights) noexcept nogil:
    cdef void** targets = workspace().cell_rows
    cdef const void** rows = workspace().value_rows
    if job.cell_dtype == FLOAT32:
        return sum_heads_as[float, float, weight_t](
            job, <float**> targets, <const float**> rows, weights
        )
    if job.values.dtype == FLOAT32:
        return sum_heads_as[double, float, weight_t](
            job, <double**> targets, <const float**> rows, weights
        )
    return sum_heads_as[double, double, weight_t](
        job, <double**> targets, <const double**> rows, weights
    )


cdef int64_t sum_any_heads(const HeadSums* job) noexcept nogil:
    cdef void* weights = workspace().weights
    if job.weights.dtype == FLOAT32:
        return sum_heads_by[float](job, <const float**> weights)
    return sum_heads_by[double](job, <const double**> weights)


cdef Summer widest_sum = widest(sum_any)
cdef Summer widest_comparison = widest(compare_any)
cdef HeadSummer widest_head_sum = widest_for_heads(sum_any_heads)


cdef int64_t sum_heads(const HeadSums* job) noexcept nogil:
    return widest_head_sum(job)


cdef int64_t sum_rows(const RowSums* job) noexcept nogil:
    return widest_sum(job) if job.fold == SUM else widest_comparison(job)
