from libc.stdint cimport int64_t

from ctensor._cpu.common.load cimport Items
from ctensor._cpu.common.producer cimport Runs
from ctensor._cpu.scatter.leaves cimport Updates


cdef enum Fold:
    NO_FOLD, SUM, LOWEST, HIGHEST

# Dense rows. The cells and any weights are FLOAT32 or FLOAT64, and the values no wider. Extremes
# take no weights, and values of the cells' dtype.
cdef struct RowSums:
    const Updates* block
    Fold fold
    int cell_dtype
    int value_dtype
    Runs runs

# A sum, with FLOAT32 or FLOAT64 weights that differ along a row. Its places must be given.
cdef struct HeadSums:
    const Updates* block
    int cell_dtype
    Items values
    Items weights
    int64_t weight_step
    int64_t weight_span

# Both return as `Apply` does.
cdef int64_t sum_heads(const HeadSums* job) noexcept nogil
cdef int64_t sum_rows(const RowSums* job) noexcept nogil
