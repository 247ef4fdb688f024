"""Cuts the rows of a list of triplets into blocks, and brings scattered triplets together."""

cimport numpy as cnp
from libc.stdint cimport INT32_MAX, int32_t, int64_t

from ctensor._core.threads cimport parallel_for, part_start, threads_for
from ctensor._cpu.sparse.arrays cimport (
    Integers, elements, integers, load, load_ahead, move_item, outside, prefetch, unlikely,
)
from ctensor._cpu.common.views cimport vector

import numpy as np

cnp.import_array()

# These affect only speed.
cdef enum:
    BLOCK_ENTRIES = 32768
    # A prime, so that the sample does not fall in step with the entries of an element.
    SAMPLE_STEP = 251
    FEWEST_BLOCKS_TO_GATHER = 4
    PARTS_PER_THREAD = 2
    BYTES_AHEAD_IN_BLOCK = 128


cdef struct Gathering:
    Integers rows
    Integers cols
    const char* values
    int64_t value_size
    int64_t row_count
    int64_t col_count
    int shift
    const int32_t* block_of
    int64_t block_count
    int64_t parts
    int64_t* cursors  # (parts, blocks): first counts, and then where the next triplet goes
    int32_t* pairs
    char* gathered
    bint failed


def cut_rows(rows, int64_t row_count):
    """Blocks from a sample: (shift, the block of each row >> shift, each one's first row)."""
    count = len(rows)
    shift = (row_count // (count // 1024 + 1)).bit_length()
    bins = (row_count >> shift) + 1
    sampled = np.bincount(sample_of(rows, row_count) >> shift, minlength=bins)
    share = (np.cumsum(sampled) - sampled) // (BLOCK_ENTRIES // SAMPLE_STEP)
    begins = np.concatenate([[True], share[1:] != share[:bins - 1]])
    first_row = np.append(np.flatnonzero(begins).astype(np.int64) << shift, row_count)
    return shift, np.cumsum(begins, dtype=np.int32) - np.int32(1), first_row


cdef sample_of(rows, int64_t row_count, int64_t step=SAMPLE_STEP):
    return np.clip(rows[::step].astype(np.int64), 0, row_count)


def worth_gathering(rows, int64_t row_count, int64_t col_count, tuple cut):
    """Whether neighbouring triplets often lie in different blocks, and `gather` can take them."""
    shift, block_of, first_row = cut
    if len(first_row) <= FEWEST_BLOCKS_TO_GATHER or max(row_count, col_count) > INT32_MAX:
        return False
    cdef int64_t step = SAMPLE_STEP * (len(rows) // (SAMPLE_STEP * 512) | 1)
    these = block_of[sample_of(rows[:len(rows) - 1], row_count, step) >> shift]
    following = block_of[sample_of(rows[1:], row_count, step) >> shift]
    return 5 * np.count_nonzero(these != following) > len(these)


cdef void count_triplets(void* context, int64_t part, int _worker) noexcept nogil:
    cdef Gathering job = (<Gathering*> context)[0]
    cdef int64_t[::1] counts = vector(job.cursors + part * job.block_count, job.block_count)
    cdef int64_t at, row, count = job.rows.length
    for at in range(part_start(count, job.parts, part), part_start(count, job.parts, part + 1)):
        row = load_ahead(job.rows, at)
        if outside(row, job.row_count):
            (<Gathering*> context).failed = True
            return
        counts[job.block_of[row >> job.shift]] += 1


cdef void move_triplets(void* context, int64_t part, int _worker) noexcept nogil:
    cdef Gathering job = (<Gathering*> context)[0]
    cdef int64_t[::1] cursors = vector(job.cursors + part * job.block_count, job.block_count)
    cdef int64_t at, row, col, block, place, count = job.rows.length, size = job.value_size
    cdef int32_t[::1] pairs = vector(job.pairs, 2 * count)
    for at in range(part_start(count, job.parts, part), part_start(count, job.parts, part + 1)):
        row, col = load_ahead(job.rows, at), load(job.cols, at)
        if outside(row, job.row_count) or outside(col, job.col_count):
            (<Gathering*> context).failed = True
            return
        block = job.block_of[row >> job.shift]
        place = cursors[block]
        if unlikely(place == count):  # the rows have changed since they were counted
            (<Gathering*> context).failed = True
            return
        cursors[block] = place + 1
        prefetch(<size_t> &pairs[2 * place] + BYTES_AHEAD_IN_BLOCK)
        prefetch(<size_t> job.gathered + place * size + BYTES_AHEAD_IN_BLOCK)
        pairs[2 * place], pairs[2 * place + 1] = <int32_t> row, <int32_t> col
        move_item(job.gathered + place * size, job.values + at * size, size)


def gather(
    rows, cols, cnp.ndarray values not None, int64_t row_count, int64_t col_count, tuple cut,
    cnp.ndarray memory not None,
):
    """The triplets, block by block and otherwise in order, as views of `memory`.

    That has, aligned, the bytes of a value and 8 more for each triplet.
    """
    cdef Gathering job
    cdef const int32_t[::1] block_of
    job.rows, job.cols = integers(rows), integers(cols)
    job.values, job.value_size = elements(values, job.rows.length, False), values.itemsize
    job.row_count, job.col_count, job.failed = row_count, col_count, False
    job.shift, block_of, first_row = cut
    job.block_of, job.block_count = &block_of[0], len(first_row) - 1
    if job.cols.length != job.rows.length:
        raise ValueError(f"cannot pair {job.rows.length} rows with {job.cols.length} columns")
    pairs = memory[:8 * job.rows.length].view(np.int32)
    gathered = memory[8 * job.rows.length:].view(values.dtype)
    job.pairs = <int32_t*> elements(pairs, 2 * job.rows.length, True)
    job.gathered = elements(gathered, job.rows.length, True)

    cdef int threads = threads_for(job.rows.length)
    job.parts = threads * PARTS_PER_THREAD
    cursors = np.zeros((job.parts, job.block_count), np.int64)
    job.cursors = <int64_t*> cnp.PyArray_DATA(cursors)
    with nogil:
        parallel_for(count_triplets, &job, job.parts, threads)
    if not job.failed:
        cursors[...] = cursors.T.cumsum().reshape(job.block_count, job.parts).T - cursors
        with nogil:
            parallel_for(move_triplets, &job, job.parts, threads)
    if job.failed:
        raise IndexError("an index is out of bounds")
    return pairs[0::2], pairs[1::2], gathered
