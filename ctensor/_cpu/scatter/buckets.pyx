"""Cuts places into buckets, and sorts a Plan's updates by them."""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t

from ctensor._core.abi cimport INT32, View
from ctensor._core.threads cimport parallel_for, threads_for
from ctensor._cpu.common.scratch cimport workspace
from ctensor._cpu.scatter.tuning cimport BUCKET_BYTES, FEWEST_PLANNED_BINS
from ctensor._cpu.common.views cimport vector

import numpy as np

cdef enum:
    LINE_BITS = 3  # the places of a cache line, if they are 8 bytes each

ctypedef void (*Namer)(Buckets, const int64_t*, int64_t, int32_t*, uint16_t*) noexcept nogil


cdef extern from "ctensor/host/loop.h" nogil:
    Namer widest "CT_WIDEST"(Namer function)


cdef Buckets ranges_for(int64_t places, int64_t place_bytes, int64_t fewest) noexcept nogil:
    """Cache-sized ranges, or smaller ones if that makes `fewest`."""
    cdef int shift = 0
    while (places - 1) >> shift >= MOST_BUCKETS or (
        (place_bytes << shift < BUCKET_BYTES or (places - 1) >> shift >= MOST_BUCKETS // 2)
        and places >> (shift + 1) >= fewest and shift < 16
    ):
        shift += 1
    return Buckets(((places - 1) >> shift) + 1, 0, 1, shift, 0)


cdef Buckets dealt_lines(int64_t fewest, uint32_t skew) noexcept nogil:
    cdef int bits = 1
    while 1 << bits < min(fewest, MOST_BUCKETS):
        bits += 1
    return Buckets(1 << bits, skew, 0x9E3779B1U, LINE_BITS, 32 - bits)


cdef void name_each(
    Buckets buckets, const int64_t* data, int64_t count, int32_t* narrow, uint16_t* found
) noexcept nogil:
    cdef const int64_t[::1] places = vector(data, count)
    cdef int32_t[::1] labels = vector(narrow, count)
    cdef uint16_t[::1] names = vector(found, count)
    cdef int64_t k
    for k in range(count):
        labels[k] = places[k]
    for k in range(count):
        names[k] = bucket_of(buckets, labels[k])


cdef Namer name_widely = widest(name_each)


cdef void name_buckets(
    const Buckets* buckets, const int64_t* places, int64_t count, int32_t* labels, uint16_t* names
) noexcept nogil:
    """Narrow valid places to 32 bits, and write each one's bucket."""
    name_widely(buckets[0], places, count, labels, names)


@cython.final
cdef class BucketLayout:
    """The buckets that a Plan keeps."""

    cdef Layout layout
    cdef uint16_t[::1] memory

    @property
    def address(self):
        return <size_t> &self.layout

    @property
    def nbytes(self):
        return self.memory.nbytes


cdef struct Arrangement:
    const Layout* layout
    const int32_t* labels
    int64_t updates


cdef void arrange_task(void* context, int64_t chunk, int worker) noexcept nogil:
    """Dropped updates, whose labels are negative, go after the last bucket."""
    cdef const Arrangement* job = <Arrangement*> context
    cdef Buckets buckets = job.layout.buckets
    cdef int64_t first = chunk * CHUNK, count = min(CHUNK, job.updates - first), slot, k
    cdef const int32_t[::1] labels = vector(job.labels + first, count)
    cdef uint16_t[::1] origins = vector(job.layout.origins + first, count)
    cdef uint16_t[::1] places = vector(job.layout.places + first, count)
    cdef uint16_t[::1] names = vector(<uint16_t*> workspace().stage, count)
    cdef uint32_t[::1] cursors = vector(<uint32_t*> workspace().places, buckets.count + 1)
    cdef uint16_t* starts = job.layout.starts + chunk * (buckets.count + 1)
    for k in range(cursors.shape[0]):
        cursors[k] = 0
    for k in range(count):
        names[k] = min(<uint32_t> labels[k] >> buckets.low, <uint32_t> buckets.count)
    for k in range(count):
        cursors[names[k]] += 1
    open_segments(cursors, vector(starts, buckets.count + 1))
    for k in range(count):
        slot = cursors[names[k]]
        cursors[names[k]], origins[slot] = slot + 1, k
        places[slot] = labels[k] & (1 << buckets.low) - 1


cdef object bucket_layout(const View* labels, int64_t bins):
    """`Backend.arrange`."""
    cdef int64_t updates = labels.shape[0], chunks = (updates - 1) // CHUNK + 1
    # With fewer updates, most of the table's cache lines would be swept in for nothing.
    if labels.dtype != INT32 or not (
        FEWEST_PLANNED_BINS <= bins <= min(MOST_BUCKETS << 16, 4 * updates)
    ):
        return None
    cdef BucketLayout kept = BucketLayout.__new__(BucketLayout)
    cdef Layout* layout = &kept.layout
    layout.buckets = ranges_for(bins, sizeof(double), 1)
    kept.memory = np.empty(2 * updates + chunks * (layout.buckets.count + 1), np.uint16)
    layout.origins = &kept.memory[0]
    layout.places, layout.starts = layout.origins + updates, layout.origins + 2 * updates
    cdef Arrangement job = Arrangement(layout, <const int32_t*> labels.data, updates)
    cdef int threads = threads_for(updates)
    with nogil:
        parallel_for(arrange_task, &job, chunks, threads)
    return kept
