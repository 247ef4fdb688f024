"""Passes that read only indices: to check them, to write out their places, to find the largest."""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint64_t
from libcpp.vector cimport vector

from ctensor._core.abi cimport (
    INT32, INT64, INVALID, Access, Index, View, item_size, product, resolve,
)
from ctensor._core.layout cimport is_dense
from ctensor._cpu.common.load cimport Items, Span, convert_items, operand_items
from ctensor._cpu.common.loop cimport BLOCK
from ctensor._cpu.common.resolve cimport (
    SOME_INVALID, Outcome, Places, apply_mask, is_plain_index, next_span, places_of, resolve_index,
    resolve_places,
)
from ctensor._cpu.common.workers cimport Part, Task, Workers, Workspace, workers_for

import numpy as np

ctypedef fused index_t:
    int32_t
    int64_t

ctypedef int64_t (*Scan)(Items, int64_t, int64_t) noexcept nogil


cdef extern from "ctensor/host/loop.h" nogil:
    Scan widest "CT_WIDEST"(Scan function)


cdef enum:
    SHORT_SCAN = 1 << 15  # too brief to be worth a thread, or releasing the GIL
    RUNNING_MAXIMA = 16   # so that no comparison waits for the last


cdef inline int64_t signs_of(const index_t* index, int64_t count, uint64_t size) noexcept nogil:
    cdef uint64_t signs = 0
    cdef int64_t k
    for k in range(count):
        signs |= <int64_t> index[k] | (size - 1 - index[k])
    return signs


cdef int64_t signs_of_any(Items index, int64_t count, int64_t size) noexcept nogil:
    """Negative unless the whole of a plain index lies in 0..size-1."""
    if index.dtype == INT32:
        return signs_of(<const int32_t*> index.data, count, size)
    return signs_of(<const int64_t*> index.data, count, size)


cdef inline int64_t largest_of(const index_t* labels, int64_t count, int64_t least) noexcept nogil:
    cdef index_t maxima[RUNNING_MAXIMA]
    cdef int64_t start = 0, largest = least, k
    for k in range(RUNNING_MAXIMA):
        maxima[k] = least
    while start + RUNNING_MAXIMA <= count:
        for k in range(RUNNING_MAXIMA):
            maxima[k] = max(maxima[k], labels[start + k])
        start += RUNNING_MAXIMA
    for k in range(RUNNING_MAXIMA if start else 0):
        largest = max(largest, maxima[k])
    for k in range(start, count):
        largest = max(largest, labels[k])
    return largest


cdef int64_t largest_of_any(Items labels, int64_t count, int64_t least) noexcept nogil:
    if labels.dtype == INT32:
        return largest_of(<const int32_t*> labels.data, count, least)
    return largest_of(<const int64_t*> labels.data, count, least)


cdef Scan find_signs = widest(signs_of_any)
cdef Scan find_largest = widest(largest_of_any)


cdef bint is_valid(
    const Access* access, const Index* index, Span span, Workspace space
) noexcept nogil:
    if resolve(index.size, index.size, index.mode) != INVALID:
        return True  # its mode accepts anything
    cdef Items items = operand_items(access, &index.operand, span, &space.index_offsets[0])
    if is_plain_index(items) and find_signs(items, span.count, index.size) >= 0:
        return True
    cdef Outcome outcome = resolve_index(access, index, span, space.places, space)
    return outcome != SOME_INVALID or apply_mask(access, span, outcome, space) != SOME_INVALID


cdef bint are_valid(
    const Access* access, bint indices_too, int64_t first, int64_t last, Workspace space
) noexcept nogil:
    cdef Span span
    cdef int k
    while first < last:
        span = next_span(access, first, last)
        first += span.count
        if access.source.operand.data != NULL and not is_valid(access, &access.source, span, space):
            return False
        for k in range(access.index_count if indices_too else 0):
            if not is_valid(access, &access.indices[k], span, space):
                return False
    return True


@cython.final
cdef class IndexPass:
    cdef const Access* access
    cdef bint indices_too, failed

    cdef void check(self, Part part, Workspace space) noexcept nogil:
        if not are_valid(self.access, self.indices_too, part.first, part.last, space):
            self.failed = True

    cdef void locate(self, Part part, Workspace space) noexcept nogil:
        cdef const Access* access = self.access
        cdef Places places = places_of(access)
        cdef int dtype = access.stream.dtype
        cdef Span span
        while part.first < part.last:
            span = next_span(access, part.first, part.last)
            if resolve_places(access, &places, span, space) == SOME_INVALID:
                self.failed = True
            convert_items(
                Items(<char*> &space.places[0], INT64, 1, NULL), span.count, dtype,
                access.stream.data + span.first * item_size(dtype), 1,
            )
            part.first += span.count

    cdef bint run(self, Task task, const Access* access, Workers workers) noexcept:
        cdef int64_t updates = product(access.shape, access.update_ndim)
        self.access = access
        with nogil:
            workers.split(task, self, updates, workers.parts_for(updates // (8 * BLOCK)))
        return not self.failed


cdef bint check_access(const Access* access, bint indices_too, Workers workers) except -1:
    """Whether the source is valid and, if asked, the indices."""
    if not indices_too and access.source.operand.data == NULL:
        return True
    cdef int64_t updates = product(access.shape, access.update_ndim)
    if updates <= SHORT_SCAN:
        return are_valid(access, indices_too, 0, updates, workers.own)
    cdef vector[Access] distinct  # too large for a small thread's stack
    if access.where.data == NULL and access.source.operand.data == NULL:
        distinct.push_back(access[0])
        drop_repeats(distinct.data())
        access = distinct.data()
    cdef IndexPass kernel = IndexPass.__new__(IndexPass)
    kernel.indices_too = indices_too
    return kernel.run(<Task> IndexPass.check, access, workers)


cdef void drop_repeats(Access* access) noexcept:
    """Remove the update axes along which every index is expanded. Only the indices stay usable."""
    cdef int kept = 0, d, k
    cdef bint moves
    for d in range(access.update_ndim):
        moves = False
        access.shape[kept] = access.shape[d]
        for k in range(access.index_count):
            access.indices[k].operand.strides[kept] = access.indices[k].operand.strides[d]
            moves |= access.indices[k].operand.strides[d] != 0
        kept += moves
    access.ndim = access.update_ndim = max(kept, 1)


cdef bint check_indices(const Access* access) except -1:
    """`Backend.check`."""
    return check_access(access, True, workers_for(product(access.shape, access.update_ndim) // 2))


cdef bint locate_updates(const Access* access) except -1:
    """`Backend.locate`. The table is dense, so a place is a cell."""
    cdef Workers workers = workers_for(product(access.shape, access.update_ndim) // 2)
    cdef IndexPass kernel = IndexPass.__new__(IndexPass)
    return kernel.run(<Task> IndexPass.locate, access, workers)


@cython.final
cdef class LargestLabel:
    cdef Items labels
    cdef int64_t[::1] found  # by each part

    cdef void scan(self, Part part, Workspace space) noexcept nogil:
        cdef Items labels = self.labels
        labels.data += part.first * item_size(labels.dtype)
        self.found[part.number] = find_largest(labels, part.last - part.first, -1)


cdef int64_t largest_label(const View* labels) except -2:
    """The largest of some dense INT32 or INT64 labels, or -1 if that is larger."""
    cdef bint dense = is_dense(labels, False) or is_dense(labels, True)
    if labels.dtype not in (INT32, INT64) or not dense:
        raise ValueError("the labels must be contiguous, and int32 or int64")
    cdef int64_t count = product(labels.shape, labels.ndim)
    cdef Items items = Items(labels.data, labels.dtype, 1, NULL)
    if count <= SHORT_SCAN:
        return find_largest(items, count, -1)
    cdef Workers workers = workers_for(count // 4)
    cdef int64_t parts = workers.parts_for(count)
    cdef LargestLabel kernel = LargestLabel.__new__(LargestLabel)
    kernel.labels, kernel.found = items, np.empty(parts, np.int64)
    with nogil:
        workers.split(<Task> LargestLabel.scan, kernel, count, parts)
    return find_largest(Items(<char*> &kernel.found[0], INT64, 1, NULL), parts, -1)
