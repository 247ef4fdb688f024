cimport cython
from libc.stdint cimport int64_t

from ctensor._core.abi cimport MAX_REDUCTIONS, Finalize, Reduction


# In place of a table's number.
cdef enum:
    NO_TABLE = -1
    BIN_COUNTS = -2

# An Aggregation's form: what the updates are like, which decides the fastest reducers. Parts that
# are merged in any order need the plain choice. The last two suit only one call, on the CPU.
cdef enum:
    SINGLE_VALUES, WHOLE_ROWS, ROWS_WITH_GAPS, ANY_ORDER, CENTRED, EXTREMES


@cython.final
cdef class Output:
    cdef object statistic
    cdef Finalize work   # without its addresses and sizes
    cdef int table       # where its states are, or BIN_COUNTS
    cdef int counter     # where its counts are, or BIN_COUNTS, or NO_TABLE
    cdef int dtype
    cdef bint in_place   # it may overwrite its states, since no later output reads them
    cdef bint checks_fit
    cdef tuple casts     # the dtypes that it goes through after the kernel


@cython.final
cdef class Aggregation:
    cdef readonly tuple ops, dtypes  # one entry for each result
    cdef readonly tuple reducers     # one for each table
    cdef readonly int64_t cell_bytes
    cdef readonly bint skip_nan, reports_overflow, spills
    cdef bint only_extremes          # of floats, with no count to keep
    cdef bint has_summary
    cdef tuple arguments
    cdef int cache_number            # tells it from the others under its key in the cache
    cdef list outputs, variants
    cdef Aggregation bin_counting    # counts each bin's rows, if that is needed
    cdef int table_count
    cdef Reduction reductions[MAX_REDUCTIONS]  # without their cells
    cdef int table_dtypes[MAX_REDUCTIONS]

    cdef Aggregation variant(self, int form)
    cpdef Aggregation for_rows(self, int64_t before, int64_t after, bint masked_by_element)


cpdef Aggregation aggregation_for(
    op, int values, int weights, int product, dtype, fill_value, skipna, ddof, min_count,
    out_dtypes, int summation,
)
