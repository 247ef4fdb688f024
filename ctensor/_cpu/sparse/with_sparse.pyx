"""Sums, differences and products of two CSR matrices. The rows of each result ascend."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset
from libcpp.algorithm cimport sort
from libcpp.vector cimport vector

from ctensor._core.abi cimport COMPLEX64, FLOAT32, FLOAT64, INT64
from ctensor._core.dtype cimport code_of
from ctensor._core.overflow cimport has_overflowed, report_overflow, watch_overflow
from ctensor._cpu.common.loop cimport unlikely
from ctensor._cpu.common.workers cimport Part, Workers, Workspace, workers_for
from ctensor._cpu.sparse.csr cimport (
    Arrays, Complex64Arrays, Complex128Arrays, Float32Arrays, Float64Arrays, Int32Arrays,
    Int64Arrays, Matrix, RowParts, RowTask, Vector, add, as_dense, as_integers, as_matrix,
    as_vector, find_entries, find_row, hold, index_t, is_value_dtype, load, loop_index_dtype,
    multiply, negate, new_array, outside, read_once, split_rows, store, value_t, values_t,
)
from ctensor._cpu.sparse.total cimport Total, wide_size

import numpy as np

cnp.import_array()

cdef enum:
    CELLS_PER_ENTRY = 4  # of a hash table, for each entry of the longest row

cdef extern from *:
    const uint64_t GOLDEN_RATIO "0x9E3779B97F4A7C15ULL"

ctypedef fused indices_t:
    Int32Arrays
    Int64Arrays


@cython.no_gc
cdef class Pair:
    """Two operands, and the arrays that the loops write."""

    cdef Matrix left, right
    cdef Arrays left_indices, left_values
    cdef Arrays indices, values  # the right operand's, and the result's
    cdef Vector indptr
    cdef RowParts parts

    cdef int hold_values(self, tuple left, tuple right, cnp.ndarray result) except -1:
        cdef cnp.dtype dtype = result.descr
        if not is_value_dtype(dtype):
            raise TypeError(f"the sparse kernels do not compute in {dtype}")
        self.left_values = hold(dtype, as_dense(left[2], dtype, self.left.entries), None)
        self.values = hold(dtype, as_dense(right[2], dtype, self.right.entries), result)
        return 0


@cython.final
@cython.no_gc
cdef class Merge(Pair):
    """Combines two matrices whose rows strictly ascend, element by element.

    Counting a row's entries would take as long as merging it. So each part merges once, into arrays
    with room for the worst case, and the pieces are then packed together.
    """

    cdef bint adding    # or else multiplying
    cdef bint negating  # the right operand
    cdef vector[int64_t] staged  # where each part's room begins
    cdef Vector staged_arrays[2]
    cdef Vector packed_arrays[2]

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

    cdef bint stage(self, Part rows, Workspace _space) noexcept nogil:
        if self.indices.dtype == INT64:
            return merge_by(self, rows, <Int64Arrays> self.indices)
        return merge_by(self, rows, <Int32Arrays> self.indices)

    cdef bint pack(self, Part rows, Workspace _space) noexcept nogil:
        cdef Vector indptr = self.indptr
        cdef int64_t row, k, size
        cdef int64_t source = self.staged[rows.number], target = self.parts.starts[rows.number]
        for k in range(2):
            size = self.packed_arrays[k].size
            memcpy(
                self.packed_arrays[k].data + target * size,
                self.staged_arrays[k].data + source * size,
                (self.parts.starts[rows.number + 1] - target) * size,
            )
        for row in range(rows.first, rows.last):
            store(indptr, row + 1, load(indptr, row + 1) + target)
        return True


cdef bint merge_by(Merge m, Part rows, indices_t i) noexcept nogil:
    if m.values.dtype == INT64:
        return merge_as(m, rows, i, <Int64Arrays> m.values)
    if m.values.dtype == FLOAT32:
        return merge_as(m, rows, i, <Float32Arrays> m.values)
    if m.values.dtype == FLOAT64:
        return merge_as(m, rows, i, <Float64Arrays> m.values)
    if m.values.dtype == COMPLEX64:
        return merge_as(m, rows, i, <Complex64Arrays> m.values)
    return merge_as(m, rows, i, <Complex128Arrays> m.values)


cdef bint merge_as(Merge m, Part rows, indices_t i, values_t v) noexcept nogil:
    return merge_rows(
        m, rows, (<indices_t> m.left_indices).source, i.source, i.result,
        (<values_t> m.left_values).source, v.source, v.result,
    )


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
    kernel.staged_arrays[0], kernel.staged_arrays[1] = as_vector(indices), as_vector(values)
    watch_overflow()
    if not kernel.parts.attempt(<RowTask> Merge.stage, kernel):
        return None
    cdef bint overflowed = has_overflowed()

    count = kernel.parts.accumulate()
    indices, values = new_array(count, index_dtype), new_array(count, dtype)
    kernel.packed_arrays[0], kernel.packed_arrays[1] = as_vector(indices), as_vector(values)
    kernel.parts.run(<RowTask> Merge.pack, kernel)
    if overflowed:
        report_overflow(ufunc.__name__.encode())
    return indptr, indices, values


@cython.final
@cython.no_gc
cdef class Product(Pair):
    """The matrix product, by Gustavson's method.

    Each row is summed in a hash table that is sized for the longest row, so time and memory follow
    the terms of the product and not the size of the right operand. One pass counts the entries and
    one writes them. The second checks those counts, since the operands may have changed meanwhile.
    """

    cdef vector[int64_t] longest  # the most terms in a row of each part
    cdef int64_t row_limit        # the most entries that a row can have
    # Each worker has a table of 2**bits cells. A cell's stamp says which row of which pass it
    # serves, so that it needs no clearing.
    cdef int bits
    cdef int64_t[:, ::1] cells  # a row for each worker, with the stamp and the column of each cell
    cdef uint8_t[:, ::1] sums   # likewise, with a Total for each cell

    cdef bint count_terms(self, Part rows, Workspace _space) noexcept nogil:
        cdef Matrix left = self.left, right = self.right
        cdef int64_t row, at, start, stop, middle, first, last, terms, total = 0, longest = 0
        for row in range(rows.first, rows.last):
            if not find_row(&left, row, &start, &stop):
                return False
            terms = 0
            for at in range(start, stop):
                middle = load(left.indices, at)
                if outside(middle, right.rows) or not find_row(&right, middle, &first, &last):
                    return False
                terms += last - first
            total, longest = total + terms, max(longest, terms)
        self.parts.starts[rows.number + 1], self.longest[rows.number] = total, longest
        return True

    cdef Workers make_tables(self, cnp.dtype dtype):
        """Returns as many workers as keep their tables in proportion to the terms."""
        cdef int64_t number, terms = self.parts.accumulate()
        for number in range(self.parts.count):
            self.row_limit = max(self.row_limit, min(self.longest[number], self.right.cols))
        cdef Workers workers = workers_for(terms)
        workers.count = min(workers.count, max(terms // max(self.row_limit, 1), 1))
        self.bits = 1
        while (<int64_t> 1 << self.bits) < CELLS_PER_ENTRY * self.row_limit:
            self.bits += 1
        cdef int64_t size = <int64_t> 1 << self.bits
        self.cells = np.zeros((workers.count, 2 * size), np.int64)
        size *= max(wide_size(code_of(dtype)), dtype.itemsize)
        self.sums = new_array((workers.count, size), np.dtype(np.uint8))
        return workers

    cdef bint count_entries(self, Part rows, Workspace space) noexcept nogil:
        if self.indices.dtype == INT64:
            return count_rows(self, rows, space.worker, (<Int64Arrays> self.indices).source)
        return count_rows(self, rows, space.worker, (<Int32Arrays> self.indices).source)

    cdef bint write_entries(self, Part rows, Workspace space) noexcept nogil:
        if self.indices.dtype == INT64:
            return write_by(self, rows, space.worker, <Int64Arrays> self.indices)
        return write_by(self, rows, space.worker, <Int32Arrays> self.indices)


cdef inline int64_t cell_of(
    const int64_t[::1] cells, int bits, int64_t col, int64_t stamp
) noexcept nogil:
    """The cell that holds this column, or else the free one that should."""
    cdef int64_t at = col * GOLDEN_RATIO >> (64 - bits)
    while unlikely(cells[2 * at] == stamp and cells[2 * at + 1] != col):
        at = (at + 1) & ((<int64_t> 1 << bits) - 1)
    return at


cdef bint count_rows(Product p, Part rows, int worker, const index_t[::1] cols) noexcept nogil:
    cdef int64_t[::1] cells = p.cells[worker]
    cdef Matrix left = p.left, right = p.right
    cdef int bits = p.bits
    cdef int64_t row, at, start, stop, middle, k, first, last, col, cell, stamp, limit, count = 0
    for row in range(rows.first, rows.last):
        if not find_row(&left, row, &start, &stop):
            return False
        stamp, limit = 2 * row + 1, count + p.row_limit
        for at in range(start, stop):
            middle = load(left.indices, at)
            if outside(middle, right.rows) or not find_row(&right, middle, &first, &last):
                return False
            for k in range(first, last):
                col = read_once(&cols[k])
                if outside(col, right.cols):
                    return False
                cell = cell_of(cells, bits, col, stamp)
                if cells[2 * cell] != stamp:
                    if unlikely(count == limit):  # a full table would never end a search
                        return False
                    cells[2 * cell], cells[2 * cell + 1] = stamp, col
                    count += 1
    p.parts.starts[rows.number + 1] = count
    return True


cdef bint write_by(Product p, Part rows, int worker, indices_t i) noexcept nogil:
    if p.values.dtype == INT64:
        return write_as(p, rows, worker, i, <Int64Arrays> p.values)
    if p.values.dtype == FLOAT32:
        return write_as(p, rows, worker, i, <Float32Arrays> p.values)
    if p.values.dtype == FLOAT64:
        return write_as(p, rows, worker, i, <Float64Arrays> p.values)
    if p.values.dtype == COMPLEX64:
        return write_as(p, rows, worker, i, <Complex64Arrays> p.values)
    return write_as(p, rows, worker, i, <Complex128Arrays> p.values)


cdef bint write_as(Product p, Part rows, int worker, indices_t i, values_t v) noexcept nogil:
    return write_rows(
        p, rows, worker, i.source, i.result, (<values_t> p.left_values).source, v.source, v.result
    )


cdef bint write_rows(
    Product p, Part rows, int worker, const index_t[::1] right_cols, index_t[::1] cols,
    const value_t[::1] left_values, const value_t[::1] right_values, value_t[::1] values,
) noexcept nogil:
    cdef Matrix left = p.left, right = p.right
    cdef int bits = p.bits
    cdef int64_t[::1] cells = p.cells[worker]
    cdef int64_t row, at, start, stop, middle, k, first, last, col, cell, stamp, begin, limit
    cdef int64_t slot = p.parts.starts[rows.number], end = p.parts.starts[rows.number + 1]
    cdef value_t factor
    cdef Total[value_t]* sums = <Total[value_t]*> &p.sums[worker, 0]
    for row in range(rows.first, rows.last):
        if not find_row(&left, row, &start, &stop):
            return False
        stamp, begin, limit = 2 * row + 2, slot, min(slot + p.row_limit, end)
        for at in range(start, stop):
            middle, factor = load(left.indices, at), left_values[at]
            if outside(middle, right.rows) or not find_row(&right, middle, &first, &last):
                return False
            for k in range(first, last):
                col = read_once(&right_cols[k])
                if outside(col, right.cols):
                    return False
                cell = cell_of(cells, bits, col, stamp)
                if cells[2 * cell] != stamp:
                    if unlikely(slot == limit):
                        return False
                    cells[2 * cell], cells[2 * cell + 1], cols[slot] = stamp, col, <index_t> col
                    memset(&sums[cell], 0, sizeof(sums[0]))
                    slot += 1
                sums[cell].add(multiply(factor, <value_t> right_values[k]))
        sort(&cols[begin], &cols[slot])
        for at in range(begin, slot):
            values[at] = sums[cell_of(cells, bits, cols[at], stamp)].rounded()
        store(p.indptr, row + 1, slot)
    return slot == end


def times_sparse(tuple left not None, tuple right not None, cnp.dtype dtype not None):
    """The int64 indptr, the indices and the values of `left @ right`, computed in `dtype`.

    It reads, and checks, only the rows of `right` that it needs.
    """
    cdef Product kernel = Product()
    kernel.left, kernel.right = as_matrix(left), as_matrix(right)
    index_dtype = loop_index_dtype(kernel.right.indices.size)
    right_cols = as_dense(right[1], index_dtype, kernel.right.entries)
    kernel.indices = hold(index_dtype, right_cols, None)
    kernel.parts = split_rows(&kernel.left, workers_for(kernel.left.entries))
    kernel.longest.resize(kernel.parts.count)
    kernel.parts.run(<RowTask> Product.count_terms, kernel)
    kernel.parts = split_rows(&kernel.left, kernel.make_tables(dtype))
    kernel.parts.run(<RowTask> Product.count_entries, kernel)

    count = kernel.parts.accumulate()
    indptr = new_array(kernel.left.rows + 1, np.dtype(np.int64))
    indices, values = new_array(count, index_dtype), new_array(count, dtype)
    indptr[0], kernel.indptr = 0, as_integers(indptr)
    kernel.indices = hold(index_dtype, right_cols, indices)
    kernel.hold_values(left, right, values)
    watch_overflow()
    kernel.parts.run(<RowTask> Product.write_entries, kernel)
    if has_overflowed():
        report_overflow(b"matmul")
    return indptr, indices, values
