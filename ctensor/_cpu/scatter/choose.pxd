from libc.stdint cimport int64_t

# How the threads divide the updates of one lane, or of a scatter without lanes. Each way keeps
# every cell's updates in order, so the choice may follow the thread count.
cdef enum Division:
    UNDIVIDED, BY_AXIS, BY_SLICES, BY_OWNERS, BY_NEIGHBOURS, BY_BUCKETS

cdef struct Sizes:
    int64_t updates
    int64_t width        # elements in each update
    int64_t cells
    int64_t cell_bytes   # over all the reductions
    int order            # what splitting the updates does to the bits; SEQUENTIAL if it may not
    bint any_bits        # "fastest"
    int64_t free_parts   # into which an update axis that moves the table can be cut; 0 without one
    int64_t slices
    int64_t row_bytes    # of one update's cells in one slice
    int64_t places
    int64_t table_bytes  # of one slice
    bint bare            # an update is one value: no weight, source, mask or `serial`
    bint laid_out        # a Plan has sorted the updates into buckets

# What a sample of the index shows.
cdef struct Pattern:
    bint crowded    # a few cells get many of the updates
    bint scattered  # nearly every update reaches another page than those before it
    double reach    # the share of all updates that fall among the places of consecutive ones

cdef struct Method:
    int64_t lanes
    Division division
    int threads  # for each lane, unless `takes_turns`

cdef int64_t lane_count(const Sizes* sizes, int threads) noexcept nogil
cdef bint may_crowd(const Sizes* sizes) noexcept nogil
cdef Method choose_method(const Sizes* sizes, Pattern pattern, int threads) noexcept nogil
cdef str name_of(Method method, bint crowded)


cdef inline bint takes_turns(Method method) noexcept nogil:
    """Whether the lanes run one after another, each on all the threads."""
    return method.division == BY_NEIGHBOURS or method.division == BY_BUCKETS
