"""A Plan's stable sort: a parallel counting sort, in two rounds when there are many bins.

The first round spreads the updates over a few hundred buckets of neighbouring bins, so that its
write positions stay in cache. The second sorts each bucket by itself.
"""

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from ctensor._core.abi cimport INT32, SKIPPED, View
from ctensor._core.threads cimport parallel_for, part_start, threads_for
from ctensor._cpu.loop cimport CACHE_LINE, GROUP, prefetch_at, prefetch_far
from ctensor._cpu.scratch cimport Scratch, borrow_scratch, return_scratch
from ctensor._cpu.views cimport vector

import numpy as np

ctypedef fused number_t:
    int32_t
    int64_t

cdef enum:
    ONE_ROUND_BINS = 2048
    BUCKETS = 256

cdef struct Sort:
    const View* labels
    const View* order
    int64_t* offsets
    int64_t bins
    int64_t updates
    int64_t chunks
    int shift            # a label's bucket is label >> shift
    int64_t buckets
    int64_t* cursors     # (chunks, buckets): first counts, then where each chunk writes next
    int64_t cursor_step  # padded, so that chunks share no cache line
    int64_t* bucket_starts
    char* pairs          # between the rounds: (update, label) by bucket
    bint wide


cdef inline int64_t read(const View* numbers, int64_t k) noexcept nogil:
    return (<int32_t*> numbers.data)[k] if numbers.dtype == INT32 else (<int64_t*> numbers.data)[k]


cdef inline void write(const View* numbers, int64_t k, int64_t value) noexcept nogil:
    if numbers.dtype == INT32:
        (<int32_t*> numbers.data)[k] = <int32_t> value
    else:
        (<int64_t*> numbers.data)[k] = value


cdef inline int64_t chunk_start(const Sort* s, int64_t chunk) noexcept nogil:
    return part_start(s.updates, s.chunks, chunk)


cdef inline void read_group(
    const View* labels, int64_t k, int64_t last, int64_t* group
) noexcept nogil:
    """Up to GROUP labels from `k` on; the rest of the group is SKIPPED."""
    cdef int j
    if k + GROUP <= last:
        for j in range(GROUP):
            group[j] = read(labels, k + j)
    else:
        for j in range(GROUP):
            group[j] = read(labels, k + j) if k + j < last else SKIPPED


cdef void count_task(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef Sort s = (<Sort*> context)[0]
    cdef View labels = s.labels[0]
    cdef int64_t[::1] counts = vector(s.cursors + chunk * s.cursor_step, s.buckets)
    cdef int64_t group[GROUP]
    cdef int64_t k = chunk_start(&s, chunk), last = chunk_start(&s, chunk + 1), j
    while k < last:
        read_group(&labels, k, last, group)
        for j in range(GROUP):
            if group[j] >= 0:
                counts[group[j] >> s.shift] += 1
        k += GROUP


cdef void spread(Sort s, int64_t chunk, number_t* pairs) noexcept nogil:
    cdef View labels = s.labels[0], order = s.order[0]
    cdef int64_t[::1] cursors = vector(s.cursors + chunk * s.cursor_step, s.buckets)
    cdef int64_t group[GROUP]
    cdef int64_t slots[GROUP]
    cdef int64_t k = chunk_start(&s, chunk), last = chunk_start(&s, chunk + 1), j
    while k < last:
        read_group(&labels, k, last, group)
        for j in range(GROUP):
            slots[j] = SKIPPED
            if group[j] >= 0:
                slots[j] = cursors[group[j] >> s.shift]
                cursors[group[j] >> s.shift] = slots[j] + 1
        for j in range(GROUP):
            if slots[j] < 0:
                continue
            if s.shift:
                prefetch_at(<char*> pairs, slots[j] + 8, 2 * sizeof(number_t))
                pairs[2 * slots[j]], pairs[2 * slots[j] + 1] = k + j, group[j]
            else:
                prefetch_far(order.data, slots[j] + 16, sizeof(number_t))
                write(&order, slots[j], k + j)
        k += GROUP


cdef void spread_task(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef Sort* s = <Sort*> context
    if s.wide:
        spread(s[0], chunk, <int64_t*> s.pairs)
    else:
        spread(s[0], chunk, <int32_t*> s.pairs)


cdef void sort_bucket(Sort s, int64_t bucket, const number_t* pairs) noexcept nogil:
    cdef View order = s.order[0]
    cdef int64_t first = s.bucket_starts[bucket], last = s.bucket_starts[bucket + 1]
    cdef int64_t first_bin = bucket << s.shift, last_bin = min((bucket + 1) << s.shift, s.bins)
    cdef int64_t[::1] ends = vector(s.offsets + 1, s.bins)  # a bin's cursor finishes at its end
    cdef int64_t total = first, label, k
    memset(&ends[first_bin], 0, (last_bin - first_bin) * sizeof(int64_t))
    for k in range(first, last):
        ends[pairs[2 * k + 1]] += 1
    for label in range(first_bin, last_bin):
        ends[label], total = total, total + ends[label]
    for k in range(first, last):
        label = pairs[2 * k + 1]
        write(&order, ends[label], pairs[2 * k])
        ends[label] += 1


cdef void bucket_task(void* context, int64_t bucket, int worker) noexcept nogil:
    cdef Sort* s = <Sort*> context
    if s.wide:
        sort_bucket(s[0], bucket, <const int64_t*> s.pairs)
    else:
        sort_bucket(s[0], bucket, <const int32_t*> s.pairs)


cdef int group_labels(const View* labels, const View* offsets, const View* order) except -1:
    """`Backend.group`."""
    cdef Sort s
    cdef int64_t total = 0, bucket, chunk
    s.labels, s.order, s.offsets = labels, order, <int64_t*> offsets.data
    s.bins, s.updates = offsets.shape[0] - 1, labels.shape[0]
    s.wide = labels.dtype != INT32 or order.dtype != INT32
    s.offsets[0] = 0
    if s.bins == 0:
        return 0
    cdef int threads = threads_for(s.updates + s.bins)
    s.chunks = threads
    s.shift = 0
    while s.bins > ONE_ROUND_BINS and (s.bins - 1) >> s.shift >= BUCKETS:
        s.shift += 1
    s.buckets = ((s.bins - 1) >> s.shift) + 1
    s.cursor_step = s.buckets + CACHE_LINE // sizeof(int64_t)
    cdef int64_t[:, ::1] cursors = np.zeros((s.chunks, s.cursor_step), np.int64)
    cdef int64_t[::1] bucket_starts = np.empty(s.buckets + 1, np.int64)
    cdef Scratch pairs = borrow_scratch((s.shift > 0) * s.updates * (8 << s.wide))
    s.cursors, s.pairs = &cursors[0, 0], pairs.data
    s.bucket_starts = &bucket_starts[0] if s.shift else s.offsets
    with nogil:
        parallel_for(count_task, &s, s.chunks, threads)
        for bucket in range(s.buckets):
            s.bucket_starts[bucket] = total
            for chunk in range(s.chunks):
                cursors[chunk, bucket], total = total, total + cursors[chunk, bucket]
        s.bucket_starts[s.buckets] = total
        parallel_for(spread_task, &s, s.chunks, threads)
        if s.shift:
            parallel_for(bucket_task, &s, s.buckets, threads)
    return_scratch(pairs)
    return 0
