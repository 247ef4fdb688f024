"""Reads keys and values of any dtype as unsigned words that compare as they do.

Hashing, sorting and selecting then need one version each.
"""

from libc.stdint cimport (
    int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
)

from ctensor._core.abi cimport (
    BOOL, FLOAT16, FLOAT32, FLOAT64, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64,
)
from ctensor._cpu.common.loop cimport Bool, Half
from ctensor._cpu.common.views cimport vector

ctypedef void (*Loader)(const Field*, int64_t, const int64_t*, int64_t, uint64_t*) noexcept nogil
ctypedef void (*Ranger)(const uint64_t*, int64_t, uint64_t*, uint64_t*) noexcept nogil


cdef extern from "ctensor/host/words.h" namespace "ct" nogil:
    cdef struct Octet:
        pass
    cdef struct GlyphPair:
        pass
    uint64_t word_at(...)


cdef extern from "ctensor/host/loop.h" nogil:
    Loader widest_loader "CT_WIDEST"(Loader function)
    Ranger widest_ranger "CT_WIDEST"(Ranger function)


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
    const item_t* tag, Field field, const int64_t* picks, int64_t count, uint64_t* words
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
    Field field, const int64_t* picks, int64_t count, uint64_t* words
) noexcept nogil:
    cdef const uint8_t* item
    cdef uint64_t word
    cdef int64_t k, at
    for k in range(count):
        item = <const uint8_t*> field.data + (k if picks == NULL else picks[k]) * field.stride
        word = 0
        for at in range(field.kind - SHORT_OCTET):
            word = word << 8 | item[at]
        words[k] = word


cdef void load_any(
    const Field* given, int64_t first, const int64_t* picks, int64_t count, uint64_t* words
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


cdef void find_range(
    const uint64_t* words, int64_t count, uint64_t* low, uint64_t* high
) noexcept nogil:
    # Signed, because vector units compare only so.
    cdef int64_t least = low[0] ^ SIGN_BIT, most = high[0] ^ SIGN_BIT, word, k
    for k in range(count):
        word = words[k] ^ SIGN_BIT
        least, most = min(least, word), max(most, word)
    low[0], high[0] = least ^ SIGN_BIT, most ^ SIGN_BIT


cdef Loader loader = widest_loader(load_any)
cdef Ranger ranger = widest_ranger(find_range)


cdef void load_words(
    const Field* field, int64_t first, const int64_t* picks, int64_t count, uint64_t* words
) noexcept nogil:
    """The words of `count` rows from `first`, or of the rows `first + picks[k]`."""
    loader(field, first, picks, count, words)


cdef void widen_range(uint64_t[::1] words, uint64_t* low, uint64_t* high) noexcept nogil:
    ranger(&words[0], words.shape[0], low, high)


cdef void note_missing(
    const Rows* rows, int64_t column, int64_t first, uint64_t[::1] words, uint8_t[::1] missing
) noexcept nogil:
    """Flag the rows of a block that lack a key. Call it for each field in turn, with its words."""
    cdef Field field = rows.fields[column]
    cdef const uint8_t* masked = rows.masked
    cdef int64_t k
    if column == 0:
        for k in range(words.shape[0]):
            missing[k] = masked != NULL and masked[first + k] != 0
    if field.may_miss:
        for k in range(words.shape[0]):
            missing[k] |= words[k] == field.missing


cdef void store_numbers(
    char* numbers, bint narrow, int64_t first, int64_t[::1] block
) noexcept nogil:
    """Write a block into a vector of int32 or int64."""
    cdef int32_t[::1] short_ones = vector(<int32_t*> numbers + first, block.shape[0])
    cdef int64_t k
    if narrow:
        for k in range(block.shape[0]):
            short_ones[k] = <int32_t> block[k]
    else:
        for k in range(block.shape[0]):
            (<int64_t*> numbers)[first + k] = block[k]
