"""Ranks integers from a narrow range by a bitmap, with neither hashing nor sorting.

A row's columns are the digits of one number. Its rank is the count of set bits before its own.
"""

cimport cython
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint64_t

from ctensor._core.abi cimport BOOL, INT32, INT64, UINT8, UINT64, View, item_size
from ctensor._cpu.common.load cimport Items, convert_items
from ctensor._cpu.common.loop cimport BLOCK, GROUP, LOOKAHEAD, prefetch_at
from ctensor._cpu.common.scratch cimport workspace
from ctensor._cpu.groups.parts cimport Cut, Part, Visit, cut_up, sweep
from ctensor._cpu.groups.words cimport (
    SIGN_BIT, TOP_WORD, Field, Rows, load_words, note_missing, peek, set_bits, store_numbers,
    widen_range,
)
from ctensor._cpu.common.views cimport vector

import numpy as np


cdef extern from "ctensor/host/bits.h" namespace "ct" nogil:
    int count_bits(uint64_t word)
    int lowest_bit(uint64_t word)


cdef extern from "ctensor/host/loop.h" nogil:
    Visit widest "CT_WIDEST"(Visit function)


# These affect only speed.
cdef enum:
    BITS_PER_ROW = 32  # a range this much larger than the row count still gets a bitmap
    STRETCH = 256      # rows whose columns are read together, while they are in the nearest cache

ctypedef fused code_t:
    int32_t
    int64_t

cdef struct Room:
    uint64_t words[<int> BLOCK]
    int64_t numbers[<int> BLOCK]
    uint8_t missing[<int> BLOCK]

cdef struct Listing:
    const Marks* marks
    int64_t* members


cdef Bitmap new_bitmap(int64_t span, int64_t expected, int threads):
    """An empty set of numbers below `span`, which `threads` will mark about `expected` times."""
    cdef Bitmap bitmap = Bitmap.__new__(Bitmap)
    cdef int64_t words = span // 64 + 1
    cdef bint shared = threads > 1 and threads * words > expected
    cdef int64_t lanes = 1 if shared else threads
    words += -words & 15  # so that lanes share few cache lines
    bitmap.lanes = np.zeros((lanes, words), np.uint64)
    bitmap.pairs = np.empty((words, 2), np.uint64)
    bitmap.marks = Marks(&bitmap.lanes[0, 0], lanes, words, shared, &bitmap.pairs[0, 0], NULL)
    return bitmap


cdef void mark(const Marks* marks, int worker, int64_t[::1] places) noexcept nogil:
    """Add numbers to the set. Negative ones are left out."""
    cdef int64_t lane = 0 if marks.shared else worker, count = places.shape[0], k = 0, j
    cdef uint64_t[::1] words = vector(marks.lanes + lane * marks.word_count, marks.word_count)
    cdef int64_t group[GROUP]
    cdef uint64_t bit
    while k + GROUP <= count and not marks.shared:
        for j in range(GROUP):
            group[j] = places[k + j]
        for j in range(GROUP):
            if group[j] >= 0:
                words[group[j] >> 6] |= <uint64_t> 1 << (group[j] & 63)
        k += GROUP
    for j in range(k, count):
        bit = <uint64_t> 1 << (places[j] & 63)
        if places[j] >= 0 and not peek(&words[places[j] >> 6]) & bit:
            set_bits(&words[places[j] >> 6], bit)


cdef void merge_lanes(void* context, Part part) noexcept nogil:
    cdef Marks m = (<Marks*> context)[0]
    cdef int64_t total = 0, lane, k
    for lane in range(1, m.lane_count):
        for k in range(part.first, part.last):
            m.lanes[k] |= m.lanes[lane * m.word_count + k]
    for k in range(part.first, part.last):
        total += count_bits(m.lanes[k])
    m.totals[part.number] = total


cdef void count_before(void* context, Part part) noexcept nogil:
    cdef Marks m = (<Marks*> context)[0]
    cdef int64_t total = m.totals[part.number], k
    for k in range(part.first, part.last):
        m.pairs[2 * k], m.pairs[2 * k + 1] = m.lanes[k], total
        total += count_bits(m.lanes[k])


cdef inline int64_t list_words(
    const uint64_t* pairs, int64_t first, int64_t last, int64_t* members
) noexcept nogil:
    cdef int64_t count = 0, word
    cdef uint64_t bits
    for word in range(first, last):
        bits = pairs[2 * word]
        while bits:
            members[count] = 64 * word + lowest_bit(bits)
            bits &= bits - 1
            count += 1
    return count


cdef void list_part(void* context, Part part) noexcept nogil:
    cdef const Listing* job = <Listing*> context
    cdef const uint64_t* pairs = job.marks.pairs
    if part.first < part.last:
        list_words(pairs, part.first, part.last, job.members + pairs[2 * part.first + 1])


@cython.final
cdef class Bitmap:
    cdef int64_t tally(self) except -1:
        """End the marking, and return the size of the set."""
        cdef Marks* marks = &self.marks
        cdef Cut cut = cut_up(marks.word_count, marks.word_count * (marks.lane_count + 3))
        cdef int64_t[::1] totals = np.empty(cut.parts, np.int64)
        cdef int64_t part
        marks.totals = &totals[0]
        sweep(widest(merge_lanes), marks, cut)
        for part in range(cut.parts):
            totals[part], self.count = self.count, self.count + totals[part]
        sweep(widest(count_before), marks, cut)
        return self.count

    cdef int64_t[::1] members(self):
        """The numbers in the set, ascending."""
        cdef int64_t[::1] members = np.empty(self.count, np.int64)
        cdef Listing job = Listing(&self.marks, &members[0])
        sweep(list_part, &job, cut_up(self.marks.word_count, self.marks.word_count + self.count))
        return members


cdef void measure(void* context, Part part) noexcept nogil:
    cdef Packing p = (<Packing*> context)[0]
    cdef Room* room = <Room*> workspace().stage
    cdef int64_t width = p.rows.width, first = part.first, count, kept, column, k
    cdef uint64_t* lows = p.lows + part.number * width
    cdef uint64_t* highs = p.highs + part.number * width
    cdef const Field* field
    cdef uint64_t low, high
    while first < part.last:
        count = min(STRETCH, part.last - first)
        for column in range(width):
            field, kept = p.rows.fields + column, count
            load_words(field, first, NULL, count, room.words)
            if field.may_miss:
                kept = 0
                for k in range(count):
                    room.words[kept] = room.words[k]
                    kept += room.words[k] != field.missing
            low, high = lows[column], highs[column]
            widen_range(vector(room.words, kept), &low, &high)
            if low != lows[column] or high != highs[column]:  # parts share cache lines
                lows[column], highs[column] = low, high
        first += count


cdef void pack(void* context, Part part) noexcept nogil:
    cdef Packing p = (<Packing*> context)[0]
    cdef Room* room = <Room*> workspace().stage
    cdef int64_t first = part.first, count, column, k
    cdef uint64_t[::1] words
    cdef int64_t[::1] numbers
    cdef uint64_t low, top
    while first < part.last:
        count = min(STRETCH, part.last - first)
        words, numbers = vector(room.words, count), vector(room.numbers, count)
        for k in range(count):
            numbers[k] = 0
        for column in range(p.rows.width):
            load_words(p.rows.fields + column, first, NULL, count, room.words)
            if p.rows.may_miss:
                note_missing(p.rows, column, first, words, vector(room.missing, count))
            low, top = p.lows[column], p.highs[column] - p.lows[column]
            for k in range(count):
                # The clamp is for missing keys, and for any that changed since they were measured.
                numbers[k] = numbers[k] * (top + 1) + min(words[k] - low, top)
        for k in range(count if p.rows.may_miss else 0):
            numbers[k] |= -<int64_t> room.missing[k]
        mark(p.marks, part.worker, numbers)
        store_numbers(p.codes.data, p.codes.dtype == INT32, first, numbers)
        first += count


cdef inline void look_up_as(code_t* codes, const uint64_t* pairs, Part part) noexcept nogil:
    cdef const uint64_t* pair
    cdef int64_t number, k
    for k in range(part.first, part.last):
        number = codes[k]
        prefetch_at(<const char*> pairs, codes[min(k + LOOKAHEAD, part.last - 1)] >> 6, 16)
        if number >= 0:
            pair = pairs + 2 * (number >> 6)
            codes[k] = pair[1] + count_bits(pair[0] & ((<uint64_t> 1 << (number & 63)) - 1))


cdef void look_up(void* context, Part part) noexcept nogil:
    cdef const Packing* p = <Packing*> context
    if p.codes.dtype == INT32:
        look_up_as(<int32_t*> p.codes.data, p.marks.pairs, part)
    else:
        look_up_as(<int64_t*> p.codes.data, p.marks.pairs, part)


cdef int replace_by_ranks(const Marks* marks, const View* codes) except -1:
    """Each code is negative, and then stays, or is in the tallied set."""
    cdef Packing job
    job.marks, job.codes = marks, codes
    sweep(widest(look_up), &job, cut_up(codes.shape[0], 2 * codes.shape[0]))
    return 0


cdef void unpack(void* context, Part part) noexcept nogil:
    cdef Packing p = (<Packing*> context)[0]
    cdef Room* room = <Room*> workspace().stage
    cdef int64_t first = part.first, last, rank, count, column, k
    cdef uint64_t span, low, number
    cdef const View* keys
    while first < part.last:
        last, rank = min(first + BLOCK // 64, part.last), p.marks.pairs[2 * first + 1]
        count = list_words(p.marks.pairs, first, last, room.numbers)
        for column in range(p.rows.width - 1, -1, -1):
            keys, low = p.keys + column, p.lows[column]
            span = p.highs[column] - low + 1
            if BOOL < keys.dtype <= INT64:
                low ^= SIGN_BIT
            for k in range(count if column else 0):
                number = room.numbers[k]
                room.words[k], room.numbers[k] = low + number % span, number // span
            for k in range(0 if column else count):
                room.words[k] = low + room.numbers[k]
            convert_items(
                Items(<char*> room.words, UINT64, 1, NULL), count,
                UINT8 if keys.dtype == BOOL else keys.dtype,
                keys.data + rank * keys.strides[0] * item_size(keys.dtype), keys.strides[0],
            )
        first = last


@cython.final
cdef class NarrowKeys:
    """The distinct rows that `rank_narrow` found."""

    cdef int write(self, const View* keys) except -1:
        """Reading them off their bitmap is much faster than fetching them from all over."""
        cdef int64_t words = self.bitmap.marks.word_count
        self.packing.keys = keys
        sweep(
            unpack, &self.packing,
            cut_up(words, words + 2 * self.bitmap.count * self.packing.rows.width),
        )
        return 0


cdef int64_t measure_span(NarrowKeys found, int64_t count, int64_t limit) except -1:
    """How many numbers the first `count` rows could make, or 0 if that passes `limit`."""
    cdef Packing* p = &found.packing
    cdef int64_t width = p.rows.width, span = 1, part, column
    cdef Cut cut = cut_up(count, count * width)
    found.extremes = np.zeros((2, cut.parts, width), np.uint64)
    found.extremes[0, :, :] = TOP_WORD
    p.lows, p.highs = &found.extremes[0, 0, 0], &found.extremes[1, 0, 0]
    sweep(measure, p, cut)
    for column in range(width):
        for part in range(1, cut.parts):
            p.lows[column] = min(p.lows[column], p.lows[part * width + column])
            p.highs[column] = max(p.highs[column], p.highs[part * width + column])
        p.lows[column] = min(p.lows[column], p.highs[column])  # all may be missing
        if p.highs[column] - p.lows[column] >= <uint64_t> (limit // span):
            return 0
        span *= p.highs[column] - p.lows[column] + 1
    return span


cdef NarrowKeys rank_narrow(const Rows* rows, const View* codes):
    """Write each row's rank among the distinct ones, or -1. None if a bitmap does not suit them."""
    cdef NarrowKeys found = NarrowKeys.__new__(NarrowKeys)
    cdef Packing* p = &found.packing
    cdef int64_t limit = BITS_PER_ROW * max(rows.count, <int64_t> BLOCK), column
    for column in range(rows.width):
        if rows.fields[column].kind > UINT64:
            return None
    if codes.dtype == INT32:
        limit = min(limit, INT32_MAX)
    p.rows, p.codes = rows, codes
    if rows.count > BLOCK and not measure_span(found, BLOCK, limit):
        return None
    cdef int64_t span = measure_span(found, rows.count, limit)
    if span == 0:
        return None
    cdef Cut cut = cut_up(rows.count, rows.count * (rows.width + 1))
    found.bitmap = new_bitmap(span, rows.count, cut.threads)
    p.marks = &found.bitmap.marks
    sweep(pack, p, cut)
    found.bitmap.tally()
    replace_by_ranks(p.marks, codes)
    return found
