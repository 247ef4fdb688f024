"""A planned scatter of single values into a table that no cache holds.

Missing the caches on every update costs more than moving each value twice. The Plan cuts the
updates into chunks and the bins into buckets, both cache-sized, and sorts each chunk by bucket,
stably. A scatter first copies the values into that order, and then gives each bucket its segment of
every chunk in turn. Each cell still gets its updates in their order.
"""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from ctensor._core.abi cimport INT32, Access, Scatter, View, item_size
from ctensor._core.reducers cimport FIRST_STATISTIC
from ctensor._core.threads cimport parallel_for, threads_for
from ctensor._cpu.apply cimport Block, Job, Share, apply_block, job_of, state_bytes, whole_share
from ctensor._cpu.load cimport Items, Span
from ctensor._cpu.loop cimport BLOCK, CACHE_LINE, GROUP, prefetch_at, prefetch_far, prefetch_row
from ctensor._cpu.scratch cimport Scratch, borrow_scratch, return_scratch
from ctensor._cpu.slices cimport Slice

import numpy as np

ctypedef fused item_t:
    uint32_t
    uint64_t

cdef enum:
    CHUNK = 1 << 15
    FEWEST_BINS = 1 << 21
    MOST_BINS = 1 << 26
    UNCACHED_BYTES = 16 << 20
    SCRATCH_BYTES = 128 << 20

cdef struct Buckets:
    int64_t updates
    int64_t chunks
    int64_t count
    int shift             # a label's bucket is label >> shift
    uint16_t* origins     # for each slot of a chunk, the update of that chunk which it holds
    uint16_t* places      # and that update's bin within its bucket
    uint16_t* starts      # (chunks, count + 1): the slot where each bucket's segment starts
    const int32_t* labels  # only while it is built


@cython.final
cdef class BucketLayout:
    cdef Buckets buckets
    cdef uint16_t[::1] memory

    @property
    def address(self):
        return <size_t> &self.buckets

    @property
    def nbytes(self):
        return self.memory.nbytes


cdef void sort_chunk(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef Buckets b = (<Buckets*> context)[0]
    cdef int32_t cursors[(MOST_BINS >> 16) + 1]
    cdef uint16_t* starts = b.starts + chunk * (b.count + 1)
    cdef const int32_t* labels = b.labels + chunk * CHUNK
    cdef int64_t count = min(CHUNK, b.updates - chunk * CHUNK), total = 0, slot, k
    for k in range(b.count):
        cursors[k] = 0
    for k in range(count):
        if labels[k] >= 0:
            cursors[labels[k] >> b.shift] += 1
    for k in range(b.count):
        starts[k] = total
        total += cursors[k]
        cursors[k] = starts[k]
    starts[b.count] = total
    for k in range(count):
        if labels[k] >= 0:
            slot = chunk * CHUNK + cursors[labels[k] >> b.shift]
            cursors[labels[k] >> b.shift] += 1
            b.origins[slot], b.places[slot] = k, labels[k] & ((1 << b.shift) - 1)


cdef object bucket_layout(const View* labels, int64_t bins):
    """`Backend.arrange`."""
    cdef int64_t updates = labels.shape[0]
    # With fewer updates, most of the table's cache lines would be swept in for nothing.
    if labels.dtype != INT32 or not FEWEST_BINS <= bins <= min(MOST_BINS, 4 * updates):
        return None
    cdef BucketLayout layout = BucketLayout.__new__(BucketLayout)
    cdef Buckets* b = &layout.buckets
    b.updates, b.chunks = updates, (updates - 1) // CHUNK + 1
    b.shift = 15 if bins <= 1 << 24 else 16
    b.count = ((bins - 1) >> b.shift) + 1
    layout.memory = np.empty(2 * updates + b.chunks * (b.count + 1), np.uint16)
    b.origins = &layout.memory[0]
    b.places, b.starts = b.origins + updates, b.origins + 2 * updates
    b.labels = <const int32_t*> labels.data
    cdef int threads = threads_for(updates)
    with nogil:
        parallel_for(sort_chunk, b, b.chunks, threads)
    return layout


cdef bint suits_buckets(const Access* access, const Scatter* work) noexcept:
    """The copied values lose their numbers, which statistics, weights and masks would need."""
    return (
        access.grouping.layout != NULL and access.ndim == 1 and access.stream.strides[0] == 1
        and item_size(access.stream.dtype) in (4, 8) and access.indices[0].stride == 1
        and work.reduction_count == 1 and work.reductions[0].reducer < FIRST_STATISTIC
        and access.weights.data == NULL and access.where.data == NULL
        and access.source.operand.data == NULL
        and access.indices[0].size * state_bytes(work) >= UNCACHED_BYTES
    )


cdef struct Round:
    Job job
    const Buckets* buckets
    int64_t first_chunk, chunks
    char* scratch


cdef void reorder(
    item_t* out, const item_t* values, const uint16_t* origins, int64_t count
) noexcept nogil:
    cdef int64_t k = 0, j
    # Complex items may be aligned for their parts only, hence memcpy.
    while k + GROUP <= count:
        prefetch_far(<const char*> values, CHUNK + k, sizeof(item_t))
        for j in range(GROUP):
            memcpy(out + k + j, values + origins[k + j], sizeof(item_t))
        k += GROUP
    for j in range(k, count):
        memcpy(out + j, values + origins[j], sizeof(item_t))


cdef void reorder_task(void* context, int64_t task, int worker) noexcept nogil:
    cdef const Round* round = <Round*> context
    cdef const Buckets* b = round.buckets
    cdef const char* values = round.job.access.stream.data
    cdef int64_t at, start, count
    for at in range(task * GROUP, min((task + 1) * GROUP, round.chunks)):
        start = (round.first_chunk + at) * CHUNK
        count = b.starts[(round.first_chunk + at) * (b.count + 1) + b.count]
        if item_size(round.job.access.stream.dtype) == 8:
            reorder(
                <uint64_t*> round.scratch + at * CHUNK, <const uint64_t*> values + start,
                b.origins + start, count,
            )
        else:
            reorder(
                <uint32_t*> round.scratch + at * CHUNK, <const uint32_t*> values + start,
                b.origins + start, count,
            )


cdef void bucket_task(void* context, int64_t bucket, int worker) noexcept nogil:
    cdef const Round* round = <Round*> context
    cdef const Buckets* b = round.buckets
    cdef int dtype = round.job.access.stream.dtype
    cdef int64_t size = item_size(dtype), cell_size = state_bytes(round.job.work)
    cdef int64_t first_bin = bucket << b.shift, at, slot, last, line
    cdef int64_t bins = min(1 << b.shift, round.job.places.limit - first_bin)
    cdef const uint16_t* starts = b.starts + round.first_chunk * (b.count + 1) + bucket
    cdef const uint16_t* places = b.places + round.first_chunk * CHUNK
    cdef Share share = whole_share(&round.job)
    cdef Slice piece = Slice(first_bin, 0, 1)
    cdef Block block
    block.run_ends = NULL
    block.place_size, block.readable, block.owning = 2, 0, False
    for line in range(bins * cell_size // CACHE_LINE):
        prefetch_far(share.cells[0] + first_bin * cell_size, line, CACHE_LINE)
    for at in range(round.chunks):
        if at + 2 < round.chunks:  # segments are too short for the hardware to follow
            slot = (at + 2) * CHUNK + starts[2 * (b.count + 1)]
            last = min(slot + 256, (at + 2) * CHUNK + starts[2 * (b.count + 1) + 1])
            prefetch_row(round.scratch, slot, size, (last - slot) * size + 1)
            prefetch_row(<const char*> places, slot, 2, (last - slot) * 2 + 1)
            prefetch_at(<const char*> starts, 8 * (b.count + 1), 2)
        slot, last = at * CHUNK + starts[0], at * CHUNK + starts[1]
        while slot < last:
            block.span = Span(0, min(last - slot, BLOCK), NULL)
            block.places = <const char*> (places + slot)
            block.values = Items(round.scratch + slot * size, dtype, 1, NULL)
            slot += apply_block(&round.job, &share, &piece, &block)
        starts += b.count + 1


cdef int scatter_by_buckets(const Access* access, const Scatter* work, int threads) except -1:
    cdef Round round
    cdef int64_t chunk_bytes = CHUNK * item_size(access.stream.dtype)
    round.job = job_of(access, work, 1)
    round.job.streaming = False
    round.buckets = <const Buckets*> access.grouping.layout
    cdef int64_t total = round.buckets.chunks
    cdef int64_t rounds = (total - 1) // (SCRATCH_BYTES // chunk_bytes) + 1
    round.chunks = (total - 1) // rounds + 1
    cdef Scratch scratch = borrow_scratch(round.chunks * chunk_bytes)
    round.scratch, round.first_chunk = scratch.data, 0
    with nogil:
        while round.first_chunk < total:
            round.chunks = min(round.chunks, total - round.first_chunk)
            parallel_for(reorder_task, &round, (round.chunks - 1) // GROUP + 1, threads)
            parallel_for(bucket_task, &round, round.buckets.count, threads)
            round.first_chunk += round.chunks
    return_scratch(scratch)
    return 0
