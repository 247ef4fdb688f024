"""Sorts rows by their words, most significant digit first.

A digit is the top bits of a word's distance from the least in its range, so common prefixes cost
nothing. All threads split the long ranges together; each short one is then a task.
"""

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy, memset

from ctensor._cpu.common.scratch cimport workspace
from ctensor._cpu.groups.parts cimport Cut, Part, cut_up, sweep
from ctensor._cpu.groups.words cimport TOP_WORD, Rows, load_words, widen_range
from ctensor._cpu.common.views cimport vector

import numpy as np

# These affect only speed.
cdef enum:
    INSERTION_ROWS = 24
    TASK_DIGITS = 4096
    SHARED_DIGITS = 256
    SHORTEST_SHARED = 1 << 13
    ROW_WORK = 16

# Rows that agree before `column`, whose words are loaded unless `fresh`.
cdef struct Range:
    int64_t first
    int64_t last
    int64_t column
    int64_t fresh

cdef struct Sort:
    const Rows* rows
    uint64_t* words
    int64_t* picks
    uint64_t* spare_words
    int64_t* spare_picks
    # Of the range being split:
    Range range
    uint64_t low
    int shift
    uint64_t* extremes  # (parts, 2)
    int64_t* cursors    # (parts, SHARED_DIGITS)
    const Range* tasks


cdef inline int shift_for(uint64_t distance, int64_t digits) noexcept nogil:
    cdef int shift = 0, step = 32
    while step and distance >= <uint64_t> digits:
        if distance >> (shift + step) >= <uint64_t> digits:
            shift += step
        step >>= 1
    return shift + (distance >= <uint64_t> digits)


cdef inline void measure(
    const Sort* s, int64_t first, int64_t last, uint64_t* low, uint64_t* high
) noexcept nogil:
    if s.range.fresh:
        load_words(
            s.rows.fields + s.range.column, 0, s.picks + first, last - first, s.words + first
        )
    low[0], high[0] = TOP_WORD, 0
    widen_range(vector(s.words + first, last - first), low, high)


cdef inline void count_digits(Sort s, int64_t first, int64_t last, int64_t* counts) noexcept nogil:
    cdef int64_t k
    for k in range(first, last):
        counts[(s.words[k] - s.low) >> s.shift] += 1


cdef inline void spread(Sort s, int64_t first, int64_t last, int64_t* cursors) noexcept nogil:
    cdef int64_t digit, slot, k
    for k in range(first, last):
        digit = (s.words[k] - s.low) >> s.shift
        slot = cursors[digit]
        cursors[digit] = slot + 1
        s.spare_words[slot], s.spare_picks[slot] = s.words[k], s.picks[k]


cdef inline void copy_back(const Sort* s, int64_t first, int64_t last) noexcept nogil:
    memcpy(s.words + first, s.spare_words + first, (last - first) * sizeof(uint64_t))
    memcpy(s.picks + first, s.spare_picks + first, (last - first) * sizeof(int64_t))


cdef void insert_each(Sort s, int64_t first, int64_t last) noexcept nogil:
    cdef int64_t pick, at, k
    cdef uint64_t word
    for k in range(first + 1, last):
        word, pick, at = s.words[k], s.picks[k], k
        while at > first and s.words[at - 1] > word:
            s.words[at], s.picks[at] = s.words[at - 1], s.picks[at - 1]
            at -= 1
        s.words[at], s.picks[at] = word, pick


cdef void order_by_digit(Sort* s) noexcept nogil:
    """Sets `low` and `shift`, and leaves the rows of each digit together."""
    cdef int64_t first = s.range.first, last = s.range.last, total = first, digits, digit
    cdef int64_t* cursors = <int64_t*> workspace().stage
    cdef uint64_t high
    if s.range.fresh or last - first > INSERTION_ROWS:
        measure(s, first, last, &s.low, &high)
    if last - first <= INSERTION_ROWS or s.low == high:
        s.low = s.shift = 0
        insert_each(s[0], first, last)
        return
    s.shift = shift_for(high - s.low, min(last - first, TASK_DIGITS))
    digits = ((high - s.low) >> s.shift) + 1
    memset(cursors, 0, digits * sizeof(int64_t))
    count_digits(s[0], first, last, cursors)
    for digit in range(digits):
        cursors[digit], total = total, total + cursors[digit]
    spread(s[0], first, last, cursors)
    copy_back(s, first, last)


cdef void sort_range(const Sort* shared, Range whole) noexcept nogil:
    """Each digit's rows but the most numerous recurse, so the depth stays logarithmic."""
    cdef Sort s = shared[0]
    cdef Range run, longest = whole
    cdef int64_t k
    cdef uint64_t digit
    while longest.last - longest.first > 1 and longest.column < s.rows.width:
        s.range = longest
        order_by_digit(&s)
        longest = Range(0, 0, s.range.column + (s.shift == 0), s.shift == 0)
        k = s.range.first if longest.column < s.rows.width else s.range.last
        while k < s.range.last:
            run, digit = longest, (s.words[k] - s.low) >> s.shift
            run.first = k
            while k < s.range.last and (s.words[k] - s.low) >> s.shift == digit:
                k += 1
            run.last = k
            if run.last - run.first > longest.last - longest.first:
                run, longest = longest, run
            if run.last - run.first > 1:
                sort_range(shared, run)


cdef void sort_part(void* context, Part part) noexcept nogil:
    cdef const Sort* s = <Sort*> context
    sort_range(s, s.tasks[part.number])


cdef void measure_part(void* context, Part part) noexcept nogil:
    cdef const Sort* s = <Sort*> context
    cdef uint64_t* found = s.extremes + 2 * part.number
    measure(s, s.range.first + part.first, s.range.first + part.last, found, found + 1)


cdef void count_part(void* context, Part part) noexcept nogil:
    cdef const Sort* s = <Sort*> context
    cdef int64_t* counts = s.cursors + part.number * SHARED_DIGITS
    count_digits(s[0], s.range.first + part.first, s.range.first + part.last, counts)


cdef void spread_part(void* context, Part part) noexcept nogil:
    cdef const Sort* s = <Sort*> context
    cdef int64_t* cursors = s.cursors + part.number * SHARED_DIGITS
    spread(s[0], s.range.first + part.first, s.range.first + part.last, cursors)


cdef void copy_part(void* context, Part part) noexcept nogil:
    cdef const Sort* s = <Sort*> context
    copy_back(s, s.range.first + part.first, s.range.first + part.last)


cdef list split(Sort* s):
    """Order `s.range` by one digit on every thread, and return the ranges that remain."""
    cdef int64_t count = s.range.last - s.range.first, total = s.range.first, start, digit, part
    cdef Cut cut = cut_up(count, 4 * count)
    extremes = np.empty((cut.parts, 2), np.uint64)
    cdef uint64_t[:, ::1] found = extremes
    cdef int64_t[:, ::1] cursors = np.zeros((cut.parts, SHARED_DIGITS), np.int64)
    s.extremes, s.cursors = &found[0, 0], &cursors[0, 0]
    sweep(measure_part, s, cut)
    s.low = extremes[:, 0].min()
    cdef uint64_t high = extremes[:, 1].max()
    if s.low == high:
        return [(s.range.first, s.range.last, s.range.column + 1, True)]
    s.shift = shift_for(high - s.low, SHARED_DIGITS)
    sweep(count_part, s, cut)
    ranges = []
    for digit in range(SHARED_DIGITS):
        start = total
        for part in range(cut.parts):
            cursors[part, digit], total = total, total + cursors[part, digit]
        if total - start > 1:
            ranges.append((start, total, s.range.column + (s.shift == 0), s.shift == 0))
    sweep(spread_part, s, cut)
    sweep(copy_part, s, cut)
    return ranges


cdef int sort_rows(const Rows* rows, int64_t[::1] picks) except -1:
    """Reorder `picks`, which name distinct rows, so that those ascend."""
    cdef int64_t count = picks.shape[0]
    if count < 2:
        return 0
    cdef uint64_t[:, ::1] memory = np.empty((3, count), np.uint64)
    cdef Cut cut = cut_up(count, ROW_WORK * count)
    cdef int64_t longest = max(count // cut.parts, SHORTEST_SHARED)
    cdef Sort s
    s.rows, s.picks, s.words = rows, &picks[0], &memory[0, 0]
    s.spare_words, s.spare_picks = &memory[1, 0], <int64_t*> &memory[2, 0]
    pending, short_ones = [(0, count, 0, True)], []
    while pending:
        s.range.first, s.range.last, s.range.column, s.range.fresh = entry = pending.pop()
        if s.range.last - s.range.first > longest and s.range.column < rows.width:
            pending += split(&s)
        else:
            short_ones.append(entry)
    cdef int64_t[:, ::1] tasks = np.array(short_ones, np.int64).reshape(-1, 4)
    if short_ones:
        s.tasks = <const Range*> &tasks[0, 0]
        sweep(sort_part, &s, Cut(tasks.shape[0], tasks.shape[0], cut.threads))
    return 0
