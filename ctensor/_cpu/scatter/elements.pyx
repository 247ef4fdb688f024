"""Takes the gaps out of a batch: lists the elements that its mask and `skip_nan` keep."""

from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uint64_t
from libc.string cimport memset

from ctensor._core.abi cimport COMPLEX64, COMPLEX128, FLOAT16, FLOAT32, FLOAT64, UINT8
from ctensor._cpu.common.loop cimport BLOCK, GROUP, prefetch_once, unlikely
from ctensor._cpu.common.workers cimport Workspace
from ctensor._cpu.scatter.loops cimport LOOP_BUFFER_BYTES, Rows, Updates, place_at
from ctensor._cpu.scatter.operands cimport convert_rows, load_rows


cdef extern from "ctensor/host/bits.h" namespace "ct" nogil:
    uint64_t pack_bits(const char* bytes, int count)
    int lowest_bit(uint64_t word)


ctypedef fused real_t:
    float
    double

# The fold engine's use of a Workspace's stage.
cdef struct Stage:
    char buffer[<int> LOOP_BUFFER_BYTES]  # the loops', and before them `weigh_carefully`'s
    # The wanted elements of a batch, and what each has as an update of its own.
    int64_t listed[<int> BLOCK]
    int64_t places[<int> BLOCK]
    int64_t picks[<int> BLOCK]
    int64_t value_offsets[<int> BLOCK]
    int64_t weight_offsets[<int> BLOCK]


cdef int64_t list_points(
    const Updates* batch, bint numbered, Updates* points, Workspace space
) noexcept nogil:
    """Make each wanted element, of up to BLOCK, an update of `points`.

    Returns how many of the batch's updates come before the first invalid place.
    """
    cdef Stage* stage = <Stage*> &space.stage[0]
    cdef int64_t width = batch.width, valid, count
    cdef int dtype = batch.values.dtype
    cdef Rows rows
    points[0] = batch[0]
    if width == 1 and batch.mask.data == NULL and batch.skip_nan and FLOAT16 <= dtype <= FLOAT64:
        dtype = max(dtype, FLOAT32)
        points.values = load_rows(
            batch.values, batch.count, batch.count, 1, True, dtype, False, <char*> &space.values[0]
        )
        if dtype == FLOAT32:
            valid = list_numbers(<const float*> points.values.data, points, stage)
        else:
            valid = list_numbers(<const double*> points.values.data, points, stage)
    else:
        valid = list_elements(batch, points, stage, space)
    count = points.count
    points.places, points.place_size = <char*> stage.places, sizeof(int64_t)
    points.width, points.weight_span, points.sorted = 1, 1, False
    points.readable, points.places_ahead, points.values_ahead = count * (batch.readable > 0), 0, 0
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


cdef int64_t list_elements(
    const Updates* batch, Updates* points, Stage* stage, Workspace space
) noexcept nogil:
    """Give `points` the wanted elements' count, cells and values. Returns as `read_places` does."""
    cdef int64_t valid = read_places(batch, space.positions), width = batch.width
    if batch.mask.data == NULL:
        memset(&space.wanted[0], 1, valid * width)
    else:
        convert_rows(batch.mask, valid, valid, width, UINT8, <char*> &space.wanted[0])
    if batch.skip_nan:
        leave_out_nan(batch, valid, space)
    points.count = list_wanted(space.wanted, valid * width, stage.listed)
    # An element's place is its cell, counted from the lowest that the batch could reach.
    cdef int64_t lowest = min(<int64_t> (batch.limit - 1) * batch.stride, 0)
    lowest += min((width - 1) * batch.step, 0)
    cdef Rows cells = Rows(NULL, 0, batch.stride, &space.positions[0], batch.step)
    find_offsets(cells, width, 1, -lowest, stage.listed, points.count, stage.places)
    points.origin, points.stride, points.limit = batch.origin + lowest, 1, INT64_MAX
    points.values = listed_rows(
        batch.values, width, 1, stage.listed, points.count, stage.value_offsets
    )
    return valid


cdef inline int64_t list_numbers(
    const real_t* values, Updates* points, Stage* stage
) noexcept nogil:
    """`list_elements` in one pass and in place, for single floats of which only NaN is left out."""
    cdef Updates batch = points[0]
    cdef real_t* numbers = <real_t*> stage.value_offsets
    cdef uint64_t places[GROUP]
    cdef real_t group[GROUP]
    cdef int64_t stride = batch.values.stride, kept = 0, k = 0, some = GROUP, at, j
    while some == GROUP and k < batch.count:
        prefetch_once(batch.places, k * batch.place_size + batch.places_ahead)
        prefetch_once(<const char*> (values + k * stride), batch.values_ahead)
        some = min(batch.count - k, GROUP)
        for j in range(GROUP):
            at = min(k + j, batch.count - 1)
            places[j], group[j] = place_at(batch, at), values[at * stride]
            if unlikely(places[j] >= batch.limit):
                some = min(some, j)
        for j in range(GROUP):
            if unlikely(j >= some):
                break
            stage.listed[kept], stage.places[kept], numbers[kept] = k + j, places[j], group[j]
            kept += group[j] == group[j]
        k += some
    points.count, points.values = kept, Rows(<char*> numbers, batch.values.dtype, 1, NULL, 1)
    return k


cdef inline int64_t read_places(const Updates* given, int64_t[::1] out) noexcept nogil:
    """Copy the places up to the first invalid one, and return how many that was."""
    cdef Updates batch = given[0]
    cdef uint64_t place
    cdef int64_t k
    for k in range(batch.count):
        place = place_at(batch, k)
        if place >= batch.limit:
            return k
        out[k] = place
    return batch.count


cdef inline void clear_nan(
    const real_t* parts, int64_t count, int64_t each, uint8_t[::1] wanted
) noexcept nogil:
    """A number has `each` parts: two if it is complex."""
    cdef int64_t k
    for k in range(count):
        wanted[k] &= (parts[k * each] == parts[k * each]) & (
            parts[k * each + each - 1] == parts[k * each + each - 1]
        )


cdef void leave_out_nan(const Updates* batch, int64_t count, Workspace space) noexcept nogil:
    """Clear `space.wanted` for each NaN in the first `count` updates."""
    cdef Rows values = batch.values
    cdef int dtype = COMPLEX128 if values.dtype in (COMPLEX64, COMPLEX128) else FLOAT64
    cdef bint dense = values.offsets == NULL and values.stride == batch.width and (
        batch.width == 1 or values.step == 1
    )
    if dense and values.dtype == FLOAT32:
        clear_nan(<const float*> values.data, count * batch.width, 1, space.wanted)
        return
    if not dense or values.dtype != dtype:
        convert_rows(values, count, count, batch.width, dtype, <char*> &space.values[0])
        values.data = <char*> &space.values[0]
    if dtype == FLOAT64:
        clear_nan(<const double*> values.data, count * batch.width, 1, space.wanted)
    else:
        clear_nan(<const double*> values.data, count * batch.width, 2, space.wanted)


cdef int64_t list_wanted(const uint8_t[::1] wanted, int64_t count, int64_t* listed) noexcept nogil:
    """Write the numbers of the wanted elements, and return how many there are."""
    cdef int64_t first = 0, found = 0
    cdef uint64_t bits
    while first < count:
        bits = pack_bits(<const char*> &wanted[first], min(count - first, 64))
        while bits:
            listed[found] = first + lowest_bit(bits)
            bits &= bits - 1
            found += 1
        first += 64
    return found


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
