"""Products of a CSR matrix, or of its transpose, with a dense vector or matrix."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memset

from ctensor._core.abi cimport COMPLEX64, FLOAT32, FLOAT64, INT64, item_size
from ctensor._core.overflow cimport has_overflowed, report_overflow, watch_overflow
from ctensor._cpu.common.lanes cimport Lanes
from ctensor._cpu.common.loop cimport STREAM_AHEAD, STREAMING_ELEMENTS, prefetch_at, unlikely
from ctensor._cpu.common.workers cimport Part, Workers, Workspace, workers_for
from ctensor._cpu.sparse.csr cimport (
    Arrays, Complex64Arrays, Complex128Arrays, Float32Arrays, Float64Arrays, Int32Arrays,
    Int64Arrays, Matrix, RowParts, RowTask, Survey, add, as_dense, as_matrix, bad_index, find_row,
    find_windows, hold, index_t, is_value_dtype, load, loop_index_dtype, multiply, new_array,
    outside, read_once, require_rows, split_rows, value_t, values_t,
)
from ctensor._cpu.sparse.total cimport Total, carry, round_totals, wide_size, widens

cnp.import_array()

cdef enum:
    UNROLL = 4          # entries of a row that a transposed product takes at a time
    ROWS_TOGETHER = 16  # their entries stay in cache from one tile of columns to the next

# These decide the bits. In single precision, a STRETCH of terms at most is added before it is
# carried into a Total. With a rounding for each lane, the error stays under 1e-5 of the terms.
cdef enum:
    STRETCH = 64
    FEW = 8  # the stretch in a long row times a vector, and the terms that `sum_terms` unrolls
    MAX_LANES = 64
    LANE_ENTRIES = 32768
    TABLES_PER_RESULT = 4

# How many columns of a product are summed in registers at once. As a type, it is sure to be a
# constant in the loop.
cdef struct Tile1:
    char columns[1]
cdef struct Tile2:
    char columns[2]
cdef struct Tile4:
    char columns[4]
cdef struct Tile8:
    char columns[8]
cdef struct Tile16:
    char columns[16]

ctypedef fused tile_t:
    Tile1
    Tile2
    Tile4
    Tile8
    Tile16


@cython.final
@cython.no_gc
cdef class Product:
    """The operands and the result. The dense operand and the result have `width` columns."""

    cdef Matrix matrix
    cdef Arrays indices, values  # the matrix's
    cdef Arrays dense            # the other operand, and the result
    cdef int64_t width

    cdef bint compute(self, Part rows, Workspace _space) noexcept nogil:
        if self.dense.dtype == INT64:
            return multiply_as(self, rows, <Int64Arrays> self.dense)
        if self.dense.dtype == FLOAT32:
            return multiply_as(self, rows, <Float32Arrays> self.dense)
        if self.dense.dtype == FLOAT64:
            return multiply_as(self, rows, <Float64Arrays> self.dense)
        if self.dense.dtype == COMPLEX64:
            return multiply_as(self, rows, <Complex64Arrays> self.dense)
        return multiply_as(self, rows, <Complex128Arrays> self.dense)


cdef bint multiply_as(Product p, Part rows, values_t dense) noexcept nogil:
    if p.indices.dtype == INT64:
        return multiply_rows(
            p, rows, (<Int64Arrays> p.indices).source, (<values_t> p.values).source,
            dense.source, dense.result,
        )
    return multiply_rows(
        p, rows, (<Int32Arrays> p.indices).source, (<values_t> p.values).source,
        dense.source, dense.result,
    )


cdef bint multiply_rows(
    Product p, Part rows, const index_t[::1] indices, const value_t[::1] values,
    const value_t[::1] dense, value_t[::1] result,
) noexcept nogil:
    cdef Part few = rows
    cdef int64_t done
    cdef bint valid = True
    if p.width == 1:
        if p.matrix.indptr.stride == p.matrix.indptr.size == sizeof(index_t) and (
            p.matrix.entries < STREAMING_ELEMENTS
        ):
            return multiply_vector(p.matrix, rows, indices, values, dense, result, True)
        return multiply_vector(p.matrix, rows, indices, values, dense, result, False)
    while few.first < rows.last and valid:
        few.last, done = min(few.first + ROWS_TOGETHER, rows.last), 0
        while done + 16 <= p.width:
            valid &= multiply_tile(<Tile16*> NULL, p, few, done, indices, values, dense, result)
            done += 16
        if p.width & 8:
            valid &= multiply_tile(<Tile8*> NULL, p, few, done, indices, values, dense, result)
            done += 8
        if p.width & 4:
            valid &= multiply_tile(<Tile4*> NULL, p, few, done, indices, values, dense, result)
            done += 4
        if p.width & 2:
            valid &= multiply_tile(<Tile2*> NULL, p, few, done, indices, values, dense, result)
            done += 2
        if p.width & 1:
            valid &= multiply_tile(<Tile1*> NULL, p, few, done, indices, values, dense, result)
        few.first = few.last
    return valid


cdef bint multiply_tile(
    const tile_t* tile, Product p, Part rows, int64_t first, const index_t[::1] indices,
    const value_t[::1] values, const value_t[::1] dense, value_t[::1] result,
) noexcept nogil:
    """These rows, times a tile of the columns of `dense` from `first` on."""
    cdef Matrix matrix = p.matrix
    cdef value_t sums[16]
    cdef Total[value_t] totals[16]
    cdef value_t* out
    cdef value_t value
    cdef int64_t row, at, start, stop, col, begin, width = p.width
    cdef size_t k
    for row in range(rows.first, rows.last):
        if not find_row(&matrix, row, &start, &stop):
            return False
        prefetch_at(<const char*> &indices[start], 1, STREAM_AHEAD)
        prefetch_at(<const char*> &values[start], 1, STREAM_AHEAD)
        begin, out = start, &result[row * width + first]
        while True:
            for k in range(sizeof(tile.columns)):
                memset(sums + k, 0, sizeof(value_t))
            for at in range(begin, min(stop, begin + STRETCH) if widens(out) else stop):
                col, value = read_once(&indices[at]), values[at]
                if outside(col, matrix.cols):
                    return False
                col = col * width + first
                for k in range(sizeof(tile.columns)):
                    sums[k] = add(sums[k], multiply(value, <value_t> dense[col + k]))
            for k in range(sizeof(tile.columns)):
                out[k] = sums[k]
            if not unlikely(widens(out) and stop - start > STRETCH):
                break
            carry(out, totals, sizeof(tile.columns), begin == start)
            begin += STRETCH
            if begin >= stop:
                round_totals(out, totals, sizeof(tile.columns))
                break
    return True


cdef inline bint multiply_vector(
    Matrix matrix, Part rows, const index_t[::1] indices, const value_t[::1] values,
    const value_t[::1] vector, value_t[::1] result, bint is_cached,
) noexcept nogil:
    """`multiply_tile` for a width of 1, unrolled. It is twice as fast on short rows.

    Pass a constant for `is_cached`. It skips the prefetches, and reads indptr as dense `index_t`.
    """
    cdef int64_t row, at, stop = load(matrix.indptr, rows.first)
    cdef const index_t* ends = <const index_t*> matrix.indptr.data + 1
    cdef value_t total
    for row in range(rows.first, rows.last):
        at, stop = stop, read_once(ends + row) if is_cached else load(matrix.indptr, row + 1)
        if outside(stop, matrix.entries + 1) or outside(at, stop + 1):
            return False
        if unlikely(widens(&total) and stop - at > STRETCH):
            if not multiply_long_row(
                &indices[at], &values[at], stop - at, &vector[0], matrix.cols, &result[row]
            ):
                return False
            continue
        if not is_cached:
            prefetch_at(<const char*> &indices[at], 1, STREAM_AHEAD)
            prefetch_at(<const char*> &values[at], 1, STREAM_AHEAD)
        if not sum_terms(&indices[at], &values[at], stop - at, &vector[0], matrix.cols, &total):
            return False
        result[row] = total
    return True


cdef inline bint sum_terms(
    const index_t* indices, const value_t* values, int64_t count, const value_t* vector,
    int64_t cols, value_t* total,
) noexcept nogil:
    """Unrolled with an exit before each term, so that a short row takes only one branch."""
    cdef int64_t col, k
    memset(total, 0, sizeof(value_t))
    while True:
        for k in range(FEW):
            if unlikely(k == count):
                return True
            col = read_once(&indices[k])
            if outside(col, cols):
                return False
            total[0] = add(<value_t> total[0], multiply(<value_t> values[k], <value_t> vector[col]))
        indices, values, count = indices + FEW, values + FEW, count - FEW


cdef bint multiply_long_row(
    const index_t* indices, const value_t* values, int64_t count, const value_t* vector,
    int64_t cols, value_t* result,
) noexcept nogil:
    cdef Total[value_t] total
    cdef value_t few
    cdef int64_t at = 0, taken
    memset(&total, 0, sizeof(total))
    while at < count:
        taken = min(count - at, <int64_t> FEW)
        if not sum_terms(indices + at, values + at, taken, vector, cols, &few):
            return False
        total.add(few)
        at += FEW
    result[0] = total.rounded()
    return True


@cython.final
@cython.no_gc
cdef class TransposedProduct(Lanes):
    """Adds into columns, which all rows share.

    So consecutive rows form a lane, with a private table over the window of columns that they
    reach. The lanes follow from the operands alone. A single lane adds straight into the result.

    In single precision, a Total for each cell comes before the table, and a count for each column
    after it.
    """

    cdef Product product
    cdef RowParts parts
    cdef Survey windows

    cdef int run(self, Product product, Workers workers) except -1:
        cdef int64_t lanes = 1
        while lanes < MAX_LANES and 2 * lanes * LANE_ENTRIES <= product.matrix.entries:
            lanes *= 2
        self.product, self.parts = product, split_rows(&product.matrix, workers, lanes)
        if lanes > 1:
            self.windows = find_windows(&product.matrix, product.indices, self.parts)
        while self.parts.count > 1 and not self.tables_fit():
            self.join_pairs()
        self.count = self.parts.count
        cdef bint needs_scratch = self.table_bytes(0) or self.count > 1
        if needs_scratch:
            self.allocate(self.count)
        with nogil:
            if self.count == 1:
                self.fold_lane(Part(0, 0, 1), workers.own)
            elif self.fold_all(workers, self.count):
                self.merge_all(workers, product.matrix.cols * product.width)
        if needs_scratch:
            self.release()
        return bad_index() if self.failed else 0

    cdef bint tables_fit(self) noexcept:
        """Whether they are no larger than the matrix, or for many columns than a few results."""
        cdef int64_t lane, total = 0, entries = self.product.matrix.entries
        for lane in range(self.parts.count):
            total += max(self.windows.high[lane] - self.windows.low[lane], 0)
        return total <= entries and (
            total <= entries // self.product.width
            or total <= TABLES_PER_RESULT * self.product.matrix.cols
        )

    cdef void join_pairs(self) noexcept:
        cdef Survey w = self.windows
        cdef int64_t lane
        self.parts.count //= 2
        for lane in range(self.parts.count):
            w.low[lane] = min(w.low[2 * lane], w.low[2 * lane + 1])
            w.high[lane] = max(w.high[2 * lane], w.high[2 * lane + 1])
            self.parts.first[lane + 1] = self.parts.first[2 * lane + 2]

    cdef Part window(self, int64_t lane) noexcept nogil:
        if self.count == 1:
            return Part(lane, 0, self.product.matrix.cols)
        cdef int64_t low = self.windows.low[lane]
        return Part(lane, low, max(low, self.windows.high[lane]))

    cdef int64_t table_bytes(self, int64_t lane) noexcept nogil:
        cdef Part window = self.window(lane)
        cdef int dtype = self.product.dense.dtype
        cdef int64_t cell_bytes = wide_size(dtype) + item_size(dtype) * (self.count > 1)
        cdef int64_t row_bytes = self.product.width * cell_bytes + (wide_size(dtype) > 0)
        return (window.last - window.first) * row_bytes

    cdef uint8_t* sums(self, int64_t lane) noexcept nogil:
        cdef Part window = self.window(lane)
        cdef int64_t cells = (window.last - window.first) * self.product.width
        return self.table(lane) + cells * wide_size(self.product.dense.dtype)

    cdef bint fold(self, Part lane, Workspace space) noexcept nogil:
        cdef Part rows = self.parts.rows(lane.number)
        if self.product.dense.dtype == INT64:
            return fold_as(self, self.product, rows, <Int64Arrays> self.product.dense)
        if self.product.dense.dtype == FLOAT32:
            return fold_as(self, self.product, rows, <Float32Arrays> self.product.dense)
        if self.product.dense.dtype == FLOAT64:
            return fold_as(self, self.product, rows, <Float64Arrays> self.product.dense)
        if self.product.dense.dtype == COMPLEX64:
            return fold_as(self, self.product, rows, <Complex64Arrays> self.product.dense)
        return fold_as(self, self.product, rows, <Complex128Arrays> self.product.dense)

    cdef void merge(self, int64_t lane, Part cells) noexcept nogil:
        if self.product.dense.dtype == INT64:
            merge_table(self, lane, cells, (<Int64Arrays> self.product.dense).result)
        elif self.product.dense.dtype == FLOAT32:
            merge_table(self, lane, cells, (<Float32Arrays> self.product.dense).result)
        elif self.product.dense.dtype == FLOAT64:
            merge_table(self, lane, cells, (<Float64Arrays> self.product.dense).result)
        elif self.product.dense.dtype == COMPLEX64:
            merge_table(self, lane, cells, (<Complex64Arrays> self.product.dense).result)
        else:
            merge_table(self, lane, cells, (<Complex128Arrays> self.product.dense).result)


cdef bint fold_as(TransposedProduct lanes, Product p, Part rows, values_t dense) noexcept nogil:
    if p.indices.dtype == INT64:
        return fold_rows(
            lanes, rows, (<Int64Arrays> p.indices).source, (<values_t> p.values).source,
            dense.source, dense.result,
        )
    return fold_rows(
        lanes, rows, (<Int32Arrays> p.indices).source, (<values_t> p.values).source,
        dense.source, dense.result,
    )


cdef bint fold_rows(
    TransposedProduct lanes, Part rows, const index_t[::1] indices, const value_t[::1] values,
    const value_t[::1] dense, value_t[::1] result,
) noexcept nogil:
    """Add each entry of the lane, times its row of `dense`, into its column's row of the table."""
    cdef Matrix matrix = lanes.product.matrix
    cdef Part window = lanes.window(rows.number)
    cdef int64_t row, at, start, stop, k, cell, width = lanes.product.width
    cdef int64_t size = window.last - window.first
    cdef value_t* table = &result[0] if lanes.count == 1 else <value_t*> lanes.sums(rows.number)
    cdef Total[value_t]* totals = <Total[value_t]*> table
    cdef uint8_t* counts = NULL  # of the terms since the last carry, plus STRETCH if there was one
    cdef value_t* sums
    cdef value_t value
    if widens(table) and size:
        totals = <Total[value_t]*> lanes.table(rows.number)
        counts = lanes.table(rows.number) + lanes.table_bytes(rows.number) - size
    if width == 1:
        memset(totals, 0, size * sizeof(totals[0]))
        if not fold_vector(matrix, rows, window.first, size, indices, values, dense, totals):
            return False
        round_totals(table, totals, size * widens(table))
        return True
    memset(table, 0, size * width * sizeof(value_t))
    if counts != NULL:
        memset(counts, 0, size)
    for row in range(rows.first, rows.last):
        if not find_row(&matrix, row, &start, &stop):
            return False
        for at in range(start, stop):
            cell, value = <uint64_t> read_once(&indices[at]) - window.first, values[at]
            if outside(cell, size):
                return False
            sums = table + cell * width
            for k in range(width):
                sums[k] = add(sums[k], multiply(value, <value_t> dense[row * width + k]))
            if widens(table):
                counts[cell] += 1
                if unlikely(counts[cell] % STRETCH == 0):
                    carry(sums, totals + cell * width, width, counts[cell] == STRETCH)
                    counts[cell] = STRETCH
    for cell in range(size * widens(table)):
        if counts[cell] >= STRETCH:
            carry(table + cell * width, totals + cell * width, width, False)
            round_totals(table + cell * width, totals + cell * width, width)
    return True


cdef bint fold_vector(
    Matrix matrix, Part rows, int64_t low, int64_t size, const index_t[::1] indices,
    const value_t[::1] values, const value_t[::1] vector, void* totals,
) noexcept nogil:
    """`fold_rows` for a width of 1, which it makes twice as fast.

    It loads a few indices before it stores through any of them, for the reason given at GROUP.
    """
    cdef Total[value_t]* table = <Total[value_t]*> totals
    cdef int64_t cells[<int> UNROLL]
    cdef int64_t row, at, stop, k, cell
    cdef value_t factor
    for row in range(rows.first, rows.last):
        if not find_row(&matrix, row, &at, &stop):
            return False
        prefetch_at(<const char*> &indices[at], 1, STREAM_AHEAD)
        prefetch_at(<const char*> &values[at], 1, STREAM_AHEAD)
        factor = vector[row]
        while at + UNROLL <= stop:
            for k in range(UNROLL):
                cells[k] = <uint64_t> read_once(&indices[at + k]) - low
                if outside(cells[k], size):
                    return False
            for k in range(UNROLL):
                table[cells[k]].add(multiply(<value_t> values[at + k], factor))
            at += UNROLL
        for k in range(at, stop):
            cell = <uint64_t> read_once(&indices[k]) - low
            if outside(cell, size):
                return False
            table[cell].add(multiply(<value_t> values[k], factor))
    return True


cdef void merge_table(
    TransposedProduct lanes, int64_t lane, Part cells, value_t[::1] result
) noexcept nogil:
    if lane == 0:
        memset(&result[cells.first], 0, (cells.last - cells.first) * sizeof(value_t))
    elif lane == 1:  # the engine starts here, but lane 0's table is not the result
        merge_table(lanes, 0, cells, result)
    cdef Part window = lanes.window(lane)
    cdef int64_t at, width = lanes.product.width, first = window.first * width
    cdef value_t* table = <value_t*> lanes.sums(lane)
    for at in range(max(cells.first, first), min(cells.last, window.last * width)):
        result[at] = add(result[at], table[at - first])


cdef bint meets(cnp.ndarray out, cnp.ndarray operand) noexcept:
    """Whether the dense `out` may share memory with an operand."""
    cdef const char* first = cnp.PyArray_BYTES(out)
    cdef const char* data = cnp.PyArray_BYTES(operand)
    return not cnp.PyArray_IS_C_CONTIGUOUS(operand) or (
        data < first + cnp.PyArray_NBYTES(out) and first < data + cnp.PyArray_NBYTES(operand)
    )


cdef bint can_receive(cnp.ndarray out, tuple shape, tuple arrays, cnp.ndarray dense) except -1:
    """Whether `out` has the product's dtype, shape and layout, and overlaps no operand."""
    return (
        cnp.PyArray_TYPE(out) == cnp.PyArray_TYPE(dense)
        and cnp.PyArray_ISCARRAY(out)
        and (<object> out).shape == shape
        and not (meets(out, arrays[0]) or meets(out, arrays[1]) or meets(out, arrays[2]))
        and not meets(out, dense)
    )


cdef Arrays hold_as(cnp.dtype dtype, cnp.ndarray array):
    return hold(dtype, as_dense(array, dtype, len(array)), None)


@cython.final
@cython.no_gc
cdef class Multiplier:
    """Multiplies by one matrix. It keeps the memoryviews, which cost more than a small product.

    A bad index is found before `out` is written, unless the structure is `trusted`.
    """

    cdef tuple arrays
    cdef bint trusted
    cdef cnp.dtype dtype  # of the values, or None if the loops do not compute in it
    # Each is None if the loops need a copy of the array. One that was kept could become stale.
    cdef Arrays indices, values

    def __cinit__(self, tuple arrays not None, bint trusted):
        cdef cnp.ndarray indices = arrays[1], values = arrays[2]
        self.arrays, self.trusted = arrays, trusted
        if is_value_dtype(values.descr):
            self.dtype = values.descr
            if cnp.PyArray_ISCARRAY_RO(values):
                self.values = hold_as(values.descr, values)
        if cnp.PyArray_ISCARRAY_RO(indices) and cnp.PyArray_ITEMSIZE(indices) >= 4:
            self.indices = hold_as(indices.descr, indices)

    def times(self, cnp.ndarray dense not None, bint transposed, cnp.ndarray out):
        """`matrix @ dense` or `matrix.T @ dense`; None unless `dense` has the dtype and fits.

        The result is `out` if the loops can write there, and otherwise a new array.
        """
        cdef Matrix matrix = as_matrix(self.arrays)
        cdef cnp.dtype dtype = self.dtype
        cdef int64_t inner = matrix.rows if transposed else matrix.cols
        cdef int64_t outer = matrix.cols if transposed else matrix.rows
        if dtype is None or (dense.descr is not dtype and dense.descr != dtype):
            return None
        if not (0 < dense.ndim < 3 and dense.shape[0] == inner):
            return None
        cdef int64_t width = dense.shape[1] if dense.ndim == 2 else 1
        cdef tuple shape = (outer,)
        if dense.ndim == 2:
            shape = (outer, width)

        cdef Product product = Product.__new__(Product)
        product.matrix, product.width = matrix, width
        product.indices = self.indices or hold_as(
            loop_index_dtype(matrix.indices.size), self.arrays[1]
        )
        product.values = self.values or hold_as(dtype, self.arrays[2])
        if out is None or not can_receive(out, shape, self.arrays, dense):
            out = new_array(shape, dtype)
        elif not self.trusted:
            require_rows(&matrix, product.indices)
        product.dense = hold(
            dtype, as_dense(dense, dtype, inner * width), as_dense(out, dtype, outer * width)
        )
        if width == 0:
            return out

        cdef Workers workers = workers_for((matrix.entries + matrix.rows) * min(width, 1024))
        watch_overflow()
        if transposed:
            TransposedProduct().run(product, workers)
        else:
            split_rows(&matrix, workers).run(<RowTask> Product.compute, product)
        if has_overflowed():
            report_overflow(b"matmul")
        return out
