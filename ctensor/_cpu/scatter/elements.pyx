"""Takes the gaps out of a batch: lists the elements that its mask and `skip_nan` keep."""

from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memchr, memset

from ctensor._core.abi cimport COMPLEX64, FLOAT16, FLOAT32, FLOAT64, UINT8
from ctensor._cpu.common.loop cimport BLOCK, Complex64, Complex128, Half
from ctensor._cpu.common.workers cimport Workspace
from ctensor._cpu.scatter.loops cimport LOOP_BUFFER_BYTES, Rows, Updates
from ctensor._cpu.scatter.operands cimport convert_rows

ctypedef void (*Scan)(const Updates*, Workspace) noexcept nogil


cdef extern from "ctensor/host/loop.h" nogil:
    Scan widest "CT_WIDEST"(Scan function)
    Lister widest_lister "CT_WIDEST"(Lister function)
    bint is_nan "ct::is_nan"(...)


cdef extern from "ctensor/host/sift.h" namespace "ct" nogil:
    int64_t sift(...)


ctypedef fused item_t:
    Half
    float
    double
    Complex64
    Complex128

# The fold engine's use of a Workspace's stage.
cdef struct Stage:
    char buffer[<int> LOOP_BUFFER_BYTES]  # the loops', and before them `weigh_carefully`'s
    # The wanted elements of a batch, and what each has as an update of its own.
    int64_t listed[<int> BLOCK]
    int64_t places[<int> BLOCK]
    int64_t picks[<int> BLOCK]
    int64_t value_offsets[<int> BLOCK]
    int64_t weight_offsets[<int> BLOCK]


cdef int64_t list_flagged(
    const Updates* batch, bint numbered, Updates* points, Workspace space
) noexcept nogil:
    """Turn `points`, a copy of the batch, into one update for each flagged element.

    Returns how many of the batch's updates come before the first invalid place.
    """
    cdef Stage* stage = <Stage*> &space.stage[0]
    cdef int64_t* places = &stage.places[0] if batch.width == 1 else &space.positions[0]
    cdef int64_t width = batch.width, valid = read_places(batch, places), lowest, k
    cdef const uint8_t* wanted = &space.wanted[0]
    cdef Rows rows
    for k in range(valid * width):  # an unwanted element gets the place -1
        stage.places[k] = (stage.places[k] if width == 1 else 0) | <int64_t> wanted[k] - 1
    cdef int64_t count = sift(stage.places, valid * width, 0, batch.limit, 0, NULL, stage.listed)
    if width > 1:  # an element's place is its cell, counted from the lowest that it could reach
        lowest = min(<int64_t> (batch.limit - 1) * batch.stride, 0)
        lowest += min((width - 1) * batch.step, 0)
        rows = Rows(NULL, 0, batch.stride, places, batch.step)
        find_offsets(rows, width, 1, -lowest, stage.listed, count, stage.places)
        points.origin, points.stride, points.limit = batch.origin + lowest, 1, INT64_MAX
    elif batch.skip_nan and batch.values.dtype == FLOAT16 and batch.values.offsets == NULL:
        # Converting them all at once is faster than picking some.
        convert_rows(batch.values, valid, valid, 1, FLOAT32, <char*> stage.value_offsets)
        points.values = Rows(<char*> stage.value_offsets, FLOAT32, 1, NULL, 1)
    points.values = listed_rows(points.values, width, 1, stage.listed, count, stage.value_offsets)
    points.places, points.place_size = <char*> stage.places, sizeof(int64_t)
    points.count, points.width, points.weight_span, points.sorted = count, 1, 1, False
    points.readable = count * (batch.readable > 0)
    points.places_ahead = <size_t> batch.places + valid * batch.place_size - <size_t> stage.places
    if numbered:
        rows = Rows(NULL, 0, 1, batch.picks, 0)
        find_offsets(
            rows, width, 1, 0 if batch.picks else batch.first, stage.listed, count, stage.picks
        )
        points.picks = stage.picks
    else:
        points.picks = NULL
    if batch.weights.data != NULL:
        points.weights = listed_rows(
            batch.weights, width, batch.weight_span, stage.listed, count, stage.weight_offsets
        )
    return valid


list_points = widest_lister(list_flagged)


cdef int64_t read_places(const Updates* batch, int64_t* out) noexcept nogil:
    """Copy the places, and return how many come before the first invalid one."""
    cdef const int64_t* wide = <const int64_t*> batch.places
    cdef const int32_t* narrow = <const int32_t*> batch.places
    cdef bint is_wide = batch.place_size == 8
    cdef int64_t count = batch.count, last = batch.limit - 1, signs = 0, k
    for k in range(count):
        out[k] = wide[k] if is_wide else narrow[k]
        signs |= out[k] | <int64_t> (<uint64_t> last - out[k])
    if signs < 0:
        for k in range(count):
            if not 0 <= out[k] <= last:
                return k
    return count


cdef inline void clear_nan(const item_t* values, int64_t count, uint8_t* wanted) noexcept nogil:
    cdef int64_t k
    for k in range(count):
        wanted[k] &= not is_nan(values[k])


cdef void leave_out_nan(const Updates* batch, Workspace space) noexcept nogil:
    """Clear `space.wanted` for each NaN."""
    cdef Rows values = batch.values
    cdef int64_t rows = batch.count, width = batch.width, count = rows * width
    if values.offsets != NULL or values.stride != width or width > 1 and values.step != 1:
        convert_rows(values, rows, rows, width, values.dtype, <char*> &space.values[0])
        values.data = <char*> &space.values[0]
    if values.dtype == FLOAT16:
        clear_nan(<const Half*> values.data, count, &space.wanted[0])
    elif values.dtype == FLOAT32:
        clear_nan(<const float*> values.data, count, &space.wanted[0])
    elif values.dtype == FLOAT64:
        clear_nan(<const double*> values.data, count, &space.wanted[0])
    elif values.dtype == COMPLEX64:
        clear_nan(<const Complex64*> values.data, count, &space.wanted[0])
    else:
        clear_nan(<const Complex128*> values.data, count, &space.wanted[0])


cdef bint find_wanted(const Updates* batch, Workspace space) noexcept nogil:
    """Flag up to BLOCK elements in `space.wanted`. Returns whether all are wanted."""
    cdef char* wanted = <char*> &space.wanted[0]
    if batch.mask.data == NULL:
        memset(wanted, 1, batch.count * batch.width)
    else:
        convert_rows(batch.mask, batch.count, batch.count, batch.width, UINT8, wanted)
    if batch.skip_nan and batch.values.dtype >= FLOAT16:  # an Aggregator's batch may hold integers
        widest(leave_out_nan)(batch, space)
    return memchr(wanted, 0, batch.count * batch.width) == NULL


cdef inline Rows listed_rows(
    Rows rows, int64_t width, int64_t span, const int64_t* listed, int64_t count, int64_t* offsets
) noexcept nogil:
    """The listed elements' items, as rows of one."""
    if rows.offsets == NULL and width == 1:
        return Rows(rows.data, rows.dtype, rows.stride, listed, 0)
    if rows.offsets == NULL and span == 1 and rows.stride == width * rows.step:
        return Rows(rows.data, rows.dtype, rows.step, listed, 0)
    find_offsets(rows, width, span, 0, listed, count, offsets)
    return Rows(rows.data, rows.dtype, 1, offsets, 0)


cdef void find_offsets(
    Rows rows, int64_t width, int64_t span, int64_t start, const int64_t* listed, int64_t count,
    int64_t* out,
) noexcept nogil:
    """Where each listed element's item lies, plus `start`. `span` elements share an item."""
    # Multiplying by these and shifting divides exactly, since no element's number reaches BLOCK.
    cdef int64_t by_width = (1 << 20) // width + 1, by_span = (1 << 20) // span + 1
    cdef int64_t row, column, k
    for k in range(count):
        row = listed[k] * by_width >> 20
        column = (listed[k] - row * width) * by_span >> 20
        out[k] = start + column * rows.step
        out[k] += (row if rows.offsets == NULL else rows.offsets[row]) * rows.stride
