from libc.stdint cimport int64_t, uint8_t, uint64_t


cdef extern from "ctensor/host/words.h" namespace "ct" nogil:
    const uint64_t SIGN_BIT
    const uint64_t TOP_WORD
    double float_of(uint64_t word)
    double round_to(int dtype, double value)
    uint64_t scramble(uint64_t word, uint64_t seed)
    uint64_t scale_down(uint64_t fraction, uint64_t count)
    uint64_t peek(uint64_t* word)
    void set_bits(uint64_t* word, uint64_t bits)
    uint64_t claim(uint64_t* word, uint64_t value)
    void raise_to(uint64_t* word, uint64_t value)
    void sort_eight(uint64_t* words)


cdef enum:
    # Kinds of field beside the real dtypes: pieces of strings.
    GLYPH_PAIR = 32
    OCTET = 33
    SHORT_OCTET = 40  # plus its 1 to 7 bytes

# A column, or a piece of one, that gives each row a word.
cdef struct Field:
    const char* data
    int64_t stride    # bytes
    int kind
    bint may_miss
    uint64_t missing  # the word of NaN or NaT

# Rows order as their words do, field by field.
cdef struct Rows:
    const Field* fields
    int64_t width
    int64_t count
    const uint8_t* masked  # rows without a key, or NULL
    bint may_miss          # by the mask or by a field

cdef void load_words(
    const Field* field, int64_t first, const int64_t* picks, int64_t count, uint64_t* words
) noexcept nogil
cdef void note_missing(
    const Rows* rows, int64_t column, int64_t first, uint64_t[::1] words, uint8_t[::1] missing
) noexcept nogil
cdef void widen_range(uint64_t[::1] words, uint64_t* low, uint64_t* high) noexcept nogil
cdef void store_numbers(
    char* numbers, bint narrow, int64_t first, int64_t[::1] block
) noexcept nogil


cdef inline void absorb(
    uint64_t[::1] fingerprints, const uint64_t* words, int64_t column, uint64_t seed
) noexcept nogil:
    """Add a field to the rows' fingerprints. Rows of one word never collide."""
    cdef int64_t k
    for k in range(fingerprints.shape[0]):
        fingerprints[k] = scramble(words[k] + (fingerprints[k] if column else 0), seed)
