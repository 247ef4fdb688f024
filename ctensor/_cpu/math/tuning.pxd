# Work is counted as `threads_for` counts it. One unit is an addition of float64 values.

# These affect bits: they fix the order of a sum, or whether the sum is NumPy's own.
cdef enum:
    REDUCED_FROM = 1 << 16  # elements
    DOT_FROM = 1 << 13      # elements; OpenBLAS starts its own threads above 10,000
    DOT_BLOCK = 4096
    DOT_LANES = 32
    TASK_WORK = 1 << 14     # the least in a task
    MOST_TASKS = 256
    STAGED_BYTES = 16 << 10  # converted or gathered at a time
    SHORT_RUN = 8           # fewer reduced elements than this are not worth a call of a loop
    NARROW_ROW = 16         # nor are fewer results
    ROWS_IN_TURN = 128      # added one after another; more are added in pairs of halves
    ROWS_IN_PART = 32       # the fewest that get a partial result of their own
    CACHED_RUN = 512        # of each of several columns that share their cache lines

# These affect only speed.
cdef enum:
    BYTES_PER_WORK = 24
    COSTLY = 6              # how many times slower than its memory traffic a function like exp is
    ITERATED_FROM = 1 << 16  # work that repays setting up an iterator
    UNLOCKED_FROM = 1 << 11  # work that repays releasing the GIL
    STREAMED_FROM = 32 << 20  # bytes of a result that no cache would keep
    LONG_ROW = 64           # results that are worth a call, to save gathering them
