"""Converts a batch's values and weights to the dtype that a reducer's loop takes."""

from libc.math cimport INFINITY, NAN
from libc.stdint cimport int64_t

from ctensor._core.abi cimport COMPLEX64, COMPLEX128, FLOAT64, Scatter, item_size
from ctensor._core.layout cimport magnitude
from ctensor._core.reducers cimport KEEPS_HIGHEST, KEEPS_LOWEST, REDUCERS, ReducerInfo
from ctensor._cpu.common.load cimport (
    Items, convert_items, left_range, negate_items, take_range_flags,
)
from ctensor._cpu.common.loop cimport CACHE_LINE, prefetch_row
from ctensor._cpu.common.workers cimport Workspace
from ctensor._cpu.scatter.loops cimport LOOP_BUFFER_BYTES, Rows, Updates


cdef extern from "ctensor/host/narrowing.h" namespace "ct" nogil:
    cdef struct Converted:
        char* narrow
        char* wide

    void raise_overflow()
    bint make_terms(int dtype, Converted values, Converted weights, int64_t count, double harmless)


cdef enum:
    ROWS_AHEAD = 8  # of a conversion, when the rows are scattered


cdef Rows load_rows(
    Rows rows, int64_t count, int64_t left, int64_t width, bint as_points, int dtype, bint negate,
    char* buffer,
) noexcept nogil:
    """The rows as a loop can take them: in place, or converted into `buffer`."""
    if usable_as(rows.dtype, dtype) and not negate and not (as_points and rows.offsets != NULL):
        return rows
    cdef Rows loaded = Rows(buffer, dtype, width, NULL, 1)
    if rows.stride == 0:  # one row serves all
        count, loaded.stride = 1, 0
        rows.offsets = NULL
    if width > 1 and rows.offsets == NULL and magnitude(rows.step) > magnitude(rows.stride) > 0:
        # Series keep their layout, so that each is one contiguous conversion.
        loaded.stride, loaded.step = 1, count
        rows.stride, rows.step = rows.step, rows.stride
        convert_rows(rows, width, width, count, dtype, buffer)
    else:
        convert_rows(rows, count, left, width, dtype, buffer)
    if negate:
        negate_items(buffer, count * width, dtype)
    return loaded


cdef void convert_rows(
    Rows rows, int64_t count, int64_t left, int64_t width, int dtype, char* out
) noexcept nogil:
    """Write the first `count` of `left` rows densely as `dtype`."""
    cdef int64_t size = item_size(dtype), given_size = item_size(rows.dtype), k
    cdef int64_t row_bytes = rows.stride * given_size
    cdef int64_t requested = min(width * given_size, 8 * CACHE_LINE) if rows.step == 1 else 1
    cdef Items items = Items(rows.data, rows.dtype, rows.step, NULL)
    if rows.offsets == NULL and rows.stride == width * rows.step:
        convert_items(items, count * width, dtype, out, 1)
    elif width < min(count, 16):
        items.stride, items.offsets = rows.stride, rows.offsets
        for k in range(width):
            items.data = rows.data + k * rows.step * given_size
            convert_items(items, count, dtype, out + k * size, width)
    else:
        for k in range(count):
            if rows.offsets != NULL and k + ROWS_AHEAD < left:
                prefetch_row(rows.data, rows.offsets[k + ROWS_AHEAD], row_bytes, requested)
            items.data = rows.data + (k if rows.offsets == NULL else rows.offsets[k]) * row_bytes
            convert_items(items, width, dtype, out + k * width * size, 1)


cdef Converted convert_twice(
    Rows* rows, int64_t count, int dtype, char* narrow, char* wide
) noexcept nogil:
    convert_rows(rows[0], count, count, 1, COMPLEX128 if dtype == COMPLEX64 else FLOAT64, wide)
    convert_rows(rows[0], count, count, 1, dtype, narrow)
    return Converted(narrow, wide)


cdef void weigh_carefully(const Scatter* work, Updates* points, Workspace space) noexcept nogil:
    """Replace values and weights that the reducer's dtype may not hold by their products.

    Such an element is weighted before it is rounded.
    """
    cdef const ReducerInfo* reducer = &REDUCERS[work.reductions[0].reducer]
    cdef int dtype = reducer.value_dtype, flags = take_range_flags()
    cdef char* wide = points.buffer
    cdef Converted weights = Converted(NULL, NULL)
    cdef Converted values = convert_twice(
        &points.values, points.count, dtype, <char*> &space.values[0], wide
    )
    if work.reductions[0].weighted:
        wide += LOOP_BUFFER_BYTES // 2
        weights = convert_twice(
            &points.weights, points.count, dtype, <char*> &space.weights[0], wide
        )
    cdef double harmless = (  # an overflow that changes no cell
        INFINITY if reducer.action == KEEPS_LOWEST
        else -INFINITY if reducer.action == KEEPS_HIGHEST else NAN
    )
    cdef bint overflowed = make_terms(dtype, values, weights, points.count, harmless)
    left_range(flags, False)
    if overflowed:
        raise_overflow()
    if work.negate:
        negate_items(values.narrow, points.count, dtype)
    points.values = Rows(values.narrow, dtype, 1, NULL, 1)
    points.weights.data = NULL
