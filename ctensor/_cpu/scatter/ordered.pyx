"""Scatters that give a plain loop's bits: threads divide the cells, never a cell's updates.

So the division may follow the thread count. Slices are divided first, since that repeats little
work. Failing that, each thread owns a range of places, reads the whole index and keeps its own.
"""

from libc.stdint cimport INT64_MAX, int64_t
from libcpp.algorithm cimport sort

from ctensor._core.abi cimport Access, Scatter, product
from ctensor._core.reducers cimport REDUCERS
from ctensor._core.threads cimport parallel_for, part_start
from ctensor._cpu.scatter.apply cimport Job, Share, apply_share, job_of, state_bytes, whole_share
from ctensor._cpu.blocks.load cimport Span
from ctensor._cpu.loop cimport BLOCK
from ctensor._cpu.blocks.resolve cimport resolve_places
from ctensor._cpu.blocks.slices cimport narrow_access
from ctensor._cpu.scratch cimport workspace
from ctensor._cpu.views cimport vector

cdef enum:
    NARROWEST_TILE_BYTES = 1024
    # Filtering the index costs more than it saves unless an update is slow: a wide row, or a miss
    # in every cache.
    SLOW_ROW_BYTES = 64
    UNCACHED_BYTES = 12 << 20
    FEW_OWNERS = 3

cdef struct Ordered:
    Job job
    Division division
    int axis  # an update axis along which the table moves, divided instead; or -1
    bint failed


cdef Job divide(
    const Access* access, const Scatter* work, int threads, Division* division
) noexcept nogil:
    cdef Job job = job_of(access, work, INT64_MAX)
    cdef int64_t cell_bytes = state_bytes(work)
    division.parts, division.by_place = 1, False
    if threads == 1:
        return job
    cdef int64_t row_bytes = job.slices.tile * cell_bytes
    if job.slices.count < threads and row_bytes >= threads * NARROWEST_TILE_BYTES:
        job = job_of(access, work, (job.slices.tile - 1) // threads + 1)
    if job.slices.count < threads and (
        row_bytes >= SLOW_ROW_BYTES
        or job.places.limit > UNCACHED_BYTES // (row_bytes if job.places.is_index else cell_bytes)
    ):
        divide_places(&job, min(threads, MAX_OWNERS), division)
    if division.parts < min(job.slices.count, threads):
        division.parts, division.by_place = min(job.slices.count, 4 * threads), False
    return job


cdef void divide_places(const Job* job, int owners, Division* division) noexcept nogil:
    """Cut at the quantiles of a sample, so that skewed indices still spread evenly."""
    cdef int64_t[::1] picks = vector(workspace().picks, BLOCK)
    cdef int64_t[::1] sample = vector(workspace().places, BLOCK)
    cdef int64_t updates = product(job.access.shape, job.access.update_ndim)
    cdef int64_t count = min(updates, 16 * owners + 224, BLOCK), skipped = 0, k
    for k in range(count):
        picks[k] = part_start(updates, count, k)
    resolve_places(job.access, &job.places, Span(0, count, &picks[0]), sample)
    sort(&sample[0], &sample[0] + count)
    while skipped < count and sample[skipped] < 0:
        skipped += 1
    if skipped == count:
        return
    division.parts, division.by_place = owners, True
    division.edges[0], division.edges[owners] = 0, job.places.limit
    for k in range(1, owners):
        division.edges[k] = sample[skipped + (count - skipped) * k // owners]


cdef void narrow_share(const Division* division, int64_t part, Share* share) noexcept nogil:
    cdef int64_t slices = share.last_slice
    if division.by_place:
        share.first_place, share.last_place = division.edges[part], division.edges[part + 1]
        share.large_part = division.parts <= FEW_OWNERS
    else:
        share.first_slice = part_start(slices, division.parts, part)
        share.last_slice = part_start(slices, division.parts, part + 1)


cdef void divided_task(void* context, int64_t part, int worker) noexcept nogil:
    cdef Ordered* ordered = <Ordered*> context
    cdef Share share = whole_share(&ordered.job)
    narrow_share(&ordered.division, part, &share)
    if not apply_share(&ordered.job, &share):
        ordered.failed = True


cdef void axis_task(void* context, int64_t part, int worker) noexcept nogil:
    """Apply the updates whose coordinate on `axis` lies in one range, as an access of their own."""
    cdef Ordered* ordered = <Ordered*> context
    cdef Access access = ordered.job.access[0]
    cdef const Scatter* work = ordered.job.work
    cdef int64_t extent = access.shape[ordered.axis], parts = ordered.division.parts
    cdef int64_t moved = narrow_access(
        &access, ordered.axis, part_start(extent, parts, part), part_start(extent, parts, part + 1)
    )
    cdef Job job = job_of(&access, work, INT64_MAX)
    cdef Share share = whole_share(&job)
    cdef int r
    for r in range(work.reduction_count):
        share.cells[r] += moved * REDUCERS[work.reductions[r].reducer].state_size
    if not apply_share(&job, &share):
        ordered.failed = True


cdef int independent_axis(const Access* access, int threads) noexcept nogil:
    cdef int d
    for d in range(access.update_ndim):
        # Ranges of the last axis must be long, or threads would share cache lines.
        if access.table.strides[d] and access.shape[d] >= threads * (
            32 if d == access.update_ndim - 1 else 1
        ):
            return d
    return -1


cdef bint scatter_in_order(const Access* access, const Scatter* work, int threads) except -1:
    """False if some index was invalid; the other updates are applied."""
    cdef Ordered ordered
    ordered.failed = False
    ordered.axis = independent_axis(access, threads) if threads > 1 else -1
    ordered.job = divide(access, work, threads if ordered.axis < 0 else 1, &ordered.division)
    if product(access.shape, access.ndim) <= BLOCK:
        divided_task(&ordered, 0, 0)
    elif ordered.axis < 0:
        with nogil:
            parallel_for(divided_task, &ordered, ordered.division.parts, threads)
    else:
        ordered.division.parts = threads
        with nogil:
            parallel_for(axis_task, &ordered, threads, threads)
    return not ordered.failed
