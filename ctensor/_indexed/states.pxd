cimport cython
from libc.stdint cimport int64_t

from ctensor._array.tensor cimport TensorBase
from ctensor._core.abi cimport Scatter, View
from ctensor._core.storage cimport Backend, Storage
from ctensor._indexed.aggregation cimport Aggregation, Output


@cython.final
@cython.no_gc
cdef class States:
    cdef readonly Aggregation aggregation
    cdef readonly States bin_counts  # None, or one count for each bin, which the caller also folds
    cdef public bint is_fresh        # no kernel has filled the tables yet
    cdef public bint overflowed
    cdef Backend backend
    cdef Storage first_table         # None once the states are finalized
    cdef list other_tables           # None if there is one reducer
    cdef object exact                # the ExactTables, if the aggregation spills
    cdef View layout                 # only its shape is set
    cdef int before_ndim, after_ndim  # how many of its axes come before and after the bins'
    cdef int64_t cells
    cdef readonly int64_t outer, bins, row  # its shape as three axes

    cdef int describe(self, Scatter* work) except -1
    cdef int initialize(self) except -1
    cdef Storage storage(self, int number)
    cdef char* table(self, int number) except? NULL
    cdef int require_like(self, States other, int64_t bins) except -1
    cdef int copy_bins(self, const int64_t[::1] bins, States part, bint to_part) except -1
    cpdef States take(self, bins=*)
    cpdef int put(self, bins, States part, bint consume=*) except -1
    cpdef int merge(self, States later, at=*, bint by_position=*) except -1
    cpdef list finalize(self, bint keep=*)
    cdef TensorBase finalize_one(self)
    cdef TensorBase read(self, Output output, bint keep)


cdef States new_states(
    Aggregation aggregation, Backend backend, const View* shape, int before_ndim, int after_ndim
)
cdef Storage start_states(int reducer, TensorBase cells)
cdef TensorBase finish_states(int reducer, int result, Storage states, const View* like)
