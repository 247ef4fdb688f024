"""Cuts updates into chunks and bins into buckets, both cache-sized, and sorts chunks by bucket."""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t

from ctensor._core.abi cimport INT32, View
from ctensor._core.threads cimport parallel_for, threads_for
from ctensor._cpu.loop cimport GROUP, prefetch_far

import numpy as np

cdef enum:
    BUCKET_BYTES = 1 << 18
    FEWEST_PLANNED_BINS = 1 << 21


cdef Buckets buckets_for(int64_t updates, int64_t bins, int64_t cell_bytes) noexcept nogil:
    """The sizes, without the arrays. There are at most MOST_BINS bins."""
    cdef int shift = 0
    while shift < 16 and (
        cell_bytes << shift < BUCKET_BYTES or (bins - 1) >> shift >= MOST_BUCKETS // 2
    ):
        shift += 1
    return Buckets((updates - 1) // CHUNK + 1, ((bins - 1) >> shift) + 1, shift, NULL, NULL, NULL)


cdef void sort_chunk(
    const Buckets* buckets, int64_t chunk, const int32_t* labels, int64_t count, uint16_t* origins
) noexcept nogil:
    """A stable counting sort of one chunk's private labels. Negative ones go after the rest."""
    cdef Buckets b = buckets[0]
    cdef uint16_t* starts = b.starts + chunk * (b.count + 1)
    cdef uint16_t* places = b.places + chunk * CHUNK
    cdef uint32_t cursors[MOST_BUCKETS + 1]
    cdef uint32_t group[GROUP]
    cdef uint32_t slots[GROUP]
    cdef uint32_t skipped = b.count, mask = (1 << b.shift) - 1, total = 0, slot
    cdef int64_t whole = count // GROUP * GROUP, at, k, j
    for k in range(b.count + 1):
        cursors[k] = 0
    for at in range(count // GROUP):
        k = at * GROUP
        prefetch_far(<char*> places, k, sizeof(uint16_t))
        for j in range(GROUP):
            group[j] = min(<uint32_t> labels[k + j] >> b.shift, skipped)
        for j in range(GROUP):
            cursors[group[j]] += 1
    for k in range(whole, count):
        cursors[min(<uint32_t> labels[k] >> b.shift, skipped)] += 1
    for k in range(b.count + 1):
        starts[k] = total
        total += cursors[k]
        cursors[k] = starts[k]
    for at in range(count // GROUP):
        k = at * GROUP
        for j in range(GROUP):
            group[j] = labels[k + j]
        for j in range(GROUP):
            slots[j] = advance(cursors + min(group[j] >> b.shift, skipped))
        for j in range(GROUP):
            origins[slots[j]], places[slots[j]] = k + j, group[j] & mask
    for k in range(whole, count):
        slot = advance(cursors + min(<uint32_t> labels[k] >> b.shift, skipped))
        origins[slot], places[slot] = k, labels[k] & mask


cdef inline uint32_t advance(uint32_t* cursor) noexcept nogil:
    cursor[0] += 1
    return cursor[0] - 1


@cython.final
cdef class BucketLayout:
    """The buckets that a Plan keeps."""

    cdef Buckets buckets
    cdef uint16_t[::1] memory

    @property
    def address(self):
        return <size_t> &self.buckets

    @property
    def nbytes(self):
        return self.memory.nbytes


cdef struct Arrangement:
    const Buckets* buckets
    const int32_t* labels
    int64_t updates


cdef void arrange_task(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef const Arrangement* job = <Arrangement*> context
    cdef int64_t first = chunk * CHUNK
    sort_chunk(
        job.buckets, chunk, job.labels + first, min(CHUNK, job.updates - first),
        job.buckets.origins + first,
    )


cdef object bucket_layout(const View* labels, int64_t bins):
    """`Backend.arrange`."""
    cdef int64_t updates = labels.shape[0]
    # With fewer updates, most of the table's cache lines would be swept in for nothing.
    if labels.dtype != INT32 or not FEWEST_PLANNED_BINS <= bins <= min(MOST_BINS, 4 * updates):
        return None
    cdef BucketLayout layout = BucketLayout.__new__(BucketLayout)
    cdef Buckets* b = &layout.buckets
    b[0] = buckets_for(updates, bins, sizeof(double))
    layout.memory = np.empty(2 * updates + b.chunks * (b.count + 1), np.uint16)
    b.origins = &layout.memory[0]
    b.places, b.starts = b.origins + updates, b.origins + 2 * updates
    cdef Arrangement job = Arrangement(b, <const int32_t*> labels.data, updates)
    cdef int threads = threads_for(updates)
    with nogil:
        parallel_for(arrange_task, &job, b.chunks, threads)
    return layout
