"""Sums, differences and products of two CSR matrices. The rows of each result ascend."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy
from libcpp.vector cimport vector

from ctensor._core.abi cimport COMPLEX64, FLOAT32, FLOAT64, INT64
from ctensor._core.dtype cimport code_of
from ctensor._core.overflow cimport has_overflowed, report_overflow, watch_overflow
from ctensor._cpu.common.loop cimport CACHE_LINE, unlikely
from ctensor._cpu.common.workers cimport Part, Workers, Workspace, divide_up, workers_for
from ctensor._cpu.sparse.csr cimport (
    Arrays, Complex64Arrays, Complex128Arrays, Float32Arrays, Float64Arrays, Int32Arrays,
    Int64Arrays, Matrix, RowParts, RowTask, Vector, add, as_dense, as_integers, as_matrix,
    as_vector, find_entries, find_row, hold, index_t, is_value_dtype, load, loop_index_dtype,
    multiply, negate, new_array, outside, read_once, split_rows, store, value_t, values_t,
)
from ctensor._cpu.sparse.total cimport wide_size

import numpy as np

cnp.import_array()

cdef enum:
    CELLS_PER_ENTRY = 4     # of a hash table, for each entry of the longest row
    ROOMY_CELLS = 4096      # a table may have this many, to keep collisions rare
    DIRECT_CELLS = 1 << 16  # or this many, if it then has a cell for every column
    STAGED_TERMS = 1 << 24  # with more, the entries are counted first, to save memory

cdef extern from "ctensor/host/row_table.h" namespace "ct" nogil:
    enum:
        RANKED_BYTES, RANKED_TOGETHER, ROWS_AHEAD
    cdef struct RowTable:
        void* cells
        void* sums
        void* found
        uint64_t* bitmap
        uint64_t multiplier, shift, width, limit
    const uint64_t GOLDEN_RATIO "0x9E3779B97F4A7C15ULL"
    cdef cppclass RowLoops[Value, Index]:
        void choose(RowTable table)
        int64_t add(...)
        void write(...)

ctypedef fused indices_t:
    Int32Arrays
    Int64Arrays


@cython.no_gc
cdef class Pair:
    """Two operands, and the arrays that the loops write.

    Counting a row's entries takes nearly as long as computing them. So each part writes into arrays
    with room for the worst case, and the pieces are then packed together.
    """

    cdef Matrix left, right
    cdef Arrays left_indices, left_values
    cdef Arrays indices, values  # the right operand's, and the result's
    cdef Vector indptr
    cdef RowParts parts
    cdef vector[int64_t] staged  # where each part's room begins
    cdef Vector staged_arrays[2]
    cdef Vector packed_arrays[2]

    cdef int hold_values(self, tuple left, tuple right, cnp.ndarray result) except -1:
        cdef cnp.dtype dtype = result.descr
        if not is_value_dtype(dtype):
            raise TypeError(f"the sparse kernels do not compute in {dtype}")
        self.left_values = hold(dtype, as_dense(left[2], dtype, self.left.entries), None)
        self.values = hold(dtype, as_dense(right[2], dtype, self.right.entries), result)
        return 0

    cdef tuple packed(self, cnp.ndarray indices, cnp.ndarray values):
        self.staged_arrays[0], self.staged_arrays[1] = as_vector(indices), as_vector(values)
        count = self.parts.accumulate()
        if count < len(values):
            indices, values = new_array(count, indices.descr), new_array(count, values.descr)
        self.packed_arrays[0], self.packed_arrays[1] = as_vector(indices), as_vector(values)
        self.parts.run(<RowTask> Pair.pack, self)
        return indices, values

    @cython.final
    cdef bint pack(self, Part rows, Workspace _space) noexcept nogil:
        cdef Vector indptr = self.indptr
        cdef int64_t row, k, size
        cdef int64_t source = self.staged[rows.number], target = self.parts.starts[rows.number]
        for k in range(2 * (self.packed_arrays[0].data != self.staged_arrays[0].data)):
            size = self.packed_arrays[k].size
            memcpy(
                self.packed_arrays[k].data + target * size,
                self.staged_arrays[k].data + source * size,
                (self.parts.starts[rows.number + 1] - target) * size,
            )
        for row in range(rows.first, rows.last):
            store(indptr, row + 1, load(indptr, row + 1) + target)
        return True


@cython.final
@cython.no_gc
cdef class Merge(Pair):
    """Combines two matrices whose rows strictly ascend, element by element."""

    cdef bint adding    # or else multiplying
    cdef bint negating  # the right operand

    cdef bint reserve(self) except -1:
        """Set `staged`. False if an indptr is bad."""
        cdef int64_t number, start, stop, first, last
        self.staged.resize(self.parts.count + 1)
        for number in range(self.parts.count):
            if not (
                find_entries(&self.left, self.parts.rows(number), &start, &stop)
                and find_entries(&self.right, self.parts.rows(number), &first, &last)
            ):
                return False
            self.staged[number + 1] = (
                self.staged[number] + self.adding * (stop - start) + (last - first)
            )
        return True


cdef inline value_t signed_as(value_t value, bint negating) noexcept nogil:
    return negate(value) if negating else value


cdef bint merge_rows(
    Merge merge, Part rows, const index_t[::1] left_cols, const index_t[::1] right_cols,
    index_t[::1] cols, const value_t[::1] left_values, const value_t[::1] right_values,
    value_t[::1] values,
) noexcept nogil:
    """False unless every row is valid and strictly ascends."""
    cdef Matrix left = merge.left, right = merge.right
    cdef Vector indptr = merge.indptr
    cdef bint adding = merge.adding, negating = merge.negating
    cdef int64_t row, i, i_stop, j, j_stop, a, b, col, previous
    cdef int64_t first = merge.staged[rows.number], limit = merge.staged[rows.number + 1]
    cdef int64_t slot = first
    cdef value_t value
    for row in range(rows.first, rows.last):
        if not (find_row(&left, row, &i, &i_stop) and find_row(&right, row, &j, &j_stop)):
            return False
        if unlikely(slot + adding * (i_stop - i) + (j_stop - j) > limit):
            return False
        previous = -1
        while i < i_stop and j < j_stop:
            a, b = read_once(&left_cols[i]), read_once(&right_cols[j])
            if a == b:
                col, value = a, signed_as(<value_t> right_values[j], negating)
                if adding:
                    value = add(<value_t> left_values[i], value)
                else:
                    value = multiply(<value_t> left_values[i], value)
                i, j = i + 1, j + 1
            elif a < b:
                col, value, i = a, left_values[i], i + 1
            else:
                col, value, j = b, signed_as(<value_t> right_values[j], negating), j + 1
            if unlikely(col <= previous):
                return False
            previous = col
            if adding or a == b:
                cols[slot], values[slot] = <index_t> col, value
                slot += 1
        while i < i_stop or j < j_stop:
            if i < i_stop:
                col, value = read_once(&left_cols[i]), left_values[i]
                i += 1
            else:
                col = read_once(&right_cols[j])
                value, j = signed_as(<value_t> right_values[j], negating), j + 1
            if unlikely(col <= previous):
                return False
            previous = col
            if adding:
                cols[slot], values[slot] = <index_t> col, value
                slot += 1
        if unlikely(previous >= left.cols):
            return False
        store(indptr, row + 1, slot - first)
    merge.parts.starts[rows.number + 1] = slot - first
    return True


def merge(
    tuple left not None, tuple right not None, ufunc, cnp.dtype dtype not None,
    cnp.dtype indptr_dtype not None,
):
    """The indptr, indices and values of NumPy's add, subtract or multiply, computed in `dtype`.

    The result is None unless both are valid, and the columns of their rows strictly ascend.
    """
    cdef Merge kernel = Merge()
    kernel.left, kernel.right = as_matrix(left), as_matrix(right)
    if kernel.left.rows != kernel.right.rows:
        raise ValueError("the shapes do not match")
    index_dtype = loop_index_dtype(max(kernel.left.indices.size, kernel.right.indices.size))
    kernel.adding, kernel.negating = ufunc is not np.multiply, ufunc is np.subtract

    cdef Matrix larger = kernel.left if kernel.left.entries > kernel.right.entries else kernel.right
    cdef Workers workers = workers_for(kernel.left.entries + kernel.right.entries + larger.rows)
    kernel.parts = split_rows(&larger, workers)
    if not kernel.reserve():
        return None
    room = kernel.staged[kernel.parts.count]
    indptr = new_array(larger.rows + 1, indptr_dtype)
    indptr[0], kernel.indptr = 0, as_integers(indptr)
    indices, values = new_array(room, index_dtype), new_array(room, dtype)
    left_cols = as_dense(left[1], index_dtype, kernel.left.entries)
    right_cols = as_dense(right[1], index_dtype, kernel.right.entries)
    kernel.left_indices = hold(index_dtype, left_cols, None)
    kernel.indices = hold(index_dtype, right_cols, indices)
    kernel.hold_values(left, right, values)
    watch_overflow()
    if not kernel.parts.attempt(<RowTask> compute[Merge], kernel):
        return None
    cdef bint overflowed = has_overflowed()
    indices, values = kernel.packed(indices, values)
    if overflowed:
        report_overflow(ufunc.__name__.encode())
    return indptr, indices, values


@cython.final
@cython.no_gc
cdef class Product(Pair):
    """The matrix product, by Gustavson's method.

    Each row is summed in a table that is sized for the longest row, so time and memory follow the
    terms of the product and not the size of the right operand. Each pass checks the sizes that
    the one before it found, since the operands may have changed meanwhile.
    """

    cdef int64_t[:, ::1] spans    # for each entry of `left`, where its row of `right` lies
    cdef vector[int64_t] longest  # the most terms in a row of each part
    cdef vector[int64_t] similar  # each part's rows that read `right` close to the row before
    cdef bint writing             # or else counting
    cdef RowTable table           # without its memory
    cdef uint8_t[:, ::1] memory   # a row for each worker
    cdef int64_t ends[4]          # of the cells, sums, columns and bitmap in such a row

    cdef int64_t measure(self, Workers workers) except -1:
        """Count the terms, in many parts, since rows of one length may differ widely in them."""
        self.parts = split_rows(&self.left, workers, 8 * workers.count if workers.count > 1 else 1)
        self.longest = self.similar = [0] * self.parts.count
        self.parts.run(<RowTask> Product.count_terms, self)
        return self.parts.accumulate()

    cdef bint count_terms(self, Part rows, Workspace _space) noexcept nogil:
        cdef Matrix left = self.left, right = self.right
        cdef int64_t row, at, start, stop, first, last, terms, total = 0, longest = 0
        cdef int64_t middle = 0, before, similar = 0
        for row in range(rows.first, rows.last):
            if not find_row(&left, row, &start, &stop):
                return False
            terms, before = 0, middle
            for at in range(start, stop):
                middle = load(left.indices, at)
                if outside(middle, right.rows) or not find_row(&right, middle, &first, &last):
                    return False
                self.spans[at, 0], self.spans[at, 1] = first, last
                terms += last - first
            total, longest = total + terms, max(longest, terms)
            similar += start < stop and before - 4 <= middle <= before + 4
        self.parts.starts[rows.number + 1], self.longest[rows.number] = total, longest
        self.similar[rows.number] = similar
        return True

    cdef int make_tables(self, int64_t terms, int64_t index_size, cnp.dtype dtype) except -1:
        """It keeps as many workers as leave their tables in proportion to the terms."""
        cdef int64_t cols = min(self.right.cols, INT64_MAX if index_size == 8 else 1LL << 31)
        cdef int64_t limit = min(max(<list> self.longest), cols), end = 0, size
        cdef Workers workers = self.parts.workers
        workers.count = min(workers.count, max(terms // max(limit, 1), 1))
        terms //= workers.count
        cdef int64_t cells = max(CELLS_PER_ENTRY * limit, min(terms, <int64_t> ROOMY_CELLS), 2)
        cdef int bits = (<object> (cells - 1)).bit_length()
        # Similar rows, as in a mesh, meet the same cells, so even a large table stays in cache.
        cdef bint is_local = 2 * sum(<list> self.similar) > self.left.rows
        if cols <= max(2 * cells, terms if is_local else min(terms, <int64_t> DIRECT_CELLS)):
            cells, self.table = cols, RowTable(NULL, NULL, NULL, NULL, 1, 0, cols, limit)
        else:
            cells = <int64_t> 1 << bits
            self.table = RowTable(NULL, NULL, NULL, NULL, GOLDEN_RATIO, 64 - bits, cols, limit)
        cdef bint has_bitmap = cols >> 6 <= terms and limit * index_size > RANKED_BYTES
        for number, size in enumerate([
            cells * index_size, cells * max(wide_size(code_of(dtype)), dtype.itemsize),
            (limit + RANKED_TOGETHER) * index_size, has_bitmap * 8 * (cols // 63 + 2),
        ]):
            end = self.ends[number] = end + divide_up(size, CACHE_LINE) * CACHE_LINE
        self.memory = np.zeros((workers.count, end + 2 * CACHE_LINE), np.uint8)
        return 0


ctypedef fused pair_t:
    Merge
    Product


cdef bint compute(pair_t p, Part rows, Workspace space) noexcept nogil:
    if p.parts.failed:  # a worker's tables may then not be clean
        return False
    if p.indices.dtype == INT64:
        return compute_by(p, rows, space.worker, <Int64Arrays> p.indices)
    return compute_by(p, rows, space.worker, <Int32Arrays> p.indices)


cdef bint compute_by(pair_t p, Part rows, int worker, indices_t i) noexcept nogil:
    if p.values.dtype == INT64:
        return compute_as(p, rows, worker, i, <Int64Arrays> p.values)
    if p.values.dtype == FLOAT32:
        return compute_as(p, rows, worker, i, <Float32Arrays> p.values)
    if p.values.dtype == FLOAT64:
        return compute_as(p, rows, worker, i, <Float64Arrays> p.values)
    if p.values.dtype == COMPLEX64:
        return compute_as(p, rows, worker, i, <Complex64Arrays> p.values)
    return compute_as(p, rows, worker, i, <Complex128Arrays> p.values)


cdef bint compute_as(pair_t p, Part rows, int worker, indices_t i, values_t v) noexcept nogil:
    if pair_t is Merge:
        return merge_rows(
            p, rows, (<indices_t> p.left_indices).source, i.source, i.result,
            (<values_t> p.left_values).source, v.source, v.result,
        )
    else:
        return multiply_rows(
            p, rows, worker, i.source, i.result, (<values_t> p.left_values).source, v.source,
            v.result,
        )


cdef bint multiply_rows(
    Product p, Part rows, int worker, const index_t[::1] right_cols, index_t[::1] cols,
    const value_t[::1] left_values, const value_t[::1] right_values, value_t[::1] values,
) noexcept nogil:
    cdef RowTable table = p.table
    cdef RowLoops[value_t, index_t] loops
    cdef uint8_t* memory = &p.memory[worker, 0]
    cdef int64_t row, start, stop, count, origin = p.staged[rows.number], slot = origin
    table.cells, table.found = memory, memory + p.ends[1]
    table.sums = memory + p.ends[0] if p.writing else NULL
    table.bitmap = <uint64_t*> (memory + p.ends[2]) if p.ends[3] > p.ends[2] else NULL
    loops.choose(table)
    for row in range(rows.first, rows.last):
        if not find_row(&p.left, row, &start, &stop):
            return False
        count = loops.add(
            table, &p.spans[start, 0], &left_values[start], stop - start, &right_cols[0],
            &right_values[0], p.right.entries,
        )
        if count < 0 or slot + count > p.staged[rows.number + 1]:
            return False
        loops.write(table, count, &cols[slot * p.writing], &values[slot * p.writing])
        slot += count
        if p.writing:
            store(p.indptr, row + 1, slot - origin)
    p.parts.starts[rows.number + 1] = slot - origin
    return True


def times_sparse(tuple left not None, tuple right not None, cnp.dtype dtype not None):
    """The int64 indptr, the indices and the values of `left @ right`, computed in `dtype`.

    It reads, and checks, only the rows of `right` that it needs.
    """
    cdef Product kernel = Product()
    kernel.left, kernel.right = as_matrix(left), as_matrix(right)
    index_dtype = loop_index_dtype(kernel.right.indices.size)
    right_cols = as_dense(right[1], index_dtype, kernel.right.entries)
    kernel.spans = new_array((kernel.left.entries + ROWS_AHEAD, 2), np.dtype(np.int64))
    kernel.spans[kernel.left.entries :, :] = 0
    room = kernel.measure(workers_for(4 * kernel.left.entries))
    cdef Workers workers = workers_for(4 * room)
    if workers.count > kernel.parts.workers.count:
        room = kernel.measure(workers)
    kernel.make_tables(room, index_dtype.itemsize, dtype)
    kernel.staged = kernel.parts.starts
    if room > STAGED_TERMS:
        kernel.indices = hold(index_dtype, right_cols, None)
        kernel.hold_values(left, right, new_array(0, dtype))
        kernel.parts.run(<RowTask> compute[Product], kernel)
        room = kernel.parts.accumulate()
        kernel.staged = kernel.parts.starts
    indptr = new_array(kernel.left.rows + 1, np.dtype(np.int64))
    indices, values = new_array(room, index_dtype), new_array(room, dtype)
    indptr[0], kernel.indptr = 0, as_integers(indptr)
    kernel.indices, kernel.writing = hold(index_dtype, right_cols, indices), True
    kernel.hold_values(left, right, values)
    watch_overflow()
    kernel.parts.run(<RowTask> compute[Product], kernel)
    if has_overflowed():
        report_overflow(b"matmul")
    return indptr, *kernel.packed(indices, values)
