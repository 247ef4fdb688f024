"""Ranks integers from a narrow range by a bitmap, with neither hashing nor sorting.

A number's rank is the count of set bits before its own.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport INT32_MAX, INT64_MAX, INT64_MIN, int64_t, uint64_t
from libc.string cimport memset

from ctensor._core.abi cimport BOOL, INT64, UINT8, UINT64, item_size
from ctensor._cpu.common.lanes cimport Lanes
from ctensor._cpu.common.load cimport Items, convert_items
from ctensor._cpu.common.loop cimport BLOCK, GROUP, LOOKAHEAD, prefetch_at
from ctensor._cpu.common.partition cimport prefix_sum
from ctensor._cpu.common.workers cimport Part, Task, Workers, Workspace, divide_up
from ctensor._cpu.groups.indices cimport Codes, index_t
from ctensor._cpu.groups.words cimport Extremes, Field, Rows, load_words, widened

import numpy as np

cnp.import_array()

cdef enum:
    # A bitmap beats hashing with up to so many numbers in the range for each row.
    BITS_PER_ROW = 32
    CACHED_BITS_PER_ROW = 512
    CACHED_BITS = 1 << 23
    NEAR_WORDS = 1 << 16  # so many need no prefetch
    TASK_WORDS = 1 << 12
    TASK_CODES = 1 << 15

ctypedef void (*BitmapTask)(Bitmap, Part, Workspace) noexcept nogil


cdef extern from "ctensor/host/bits.h" namespace "ct" nogil:
    int count_bits(uint64_t word)
    int lowest_bit(uint64_t word)


cdef extern from "ctensor/host/loop.h" nogil:
    BitmapTask widest "CT_WIDEST"(BitmapTask function)  # AVX2 implies an instruction to count bits


cdef void count_part(Bitmap bitmap, Part words, Workspace space) noexcept nogil:
    cdef int64_t total = 0, k
    for k in range(words.first, words.last):
        total += count_bits(bitmap.pairs[2 * k])
    bitmap.totals[words.number] = total


cdef void count_before(Bitmap bitmap, Part words, Workspace space) noexcept nogil:
    cdef int64_t total = bitmap.totals[words.number], k
    for k in range(words.first, words.last):
        bitmap.pairs[2 * k + 1] = total
        total += count_bits(bitmap.pairs[2 * k])


cdef inline int64_t list_members(
    const uint64_t[::1] pairs, Part words, int64_t[::1] members, int64_t count
) noexcept nogil:
    """Append them to the first `count` entries of `members`, and return the new count."""
    cdef int64_t word
    cdef uint64_t bits
    for word in range(words.first, words.last):
        bits = pairs[2 * word]
        while bits:
            members[count] = 64 * word + lowest_bit(bits)
            bits &= bits - 1
            count += 1
    return count


cdef void list_part(Bitmap bitmap, Part words, Workspace space) noexcept nogil:
    list_members(bitmap.pairs, words, bitmap.listed, bitmap.pairs[2 * words.first + 1])


cdef inline void look_up(index_t[::1] codes, const uint64_t[::1] pairs, Part part) noexcept nogil:
    cdef int64_t last = part.last - LOOKAHEAD if pairs.shape[0] > NEAR_WORDS else 0, number, k
    cdef const uint64_t* pair
    for k in range(part.first, part.last):
        if k < last:
            prefetch_at(<const char*> &pairs[0], codes[k + LOOKAHEAD] >> 6, 16)
        number = codes[k]
        if number >= 0:
            pair = &pairs[2 * (number >> 6)]
            codes[k] = pair[1] + count_bits(pair[0] << (~number & 63)) - 1


cdef void rank_part(Bitmap bitmap, Part part, Workspace space) noexcept nogil:
    if bitmap.codes.is_narrow:
        look_up(bitmap.codes.narrow, bitmap.pairs, part)
    else:
        look_up(bitmap.codes.wide, bitmap.pairs, part)


@cython.final
cdef class Bitmap:
    """A set of numbers below `span`. Write every word's bits, and then call `tally`."""

    def __cinit__(self, int64_t span):
        self.words = divide_up(span, 64)
        self.pairs = np.empty(2 * self.words, np.uint64)

    cdef int tally(self, Workers workers) except -1:
        self.totals = np.empty(divide_up(self.words, TASK_WORDS), np.int64)
        with nogil:
            workers.chunks(<Task> widest(count_part), self, self.words, TASK_WORDS)
            self.count = prefix_sum(self.totals, 0)
            workers.chunks(<Task> widest(count_before), self, self.words, TASK_WORDS)
        return 0

    cdef int64_t[::1] members(self, Workers workers):
        """The numbers in the set, ascending."""
        self.listed = np.empty(self.count, np.int64)
        with nogil:
            workers.chunks(<Task> list_part, self, self.words, TASK_WORDS)
        return self.listed

    cdef void replace_by_ranks(self, Codes codes, Workers workers) noexcept:
        """Each code is in the set, or is negative and stays."""
        self.codes = codes
        with nogil:
            workers.chunks(<Task> widest(rank_part), self, codes.count, TASK_CODES)


cdef inline void set_bit(uint64_t* words, int64_t number) noexcept nogil:
    if number >= 0:
        words[number >> 6] |= <uint64_t> 1 << (number & 63)


cdef class Marking(Lanes):
    """Fills a Bitmap through a private one for each lane. A subclass gives `read`."""

    cdef void read(self, int64_t first, int64_t[::1] numbers, Workspace space) noexcept nogil:
        """The numbers of a block of items. Negative ones are left out of the set."""

    cdef Bitmap mark(self, Workers workers, int64_t items, int64_t span):
        self.bitmap = Bitmap(span)
        # The lanes' bitmaps take at most 32 bytes for each item.
        self.allocate(max(min(<int64_t> workers.count, 4 * items // self.bitmap.words), 1))
        with nogil:
            self.fold_all(workers, items)
            self.merge_all(workers, self.bitmap.words)
        self.release()
        self.bitmap.tally(workers)
        return self.bitmap

    cdef int64_t table_bytes(self, int64_t lane) noexcept nogil:
        return self.bitmap.words * sizeof(uint64_t)

    cdef bint fold(self, Part lane, Workspace space) noexcept nogil:
        cdef uint64_t* words = <uint64_t*> self.table(lane.number)
        cdef int64_t[::1] numbers = space.places
        cdef int64_t group[GROUP]
        cdef int64_t first, count, k, j
        memset(words, 0, self.table_bytes(lane.number))
        first = lane.first
        while first < lane.last:
            count = min(lane.last - first, BLOCK)
            self.read(first, numbers[:count], space)
            for j in range(GROUP):
                numbers[count + j] = -1
            k = 0
            while k < count:
                for j in range(GROUP):
                    group[j] = numbers[k + j]
                for j in range(GROUP):
                    set_bit(words, group[j])
                k += GROUP
            first += BLOCK
        return True

    cdef void merge(self, int64_t lane, Part cells) noexcept nogil:
        cdef uint64_t* merged = <uint64_t*> self.table(0)
        cdef const uint64_t* words = <uint64_t*> self.table(lane)
        cdef int64_t k
        for k in range(cells.first, cells.last):
            merged[k] |= words[k]

    cdef void finish(self, Part cells, Workspace space) noexcept nogil:
        cdef const uint64_t* merged = <uint64_t*> self.table(0)
        cdef int64_t k
        for k in range(cells.first, cells.last):
            self.bitmap.pairs[2 * k] = merged[k]


@cython.final
cdef class NarrowKeys(Marking):
    """Rows of integers or dates, whose columns are read as the digits of one number."""

    def __cinit__(self, Rows rows, Codes codes):
        self.rows, self.codes = rows, codes

    cdef bint rank(self, Workers workers) except -1:
        """Write each row's rank among the distinct ones, or -1. False if the range is too wide."""
        cdef int64_t count = self.rows.count
        if count > BLOCK and not self.measure(BLOCK, workers):
            return False
        cdef int64_t span = self.measure(count, workers)
        if span and self.mark(workers, count, span).count < span:  # or each is its own rank
            self.bitmap.replace_by_ranks(self.codes, workers)
        return span > 0

    cdef int64_t measure(self, int64_t count, Workers workers) except -1:
        """How many numbers the first `count` rows could make, or 0 if they are too many."""
        cdef int64_t rows = max(self.rows.count, 64), span = 1
        cdef int64_t limit = max(BITS_PER_ROW * rows, min(CACHED_BITS_PER_ROW * rows, CACHED_BITS))
        cdef int64_t width = self.rows.width, parts = workers.parts_for(count // BLOCK), column, k
        cdef Extremes found
        if self.codes.is_narrow:
            limit = min(limit, INT32_MAX)
        self.extremes.assign(<size_t> (parts * width), Extremes(INT64_MAX, INT64_MIN))
        with nogil:
            workers.split(<Task> NarrowKeys.measure_part, self, count, parts)
        for column in range(width):
            found = self.extremes[column]
            for k in range(1, parts):
                found.low = min(found.low, self.extremes[k * width + column].low)
                found.high = max(found.high, self.extremes[k * width + column].high)
            found.low = min(found.low, found.high)  # every key may be missing
            if <uint64_t> found.high - <uint64_t> found.low >= <uint64_t> (limit // span):
                return 0
            self.extremes[column] = found
            span *= found.high - found.low + 1
        return span

    cdef void measure_part(self, Part part, Workspace space) noexcept nogil:
        cdef int64_t[::1] words = space.places
        cdef int64_t first, count, kept, column, k
        cdef Field field
        cdef Extremes* known
        cdef Extremes found
        first = part.first
        while first < part.last:
            count = min(part.last - first, BLOCK)
            for column in range(self.rows.width):
                field, kept = self.rows.fields[column], count
                load_words(&field, first, NULL, count, &words[0])
                if field.may_miss:
                    kept = 0
                    for k in range(count):
                        words[kept] = words[k]
                        kept += words[k] != field.missing
                known = &self.extremes[part.number * self.rows.width + column]
                found = widened(known[0], &words[0], kept)
                if found.low != known.low or found.high != known.high:  # parts share cache lines
                    known[0] = found
            first += BLOCK

    cdef void read(self, int64_t first, int64_t[::1] numbers, Workspace space) noexcept nogil:
        cdef int64_t count = numbers.shape[0], column, k
        cdef int64_t[::1] words = space.picks[:count]
        cdef uint64_t low, top, digit
        for column in range(self.rows.width):
            self.rows.load(column, first, words, space.wanted)
            low = self.extremes[column].low
            top = self.extremes[column].high - low
            for k in range(count):
                # The clamp is for missing keys, and for any that changed since they were measured.
                digit = min(<uint64_t> words[k] - low, top)
                numbers[k] = (numbers[k] * (top + 1) if column else 0) + digit
        if self.rows.may_miss:
            for k in range(count):
                numbers[k] |= -<int64_t> space.wanted[k]
        self.codes.write(first, numbers)

    cdef int write_keys(self, outputs, Workers workers) except -1:
        """Into an ndarray for each column. The bitmap gives them faster than their rows would."""
        cdef cnp.ndarray keys
        cdef Field field
        for column, keys in enumerate(outputs):
            field = self.rows.fields[column]
            field.data, field.stride = cnp.PyArray_BYTES(keys), keys.strides[0]
            self.outputs.push_back(field)
        with nogil:
            workers.chunks(<Task> NarrowKeys.unpack, self, self.bitmap.words, TASK_WORDS)
        return 0

    cdef void unpack(self, Part words, Workspace space) noexcept nogil:
        cdef int64_t[::1] numbers = space.places, digits = space.picks
        cdef int64_t first, rank, count, low, span, rest, column, k
        cdef Field keys
        first = words.first
        while first < words.last:
            rank = self.bitmap.pairs[2 * first + 1]
            count = list_members(
                self.bitmap.pairs, Part(0, first, min(first + BLOCK // 64, words.last)), numbers, 0
            )
            for column in reversed(range(self.rows.width)):
                keys, low = self.outputs[column], self.extremes[column].low
                span = self.extremes[column].high - low + 1
                if column:
                    for k in range(count):
                        # Exact below 2^50, and several times faster than an integer division.
                        rest = <int64_t> ((numbers[k] + 0.5) * (1.0 / span))
                        digits[k], numbers[k] = low + (numbers[k] - rest * span), rest
                else:
                    for k in range(count):
                        digits[k] = low + numbers[k]
                if keys.kind == UINT64:
                    for k in range(count):
                        digits[k] ^= INT64_MIN
                convert_items(
                    Items(<char*> &digits[0], INT64, 1, NULL), count,
                    UINT8 if keys.kind == BOOL else keys.kind,
                    <char*> keys.data + rank * keys.stride, keys.stride // item_size(keys.kind),
                )
            first += BLOCK // 64
