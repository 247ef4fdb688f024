from libc.stdint cimport int64_t


cdef extern from "ctensor/reducer_list.h" namespace "ct" nogil:
    enum:
        EXACT, ROUNDED, SEQUENTIAL
    enum:
        REDUCER_COUNT, SumF32Id, SumF64Id

    cdef struct StateField:
        const char* name
        int dtype
        int64_t offset

    cdef struct ReducerInfo:
        const char* op
        int cell_dtype
        int value_dtype
        int64_t state_size
        int order
        bint keeps_position
        const StateField* fields
        int field_count

    const ReducerInfo* REDUCERS
