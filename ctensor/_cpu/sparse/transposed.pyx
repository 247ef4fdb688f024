"""The transpose of a CSR matrix, and its product with a vector.

Both add into columns, which all rows share. So consecutive rows form a lane, with a private table
over the window of columns that they reach, and the tables are merged in order. The lanes follow
from the matrix alone, so the bits do not depend on the threads.
"""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memset

from ctensor._core.abi cimport COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, INT64, item_size
from ctensor._core.threads cimport parallel_for, threads_for
from ctensor._core.overflow cimport has_overflowed, report_overflow, watch_overflow
from ctensor._cpu.common.scratch cimport Scratch, borrow_scratch, return_scratch
from ctensor._cpu.sparse.arrays cimport (
    BYTES_AHEAD, Complex64, Complex128, Integers, add, integers, move_item, multiply, outside,
    prefetch, read_once, store,
)
from ctensor._cpu.sparse.csr cimport (
    Matrix, Rows, Survey, accumulate_sizes, common_dtype, find_row, fit_together, index_t,
    new_result, read_matrix, require_survey, require_tasks, split_rows, value_t,
)
from ctensor._cpu.common.views cimport vector

import numpy as np

cnp.import_array()

# These decide the lanes, and so the bits of a product.
cdef enum:
    MAX_LANES = 64
    LANE_ENTRIES = 32768

# These affect only speed.
cdef enum:
    MERGED_TOGETHER = 2048  # columns
    BATCH = 4  # indices loaded before a store through any of them


cdef struct Lanes:
    Survey windows  # a task is a lane
    int64_t start[<int> MAX_LANES + 1]  # of each lane's table, in cells
    int dtype  # of a cell
    char* tables
    char* merged  # a cell for each column

cdef struct Product:
    Lanes lanes
    const char* vector

cdef struct Transposition:
    Lanes lanes
    int64_t* first_slot  # of each MERGED_TOGETHER columns
    Integers indptr
    Integers indices
    char* values
    int64_t value_size


cdef int64_t lanes_for(int64_t entries) noexcept:
    cdef int64_t lanes = 1
    while lanes < MAX_LANES and 2 * lanes * LANE_ENTRIES <= entries:
        lanes *= 2
    return lanes


cdef Scratch plan_lanes(Lanes* job, int threads):
    """Halve the lanes until their tables have no more cells than the matrix has entries."""
    cdef Survey* windows = &job.windows
    cdef Rows* rows = &windows.rows
    cdef int64_t lane, cells
    split_rows(rows, lanes_for(rows.matrix.indices.length))
    require_survey(windows, threads)
    while True:
        for lane in range(rows.tasks):
            job.start[lane + 1] = max(windows.high[lane] - windows.low[lane], 0)
        cells = accumulate_sizes(job.start, rows.tasks)
        if rows.tasks == 1 or cells <= rows.matrix.indices.length:
            break
        rows.tasks //= 2
        for lane in range(rows.tasks):
            windows.low[lane] = min(windows.low[2 * lane], windows.low[2 * lane + 1])
            windows.high[lane] = max(windows.high[2 * lane], windows.high[2 * lane + 1])
            rows.first[lane + 1] = rows.first[2 * lane + 2]
    cdef Scratch scratch = borrow_scratch(cells * item_size(job.dtype))
    job.tables = scratch.data
    return scratch


cdef inline int64_t stretch_count(const Lanes* job) noexcept nogil:
    return job.windows.rows.matrix.col_count // MERGED_TOGETHER + 1


cdef inline (int64_t, int64_t) stretch_bounds(const Lanes* job, int64_t stretch) noexcept nogil:
    cdef int64_t first = stretch * MERGED_TOGETHER
    return first, min(first + MERGED_TOGETHER, job.windows.rows.matrix.col_count)


cdef void merge_as(const Lanes* job, int64_t stretch, value_t* merged) noexcept nogil:
    cdef value_t* table
    cdef int64_t lane, col, low, first, last
    first, last = stretch_bounds(job, stretch)
    memset(merged + first, 0, (last - first) * sizeof(value_t))
    for lane in range(job.windows.rows.tasks):
        table, low = <value_t*> job.tables + job.start[lane], job.windows.low[lane]
        for col in range(max(first, low), min(last, job.windows.high[lane])):
            merged[col] = add(merged[col], table[col - low])


cdef void merge_tables(void* context, int64_t stretch, int _worker) noexcept nogil:
    cdef const Lanes* job = <const Lanes*> context
    if job.dtype == FLOAT32:
        merge_as(job, stretch, <float*> job.merged)
    elif job.dtype == FLOAT64:
        merge_as(job, stretch, <double*> job.merged)
    elif job.dtype == COMPLEX64:
        merge_as(job, stretch, <Complex64*> job.merged)
    elif job.dtype == COMPLEX128:
        merge_as(job, stretch, <Complex128*> job.merged)
    else:
        merge_as(job, stretch, <uint64_t*> job.merged)


cdef inline bint add_terms(
    const index_t* indices, const value_t* values, int count, value_t factor, int64_t low,
    int64_t size, value_t* table,
) noexcept nogil:
    cdef int64_t cells[<int> BATCH]
    cdef int k
    for k in range(count):
        cells[k] = <uint64_t> read_once(indices + k) - low
        if outside(cells[k], size):
            return False
    for k in range(count):
        table[cells[k]] = add(table[cells[k]], multiply(factor, <value_t> values[k]))
    return True


cdef bint add_rows(
    const Product* job, int64_t lane, const index_t* indices, value_t* table
) noexcept nogil:
    """Add each row of the lane, times its element of the vector, into the lane's table."""
    cdef const Rows* rows = &job.lanes.windows.rows
    cdef Matrix matrix = rows.matrix
    cdef const value_t* values = <const value_t*> matrix.values
    cdef value_t* factors = <value_t*> job.vector
    cdef int64_t row, at, stop, low = job.lanes.windows.low[lane]
    cdef int64_t size = job.lanes.start[lane + 1] - job.lanes.start[lane]
    cdef value_t factor
    table += job.lanes.start[lane]
    memset(table, 0, size * sizeof(value_t))
    for row in range(rows.first[lane], rows.first[lane + 1]):
        if not find_row(&matrix, row, &at, &stop):
            return False
        prefetch(<size_t> (indices + at) + BYTES_AHEAD)
        prefetch(<size_t> (values + at) + BYTES_AHEAD)
        factor = factors[row]
        while at + BATCH <= stop:
            if not add_terms(indices + at, values + at, BATCH, factor, low, size, table):
                return False
            at += BATCH
        while at < stop:
            if not add_terms(indices + at, values + at, 1, factor, low, size, table):
                return False
            at += 1
    return True


cdef bint add_rows_as(const Product* job, int64_t lane, value_t* tables) noexcept nogil:
    cdef Integers indices = job.lanes.windows.rows.matrix.indices
    if indices.size == 8:
        return add_rows(job, lane, <int64_t*> indices.data, tables)
    return add_rows(job, lane, <int32_t*> indices.data, tables)


cdef void multiply_lane(void* context, int64_t lane, int _worker) noexcept nogil:
    cdef Product* job = <Product*> context
    cdef bint valid
    if job.lanes.dtype == FLOAT32:
        valid = add_rows_as(job, lane, <float*> job.lanes.tables)
    elif job.lanes.dtype == FLOAT64:
        valid = add_rows_as(job, lane, <double*> job.lanes.tables)
    elif job.lanes.dtype == COMPLEX64:
        valid = add_rows_as(job, lane, <Complex64*> job.lanes.tables)
    elif job.lanes.dtype == COMPLEX128:
        valid = add_rows_as(job, lane, <Complex128*> job.lanes.tables)
    else:
        valid = add_rows_as(job, lane, <uint64_t*> job.lanes.tables)
    if not valid:
        job.lanes.windows.rows.failed = True


def transposed_times_vector(
    indptr, cnp.ndarray indices not None, cnp.ndarray values not None, int64_t col_count,
    cnp.ndarray dense not None,
):
    """`matrix.T @ dense`, or None if the loops cannot take these arrays as they are."""
    cdef Product job
    cdef Lanes* lanes = &job.lanes
    cdef Rows* rows = &lanes.windows.rows
    if not fit_together(indices, values, dense):
        return None
    rows.matrix = read_matrix(indptr, indices, values, col_count)
    if dense.ndim != 1 or dense.shape[0] != rows.matrix.indptr.length - 1:
        return None
    cdef cnp.ndarray result = new_result((col_count,), values.descr)
    lanes.dtype, lanes.merged = common_dtype(values, dense), cnp.PyArray_BYTES(result)
    job.vector = cnp.PyArray_BYTES(dense)
    watch_overflow()
    if lanes_for(rows.matrix.indices.length) == 1:
        split_rows(rows, 1)
        lanes.windows.low[0], lanes.start[0], lanes.start[1] = 0, 0, col_count
        lanes.tables = lanes.merged
        require_tasks(multiply_lane, rows, 1)
    else:
        multiply_in_lanes(lanes)
    if has_overflowed():
        report_overflow(b"matmul")
    return result


cdef int multiply_in_lanes(Lanes* lanes) except -1:
    cdef Rows* rows = &lanes.windows.rows
    cdef int threads = threads_for(rows.matrix.indices.length)
    cdef Scratch scratch = plan_lanes(lanes, threads)
    require_tasks(multiply_lane, rows, threads)
    with nogil:
        parallel_for(merge_tables, lanes, stretch_count(lanes), threads)
    return_scratch(scratch)
    return 0


cdef inline int64_t[::1] table_of(const Lanes* job, int64_t lane) noexcept nogil:
    return vector(<int64_t*> job.tables + job.start[lane], job.start[lane + 1] - job.start[lane])


cdef bint count_columns(const Lanes* job, int64_t lane, const index_t* indices) noexcept nogil:
    cdef const Rows* rows = &job.windows.rows
    cdef int64_t[::1] counts = table_of(job, lane)
    cdef int64_t cells[<int> BATCH]
    cdef int64_t at, stop, unused, low = job.windows.low[lane]
    cdef int k, count
    counts[:] = 0
    if rows.first[lane] == rows.first[lane + 1]:
        return True
    if not (
        find_row(&rows.matrix, rows.first[lane], &at, &unused)
        and find_row(&rows.matrix, rows.first[lane + 1] - 1, &unused, &stop)
    ):
        return False
    while at < stop:
        count = min(stop - at, <int64_t> BATCH)
        for k in range(count):
            cells[k] = <uint64_t> read_once(indices + at + k) - low
            if outside(cells[k], counts.shape[0]):
                return False
        for k in range(count):
            counts[cells[k]] += 1
        at += count
    return True


cdef void count_lane(void* context, int64_t lane, int _worker) noexcept nogil:
    cdef Lanes* job = <Lanes*> context
    cdef Integers indices = job.windows.rows.matrix.indices
    if not (
        count_columns(job, lane, <int64_t*> indices.data) if indices.size == 8
        else count_columns(job, lane, <int32_t*> indices.data)
    ):
        job.windows.rows.failed = True


cdef void total_counts(void* context, int64_t stretch, int worker) noexcept nogil:
    cdef Transposition* job = <Transposition*> context
    cdef int64_t col, first, last, total = 0
    first, last = stretch_bounds(&job.lanes, stretch)
    cdef int64_t[::1] counts = vector(<int64_t*> job.lanes.merged, last)
    merge_tables(context, stretch, worker)
    for col in range(first, last):
        total += counts[col]
    job.first_slot[stretch + 1] = total


cdef void deal_slots(void* context, int64_t stretch, int _worker) noexcept nogil:
    """Write indptr, and turn each lane's counts into the slots where its entries begin."""
    cdef Transposition* job = <Transposition*> context
    cdef const Survey* windows = &job.lanes.windows
    cdef int64_t lane, col, low, count, first, last, slot = job.first_slot[stretch]
    first, last = stretch_bounds(&job.lanes, stretch)
    cdef int64_t[::1] table, free = vector(<int64_t*> job.lanes.merged, last)
    for col in range(first, last):
        count = free[col]
        free[col] = slot
        slot += count
        store(job.indptr, col + 1, slot)
    for lane in range(windows.rows.tasks):
        table, low = table_of(&job.lanes, lane), windows.low[lane]
        for col in range(max(first, low), min(last, windows.high[lane])):
            count = table[col - low]
            table[col - low] = free[col]
            free[col] += count


cdef inline bint move_entries(
    const Transposition* job, int64_t lane, const index_t* indices, int64_t size
) noexcept nogil:
    cdef const Rows* rows = &job.lanes.windows.rows
    cdef Matrix matrix = rows.matrix
    cdef Integers result = job.indices
    cdef char* values = job.values
    cdef int64_t[::1] slots = table_of(&job.lanes, lane)
    cdef int64_t row, at, start, stop, cell, slot, low = job.lanes.windows.low[lane]
    for row in range(rows.first[lane], rows.first[lane + 1]):
        if not find_row(&matrix, row, &start, &stop):
            return False
        for at in range(start, stop):
            cell = <uint64_t> read_once(indices + at) - low
            if outside(cell, slots.shape[0]) or outside(slots[cell], result.length):
                return False
            slot = slots[cell]
            slots[cell] = slot + 1
            store(result, slot, row)
            move_item(values + slot * size, matrix.values + at * size, size)
    return True


cdef void move_lane(void* context, int64_t lane, int _worker) noexcept nogil:
    cdef Transposition* job = <Transposition*> context
    cdef Integers indices = job.lanes.windows.rows.matrix.indices
    if not (
        move_entries(job, lane, <int64_t*> indices.data, job.value_size) if indices.size == 8
        else move_entries(job, lane, <int32_t*> indices.data, job.value_size)
    ):
        job.lanes.windows.rows.failed = True


def transpose(
    indptr, indices, cnp.ndarray values not None, int64_t col_count, indptr_dtype, indices_dtype
):
    """The indptr, indices and values of the transpose. Duplicates stay, next to each other."""
    cdef Transposition job
    cdef Lanes* lanes = &job.lanes
    cdef Rows* rows = &lanes.windows.rows
    indices = np.ascontiguousarray(indices, np.promote_types(indices.dtype, np.int32))
    rows.matrix = read_matrix(indptr, indices, values, col_count)
    new_indptr = new_result((<object> col_count + 1,), indptr_dtype)
    new_indices = new_result((len(values),), indices_dtype)
    new_values = new_result((len(values),), values.descr)
    new_indptr[0] = 0
    job.indptr, job.indices = integers(new_indptr), integers(new_indices)
    job.values, job.value_size = cnp.PyArray_BYTES(new_values), cnp.PyArray_ITEMSIZE(values)
    cdef int64_t[::1] merged = np.empty(col_count + 1, np.int64)
    cdef int64_t[::1] first_slot = np.empty(stretch_count(lanes) + 1, np.int64)
    lanes.dtype, lanes.merged, job.first_slot = INT64, <char*> &merged[0], &first_slot[0]
    cdef int threads = threads_for(rows.matrix.indices.length)
    cdef Scratch scratch = plan_lanes(lanes, threads)
    require_tasks(count_lane, rows, threads)
    with nogil:
        parallel_for(total_counts, &job, stretch_count(lanes), threads)
    accumulate_sizes(job.first_slot, stretch_count(lanes))
    with nogil:
        parallel_for(deal_slots, &job, stretch_count(lanes), threads)
    require_tasks(move_lane, rows, threads)
    return_scratch(scratch)
    return new_indptr, new_indices, new_values
