from libc.stdint cimport int64_t
from libcpp.algorithm cimport upper_bound

from ctensor._core.abi cimport Access, product
from ctensor._cpu.common.load cimport Items, Span
from ctensor._cpu.common.resolve cimport Places
from ctensor._cpu.common.workers cimport Workspace

cdef enum:
    LONG_BLOCK = 4096  # updates in a block whose index is read in place

# The slice axes of an access, cut into independent pieces. One axis at most supplies the columns,
# which the innermost loops run along; the others, and each tile of columns, make separate slices.
cdef struct Slices:
    int64_t count
    int batch_ndim
    int64_t columns, tile
    int64_t table_step, stream_step, mask_step  # elements between columns
    int64_t weight_step, weight_span            # between weights, and the columns that each serves

cdef struct Slice:
    int64_t width
    int64_t table_offset, stream_offset, weight_offset, mask_offset

# Some updates, with their operands in the first slice. Its arrays lie in the thread's Workspace.
cdef struct Block:
    Span span
    const char* places  # may be the caller's own index, so a kernel checks each one that it uses
    int place_size      # int32 or int64
    int64_t readable    # how many places may be looked at, for prefetching
    Items stream
    Items weights       # `data` is NULL without any

# Reads a range of updates a block at a time, once for each slice.
cdef struct BlockReader:
    const Access* access
    const Places* places
    int64_t first, next, last
    int64_t first_place, last_place  # updates to other places are left out
    const char* raw    # the caller's index, if kernels may read it in place
    int64_t held       # where the latest resolved block starts, since it may serve the next slice
    bint stalled       # the kernel stopped at a place that it could not use as it was
    bint failed        # some index was invalid; its update is left out
    Block block
    # If the range counts updates in the Plan's order, the caller sets these.
    bint by_plan
    bint numbered                 # the kernel needs each update's own number
    bint as_runs                  # it finds the places from the Plan's offsets itself
    const char* sorted_weights    # the weights in that order, or NULL

cdef bint has_short_rows(const Access* access, int64_t cell_bytes) noexcept nogil
cdef Slices slices_of(const Access* access, int64_t widest_tile) noexcept nogil
cdef void take_columns(const Access* access, Slices* slices, int64_t tile) noexcept nogil
cdef void join_heads(const Access* access, Slices* slices, int64_t widest_tile) noexcept nogil
cdef Slice slice_at(const Access* access, const Slices* slices, int64_t number) noexcept nogil
cdef int64_t narrow_access(Access* access, int axis, int64_t start, int64_t stop) noexcept nogil

cdef void start_reading(
    BlockReader* reader, const Access* access, const Places* places, int64_t first, int64_t last
) noexcept nogil
cdef const Block* next_block(BlockReader* reader, Workspace space) noexcept nogil
cdef void describe_block(
    Block* block, const Access* access, Span span, Workspace space
) noexcept nogil
cdef void read_integers(
    const char* data, int dtype, int64_t first, int64_t count, int64_t[::1] out
) noexcept nogil


cdef inline void report_handled(BlockReader* reader, int64_t count) noexcept nogil:
    """What the kernel left of the block comes again in the next one."""
    reader.stalled = count < reader.block.span.count
    reader.next -= reader.block.span.count - count


cdef inline int64_t bin_at(const Access* access, int64_t position) noexcept nogil:
    """The bin of the update at this position in the Plan's order."""
    cdef const int64_t* ends = access.grouping.offsets + 1
    return upper_bound(ends, ends + access.indices[0].size, position) - ends


cdef inline int64_t elements_per_update(const Access* access) noexcept nogil:
    return product(access.shape + access.update_ndim, access.ndim - access.update_ndim)
