"""A Plan's stable sort: a parallel counting sort, in two rounds when there are many bins.

The first round spreads the updates over a few hundred buckets of neighbouring bins, so that its
write positions stay in cache. The second sorts each bucket: as one task or, if it is crowded, on
every thread. Labels that ascend already are only scanned for their offsets.
"""

from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memset

from ctensor._core.abi cimport INT32, View
from ctensor._cpu.common.loop cimport BLOCK, CACHE_LINE, GROUP, LOOKAHEAD, prefetch, read_once
from ctensor._cpu.common.scratch cimport Scratch, borrow_scratch, return_scratch, workspace
from ctensor._cpu.groups.parts cimport Cut, Part, cut_up, sweep
from ctensor._cpu.groups.words cimport peek, set_bits
from ctensor._cpu.common.views cimport vector

import numpy as np

ctypedef fused number_t:
    int32_t
    int64_t

# These affect only speed.
cdef enum:
    ONE_ROUND_BINS = 2048
    BUCKETS = 256
    UPDATES_PER_CURSOR = 8
    FEWEST_CROWDED = 1 << 16

cdef struct Sort:
    Round counting
    const View* order
    int64_t* offsets
    int64_t bins
    char* pairs  # between the rounds: (update, label) by bucket
    bint wide    # whether those are int64
    int64_t crowded
    uint64_t descends


cdef inline int64_t read(const char* numbers, bint narrow, int64_t k) noexcept nogil:
    return read_once(<const int32_t*> numbers + k) if narrow else read_once(
        <const int64_t*> numbers + k
    )


cdef inline void write(char* numbers, bint narrow, int64_t k, int64_t value) noexcept nogil:
    if narrow:
        (<int32_t*> numbers)[k] = <int32_t> value
    else:
        (<int64_t*> numbers)[k] = value


cdef inline int64_t bucket_of(const Round* r, const number_t* labels, int64_t k) noexcept nogil:
    cdef uint64_t distance = <uint64_t> <int64_t> read_once(labels + k * r.stride) - r.lowest
    return distance >> r.shift if distance < <uint64_t> r.extent else r.buckets


cdef inline void advance(
    Round r, const number_t* labels, int64_t count, int64_t* cursors, int64_t* slots
) noexcept nogil:
    """Count each label in its bucket, and note the count before it in `slots` unless NULL."""
    cdef int64_t group[GROUP]
    cdef int64_t slot, k = 0, j
    while k < count:
        if k + GROUP <= count:
            for j in range(GROUP):
                group[j] = bucket_of(&r, labels, k + j)
            for j in range(GROUP):
                slot = cursors[group[j]]
                cursors[group[j]] = slot + 1
                if slots != NULL:
                    slots[k + j] = slot
            k += GROUP
        else:
            j = bucket_of(&r, labels, k)
            if slots != NULL:
                slots[k] = cursors[j]
            cursors[j] += 1
            k += 1


cdef inline void advance_part(
    const Round* r, Part part, int64_t first, int64_t count, int64_t* slots
) noexcept nogil:
    cdef int64_t* cursors = r.cursors + part.number * r.step
    if r.narrow:
        advance(r[0], <const int32_t*> r.labels + first * r.stride, count, cursors, slots)
    else:
        advance(r[0], <const int64_t*> r.labels + first * r.stride, count, cursors, slots)


cdef void count_part(void* context, Part part) noexcept nogil:
    cdef const Round* r = <Round*> context
    memset(r.cursors + part.number * r.step, 0, r.step * sizeof(int64_t))
    advance_part(r, part, part.first, part.last - part.first, NULL)


cdef void sum_counts(void* context, Part buckets) noexcept nogil:
    """Turn the counts into positions within a bucket. The row after the parts' gets the sizes."""
    cdef Round r = (<Round*> context)[0]
    cdef int64_t* sizes = r.cursors + r.cut.parts * r.step
    cdef int64_t* row
    cdef int64_t part, k
    memset(sizes + buckets.first, 0, (buckets.last - buckets.first) * sizeof(int64_t))
    for part in range(r.cut.parts):
        row = r.cursors + part * r.step
        for k in range(buckets.first, buckets.last):
            row[k], sizes[k] = sizes[k], sizes[k] + row[k]


cdef void add_starts(void* context, Part parts) noexcept nogil:
    cdef Round r = (<Round*> context)[0]
    cdef const int64_t* starts = r.cursors + r.cut.parts * r.step
    cdef int64_t part, k
    for part in range(parts.first, parts.last):
        for k in range(r.buckets + 1):
            r.cursors[part * r.step + k] += starts[k]


cdef object count_round(Round* counting, int64_t count, int64_t start):
    """Count the labels, whose sorted places begin at `start`. Keep the result while spreading.

    The fields up to `shift` must be set; it sets the others.
    """
    cdef Round* r = counting
    cdef int64_t bucket
    r.buckets = ((r.extent - 1) >> r.shift) + 1
    r.step = r.buckets + 1 + CACHE_LINE // sizeof(int64_t)
    r.cut = cut_up(count, 2 * count)
    while r.cut.parts > r.cut.threads and r.cut.parts * r.buckets * UPDATES_PER_CURSOR > count:
        r.cut.parts -= r.cut.threads
    r.cut.parts = min(r.cut.parts, count // r.buckets + 1)
    cdef int64_t[:, ::1] cursors = np.empty((r.cut.parts + 1, r.step), np.int64)
    r.cursors, r.starts = &cursors[0, 0], &cursors[r.cut.parts, 0]
    sweep(count_part, r, r.cut)
    sweep(sum_counts, r, cut_up(r.buckets + 1, r.cut.parts * r.buckets))
    for bucket in range(r.buckets + 1):
        r.starts[bucket], start = start, start + r.starts[bucket]
    sweep(add_starts, r, cut_up(r.cut.parts, r.cut.parts * r.buckets))
    return cursors


cdef void next_slots(
    const Round* counting, Part part, int64_t first, int64_t[::1] slots
) noexcept nogil:
    """The sorted places of a part's next labels. Labels that changed can give places too high."""
    advance_part(counting, part, first, slots.shape[0], &slots[0])


cdef inline void spread_block(
    const Sort* s, int64_t first, int64_t[::1] slots, number_t* out
) noexcept nogil:
    cdef Round r = s.counting
    cdef const char* pairs = r.labels - (4 if r.narrow else 8)
    cdef int64_t count = slots.shape[0] - LOOKAHEAD, k
    if r.shift:
        for k in range(count):
            prefetch(out + 2 * slots[k] + 16)
            out[2 * slots[k]] = first + k
            out[2 * slots[k] + 1] = read(r.labels, r.narrow, first + k)
    else:
        for k in range(count):
            prefetch(out + slots[k + LOOKAHEAD])
            out[slots[k]] = first + k if r.stride == 1 else read(pairs, r.narrow, 2 * (first + k))


cdef void spread_part(void* context, Part part) noexcept nogil:
    """Spread labels into pairs or into the order, or else a crowded bucket's pairs."""
    cdef const Sort* s = <Sort*> context
    cdef int64_t* slots = <int64_t*> workspace().stage
    cdef char* out = s.pairs if s.counting.shift else s.order.data
    cdef bint wide = s.wide if s.counting.shift else s.order.dtype != INT32
    cdef int64_t first = part.first, count
    while first < part.last:
        count = min(4 * BLOCK, part.last - first)
        next_slots(&s.counting, part, first, vector(slots, count))
        memset(slots + count, 0, LOOKAHEAD * sizeof(int64_t))
        if wide:
            spread_block(s, first, vector(slots, count + LOOKAHEAD), <int64_t*> out)
        else:
            spread_block(s, first, vector(slots, count + LOOKAHEAD), <int32_t*> out)
        first += count


cdef void sort_bucket(const Sort* s, int64_t bucket, const number_t* pairs) noexcept nogil:
    cdef int64_t first = s.counting.starts[bucket], last = s.counting.starts[bucket + 1]
    cdef int64_t first_bin = bucket << s.counting.shift
    cdef int64_t last_bin = min((bucket + 1) << s.counting.shift, s.bins)
    cdef int64_t[::1] ends = vector(s.offsets + 1, s.bins)  # a bin's cursor finishes at its end
    cdef int64_t* slots = <int64_t*> workspace().stage
    cdef Round whole = s.counting
    cdef char* order = s.order.data
    cdef bint narrow = s.order.dtype == INT32
    cdef int64_t total = first, count, label, k
    whole.stride, whole.shift = 2, 0
    memset(&ends[first_bin], 0, (last_bin - first_bin) * sizeof(int64_t))
    advance(whole, pairs + 2 * first + 1, last - first, &ends[0], NULL)
    for label in range(first_bin, last_bin):
        ends[label], total = total, total + ends[label]
    while first < last:
        count = min(BLOCK, last - first)
        advance(whole, pairs + 2 * first + 1, count, &ends[0], slots)
        for k in range(count):
            write(order, narrow, slots[k], pairs[2 * (first + k)])
        first += count


cdef void bucket_part(void* context, Part part) noexcept nogil:
    cdef const Sort* s = <Sort*> context
    if s.counting.starts[part.last] - s.counting.starts[part.first] >= s.crowded:
        return
    if s.wide:
        sort_bucket(s, part.first, <const int64_t*> s.pairs)
    else:
        sort_bucket(s, part.first, <const int32_t*> s.pairs)


cdef int sort_crowded(Sort s, int64_t bucket) except -1:
    cdef Round* r = &s.counting
    cdef int64_t first = r.starts[bucket], count = r.starts[bucket + 1] - first, k
    r.labels, r.narrow, r.stride = s.pairs + (2 * first + 1) * (4 << s.wide), not s.wide, 2
    r.lowest = bucket << r.shift
    r.extent, r.shift = min(<int64_t> 1 << r.shift, s.bins - r.lowest), 0
    _cursors = count_round(r, count, first)
    for k in range(1, r.extent + 1):
        s.offsets[r.lowest + k] = r.starts[k]
    sweep(spread_part, &s, r.cut)
    return 0


cdef void check_ascent(void* context, Part part) noexcept nogil:
    cdef Sort* s = <Sort*> context
    cdef Round r = s.counting
    cdef int64_t previous = read(r.labels, r.narrow, part.first - 1) if part.first else 0, label, k
    for k in range(part.first, 0 if peek(&s.descends) else part.last):
        label = read(r.labels, r.narrow, k)
        if label < previous:
            set_bits(&s.descends, 1)
            return
        previous = label


cdef void find_offsets(void* context, Part part) noexcept nogil:
    """For labels that ascend. There is one more item than labels, which ends the last bins."""
    cdef Sort s = (<Sort*> context)[0]
    cdef Round r = s.counting
    cdef int64_t previous = read(r.labels, r.narrow, part.first - 1) if part.first else 0, label, k
    for k in range(part.first, part.last):
        label = read(r.labels, r.narrow, k) if k < s.order.shape[0] else s.bins
        while previous < label:
            previous += 1
            s.offsets[previous] = k
    for k in range(part.first, min(part.last, s.order.shape[0])):
        write(s.order.data, s.order.dtype == INT32, k, k)


cdef bint group_labels(const View* labels, const View* offsets, const View* order) except -1:
    """`Backend.group`."""
    cdef Sort s
    cdef Round* r = &s.counting
    cdef int64_t updates = labels.shape[0], bucket
    s.order, s.offsets, s.bins = order, <int64_t*> offsets.data, offsets.shape[0] - 1
    s.wide, s.descends = labels.dtype != INT32 or order.dtype != INT32, 0
    r.labels, r.narrow, r.stride = labels.data, labels.dtype == INT32, 1
    r.lowest, r.extent, r.shift = 0, s.bins, 0
    s.offsets[0] = 0
    if s.bins == 0:
        return False
    sweep(check_ascent, &s, cut_up(min(updates, BLOCK), 0))
    if not s.descends:
        sweep(check_ascent, &s, cut_up(updates, updates))
    if not s.descends:
        sweep(find_offsets, &s, cut_up(updates + 1, updates + s.bins))
        return True
    while s.bins > ONE_ROUND_BINS and (s.bins - 1) >> r.shift >= BUCKETS:
        r.shift += 1
    cdef Scratch pairs = borrow_scratch((r.shift > 0) * updates * (8 << s.wide))
    s.pairs = pairs.data
    _cursors = count_round(r, updates, 0)
    sweep(spread_part, &s, r.cut)
    cdef int threads = cut_up(updates, 2 * updates + s.bins).threads
    if r.shift:
        s.crowded = max(updates // (2 * threads), FEWEST_CROWDED) if threads > 1 else updates + 1
        sweep(bucket_part, &s, Cut(r.buckets, r.buckets, threads))
    for bucket in range(r.buckets):
        if not r.shift:
            s.offsets[bucket + 1] = r.starts[bucket + 1]
        elif r.starts[bucket + 1] - r.starts[bucket] >= s.crowded:
            sort_crowded(s, bucket)
    return_scratch(pairs)
    return False
