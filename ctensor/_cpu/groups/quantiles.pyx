"""Medians, quantiles and counts of distinct values: the compiled half of those ops.

A cell is one bin at one position on the other axes. Its values are read as words into a worker's
buffer and selected from there; a huge cell gets every thread. Values that are NaN or masked become
TOP_WORD, which sorts last, so nothing has to be compacted.
"""

cimport cython
from libc.math cimport NAN, isfinite, isinf
from libc.stdint cimport INT64_MIN, int64_t, uint64_t
from libc.string cimport memset
from libcpp.algorithm cimport upper_bound
from libcpp.vector cimport vector

from ctensor._core.abi cimport FLOAT16, FLOAT32, FLOAT64, INT64, UINT64, View, item_size
from ctensor._core.layout cimport magnitude
from ctensor._core.storage cimport Strided
from ctensor._cpu.common.loop cimport (
    BLOCK, LOOKAHEAD, Half, convert_into, prefetch, prefetch_at, prefetch_row,
)
from ctensor._cpu.common.partition cimport Partition, digits_of
from ctensor._cpu.common.scratch cimport Scratch, borrow_scratch, return_scratch
from ctensor._cpu.common.segments cimport Piece, Segments
from ctensor._cpu.common.workers cimport Part, Task, Workers, Workspace, divide_up, workers_for
from ctensor._cpu.groups.hash cimport count_by_hashing, fresh_seed
from ctensor._cpu.groups.indices cimport Indices, index_at
from ctensor._cpu.groups.select cimport (
    TILE_COLUMNS, Tile, Wanted, count_distinct, fill_row, masked, select_together, select_words,
    sort_columns, suits_network, word_in,
)
from ctensor._cpu.groups.words cimport TOP_WORD, Field, Rows, load_words, scale_down

import numpy as np


cdef extern from "ctensor/host/words.h" namespace "ct" nogil:
    double float_of(int64_t word)
    double round_to(int dtype, double value)


cdef enum:
    FEWEST_HUGE = 1 << 17  # a smaller cell does not repay parallel loops of its own
    PIECE_VALUES = 1 << 13
    BAND = 256             # columns that one task reads, so that it uses whole pages
    FEWEST_TILED = 4       # with fewer columns, each is read on its own
    ROWS_AHEAD = 12

# How a result follows from the two values beside its position. The first three mirror NumPy's
# methods. The others give the int64 nearest to LINEAR's point, and say where a tie goes.
cdef enum Blend:
    MIDPOINT, LINEAR, LOWER, TIES_DOWN, TIES_TO_ZERO

cdef dict BLENDS = {
    "midpoint": MIDPOINT, "linear": LINEAR, "lower": LOWER, "ties down": TIES_DOWN,
    "ties to zero": TIES_TO_ZERO,
}

cdef struct Result:
    double fraction
    Blend blend
    int dtype
    char* cells

# Neighbouring cells of one bin, whose members are `count` places of the order from `first`.
cdef struct Cells:
    int64_t outer, bin, inner, columns
    int64_t first, count

cdef struct Tally:
    int64_t masked
    int64_t tops  # the masked, and any others that have TOP_WORD


cdef inline Field column_of(const View* view, int64_t outer, int64_t inner) noexcept nogil:
    cdef int64_t size = item_size(view.dtype)
    cdef const char* data = view.data + (outer * view.strides[0] + inner * view.strides[2]) * size
    return Field(data, view.strides[1] * size, view.dtype, False, 0)


cdef inline void load_members(
    Field field, Indices order, int64_t first, int64_t count, int64_t* words, Workspace space
) noexcept nogil:
    cdef int64_t k
    if order.size == 0:
        load_words(&field, first, NULL, count, words)
    else:
        for k in range(count):
            space.picks[k] = index_at(order, first + k)
        load_words(&field, 0, &space.picks[0], count, words)


cdef inline Field row_of(
    const View* view, Indices order, Cells cells, int64_t member
) noexcept nogil:
    """One member's values in neighbouring cells. It requests those of a later member."""
    cdef Field field = column_of(view, cells.outer, cells.inner)
    cdef int64_t step = view.strides[2] * item_size(view.dtype)
    cdef int64_t later = index_at(order, cells.first + min(member + ROWS_AHEAD, cells.count - 1))
    prefetch_row(field.data, later, field.stride, min(cells.columns * step, 256))
    field.data += field.stride * index_at(order, cells.first + member)
    field.stride = step
    return field


cdef inline int64_t lower_rank(const Result* result, int64_t valid) noexcept nogil:
    return min(<int64_t> ((valid - 1) * result.fraction), valid - 1)


cdef inline double number_of(int dtype, int64_t word) noexcept nogil:
    if dtype >= FLOAT16:
        return float_of(word)
    return <double> <uint64_t> (word ^ INT64_MIN) if dtype == UINT64 else <double> word


cdef double beyond_range(double a, double b, double weight) noexcept nogil:
    """A blend of values whose sum or difference is not finite, where NumPy's would be spoiled."""
    if weight == 0 or a == b:
        return a
    return a + b if isinf(a) or isinf(b) else a * (1 - weight) + b * weight


cdef inline double blended(
    const Result* result, int dtype, int64_t lower, int64_t upper, double weight
) noexcept nogil:
    cdef double a = number_of(dtype, lower), b = number_of(dtype, upper), total, step
    cdef int precision = result.dtype
    if result.blend == LOWER or (result.blend == MIDPOINT and weight == 0):
        return a
    if result.blend == MIDPOINT:
        total = round_to(max(precision, FLOAT32), a + b)
        return total / 2 if isfinite(total) else beyond_range(a, b, weight)
    step = round_to(dtype, b - a) if dtype >= FLOAT16 else <double> (<uint64_t> upper - lower)
    if not isfinite(step):
        return beyond_range(a, b, weight)
    if weight < 0.5:
        return a + round_to(precision, step * round_to(precision, weight))
    return b - round_to(precision, step * round_to(precision, 1 - weight))


cdef inline int64_t nearest(
    Blend blend, int64_t lower, int64_t upper, double weight
) noexcept nogil:
    """In fixed point, since a double would round the nanoseconds of a date."""
    cdef uint64_t step = <uint64_t> upper - <uint64_t> lower, half = <uint64_t> 1 << 63
    cdef uint64_t fraction = <uint64_t> (weight * 2.0 ** 64), rest = fraction * step
    cdef int64_t below = <int64_t> (<uint64_t> lower + scale_down(fraction, step))
    return below + (rest > half or (rest == half and blend == TIES_TO_ZERO and below < 0))


@cython.final
cdef class Spread(Partition):
    """Sorts the words of a vector by their labels."""

    cdef Field field
    cdef int64_t[::1] words

    cdef bint move(self, int64_t first, const int64_t[::1] slots, Workspace space) noexcept nogil:
        cdef int64_t[::1] words = self.words, block = space.picks
        cdef Field field = self.field
        cdef const char* labels = self.digits.numbers
        cdef int64_t label_stride = self.digits.stride * (4 if self.digits.narrow else 8)
        cdef int64_t count = slots.shape[0], k
        for k in range(min(count, LOOKAHEAD)):
            prefetch(&words[slots[k]])
        load_words(&field, first, NULL, count, &block[0])
        for k in range(count):
            if k % 8 == 0:  # the next block arrives while these stores wait
                prefetch_at(field.data, first + BLOCK + k, field.stride)
                prefetch_at(labels, first + BLOCK + k, label_stride)
            prefetch(&words[slots[min(k + LOOKAHEAD, count - 1)]])
            words[slots[k]] = block[k]
        return True


@cython.final
cdef class Selection(Segments):
    """What is wanted of each cell, and how each is read."""

    cdef View values, mask
    cdef bint has_mask, skipna
    cdef vector[Result] results
    cdef int64_t[::1] distinct, counts
    cdef uint64_t seed
    cdef Indices order, rows     # the members' places in the mask, and in the values
    cdef int64_t[::1] grouped    # all the words, if they were spread by bin already
    cdef int64_t band, bands     # the columns of a task, and how many such tasks span a row
    cdef int64_t longest         # the most members of a bin that `visit` takes
    cdef int64_t[:, ::1] words, ranks, tables  # a row for each worker
    # Of the long bin under way:
    cdef Cells cells
    cdef int64_t[::1] huge_words
    cdef vector[Tally] tallies

    def __cinit__(
        self, Strided values not None, list results, int64_t[::1] distinct, int64_t[::1] counts,
        bint skipna,
    ):
        cdef Strided cells
        for fraction, method, cells in results:
            self.results.push_back(
                Result(fraction, BLENDS[method], cells.layout.dtype, cells.layout.data)
            )
        self.values, self.distinct, self.counts = values.layout, distinct, counts
        self.skipna = skipna and values.layout.dtype >= FLOAT16
        self.seed = 1 if distinct is None else fresh_seed()
        self.order = self.rows = Indices(None)
        self.grouped = None

    cdef int select_all(self, const int64_t[::1] offsets, int64_t bins) except -1:
        cdef int64_t outer = self.values.shape[0], inner = self.values.shape[2]
        cdef int64_t kept = offsets[bins], work = (kept + 16 * bins) * outer * inner
        cdef Workers workers = workers_for(4 * work)
        # No task takes more values than this, so the workers' buffers stay smaller than the input.
        cdef int64_t most = max(work // (8 * workers.count), FEWEST_HUGE), huge = min(most, kept)
        cdef bint reads_rows = inner >= FEWEST_TILED and (
            magnitude(self.values.strides[2]) < magnitude(self.values.strides[1])
        )
        self.band = min(inner, BAND) if reads_rows else 1
        self.bands, self.longest = divide_up(inner, self.band), most // self.band
        cdef int64_t buffered = max(huge, min((kept + 1) * TILE_COLUMNS, FEWEST_HUGE))
        self.words = worker_rows(workers, buffered if self.grouped is None else 0)
        self.ranks = worker_rows(workers, 4 * self.results.size())
        self.tables = worker_rows(workers, 0 if self.distinct is None else 2 * huge)
        self.cut(&offsets[0], bins, PIECE_VALUES // self.band, False)
        with nogil:
            self.visit_all(workers, outer * self.bands)
        cdef const int64_t* starts = &offsets[0]
        cdef int64_t place = 0, bin
        while place < kept:  # every long bin holds one of these places
            bin = upper_bound(starts, starts + bins, place) - starts - 1
            self.cells = Cells(0, bin, 0, 1, starts[bin], starts[bin + 1] - starts[bin])
            if self.cells.count > most:
                self.select_huge(workers)
            elif self.cells.count > self.longest:
                with nogil:
                    workers.split(
                        <Task> Selection.visit_columns, self, outer * inner,
                        workers.parts_for(outer * inner),
                    )
            place = max(place + self.longest, starts[bin + 1])
        return 0

    cdef void visit(self, int64_t column, Piece piece, Workspace space) noexcept nogil:
        cdef int64_t inner = column % self.bands * self.band, bin
        cdef Cells cells = Cells(column // self.bands, 0, inner, 0, 0, 0)
        cells.columns = min(self.band, self.values.shape[2] - inner)
        for bin in range(piece.first_group, piece.last_group):
            cells.bin, cells.first = bin, self.offsets[bin]
            cells.count = self.offsets[bin + 1] - cells.first
            if cells.count <= self.longest:
                self.select_cells(cells, space)

    cdef void visit_columns(self, Part columns, Workspace space) noexcept nogil:
        """Some columns of a bin that is too long for one task."""
        cdef Cells cells = self.cells
        cdef int64_t width = self.values.shape[2]
        while columns.first < columns.last:
            cells.outer, cells.inner = columns.first // width, columns.first % width
            cells.columns = min(columns.last - columns.first, width - cells.inner)
            self.select_cells(cells, space)
            columns.first += cells.columns

    cdef void select_cells(self, Cells cells, Workspace space) noexcept nogil:
        cdef int64_t end = cells.inner + cells.columns
        cdef bint may_sort = self.distinct is None
        while cells.inner < end:
            cells.columns = min(end - cells.inner, TILE_COLUMNS)
            if may_sort and suits_network(self.values.dtype, cells.count, cells.columns):
                self.sort_tile(cells, space)
            else:
                while cells.columns > 1 and cells.columns * (cells.count | 1) > self.words.shape[1]:
                    cells.columns -= 1
                self.select_tile(cells, space)
            cells.inner += cells.columns

    cdef void sort_tile(self, Cells cells, Workspace space) noexcept nogil:
        cdef Tile tile
        cdef Field mask
        cdef Wanted wanted
        cdef Tally tally
        cdef int64_t member, column, k
        memset(&tile, 0, sizeof(Tile))
        tile.keys, tile.narrow = <char*> &self.words[space.worker, 0], self.values.dtype == FLOAT32
        tile.rows, tile.columns = cells.count, cells.columns
        for member in range(cells.count):
            if self.has_mask:
                mask = row_of(&self.mask, self.order, cells, member)
                fill_row(&tile, member, row_of(&self.values, self.rows, cells, member), &mask)
            else:
                fill_row(&tile, member, row_of(&self.values, self.rows, cells, member), NULL)
        sort_columns(&tile)
        for column in range(cells.columns):
            tally = Tally(tile.masked[column], tile.tops[column])
            wanted = self.wanted_ranks(cells.count, tally, space)
            for k in range(wanted.count):
                wanted.found[k] = word_in(&tile, wanted.ranks[k], column)
            self.write_cell(cells, tally, wanted, 0)
            cells.inner += 1

    cdef void select_tile(self, Cells cells, Workspace space) noexcept nogil:
        cdef int64_t pitch = cells.count | 1  # odd, to keep the cells' words apart in the cache
        cdef int64_t distinct = 0, member, k
        cdef bint is_read = cells.columns > 1 or self.grouped is not None
        cdef int64_t* words = &self.words[space.worker, 0]
        cdef int64_t* table = &self.tables[space.worker, 0]
        cdef Field field
        cdef Wanted wanted
        cdef Tally tally
        if self.grouped is not None:
            words = &self.grouped[cells.first]
        elif cells.columns > 1:  # member by member, as the values lie in memory
            for member in range(cells.count):
                field = row_of(&self.values, self.rows, cells, member)
                load_words(&field, 0, NULL, cells.columns, &space.places[0])
                for k in range(cells.columns):
                    words[k * pitch + member] = space.places[k]
        elif self.rows.size and cells.count < LOOKAHEAD:
            # A short bin's own loads are too few to overlap, so ask for as many of later bins'.
            field = column_of(&self.values, cells.outer, cells.inner)
            member = cells.first + LOOKAHEAD
            for k in range(member, min(member + cells.count, self.offsets[self.groups])):
                prefetch_at(field.data, index_at(self.rows, k), field.stride)
        for _ in range(cells.columns):
            tally = self.load_cell(cells, words, is_read, space)
            if self.distinct is not None:
                distinct = count_distinct(words, cells.count, table, self.seed)
            wanted = self.wanted_ranks(cells.count, tally, space)
            select_words(words, cells.count, wanted, space)
            self.write_cell(cells, tally, wanted, distinct)
            words, cells.inner = words + pitch, cells.inner + 1

    cdef int select_huge(self, Workers workers) except -1:
        cdef int64_t count = self.cells.count, parts = workers.parts_for(count), distinct = 0
        cdef int64_t outer, inner
        cdef Scratch scratch = None
        if self.grouped is None:
            scratch = borrow_scratch(count * sizeof(int64_t))
            self.huge_words = <int64_t[:count]> <int64_t*> scratch.data
        else:
            self.huge_words = self.grouped[self.cells.first : self.cells.first + count]
        cdef Rows rows = Rows(count, None)
        rows.add_field(Field(<char*> &self.huge_words[0], sizeof(int64_t), INT64, True, TOP_WORD))
        cdef Wanted wanted
        cdef Tally tally, each
        self.tallies.resize(parts)
        for outer in range(self.values.shape[0]):
            for inner in range(self.values.shape[2]):
                self.cells.outer, self.cells.inner, tally = outer, inner, Tally(0, 0)
                with nogil:
                    workers.split(<Task> Selection.load_part, self, count, parts)
                for each in self.tallies:
                    tally = Tally(tally.masked + each.masked, tally.tops + each.tops)
                if self.distinct is not None:
                    distinct = count_by_hashing(rows)
                wanted = self.wanted_ranks(count, tally, workers.own)
                select_together(self.huge_words, wanted, workers)
                self.write_cell(self.cells, tally, wanted, distinct)
        if scratch is not None:
            return_scratch(scratch)
        return 0

    cdef void load_part(self, Part part, Workspace space) noexcept nogil:
        cdef Cells cell = self.cells
        cell.first, cell.count = cell.first + part.first, part.last - part.first
        self.tallies[part.number] = self.load_cell(
            cell, &self.huge_words[part.first], self.grouped is not None, space
        )

    cdef inline Tally load_cell(
        self, Cells cell, int64_t* words, bint is_read, Workspace space
    ) noexcept nogil:
        """Fill `words`, unless they are read already, and mask them."""
        cdef int64_t end = cell.first + cell.count, hidden = 0, tops = 0, count, k
        cdef int64_t* wanted = &space.places[0]
        cdef uint64_t difference
        cdef Field field
        while cell.first < end:
            count = min(end - cell.first, BLOCK)
            if not is_read:
                field = column_of(&self.values, cell.outer, cell.inner)
                load_members(field, self.rows, cell.first, count, words, space)
            if self.has_mask:
                field = column_of(&self.mask, cell.outer, cell.inner)
                load_members(field, self.order, cell.first, count, wanted, space)
                for k in range(count):
                    words[k] = masked(words[k], wanted[k])
                    hidden += 1 - wanted[k]
            for k in range(count):
                difference = words[k] ^ TOP_WORD
                tops += ((difference - 1) & ~difference) >> 63  # a test for zero that vectorises
            cell.first, words = cell.first + count, words + count
        return Tally(hidden, tops)

    cdef inline Wanted wanted_ranks(
        self, int64_t count, Tally tally, Workspace space
    ) noexcept nogil:
        """None are wanted where the results are NaN."""
        cdef int64_t* ranks = &self.ranks[space.worker, 0]
        cdef int64_t valid = count - (tally.tops if self.skipna else tally.masked)
        cdef int64_t results = self.results.size(), taken = 0, last = -1, lower, k
        cdef bint has_nan = self.values.dtype >= FLOAT16 and valid > count - tally.tops
        for k in range(results if valid and not has_nan else 0):
            lower = lower_rank(&self.results[k], valid)
            if lower > last:
                ranks[taken], last, taken = lower, lower, taken + 1
            if last == lower and lower + 1 < valid:
                ranks[taken], last, taken = lower + 1, lower + 1, taken + 1
        return Wanted(ranks, ranks + 2 * results, taken, 0)

    cdef inline void write_cell(
        self, Cells cell, Tally tally, Wanted wanted, int64_t distinct
    ) noexcept nogil:
        cdef int64_t row = cell.outer * self.groups + cell.bin
        cdef int64_t number = row * self.values.shape[2] + cell.inner
        cdef int64_t valid = cell.count - (tally.tops if self.skipna else tally.masked)
        cdef int64_t at = 0, below = 0, above = 0, lower, k
        cdef const Result* result
        cdef double value = NAN, weight = 0
        if self.counts is not None:
            self.counts[number] = valid
        if self.distinct is not None:
            self.distinct[number] = distinct + (valid > cell.count - tally.tops)
        for k in range(<int64_t> self.results.size()):
            result = &self.results[k]
            if wanted.count:
                lower = lower_rank(result, valid)
                while wanted.ranks[at] < lower:
                    at += 1
                below, above = wanted.found[at], wanted.found[at + (lower + 1 < valid)]
                weight = (valid - 1) * result.fraction - lower
                value = blended(result, self.values.dtype, below, above, weight)
            if result.dtype == INT64:
                (<int64_t*> result.cells)[number] = nearest(result.blend, below, above, weight)
            elif result.dtype == FLOAT64:
                (<double*> result.cells)[number] = value
            elif result.dtype == FLOAT32:
                (<float*> result.cells)[number] = <float> value
            else:
                convert_into(<Half*> result.cells + number, &value)


cdef int64_t[:, ::1] worker_rows(Workers workers, int64_t length):
    """At least so many words for each worker, on cache lines of their own."""
    cdef int64_t pitch = (length | 7) + 17
    memory = np.empty(workers.count * pitch + 8, np.int64)
    cdef int64_t[::1] flat = memory
    cdef int64_t start = -<size_t> &flat[0] % 64 // sizeof(int64_t)
    return memory[start : start + workers.count * pitch].reshape(-1, pitch)


def select_in_order(
    values, results, distinct, counts, skipna, const int64_t[::1] offsets not None, order, rows,
    Strided mask,
):
    """Through a Plan's sort. The values are read at `rows`, and the mask at `order`.

    `values` and `mask` are (outer, updates, inner), and there is at least one cell. `results` holds
    `(fraction, method, cells)` by rising fraction. `distinct` and `counts`, the number of values
    that count, are int64 vectors or None. Every tensor is private, and those written are dense.
    """
    cdef Selection selection = Selection(values, results, distinct, counts, skipna)
    selection.order, selection.rows = Indices(order), Indices(rows)
    if mask is not None:
        selection.has_mask, selection.mask = True, mask.layout
    selection.select_all(offsets, offsets.shape[0] - 1)


def select_by_labels(
    values, results, distinct, counts, skipna, Strided labels not None, int64_t bins, bint strict
):
    """The same for a vector of values, which it spreads by their int32 or int64 labels.

    False if `strict` and a label is outside the bins, or if it finds that the labels changed.
    """
    cdef Selection selection = Selection(values, results, distinct, counts, skipna)
    cdef Spread spread = Spread()
    cdef int64_t count = labels.layout.shape[0]
    spread.digits, spread.field = digits_of(labels, 0, bins), column_of(&selection.values, 0, 0)
    spread.count(workers_for(2 * count), count, bins + 1)
    if strict and spread.starts[bins] < count:
        return False
    cdef Scratch scratch = borrow_scratch(count * sizeof(int64_t))
    selection.grouped = spread.words = <int64_t[:count]> <int64_t*> scratch.data
    if not spread.spread(workers_for(2 * count)):
        return False
    selection.select_all(spread.starts, bins)
    return_scratch(scratch)
    return True
