"""Tables of exact sums (include/ctensor/exact.h), and the Spill that their states link to."""

cimport cython
from libc.stdint cimport int64_t, uintptr_t
from libcpp.atomic cimport atomic

from ctensor._core.abi cimport Spill
from ctensor._core.reducers cimport REDUCER_COUNT, REDUCERS
from ctensor._core.storage cimport Storage
from ctensor._cpu.common.workers cimport Part, Task, Workers, Workspace, workers_for
from ctensor._cpu.scatter.loops cimport FoldLoops

import numpy as np


cdef extern from "ctensor/host/exact_loops.h" namespace "ct::exact" nogil:
    enum:
        PART_COUNT, LOWEST_PLACE, HIGHEST_PLACE

    cdef cppclass Window:
        int first, count
        int64_t* digits()

    cdef cppclass Total:
        int count
        Window*& link()

    cdef cppclass Layout:
        int pairs[PART_COUNT]
        int words_before(int part)
        Total total(const void* state, int part)

    cdef cppclass Loops:
        FoldLoops fold
        Layout layout

    cdef cppclass Arena "ct::Spill":
        atomic[bint] failed, overflowed
        int64_t bytes()
        void absorb(Arena& other)

    void add_digit(Window*& link, int place, int64_t digit, Arena* spill)
    void canonicalize(Total total, Arena* spill)
    Loops& loops_of(int reducer)
    void copy_window(Total total, Arena* spill)
    void drop_window(Total total, Arena* spill)


ctypedef void (*Step)(Total total, Arena* spill) noexcept nogil

cdef enum:
    TASK_CELLS = 1 << 13
    LEAST_GARBAGE = 1 << 20  # bytes that are not worth collecting

PARTS = ("real", "imag", "weight", "squares")


cdef const FoldLoops* exact_loops_of(int reducer) noexcept nogil:
    return &loops_of(reducer).fold


@cython.final
cdef class Table:
    """A dense table of one reducer's states, and a pass over it."""

    cdef int reducer
    cdef Storage storage
    cdef int64_t size, cells
    cdef Arena* spill
    cdef Step step
    cdef const char* later

    def __cinit__(self, int reducer, Storage storage not None):
        is_exact = 0 <= reducer < REDUCER_COUNT and REDUCERS[reducer].spills
        if not (is_exact and storage.backend.is_host):
            raise ValueError("expected a table of exact sums, on the CPU")
        self.reducer, self.storage, self.size = reducer, storage, REDUCERS[reducer].state_size
        self.cells = storage.byte_count // self.size

    cdef inline Total total(self, int64_t cell, int part) noexcept nogil:
        return loops_of(self.reducer).layout.total(self.storage.data + cell * self.size, part)

    cdef void run(self, Task task, Workers workers) noexcept:
        with nogil:
            workers.chunks(task, self, self.cells, TASK_CELLS)

    cdef void step_each(self, Part cells, Workspace _space) noexcept nogil:
        cdef Layout layout = loops_of(self.reducer).layout
        cdef int64_t cell
        cdef int part
        for cell in range(cells.first, cells.last):
            for part in range(PART_COUNT):
                if layout.pairs[part]:
                    self.step(layout.total(self.storage.data + cell * self.size, part), self.spill)

    cdef void merge(self, Part cells, Workspace _space) noexcept nogil:
        cdef int64_t start = cells.first * self.size
        exact_loops_of(self.reducer).merge_named(
            self.storage.data + start, 1, self.later + start, cells.last - cells.first,
            <Spill*> self.spill,
        )


@cython.final
cdef class ExactTables:
    """Owns the Spill of some tables, which are given as {Storage: reducer id}.

    Every link in them must be null or lead into it. For one thread at a time.
    """

    cdef Arena* spill
    cdef dict tables
    cdef int64_t allowance  # how large the Spill may grow before its garbage is collected
    cdef public bint is_shared

    def __cinit__(self, dict tables not None):
        self.spill = new Arena()
        self.tables = {storage: Table(reducer, storage) for storage, reducer in tables.items()}
        for table in self.tables.values():
            (<Table> table).spill = self.spill

    def __dealloc__(self):
        del self.spill

    @property
    def nbytes(self):
        return self.spill.bytes()

    def start(self):
        """Before a scatter: the Spill's address. What a refused scatter noted is forgotten."""
        self.spill.failed.store(False)
        self.spill.overflowed.store(False)
        return <uintptr_t> self.spill

    def finish(self):
        """After a scatter: whether a weighted term overflowed. Raises if a sum has lost bits."""
        cdef bint overflowed = self.spill.overflowed.exchange(False)
        if self.spill.failed.exchange(False):
            raise MemoryError("cannot allocate the digits of an exact sum")
        return overflowed

    cdef int step_each(self, Step step) except -1:
        cdef Table table
        for table in self.tables.values():
            table.step = step
            table.run(<Task> Table.step_each, workers_for(table.cells))
        return 0

    def adopt(self):
        """Copy the digits that the tables link to, which another Spill holds."""
        self.step_each(copy_window)
        self.finish()

    def absorb(self, ExactTables other not None):
        """Take over the digits of other tables, which must not be used again. It cannot fail."""
        self.spill.absorb(other.spill[0])

    def collect_garbage(self):
        """Free what merged lanes and outgrown windows left. It is rare enough to cost little."""
        if self.spill.bytes() <= self.allowance:
            return
        cdef int64_t table_bytes = sum([storage.nbytes for storage in self.tables])
        cdef ExactTables old
        if self.spill.bytes() > LEAST_GARBAGE + table_bytes // 8:
            old = ExactTables({})
            old.spill.absorb(self.spill[0])
            try:
                self.step_each(copy_window)
                self.finish()
            except BaseException:
                self.spill.absorb(old.spill[0])
                raise
        self.allowance = 2 * self.spill.bytes()

    def merge(self, storage, ExactTables later not None, later_storage):
        """Add a table of other ExactTables to one of these."""
        cdef Table table = self.tables[storage], other = later.tables[later_storage]
        if (other.reducer, other.cells) != (table.reducer, table.cells) or later is self:
            raise ValueError("expected another table of the same reducer and size")
        table.later = other.storage.data
        table.run(<Task> Table.merge, workers_for(table.cells))
        self.finish()

    def canonicalize(self):
        """Give each sum the one form that its value has."""
        self.step_each(canonicalize)
        self.finish()

    def columns(self, storage):
        """For each sum that a state has, by name, the slice of its words that are doubles."""
        cdef Layout layout = loops_of((<Table> self.tables[storage]).reducer).layout
        return {
            name: slice(layout.words_before(k), layout.words_before(k) + 2 * layout.pairs[k])
            for k, name in enumerate(PARTS) if layout.pairs[k]
        }

    def digits(self, storage, name):
        """One sum's rows of (cell, place, digit), in order. Each adds digit * 2^(52 place)."""
        cdef Table table = self.tables[storage]
        cdef int part = part_of(table, name), k
        cdef int64_t[:, ::1] rows = None
        cdef int64_t count = 0, cell
        cdef Window* window
        for _ in range(2):  # to count them, and to write them
            found = np.empty((count, 3), np.int64)
            rows, count = found, 0
            for cell in range(table.cells if self.spill.bytes() else 0):
                window = table.total(cell, part).link()
                for k in range(window.count if window else 0):
                    if window.digits()[k] and count < rows.shape[0]:
                        rows[count, 0], rows[count, 1] = cell, window.first + k
                        rows[count, 2] = window.digits()[k]
                    count += window.digits()[k] != 0
        return found

    def forget_digits(self):
        """Clear the links of states that were copied from elsewhere."""
        self.step_each(drop_window)

    def add_digits(self, storage, name, digits):
        """The inverse of `digits`."""
        cdef Table table = self.tables[storage]
        cdef int part = part_of(table, name)
        cdef const int64_t[:, ::1] rows = np.array(digits, np.int64, order="C").reshape(-1, 3)
        cdef int64_t k
        for k in range(rows.shape[0]):
            if not (
                0 <= rows[k, 0] < table.cells and LOWEST_PLACE <= rows[k, 1] <= HIGHEST_PLACE
                and -(1LL << 61) < rows[k, 2] < 1LL << 61
            ):
                raise ValueError(f"{tuple(rows[k])} is no digit of an exact sum in this table")
            add_digit(table.total(rows[k, 0], part).link(), rows[k, 1], rows[k, 2], self.spill)
        self.finish()


cdef int part_of(Table table, name) except -1:
    cdef int part = PARTS.index(name)
    if not loops_of(table.reducer).layout.pairs[part]:
        raise ValueError(f"these states have no sum {name!r}")
    return part
