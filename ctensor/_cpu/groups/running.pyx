"""The loops of `accumulate`, for each op and each of the four widest dtypes."""

from libc.stdint cimport int32_t, int64_t, uint64_t

from ctensor._core.abi cimport COMPLEX128, FLOAT64, INT64
from ctensor._cpu.common.loop cimport (
    GROUP, STREAM_AHEAD, Complex128, prefetch_at, prefetch_once, read_once, unlikely,
)


cdef extern from "ctensor/host/running.h" namespace "ct::running" nogil:
    cdef struct Sum:
        pass
    cdef struct Product:
        pass
    cdef struct Least:
        pass
    cdef struct Greatest:
        pass
    cdef struct Latest:
        pass
    int64_t bytes_of(...)
    void clear(...)
    void advance(...)
    void follow(...)


ctypedef fused op_t:
    Sum
    Product
    Least
    Greatest
    Latest

ctypedef fused value_t:
    int64_t
    uint64_t
    double
    Complex128

ctypedef fused label_t:
    int32_t
    int64_t


cdef inline void scan_values(op_t* op, value_t* results, Step s) noexcept nogil:
    cdef const value_t* values = <const value_t*> s.values
    cdef int64_t group[GROUP]
    cdef int64_t k = 0, j
    cdef bint skip
    while k + GROUP <= s.count:
        for j in range(2):
            prefetch_at(s.coming[j].data, k, s.coming[j].step)
        for j in range(GROUP):
            group[j] = s.places[k + j]
        if s.skips == NULL:
            for j in range(GROUP):
                advance(op, s.states, group[j], values + k + j, results + k + j)
        else:
            for j in range(GROUP):
                advance(op, s.states, group[j], values + k + j, s.skips[k + j], results + k + j)
        k += GROUP
    for j in range(k, s.count):
        skip = s.skips != NULL and s.skips[j] != 0
        advance(op, s.states, s.places[j], values + j, skip, results + j)


cdef inline int64_t rush(const label_t* labels, value_t* results, Step s) noexcept nogil:
    """Sum by labels read in place, up to a group with a bad one. Returns how far it got."""
    cdef const value_t* values = <const value_t*> s.values
    cdef uint64_t group[GROUP]
    cdef value_t unwanted
    cdef int64_t k = 0, j
    while k + GROUP <= s.count:
        prefetch_once(<const char*> (labels + k), STREAM_AHEAD)
        prefetch_once(<const char*> (values + k), STREAM_AHEAD)
        for j in range(GROUP):
            group[j] = read_once(labels + k + j)
            if unlikely(group[j] >= s.bins):
                return k
        if results == NULL:
            for j in range(GROUP):
                advance(<Sum*> NULL, s.states, group[j], values + k + j, &unwanted)
        else:
            for j in range(GROUP):
                advance(<Sum*> NULL, s.states, group[j], values + k + j, results + k + j)
        k += GROUP
    return k


cdef int64_t perform_as(op_t* op, value_t* tag, const Step* step) noexcept nogil:
    cdef Step s = step[0]
    cdef int64_t k
    if op_t is Sum:
        if s.action == RUSH and s.coming[0].step == sizeof(int32_t):
            return rush(<const int32_t*> s.places, <value_t*> s.results, s)
        if s.action == RUSH:
            return rush(s.places, <value_t*> s.results, s)
    if s.action == SCAN:
        scan_values(op, <value_t*> s.results, s)
    elif s.action == CLEAR:
        for k in range(s.count):
            clear(op, tag, s.states, k)
    else:
        for k in range(s.count):
            follow(op, tag, s.earlier, s.states, k)
    return bytes_of(op, tag)


cdef int64_t perform_op(op_t* op, int wide, const Step* step) noexcept nogil:
    if wide == FLOAT64:
        return perform_as(op, <double*> NULL, step)
    if wide == COMPLEX128:
        return perform_as(op, <Complex128*> NULL, step)
    if wide == INT64:
        return perform_as(op, <int64_t*> NULL, step)
    return perform_as(op, <uint64_t*> NULL, step)


cdef int64_t perform(int op, int wide, const Step* step) noexcept nogil:
    """Returns the size of a state or, from a rush, the number of values that it took."""
    if op == SUM:
        return perform_op(<Sum*> NULL, wide, step)
    if op == PRODUCT:
        return perform_op(<Product*> NULL, wide, step)
    if op == LEAST:
        return perform_op(<Least*> NULL, wide, step)
    if op == GREATEST:
        return perform_op(<Greatest*> NULL, wide, step)
    return perform_op(<Latest*> NULL, wide, step)
