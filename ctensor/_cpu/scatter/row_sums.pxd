from libc.stdint cimport int64_t

from ctensor._cpu.scatter.leaves cimport Updates


# Dense rows for a sum. The cells and any weights are FLOAT32 or FLOAT64, and the values no wider.
cdef struct RowSums:
    const Updates* block
    int cell_dtype
    int value_dtype
    const int64_t* run_ends  # as for Leaves.runs; NULL to use the block's places
    int64_t run_place
    int64_t run_start

# Returns as `Apply` does.
cdef int64_t sum_rows(const RowSums* job) noexcept nogil
