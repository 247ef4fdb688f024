"""Chooses the algorithm for a scatter. docs/architecture.md compares them."""

from libc.stdint cimport int64_t

from ctensor._core.abi cimport Access, Scatter, product
from ctensor._core.threads cimport threads_for
from ctensor._cpu.scatter.binned cimport scatter_by_buckets, suits_buckets
from ctensor._cpu.scatter.groups cimport scatter_by_groups, suits_groups
from ctensor._cpu.scatter.lanes cimport lane_count, reset_fresh_cells, scatter_by_lanes
from ctensor._cpu.scatter.ordered cimport scatter_in_order
from ctensor._cpu.blocks.check cimport check_access


cdef bint run_scatter(const Access* access, const Scatter* work) except -1:
    cdef int threads = threads_for(product(access.shape, access.ndim))
    cdef int64_t lanes = lane_count(access, work, threads)
    cdef bint planned = access.grouping.offsets != NULL
    cdef bint by_groups = planned and suits_groups(access, work, lanes != 0)
    # Lanes and fresh cells can be thrown away, so they check the indices as they go.
    cdef bint disposable = lanes or work.fresh_cells
    if not work.trusted and not check_access(access, not (disposable or planned)):
        return False
    if lanes and not by_groups:
        return scatter_by_lanes(access, work, lanes, threads)
    if work.fresh_cells:
        reset_fresh_cells(work)
    if by_groups:
        scatter_by_groups(access, work, threads)
        return True
    # After the check, an invalid index is another thread's doing, and too late to raise.
    if suits_buckets(access, work):
        return scatter_by_buckets(access, work, threads) or not disposable
    return scatter_in_order(access, work, threads) or not disposable
