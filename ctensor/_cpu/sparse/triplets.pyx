"""Sorts (row, column) pairs into a CSR structure, and sums values into that structure.

The rows are cut into blocks, each with so few entries that its work stays in cache. A block knows
its entries as runs of consecutive input positions, which are long when the input comes from a mesh,
and knows each entry's slot in the result as an offset from its own first slot. One thread sums a
block, in input order. So neither cuts nor threads can change a sum's bits. Each sum is a Total.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport (
    INT32_MAX, INT32_MIN, UINT32_MAX, int8_t, int16_t, int32_t, int64_t, uint32_t, uint64_t,
)
from libc.string cimport memset
from libcpp.algorithm cimport sort

from ctensor._core.abi cimport COMPLEX64, FLOAT32, FLOAT64, INT8, INT16, INT32, INT64
from ctensor._core.overflow cimport has_overflowed, report_overflow, watch_overflow
from ctensor._cpu.common.loop cimport STREAM_AHEAD, prefetch_at
from ctensor._cpu.common.partition cimport Partition, prefix_sum
from ctensor._cpu.common.scratch cimport Scratch, borrow_scratch, return_scratch
from ctensor._cpu.common.workers cimport Part, Task, Workers, Workspace, divide_up, workers_for
from ctensor._cpu.sparse.csr cimport (
    Arrays, Complex64, Complex64Arrays, Complex128, Complex128Arrays, Float32Arrays, Float64Arrays,
    Int8Arrays, Int16Arrays, Int32Arrays, Int64Arrays, Matrix, Vector, arrays_t, as_dense,
    as_integers, as_matrix, as_vector, bad_index, copy_item, hold, load, load_ahead, new_array,
    outside, require_valid, store, widest,
)
from ctensor._cpu.sparse.total cimport Total, round_totals, wide_size, widens

import numpy as np

cnp.import_array()

cdef enum:
    BLOCK_ENTRIES = 32768
    SAMPLE_STEP = 251  # a prime, so that it does not fall in step with the entries of an element
    FEWEST_BLOCKS_TO_GATHER = 4  # fewer stay in cache together
    # A run is one word: a position above, and the length in these low bits.
    LENGTH_BITS = 16
    LONGEST_RUN = 65535
    RUNS_AHEAD = 16
    PADDING = 128  # keeps the workers' totals off each other's cache lines
    # Loops that store through an index first load this many indices, for the reason given at GROUP.
    # Runs and rows are too short for groups of that size.
    BATCH = 4
    LONGEST_RANKED = 64

cdef extern from "ctensor/host/row_table.h" namespace "ct" nogil:
    enum:
        RANKED_TOGETHER
    void rank_keys(...)

ctypedef fused summand_t:
    int8_t
    int16_t
    int32_t
    int64_t
    float
    double
    Complex64
    Complex128


@cython.final
@cython.no_gc
cdef class Blocks:
    """A cut of the rows into blocks of about BLOCK_ENTRIES entries, made from a sample."""

    cdef int64_t count, row_count, col_count
    cdef int shift
    cdef int32_t[::1] block_of   # indexed by row >> shift
    cdef int64_t[::1] first_row  # of each block, and then the number of rows

    def __init__(self, rows, int64_t row_count, int64_t col_count):
        if not (0 <= row_count <= UINT32_MAX and 0 <= col_count <= UINT32_MAX):
            raise ValueError(f"cannot sort entries into more than {UINT32_MAX} rows or columns")
        self.row_count, self.col_count = row_count, col_count
        self.shift = (<object> row_count // (len(rows) // 1024 + 1)).bit_length()
        sampled = np.bincount(self.sample(rows, SAMPLE_STEP), None, (row_count >> self.shift) + 1)
        blocks = (np.cumsum(sampled) - sampled) // (BLOCK_ENTRIES // SAMPLE_STEP)
        begins = np.concatenate([[True], blocks[1:] != blocks[:len(blocks) - 1]])
        self.first_row = np.append(np.flatnonzero(begins).astype(np.int64) << self.shift, row_count)
        self.block_of = np.cumsum(begins, dtype=np.int32) - np.int32(1)
        self.count = self.first_row.shape[0] - 1

    cdef sample(self, rows, int64_t step):
        return np.clip(rows[::step].astype(np.int64), 0, self.row_count) >> self.shift

    cdef bint worth_gathering(self, rows) except -1:
        """Whether over a fifth of neighbouring triplets lie in different blocks, and fit int32."""
        if self.count < FEWEST_BLOCKS_TO_GATHER or max(self.row_count, self.col_count) > INT32_MAX:
            return False
        cdef int64_t step = SAMPLE_STEP * (len(rows) // (SAMPLE_STEP * 512) | 1)
        these, following = self.sample(rows[:len(rows) - 1], step), self.sample(rows[1:], step)
        block_of = np.asarray(self.block_of)
        return 5 * np.count_nonzero(block_of[these] != block_of[following]) > len(these)


@cython.final
@cython.no_gc
cdef class Gathering(Partition):
    """Brings shuffled triplets together by block: one move costs less than two random reads."""

    cdef Blocks blocks
    cdef Vector rows, cols, values, gathered
    cdef int32_t[::1] pairs

    cdef tuple run(self, rows, cols, values, Blocks blocks, memory):
        """The triplets, as views of `memory`, which has 8 bytes and a value for each."""
        cdef int64_t count = len(rows)
        pairs = memory[:8 * count].view(np.int32)
        gathered = memory[8 * count : (8 + values.itemsize) * count].view(values.dtype)
        self.rows, self.cols, self.values = as_integers(rows), as_integers(cols), as_vector(values)
        self.blocks, self.pairs, self.gathered = blocks, pairs, as_vector(gathered)
        cdef Workers workers = workers_for(count)
        if not (self.count(workers, count, blocks.count) and self.spread(workers)):
            bad_index()
        return pairs[0::2], pairs[1::2], gathered

    cdef bint read_keys(self, int64_t first, uint32_t[::1] keys, Workspace space) noexcept nogil:
        cdef Vector rows = self.rows
        cdef const int32_t[::1] block_of = self.blocks.block_of
        cdef int64_t k, row, row_count = self.blocks.row_count
        cdef int shift = self.blocks.shift
        for k in range(keys.shape[0]):
            row = load_ahead(rows, first + k)
            if outside(row, row_count):
                return False
            keys[k] = block_of[row >> shift]
        return True

    cdef bint move(self, int64_t first, const int64_t[::1] slots, Workspace space) noexcept nogil:
        cdef Vector rows = self.rows, cols = self.cols, values = self.values
        cdef Vector gathered = self.gathered
        cdef int32_t[::1] pairs = self.pairs
        cdef int64_t k, col, slot, col_count = self.blocks.col_count
        for k in range(slots.shape[0]):
            col, slot = load(cols, first + k), slots[k]
            if outside(col, col_count):
                return False
            prefetch_at(<const char*> &pairs[0], slot + 16, 8)
            prefetch_at(gathered.data, slot + 16, gathered.stride)
            pairs[2 * slot], pairs[2 * slot + 1] = <int32_t> load(rows, first + k), <int32_t> col
            copy_item(gathered, slot, values, first + k)
        return True


@cython.final
@cython.no_gc
cdef class Runs(Partition):
    """Finds the runs of consecutive entries that lie in one block, and sorts them by block."""

    cdef Blocks blocks
    cdef Vector rows
    # The runs in input order, each as its block and itself. A part of the input writes its own to
    # `found`, from its first position on, and they are then packed.
    cdef uint64_t[:, ::1] found, packed
    cdef int64_t[::1] first_found   # each part's number of runs, and then its start in `packed`
    cdef int64_t[:, ::1] entries    # of each part in each block
    cdef uint64_t[::1] by_block

    cdef int run(self, Vector rows, Blocks blocks, Workers workers) except -1:
        self.rows, self.blocks = rows, blocks
        self.found = np.empty((rows.length, 2), np.uint64)  # most of its pages are never touched
        self.first_found = np.zeros(workers.count + 1, np.int64)
        self.entries = np.zeros((workers.count, blocks.count), np.int64)
        with nogil:
            workers.split(<Task> Runs.find, self, rows.length, workers.count)
        if self.failed:
            bad_index()
        cdef int64_t count = prefix_sum(self.first_found, 0)
        self.packed = np.empty((count, 2), np.uint64)
        with nogil:
            workers.split(<Task> Runs.pack, self, rows.length, workers.count)
        self.found = None
        self.by_block = np.zeros(count + RUNS_AHEAD, np.uint64)
        self.count(workers, count, blocks.count)
        self.spread(workers)
        return 0

    cdef void find(self, Part part, Workspace _space) noexcept nogil:
        cdef Vector rows = self.rows
        cdef int64_t at = part.first, run = part.first, row, block, start, limit
        cdef uint64_t low, span
        while at < part.last:
            row = load(rows, at)
            if outside(row, self.blocks.row_count):
                self.failed = True
                return
            block = self.blocks.block_of[row >> self.blocks.shift]
            low = self.blocks.first_row[block]
            span = self.blocks.first_row[block + 1] - low
            start, limit = at, min(part.last, at + LONGEST_RUN)
            at += 1
            while at < limit and <uint64_t> load_ahead(rows, at) - low < span:
                at += 1
            self.found[run, 0], self.found[run, 1] = block, start << LENGTH_BITS | (at - start)
            self.entries[part.number, block] += at - start
            run += 1
        self.first_found[part.number] = run - part.first

    cdef void pack(self, Part part, Workspace _space) noexcept nogil:
        cdef int64_t k, first = self.first_found[part.number]
        for k in range(self.first_found[part.number + 1] - first):
            self.packed[first + k, 0] = self.found[part.first + k, 0]
            self.packed[first + k, 1] = self.found[part.first + k, 1]

    cdef bint read_keys(self, int64_t first, uint32_t[::1] keys, Workspace space) noexcept nogil:
        cdef int64_t k
        for k in range(keys.shape[0]):
            keys[k] = <uint32_t> self.packed[first + k, 0]
        return True

    cdef bint move(self, int64_t first, const int64_t[::1] slots, Workspace space) noexcept nogil:
        cdef int64_t k
        for k in range(slots.shape[0]):
            self.by_block[slots[k]] = self.packed[first + k, 1]
        return True


@cython.final
@cython.no_gc
cdef class SlotMap:
    """Where each (row, column) pair falls in the sorted, duplicate-free CSR structure.

    Make one with `sort_pairs`. Everything that it holds is private, so it needs no further checks.
    """

    cdef readonly int64_t entry_count, slot_count
    cdef int64_t block_count
    cdef int64_t[::1] first_run, first_entry, first_slot  # of each block, and then the total
    cdef uint64_t[::1] runs
    cdef uint32_t[::1] offsets  # one for each entry, in the order of the runs

    def sum(self, cnp.ndarray values not None, cnp.ndarray sums not None):
        """Overwrite the dense `sums`, one per slot, with the sums of `values`, one per pair."""
        if sums.ndim != 1 or len(sums) != self.slot_count:
            raise ValueError(f"expected {self.slot_count} sums")
        cdef Summation kernel = Summation()
        values = as_dense(values, sums.descr, self.entry_count)
        kernel.slots, kernel.values = self, hold(sums.descr, values, sums)
        cdef Workers workers = workers_for(self.entry_count)
        cdef int64_t block, size = wide_size(kernel.values.dtype), most = 1
        if size:
            for block in range(self.block_count):
                most = max(most, self.first_slot[block + 1] - self.first_slot[block])
            workers.count = min(workers.count, self.slot_count // most + 1)
            kernel.worker_bytes = divide_up(most * size, PADDING) * PADDING
            kernel.totals = borrow_scratch(workers.count * kernel.worker_bytes)
        watch_overflow()
        self.each_block(<Task> Summation.add_blocks, kernel, workers)
        if size:
            return_scratch(kernel.totals)
        if has_overflowed():
            report_overflow(b"add")

    @property
    def nbytes(self):
        """The memory that it holds."""
        return 8 * (3 * (self.block_count + 1) + self.runs.shape[0]) + 4 * self.entry_count

    def slots(self):
        """The slot of each pair."""
        cdef int64_t block, run, at, start, entry = 0
        result = np.empty(self.entry_count, np.int64)
        cdef int64_t[::1] slots = result
        for block in range(self.block_count):
            for run in range(self.first_run[block], self.first_run[block + 1]):
                start = self.runs[run] >> LENGTH_BITS
                for at in range(start, start + <int64_t> (self.runs[run] & LONGEST_RUN)):
                    slots[at] = self.first_slot[block] + self.offsets[entry]
                    entry += 1
        return result

    cdef void each_block(self, Task task, kernel, Workers workers) noexcept:
        """Neighbouring blocks read neighbouring input, so a task takes several."""
        cdef int64_t parts = min(self.block_count, 4 * workers.parts_for(self.block_count))
        with nogil:
            workers.split(task, kernel, self.block_count, parts)


@cython.final
@cython.no_gc
cdef class Summation:
    cdef SlotMap slots
    cdef Arrays values
    cdef Scratch totals  # for each worker, those of one block, if they are wider than the sums
    cdef int64_t worker_bytes

    cdef void add_blocks(self, Part blocks, Workspace space) noexcept nogil:
        cdef char* wide = NULL
        if self.worker_bytes:
            wide = self.totals.data + space.worker * self.worker_bytes
        if self.values.dtype == INT8:
            sum_as(self.slots, blocks, wide, <Int8Arrays> self.values)
        elif self.values.dtype == INT16:
            sum_as(self.slots, blocks, wide, <Int16Arrays> self.values)
        elif self.values.dtype == INT32:
            sum_as(self.slots, blocks, wide, <Int32Arrays> self.values)
        elif self.values.dtype == INT64:
            sum_as(self.slots, blocks, wide, <Int64Arrays> self.values)
        elif self.values.dtype == FLOAT32:
            sum_as(self.slots, blocks, wide, <Float32Arrays> self.values)
        elif self.values.dtype == FLOAT64:
            sum_as(self.slots, blocks, wide, <Float64Arrays> self.values)
        elif self.values.dtype == COMPLEX64:
            sum_as(self.slots, blocks, wide, <Complex64Arrays> self.values)
        else:
            sum_as(self.slots, blocks, wide, <Complex128Arrays> self.values)


cdef void sum_as(SlotMap slots, Part blocks, char* wide, arrays_t values) noexcept nogil:
    sum_blocks(slots, blocks, wide, values.source, values.result)


cdef void sum_blocks(
    SlotMap slots, Part blocks, char* wide, const summand_t[::1] values, summand_t[::1] sums
) noexcept nogil:
    cdef const uint64_t[::1] runs = slots.runs
    cdef const uint32_t[::1] offsets = slots.offsets
    cdef int64_t batch[<int> BATCH]
    cdef Total[summand_t]* totals
    cdef int64_t block, run, base, count, size, pace, upcoming, at, stop, k
    cdef int64_t entry = slots.first_entry[blocks.first]
    for block in range(blocks.first, blocks.last):
        base = slots.first_slot[block]
        count = slots.first_slot[block + 1] - base
        totals = <Total[summand_t]*> (wide if widens(&sums[0]) else <char*> &sums[base])
        memset(totals, 0, count * sizeof(totals[0]))
        # Fetch the sums that are written next, at the pace that covers a block like this one.
        size = count * sizeof(summand_t)
        upcoming = 0 if widens(&sums[0]) else size
        pace = size * BATCH // (slots.first_entry[block + 1] - entry + 1)
        for run in range(slots.first_run[block], slots.first_run[block + 1]):
            at = runs[run + RUNS_AHEAD] >> LENGTH_BITS
            prefetch_at(<const char*> &values[0], at, sizeof(summand_t))
            at = runs[run] >> LENGTH_BITS
            stop = at + (runs[run] & LONGEST_RUN)
            while at + BATCH <= stop:
                prefetch_at(<const char*> &values[at], 1, STREAM_AHEAD)
                prefetch_at(<const char*> &offsets[entry], 1, STREAM_AHEAD)
                prefetch_at(<const char*> &sums[base], 1, upcoming)
                for k in range(BATCH):
                    batch[k] = offsets[entry + k]
                for k in range(BATCH):
                    totals[batch[k]].add(values[at + k])
                at, entry, upcoming = at + BATCH, entry + BATCH, upcoming + pace
            for k in range(at, stop):
                totals[offsets[entry]].add(values[k])
                entry += 1
        round_totals(&sums[base], totals, count * widens(&sums[0]))


cdef inline void sort_row(
    const int64_t[::1] keys, int64_t start, int64_t stop, int64_t[::1] ordered
) noexcept nogil:
    cdef int64_t at
    cdef bint falls = False
    if stop - start <= LONGEST_RANKED:  # for rows in random order, this gains 1.5 times in all
        rank_keys(&keys[start], stop - start, &ordered[start])
        return
    for at in range(start, stop):
        ordered[at] = keys[at]
        falls |= at > start and keys[at] < keys[at - 1]
    if falls:
        sort(&ordered[start], &ordered[stop])


@cython.final
@cython.no_gc
cdef class Sorting:
    """Sorts each block by row, and then each row by key.

    A key has a column above, and below it the entry's position in its block, so no two are equal.
    Vectors compare signed numbers, so keys are signed, and their columns are offset by INT32_MIN.
    """

    cdef Vector rows, cols
    cdef Blocks blocks
    cdef SlotMap slots
    cdef int64_t[:, ::1] buffers  # two rows for each worker, with room for the largest block
    cdef int32_t[::1] distinct    # each block's sorted columns, from its first entry on
    cdef int64_t[::1] indptr
    cdef Vector indices
    cdef bint failed

    cdef void write_structure(self, Part blocks, Workspace _space) noexcept nogil:
        cdef Vector indices = self.indices
        cdef const int32_t[::1] distinct = self.distinct
        cdef int64_t[::1] indptr = self.indptr
        cdef int64_t block, row, slot, base, first
        for block in range(blocks.first, blocks.last):
            base, first = self.slots.first_slot[block], self.slots.first_entry[block]
            for slot in range(self.slots.first_slot[block + 1] - base):
                store(indices, base + slot, <int64_t> distinct[first + slot] - INT32_MIN)
            for row in range(self.blocks.first_row[block], self.blocks.first_row[block + 1]):
                indptr[row + 1] += base


cdef void sort_blocks(Sorting kernel, Part blocks, Workspace space) noexcept nogil:
    cdef int64_t[::1] pairs = kernel.buffers[2 * space.worker]
    cdef int64_t[::1] keys = kernel.buffers[2 * space.worker + 1]
    cdef int64_t[::1] ends
    cdef int64_t block, first, last
    for block in range(blocks.first, blocks.last):
        first, last = kernel.blocks.first_row[block], kernel.blocks.first_row[block + 1]
        ends = kernel.indptr[first + 1 : last + 1]
        if not read_block(kernel, block, pairs, ends):
            kernel.failed = True
            return
        first, last = kernel.slots.first_entry[block], kernel.slots.first_entry[block + 1]
        group_by_row(pairs, last - first, ends, keys)
        kernel.slots.first_slot[block] = number_slots(
            keys, ends, pairs, kernel.slots.offsets[first:last], kernel.distinct[first:last]
        )


cdef inline bint read_block(
    Sorting kernel, int64_t block, int64_t[::1] pairs, int64_t[::1] counts
) noexcept nogil:
    """Copy out the block's (row within the block, column) pairs, and count those of each row."""
    cdef Vector rows = kernel.rows, cols = kernel.cols
    cdef const uint64_t[::1] runs = kernel.slots.runs
    cdef int64_t low = kernel.blocks.first_row[block], col_count = kernel.blocks.col_count
    cdef int64_t run, at, start, row, col, entry = 0
    for row in range(counts.shape[0]):
        counts[row] = 0
    for run in range(kernel.slots.first_run[block], kernel.slots.first_run[block + 1]):
        prefetch_at(rows.data, runs[run + RUNS_AHEAD] >> LENGTH_BITS, rows.stride)
        prefetch_at(cols.data, runs[run + RUNS_AHEAD] >> LENGTH_BITS, cols.stride)
        start = runs[run] >> LENGTH_BITS
        for at in range(start, start + <int64_t> (runs[run] & LONGEST_RUN)):
            row, col = <uint64_t> load_ahead(rows, at) - low, load(cols, at)
            if outside(row, counts.shape[0]) or outside(col, col_count):
                return False
            counts[row] += 1
            pairs[entry] = <uint64_t> row << 32 | <uint32_t> (col + INT32_MIN)
            entry += 1
    return True


cdef inline void group_by_row(
    const int64_t[::1] pairs, int64_t count, int64_t[::1] ends, int64_t[::1] keys
) noexcept nogil:
    """Write the keys row by row. `ends` turns from row counts into row ends."""
    cdef uint64_t batch[<int> BATCH]
    cdef int64_t places[<int> BATCH]
    cdef int64_t first = 0, k
    prefix_sum(ends, 0)
    while first + BATCH <= count:
        for k in range(BATCH):
            batch[k] = pairs[first + k]
        for k in range(BATCH):
            places[k] = ends[batch[k] >> 32]
            ends[batch[k] >> 32] = places[k] + 1
        for k in range(BATCH):
            keys[places[k]] = batch[k] << 32 | (first + k)
        first += BATCH
    for k in range(first, count):
        batch[0] = pairs[k]
        keys[ends[batch[0] >> 32]] = batch[0] << 32 | k
        ends[batch[0] >> 32] += 1


cdef inline int64_t number_slots(
    const int64_t[::1] keys, int64_t[::1] ends, int64_t[::1] ordered, uint32_t[::1] offsets,
    int32_t[::1] distinct,
) noexcept nogil:
    """Sort each row, and give each of its columns a slot. Returns the number of slots.

    `ends` turns from the ends of the rows' keys into the ends of their slots.
    """
    cdef int64_t row, at, k, start = 0, stop, slots = 0
    cdef int64_t previous, key
    cdef int64_t batch[<int> BATCH]
    for row in range(ends.shape[0]):
        stop = ends[row]
        sort_row(keys, start, stop, ordered)
        previous = UINT32_MAX  # no column
        while start + BATCH <= stop:
            for k in range(BATCH):
                batch[k] = ordered[start + k]
            for k in range(BATCH):
                slots += batch[k] >> 32 != previous
                previous = batch[k] >> 32
                offsets[<uint32_t> batch[k]] = <uint32_t> (slots - 1)
                distinct[slots - 1] = <int32_t> previous
            start += BATCH
        for at in range(start, stop):
            key = ordered[at]
            slots += key >> 32 != previous
            previous = key >> 32
            offsets[<uint32_t> key] = <uint32_t> (slots - 1)
            distinct[slots - 1] = <int32_t> previous
        start, ends[row] = stop, slots
    return slots


cdef tuple sort_in_blocks(rows, cols, Blocks blocks, cnp.dtype index_dtype):
    cdef Sorting kernel = Sorting()
    kernel.rows, kernel.cols, kernel.blocks = as_integers(rows), as_integers(cols), blocks
    cdef int64_t count = kernel.rows.length
    if count != kernel.cols.length or count >> (63 - LENGTH_BITS):
        raise ValueError(f"cannot pair {count} rows with {kernel.cols.length} columns")
    cdef Workers workers = workers_for(count)
    cdef Runs runs = Runs()
    runs.run(kernel.rows, blocks, workers)
    sizes = np.asarray(runs.entries).sum(0)
    cdef int64_t largest = sizes.max()
    if largest > UINT32_MAX:
        raise ValueError(f"a row, with its neighbours, has more than {UINT32_MAX} entries")

    cdef SlotMap slots = SlotMap()
    slots.entry_count, slots.block_count = count, blocks.count
    slots.runs, slots.first_run = runs.by_block, runs.starts
    slots.first_entry = np.append(sizes, 0)
    prefix_sum(slots.first_entry, 0)
    slots.first_slot = np.zeros(blocks.count + 1, np.int64)
    slots.offsets = new_array(count, np.dtype(np.uint32))
    runs = None

    # More workers would only wait for the largest block, and each needs room for it.
    workers.count = min(workers.count, divide_up(count + 1, largest + 1))
    kernel.buffers = new_array(
        (2 * workers.count, largest + RANKED_TOGETHER), np.dtype(np.int64)
    )
    kernel.slots, kernel.distinct = slots, new_array(count, np.dtype(np.int32))
    kernel.indptr = indptr = new_array(blocks.row_count + 1, np.dtype(np.int64))
    kernel.indptr[0] = 0
    slots.each_block(<Task> widest(sort_blocks), kernel, workers)
    if kernel.failed:
        bad_index()

    slots.slot_count = prefix_sum(slots.first_slot, 0)
    indices = new_array(slots.slot_count, index_dtype)
    kernel.indices = as_integers(indices)
    slots.each_block(<Task> Sorting.write_structure, kernel, workers)
    return slots, indptr, indices


def sort_pairs(rows, cols, int64_t row_count, int64_t col_count):
    """The SlotMap, the int64 indptr and the indices (in the dtype of `cols`) for these pairs."""
    return sort_in_blocks(rows, cols, Blocks(rows, row_count, col_count), cols.dtype)


def sum_triplets(rows, cols, cnp.ndarray values not None, int64_t row_count, int64_t col_count):
    """As `sort_pairs`, for one use: the indptr, the indices and the sums of the values."""
    if not len(rows) == len(cols) == len(values):
        raise ValueError("the arrays differ in length")
    cdef Blocks blocks = Blocks(rows, row_count, col_count)
    cdef Scratch scratch = None
    index_dtype = cols.dtype
    if blocks.worth_gathering(rows):
        scratch = borrow_scratch(len(values) * (8 + values.itemsize))
        rows, cols, values = Gathering().run(rows, cols, values, blocks, np.asarray(scratch.memory))
    slots, indptr, indices = sort_in_blocks(rows, cols, blocks, index_dtype)
    sums = new_array(len(indices), values.descr)
    slots.sum(values, sums)
    if scratch is not None:
        return_scratch(scratch)
    return indptr, indices, sums


@cython.final
@cython.no_gc
cdef class Transposition(Partition):
    """Entries that come row by row need only a stable sort by column."""

    cdef Matrix matrix
    cdef Vector indices, values

    cdef bint read_keys(self, int64_t first, uint32_t[::1] keys, Workspace space) noexcept nogil:
        cdef Matrix matrix = self.matrix
        cdef int64_t k, col
        for k in range(keys.shape[0]):
            col = load(matrix.indices, first + k)
            if outside(col, matrix.cols):
                return False
            keys[k] = <uint32_t> col
        return True

    cdef bint move(self, int64_t first, const int64_t[::1] slots, Workspace space) noexcept nogil:
        cdef Matrix matrix = self.matrix
        cdef Vector indices = self.indices, values = self.values
        cdef int64_t k, middle, row = 0, high = matrix.rows - 1
        while row < high:
            middle = (row + high) // 2
            if load(matrix.indptr, middle + 1) <= first:
                row = middle + 1
            else:
                high = middle
        cdef int64_t stop = load(matrix.indptr, row + 1)
        for k in range(slots.shape[0]):
            while first + k >= stop and row + 1 < matrix.rows:
                row += 1
                stop = load(matrix.indptr, row + 1)
            store(indices, slots[k], row)
            copy_item(values, slots[k], matrix.values, first + k)
        return True


def transpose(tuple arrays not None, cnp.dtype index_dtype not None):
    """The int64 indptr, the indices and the values of the transpose. Duplicates stay."""
    cdef Transposition kernel = Transposition()
    cdef Matrix matrix = as_matrix(arrays)
    if matrix.cols > UINT32_MAX:
        raise ValueError(f"cannot sort entries into more than {UINT32_MAX} rows or columns")
    require_valid(arrays)
    indices = new_array(matrix.entries, index_dtype)
    values = new_array(matrix.entries, arrays[2].dtype)
    kernel.matrix, kernel.indices, kernel.values = matrix, as_integers(indices), as_vector(values)
    cdef Workers workers = workers_for(matrix.entries)
    if not (kernel.count(workers, matrix.entries, matrix.cols) and kernel.spread(workers)):
        bad_index()
    return np.asarray(kernel.starts), indices, values
