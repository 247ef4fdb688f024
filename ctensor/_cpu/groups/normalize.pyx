"""The element-wise steps of a softmax whose peaks and totals come from scatters."""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t

from ctensor._core.abi cimport FLOAT32, INT32, View, product
from ctensor._core.storage cimport Strided
from ctensor._core.threads cimport parallel_for, threads_for
from ctensor._cpu.common.loop cimport BLOCK
from ctensor._cpu.common.scratch cimport workspace
from ctensor._cpu.common.views cimport vector

cdef enum:
    TASK_ELEMENTS = 32 * BLOCK

ctypedef fused real_t:
    float
    double

ctypedef fused label_t:
    int32_t
    int64_t

cdef struct Step:
    const View* labels
    const View* values
    const char* peaks
    const double* totals
    char* result
    int64_t bins

ctypedef void (*Runner)(const Step*, int64_t, int64_t) noexcept nogil


cdef extern from "ctensor/host/edges.h" nogil:
    T exp_nonpositive "ct::exp_nonpositive"[T](T x)
    Runner widest "CT_WIDEST"(Runner function)


cdef inline void find_cells(
    const Step* step, const label_t* given, int64_t first, int64_t[::1] cells
) noexcept nogil:
    """The table's cell for each element from `first` on, or a negative number if it has none."""
    cdef int64_t edges = step.values.shape[1], inner = step.values.shape[2]
    cdef int64_t column = first % inner, edge = first // inner % edges
    cdef int64_t base = first // inner // edges * step.bins, done = 0, rows, run, row, start, k
    cdef label_t[::1] labels
    while done < cells.shape[0]:
        rows = min(edges - edge, (column + cells.shape[0] - done - 1) // inner + 1)
        labels = vector(given + edge, rows)
        if inner == 1:
            for row in range(rows):
                cells[done + row] = -1 if labels[row] < 0 else base + labels[row]
            done += rows
        else:
            for row in range(rows):
                run = min(inner - column, cells.shape[0] - done)
                start = -inner if labels[row] < 0 else (base + labels[row]) * inner + column
                for k in range(run):
                    cells[done + k] = start + k
                done, column = done + run, 0
        edge, base = 0, base + step.bins


cdef inline void apply_step(
    const Step* step, int64_t first, int64_t[::1] cells, const real_t* peaks
) noexcept nogil:
    cdef int64_t count = cells.shape[0], k
    cdef real_t[::1] values = vector(<const real_t*> step.values.data + first, count)
    cdef real_t[::1] result = vector(<const real_t*> step.result + first, count)
    cdef const double* totals = step.totals
    cdef real_t dropped = -INFINITY
    if totals == NULL:
        for k in range(count):
            result[k] = dropped if cells[k] < 0 else values[k] - peaks[cells[k]]
        for k in range(count):
            result[k] = exp_nonpositive(result[k])
    elif peaks == NULL:
        for k in range(count):
            result[k] = 0 if cells[k] < 0 else <real_t> (values[k] / totals[cells[k]])
    else:
        for k in range(count):
            result[k] = (
                dropped if cells[k] < 0 else values[k] - peaks[cells[k]] - <real_t> totals[cells[k]]
            )


cdef void apply_any(const Step* step, int64_t first, int64_t last) noexcept nogil:
    cdef int64_t[::1] cells
    while first < last:
        cells = vector(workspace().places, min(last - first, BLOCK))
        if step.labels.dtype == INT32:
            find_cells(step, <const int32_t*> step.labels.data, first, cells)
        else:
            find_cells(step, <const int64_t*> step.labels.data, first, cells)
        if step.values.dtype == FLOAT32:
            apply_step(step, first, cells, <const float*> step.peaks)
        else:
            apply_step(step, first, cells, <const double*> step.peaks)
        first += BLOCK


cdef Runner widest_apply = widest(apply_any)


cdef void step_task(void* context, int64_t task, int worker) noexcept nogil:
    cdef const Step* step = <Step*> context
    cdef int64_t first = task * TASK_ELEMENTS
    widest_apply(step, first, min(first + TASK_ELEMENTS, product(step.values.shape, 3)))


def normalize(
    Strided labels not None, Strided values not None, Strided peaks, Strided totals,
    Strided result not None,
):
    """`exp(value - peak)`, `value / total` or, with both tables, `value - peak - total`.

    The views are private, dense and not empty. The float32 or float64 values, and the result, which
    may be the same, are (outer, edges, inner); the tables are (outer, bins, inner), and the totals
    are float64. A label is valid, or -1 for a member that gets 0, or with both tables -inf.
    """
    cdef Step step = Step(&labels.layout, &values.layout, NULL, NULL, result.layout.data, 0)
    if peaks is not None:
        step.peaks, step.bins = peaks.layout.data, peaks.layout.shape[1]
    if totals is not None:
        step.totals, step.bins = <const double*> totals.layout.data, totals.layout.shape[1]
    cdef int64_t count = product(values.layout.shape, 3)
    cdef int threads = threads_for(count)
    with nogil:
        parallel_for(step_task, &step, (count - 1) // TASK_ELEMENTS + 1, threads)
