"""Boolean masks: counting, listing, reading and writing their true places.

A mask is read once, into a private bitmap with a count for each chunk. The counts tell each chunk
where its share of the result goes, and nothing that happens to the mask later can make them wrong.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport UINT64_MAX, int64_t, uint64_t
from libc.string cimport memcpy

from ctensor._core.abi cimport BOOL, MAX_DIMS, View, collapse, item_size, offset_of
from ctensor._core.layout cimport copy_view, count_of, is_dense
from ctensor._core.storage cimport Storage, Strided
from ctensor._cpu.common.items cimport Bytes1, Bytes2, Bytes4, Bytes8, Bytes16, Item
from ctensor._cpu.common.workers cimport Part, Task, Workers, Workspace, divide_up, workers_for

cnp.import_array()


cdef extern from "ctensor/host/bits.h" namespace "ct" nogil:
    uint64_t pack_bits(const char* bytes, int count)
    int count_bits(uint64_t word)
    int lowest_bit(uint64_t word)


cdef enum:
    CHUNK_WORDS = 1024
    # Threads that fill one fresh huge page wait for each other, so a task takes several chunks.
    MAX_TASK_CHUNKS = 16


@cython.final
@cython.no_gc
cdef class PackedMask:
    """The true places, in C order, of a contiguous boolean tensor on the CPU."""

    cdef View mask  # its memory is read only while the bitmap is made
    cdef int64_t length, word_count, chunks
    # A bit for each place. After those words come, for each chunk and for the end, the number of
    # true places before it. Acquiring a second array would add a tenth to a small `t[mask]`.
    cdef uint64_t[::1] words
    cdef readonly int64_t count

    def __cinit__(self, Strided mask not None):
        _memory = pin(mask, &self.mask, False)
        if self.mask.dtype != BOOL or not is_dense(&self.mask, False):
            raise ValueError("expected a contiguous boolean mask")
        self.length = count_of(&self.mask)
        self.word_count = divide_up(self.length, 64)
        self.chunks = divide_up(self.word_count, CHUNK_WORDS)
        cdef cnp.npy_intp size = self.word_count + self.chunks + 1
        self.words = cnp.PyArray_EMPTY(1, &size, cnp.NPY_UINT64, False)
        self.run(<Task> PackedMask.pack, self, self.length // 16)
        cdef int64_t k
        self.words[self.word_count] = 0
        for k in range(self.word_count, self.word_count + self.chunks):
            self.words[k + 1] += self.words[k]
        self.count = self.true_before(self.chunks)

    def locate(self, int64_t[:, :] out not None):
        """Write coordinates to a matrix, with a row for each axis and a column for each place."""
        if out.shape[0] != self.mask.ndim or out.shape[1] != self.count:
            raise ValueError(f"expected int64 of shape {(self.mask.ndim, self.count)}")
        cdef Locate kernel = Locate.__new__(Locate)
        kernel.bits, kernel.out = self, out
        if self.mask.ndim:
            self.run(<Task> Locate.run, kernel, self.count)

    def select(self, Strided source not None, Strided out not None):
        """`out[:] = source[mask]`, for disjoint tensors of one dtype."""
        self.move(source, out, False)

    def place(self, Strided target not None, Strided values not None):
        """`target[mask] = values`, for disjoint tensors of one dtype."""
        self.move(target, values, True)

    cdef int move(self, Strided whole, Strided chosen, bint writes_whole) except -1:
        cdef Move kernel = Move.__new__(Move)
        cdef View* view = &kernel.whole
        kernel.bits, kernel.writes_whole = self, writes_whole
        _memories = pin(whole, view, writes_whole), pin(chosen, &kernel.chosen, not writes_whole)
        if (
            view.dtype != kernel.chosen.dtype or count_of(view) != self.length
            or kernel.chosen.ndim != 1 or kernel.chosen.shape[0] != self.count
        ):
            raise ValueError(
                f"expected {self.length} elements and a vector of {self.count}, of one dtype"
            )
        cdef int64_t* strides = view.strides
        view.ndim = collapse(view.shape, &strides, 1, 0, view.ndim, 0)
        if view.ndim == 0:
            view.ndim = view.shape[0] = view.strides[0] = 1
        return self.run(<Task> Move.run, kernel, self.count + self.word_count)

    cdef int run(self, Task task, object kernel, int64_t work) except -1:
        """Call `task` with runs of chunks. No task needs a Workspace."""
        if self.chunks <= 1:  # too little to release the GIL for
            task(kernel, Part(0, 0, self.chunks), None)
            return 0
        cdef Workers workers = workers_for(work)
        cdef int64_t length = self.chunks // workers.parts_for(self.chunks)
        with nogil:
            workers.chunks(task, kernel, self.chunks, max(1, min(length, MAX_TASK_CHUNKS)))
        return 0

    cdef inline int64_t true_before(self, int64_t chunk) noexcept nogil:
        return self.words[self.word_count + chunk]

    cdef inline int64_t first_word(self, int64_t chunk) noexcept nogil:
        return min(chunk * CHUNK_WORDS, self.word_count)

    cdef void pack(self, Part part, Workspace _space) noexcept nogil:
        """Fill the words of some chunks, and note each chunk's own count."""
        cdef const char* mask = self.mask.data
        cdef int64_t length = self.length, chunk, count, k
        cdef uint64_t word
        for chunk in range(part.first, part.last):
            count = 0
            for k in range(self.first_word(chunk), self.first_word(chunk + 1)):
                if 64 * k + 64 <= length:
                    word = pack_bits(mask + 64 * k, 64)
                else:
                    word = pack_bits(mask + 64 * k, length - 64 * k)
                self.words[k] = word
                count += count_bits(word)
            self.words[self.word_count + chunk + 1] = count


cdef Storage pin(Strided tensor, View* view, bint written):
    """Copy the tensor's view, which is valid for as long as the result is held."""
    with cython.critical_section(tensor):
        if not tensor.memory.backend.is_host:
            raise ValueError("expected a tensor on the CPU")
        if written and tensor.readonly:
            raise ValueError("the destination is read-only")
        copy_view(view, &tensor.layout)
        return tensor.memory


@cython.final
@cython.no_gc
cdef class Locate:
    cdef PackedMask bits
    cdef int64_t[:, :] out

    cdef void run(self, Part part, Workspace _space) noexcept nogil:
        cdef int64_t[:, :] out = self.out
        cdef const int64_t* shape = self.bits.mask.shape
        cdef int last = self.bits.mask.ndim - 1, d
        cdef int64_t outer[MAX_DIMS]  # the coordinates of the row that starts at `row_start`
        cdef int64_t width = shape[last], row_start = -width, position, row, k
        cdef int64_t at = self.bits.true_before(part.first)
        cdef uint64_t word
        for k in range(self.bits.first_word(part.first), self.bits.first_word(part.last)):
            word = self.bits.words[k]
            while word:
                position = 64 * k + lowest_bit(word)
                word &= word - 1
                if position - row_start >= width:
                    row = position // width
                    row_start = row * width
                    for d in range(last - 1, 0, -1):
                        outer[d] = row % shape[d]
                        row //= shape[d]
                    outer[0] = row
                for d in range(last):
                    out[d, at] = outer[d]
                out[last, at] = position - row_start
                at += 1


@cython.final
@cython.no_gc
cdef class Move:
    cdef PackedMask bits
    cdef View whole   # an element for each place of the mask
    cdef View chosen  # a vector with one for each true place
    cdef bint writes_whole

    cdef void run(self, Part part, Workspace _space) noexcept nogil:
        cdef int64_t size = item_size(self.whole.dtype)
        if size == 1:
            move_items(self, part, <Bytes1*> self.whole.data)
        elif size == 2:
            move_items(self, part, <Bytes2*> self.whole.data)
        elif size == 4:
            move_items(self, part, <Bytes4*> self.whole.data)
        elif size == 8:
            move_items(self, part, <Bytes8*> self.whole.data)
        else:
            move_items(self, part, <Bytes16*> self.whole.data)


cdef void move_items(Move move, Part part, Item* whole) noexcept nogil:
    cdef const View* view = &move.whole
    cdef int last = view.ndim - 1
    cdef int64_t width = view.shape[last], step = view.strides[last]
    cdef int64_t row_end = 0, origin = 0  # in this row, a position lies at origin + position * step
    cdef int64_t chosen_step = move.chosen.strides[0], position, row, k
    cdef Item* chosen = <Item*> move.chosen.data + move.bits.true_before(part.first) * chosen_step
    cdef bint writes_whole = move.writes_whole
    cdef uint64_t word
    for k in range(move.bits.first_word(part.first), move.bits.first_word(part.last)):
        word = move.bits.words[k]
        if 64 * k + 64 <= row_end:  # the whole word lies in the current row
            chosen = move_word(
                word, whole + origin + 64 * k * step, step, chosen, chosen_step, writes_whole
            )
            continue
        while word:
            position = 64 * k + lowest_bit(word)
            word &= word - 1
            if position >= row_end:
                row = position // width
                row_end = (row + 1) * width
                origin = offset_of(row, last, view.shape, view.strides) - row * width * step
            position = origin + position * step
            chosen = move_word(1, whole + position, step, chosen, chosen_step, writes_whole)


cdef inline Item* move_word(
    uint64_t word, Item* whole, int64_t step, Item* chosen, int64_t chosen_step, bint writes_whole
) noexcept nogil:
    """Move an item for each bit of `word`, and return the end of those in `chosen`."""
    if word == UINT64_MAX and step == chosen_step == 1:  # 64 true places in a row, all contiguous
        if writes_whole:
            memcpy(whole, chosen, 64 * sizeof(Item))
        else:
            memcpy(chosen, whole, 64 * sizeof(Item))
        return chosen + 64
    while word:
        if writes_whole:
            whole[lowest_bit(word) * step] = chosen[0]
        else:
            chosen[0] = whole[lowest_bit(word) * step]
        word &= word - 1
        chosen += chosen_step
    return chosen
