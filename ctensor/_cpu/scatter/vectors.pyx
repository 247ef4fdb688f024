"""Plain loops over a vector of labels: the largest of them, and a whole small aggregation."""

from libc.math cimport NAN, isnan
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint64_t
from libc.string cimport memset
from libcpp.algorithm cimport max_element

from ctensor._core.abi cimport FLOAT32, FLOAT64, INT32, INT64, View
from ctensor._core.threads cimport parallel_for, part_start, threads_for
from ctensor._cpu.common.load cimport Items, convert_items
from ctensor._cpu.common.loop cimport read_once, unlikely
from ctensor._cpu.common.scratch cimport Workspace, workspace
from ctensor._cpu.common.views cimport vector

ctypedef fused label_t:
    int32_t
    int64_t

ctypedef fused value_t:
    float
    double
    int64_t

ctypedef fused state_t:
    double
    int64_t

ctypedef int64_t (*Scan)(const View*, int64_t, int64_t) noexcept nogil


cdef extern from "ctensor/host/loop.h" nogil:
    Scan widest "CT_WIDEST"(Scan function)


cdef enum:
    SCAN_TASKS = 128
    SHORT_SCAN = 1 << 15
    LANES = 16  # running maxima, so that no comparison waits for the last

cdef struct Search:
    const View* labels
    int64_t found[<int> SCAN_TASKS]


cdef inline int64_t largest_of(const label_t* data, int64_t count) noexcept nogil:
    cdef const label_t[::1] labels = vector(data, count)
    cdef label_t lanes[LANES]
    cdef int64_t start = 0, largest = -1, k
    for k in range(LANES):
        lanes[k] = -1
    while start + LANES <= count:
        for k in range(LANES):
            lanes[k] = max(lanes[k], labels[start + k])
        start += LANES
    for k in range(LANES):
        largest = max(largest, lanes[k])
    for k in range(start, count):
        largest = max(largest, labels[k])
    return largest


cdef int64_t largest_between(const View* labels, int64_t first, int64_t last) noexcept nogil:
    if labels.dtype == INT32:
        return largest_of(<const int32_t*> labels.data + first, last - first)
    return largest_of(<const int64_t*> labels.data + first, last - first)


cdef Scan scan = widest(largest_between)


cdef void search_task(void* context, int64_t task, int worker) noexcept nogil:
    cdef Search* search = <Search*> context
    cdef int64_t count = search.labels.shape[0]
    search.found[task] = scan(
        search.labels, part_start(count, SCAN_TASKS, task), part_start(count, SCAN_TASKS, task + 1)
    )


cdef int64_t bins_for(const View* labels) except -1:
    """One more than the largest label, from 0 to INT64_MAX."""
    cdef int64_t count = labels.shape[0], largest
    cdef Search search
    cdef int threads
    if count <= SHORT_SCAN:
        largest = scan(labels, 0, count)
    else:
        search.labels, threads = labels, threads_for(count // 4)
        with nogil:
            parallel_for(search_task, &search, SCAN_TASKS, threads)
        largest = max_element(&search.found[0], &search.found[0] + <int> SCAN_TASKS)[0]
    return min(largest, INT64_MAX - 1) + 1


cdef inline bint fold(
    Statistic statistic, const label_t* labels, int64_t count, const value_t* values, int64_t step,
    state_t* states, int64_t* counts, uint64_t bins,
) noexcept:
    cdef uint64_t label
    cdef state_t value, held
    cdef int64_t k
    for k in range(count):
        label = <int64_t> read_once(labels + k)
        if unlikely(label >= bins):
            return False
        value = <state_t> values[k * step]
        if statistic == LOWEST or statistic == HIGHEST:
            held = states[label]
            if counts[label] == 0 or (
                not (value <= held if statistic == HIGHEST else held <= value)
                and not isnan(<double> held)
            ):
                states[label] = value
        elif state_t is double:
            states[label] += value
        else:
            states[label] = <uint64_t> states[label] + <uint64_t> value
        if statistic != SUM:
            counts[label] += 1
    return True


cdef inline bint fold_any(
    Statistic statistic, const label_t* labels, int64_t count, const View* values, char* states,
    int64_t* counts, int64_t bins,
) noexcept:
    cdef int64_t step = values.strides[0]
    if values.dtype == FLOAT64:
        return fold[label_t, double, double](
            statistic, labels, count, <double*> values.data, step, <double*> states, counts, bins
        )
    if values.dtype == FLOAT32:
        return fold[label_t, float, double](
            statistic, labels, count, <float*> values.data, step, <double*> states, counts, bins
        )
    return fold[label_t, int64_t, int64_t](
        statistic, labels, count, <int64_t*> values.data, step, <int64_t*> states, counts, bins
    )


cdef bint aggregate_vector(
    Statistic statistic, const View* labels, const View* values, const View* out
) noexcept:
    """False if memory is short, or a label is outside `out`, a dense vector of up to SMALL_BINS.

    `values` is a FLOAT32, FLOAT64 or INT64 vector as long as the labels; a mean takes floats.
    """
    cdef int64_t bins = out.shape[0], count = labels.shape[0], k
    cdef Workspace* room = workspace()
    if room == NULL:
        return False
    cdef char* states = room.stage
    cdef int64_t* counts = <int64_t*> states + bins
    cdef double[::1] reals = vector(<double*> states, bins)
    cdef bint valid, real = values.dtype != INT64
    memset(states, 0, bins * (8 if statistic == SUM else 16))
    if labels.dtype == INT32:
        valid = fold_any(statistic, <int32_t*> labels.data, count, values, states, counts, bins)
    else:
        valid = fold_any(statistic, <int64_t*> labels.data, count, values, states, counts, bins)
    for k in range(bins if real and statistic != SUM else 0):
        if statistic == MEAN:
            reals[k] = NAN if isnan(reals[k]) else reals[k] / counts[k]
        elif counts[k] == 0:
            reals[k] = NAN
    convert_items(Items(states, FLOAT64 if real else INT64, 1, NULL), bins, out.dtype, out.data, 1)
    return valid
