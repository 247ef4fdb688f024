"""Reads keys and values of any dtype as words: int64 numbers that compare as they do.

Hashing, sorting and selecting then need one version each. A string is several words.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport (
    INT64_MIN, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
)

from ctensor._core.abi cimport (
    BOOL, FLOAT16, FLOAT32, FLOAT64, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64,
)
from ctensor._core.dtype cimport code_of
from ctensor._cpu.common.loop cimport Bool, Half
from ctensor._cpu.common.workers cimport Workspace

cnp.import_array()

# The kinds of field that are pieces of strings.
cdef enum:
    GLYPH_PAIR = 32
    OCTET = 33
    SHORT_OCTET = 40  # plus its 0 to 7 bytes


cdef extern from "ctensor/host/words.h" namespace "ct" nogil:
    cdef struct Octet:
        pass
    cdef struct GlyphPair:
        pass
    int64_t word_at(...)


cdef extern from "ctensor/host/loop.h" nogil:
    Loader widest_loader "CT_WIDEST"(Loader function)
    Widener widest_widener "CT_WIDEST"(Widener function)


ctypedef fused item_t:
    Bool
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t
    Half
    float
    double
    Octet
    GlyphPair


cdef inline void load_as(
    const item_t* tag, Field field, const int64_t* picks, int64_t count, int64_t* words
) noexcept nogil:
    cdef int64_t k
    if picks != NULL:
        for k in range(count):
            words[k] = word_at(tag, field.data + picks[k] * field.stride)
    elif field.stride == sizeof(item_t):
        for k in range(count):
            words[k] = word_at(tag, field.data + k * sizeof(item_t))
    else:
        for k in range(count):
            words[k] = word_at(tag, field.data + k * field.stride)


cdef void load_short(
    Field field, const int64_t* picks, int64_t count, int64_t* words
) noexcept nogil:
    cdef const uint8_t* item
    cdef int64_t word
    cdef int64_t k, at
    for k in range(count):
        item = <const uint8_t*> field.data + (k if picks == NULL else picks[k]) * field.stride
        word = 0
        for at in range(field.kind - SHORT_OCTET):
            word = word << 8 | item[at]
        words[k] = word


cdef void load_any(
    const Field* given, int64_t first, const int64_t* picks, int64_t count, int64_t* words
) noexcept nogil:
    cdef Field field = given[0]
    field.data += first * field.stride
    if field.kind == FLOAT64:
        load_as(<const double*> NULL, field, picks, count, words)
    elif field.kind == INT64:
        load_as(<const int64_t*> NULL, field, picks, count, words)
    elif field.kind == FLOAT32:
        load_as(<const float*> NULL, field, picks, count, words)
    elif field.kind == INT32:
        load_as(<const int32_t*> NULL, field, picks, count, words)
    elif field.kind == UINT64:
        load_as(<const uint64_t*> NULL, field, picks, count, words)
    elif field.kind == UINT32:
        load_as(<const uint32_t*> NULL, field, picks, count, words)
    elif field.kind == INT16:
        load_as(<const int16_t*> NULL, field, picks, count, words)
    elif field.kind == UINT16:
        load_as(<const uint16_t*> NULL, field, picks, count, words)
    elif field.kind == INT8:
        load_as(<const int8_t*> NULL, field, picks, count, words)
    elif field.kind == UINT8:
        load_as(<const uint8_t*> NULL, field, picks, count, words)
    elif field.kind == BOOL:
        load_as(<const Bool*> NULL, field, picks, count, words)
    elif field.kind == FLOAT16:
        load_as(<const Half*> NULL, field, picks, count, words)
    elif field.kind == GLYPH_PAIR:
        load_as(<const GlyphPair*> NULL, field, picks, count, words)
    elif field.kind == OCTET:
        load_as(<const Octet*> NULL, field, picks, count, words)
    else:
        load_short(field, picks, count, words)


cdef Extremes widen(Extremes known, const int64_t* words, int64_t count) noexcept nogil:
    cdef int64_t low = known.low, high = known.high, k
    for k in range(count):
        low, high = min(low, words[k]), max(high, words[k])
    return Extremes(low, high)


load_words, widened = widest_loader(load_any), widest_widener(widen)


@cython.final
cdef class Rows:
    """Rows of keys, which order as their words do, field by field. It does not own the columns."""

    def __cinit__(self, int64_t count, const uint8_t[::1] masked):
        self.count, self.masked, self.may_miss = count, masked, masked is not None

    cdef int add_field(self, Field field) except -1:
        self.fields.push_back(field)
        self.width += 1
        self.may_miss |= field.may_miss
        return 0

    cdef int add_column(self, column, bint dropna) except -1:
        """An ndarray of real numbers, dates or strings. With `dropna`, NaN and NaT are no keys."""
        cdef cnp.ndarray array = column
        cdef Field field = Field(array.data, array.strides[0], INT64, False, INT64_MIN)
        cdef int64_t left = array.itemsize
        kind = array.dtype.kind
        if kind not in "SU":
            field.may_miss = dropna and kind in "fmM"
            if kind not in "mM":
                field.kind, field.missing = code_of(array.descr), TOP_WORD
            return self.add_field(field)
        while True:
            if left >= 8:
                field.kind = OCTET if kind == "S" else GLYPH_PAIR
            else:
                field.kind = UINT32 if kind == "U" and left else SHORT_OCTET + left
            self.add_field(field)
            field.data, left = field.data + 8, left - 8
            if left <= 0:
                return 0

    cdef void load(
        self, int64_t column, int64_t first, int64_t[::1] words, uint8_t[::1] missing
    ) noexcept nogil:
        """Call it for each column in turn. If `may_miss`, it flags the rows that have no key."""
        cdef Field field = self.fields[column]
        cdef int64_t count = words.shape[0], k
        load_words(&field, first, NULL, count, &words[0])
        if column == 0 and self.masked is not None:
            for k in range(count):
                missing[k] = self.masked[first + k] != 0
        elif column == 0 and self.may_miss:
            for k in range(count):
                missing[k] = 0
        if field.may_miss:
            for k in range(count):
                missing[k] |= words[k] == field.missing

    cdef void combine(
        self, int64_t first, uint64_t seed, int64_t[::1] combined, Workspace space
    ) noexcept nogil:
        """Hash each row of a block into one word, which for a single field is its own.

        `space.wanted` flags the missing rows.
        """
        cdef int64_t count = combined.shape[0], column, k
        cdef int64_t[::1] words = space.value_offsets[:count]
        self.load(0, first, combined, space.wanted)
        for column in range(1, self.width):
            self.load(column, first, words, space.wanted)
            for k in range(count):
                combined[k] = scramble(combined[k], seed) + words[k]
