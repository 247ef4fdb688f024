"""For each group and column, the row that holds the extreme. The gradient of a maximum needs that.

Tasks take equal runs of the sorted members, so they share a hub. A task that starts inside a group
keeps those winners apart, and they are merged in order at the end. The first of equals always wins.
"""

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset
from libcpp.algorithm cimport lower_bound, upper_bound

from ctensor._core.abi cimport FLOAT32
from ctensor._core.storage cimport Strided
from ctensor._core.threads cimport parallel_for, part_start, threads_for
from ctensor._cpu.common.loop cimport prefetch_row
from ctensor._cpu.common.scratch cimport Scratch, borrow_scratch, return_scratch, workspace

# These affect only speed.
cdef enum:
    BAND = 1024  # columns whose extremes are held at once
    ROWS_AHEAD = 16
    REQUESTED_BYTES = 512
    TASKS_PER_THREAD = 4

ctypedef fused real_t:
    float
    double

cdef struct Contest:
    const int64_t* offsets
    const int32_t* rows
    const char* table
    int dtype
    int sign  # -1 turns a minimum into a maximum
    int64_t bins, members, length, width, tasks
    int32_t* winners
    int32_t* latecomers  # (tasks, width)

ctypedef void (*Runner)(const Contest*, int64_t) noexcept nogil


cdef extern from "ctensor/host/edges.h" nogil:
    bint overtakes "ct::overtakes"(...)
    void challenge "ct::challenge"(...)
    Runner widest "CT_WIDEST"(Runner function)


cdef inline int32_t row_of(const Contest* job, int64_t member) noexcept nogil:
    if job.rows == NULL:
        return <int32_t> member
    return job.rows[member] + <int32_t> (job.length if job.rows[member] < 0 else 0)


cdef inline void hold_contest(
    const Contest* job, int64_t first, int64_t last, int32_t* winners, const real_t* table
) noexcept nogil:
    cdef real_t* best = <real_t*> workspace().stage
    cdef real_t sign = job.sign
    cdef int64_t left = 0, count, size, member, k, step = job.width * sizeof(real_t)
    cdef int32_t row
    while left < job.width:
        count = min(job.width - left, BAND)
        size = min(count * <int64_t> sizeof(real_t), REQUESTED_BYTES)
        for member in range(first, last):
            row = row_of(job, min(member + ROWS_AHEAD, job.members - 1))
            prefetch_row(<const char*> (table + left), row, step, size)
            row = row_of(job, member)
            if member > first:
                challenge(best, winners + left, table + row * job.width + left, sign, row, count)
            else:
                for k in range(count):
                    best[k], winners[left + k] = sign * table[row * job.width + left + k], row
        left += BAND


cdef inline void run_members(
    const Contest* job, int64_t first, int64_t last, int32_t* winners
) noexcept nogil:
    if first == last:
        memset(winners, 0, job.width * sizeof(int32_t))
    elif job.dtype == FLOAT32:
        hold_contest(job, first, last, winners, <const float*> job.table)
    else:
        hold_contest(job, first, last, winners, <const double*> job.table)


cdef void run_task(const Contest* job, int64_t task) noexcept nogil:
    cdef const int64_t* offsets = job.offsets
    cdef int64_t low = part_start(job.members, job.tasks, task)
    cdef int64_t high = part_start(job.members, job.tasks, task + 1)
    cdef int64_t group = lower_bound(offsets, offsets + job.bins, low) - offsets
    if offsets[group] > low:
        run_members(job, low, min(offsets[group], high), job.latecomers + task * job.width)
    while group < job.bins and (offsets[group] < high or high == job.members):
        run_members(
            job, offsets[group], min(offsets[group + 1], high), job.winners + group * job.width
        )
        group += 1


cdef Runner widest_task = widest(run_task)


cdef void contest_task(void* context, int64_t task, int worker) noexcept nogil:
    widest_task(<Contest*> context, task)


cdef void merge_latecomers(const Contest* job, const real_t* table) noexcept nogil:
    cdef int64_t width = job.width, task, low, group, k
    cdef const int64_t* offsets = job.offsets  # Cython 3.1 finds no overload for a const member
    cdef int32_t* held
    cdef int32_t* late
    for task in range(1, job.tasks):
        low = part_start(job.members, job.tasks, task)
        group = upper_bound(offsets, offsets + job.bins, low) - offsets - 1
        held, late = job.winners + group * width, job.latecomers + task * width
        for k in range(width if offsets[group] < low else 0):
            if overtakes(
                job.sign * table[late[k] * width + k], job.sign * table[held[k] * width + k]
            ):
                held[k] = late[k]


def winning_rows(
    Strided offsets not None, Strided rows, Strided table not None, Strided winners not None,
    bint highest,
):
    """Fill the int32 `winners`, (bins, width). NaN beats every number, and an empty group gets 0.

    The views are private, dense and not empty, and some group has a member. `table` is a float32 or
    float64 matrix with fewer than 2^31 rows. `rows` gives each sorted member a valid one, as int32,
    with negatives counting from the end; None stands for 0, 1, 2, ...
    """
    cdef Contest job
    job.offsets, job.bins = <const int64_t*> offsets.layout.data, winners.layout.shape[0]
    job.rows = <int32_t*> NULL if rows is None else <int32_t*> rows.layout.data
    job.table, job.dtype, job.sign = table.layout.data, table.layout.dtype, 1 if highest else -1
    job.length, job.width = table.layout.shape[0], table.layout.shape[1]
    job.members, job.winners = job.offsets[job.bins], <int32_t*> winners.layout.data
    cdef int threads = threads_for(job.members * job.width)
    job.tasks = 1 if threads == 1 else min(threads * TASKS_PER_THREAD, job.members)
    cdef Scratch scratch = borrow_scratch(job.tasks * job.width * sizeof(int32_t))
    job.latecomers = <int32_t*> scratch.data
    with nogil:
        parallel_for(contest_task, &job, job.tasks, threads)
        if job.dtype == FLOAT32:
            merge_latecomers(&job, <const float*> job.table)
        else:
            merge_latecomers(&job, <const double*> job.table)
    return_scratch(scratch)
