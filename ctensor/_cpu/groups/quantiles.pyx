"""Medians, quantiles and counts of distinct values: the compiled half of those ops.

A cell is one bin at one position on the other axes. Its values are read as words into a thread's
buffer and selected from there; a huge cell gets every thread. Values that are NaN or masked become
TOP_WORD, which sorts last, so nothing has to be compacted.
"""

cimport cython
from libc.math cimport NAN, isfinite, isinf
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memset
from libcpp.algorithm cimport upper_bound

from ctensor._core.abi cimport (
    BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, UINT64, View, item_size,
)
from ctensor._core.layout cimport magnitude
from ctensor._core.storage cimport Strided
from ctensor._cpu.common.loop cimport (
    BLOCK, CACHE_LINE, LOOKAHEAD, Half, convert_into, prefetch, prefetch_at, prefetch_row,
)
from ctensor._cpu.common.scratch cimport Scratch, borrow_scratch, return_scratch, workspace
from ctensor._cpu.groups.hash cimport count_by_hashing, fresh_seed
from ctensor._cpu.groups.network cimport (
    TILE_COLUMNS, Tile, fill_row, sort_columns, suits_network, word_in,
)
from ctensor._cpu.groups.parts cimport Cut, Part, cut_up, sweep
from ctensor._cpu.groups.select cimport Wanted, count_distinct, select_together, select_words
from ctensor._cpu.groups.sort cimport Round, count_round, next_slots
from ctensor._cpu.groups.words cimport (
    SIGN_BIT, TOP_WORD, Field, Rows, float_of, load_words, round_to,
)
from ctensor._cpu.common.views cimport matrix, vector

import numpy as np

# These affect only speed.
cdef enum:
    FEWEST_HUGE = 1 << 17
    CELL_COST = 16   # in values
    VALUE_WORK = 4
    FEWEST_TILED = 4
    ROWS_AHEAD = 12

# How a result follows from the two values beside its position. Each mirrors NumPy's arithmetic.
cpdef enum Blend:
    MIDPOINT
    LINEAR
    LOWER

cdef struct Result:
    double fraction
    int blend
    int dtype
    char* cells

cdef struct Job:
    const View* values  # (outer, updates, inner)
    const View* mask    # the same, or NULL
    const int64_t* offsets
    int64_t bins
    const View* order   # NULL for 0, 1, 2, ...
    const View* rows    # the order, or what a source makes of it
    const Result* results
    int64_t result_count
    int64_t* distinct   # for each cell, or NULL
    int64_t* counts
    bint skipna
    uint64_t seed
    int64_t huge
    int64_t room_words  # in each thread's buffer
    uint64_t* grouped   # all the words, if they were spread by bin already
    uint64_t* buffers
    int64_t buffer_step
    int64_t* tallies
    int64_t outer, inner, first  # of the huge cell being loaded

# Neighbouring cells of one bin.
cdef struct Cells:
    int64_t number  # of the first, in the results
    int64_t outer
    int64_t inner
    int64_t columns
    int64_t first   # the bin's place in the order
    int64_t count

cdef struct Buffers:
    uint64_t* words
    uint64_t* ranks
    uint64_t* table

cdef struct Tally:
    int64_t masked
    int64_t tops

cdef struct Room:
    int64_t picks[<int> BLOCK + <int> LOOKAHEAD]
    uint64_t words[<int> BLOCK]

cdef struct Spread:
    Round counting
    Field field
    uint64_t* words


cdef inline Field column_of(const View* view, int64_t outer, int64_t inner) noexcept nogil:
    cdef int64_t size = item_size(view.dtype)
    cdef const char* data = view.data + (outer * view.strides[0] + inner * view.strides[2]) * size
    return Field(data, view.strides[1] * size, view.dtype, False, 0)


cdef inline void load_members(
    Field field, const View* order, int64_t first, int64_t count, uint64_t* words, Room* room
) noexcept nogil:
    cdef const int32_t* narrow
    cdef int64_t k
    if order == NULL:
        load_words(&field, first, NULL, count, words)
    elif order.dtype == INT32:
        narrow = <const int32_t*> order.data + first
        for k in range(count):
            room.picks[k] = narrow[k]
        load_words(&field, 0, room.picks, count, words)
    else:
        load_words(&field, 0, <const int64_t*> order.data + first, count, words)


cdef inline Tally load_cell(
    const Job* job, int64_t outer, int64_t inner, int64_t first, uint64_t[::1] words, bint is_read,
    Room* room,
) noexcept nogil:
    """Fill `words` from place `first` of the order on, unless they are read already; mask them."""
    cdef int64_t done = 0, masked = 0, tops = 0, count, k
    cdef uint64_t* block
    while done < words.shape[0]:
        count, block = min(BLOCK, words.shape[0] - done), &words[done]
        if not is_read:
            load_members(
                column_of(job.values, outer, inner), job.rows, first + done, count, block, room
            )
        if job.mask != NULL:
            load_members(
                column_of(job.mask, outer, inner), job.order, first + done, count, room.words, room
            )
            for k in range(count):
                block[k] |= room.words[k] - 1
                masked += 1 - room.words[k]
        for k in range(count):
            tops += (block[k] & ~(block[k] + 1)) >> 63  # == TOP_WORD, in a form that vectorises
        done += count
    return Tally(masked, tops)


cdef inline Field row_of(
    const View* view, const View* order, Cells cells, int64_t member
) noexcept nogil:
    """One member's values in neighbouring cells. It requests those of a later member."""
    cdef Field field = column_of(view, cells.outer, cells.inner)
    cdef int64_t step = view.strides[2] * item_size(view.dtype)
    cdef int64_t later = position_at(order, cells.first + min(member + ROWS_AHEAD, cells.count - 1))
    prefetch_row(field.data, later, field.stride, min(cells.columns * step, 256))
    field.data += field.stride * position_at(order, cells.first + member)
    field.stride = step
    return field


cdef void load_rows(const Job* job, Cells cells, int64_t[:, ::1] words, Room* room) noexcept nogil:
    """Read the cells member by member, as they lie in memory, into a row for each cell."""
    cdef Field field
    cdef int64_t member, k
    for member in range(cells.count):
        field = row_of(job.values, job.rows, cells, member)
        load_words(&field, 0, NULL, cells.columns, room.words)
        for k in range(cells.columns):
            words[k, member] = room.words[k]


cdef inline int64_t position_at(const View* order, int64_t place) noexcept nogil:
    if order == NULL:
        return place
    if order.dtype == INT32:
        return (<const int32_t*> order.data)[place]
    return (<const int64_t*> order.data)[place]


cdef inline int64_t lower_rank(const Result* result, int64_t valid) noexcept nogil:
    return min(<int64_t> ((valid - 1) * result.fraction), valid - 1)


cdef inline int64_t valid_count(const Job* job, int64_t count, Tally tally) noexcept nogil:
    return count - (tally.tops if job.skipna and job.values.dtype >= FLOAT16 else tally.masked)


cdef inline Wanted wanted_ranks(
    const Job* job, int64_t count, Tally tally, uint64_t* memory
) noexcept nogil:
    """None are wanted where the results are NaN. `memory` has four words for each result."""
    cdef int64_t* ranks = <int64_t*> memory
    cdef int64_t valid = valid_count(job, count, tally), taken = 0, last = -1, lower, k
    cdef bint has_nan = job.values.dtype >= FLOAT16 and valid > count - tally.tops
    for k in range(job.result_count if valid and not has_nan else 0):
        lower = lower_rank(job.results + k, valid)
        if lower > last:
            ranks[taken], last, taken = lower, lower, taken + 1
        if last == lower and lower + 1 < valid:
            ranks[taken], last, taken = lower + 1, lower + 1, taken + 1
    return Wanted(ranks, memory + 2 * job.result_count, taken, 0)


cdef inline double number_of(int dtype, uint64_t word) noexcept nogil:
    if dtype >= FLOAT16:
        return float_of(word)
    return <double> <int64_t> (word ^ SIGN_BIT) if BOOL < dtype <= INT64 else <double> word


cdef double beyond_range(double a, double b, double share) noexcept nogil:
    """A blend of values whose sum or difference is not finite, where NumPy's would be spoiled."""
    if share == 0 or a == b:
        return a
    return a + b if isinf(a) or isinf(b) else a * (1 - share) + b * share


cdef inline double blended(
    const Result* result, int dtype, uint64_t lower, uint64_t upper, double share
) noexcept nogil:
    cdef double a = number_of(dtype, lower), b = number_of(dtype, upper), total, step
    cdef int precision = result.dtype
    if result.blend == LOWER or (result.blend == MIDPOINT and share == 0):
        return a
    if result.blend == MIDPOINT:
        total = round_to(max(precision, FLOAT32), a + b)
        return total / 2 if isfinite(total) else beyond_range(a, b, share)
    step = round_to(dtype, b - a) if dtype >= FLOAT16 else <double> (upper - lower)
    if not isfinite(step):
        return beyond_range(a, b, share)
    if share < 0.5:
        return a + round_to(precision, step * round_to(precision, share))
    return b - round_to(precision, step * round_to(precision, 1 - share))


cdef inline void write_cell(
    const Job* job, int64_t cell, int64_t count, Tally tally, Wanted wanted, int64_t distinct
) noexcept nogil:
    cdef int64_t valid = valid_count(job, count, tally), at = 0, lower, k
    cdef const Result* result
    cdef double value = NAN
    if job.counts != NULL:
        job.counts[cell] = valid
    if job.distinct != NULL:
        job.distinct[cell] = distinct + (valid > count - tally.tops)
    for k in range(job.result_count):
        result = job.results + k
        if wanted.count:
            lower = lower_rank(result, valid)
            while wanted.ranks[at] < lower:
                at += 1
            value = blended(
                result, job.values.dtype, wanted.found[at], wanted.found[at + (lower + 1 < valid)],
                (valid - 1) * result.fraction - lower,
            )
        if result.dtype == FLOAT64:
            (<double*> result.cells)[cell] = value
        elif result.dtype == FLOAT32:
            (<float*> result.cells)[cell] = <float> value
        else:
            convert_into(<Half*> result.cells + cell, &value)


cdef inline int64_t cost_before(const Job* job, int64_t bin) noexcept nogil:
    return (job.offsets[bin] + CELL_COST * bin) * job.values.shape[2]


cdef int64_t cell_at(const Job* job, int64_t cost) noexcept nogil:
    """The cell that is under way once so much work is done, so that parts get equal shares."""
    cdef int64_t plane = cost_before(job, job.bins), low = 0, high = job.bins, middle
    while high - low > 1:
        middle = (low + high) // 2
        if cost_before(job, middle) <= cost % plane:
            low = middle
        else:
            high = middle
    return (cost // plane * job.bins + low) * job.values.shape[2] + (
        cost % plane - cost_before(job, low)
    ) // (job.offsets[low + 1] - job.offsets[low] + CELL_COST)


cdef void sort_cells(const Job* job, Cells cells, Buffers buffers) noexcept nogil:
    cdef Tile tile
    cdef Field mask
    cdef Wanted wanted
    cdef Tally tally
    cdef int64_t member, column, k
    memset(&tile, 0, sizeof(Tile))
    tile.keys, tile.narrow = <char*> buffers.words, job.values.dtype == FLOAT32
    tile.rows, tile.columns = cells.count, cells.columns
    for member in range(cells.count):
        if job.mask == NULL:
            fill_row(&tile, member, row_of(job.values, job.rows, cells, member), NULL)
        else:
            mask = row_of(job.mask, job.order, cells, member)
            fill_row(&tile, member, row_of(job.values, job.rows, cells, member), &mask)
    sort_columns(&tile)
    for column in range(cells.columns):
        tally = Tally(tile.masked[column], tile.tops[column])
        wanted = wanted_ranks(job, cells.count, tally, buffers.ranks)
        for k in range(wanted.count):
            wanted.found[k] = word_in(&tile, wanted.ranks[k], column)
        write_cell(job, cells.number + column, cells.count, tally, wanted, 0)


cdef inline void request_members(const Job* job, Cells cells) noexcept nogil:
    """A short bin's own loads are too few to overlap, so ask for as many of later bins'."""
    cdef Field field = column_of(job.values, cells.outer, cells.inner)
    cdef int64_t first = cells.first + LOOKAHEAD, place
    for place in range(first, min(first + cells.count, job.offsets[job.bins])):
        prefetch_at(field.data, position_at(job.rows, place), field.stride)


cdef void select_cells(const Job* job, Cells cells, Buffers buffers) noexcept nogil:
    cdef Room* room = <Room*> workspace().stage
    cdef int64_t pitch = cells.count | 1, distinct = 0, k  # odd, to keep rows apart in the cache
    cdef bint is_read = cells.columns > 1 or job.grouped != NULL
    cdef uint64_t* base = buffers.words if job.grouped == NULL else job.grouped + cells.first
    cdef uint64_t[::1] words
    cdef Wanted wanted
    cdef Tally tally
    if job.rows != NULL and job.values.shape[2] == 1 and cells.count < LOOKAHEAD:
        request_members(job, cells)
    if cells.columns > 1:
        load_rows(job, cells, matrix(<int64_t*> base, cells.columns, cells.count, pitch), room)
    for k in range(cells.columns):
        words = vector(base + k * pitch, cells.count)
        tally = load_cell(job, cells.outer, cells.inner + k, cells.first, words, is_read, room)
        if job.distinct != NULL:
            distinct = count_distinct(words, buffers.table, job.seed)
        wanted = wanted_ranks(job, cells.count, tally, buffers.ranks)
        select_words(&words[0], cells.count, wanted)
        write_cell(job, cells.number + k, cells.count, tally, wanted, distinct)


cdef void select_part(void* context, Part part) noexcept nogil:
    cdef const Job* job = <Job*> context
    cdef Buffers buffers
    buffers.words = job.buffers + part.worker * job.buffer_step
    buffers.ranks = buffers.words + job.room_words
    buffers.table = buffers.ranks + 4 * job.result_count
    cdef int64_t width = job.values.shape[2], last = cell_at(job, part.last)
    cdef int64_t down = magnitude(job.values.strides[1]), along = magnitude(job.values.strides[2])
    cdef int64_t most = TILE_COLUMNS if width >= FEWEST_TILED and along < down else 1
    cdef Cells c
    c.number = cell_at(job, part.first)
    c.outer, c.inner = c.number // width // job.bins, c.number % width
    cdef int64_t bin = c.number // width % job.bins
    while c.number < last:
        c.first, c.count = job.offsets[bin], job.offsets[bin + 1] - job.offsets[bin]
        c.columns = min(most, width - c.inner, last - c.number)
        if job.distinct == NULL and suits_network(job.values.dtype, c.count, c.columns):
            sort_cells(job, c, buffers)
        elif c.count <= job.huge:
            if c.columns > 1:
                c.columns = max(min(c.columns, job.room_words // (c.count | 1)), 1)
            select_cells(job, c, buffers)
        c.number, c.inner = c.number + c.columns, c.inner + c.columns
        if c.inner == width:
            c.inner, bin = 0, bin + 1
            if bin == job.bins:
                bin, c.outer = 0, c.outer + 1


cdef void load_part(void* context, Part part) noexcept nogil:
    cdef const Job* job = <Job*> context
    cdef Tally tally = load_cell(
        job, job.outer, job.inner, job.first + part.first,
        vector(job.buffers + part.first, part.last - part.first), job.grouped != NULL,
        <Room*> workspace().stage,
    )
    job.tallies[2 * part.number], job.tallies[2 * part.number + 1] = tally.masked, tally.tops


cdef int select_huge(Job job, int64_t bin) except -1:
    cdef int64_t count = job.offsets[bin + 1] - job.offsets[bin], distinct = 0, outer, inner
    cdef Cut cut = cut_up(count, 2 * count)
    tallies = np.empty((cut.parts, 2), np.int64)
    cdef int64_t[:, ::1] found = tallies
    cdef uint64_t[::1] memory = np.empty(4 * job.result_count + 1, np.uint64)
    cdef Scratch scratch = None
    job.first, job.tallies = job.offsets[bin], &found[0, 0]
    if job.grouped == NULL:
        scratch = borrow_scratch(count * sizeof(uint64_t))
    job.buffers = job.grouped + job.first if scratch is None else <uint64_t*> scratch.data
    cdef Field field = Field(<char*> job.buffers, sizeof(uint64_t), UINT64, True, TOP_WORD)
    cdef Rows rows = Rows(&field, 1, count, NULL, True)
    cdef Wanted wanted
    cdef Tally tally
    for outer in range(job.values.shape[0]):
        for inner in range(job.values.shape[2]):
            job.outer, job.inner = outer, inner
            sweep(load_part, &job, cut)
            tally.masked, tally.tops = tallies.sum(0)
            if job.distinct != NULL:
                distinct = count_by_hashing(&rows)
            wanted = wanted_ranks(&job, count, tally, &memory[0])
            select_together(vector(job.buffers, count), wanted)
            write_cell(
                &job, (outer * job.bins + bin) * job.values.shape[2] + inner, count, tally, wanted,
                distinct,
            )
    if scratch is not None:
        return_scratch(scratch)
    return 0


cdef int select_all(Job* job) except -1:
    cdef int64_t kept = job.offsets[job.bins], place = 0, bin
    cdef int64_t cost = cost_before(job, job.bins) * job.values.shape[0]
    cdef Cut cut = cut_up(cost, VALUE_WORK * cost)
    # The threads' buffers together stay smaller than the values.
    job.huge = min(max(cost // (8 * cut.threads), FEWEST_HUGE), kept)
    if job.grouped == NULL:
        job.room_words = max(job.huge, min((kept + 1) * TILE_COLUMNS, FEWEST_HUGE))
    job.buffer_step = 4 * job.result_count + job.room_words
    if job.distinct != NULL:
        job.buffer_step += 2 * job.huge
    job.buffer_step += 16 + (-job.buffer_step & 7)
    cdef uint64_t[::1] buffers = np.empty(job.buffer_step * cut.threads + 8, np.uint64)
    job.buffers = &buffers[-<size_t> &buffers[0] % CACHE_LINE // sizeof(uint64_t)]
    job.seed = 1 if job.distinct == NULL else fresh_seed()
    sweep(select_part, job, cut)
    buffers = None
    while place < kept:  # every huge bin holds one of these places
        bin = upper_bound(job.offsets, job.offsets + job.bins, place) - job.offsets - 1
        if job.offsets[bin + 1] - job.offsets[bin] > job.huge:
            select_huge(job[0], bin)
        place = max(place + job.huge, job.offsets[bin + 1])
    return 0


cdef void spread_part(void* context, Part part) noexcept nogil:
    cdef Spread s = (<Spread*> context)[0]
    cdef Room* room = <Room*> workspace().stage
    cdef int64_t first = part.first, last_slot = s.counting.cut.count - 1, count, k
    while first < part.last:
        count = min(BLOCK, part.last - first)
        next_slots(&s.counting, part, first, vector(room.picks, count))
        memset(room.picks + count, 0, LOOKAHEAD * sizeof(int64_t))
        for k in range(LOOKAHEAD):
            prefetch(s.words + room.picks[k])
        load_words(&s.field, first, NULL, count, room.words)
        for k in range(count):
            prefetch(s.words + room.picks[k + LOOKAHEAD])
            s.words[min(room.picks[k], last_slot)] = room.words[k]
        first += count


cdef inline const View* view_or_null(Strided tensor) noexcept:
    if tensor is None:
        return NULL
    return &tensor.layout


@cython.final
cdef class Selection:
    """What is wanted of each cell, and the dense tensors that take it. There is at least one cell.

    `results` holds `(fraction, blend, floats)` by rising fraction. `distinct` and `counts`, the
    number of values that count, are int64 or None. Every tensor must be private and on the CPU.
    """

    cdef Job job
    cdef object held

    def __cinit__(
        self, Strided values not None, list results, Strided distinct, Strided counts, bint skipna
    ):
        cdef char[::1] memory = np.empty((len(results) + 1) * sizeof(Result), np.int8)
        cdef Result* described = <Result*> &memory[0]
        cdef Strided floats
        for k, (fraction, blend, floats) in enumerate(results):
            described[k] = Result(fraction, blend, floats.layout.dtype, floats.layout.data)
        self.held = values, results, distinct, counts, memory
        self.job.values, self.job.skipna = &values.layout, skipna
        self.job.results, self.job.result_count = described, len(results)
        if distinct is not None:
            self.job.distinct = <int64_t*> distinct.layout.data
        if counts is not None:
            self.job.counts = <int64_t*> counts.layout.data

    def by_order(self, Strided offsets not None, Strided order, Strided rows, Strided mask):
        """Through a Plan's sort. The values are read at `rows`, and the mask at `order`."""
        cdef Job job = self.job
        job.offsets, job.bins = <const int64_t*> offsets.layout.data, offsets.layout.shape[0] - 1
        job.order, job.rows, job.mask = view_or_null(order), view_or_null(rows), view_or_null(mask)
        select_all(&job)

    def by_labels(self, Strided labels not None, int64_t bins, bint strict):
        """Spread a vector of values by int32 or int64 labels. False if `strict` and one is bad."""
        cdef Job job = self.job
        cdef int64_t count = labels.layout.shape[0]
        cdef Spread spread
        cdef Round* r = &spread.counting
        r.labels, r.narrow = labels.layout.data, labels.layout.dtype == INT32
        r.stride, r.lowest, r.extent, r.shift = labels.layout.strides[0], 0, bins, 0
        _cursors = count_round(r, count, 0)
        if strict and r.starts[bins] < count:
            return False
        cdef Scratch scratch = borrow_scratch(count * sizeof(uint64_t))
        spread.field, spread.words = column_of(job.values, 0, 0), <uint64_t*> scratch.data
        sweep(spread_part, &spread, r.cut)
        job.offsets, job.bins, job.grouped = r.starts, bins, spread.words
        select_all(&job)
        return_scratch(scratch)
        return True
