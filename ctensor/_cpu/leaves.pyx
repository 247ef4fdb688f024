"""The innermost scatter loops, compiled once for each reducer."""

from libc.stdint cimport int64_t, uint64_t

from ctensor._core.reducers cimport REDUCER_COUNT
from ctensor._cpu cimport loop
from ctensor._cpu.loop cimport (
    CACHE_LINE, LOOKAHEAD, Slot, holds_nan, move_state, move_value, prefetch_at, prefetch_row,
    read_once, state_size, unlikely, update, update_weighted, value_size,
)

# Defines reducer_t and describe_reducers from reducer_list.h.
include "reducer_table.pxi"

# These also get loops for fixed row widths and for AVX2, which cost too much build time for all.
ctypedef fused tuned_t:
    SumF32
    SumF64
    MaxF32
    SummaryF64
    MomentsF64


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


cdef inline int64_t some_points(
    reducer_t* tag, const Updates* b, int64_t start, int64_t stop, bint fetch, bint weighted
) noexcept nogil:
    cdef int64_t k
    cdef uint64_t place
    cdef char* cell
    for k in range(start, stop):
        if fetch:
            prefetch_at(b.cells, b.places[k + LOOKAHEAD], b.place_step)
        place = read_once(b.places + k)
        if unlikely(place >= b.limit):
            return k
        cell = b.cells + <int64_t> place * b.place_step
        if weighted:
            update_weighted(
                tag, cell, b.values + k * b.value_step, b.weights + k * value_size(tag),
                number_of(b, k),
            )
        else:
            update(tag, cell, b.values + k * b.value_step, number_of(b, k))
    return stop


cdef inline int64_t repeated_points(reducer_t* tag, const Updates* b) noexcept nogil:
    """Keeps a state in registers while the place stays the same, instead of reloading it."""
    cdef Slot held
    cdef int64_t k = 0
    cdef uint64_t place
    cdef char* cell
    while k < b.count:
        place = read_once(b.places + k)
        if unlikely(place >= b.limit):
            break
        cell = b.cells + <int64_t> place * b.place_step
        move_state(tag, held.bytes, cell)
        while True:
            update(tag, held.bytes, b.values + k * b.value_step, number_of(b, k))
            k += 1
            if k == b.count or <uint64_t> b.places[k] != place:
                break
        move_state(tag, cell, held.bytes)
    return k


cdef inline bint mostly_repeats(const Updates* b) noexcept nogil:
    cdef int64_t probe, at, repeats = 0
    if b.count < 64:
        return False
    for probe in range(4):
        at = probe * 12
        repeats += (b.places[at] == b.places[at + 4]) & (b.places[at] == b.places[at + 8])
    return repeats >= 3


cdef int64_t points(reducer_t* tag, const Updates* block) noexcept nogil:
    cdef Updates b = block[0]  # a local copy cannot alias the cells
    cdef int64_t ahead = max(0, min(b.count, b.readable - LOOKAHEAD)), done
    if b.weights != NULL:
        done = some_points(tag, &b, 0, ahead, True, True)
        return some_points(tag, &b, done, b.count, False, True)
    if mostly_repeats(&b):
        return repeated_points(tag, &b)
    done = some_points(tag, &b, 0, ahead, True, False)
    return some_points(tag, &b, done, b.count, False, False)


cdef int64_t runs(
    reducer_t* tag, const Updates* block, const int64_t* ends, int64_t place, int64_t start
) noexcept nogil:
    cdef Updates b = block[0]
    cdef Slot held
    cdef int64_t k = 0, stop
    cdef char* cell
    while True:
        stop = min(ends[place] - start, b.count)
        cell = b.cells + place * b.place_step
        move_state(tag, held.bytes, cell)
        while k < stop:
            update(tag, held.bytes, b.values + k * b.value_step, number_of(&b, k))
            k += 1
        move_state(tag, cell, held.bytes)
        if k == b.count:
            return place
        place += 1


cdef inline int64_t some_rows(
    reducer_t* tag, const Updates* b, int64_t width, bint dense, bint weighted
) noexcept nogil:
    cdef int64_t cell_step = state_size(tag) if dense else b.cell_column_step
    cdef int64_t value_step = value_size(tag) if dense else b.value_column_step
    cdef int64_t wanted = min(width * cell_step, 8 * CACHE_LINE) if dense else 1
    cdef int64_t distance = LOOKAHEAD // (2 * (wanted // CACHE_LINE) + 1)
    cdef int64_t k, column, number
    cdef uint64_t place
    cdef Slot weight
    cdef char* cell
    cdef const char* value
    for k in range(b.count):
        if k + distance < b.readable:
            prefetch_row(b.cells, b.places[k + distance], b.place_step, wanted)
        value = b.values + k * b.value_step
        if b.value_offsets != NULL:
            if k + distance < b.count:
                prefetch_row(b.values, b.value_offsets[k + distance], b.value_step, wanted)
            value = b.values + b.value_offsets[k] * b.value_step
        place = read_once(b.places + k)
        if unlikely(place >= b.limit):
            return k
        cell = b.cells + <int64_t> place * b.place_step
        number = number_of(b, k)
        move_value(tag, weight.bytes, b.weights + k * value_size(tag) if weighted else value)
        for column in range(width):
            if not dense and b.skip_nan and holds_nan(tag, value):
                pass
            elif weighted:
                update_weighted(tag, cell, value, weight.bytes, number)
            else:
                update(tag, cell, value, number)
            cell += cell_step
            value += value_step
    return b.count


cdef int64_t rows(reducer_t* tag, const Updates* block) noexcept nogil:
    cdef Updates b = block[0]
    cdef bint weighted = b.weights != NULL
    if b.skip_nan or b.cell_column_step != state_size(tag) or b.value_column_step != value_size(tag):
        return some_rows(tag, &b, b.width, False, weighted)
    if reducer_t is SumF32 or reducer_t is SumF64:
        if b.width == 2:
            return some_rows(tag, &b, 2, True, weighted)
        if b.width == 3:
            return some_rows(tag, &b, 3, True, weighted)
        if b.width == 4:
            return some_rows(tag, &b, 4, True, weighted)
        if weighted:
            return some_rows(tag, &b, b.width, True, True)
    elif weighted:
        return some_rows(tag, &b, b.width, False, True)
    return some_rows(tag, &b, b.width, True, False)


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


cdef void describe(reducer_t* tag, Leaves* leaves) noexcept:
    if reducer_t in tuned_t:
        bind_widest(leaves.points, points[reducer_t])
        bind_widest(leaves.rows, rows[reducer_t])
    else:
        bind(leaves.points, points[reducer_t])
        bind(leaves.rows, rows[reducer_t])
    bind(leaves.runs, runs[reducer_t])
    bind(leaves.reset, reset[reducer_t])
    bind(leaves.merge, merge[reducer_t])


describe_reducers(LEAVES)


cdef const Leaves* leaves_of(int reducer) noexcept nogil:
    return &LEAVES[reducer]
