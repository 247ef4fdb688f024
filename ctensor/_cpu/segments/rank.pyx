"""Numbers the distinct rows of an integer matrix in lexicographic order.

Columns are packed into one 64-bit key for as long as their ranges allow. When the next column would
not fit, the keys so far are replaced by their ranks, which are fewer than the rows.
"""

from libc.stdint cimport int32_t, int64_t, uint64_t
from libcpp.algorithm cimport lower_bound

from ctensor._core.abi cimport INT32, View
from ctensor._core.threads cimport Task, parallel_for, threads_for
from ctensor._cpu.loop cimport LOOKAHEAD, STREAM_AHEAD, prefetch, prefetch_at
from ctensor._cpu.scratch cimport Scratch, borrow_scratch, return_scratch

import numpy as np


cdef extern from "ctensor/host/bits.h" namespace "ct" nogil:
    int count_bits(uint64_t word)
    int lowest_bit(uint64_t word)


cdef extern from "ctensor/host/loop.h" nogil:
    Task widest "CT_WIDEST"(Task function)


cdef enum:
    CHUNK = 1 << 11
    STRETCH = 64
    BITS_PER_ROW = 32  # a range this much larger than the row count still gets a bitmap

KEY_RANGE = int(np.iinfo(np.uint64).max) + 1

cdef struct Search:
    uint64_t* keys
    int64_t count
    const uint64_t* distinct
    const int64_t* directory  # where each value of key >> shift starts in `distinct`
    int shift


cdef void search_task(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef Search s = (<Search*> context)[0]
    cdef int64_t last = min((chunk + 1) * CHUNK, s.count), k
    cdef const int64_t* entry
    cdef const uint64_t* found
    for k in range(chunk * CHUNK, last):
        if k + LOOKAHEAD < last:
            prefetch(s.directory + (s.keys[k + LOOKAHEAD] >> s.shift))
            prefetch(s.distinct + s.directory[s.keys[k + LOOKAHEAD // 2] >> s.shift])
        entry = s.directory + (s.keys[k] >> s.shift)
        found = lower_bound(s.distinct + entry[0], s.distinct + entry[1], s.keys[k])
        s.keys[k] = found - s.distinct


cdef int64_t rank_by_sorting(uint64_t[::1] keys) except -1:
    cdef uint64_t[::1] distinct = np.sort(keys)
    cdef int64_t count = 1, slots, k
    cdef int shift = 0
    with nogil:
        for k in range(1, keys.shape[0]):
            distinct[count] = distinct[k]
            count += distinct[k] != distinct[count - 1]
        while distinct[count - 1] >> shift > <uint64_t> count:
            shift += 1
    slots = (distinct[count - 1] >> shift) + 1
    cdef int64_t[::1] directory = np.zeros(slots + 1, np.int64)
    cdef Search search = Search(&keys[0], keys.shape[0], &distinct[0], &directory[0], shift)
    cdef int threads = threads_for(4 * search.count)
    with nogil:
        for k in range(count):
            directory[(distinct[k] >> shift) + 1] += 1
        for k in range(slots):
            directory[k + 1] += directory[k]
        parallel_for(search_task, &search, (search.count - 1) // CHUNK + 1, threads)
    return count


cdef struct Bitmap:
    const uint64_t* keys
    int64_t count
    const uint64_t* words  # pairs: 64 presence bits, and how many are set before them
    char* ranks            # may be the keys themselves
    bint narrow


cdef void lookup_task(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef Bitmap b = (<Bitmap*> context)[0]
    cdef const uint64_t* pair
    cdef int64_t rank, k
    for k in range(chunk * CHUNK, min((chunk + 1) * CHUNK, b.count)):
        pair = b.words + 2 * (b.keys[k] >> 6)
        rank = pair[1] + count_bits(pair[0] & ((<uint64_t> 1 << (b.keys[k] & 63)) - 1))
        if b.narrow:
            (<int32_t*> b.ranks)[k] = <int32_t> rank
        else:
            (<int64_t*> b.ranks)[k] = rank


cdef rank_by_bitmap(uint64_t[::1] keys, int64_t span, char* ranks, bint narrow):
    """Returns the pairs of words, and an empty last pair that counts every distinct key."""
    pairs = np.zeros((span // 64 + 2, 2), np.uint64)
    cdef uint64_t[:, ::1] words = pairs
    cdef Bitmap bitmap = Bitmap(&keys[0], keys.shape[0], &words[0, 0], ranks, narrow)
    cdef int threads = threads_for(bitmap.count)
    cdef int64_t count = 0, k
    with nogil:
        for k in range(bitmap.count):
            words[keys[k] >> 6, 0] |= <uint64_t> 1 << (keys[k] & 63)
        for k in range(words.shape[0]):
            words[k, 1] = count
            count += count_bits(words[k, 0])
        parallel_for(widest(lookup_task), &bitmap, (bitmap.count - 1) // CHUNK + 1, threads)
    return pairs


cdef int64_t replace_by_ranks(uint64_t[::1] keys, span) except -1:
    """`keys` are below `span`. Returns how many distinct ones there are."""
    if span <= BITS_PER_ROW * keys.shape[0]:
        return rank_by_bitmap(keys, span, <char*> &keys[0], False).item(-1)
    return rank_by_sorting(keys)


cdef struct Columns:
    const int64_t* keys
    int64_t rows
    int64_t width
    int64_t* lowest   # (chunks, width) while measuring, then the first row
    int64_t* highest
    # Packing folds columns first..last-1 into `packed`, or appends them to what it holds.
    uint64_t* packed
    int64_t first
    int64_t last
    bint appending


cdef void measure_task(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef Columns c = (<Columns*> context)[0]
    cdef int64_t* lowest = c.lowest + chunk * c.width
    cdef int64_t* highest = c.highest + chunk * c.width
    cdef int64_t start = chunk * CHUNK, last = min(start + CHUNK, c.rows), column, low, high, k
    for column in range(c.width):
        lowest[column] = highest[column] = c.keys[column]
    while start < last:
        for column in range(c.width):
            low, high = lowest[column], highest[column]
            for k in range(start, min(start + STRETCH, last)):
                low = min(low, c.keys[k * c.width + column])
                high = max(high, c.keys[k * c.width + column])
            lowest[column], highest[column] = low, high
        start += STRETCH


cdef void pack_task(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef Columns c = (<Columns*> context)[0]
    cdef int64_t column, k
    cdef uint64_t packed, top
    for k in range(chunk * CHUNK, min((chunk + 1) * CHUNK, c.rows)):
        prefetch_at(<const char*> (c.keys + k * c.width), 1, STREAM_AHEAD)
        packed = c.packed[k] if c.appending else 0
        for column in range(c.first, c.last):
            top = <uint64_t> c.highest[column] - c.lowest[column]
            # The clamp matters only if another thread changed the keys after they were measured.
            packed = packed * (top + 1) + min(
                <uint64_t> c.keys[k * c.width + column] - c.lowest[column], top
            )
        c.packed[k] = packed


cdef struct Unpacking:
    const Columns* columns
    const uint64_t* words
    int64_t word_count
    int64_t* rows


cdef void unpack_task(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef Unpacking u = (<Unpacking*> context)[0]
    cdef Columns c = u.columns[0]
    cdef int64_t* row = u.rows + u.words[2 * chunk * CHUNK + 1] * c.width
    cdef int64_t word, column
    cdef uint64_t bits, key, span
    for word in range(chunk * CHUNK, min((chunk + 1) * CHUNK, u.word_count)):
        bits = u.words[2 * word]
        while bits:
            key = 64 * word + lowest_bit(bits)
            bits &= bits - 1
            for column in range(c.width - 1, 0, -1):
                span = c.highest[column] - c.lowest[column] + 1
                row[column], key = c.lowest[column] + <int64_t> (key % span), key // span
            row[0] = c.lowest[0] + <int64_t> key
            row += c.width


cdef distinct_rows(const Columns* columns, uint64_t[:, ::1] words):
    """Reading the rows off their bitmap is much faster than fetching them from all over."""
    rows = np.empty((words[words.shape[0] - 1, 1], columns.width), np.int64)
    cdef int64_t[:, ::1] out = rows
    cdef Unpacking job = Unpacking(columns, &words[0, 0], words.shape[0], &out[0, 0])
    cdef int threads = threads_for(rows.size)
    with nogil:
        parallel_for(unpack_task, &job, (job.word_count - 1) // CHUNK + 1, threads)
    return rows


cdef int sweep(Task task, Columns* columns) except -1:
    cdef int threads = threads_for(columns.rows * columns.width)
    with nogil:
        parallel_for(task, columns, (columns.rows - 1) // CHUNK + 1, threads)
    return 0


cdef pack(Columns* columns, uint64_t[::1] packed, int64_t first, int64_t last, bint appending):
    columns.packed, columns.first, columns.last = &packed[0], first, last
    columns.appending = appending
    sweep(widest(pack_task), columns)


cdef tuple rank_rows(const View* keys, const View* labels):
    """`Backend.rank_keys`."""
    cdef int64_t rows = keys.shape[0], width = keys.shape[1], first = 0, column, k
    extremes = np.empty((2, (rows - 1) // CHUNK + 1, width), np.int64)
    cdef int64_t[:, :, ::1] found = extremes
    cdef Columns columns = Columns(
        <const int64_t*> keys.data, rows, width, &found[0, 0, 0], &found[1, 0, 0], NULL, 0, 0, 0
    )
    sweep(widest(measure_task), &columns)
    extremes[0, 0], extremes[1, 0] = extremes[0].min(0), extremes[1].max(0)
    cdef Scratch scratch = borrow_scratch(rows * sizeof(uint64_t))
    packed = np.asarray(<uint64_t[:rows]> <uint64_t*> scratch.data)
    cdef bint ranked = False  # whether `packed` holds the ranks of the columns before `first`
    cdef object span = 1, column_span  # Python integers, which cannot overflow
    for column in range(width):
        column_span = int(extremes[1, 0, column]) - int(extremes[0, 0, column]) + 1
        if span * column_span > KEY_RANGE:
            pack(&columns, packed, first, column, ranked)
            span, first, ranked = replace_by_ranks(packed, span), column, True
        if span * column_span > KEY_RANGE:
            alone = np.empty(rows, np.uint64)
            pack(&columns, alone, column, column + 1, False)
            column_span = replace_by_ranks(alone, column_span)
            if span * column_span > KEY_RANGE:
                raise ValueError("keys this wide are limited to 2**32 distinct rows")
            packed, first = packed * np.uint64(column_span) + alone, column + 1
        span *= column_span
    pack(&columns, packed, first, width, ranked)
    if not ranked and span <= BITS_PER_ROW * rows:
        words = rank_by_bitmap(packed, span, labels.data, labels.dtype == INT32)
        return_scratch(scratch)
        return words.item(-1), distinct_rows(&columns, words)
    cdef int64_t count = replace_by_ranks(packed, span)
    cdef uint64_t[::1] ranks = packed
    with nogil:
        for k in range(rows):
            if labels.dtype == INT32:
                (<int32_t*> labels.data)[k] = <int32_t> ranks[k]
            else:
                (<int64_t*> labels.data)[k] = ranks[k]
    return_scratch(scratch)
    return count, None
