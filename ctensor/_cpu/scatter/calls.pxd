from libc.stdint cimport int64_t


cdef extern from "ctensor/host/fold.h" namespace "ct" nogil:
    enum:
        MAX_STATE_BYTES
    cdef struct Slot:
        char bytes[MAX_STATE_BYTES]
    int64_t state_size(...)
    int64_t value_size(...)
    void reset(...)
    void update(...)
    void update_weighted(...)
    void blend(...)
    bint sifts(...)
    bint loses(...)
    void merge(...)
    bint holds_nan(...)
    void move_state(...)
    void move_value(...)
