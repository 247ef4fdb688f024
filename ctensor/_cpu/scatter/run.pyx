"""A scatter from start to end: check what must be checked first, then run the chosen method."""

from libc.stdint cimport INT64_MAX, int64_t

from ctensor._core.abi cimport Access, Scatter, product
from ctensor._core.threads cimport threads_for
from ctensor._cpu.common.check cimport check_access
from ctensor._cpu.common.loop cimport BLOCK
from ctensor._cpu.scatter.apply cimport Job, Share, apply_share, job_of, whole_share
from ctensor._cpu.scatter.choose cimport Sizes, lane_count, may_crowd
from ctensor._cpu.scatter.groups cimport scatter_by_groups, suits_groups
from ctensor._cpu.scatter.lanes cimport reset_fresh_cells, scatter_by_lanes
from ctensor._cpu.scatter.ordered cimport scatter_in_order
from ctensor._cpu.scatter.survey cimport Course, set_course, sizes_of


cdef bint run_scatter(const Access* access, const Scatter* work) except -1:
    cdef int64_t elements = product(access.shape, access.ndim)
    cdef int threads = threads_for(elements)
    cdef Job job = job_of(access, work, INT64_MAX)
    cdef bint planned = access.grouping.offsets != NULL, has_lanes = False, by_groups = False
    cdef Sizes sizes
    if elements > BLOCK:
        sizes = sizes_of(&job)
        has_lanes = lane_count(&sizes, threads) != 0
        by_groups = planned and suits_groups(access, has_lanes, may_crowd(&sizes))
    # Lanes and fresh cells can be thrown away, so they check the indices as they go.
    cdef bint disposable = has_lanes or work.fresh_cells
    if not work.trusted and not check_access(access, not (disposable or planned)):
        return False
    if has_lanes and not by_groups:
        return scatter_by_lanes(access, work, threads)
    if work.fresh_cells:
        reset_fresh_cells(work)
    if by_groups:
        scatter_by_groups(access, work, threads)
        return True
    # After the check, an invalid index is another thread's doing, and too late to raise.
    cdef Share share
    if elements <= BLOCK:
        share = whole_share(&job)
        return apply_share(&job, &share) or not disposable
    cdef Course course
    set_course(&course, access, work, threads)
    return scatter_in_order(&course) or not disposable
