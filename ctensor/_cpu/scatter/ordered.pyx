"""Divides a scatter, or one lane of it, so that each cell's updates stay in order.

Slices are divided first, since that repeats little work. An owner has a range of places, reads the
whole index and keeps its own.
"""

from libc.stdint cimport INT64_MAX, int64_t

from ctensor._core.abi cimport Access, Scatter, product
from ctensor._core.reducers cimport REDUCERS
from ctensor._core.threads cimport parallel_for, part_start
from ctensor._cpu.common.slices cimport narrow_access
from ctensor._cpu.scatter.apply cimport Job, Share, apply_share, job_of, state_bytes, whole_share
from ctensor._cpu.scatter.binned cimport bucket_bytes, scatter_by_buckets
from ctensor._cpu.scatter.choose cimport (
    BY_AXIS, BY_BUCKETS, BY_NEIGHBOURS, BY_OWNERS, BY_SLICES, takes_turns,
)
from ctensor._cpu.scatter.crowd cimport apply_in_stretches
from ctensor._cpu.scatter.neighbours cimport neighbour_bytes, scatter_by_neighbours
from ctensor._cpu.scatter.survey cimport Course, cut_evenly, free_parts
from ctensor._cpu.common.scratch cimport Scratch, borrow_scratch, return_scratch
from ctensor._cpu.scatter.tuning cimport FEW_OWNERS, NARROWEST_TILE_BYTES

cdef struct Ordered:
    const Course* course
    Parts parts
    bint failed


cdef void cut_into_parts(Course* course, Parts* parts) noexcept nogil:
    cdef Job* job = &course.job
    cdef int threads = course.method.threads
    parts.count = 1
    if course.method.division == BY_AXIS:
        parts.count = threads
    elif course.method.division == BY_SLICES:
        if job.slices.count < threads and job.slices.tile > 1:
            job[0] = job_of(job.access, job.work, widest_tile(job, threads))
        parts.count = min(job.slices.count, 4 * threads)
    elif course.method.division == BY_OWNERS:
        parts.count = min(threads, MAX_OWNERS)
        cut_evenly(
            job, 0, product(job.access.shape, job.access.update_ndim), parts.count, parts.edges
        )


cdef inline int64_t widest_tile(const Job* job, int threads) noexcept nogil:
    cdef int64_t narrowest = NARROWEST_TILE_BYTES // state_bytes(job.work)
    return max((job.slices.tile - 1) // threads + 1, narrowest)


cdef bint apply_part(
    const Course* course, const Parts* parts, int64_t part, Share share
) noexcept nogil:
    cdef int64_t slices = share.last_slice
    if course.method.division == BY_OWNERS:
        share.first_place, share.last_place = parts.edges[part], parts.edges[part + 1]
        share.large_part = parts.count <= FEW_OWNERS
    else:
        share.first_slice = part_start(slices, parts.count, part)
        share.last_slice = part_start(slices, parts.count, part + 1)
    return apply_in_stretches(&course.job, &share, &course.crowd)


cdef int64_t turn_bytes(const Course* course, int64_t updates) noexcept nogil:
    """The scratch of `take_turn`, for this many updates or one more."""
    if course.method.division == BY_NEIGHBOURS:
        return neighbour_bytes(updates + 1)
    return bucket_bytes(course, updates) if course.method.division == BY_BUCKETS else 0


cdef bint take_turn(const Course* course, const Share* share, char* scratch) noexcept nogil:
    """Apply a share on all the threads."""
    if course.method.division == BY_NEIGHBOURS:
        return scatter_by_neighbours(&course.job, share, course.method.threads, scratch)
    return scatter_by_buckets(course, share, scratch)


cdef void part_task(void* context, int64_t part, int worker) noexcept nogil:
    cdef Ordered* ordered = <Ordered*> context
    if not apply_part(ordered.course, &ordered.parts, part, whole_share(&ordered.course.job)):
        ordered.failed = True


cdef void axis_task(void* context, int64_t part, int worker) noexcept nogil:
    """Apply one range of an update axis along which the table moves, as an access of its own."""
    cdef Ordered* ordered = <Ordered*> context
    cdef Access access = ordered.course.job.access[0]
    cdef const Scatter* work = ordered.course.job.work
    cdef int64_t parts = ordered.parts.count
    cdef int axis = 0, r
    while free_parts(&access, axis) < parts:
        axis += 1
    cdef int64_t extent = access.shape[axis]
    cdef int64_t moved = narrow_access(
        &access, axis, part_start(extent, parts, part), part_start(extent, parts, part + 1)
    )
    cdef Job job = job_of(&access, work, INT64_MAX)
    cdef Share share = whole_share(&job)
    for r in range(work.reduction_count):
        share.cells[r] += moved * REDUCERS[work.reductions[r].reducer].state_size
    if not apply_share(&job, &share):
        ordered.failed = True


cdef bint scatter_in_order(Course* course) except -1:
    """False if some index was invalid; the other updates are applied."""
    cdef Ordered ordered
    cdef Share share = whole_share(&course.job)
    cdef Scratch scratch
    ordered.course, ordered.failed = course, False
    if takes_turns(course.method):
        scratch = borrow_scratch(turn_bytes(course, share.last_update))
        with nogil:
            ordered.failed = not take_turn(course, &share, scratch.data)
        return_scratch(scratch)
        return not ordered.failed
    with nogil:
        cut_into_parts(course, &ordered.parts)
        parallel_for(
            axis_task if course.method.division == BY_AXIS else part_task, &ordered,
            ordered.parts.count, course.method.threads,
        )
    return not ordered.failed
