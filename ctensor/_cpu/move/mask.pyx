"""Boolean masks: counting, listing, reading and writing their true places.

A mask is read once, into a private bitmap with a count for each chunk. The counts tell each chunk
where its share of the result goes, and nothing that happens to the mask later can make them wrong.
"""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport UINT64_MAX, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from ctensor._core.abi cimport BOOL, INT64, MAX_DIMS, View, collapse, item_size, offset_of
from ctensor._core.layout cimport copy_view, count_of, is_dense
from ctensor._core.storage cimport Storage, Strided
from ctensor._core.threads cimport parallel_for, threads_for
from ctensor._cpu.common.items cimport Bytes1, Bytes2, Bytes4, Bytes8, Bytes16, Item
from ctensor._cpu.common.views cimport matrix, vector


cdef extern from "ctensor/host/bits.h" namespace "ct" nogil:
    uint64_t pack_bits(const char* bytes, int count)
    int count_bits(uint64_t word)
    int lowest_bit(uint64_t word)


cdef enum:
    CHUNK_WORDS = 1024
    # Threads that fill one fresh huge page wait for each other, so a task takes several chunks.
    MAX_TASK_CHUNKS = 16

cdef struct Bitmap:
    uint64_t* words
    int64_t* starts  # for each chunk, and for the end, the true places before it
    int64_t length, word_count, chunks

cdef struct Pass
ctypedef void (*Visit)(const Pass* work, int64_t chunk) noexcept nogil

cdef struct Pass:
    Visit visit
    Bitmap bitmap
    int64_t task_chunks
    View spread   # one element for each place of the mask
    View packed   # one for each true place
    bint writes_spread


@cython.final
cdef class PackedMask:
    """The true places, in C order, of a contiguous boolean tensor on the CPU."""

    cdef Bitmap bitmap
    cdef View outline  # the mask's shape; its memory is not kept
    cdef readonly int64_t count

    def __cinit__(self, Strided mask not None):
        cdef Pass work
        cdef Bitmap* bitmap = &self.bitmap
        cdef int64_t chunk
        _memory = pin(mask, &self.outline, False)
        if self.outline.dtype != BOOL or not is_dense(&self.outline, False):
            raise ValueError("expected a contiguous boolean mask")
        bitmap.length = count_of(&self.outline)
        bitmap.word_count = (bitmap.length + 63) // 64
        bitmap.chunks = (bitmap.word_count + CHUNK_WORDS - 1) // CHUNK_WORDS
        bitmap.words = <uint64_t*> PyMem_Malloc(8 * (bitmap.word_count + bitmap.chunks + 1))
        if bitmap.words == NULL:
            raise MemoryError(f"cannot pack a mask of {bitmap.length} elements")
        bitmap.starts = <int64_t*> bitmap.words + bitmap.word_count
        work.spread.data = self.outline.data
        self.run(&work, pack_chunk, bitmap.length // 16)
        bitmap.starts[0] = 0
        for chunk in range(bitmap.chunks):
            bitmap.starts[chunk + 1] += bitmap.starts[chunk]
        self.count = bitmap.starts[bitmap.chunks]

    def __dealloc__(self):
        PyMem_Free(self.bitmap.words)

    def locate(self, Strided out not None):
        """Write coordinates to an int64 matrix, with a row for each axis and a column per place."""
        cdef Pass work
        _memory = pin(out, &work.packed, True)
        if (
            work.packed.dtype != INT64
            or work.packed.ndim != 2
            or work.packed.shape[0] != self.outline.ndim
            or work.packed.shape[1] != self.count
        ):
            raise ValueError(f"expected int64 of shape {(self.outline.ndim, self.count)}")
        copy_view(&work.spread, &self.outline)
        if self.outline.ndim:
            self.run(&work, locate_chunk, self.count)

    def select(self, Strided source not None, Strided out not None):
        """`out[:] = source[mask]`, for disjoint tensors of one dtype."""
        self.move(source, out, False)

    def place(self, Strided target not None, Strided values not None):
        """`target[mask] = values`, for disjoint tensors of one dtype."""
        self.move(target, values, True)

    cdef int move(self, Strided spread, Strided packed, bint writes_spread) except -1:
        cdef Pass work
        _memories = (
            pin(spread, &work.spread, writes_spread), pin(packed, &work.packed, not writes_spread)
        )
        if (
            work.spread.dtype != work.packed.dtype
            or work.packed.ndim != 1
            or count_of(&work.spread) != self.bitmap.length
            or work.packed.shape[0] != self.count
        ):
            raise ValueError(
                f"expected {self.bitmap.length} elements and a vector of {self.count}, of one dtype"
            )
        cdef int64_t* strides = work.spread.strides
        work.spread.ndim = collapse(work.spread.shape, &strides, 1, 0, work.spread.ndim, 0)
        if work.spread.ndim == 0:
            work.spread.ndim = work.spread.shape[0] = work.spread.strides[0] = 1
        work.writes_spread = writes_spread
        return self.run(&work, move_chunk, self.count + self.bitmap.word_count)

    cdef int run(self, Pass* work, Visit visit, int64_t cost) except -1:
        cdef int64_t chunks = self.bitmap.chunks
        cdef int threads = threads_for(cost)
        work.visit, work.bitmap = visit, self.bitmap
        work.task_chunks = max(1, min(<int64_t> MAX_TASK_CHUNKS, chunks // (4 * threads)))
        if chunks <= 1:
            run_task(work, 0, 0)
            return 0
        with nogil:
            parallel_for(run_task, work, (chunks - 1) // work.task_chunks + 1, threads)
        return 0


cdef Storage pin(Strided tensor, View* view, bint written):
    """Copy the tensor's view, which is valid for as long as the result is held."""
    with cython.critical_section(tensor):
        if not tensor.memory.backend.is_host:
            raise ValueError("expected a tensor on the CPU")
        if written and tensor.readonly:
            raise ValueError("the destination is read-only")
        copy_view(view, &tensor.layout)
        return tensor.memory


cdef void run_task(void* context, int64_t task, int worker) noexcept nogil:
    cdef Pass* work = <Pass*> context
    cdef int64_t first = task * work.task_chunks, chunk
    for chunk in range(first, min(first + work.task_chunks, work.bitmap.chunks)):
        work.visit(work, chunk)


cdef inline int64_t chunk_end(const Pass* work, int64_t chunk) noexcept nogil:
    return min((chunk + 1) * CHUNK_WORDS, work.bitmap.word_count)


cdef void pack_chunk(const Pass* work, int64_t chunk) noexcept nogil:
    cdef int64_t length = work.bitmap.length, count = 0, k
    cdef const uint8_t[::1] mask = vector(<const uint8_t*> work.spread.data, length)
    cdef uint64_t[::1] words = vector(work.bitmap.words, work.bitmap.word_count)
    for k in range(chunk * CHUNK_WORDS, chunk_end(work, chunk)):
        if 64 * k + 64 <= length:
            words[k] = pack_bits(<const char*> &mask[64 * k], 64)
        else:
            words[k] = pack_bits(<const char*> &mask[64 * k], length - 64 * k)
        count += count_bits(words[k])
    work.bitmap.starts[chunk + 1] = count


cdef void locate_chunk(const Pass* work, int64_t chunk) noexcept nogil:
    cdef const View* packed = &work.packed
    cdef int64_t[:, :] out = matrix(
        <int64_t*> packed.data, packed.shape[0], packed.shape[1], packed.strides[0],
        packed.strides[1],
    )
    cdef const uint64_t[::1] words = vector(work.bitmap.words, work.bitmap.word_count)
    cdef int last = work.spread.ndim - 1, d
    cdef int64_t width = work.spread.shape[last]
    cdef int64_t outer[MAX_DIMS]  # the coordinates of the row that starts at `row_start`
    cdef int64_t row_start = -width, at = work.bitmap.starts[chunk], position, row, k
    cdef uint64_t word
    for k in range(chunk * CHUNK_WORDS, chunk_end(work, chunk)):
        word = words[k]
        while word:
            position = 64 * k + lowest_bit(word)
            word &= word - 1
            if position - row_start >= width:
                row = position // width
                row_start = row * width
                for d in range(last - 1, 0, -1):
                    outer[d] = row % work.spread.shape[d]
                    row //= work.spread.shape[d]
                outer[0] = row
            for d in range(last):
                out[d, at] = outer[d]
            out[last, at] = position - row_start
            at += 1


cdef void move_chunk(const Pass* work, int64_t chunk) noexcept nogil:
    cdef int64_t size = item_size(work.spread.dtype)
    if size == 1:
        move_items(<Bytes1*> work.spread.data, work, chunk)
    elif size == 2:
        move_items(<Bytes2*> work.spread.data, work, chunk)
    elif size == 4:
        move_items(<Bytes4*> work.spread.data, work, chunk)
    elif size == 8:
        move_items(<Bytes8*> work.spread.data, work, chunk)
    else:
        move_items(<Bytes16*> work.spread.data, work, chunk)


cdef void move_in_rows(Item* data, const Pass* work, int64_t chunk) noexcept nogil:
    """`move_items` for a view that is no vector."""
    cdef const View* view = &work.spread
    cdef Item[:] packed = vector(
        <Item*> work.packed.data, work.packed.shape[0], work.packed.strides[0]
    )
    cdef const uint64_t[::1] words = vector(work.bitmap.words, work.bitmap.word_count)
    cdef int last = view.ndim - 1
    cdef int64_t width = view.shape[last], step = view.strides[last], row_start = -width
    cdef int64_t at = work.bitmap.starts[chunk], position, number, k
    cdef Item* row = data
    cdef uint64_t word
    for k in range(chunk * CHUNK_WORDS, chunk_end(work, chunk)):
        word = words[k]
        while word:
            position = 64 * k + lowest_bit(word)
            word &= word - 1
            if position - row_start >= width:
                number = position // width
                row_start = number * width
                row = data + offset_of(number, last, view.shape, view.strides)
            if work.writes_spread:
                row[(position - row_start) * step] = packed[at]
            else:
                packed[at] = row[(position - row_start) * step]
            at += 1


cdef void move_items(Item* data, const Pass* work, int64_t chunk) noexcept nogil:
    if work.spread.ndim > 1:
        move_in_rows(data, work, chunk)
        return
    cdef Item[:] spread = vector(data, work.spread.shape[0], work.spread.strides[0])
    cdef Item[:] packed = vector(
        <Item*> work.packed.data, work.packed.shape[0], work.packed.strides[0]
    )
    cdef const uint64_t[::1] words = vector(work.bitmap.words, work.bitmap.word_count)
    cdef bint dense = work.spread.strides[0] == work.packed.strides[0] == 1
    cdef int64_t at = work.bitmap.starts[chunk], k
    cdef uint64_t word
    for k in range(chunk * CHUNK_WORDS, chunk_end(work, chunk)):
        word = words[k]
        if work.writes_spread:
            while word:
                spread[64 * k + lowest_bit(word)] = packed[at]
                word &= word - 1
                at += 1
        elif word == UINT64_MAX and dense:
            memcpy(&packed[at], &spread[64 * k], 64 * sizeof(Item))
            at += 64
        else:
            while word:
                packed[at] = spread[64 * k + lowest_bit(word)]
                word &= word - 1
                at += 1
