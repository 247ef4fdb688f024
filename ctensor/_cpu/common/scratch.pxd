cimport cython
from libc.stdint cimport int64_t, uint8_t

from ctensor._cpu.common.loop cimport BLOCK, Complex128

cdef enum:
    STAGE_BYTES = 72 << 10
    SPARE_ROWS = 32


# One thread's buffers for a block. They are not on its stack, which the user may have made small.
cdef struct Workspace:
    # What a producer's block points to.
    int64_t places[<int> BLOCK]
    int64_t picks[<int> BLOCK]
    int64_t stream_offsets[<int> BLOCK]
    int64_t weight_offsets[<int> BLOCK]
    # Used while indices are resolved.
    int64_t positions[<int> BLOCK]
    int64_t index_offsets[<int> BLOCK]
    uint8_t wanted[<int> BLOCK]
    # Used while a block is applied.
    Complex128 values[<int> BLOCK]
    Complex128 weights[<int> BLOCK]
    const void* value_rows[<int> BLOCK + <int> SPARE_ROWS]
    void* cell_rows[<int> BLOCK + <int> SPARE_ROWS]
    # For a task's own use, such as a tile on its way through a transposition.
    char stage[<int> STAGE_BYTES]


@cython.final
cdef class Scratch:
    cdef uint8_t[::1] memory
    cdef int64_t used
    cdef char* data  # aligned to 128 bytes

cdef Workspace* workspace() noexcept nogil
cdef Scratch borrow_scratch(int64_t byte_count)
cdef void return_scratch(Scratch scratch) noexcept
