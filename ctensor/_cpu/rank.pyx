"""Numbers the distinct rows of an integer matrix in lexicographic order.

Columns are packed into one 64-bit key for as long as their ranges allow. When the next column would
not fit, the keys so far are replaced by their ranks, which are fewer than the rows.
"""

from libc.stdint cimport int32_t, int64_t, uint64_t
from libcpp.algorithm cimport lower_bound

from ctensor._core.abi cimport INT32, View
from ctensor._core.threads cimport Task, parallel_for, threads_for
from ctensor._cpu.loop cimport LOOKAHEAD, prefetch

import numpy as np


cdef extern from "ctensor/host/bits.h" namespace "ct" nogil:
    int count_bits(uint64_t word)


cdef extern from "ctensor/host/loop.h" nogil:
    Task widest "CT_WIDEST"(Task function)


cdef enum:
    CHUNK = 1 << 11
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
    uint64_t* keys
    int64_t count
    const uint64_t* words  # pairs: 64 presence bits, and how many are set before them


cdef void lookup_task(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef Bitmap b = (<Bitmap*> context)[0]
    cdef const uint64_t* pair
    cdef int64_t k
    for k in range(chunk * CHUNK, min((chunk + 1) * CHUNK, b.count)):
        pair = b.words + 2 * (b.keys[k] >> 6)
        b.keys[k] = pair[1] + count_bits(pair[0] & ((<uint64_t> 1 << (b.keys[k] & 63)) - 1))


cdef int64_t rank_by_bitmap(uint64_t[::1] keys, int64_t span) except -1:
    cdef uint64_t[:, ::1] words = np.zeros((span // 64 + 1, 2), np.uint64)
    cdef Bitmap bitmap = Bitmap(&keys[0], keys.shape[0], &words[0, 0])
    cdef int threads = threads_for(bitmap.count)
    cdef int64_t count = 0, k
    with nogil:
        for k in range(bitmap.count):
            words[keys[k] >> 6, 0] |= <uint64_t> 1 << (keys[k] & 63)
        for k in range(words.shape[0]):
            words[k, 1] = count
            count += count_bits(words[k, 0])
        parallel_for(widest(lookup_task), &bitmap, (bitmap.count - 1) // CHUNK + 1, threads)
    return count


cdef int64_t replace_by_ranks(uint64_t[::1] keys, span) except -1:
    """`keys` are below `span`. Returns how many distinct ones there are."""
    if span <= BITS_PER_ROW * keys.shape[0]:
        return rank_by_bitmap(keys, span)
    return rank_by_sorting(keys)


cdef struct Columns:
    const int64_t* keys
    int64_t rows
    int64_t width
    int64_t* lowest   # (chunks, width) while measuring, then the first row
    int64_t* highest
    # Packing folds columns first..last-1 into `packed`.
    uint64_t* packed
    int64_t first
    int64_t last


cdef void measure_task(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef Columns c = (<Columns*> context)[0]
    cdef int64_t column, low, high, k
    for column in range(c.width):
        low = high = c.keys[column]
        for k in range(chunk * CHUNK, min((chunk + 1) * CHUNK, c.rows)):
            low = min(low, c.keys[k * c.width + column])
            high = max(high, c.keys[k * c.width + column])
        c.lowest[chunk * c.width + column], c.highest[chunk * c.width + column] = low, high


cdef void pack_task(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef Columns c = (<Columns*> context)[0]
    cdef int64_t column, k
    cdef uint64_t low, top, digit
    for column in range(c.first, c.last):
        low = c.lowest[column]
        top = <uint64_t> c.highest[column] - low
        for k in range(chunk * CHUNK, min((chunk + 1) * CHUNK, c.rows)):
            # The clamp matters only if another thread changed the keys after they were measured.
            digit = min(<uint64_t> c.keys[k * c.width + column] - low, top)
            c.packed[k] = c.packed[k] * (top + 1) + digit


cdef int sweep(Task task, Columns* columns) except -1:
    cdef int threads = threads_for(columns.rows * columns.width)
    with nogil:
        parallel_for(task, columns, (columns.rows - 1) // CHUNK + 1, threads)
    return 0


cdef pack(Columns* columns, uint64_t[::1] packed, int64_t first, int64_t last):
    columns.packed, columns.first, columns.last = &packed[0], first, last
    sweep(widest(pack_task), columns)


cdef int64_t rank_rows(const View* keys, const View* labels) except -1:
    """`Backend.rank_keys`."""
    cdef int64_t rows = keys.shape[0], width = keys.shape[1], first = 0, column, k
    extremes = np.empty((2, (rows - 1) // CHUNK + 1, width), np.int64)
    cdef int64_t[:, :, ::1] found = extremes
    cdef Columns columns = Columns(
        <const int64_t*> keys.data, rows, width, &found[0, 0, 0], &found[1, 0, 0], NULL, 0, 0
    )
    sweep(widest(measure_task), &columns)
    extremes[0, 0], extremes[1, 0] = extremes[0].min(0), extremes[1].max(0)
    packed = np.zeros(rows, np.uint64)
    cdef object span = 1, column_span  # Python integers, which cannot overflow
    for column in range(width):
        column_span = int(extremes[1, 0, column]) - int(extremes[0, 0, column]) + 1
        if span * column_span > KEY_RANGE:
            pack(&columns, packed, first, column)
            span, first = replace_by_ranks(packed, span), column
        if span * column_span > KEY_RANGE:
            alone = np.zeros(rows, np.uint64)
            pack(&columns, alone, column, column + 1)
            column_span = replace_by_ranks(alone, column_span)
            if span * column_span > KEY_RANGE:
                raise ValueError("keys this wide are limited to 2**32 distinct rows")
            packed, first = packed * np.uint64(column_span) + alone, column + 1
        span *= column_span
    pack(&columns, packed, first, width)
    cdef int64_t count = replace_by_ranks(packed, span)
    cdef uint64_t[::1] ranks = packed
    with nogil:
        for k in range(rows):
            if labels.dtype == INT32:
                (<int32_t*> labels.data)[k] = <int32_t> ranks[k]
            else:
                (<int64_t*> labels.data)[k] = ranks[k]
    return count
