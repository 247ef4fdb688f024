"""Passes over an access that read only its indices: to check them, or to write out their places."""

from libc.stdint cimport int64_t

from ctensor._core.abi cimport INT32, INT64, INVALID, Access, Index, product, resolve
from ctensor._core.threads cimport Task, parallel_for, part_start, threads_for
from ctensor._cpu.common.load cimport Items, Span, convert_items
from ctensor._cpu.common.resolve cimport (
    SOME_INVALID, Places, masked, next_span, places_of, resolve_index, resolve_places,
)
from ctensor._cpu.common.loop cimport BLOCK
from ctensor._cpu.common.scratch cimport workspace
from ctensor._cpu.common.views cimport vector


cdef struct Sweep:
    const Access* access
    int64_t updates
    int64_t tasks
    bint indices_too
    bint failed


cdef bint is_valid(const Access* access, const Index* index, Span span) noexcept nogil:
    cdef int64_t[::1] positions = vector(workspace().places, span.count)
    return (
        resolve_index(access, index, span, positions) != SOME_INVALID
        or masked(access, span, positions, SOME_INVALID) != SOME_INVALID
    )


cdef void check_task(void* context, int64_t task, int worker) noexcept nogil:
    cdef Sweep* sweep = <Sweep*> context
    cdef const Access* access = sweep.access
    cdef int64_t first = part_start(sweep.updates, sweep.tasks, task)
    cdef int64_t last = part_start(sweep.updates, sweep.tasks, task + 1)
    cdef const Index* index
    cdef Span span
    cdef int part
    while first < last:
        span = next_span(access, first, last)
        first += span.count
        if access.source.operand.data != NULL and not is_valid(access, &access.source, span):
            sweep.failed = True
        for part in range(access.index_count if sweep.indices_too else 0):
            index = &access.indices[part]
            if can_fail(index) and not is_valid(access, index, span):
                sweep.failed = True


cdef inline bint can_fail(const Index* index) noexcept nogil:
    return resolve(index.size, index.size, index.mode) == INVALID


cdef void locate_task(void* context, int64_t task, int worker) noexcept nogil:
    cdef Sweep* sweep = <Sweep*> context
    cdef const Access* access = sweep.access
    cdef Places places = places_of(access)
    cdef int64_t[::1] found = vector(workspace().places, BLOCK)
    cdef int64_t first = part_start(sweep.updates, sweep.tasks, task)
    cdef int64_t last = part_start(sweep.updates, sweep.tasks, task + 1)
    cdef int dtype = access.stream.dtype
    cdef Span span
    while first < last:
        span = next_span(access, first, last)
        if resolve_places(access, &places, span, found) == SOME_INVALID:
            sweep.failed = True
        convert_items(
            Items(<char*> &found[0], INT64, 1, NULL), span.count, dtype,
            access.stream.data + first * (4 if dtype == INT32 else 8), 1,
        )
        first += span.count


cdef bint run_sweep(Task task, const Access* access, bint indices_too) except -1:
    cdef int64_t updates = product(access.shape, access.update_ndim)
    cdef int threads = threads_for(updates // 2)
    cdef int64_t tasks = 1 if threads == 1 else 4 * threads
    cdef Sweep sweep = Sweep(access, updates, tasks, indices_too, False)
    if updates <= BLOCK:
        task(&sweep, 0, 0)
    else:
        with nogil:
            parallel_for(task, &sweep, sweep.tasks, threads)
    return not sweep.failed


cdef bint check_access(const Access* access, bint indices_too) except -1:
    """Whether the source is valid and, if asked, the indices."""
    if not indices_too and access.source.operand.data == NULL:
        return True
    return run_sweep(check_task, access, indices_too)


cdef bint locate_updates(const Access* access) except -1:
    """`Backend.locate`. The table is dense, so a place is a cell."""
    return run_sweep(locate_task, access, True)
