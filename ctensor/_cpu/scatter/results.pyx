"""Turns reducer states into a result in one pass: the division, the dtype and the empty bins."""

from libc.math cimport NAN, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from ctensor._core.abi cimport BFLOAT16, BOOL, FLOAT64, UINT8, View, item_size
from ctensor._core.layout cimport count_of, is_dense, reshape_strides
from ctensor._core.storage cimport Strided
from ctensor._core.threads cimport parallel_for, threads_for
from ctensor._cpu.common.load cimport Items, convert_items
from ctensor._cpu.common.loop cimport BLOCK
from ctensor._core.overflow cimport has_overflowed, watch_overflow
from ctensor._cpu.common.scratch cimport Workspace, workspace
from ctensor._cpu.common.views cimport vector

cdef enum:
    TASK_CELLS = 32 * BLOCK
    LONG_ROW = 16

# Cell k of the result reads item k // repeat % count.
cdef struct Field:
    const char* data  # NULL if there is none
    int dtype
    int64_t stride, count, repeat

cdef struct Results:
    char* out
    int dtype
    int64_t cells
    Field values, divisor, tally
    bint computes, root
    double ddof, least
    const char* fill


def write_results(
    Strided out not None, Strided values not None, Strided divisor, double ddof, bint root,
    bint unsigned_zero, Strided tally, double least, Strided fill,
):
    """`out = values / max(divisor - ddof, 0)` or its root, and `fill` where `tally < least`.

    All are private tensors on the CPU. `out` is dense, and may be `values` itself. The others have
    its shape, or a run of its axes followed by ones, and are real if there is arithmetic to do.
    Returns whether something overflowed, be it in a cell that was then filled.
    """
    cdef Results job
    if not is_dense(&out.layout, False) or BFLOAT16 in (out.layout.dtype, values.layout.dtype):
        raise ValueError("expected a dense result that is not bfloat16")
    if tally is not None and (fill is None or fill.layout.dtype != out.layout.dtype):
        raise ValueError("expected a fill value of the result's dtype")
    job.out, job.cells = out.layout.data, count_of(&out.layout)
    if job.cells == 0:
        return False
    job.dtype = UINT8 if out.layout.dtype == BOOL else out.layout.dtype
    job.values, job.divisor = field_of(values, &out.layout), field_of(divisor, &out.layout)
    job.tally = field_of(tally, &out.layout)
    job.computes = divisor is not None or unsigned_zero
    job.root, job.ddof, job.least = root, ddof, least
    if tally is not None:
        job.fill = fill.layout.data
    cdef int threads = threads_for(job.cells)
    watch_overflow()
    with nogil:
        parallel_for(results_task, &job, (job.cells - 1) // TASK_CELLS + 1, threads)
    return has_overflowed()


cdef Field field_of(Strided tensor, const View* result) except *:
    cdef Field field = Field(NULL, BOOL, 0, 1, 1)
    if tensor is None:
        return field
    cdef const View* view = &tensor.layout
    cdef View flat
    flat.ndim, flat.shape[0] = 1, count_of(view)
    if view.ndim > result.ndim or flat.shape[0] == 0 or not reshape_strides(view, &flat):
        raise ValueError("expected a field with even steps")
    for back in range(1, view.ndim + 1):
        if view.shape[view.ndim - back] != 1:
            break
        field.repeat *= result.shape[result.ndim - back]
    field.data, field.dtype = view.data, view.dtype
    field.stride, field.count = flat.strides[0], flat.shape[0]
    return field


cdef inline Items items_at(const Field* field, int64_t cell) noexcept nogil:
    cdef int64_t item = cell // field.repeat % field.count
    return Items(
        field.data + item * field.stride * item_size(field.dtype), field.dtype,
        field.stride if field.repeat == 1 else 0, NULL,
    )


cdef inline int64_t run_from(const Field* field, int64_t cell) noexcept nogil:
    """For how many cells `items_at` holds."""
    cdef int64_t period = field.count if field.repeat == 1 else field.repeat
    return period - cell % period


cdef void read_field(
    const Field* field, int64_t first, int64_t count, int dtype, char* out
) noexcept nogil:
    cdef int64_t done = 0, run
    while done < count:
        run = min(count - done, run_from(field, first + done))
        convert_items(items_at(field, first + done), run, dtype, out + done * item_size(dtype), 1)
        done += run


cdef void compute(const Results* job, int64_t first, int64_t count, char* out) noexcept nogil:
    cdef Workspace* room = workspace()
    cdef double[::1] values = vector(<double*> room.values, count)
    cdef double[::1] divisors = vector(<double*> room.weights, count)
    cdef double ddof = job.ddof
    cdef int64_t k
    read_field(&job.values, first, count, FLOAT64, <char*> room.values)
    for k in range(count):
        values[k] += 0.0
    if job.divisor.data != NULL:
        read_field(&job.divisor, first, count, FLOAT64, <char*> room.weights)
        for k in range(count if ddof else 0):
            divisors[k] = 0 if divisors[k] == 0 or divisors[k] < ddof else divisors[k] - ddof
        for k in range(count):  # which of two NaNs survives a sum differs from loop to loop
            values[k] = values[k] if values[k] == values[k] else NAN
        for k in range(count):
            values[k] /= divisors[k]
    for k in range(count if job.root else 0):
        values[k] = sqrt(values[k])
    convert_items(Items(<char*> room.values, FLOAT64, 1, NULL), count, job.dtype, out, 1)


cdef bint has_empty_row(const Results* job, int64_t first, int64_t count) noexcept nogil:
    cdef int64_t last = first + count
    cdef double tally
    while first < last:
        convert_items(items_at(&job.tally, first), 1, FLOAT64, <char*> &tally, 1)
        if tally < job.least:
            return True
        first += run_from(&job.tally, first)
    return False


cdef void fill_empty(const Results* job, int64_t first, int64_t count, char* out) noexcept nogil:
    cdef double[::1] tally = vector(<double*> workspace().weights, count)
    cdef int64_t size = item_size(job.dtype), k
    if job.tally.repeat >= LONG_ROW and not has_empty_row(job, first, count):
        return
    read_field(&job.tally, first, count, FLOAT64, <char*> &tally[0])
    for k in range(count):
        if tally[k] >= job.least:
            pass
        elif size == 8:
            memcpy(out + 8 * k, job.fill, 8)
        elif size == 4:
            memcpy(out + 4 * k, job.fill, 4)
        else:
            memcpy(out + size * k, job.fill, size)


cdef void results_task(void* context, int64_t task, int worker) noexcept nogil:
    cdef const Results* job = <Results*> context
    cdef int64_t first = task * TASK_CELLS, last = min(first + TASK_CELLS, job.cells), count
    cdef char* out
    while first < last:
        count, out = min(last - first, BLOCK), job.out + first * item_size(job.dtype)
        if job.computes:
            compute(job, first, count, out)
        elif job.values.data != job.out:
            read_field(&job.values, first, count, job.dtype, out)
        if job.tally.data != NULL:
            fill_empty(job, first, count, out)
        first += count
