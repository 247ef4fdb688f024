"""Sorts (row, column) pairs into a CSR structure, and sums values into that structure.

The rows are cut into blocks, each with so few entries that its work stays in cache.
A block knows its entries as runs of consecutive input positions, which are long when the input
comes from a mesh, and knows each entry's slot in the result as a 16-bit offset from its first slot.
One thread sums a block, in input order. So neither cuts nor threads can change a sum's bits.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport (
    UINT32_MAX, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
)
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset
from libcpp.atomic cimport atomic

from ctensor._core.abi cimport (
    COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, item_size,
)
from ctensor._core.dtype cimport code_of, is_integer
from ctensor._core.threads cimport parallel_for, part_start, threads_for
from ctensor._core.overflow cimport has_overflowed, report_overflow, watch_overflow
from ctensor._cpu.common.scratch cimport Scratch, borrow_scratch, return_scratch
from ctensor._cpu.sparse.arrays cimport (
    BYTES_AHEAD, Complex64, Complex128, Integers, add, elements, integers, load, load_ahead,
    outside, prefetch, store, widest,
)
from ctensor._cpu.sparse.csr cimport new_result
from ctensor._cpu.sparse.row_sort cimport LONGEST_RANKED, RANKED_TOGETHER, rows_repeat, sort_row

import numpy as np

from ctensor._cpu.sparse.row_blocks import cut_rows, gather, worth_gathering

cnp.import_array()

cdef enum:
    # A run is one word: a position or a block above, and the length in these low bits.
    LENGTH_BITS = 16
    LONGEST_RUN = 65535
    RUNS_AHEAD = 16
    # A load may have to wait until every earlier store knows its address. So loops that store
    # through an index first load this many indices, and pay that delay once for all of them.
    BATCH = 4
    TASKS_PER_THREAD = 16

cdef enum:
    SUCCESS, BAD_INDEX, NO_MEMORY

MAX_EXTENT = UINT32_MAX

ctypedef fused summand_t:
    uint8_t
    uint16_t
    uint32_t
    uint64_t
    float
    double
    Complex64
    Complex128

ctypedef fused offset_t:
    uint16_t
    uint32_t


cdef struct Blocks:
    # Each of these four tables has one more element than there are blocks.
    int64_t* first_row
    int64_t* first_run
    int64_t* first_entry
    int64_t* first_slot
    uint64_t* runs
    char* offsets  # one per entry, in the order of the runs
    bint wide  # whether the offsets need 32 bits


cdef struct Analysis:
    Integers rows
    Integers cols
    int64_t row_count
    int64_t col_count
    Blocks* blocks
    int64_t block_count
    int shift
    const int32_t* block_of  # indexed by row >> shift
    int64_t parts
    uint64_t* found  # each part's runs in input order, from the part's first position on
    int64_t* run_counts  # (parts, blocks); then where the part's next run of that block goes
    int64_t* entry_counts  # (parts, blocks)
    const int64_t* first_block  # of each task
    # The blocks' sorted columns, packed in the order of finishing so as to touch few new pages.
    uint32_t* distinct
    atomic[int64_t]* distinct_count
    int64_t* first_distinct  # of each block
    int64_t* indptr
    Integers indices
    int status


cdef struct Summation:
    const Blocks* blocks
    const int64_t* first_block
    const char* values
    char* sums
    int dtype


cdef void find_runs(void* context, int64_t part, int _worker) noexcept nogil:
    cdef Analysis* job = <Analysis*> context
    cdef Integers rows = job.rows
    cdef int64_t at = part_start(rows.length, job.parts, part)
    cdef int64_t stop = part_start(rows.length, job.parts, part + 1)
    cdef uint64_t* found = job.found + at
    cdef int64_t row, block, start, limit
    cdef uint64_t low, span
    while at < stop:
        row = load(rows, at)
        if outside(row, job.row_count):
            job.status = BAD_INDEX
            return
        block = job.block_of[row >> job.shift]
        low = job.blocks.first_row[block]
        span = job.blocks.first_row[block + 1] - low
        start, limit = at, min(stop, at + LONGEST_RUN)
        at += 1
        while at < limit and <uint64_t> load_ahead(rows, at) - low < span:
            at += 1
        found[0] = block << LENGTH_BITS | (at - start)
        found += 1
        job.run_counts[part * job.block_count + block] += 1
        job.entry_counts[part * job.block_count + block] += at - start


cdef void file_runs(void* context, int64_t part, int _worker) noexcept nogil:
    cdef Analysis* job = <Analysis*> context
    cdef int64_t at = part_start(job.rows.length, job.parts, part)
    cdef int64_t stop = part_start(job.rows.length, job.parts, part + 1)
    cdef const uint64_t* found = job.found + at
    cdef int64_t* cursors = job.run_counts + part * job.block_count
    cdef int64_t block, length
    while at < stop:
        block, length = found[0] >> LENGTH_BITS, found[0] & LONGEST_RUN
        job.blocks.runs[cursors[block]] = at << LENGTH_BITS | length
        cursors[block] += 1
        at += length
        found += 1


cdef bint read_block(const Analysis* job, int64_t block, uint64_t* pairs) noexcept nogil:
    """Copy out the block's (row within the block, column) pairs, and count each row in indptr."""
    cdef Integers rows = job.rows, cols = job.cols
    cdef const uint64_t* runs = job.blocks.runs
    cdef int64_t low = job.blocks.first_row[block], col_count = job.col_count
    cdef int64_t span = job.blocks.first_row[block + 1] - low
    cdef int64_t* counts = job.indptr + low + 1
    cdef int64_t run, at, start, ahead, row, col
    memset(counts, 0, span * sizeof(int64_t))
    for run in range(job.blocks.first_run[block], job.blocks.first_run[block + 1]):
        ahead = runs[run + RUNS_AHEAD] >> LENGTH_BITS
        prefetch(<size_t> rows.data + ahead * rows.stride)
        prefetch(<size_t> cols.data + ahead * cols.stride)
        start = runs[run] >> LENGTH_BITS
        for at in range(start, start + <int64_t> (runs[run] & LONGEST_RUN)):
            row, col = <uint64_t> load_ahead(rows, at) - low, load(cols, at)
            if outside(row, span) or outside(col, col_count):
                return False
            counts[row] += 1
            pairs[0] = <uint64_t> row << 32 | col
            pairs += 1
    return True


cdef inline void place_keys(
    const uint64_t* pairs, int64_t first, int count, int64_t* ends, uint64_t* keys
) noexcept nogil:
    """Append (column, position) keys to their rows, for up to BATCH pairs."""
    cdef uint64_t batch[BATCH]
    cdef int64_t places[BATCH]
    cdef int k
    for k in range(count):
        batch[k] = pairs[first + k]
    for k in range(count):
        places[k] = ends[batch[k] >> 32]
        ends[batch[k] >> 32] = places[k] + 1
    for k in range(count):
        keys[places[k]] = batch[k] << 32 | (first + k)


cdef inline void number_keys(
    const uint64_t* keys, int count, uint64_t* previous, int64_t* slots, offset_t* offsets,
    uint32_t* distinct,
) noexcept nogil:
    """Give up to BATCH sorted keys their slots, with a new slot for each new column."""
    cdef uint64_t batch[BATCH]
    cdef int k
    for k in range(count):
        batch[k] = keys[k]
    for k in range(count):
        slots[0] += batch[k] >> 32 != previous[0]
        previous[0] = batch[k] >> 32
        offsets[<uint32_t> batch[k]] = <offset_t> (slots[0] - 1)
        distinct[slots[0] - 1] = <uint32_t> previous[0]


cdef int64_t number_slots(
    const uint64_t* pairs, int64_t count, int64_t* ends, int64_t span, uint64_t* keys,
    offset_t* offsets, uint32_t* distinct,
) noexcept nogil:
    """Sort a block and return its number of slots. `ends` turns from row counts into row ends."""
    cdef int64_t row, at, start = 0, slots = 0
    cdef uint64_t previous
    cdef uint64_t spare[<int> LONGEST_RANKED + 1]
    cdef const uint64_t* ordered
    for row in range(span):
        ends[row], start = start, start + ends[row]
    for at in range(count // BATCH):
        place_keys(pairs, at * BATCH, BATCH, ends, keys)
    place_keys(pairs, count - count % BATCH, count % BATCH, ends, keys)
    cdef bint predictable = rows_repeat(keys, ends, span)
    start = 0
    for row in range(span):
        count = ends[row] - start
        ordered = sort_row(keys + start, count, predictable, spare)
        previous = <uint64_t> -1
        for at in range(count // BATCH):
            number_keys(ordered + at * BATCH, BATCH, &previous, &slots, offsets, distinct)
        at = count - count % BATCH
        number_keys(ordered + at, count - at, &previous, &slots, offsets, distinct)
        start, ends[row] = ends[row], slots
    return slots


cdef void sort_blocks(void* context, int64_t task, int _worker) noexcept nogil:
    cdef Analysis* job = <Analysis*> context
    cdef Blocks* blocks = job.blocks
    cdef int64_t block, first, count, span, slots, largest = 1
    cdef int64_t* ends
    for block in range(job.first_block[task], job.first_block[task + 1]):
        largest = max(largest, blocks.first_entry[block + 1] - blocks.first_entry[block])
    cdef uint64_t* pairs = <uint64_t*> malloc(8 * (2 * largest + 1 + RANKED_TOGETHER))
    if pairs == NULL:
        job.status = NO_MEMORY
        return
    cdef uint32_t* distinct = <uint32_t*> pairs  # written only after the last use of the pairs
    for block in range(job.first_block[task], job.first_block[task + 1]):
        if not read_block(job, block, pairs):
            job.status = BAD_INDEX
            break
        first = blocks.first_entry[block]
        count = blocks.first_entry[block + 1] - first
        ends = job.indptr + blocks.first_row[block] + 1
        span = blocks.first_row[block + 1] - blocks.first_row[block]
        if blocks.wide:
            slots = number_slots(
                pairs, count, ends, span, pairs + count + 1, <uint32_t*> blocks.offsets + first,
                distinct,
            )
        else:
            slots = number_slots(
                pairs, count, ends, span, pairs + count + 1, <uint16_t*> blocks.offsets + first,
                distinct,
            )
        blocks.first_slot[block + 1] = slots
        job.first_distinct[block] = job.distinct_count.fetch_add(slots)
        memcpy(job.distinct + job.first_distinct[block], distinct, slots * sizeof(uint32_t))
    free(pairs)


cdef void write_structure(void* context, int64_t task, int _worker) noexcept nogil:
    cdef Analysis* job = <Analysis*> context
    cdef Blocks blocks = job.blocks[0]
    cdef Integers indices = job.indices
    cdef int64_t block, row, slot, base
    cdef const uint32_t* distinct
    for block in range(job.first_block[task], job.first_block[task + 1]):
        base, distinct = blocks.first_slot[block], job.distinct + job.first_distinct[block]
        for slot in range(blocks.first_slot[block + 1] - base):
            store(indices, base + slot, distinct[slot])
        for row in range(blocks.first_row[block], blocks.first_row[block + 1]):
            job.indptr[row + 1] += base


cdef inline void add_values(
    const offset_t* offsets, const summand_t* values, int count, summand_t* sums
) noexcept nogil:
    cdef size_t batch[BATCH]
    cdef int k
    for k in range(count):
        batch[k] = offsets[k]
    for k in range(count):
        sums[batch[k]] = add(sums[batch[k]], <summand_t> values[k])


cdef void sum_block(
    const Blocks* blocks, int64_t block, const offset_t* offsets, const summand_t* values,
    summand_t* sums,
) noexcept nogil:
    cdef const uint64_t* runs = blocks.runs
    cdef const summand_t* source
    cdef int64_t run, length, count = blocks.first_entry[block + 1] - blocks.first_entry[block]
    cdef size_t size = (blocks.first_slot[block + 1] - blocks.first_slot[block]) * sizeof(summand_t)
    offsets += blocks.first_entry[block]
    sums += blocks.first_slot[block]
    memset(sums, 0, size)
    # Fetch the next block's sums meanwhile, at the pace that covers a block like this one.
    cdef size_t upcoming = <size_t> sums + size, pace = size * BATCH // (count + 1)
    for run in range(blocks.first_run[block], blocks.first_run[block + 1]):
        prefetch(<size_t> (values + (runs[run + RUNS_AHEAD] >> LENGTH_BITS)))
        source = values + (runs[run] >> LENGTH_BITS)
        length = runs[run] & LONGEST_RUN
        while length >= BATCH:
            prefetch(<size_t> source + BYTES_AHEAD)
            prefetch(<size_t> offsets + BYTES_AHEAD)
            prefetch(upcoming)
            upcoming += pace
            add_values(offsets, source, BATCH, sums)
            offsets, source, length = offsets + BATCH, source + BATCH, length - BATCH
        add_values(offsets, source, length, sums)
        offsets += length


cdef void sum_blocks_as(const Summation* job, int64_t task, summand_t* sums) noexcept nogil:
    cdef const summand_t* values = <const summand_t*> job.values
    cdef int64_t block
    for block in range(job.first_block[task], job.first_block[task + 1]):
        if job.blocks.wide:
            sum_block(job.blocks, block, <uint32_t*> job.blocks.offsets, values, sums)
        else:
            sum_block(job.blocks, block, <uint16_t*> job.blocks.offsets, values, sums)


cdef void sum_blocks(void* context, int64_t task, int _worker) noexcept nogil:
    cdef const Summation* job = <const Summation*> context
    if job.dtype == FLOAT32:
        sum_blocks_as(job, task, <float*> job.sums)
    elif job.dtype == FLOAT64:
        sum_blocks_as(job, task, <double*> job.sums)
    elif job.dtype == COMPLEX64:
        sum_blocks_as(job, task, <Complex64*> job.sums)
    elif job.dtype == COMPLEX128:
        sum_blocks_as(job, task, <Complex128*> job.sums)
    elif item_size(job.dtype) == 1:
        sum_blocks_as(job, task, <uint8_t*> job.sums)
    elif item_size(job.dtype) == 2:
        sum_blocks_as(job, task, <uint16_t*> job.sums)
    elif item_size(job.dtype) == 4:
        sum_blocks_as(job, task, <uint32_t*> job.sums)
    else:
        sum_blocks_as(job, task, <uint64_t*> job.sums)


cdef int raise_for(int status) except -1:
    if status == NO_MEMORY:
        raise MemoryError("not enough memory to sort the entries")
    if status == BAD_INDEX:
        raise IndexError("an index is out of bounds")
    return 0


@cython.final
@cython.internal
cdef class Arena:
    """Hands out arrays: from the scratch buffer, whose pages need no clearing, or else new ones."""

    cdef Scratch scratch
    cdef int64_t used

    cdef take(self, int64_t count, dtype):
        if self.scratch is None:
            return np.empty(count, dtype)
        cdef cnp.npy_intp size = count * np.dtype(dtype).itemsize
        memory = cnp.PyArray_SimpleNewFromData(
            1, &size, cnp.NPY_UINT8, self.scratch.data + self.used
        )
        cnp.set_array_base(memory, self.scratch)
        self.used += size + (-size & 15)
        if self.used > self.scratch.used:
            raise MemoryError("the scratch buffer is too small")
        return memory.view(dtype)


@cython.final
cdef class SlotMap:
    """Where each (row, column) pair falls in the sorted, duplicate-free CSR structure.

    Make one with `analyse`. Everything that it holds is private, so it needs no further checks.
    """

    cdef Blocks blocks
    cdef int64_t[:, ::1] tables
    cdef uint64_t[::1] runs
    cdef object offsets
    cdef int64_t[::1] first_block
    cdef readonly int64_t entry_count
    cdef readonly int64_t slot_count

    def sum(self, cnp.ndarray values not None, cnp.ndarray sums not None):
        """Overwrite `sums`, one per slot, with the sums of `values`, one per pair."""
        cdef Summation job
        job.dtype = code_of(values.descr)
        if job.dtype != code_of(sums.descr) or not (
            is_integer(job.dtype) or job.dtype in (FLOAT32, FLOAT64, COMPLEX64, COMPLEX128)
        ):
            raise TypeError(f"cannot sum {values.dtype} into {sums.dtype}")
        job.values = elements(values, self.entry_count, False)
        job.sums = elements(sums, self.slot_count, True)
        if self.entry_count == 0:
            return
        job.blocks, job.first_block = &self.blocks, &self.first_block[0]
        cdef int threads = threads_for(self.entry_count)
        watch_overflow()
        with nogil:
            parallel_for(sum_blocks, &job, self.first_block.shape[0] - 1, threads)
        if has_overflowed():
            report_overflow(b"add")

    @property
    def nbytes(self):
        """The memory that it holds."""
        if self.entry_count == 0:
            return 0
        return self.tables.nbytes + self.runs.nbytes + self.offsets.nbytes + self.first_block.nbytes

    def slots(self):
        """The slot of each pair."""
        cdef int64_t block, run, at, start, entry = 0
        result = np.empty(self.entry_count, np.int64)
        if self.entry_count == 0:
            return result
        cdef int64_t[::1] slots = result, offsets = self.offsets.astype(np.int64)
        for block in range(self.tables.shape[1] - 1):
            for run in range(self.blocks.first_run[block], self.blocks.first_run[block + 1]):
                start = self.runs[run] >> LENGTH_BITS
                for at in range(start, start + <int64_t> (self.runs[run] & LONGEST_RUN)):
                    slots[at] = self.blocks.first_slot[block] + offsets[entry]
                    entry += 1
        return result

    cdef int bin_entries(self, Analysis* job, tuple cut, Arena arena, int threads) except -1:
        """Give each block its runs."""
        cdef int32_t[::1] block_of
        job.shift, block_of, first_row = cut
        job.block_of, job.block_count = &block_of[0], len(first_row) - 1
        tables = np.zeros((4, job.block_count + 1), np.int64)
        tables[0] = first_row
        self.tables = tables
        job.blocks = &self.blocks
        job.blocks.first_row, job.blocks.first_run = &self.tables[0, 0], &self.tables[1, 0]
        job.blocks.first_entry, job.blocks.first_slot = &self.tables[2, 0], &self.tables[3, 0]

        job.parts = threads
        counts = np.zeros((2, job.parts, job.block_count), np.int64)
        cdef int64_t[:, :, ::1] counters = counts
        # Only the pages that runs land on are ever touched.
        cdef uint64_t[::1] found = np.empty(self.entry_count + 1, np.uint64)
        job.found = &found[0]
        job.run_counts, job.entry_counts = &counters[0, 0, 0], &counters[1, 0, 0]
        with nogil:
            parallel_for(find_runs, job, job.parts, threads)
        raise_for(job.status)

        sizes = counts.sum(1)
        tables[1:3, 1:] = sizes.cumsum(1)
        counts[0] = tables[1, :job.block_count] + counts[0].cumsum(0) - counts[0]
        self.runs = np.zeros(job.blocks.first_run[job.block_count] + RUNS_AHEAD, np.uint64)
        job.blocks.runs = &self.runs[0]
        with nogil:
            parallel_for(file_runs, job, job.parts, threads)

        largest = int(sizes[1].max())
        if largest > UINT32_MAX:
            raise ValueError(f"a row, with its neighbours, has more than {UINT32_MAX} entries")
        job.blocks.wide = largest > 1 << 16
        self.offsets = arena.take(self.entry_count, np.uint32 if job.blocks.wide else np.uint16)
        job.blocks.offsets = elements(self.offsets, self.entry_count, True)
        return 0

    cdef int deal_blocks(self, int threads) except -1:
        """Group neighbouring blocks, which read neighbouring input, into tasks of equal entries."""
        cdef int64_t task, block = 0, block_count = self.tables.shape[1] - 1
        cdef int64_t tasks = min(block_count, threads * TASKS_PER_THREAD)
        self.first_block = np.empty(tasks + 1, np.int64)
        for task in range(tasks):
            while self.blocks.first_entry[block] < part_start(self.entry_count, tasks, task):
                block += 1
            self.first_block[task] = block
        self.first_block[tasks] = block_count
        return 0


cdef tuple checked_cut(rows, int64_t row_count, int64_t col_count):
    if not (0 <= row_count <= UINT32_MAX and 0 <= col_count <= UINT32_MAX):
        raise ValueError(f"cannot sort entries into more than {UINT32_MAX} rows or columns")
    return cut_rows(rows, row_count)


def analyse(cnp.ndarray rows, cnp.ndarray cols, int64_t row_count, int64_t col_count):
    """The SlotMap, the int64 indptr and the indices (in the dtype of `cols`) for these pairs."""
    cut = checked_cut(rows, row_count, col_count)
    return analyse_blocks(rows, cols, row_count, col_count, cut, cols.dtype, Arena())


def sum_triplets(rows, cols, cnp.ndarray values not None, int64_t row_count, int64_t col_count):
    """As `analyse`, for one use: the indptr, the indices and the sums of the contiguous values."""
    cut, dtype = checked_cut(rows, row_count, col_count), cols.dtype
    cdef int64_t gathered_bytes = 0
    if worth_gathering(rows, row_count, col_count, cut):
        gathered_bytes = len(values) * (8 + values.itemsize)
    cdef Arena arena = Arena()
    # Each triplet also has an offset and a column, of up to 4 bytes, and the arrays are padded.
    arena.scratch = borrow_scratch(gathered_bytes + 8 * len(rows) + 64)
    if gathered_bytes:  # moving each triplet once costs less than fetching it at random twice
        memory = arena.take(gathered_bytes, np.uint8)
        rows, cols, values = gather(rows, cols, values, row_count, col_count, cut, memory)
    slots, indptr, indices = analyse_blocks(rows, cols, row_count, col_count, cut, dtype, arena)
    sums = new_result((len(indices),), values.dtype)
    slots.sum(values, sums)
    return_scratch(arena.scratch)
    return indptr, indices, sums


cdef tuple analyse_blocks(
    rows, cols, int64_t row_count, int64_t col_count, tuple cut, dtype, Arena arena
):
    cdef Analysis job
    job.rows, job.cols = integers(rows), integers(cols)
    if job.rows.length != job.cols.length or job.rows.length >> (63 - LENGTH_BITS):
        raise ValueError(f"cannot pair {job.rows.length} rows with {job.cols.length} columns")
    job.row_count, job.col_count, job.status = row_count, col_count, SUCCESS
    cdef SlotMap result = SlotMap.__new__(SlotMap)
    result.entry_count = job.rows.length
    cdef int threads = threads_for(result.entry_count)
    result.bin_entries(&job, cut, arena, threads)
    result.deal_blocks(threads)

    indptr = new_result((row_count + 1,), np.dtype(np.int64))
    indptr[0] = 0
    cdef uint32_t[::1] distinct = arena.take(result.entry_count + 1, np.uint32)
    cdef int64_t[::1] first_distinct = np.empty(job.block_count, np.int64)
    cdef atomic[int64_t] distinct_count
    distinct_count.store(0)
    job.distinct_count, job.first_distinct = &distinct_count, &first_distinct[0]
    cdef int64_t block, tasks = result.first_block.shape[0] - 1
    job.indptr = <int64_t*> elements(indptr, row_count + 1, True)
    job.distinct, job.first_block = &distinct[0], &result.first_block[0]
    with nogil:
        parallel_for(widest(sort_blocks), &job, tasks, threads)
    raise_for(job.status)

    for block in range(job.block_count):
        job.blocks.first_slot[block + 1] += job.blocks.first_slot[block]
    result.slot_count = job.blocks.first_slot[job.block_count]
    indices = new_result((result.slot_count,), dtype)
    job.indices = integers(indices)
    with nogil:
        parallel_for(write_structure, &job, tasks, threads)
    return result, indptr, indices
