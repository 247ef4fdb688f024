"""The innermost scatter loops, compiled once for each reducer."""

from libc.stdint cimport int32_t, int64_t, uint16_t, uint64_t
from libc.string cimport memcmp, memset

from ctensor._core.reducers cimport REDUCER_COUNT
from ctensor._cpu.scatter cimport calls as loop
from ctensor._cpu.common.from_index cimport LONG_BLOCK
from ctensor._cpu.common.producer cimport Runs
from ctensor._cpu.common.loop cimport (
    BLOCK, CACHE_LINE, GROUP, LOOKAHEAD, STREAM_AHEAD, choose, prefetch, prefetch_at, prefetch_far,
    prefetch_once, prefetch_row, read_once, unlikely,
)
from ctensor._cpu.scatter.calls cimport (
    Slot, blend, holds_nan, loses, move_state, move_value, sifts, state_size, update,
    update_weighted, value_size,
)


cdef extern from *:
    """
    // The loops below take flags that are constants where they are called, and must fold them.
    #if defined(__GNUC__)
    #undef CYTHON_INLINE
    #define CYTHON_INLINE inline __attribute__((always_inline))
    // Keeps GCC from joining eight predictable branches into one long chain of maxima.
    #define CT_KEEP_APART() __asm__ volatile("")
    #else
    #define CT_KEEP_APART()
    #endif
    """
    void keep_apart "CT_KEEP_APART"() nogil


cdef extern from "ctensor/host/bits.h" namespace "ct" nogil:
    uint64_t pack_bits(const char* bytes, int count)
    int lowest_bit(uint64_t word)

# Defines reducer_t and describe_reducers from reducer_list.h.
include "reducer_table.pxi"

# These also get loops for fixed steps and for AVX2, which cost too much build time for all.
ctypedef fused tuned_t:
    SumF32
    SumF64
    SumU64
    MinF64
    MaxF64
    MinF32
    MaxF32
    ArgMinF64
    ArgMaxF64
    MeanF64
    SummaryF64
    MomentsF64

# These can leave an element out without a branch.
ctypedef fused blended_t:
    SumF64
    MeanF64
    CountF64


cdef extern from *:
    """
    // A leaf takes a null tag first, which picks its reducer. CT_BIND(leaf) is the leaf without it.
    template <auto leaf, class Tag, class... Arguments>
    static auto without_tag(Arguments... arguments) { return leaf((Tag*) nullptr, arguments...); }

    template <auto leaf, class Result, class Tag, class... Arguments>
    static constexpr auto bind(Result (*)(Tag*, Arguments...)) -> Result (*)(Arguments...) {
        return without_tag<leaf, Tag, Arguments...>;
    }
    #define CT_BIND(field, leaf) field = bind<leaf>(leaf)
    #define CT_BIND_WIDEST(field, leaf) field = CT_WIDEST(bind<leaf>(leaf))
    """
    void bind "CT_BIND"(...)
    void bind_widest "CT_BIND_WIDEST"(...)


cdef Leaves LEAVES[<int> REDUCER_COUNT]


cdef inline int64_t number_of(const Updates* block, int64_t k) noexcept nogil:
    return block.first + k if block.picks == NULL else block.picks[k]


cdef inline void read_group(const Updates* b, int64_t k, uint64_t* group) noexcept nogil:
    cdef int j
    if b.place_size == 8:
        for j in range(GROUP):
            group[j] = read_once(<const int64_t*> b.places + k + j)
    elif b.place_size == 4:
        for j in range(GROUP):
            group[j] = <int64_t> read_once(<const int32_t*> b.places + k + j)
    else:
        for j in range(GROUP):
            group[j] = (<const uint16_t*> b.places)[k + j]


cdef inline void apply_point(
    reducer_t* tag, const Updates* b, char* cell, const char* value, int64_t k, bint weighted
) noexcept nogil:
    if weighted:
        update_weighted(tag, cell, value, b.weights + k * value_size(tag), number_of(b, k))
    else:
        update(tag, cell, value, number_of(b, k))


cdef inline int64_t grouped_points(
    reducer_t* tag, const Updates* b, int64_t place_step, int64_t value_step, bint weighted,
    bint owning,
) noexcept nogil:
    """Applies whole groups of valid places. An update that is not owned goes to a spare cell.

    Sifting only flags the updates that might win, and applies those afterwards.
    """
    cdef Slot spare[GROUP]
    cdef uint64_t group[GROUP]
    cdef char contenders[<int> LONG_BLOCK]
    cdef int64_t k = 0
    cdef bint sifting = sifts(tag) and not (weighted or owning)
    cdef const char* values
    cdef char* cell
    cdef int j
    for j in range(GROUP if owning else 0):
        memset(spare[j].bytes, 0xFF, state_size(tag))  # NaN, which no update can make overflow
    while k + GROUP <= b.count:
        values = b.values + k * value_step
        if b.streaming:
            prefetch_once(b.places, k * b.place_size + b.places_ahead)
            prefetch_once(values, b.values_ahead)
            if weighted:
                prefetch_once(b.weights, k * value_size(tag) + b.values_ahead)
        if k + LOOKAHEAD * (1 + owning) + GROUP <= b.readable:
            read_group(b, k + LOOKAHEAD * (1 + owning), group)
            for j in range(GROUP):
                if owning:
                    cell = choose(owns(b, group[j]), b.cells, group[j], place_step, spare[0].bytes)
                    prefetch_far(cell, 0, 0)
                else:
                    prefetch_far(b.cells, group[j], place_step)
        read_group(b, k, group)
        for j in range(GROUP):
            if unlikely(group[j] >= b.limit):
                return apply_contenders(tag, b, contenders, k) if sifting else k
            keep_apart()
        for j in range(GROUP):
            if owning:
                cell = choose(owns(b, group[j]), b.cells, group[j], place_step, spare[j].bytes)
            else:
                cell = b.cells + <int64_t> group[j] * place_step
            if sifting:
                contenders[k + j] = not loses(tag, cell, values + j * value_step)
            else:
                apply_point(tag, b, cell, values + j * value_step, k + j, weighted)
        k += GROUP
    return apply_contenders(tag, b, contenders, k) if sifting else k


cdef inline int64_t apply_contenders(
    reducer_t* tag, const Updates* b, const char* flags, int64_t count
) noexcept nogil:
    cdef int64_t first = 0, k
    cdef uint64_t place, bits
    while first < count:
        bits = pack_bits(flags + first, min(count - first, 64))
        while bits:
            k = first + lowest_bit(bits)
            bits &= bits - 1
            place = place_at(b, k)
            if place < b.limit:  # it was, unless another thread has changed the index
                apply_point(
                    tag, b, b.cells + <int64_t> place * b.place_step, b.values + k * b.value_step,
                    k, False,
                )
        first += 64
    return count


cdef inline bint owns(const Updates* b, uint64_t place) noexcept nogil:
    return place - b.first_owned < b.owned


cdef inline int64_t repeated_points(reducer_t* tag, const Updates* b, int64_t k) noexcept nogil:
    """Keeps a state in registers while the place stays the same, instead of reloading it."""
    cdef Slot held
    cdef uint64_t place
    cdef char* cell
    while k < b.count:
        place = place_at(b, k)
        if unlikely(place >= b.limit):
            break
        if not owns(b, place):
            k += 1
            continue
        cell = b.cells + <int64_t> place * b.place_step
        move_state(tag, held.bytes, cell)
        while True:
            apply_point(tag, b, held.bytes, b.values + k * b.value_step, k, b.weights != NULL)
            k += 1
            if k == b.count or place_at(b, k) != place:
                break
        move_state(tag, cell, held.bytes)
    return k


cdef inline bint mostly_repeats(const Updates* b) noexcept nogil:
    cdef int64_t probe, repeats = 0
    cdef uint64_t place
    if b.count < 64:
        return False
    for probe in range(4):
        place = place_at(b, probe * 12)
        repeats += (place == place_at(b, probe * 12 + 4)) & (place == place_at(b, probe * 12 + 8))
    return repeats >= 3


cdef int64_t points(reducer_t* tag, const Updates* block) noexcept nogil:
    cdef Updates b = block[0]  # a local copy cannot alias the cells
    cdef bint owning = b.owned != b.limit
    cdef int64_t done, k
    cdef uint64_t place
    if b.readable == b.count:  # no earlier block could look ahead into this one
        for k in range(min(b.count, LOOKAHEAD * (1 + owning))):
            place = place_at(&b, k)
            prefetch(choose(owns(&b, place), b.cells, place, b.place_step, <char*> b.places))
    if mostly_repeats(&b):
        done = 0
    elif reducer_t in tuned_t and b.weights != NULL and not owning:
        done = grouped_points(tag, &b, b.place_step, b.value_step, True, False)
    elif b.weights != NULL:
        done = 0
    elif reducer_t in tuned_t and owning and b.place_step == state_size(tag):
        done = grouped_points(tag, &b, state_size(tag), b.value_step, False, True)
    elif owning:
        done = grouped_points(tag, &b, b.place_step, b.value_step, False, True)
    elif reducer_t in tuned_t and (
        b.place_step == state_size(tag) and b.value_step == value_size(tag) and b.picks == NULL
    ):
        if b.place_size == 8:  # the same call, compiled for the usual index
            done = grouped_points(tag, &b, state_size(tag), value_size(tag), False, False)
        else:
            done = grouped_points(tag, &b, state_size(tag), value_size(tag), False, False)
    else:
        done = grouped_points(tag, &b, b.place_step, b.value_step, False, False)
    return repeated_points(tag, &b, done)


cdef void runs(reducer_t* tag, const Updates* block, Runs run) noexcept nogil:
    cdef Updates b = block[0]
    cdef Slot held
    cdef int64_t place = run.place, k = 0, stop, j
    cdef char* cell
    while True:
        while run.ends[place] - run.start <= k:  # another thread may own an empty bin's cell
            place += 1
        stop = min(run.ends[place] - run.start, b.count)
        cell = b.cells + place * b.place_step
        move_state(tag, held.bytes, cell)
        while k + GROUP <= stop:
            prefetch_at(b.values + k * b.value_step, 1, STREAM_AHEAD)
            for j in range(GROUP):
                update(tag, held.bytes, b.values + (k + j) * b.value_step, number_of(&b, k + j))
            k += GROUP
        while k < stop:
            update(tag, held.bytes, b.values + k * b.value_step, number_of(&b, k))
            k += 1
        move_state(tag, cell, held.bytes)
        if k == b.count:
            return
        place += 1


cdef inline int64_t short_rows(reducer_t* tag, const Updates* b, int64_t width) noexcept nogil:
    """Dense rows of a constant width, a group at a time like points; then the general loop."""
    cdef uint64_t group[GROUP]
    cdef int64_t k = 0, j, column
    cdef const char* values
    while b.weights == NULL and b.value_offsets == NULL and k + GROUP <= b.count:
        values = b.values + k * b.value_step
        if b.streaming:
            prefetch_once(b.places, k * b.place_size + b.places_ahead)
            for j in range(GROUP * width * value_size(tag) // CACHE_LINE + 1):
                prefetch_once(values, b.values_ahead + j * CACHE_LINE)
        if k + LOOKAHEAD + GROUP <= b.readable:
            read_group(b, k + LOOKAHEAD, group)
            for j in range(GROUP):
                prefetch_row(b.cells, group[j], b.place_step, width * state_size(tag))
        read_group(b, k, group)
        for j in range(GROUP):
            if unlikely(group[j] >= b.limit):
                return k
            keep_apart()
        for j in range(GROUP):
            for column in range(width):
                update(
                    tag, b.cells + <int64_t> group[j] * b.place_step + column * state_size(tag),
                    values + j * b.value_step + column * value_size(tag), number_of(b, k + j),
                )
        k += GROUP
    return some_rows(tag, b, k, width, True, b.weights != NULL)


cdef inline int64_t some_rows(
    reducer_t* tag, const Updates* b, int64_t start, int64_t width, bint dense, bint weighted
) noexcept nogil:
    cdef int64_t cell_step = state_size(tag) if dense else b.cell_column_step
    cdef int64_t value_step = value_size(tag) if dense else b.value_column_step
    cdef int64_t wanted = min(width * cell_step, 8 * CACHE_LINE) if dense else 1
    cdef int64_t distance = LOOKAHEAD // (wanted // CACHE_LINE + 2)
    cdef int64_t k, _column, number
    cdef uint64_t place, requested = b.limit
    cdef Slot weight
    cdef char* cell
    cdef const char* value
    for k in range(start, min(distance, b.count)):
        if b.readable == b.count:
            prefetch_row(b.cells, place_at(b, k), b.place_step, wanted)
        if b.value_offsets != NULL:
            prefetch_row(b.values, b.value_offsets[k], b.value_step, wanted)
    for k in range(start, b.count):
        if k + distance < b.readable:
            place = place_at(b, k + distance)
            if place != requested:
                prefetch_row(b.cells, place, b.place_step, wanted)
            requested = place
        value = b.values + k * b.value_step
        if b.value_offsets != NULL:
            if k + distance < b.count:
                prefetch_row(b.values, b.value_offsets[k + distance], b.value_step, wanted)
            value = b.values + b.value_offsets[k] * b.value_step
        elif b.streaming and wanted <= CACHE_LINE:
            prefetch_once(value, b.values_ahead)
        place = place_at(b, k)
        if unlikely(place >= b.limit):
            return k
        cell = b.cells + <int64_t> place * b.place_step
        number = number_of(b, k)
        move_value(tag, weight.bytes, b.weights + k * value_size(tag) if weighted else value)
        for _column in range(width):
            if weighted:
                update_weighted(tag, cell, value, weight.bytes, number)
            else:
                update(tag, cell, value, number)
            cell += cell_step
            value += value_step
    return b.count


cdef int64_t rows(reducer_t* tag, const Updates* block) noexcept nogil:
    cdef Updates b = block[0]
    cdef bint weighted = b.weights != NULL
    cdef bint dense = (
        b.cell_column_step == state_size(tag) and b.value_column_step == value_size(tag)
    )
    if not dense:
        return some_rows(tag, &b, 0, b.width, False, weighted)
    if reducer_t is SumF32 or reducer_t is SumF64:
        if b.width == 2:
            return short_rows(tag, &b, 2)
        if b.width == 3:
            return short_rows(tag, &b, 3)
        if b.width == 4:
            return short_rows(tag, &b, 4)
        if weighted:
            return some_rows(tag, &b, 0, b.width, True, True)
    elif weighted:
        return some_rows(tag, &b, 0, b.width, False, True)
    return some_rows(tag, &b, 0, b.width, True, False)


cdef inline bint passes(Sieve sieve, const double* values, int64_t k) noexcept nogil:
    return sieve.wanted[k] & ((values[k] == values[k]) | (not sieve.skip_nan))


cdef inline int64_t blend_repeats(reducer_t* tag, const Updates* b, Sieve sieve) noexcept nogil:
    """As `repeated_points`."""
    cdef const double* values = <const double*> b.values
    cdef Slot held
    cdef int64_t k = 0
    cdef uint64_t place
    cdef char* cell
    if reducer_t in blended_t:
        while k < b.count:
            place = place_at(b, k)
            if unlikely(place >= b.limit):
                break
            cell = b.cells + <int64_t> place * b.place_step
            move_state(tag, held.bytes, cell)
            while True:
                blend(tag, held.bytes, values[k], passes(sieve, values, k))
                k += 1
                if k == b.count or place_at(b, k) != place:
                    break
            move_state(tag, cell, held.bytes)
    return k


cdef inline int64_t blend_points(reducer_t* tag, const Updates* b, Sieve sieve) noexcept nogil:
    """Applies whole groups of valid places."""
    cdef const double* values = <const double*> b.values
    cdef uint64_t group[GROUP]
    cdef int64_t k = 0, j
    if reducer_t in blended_t:
        while k + GROUP <= b.count:
            if k + LOOKAHEAD + GROUP <= b.readable:
                read_group(b, k + LOOKAHEAD, group)
                for j in range(GROUP):
                    prefetch_far(b.cells, group[j], b.place_step)
            read_group(b, k, group)
            for j in range(GROUP):
                if unlikely(group[j] >= b.limit):
                    return k
            for j in range(GROUP):
                blend(
                    tag, b.cells + <int64_t> group[j] * b.place_step, values[k + j],
                    passes(sieve, values, k + j),
                )
            k += GROUP
    return k


cdef int64_t elements(reducer_t* tag, const Updates* block, Sieve sieve) noexcept nogil:
    cdef Updates b = block[0]
    cdef const double* reals = <const double*> b.values
    cdef bint blending = sieve.own_cells and b.weights == NULL and b.owned == b.limit
    cdef int64_t done = 0, k, at, number
    cdef uint64_t place
    cdef const char* value
    cdef char* cell
    if reducer_t in blended_t and blending and b.width == 1:
        if mostly_repeats(&b):
            return blend_repeats(tag, &b, sieve)
        done = blend_points(tag, &b, sieve)
    for k in range(done, b.count):
        if k + 2 * GROUP < b.readable:
            prefetch_at(b.cells, place_at(&b, k + 2 * GROUP), b.place_step)
        place = place_at(&b, k)
        if unlikely(place >= b.limit):
            return k
        if not owns(&b, place):
            continue
        cell = b.cells + <int64_t> place * b.place_step
        if reducer_t in blended_t and blending and b.cell_column_step == state_size(tag):
            for at in range(b.width):
                blend(
                    tag, cell + at * state_size(tag), reals[k * b.width + at],
                    passes(sieve, reals, k * b.width + at),
                )
            continue
        number = number_of(&b, k)
        for at in range(k * b.width, (k + 1) * b.width):
            value = b.values + at * value_size(tag)
            if sieve.wanted[at] and not (sieve.skip_nan and holds_nan(tag, value)):
                if b.weights != NULL:
                    update_weighted(tag, cell, value, b.weights + at * value_size(tag), number)
                else:
                    update(tag, cell, value, number)
            cell += b.cell_column_step
    return b.count


cdef void reset(reducer_t* tag, char* cells, int64_t count) noexcept nogil:
    cdef int64_t k
    for k in range(count):
        loop.reset(tag, cells + k * state_size(tag))


cdef void merge(
    reducer_t* tag, char* cells, int64_t step, char* later, int64_t count
) noexcept nogil:
    cdef int64_t k
    if step == state_size(tag):
        for k in range(count):
            loop.merge(tag, cells + k * state_size(tag), later + k * state_size(tag))
    else:
        for k in range(count):
            loop.merge(tag, cells + k * step, later + k * state_size(tag))


cdef inline bint is_named(reducer_t* tag, const char* state, Slot* identity) noexcept nogil:
    return memcmp(state, identity.bytes, state_size(tag)) != 0


cdef void merge_named(
    reducer_t* tag, char* cells, int64_t step, char* later, int64_t count
) noexcept nogil:
    cdef Slot identity
    cdef Slot spare[GROUP]
    cdef int64_t size = state_size(tag), first = 0, run, k
    cdef char* cell
    loop.reset(tag, identity.bytes)
    for k in range(GROUP):
        loop.reset(tag, spare[k].bytes)
    while first < count:
        run = 0
        while first + run < count and is_named(tag, later + (first + run) * size, &identity):
            run += 1
        merge(tag, cells + first * step, step, later + first * size, run)
        first += run
        # Unnamed cells come in numbers, so what follows one is merged without a branch.
        for k in range(first, min(first + BLOCK // 4, count)):
            cell = spare[k & GROUP - 1].bytes
            cell = choose(is_named(tag, later + k * size, &identity), cells, k, step, cell)
            loop.merge(tag, cell, later + k * size)
        first += BLOCK // 4


cdef void describe(reducer_t* tag, Leaves* leaves) noexcept:
    if reducer_t in tuned_t:
        bind_widest(leaves.rows, rows[reducer_t])
    else:
        bind(leaves.rows, rows[reducer_t])
    if reducer_t is SummaryF64:
        bind_widest(leaves.points, points[reducer_t])
    else:
        bind(leaves.points, points[reducer_t])
    if reducer_t in blended_t:
        bind_widest(leaves.elements, elements[reducer_t])
    else:
        bind(leaves.elements, elements[reducer_t])
    bind(leaves.runs, runs[reducer_t])
    bind(leaves.reset, reset[reducer_t])
    bind(leaves.merge, merge[reducer_t])
    bind(leaves.merge_named, merge_named[reducer_t])


describe_reducers(LEAVES)


cdef const Leaves* leaves_of(int reducer) noexcept nogil:
    return &LEAVES[reducer]
