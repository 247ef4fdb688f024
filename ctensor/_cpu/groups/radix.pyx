"""Sorts rows by their words, most significant digit first.

A digit is the top bits of a word's distance from the least in its range, so common prefixes cost
nothing. All threads split the long ranges together; each short one is then a task.
"""

cimport cython
from libc.stdint cimport INT64_MAX, INT64_MIN, int64_t, uint64_t
from libc.string cimport memcpy, memset
from libcpp.vector cimport vector

from ctensor._cpu.common.loop cimport BLOCK
from ctensor._cpu.common.partition cimport (
    Digits, Partition, assign_digit_slots, count_digits, prefix_sum,
)
from ctensor._cpu.common.workers cimport Part, Task, Workers, Workspace, workers_for
from ctensor._cpu.groups.words cimport Extremes, Rows, load_words, widened

import numpy as np

cdef enum:
    DIGITS = BLOCK  # so that a task's cursors fit in one of its Workspace's buffers
    INSERTION_ROWS = 24
    SHORTEST_SHARED = 1 << 13

# Rows that agree before `column`, and how they are split: by the digit `(word - low) >> shift`.
cdef struct Range:
    int64_t first, last, column
    bint is_loaded  # whether `words` holds that column yet
    uint64_t low
    int shift


cdef inline int shift_for(Extremes extremes, uint64_t digits) noexcept nogil:
    """The least shift that leaves at most so many digits."""
    cdef uint64_t distance = <uint64_t> extremes.high - <uint64_t> extremes.low
    cdef int shift = 0, step = 32
    if distance < digits:
        return 0
    while step:
        if distance >> (shift + step) >= digits:
            shift += step
        step >>= 1
    return shift + 1


cdef inline Range narrowed(Range whole, int64_t first, int64_t last) noexcept nogil:
    """The rows of one digit. If that digit was the whole word, the next column decides."""
    return Range(first, last, whole.column + (whole.shift == 0), whole.shift != 0, 0, 0)


cdef inline uint64_t digit_of(int64_t word, Range rows) noexcept nogil:
    return (<uint64_t> word - rows.low) >> rows.shift


cdef inline void insertion_sort(int64_t[::1] words, int64_t[::1] picks, Range rows) noexcept nogil:
    cdef int64_t word, pick, at, k
    for k in range(rows.first + 1, rows.last):
        word, pick, at = words[k], picks[k], k
        while at > rows.first and words[at - 1] > word:
            words[at], picks[at] = words[at - 1], picks[at - 1]
            at -= 1
        words[at], picks[at] = word, pick


@cython.final
cdef class RadixSort(Partition):
    cdef Rows rows
    cdef int64_t[::1] words, picks, spare_words, spare_picks
    cdef Range shared               # the range that all threads are splitting
    cdef vector[Extremes] extremes  # of each of its parts
    cdef vector[Range] tasks

    # The steps of a split, on the rows from `first` of a range.

    cdef Extremes measure(self, Range rows, int64_t first, int64_t count) noexcept nogil:
        if not rows.is_loaded:
            load_words(
                &self.rows.fields[rows.column], 0, &self.picks[first], count, &self.words[first]
            )
        return widened(Extremes(INT64_MAX, INT64_MIN), &self.words[first], count)

    cdef Digits digits_in(self, Range rows) noexcept nogil:
        return Digits(<char*> &self.words[rows.first], 1, False, rows.low, rows.shift, DIGITS - 1)

    cdef void set_aside(self, Range rows, int64_t first, const int64_t[::1] slots) noexcept nogil:
        cdef int64_t slot, k
        for k in range(slots.shape[0]):
            slot = rows.first + slots[k]
            self.spare_words[slot] = self.words[first + k]
            self.spare_picks[slot] = self.picks[first + k]

    cdef void copy_back(self, int64_t first, int64_t count) noexcept nogil:
        memcpy(&self.words[first], &self.spare_words[first], count * sizeof(int64_t))
        memcpy(&self.picks[first], &self.spare_picks[first], count * sizeof(int64_t))

    # A short range, within one task.

    cdef Range split_alone(self, Range rows, Workspace space) noexcept nogil:
        """Bring the rows of each digit together. Returns the range with its `low` and `shift`."""
        cdef int64_t length = rows.last - rows.first, digits = min(length, DIGITS), first = 0
        cdef Extremes extremes = Extremes(0, 0)
        cdef int64_t[::1] slots
        if length > INSERTION_ROWS or not rows.is_loaded:
            extremes = self.measure(rows, rows.first, length)
        if length <= INSERTION_ROWS or extremes.low == extremes.high:
            insertion_sort(self.words, self.picks, rows)
            return rows
        rows.low, rows.shift = extremes.low, shift_for(extremes, digits)
        memset(&space.places[0], 0, digits * sizeof(int64_t))
        count_digits(self.digits_in(rows), 0, length, space.places)
        prefix_sum(space.places[:digits], 0)
        while first < length:
            slots = space.positions[:min(length - first, BLOCK)]
            assign_digit_slots(self.digits_in(rows), first, space.places, slots)
            self.set_aside(rows, rows.first + first, slots)
            first += BLOCK
        self.copy_back(rows.first, length)
        return rows

    cdef void sort_alone(self, Range longest, Workspace space) noexcept nogil:
        """Each digit's rows but the most numerous recurse, so the depth stays logarithmic."""
        cdef Range whole, run
        cdef int64_t first, last
        cdef uint64_t digit
        while longest.last - longest.first > 1 and longest.column < self.rows.width:
            whole = self.split_alone(longest, space)
            longest, last = narrowed(whole, 0, 0), whole.first
            while last < whole.last and longest.column < self.rows.width:
                first, digit = last, digit_of(self.words[last], whole)
                while last < whole.last and digit_of(self.words[last], whole) == digit:
                    last += 1
                run = narrowed(whole, first, last)
                if last - first > longest.last - longest.first:
                    run, longest = longest, run
                if run.last - run.first > 1:
                    self.sort_alone(run, space)

    cdef void sort_task(self, Part part, Workspace space) noexcept nogil:
        self.sort_alone(self.tasks[part.number], space)

    # A long range, on every thread.

    cdef void measure_part(self, Part part, Workspace space) noexcept nogil:
        self.extremes[part.number] = self.measure(
            self.shared, self.shared.first + part.first, part.last - part.first
        )

    cdef bint move(self, int64_t first, const int64_t[::1] slots, Workspace space) noexcept nogil:
        self.set_aside(self.shared, self.shared.first + first, slots)
        return True

    cdef void copy_part(self, Part part, Workspace space) noexcept nogil:
        self.copy_back(self.shared.first + part.first, part.last - part.first)

    cdef int split_together(self, Range rows, vector[Range]& pending) except -1:
        """Split the rows by one digit, and append the ranges that remain."""
        cdef int64_t length = rows.last - rows.first, first, last, k
        cdef Workers workers = workers_for(4 * length)
        cdef int64_t parts = workers.parts_for(length)
        self.shared = rows
        self.extremes.resize(parts)
        with nogil:
            workers.split(<Task> RadixSort.measure_part, self, length, parts)
        cdef Extremes found = self.extremes[0]
        for k in range(1, parts):
            found.low = min(found.low, self.extremes[k].low)
            found.high = max(found.high, self.extremes[k].high)
        if found.low == found.high:
            pending.push_back(narrowed(rows, rows.first, rows.last))
            return 0
        self.shared.low, self.shared.shift = found.low, shift_for(found, DIGITS)
        self.digits = self.digits_in(self.shared)
        self.count(workers, length, DIGITS)
        self.spread(workers)
        with nogil:
            workers.split(<Task> RadixSort.copy_part, self, length, parts)
        for k in range(DIGITS):
            first, last = rows.first + self.starts[k], rows.first + self.starts[k + 1]
            if last - first > 1:
                pending.push_back(narrowed(self.shared, first, last))
        return 0


cdef int sort_rows(Rows rows, int64_t[::1] picks) except -1:
    """Reorder `picks`, which name distinct rows, so that those ascend."""
    cdef int64_t count = picks.shape[0]
    if count < 2:
        return 0
    cdef Workers workers = workers_for(16 * count)
    cdef int64_t longest = max(count // workers.parts_for(count), SHORTEST_SHARED)
    cdef RadixSort sort = RadixSort()
    cdef vector[Range] pending
    cdef Range next
    sort.rows, sort.picks = rows, picks
    sort.words, sort.spare_words, sort.spare_picks = np.empty((3, count), np.int64)
    pending.push_back(Range(0, count, 0, False, 0, 0))
    while not pending.empty():
        next = pending.back()
        pending.pop_back()
        if next.last - next.first > longest and next.column < rows.width:
            sort.split_together(next, pending)
        else:
            sort.tasks.push_back(next)
    with nogil:
        workers.each(<Task> RadixSort.sort_task, sort, sort.tasks.size())
    return 0
