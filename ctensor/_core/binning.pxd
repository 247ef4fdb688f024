# Cython's view of include/ctensor/binning.h, where these names are documented.

from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

from ctensor._core.abi cimport Index


cdef extern from "ctensor/binning.h" namespace "ct" nogil:
    enum:
        BINNED
    enum:
        EVEN, LINEAR, LOGARITHMIC, INTEGRAL
    const double CELL_ZERO
    const int32_t CELL_ZERO_BITS
    const int32_t MAX_CELLS

    cdef struct Binning:
        int64_t count
        int64_t outside
        double origin
        double scale
        double offset
        int32_t cells
        uint32_t doubt
        int32_t sure
        int spacing
        int descends

    double* starts_of(const Binning* rule)
    int64_t* integer_edges_of(const Binning* rule)
    int32_t* tops_of(const Binning* rule)
    int64_t binning_bytes(int64_t count, int64_t cells)

    double magnitude_of(double x)
    uint64_t fixed_point(const Binning* rule, double x)
    uint64_t even_point(const Binning* rule, double x)
    int32_t even_cell(uint64_t fixed)
    int32_t table_cell(const Binning* rule, uint64_t fixed)
    int32_t cell_of(const Binning* rule, double x)
    int32_t bin_from_guess(const Binning* rule, int32_t guess, double x)
    int32_t bin_from_cell(const double* starts, const int32_t* tops, int32_t cell, double x)
    int32_t bin_of_integer(const Binning* rule, int64_t bits, int dtype)
    int32_t mirrored(int64_t count, int32_t bin)

    void set_binning(Index* index, const Binning* rule)
    const Binning* binning_of(const Index* index)
