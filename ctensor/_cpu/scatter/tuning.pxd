# The thresholds by which the CPU kernels choose and size their methods.

# These decide how sums are split, so changing one changes the bits of `reproducible` results.
# None may follow the machine.
cdef enum:
    MAX_LANES = 64
    LANE_WORK = 1 << 15           # elements that make a lane worth starting
    UPDATES_PER_CELL = 4          # in each lane, so that clearing and merging it stay cheap
    WIDE_SLICES = 1024            # slices this large divide well without lanes
    LARGEST_LANE_BYTES = 12 << 20
    FEW_LANES = 8
    SMALL_LANE_BYTES = 3 << 20    # a larger table gets two lanes, and a smaller one up to that many
    MANY_LANES_BYTES = 8 << 20    # the scratch for more

    # A cell that gets a large share of the updates is summed a stretch at a time.
    STRETCH = 1 << 15
    CROWD_SAMPLE = 1024
    CROWD_HITS = 8                # in that sample
    CROWD_ELEMENTS = 1 << 21
    CROWD_UPDATES = 1 << 18
    CROWD_ROW_BYTES = 512
    CROWD_LANES = 16              # from here on the lanes share out a crowded cell well enough

    # A Plan's own order serves unless a bin holds more than one in this many of the updates.
    HOT_BIN = 8
    WIDE_ROW_RUN = 2              # the mean run from which wide rows are fetched in that order
    WEIGHTED_ROW_BYTES = 32       # fetching weights at random only pays beside such a row

# These affect only speed.
cdef enum:
    NEAR_BYTES = 1 << 20          # a table that stays in one core's own cache
    UNCACHED_BYTES = 16 << 20     # and one that stays in none
    EXACT_LANES_BYTES = 64 << 20  # lanes that round nothing may follow the threads
    CHEAP_STATE_BYTES = 8         # a larger state only if that gives it many lanes

    # How many times as much an update costs when it is sorted first, in a near table and another.
    NEAR_SORTING_COST = 5
    FAR_SORTING_COST = 3
    FEWEST_DIVIDED_ELEMENTS = 1 << 18
    FEWEST_DIVIDED_UPDATES = 1 << 14
    SMALLEST_DIVIDED_BYTES = 1 << 17  # threads would share the cache lines of a smaller table

    # Each owner reads the whole index, which pays only if an update is slow.
    SLOW_ROW_BYTES = 64
    SLOW_TABLE_BYTES = 12 << 20
    FEW_OWNERS = 3                # so few skip the others' updates rather than filter them out
    NARROWEST_TILE_BYTES = 1024
    NEIGHBOURHOOD = 4096          # updates whose range of places is recorded together

    BUCKET_BYTES = 1 << 19
    CHUNK_BYTES = 1 << 19
    SMALLEST_CHUNK = 1 << 12
    ROUND_BYTES = 64 << 20
    PLANNED_ROUND_BYTES = 128 << 20
    FEWEST_PER_LINE = 3           # updates in a round for each cache line, for a sweep to pay
    ENOUGH_PER_LINE = 8
    FEWEST_PLANNED_BINS = 1 << 21
    MOVED_ROW_BYTES = 128         # wider rows are fetched from where they are

    LONG_RUN = 8                  # from this mean length on, a Plan's runs beat reading its labels
    LONG_ROW_RUN = 3
    # Between these sizes, weights are put in order first, while no rows push them out of the cache.
    FEWEST_SORTED_BYTES = 1 << 20
    MOST_SORTED_BYTES = 16 << 20
