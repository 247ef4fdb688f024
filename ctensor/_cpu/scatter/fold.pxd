from libc.stdint cimport int64_t

from ctensor._core.abi cimport MAX_REDUCTIONS, Access, Scatter
from ctensor._core.reducers cimport REDUCERS
from ctensor._cpu.common.blocks cimport Block, Slice, Slices
from ctensor._cpu.common.resolve cimport Places
from ctensor._cpu.common.workers cimport Workspace
from ctensor._cpu.scatter.loops cimport Updates

cdef enum:
    FOLD_STAGE_BYTES = 72 << 10  # the engine's share of a Workspace's stage, from its start

# What `prepare_fold` works out once for a scatter.
cdef struct Fold:
    const Access* access
    const Scatter* work
    Places places
    Slices slices
    int64_t updates
    int64_t cell_bytes  # over all the reductions
    int64_t batch       # updates applied at a time, so that their operands fit the buffers
    bint own_cells      # no other call can see the cells, so unnamed ones may be stored back
    bint has_gaps       # a mask or `skip_nan` leaves out single elements
    bint has_runs       # neighbours mostly share a place; only found out where it matters
    bint blends         # every reducer may run its `series` loop, which skips such gaps itself
    bint skips_nan      # the gaps are NaN, and every loop of every reducer skips it
    bint side_by_side   # the columns are series, which would otherwise be slices
    bint converts       # some reducer cannot take the values as they are
    bint narrows        # the reducer's dtype may not hold a value or a weight
    bint prefetches     # the cells do not stay in the nearest caches
    bint streams        # the inputs do not stay in any cache

# A portion of a scatter that is applied in order. Its ranges are half-open.
cdef struct Portion:
    int64_t first, last  # updates
    int64_t first_slice, last_slice
    int64_t first_place, last_place
    bint by_plan         # the updates are counted in the Plan's order
    const char* sorted_weights  # in that order, or NULL
    char* cells[<int> MAX_REDUCTIONS]

cdef void prepare_fold(
    Fold* fold, const Access* access, const Scatter* work, bint own_cells, int64_t widest_tile
) noexcept nogil
cdef void take_whole(Portion* portion, const Fold* fold) noexcept nogil
cdef bint fold_portion(const Fold* fold, const Portion* portion, Workspace space) noexcept nogil

cdef Updates updates_of(
    const Fold* fold, const Block* block, const Slice* piece, Workspace space
) noexcept nogil
cdef int64_t fold_updates(
    const Fold* fold, const Updates* updates, char** cells, Workspace space
) noexcept nogil


cdef inline int64_t state_size(const Scatter* work, int reduction) noexcept nogil:
    return REDUCERS[work.reductions[reduction].reducer].state_size


cdef inline int64_t place_bytes(const Fold* fold) noexcept nogil:
    """The states of one place in one slice."""
    return fold.cell_bytes * (fold.slices.tile if fold.places.is_index else 1)


cdef inline bint keeps_positions(const Scatter* work) noexcept nogil:
    cdef int r
    for r in range(work.reduction_count):
        if REDUCERS[work.reductions[r].reducer].keeps_position:
            return True
    return False
