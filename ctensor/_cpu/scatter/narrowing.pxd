from libc.stdint cimport int64_t


cdef extern from "ctensor/host/narrowing.h" namespace "ct" nogil:
    cdef struct Converted:
        char* narrow
        char* wide
        int64_t width
        int64_t span

    void raise_overflow()
    int take_range_flags()
    bint left_range(int earlier, bint weighted)
    void try_narrowing(const double* numbers, int64_t count, int64_t step)
    bint make_terms(...)
