"""The parallel loop of every kernel.

A kernel is an object that holds its arrays as typed memoryviews, and a task is one of its methods:

    cdef Workers workers = workers_for(count)
    with nogil:
        workers.chunks(<Task> Scale.apply, kernel, count, 4096)

Tasks must not wait for each other, since any of them may run on the calling thread, in any order.
Slicing a memoryview updates a counter that all its slices share. So a task slices its Workspace
freely, but indexes a shared array from `part.first`.
"""

cimport cython
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdint cimport int64_t

from ctensor._core.threads cimport parallel_for, threads_for
from ctensor._cpu.common.loop cimport BLOCK

import numpy as np

cdef enum:
    ALIGNMENT = 128
    ENTRIES = BLOCK + 64  # a loop may write a group past the end, or look ahead
    BUFFERS_BYTES = 86 * ENTRIES  # the 85 rows of `new_workspace`, rounded up to the alignment

cdef struct Loop:
    Task task
    PyObject* kernel
    PyObject** spaces
    int64_t items, parts
    int64_t length  # of each part but the last; 0 for nearly equal parts

# Lists of Workspaces that no call is using. Acquiring their memoryviews anew would cost more than
# a small scatter does.
cdef list idle = []
cdef list last_used = None  # kept apart, since `idle` would reallocate as it empties and refills


@cython.final
@cython.no_gc
cdef class Workspace:
    pass


cdef Workspace new_workspace(int worker):
    cdef Workspace space = Workspace.__new__(Workspace)
    space.worker = worker
    memory = np.empty(ALIGNMENT + BUFFERS_BYTES + STAGE_BYTES, np.uint8)
    cdef size_t start = -<size_t> memory.__array_interface__["data"][0] % ALIGNMENT
    # Each row has a byte for every entry, so a buffer takes as many rows as its items have bytes.
    rows = memory[start : start + BUFFERS_BYTES].reshape(-1, ENTRIES)
    (
        space.places, space.picks, space.positions, space.index_offsets, space.value_offsets,
        space.weight_offsets,
    ) = rows[:48].reshape(6, -1).view(np.int64)
    space.values, space.weights = rows[48:80].reshape(2, -1)
    space.keys, space.wanted = rows[80:84].ravel().view(np.uint32), rows[84]
    space.stage = memory[start + BUFFERS_BYTES :][:STAGE_BYTES]
    return space


cdef void run_part(void* context, int64_t number, int worker) noexcept nogil:
    cdef const Loop* loop = <const Loop*> context
    cdef Part part = Part(number, number * loop.length, min((number + 1) * loop.length, loop.items))
    if loop.length == 0:
        part.first = part_start(loop.items, loop.parts, number)
        part.last = part_start(loop.items, loop.parts, number + 1)
    loop.task(<object> loop.kernel, part, <Workspace> loop.spaces[worker])


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Workers:
    """The threads of one call, each with a Workspace."""

    def __dealloc__(self):
        global last_used
        with cython.critical_section(idle):
            self.spaces, last_used = last_used, self.spaces
        if self.spaces is not None:
            idle.append(self.spaces)

    cdef int64_t parts_for(self, int64_t items) noexcept nogil:
        """How many parts keep the workers busy. A result's bits must not depend on it."""
        return 1 if self.count == 1 else max(min(items, PARTS_PER_WORKER * self.count), 1)

    cdef void each(self, Task task, object kernel, int64_t items) noexcept nogil:
        """One task for each item."""
        self.chunks(task, kernel, items, 1)

    cdef void split(self, Task task, object kernel, int64_t items, int64_t parts) noexcept nogil:
        """One task for each of `parts` nearly equal runs of the items, empty ones too."""
        cdef Loop loop = Loop(task, <PyObject*> kernel, self.by_worker, items, parts, 0)
        parallel_for(run_part, &loop, parts, self.count)

    cdef void chunks(self, Task task, object kernel, int64_t items, int64_t length) noexcept nogil:
        """One task for every `length` items."""
        cdef Loop loop = Loop(task, <PyObject*> kernel, self.by_worker, items, 0, length)
        parallel_for(run_part, &loop, divide_up(items, length), self.count)


cdef Workers workers_for(int64_t work):
    """As many workers as pay on a job that costs as much as moving `work` elements."""
    global last_used
    cdef Workers workers = Workers.__new__(Workers)
    workers.count = threads_for(work)
    with cython.critical_section(idle):
        workers.spaces, last_used = last_used, None
    if workers.spaces is None or len(workers.spaces) < workers.count:
        find_workspaces(workers)
    workers.by_worker = PySequence_Fast_ITEMS(workers.spaces)
    workers.own = <Workspace> workers.by_worker[0]
    return workers


cdef int find_workspaces(Workers workers) except -1:
    if workers.spaces is None:
        try:
            workers.spaces = idle.pop()
        except IndexError:
            workers.spaces = []
    try:
        while len(workers.spaces) < workers.count:
            workers.spaces.append(new_workspace(len(workers.spaces)))
    except MemoryError:
        if not workers.spaces:
            raise
        # Fewer threads will do, and the kernel needs some memory too.
        workers.count = max(len(workers.spaces) // 2, 1)
        del workers.spaces[workers.count:]
    return 0


def release_workspaces():
    global last_used
    with cython.critical_section(idle):
        _dropped, last_used = last_used, None
    del idle[:]
