cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint8_t, uint32_t

cdef enum:
    STAGE_BYTES = 96 << 10
    PARTS_PER_WORKER = 4  # so that a worker that falls behind holds up little

# The items from `first` up to `last`: part `number` of a parallel loop.
cdef struct Part:
    int64_t number, first, last


# One worker's buffers. They hold nothing from one task to the next.
@cython.final
@cython.no_gc
cdef class Workspace:
    cdef int worker  # 0 is the calling thread
    # Each of these has BLOCK entries and a few to spare.
    cdef int64_t[::1] places, picks, positions, index_offsets, value_offsets, weight_offsets
    cdef uint32_t[::1] keys
    cdef uint8_t[::1] wanted
    cdef uint8_t[::1] values, weights  # bytes for BLOCK elements of any dtype
    cdef uint8_t[::1] stage            # STAGE_BYTES, for whatever else a task needs


# A method of the kernel's class, passed as `<Task> Class.method`.
ctypedef void (*Task)(object kernel, Part part, Workspace space) noexcept nogil


@cython.final
@cython.no_gc
cdef class Workers:
    cdef int count      # may be lowered, never raised
    cdef Workspace own  # the calling thread's, for work outside a parallel loop
    cdef list spaces
    cdef PyObject** by_worker

    cdef int64_t parts_for(self, int64_t items) noexcept nogil
    cdef void each(self, Task task, object kernel, int64_t items) noexcept nogil
    cdef void split(self, Task task, object kernel, int64_t items, int64_t parts) noexcept nogil
    cdef void chunks(self, Task task, object kernel, int64_t items, int64_t length) noexcept nogil


cdef Workers workers_for(int64_t work)


cdef inline int64_t part_start(int64_t items, int64_t parts, int64_t number) noexcept nogil:
    """Where a part begins when `items` are cut into `parts` nearly equal runs."""
    return items // parts * number + min(number, items % parts)


cdef inline int64_t divide_up(int64_t items, int64_t length) noexcept nogil:
    return (items + length - 1) // length
