from libc.stdint cimport int64_t

from ctensor._cpu.blocks.producer cimport Runs
from ctensor._cpu.scatter.leaves cimport Updates


# Dense rows for a sum. The cells and any weights are FLOAT32 or FLOAT64, and the values no wider.
cdef struct RowSums:
    const Updates* block
    int cell_dtype
    int value_dtype
    Runs runs

# Returns as `Apply` does.
cdef int64_t sum_rows(const RowSums* job) noexcept nogil
