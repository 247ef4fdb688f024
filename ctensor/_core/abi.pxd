# Cython's view of include/ctensor, where these names are documented.

from libc.stdint cimport int64_t, uint64_t


cdef extern from "ctensor/view.h" namespace "ct" nogil:
    enum:
        MAX_DIMS
    enum:
        BOOL, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64
        FLOAT16, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128, BFLOAT16

    cdef struct View:
        char* data
        int dtype
        int ndim
        int64_t shape[MAX_DIMS]
        int64_t strides[MAX_DIMS]

    int64_t item_size(int dtype)
    int64_t product(const int64_t* extents, int count)
    int64_t offset_of(int64_t position, int ndim, const int64_t* shape, const int64_t* strides)
    int collapse(int64_t* shape, int64_t** strides, int operands, int first, int last, int to)


cdef extern from "ctensor/access.h" namespace "ct" nogil:
    enum:
        FROM_END, STRICT, DROP, WRAP, CLIP
    enum:
        REPRODUCIBLE, SERIAL, FASTEST, EXACT_SUMS
    enum:
        MAX_REDUCTIONS
    const int64_t SKIPPED
    const int64_t INVALID

    int64_t resolve(int64_t index, int64_t size, int mode)
    int64_t resolve_unsigned(uint64_t index, int64_t size, int mode)

    cdef struct Operand:
        char* data
        int dtype
        int64_t strides[MAX_DIMS]

    cdef struct Index:
        Operand operand
        int64_t size
        int64_t stride
        int mode

    cdef struct Grouping:
        const int64_t* offsets
        const char* order
        int order_dtype
        const char* source

    cdef struct Access:
        int ndim
        int update_ndim
        int64_t shape[MAX_DIMS]
        Operand table
        Operand stream
        Operand weights
        Operand where
        Index source
        Grouping grouping
        int index_count
        Index indices[MAX_DIMS]

    cdef struct Reduction:
        int reducer
        bint weighted
        char* cells

    cdef cppclass Spill

    cdef struct Scatter:
        int summation
        bint skip_nan
        bint negate
        bint trusted
        bint in_order
        Spill* spill
        int64_t first_position
        int64_t fresh_cells
        int reduction_count
        Reduction reductions[MAX_REDUCTIONS]

    cdef struct Finalize:
        int reducer
        int result
        int result_dtype
        const char* states
        int64_t cells
        double ddof
        bint weighted
        int count_result
        const int64_t* counts
        int64_t bins, row
        int64_t min_count
        char fill[16]
        int dtype
        char* out
