"""Sums of dense float rows, in unrolled tiles. Over a run of one place, a tile stays in registers.

Each cell still gets its updates one by one and in order, so the bits are a plain loop's.
"""

from libc.stdint cimport int64_t, uint64_t

from ctensor._core.abi cimport FLOAT32
from ctensor._cpu.scatter.leaves cimport Updates, place_at
from ctensor._cpu.loop cimport prefetch_row, unlikely
from ctensor._cpu.scratch cimport workspace

ctypedef fused cell_t:
    float
    double

ctypedef fused value_t:
    float
    double

ctypedef int64_t (*Summer)(const RowSums*) noexcept nogil


cdef extern from "ctensor/host/tiles.h" nogil:
    enum:
        FAR_ROWS "ct::FAR_ROWS"
        NEAR_ROWS "ct::NEAR_ROWS"
    void add_rows "ct::add_rows"(...)
    Summer widest "CT_WIDEST"(Summer function)


cdef enum:
    STRETCH = 32  # rows that stay cached from one tile to the next
    RUNS_AHEAD = 4


cdef inline void sum_runs(
    const RowSums* job, const Updates* b, const cell_t* weights, const value_t** rows
) noexcept nogil:
    cdef int64_t place = job.runs.place, first = 0, last, ahead
    while first < b.count:
        while job.runs.ends[place] - job.runs.start <= first:
            place += 1
        last = min(job.runs.ends[place] - job.runs.start, first + STRETCH, b.count)
        ahead = min(place + RUNS_AHEAD, <int64_t> b.limit - 1)
        add_rows(
            <cell_t*> (b.cells + place * b.place_step), b.width, rows + first,
            weights + first if weights != NULL else weights, last - first,
            <const cell_t*> (b.cells + ahead * b.place_step),
        )
        first = last


cdef inline int64_t sum_singly(
    const Updates* b, const cell_t* weights, const value_t** rows
) noexcept nogil:
    cdef cell_t** targets = <cell_t**> workspace().cell_rows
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
    for k in range(count):
        add_rows(
            targets[k], b.width, rows + k, weights + k if weights != NULL else weights, 1,
            <const cell_t*> targets[k + NEAR_ROWS],
        )
    return count


cdef inline int64_t sum_as(
    const RowSums* job, const cell_t* weights, const value_t* values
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
        return sum_singly(&b, weights, rows)
    sum_runs(job, &b, weights, rows)
    return b.count


cdef int64_t sum_any(const RowSums* job) noexcept nogil:
    cdef const Updates* b = job.block
    if job.cell_dtype == FLOAT32:
        return sum_as(job, <const float*> b.weights, <const float*> b.values)
    if job.value_dtype == FLOAT32:
        return sum_as(job, <const double*> b.weights, <const float*> b.values)
    return sum_as(job, <const double*> b.weights, <const double*> b.values)


cdef Summer widest_sum = widest(sum_any)


cdef int64_t sum_rows(const RowSums* job) noexcept nogil:
    return widest_sum(job)
