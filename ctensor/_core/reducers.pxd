# Cython's view of include/ctensor/reducer_list.h and reducers.h, where these names are documented.

from libc.stdint cimport int8_t, int64_t


cdef extern from "ctensor/reducer_list.h" namespace "ct" nogil:
    enum:
        EXACT, ROUNDED, SEQUENTIAL
    enum:
        OTHER, ASSIGNS, ADDS, MULTIPLIES, KEEPS_LOWEST, KEEPS_HIGHEST, COUNTS
    enum:
        REDUCER_COUNT
    enum:
        RESULT_COUNT, ValueResult, SumResult, OddResult, OccupiedResult

    cdef struct ReducerInfo:
        const char* op
        int cell_dtype
        int value_dtype
        int64_t state_size
        int order
        int action
        bint in_cell
        bint keeps_position
        bint reports_overflow
        bint spills
        int8_t result_dtypes[RESULT_COUNT]

    const ReducerInfo* REDUCERS
    const char* const* RESULT_NAMES


cpdef int find_reducer(str op, int cell_dtype, int value_dtype, int summation) except -2
