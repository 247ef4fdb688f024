"""Tables of reducer states, and how they become results.

States are an Aggregation's tables for one shape on one device. They can outlive a call, take more
updates, and be merged. On the CPU, some of their bins can be taken out as a part, which is States
too, and be put back or merged into others. Bins are then numbered in C order.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uintptr_t
from libc.string cimport memcmp, memmove, memset

from ctensor._array.convert cimport duplicate
from ctensor._array.tensor cimport TensorBase, allocate, new_tensor
from ctensor._core.abi cimport (
    INT64, UINT8, Finalize, Scatter, Spill, View, item_size, product as product_of,
)
from ctensor._core.dtype cimport code_of
from ctensor._core.layout cimport (
    as_tuple, checked_count, count_of, read_extents, set_dense_strides,
)
from ctensor._core.overflow cimport has_overflowed, watch_overflow
from ctensor._core.reducers cimport REDUCERS
from ctensor._core.storage cimport Backend, Storage, backend_for, new_storage
from ctensor._indexed.aggregation cimport BIN_COUNTS, NO_TABLE, Aggregation, Output

import numpy as np

from ctensor._array.dispatch import call
from ctensor._core.overflow import Deferred

cnp.import_array()

cdef enum:
    WORD = 8
    CACHE_LINE = 64


cdef Storage new_table(Backend backend, int reducer, int64_t cells, int dtype):
    cdef int64_t size = REDUCERS[reducer].state_size
    if cells >> 56 and cells > INT64_MAX // size:
        raise MemoryError(f"cannot allocate {cells} states of {size} bytes")
    if not REDUCERS[reducer].spills:
        return backend.allocate(cells * (size // item_size(dtype)), dtype, False)
    if not backend.is_host:
        raise NotImplementedError("exact sums of floats run only on the CPU; use cpu()")
    # An exact sum is 1.5 times as slow in a state that straddles two cache lines.
    cdef Storage room = backend.allocate(cells * size + CACHE_LINE, UINT8, False)
    return new_storage(
        backend, room.data + -<uintptr_t> room.data % CACHE_LINE, cells * size, dtype, room
    )


cdef inline Storage table_for(States states, int number):
    cdef int reducer = states.aggregation.reductions[number].reducer
    return new_table(states.backend, reducer, states.cells, states.aggregation.table_dtypes[number])


cdef States new_states(
    Aggregation aggregation, Backend backend, const View* shape, int before_ndim, int after_ndim
):
    """Fresh States for results of a shape, in which some axes come before and after the bins'."""
    cdef States states = States.__new__(States)
    cdef View bins
    cdef int k
    states.aggregation, states.backend, states.is_fresh = aggregation, backend, True
    states.layout.dtype, states.layout.ndim = INT64, shape.ndim
    for k in range(shape.ndim):
        states.layout.shape[k] = shape.shape[k]
    states.cells = checked_count(&states.layout)
    states.before_ndim, states.after_ndim = before_ndim, after_ndim
    states.outer = product_of(shape.shape, before_ndim)
    states.bins = product_of(&shape.shape[before_ndim], shape.ndim - before_ndim - after_ndim)
    states.row = product_of(&shape.shape[shape.ndim - after_ndim], after_ndim)
    states.first_table = table_for(states, 0)
    if aggregation.table_count > 1:
        states.other_tables = [table_for(states, k) for k in range(1, aggregation.table_count)]
    if aggregation.spills:
        states.exact = backend.exact_tables({
            states.storage(k): aggregation.reductions[k].reducer
            for k in range(aggregation.table_count) if spills(states, k)
        })
    if aggregation.bin_counting is not None:
        bins.ndim = shape.ndim - before_ndim - after_ndim
        for k in range(bins.ndim):
            bins.shape[k] = shape.shape[before_ndim + k]
        states.bin_counts = new_states(aggregation.bin_counting, backend, &bins, 0, 0)
    return states


def empty_states(Aggregation aggregation not None, before, sizes, after):
    """States on the CPU with no updates. The bins have `sizes`, between the kept axes."""
    cdef View shape
    before, after = tuple(before), tuple(after)
    shape.ndim = read_extents((*before, *sizes, *after), shape.shape, "size")
    return new_states(aggregation, backend_for(None), &shape, len(before), len(after))


def restore_states(
    Aggregation aggregation not None, shapes, arrays, States bin_counts, overflowed, digits
):
    """Unpickle States. Their pickles pass between workers, and are not meant to be stored."""
    cdef States states = empty_states(aggregation, *shapes)
    states.is_fresh, states.overflowed = False, overflowed
    for table, array in zip(states.arrays(), arrays, strict=True):
        table[...] = array
    if aggregation.spills:
        states.exact.forget_digits()
        for (number, name), rows in digits.items():
            states.add_digits(number, name, rows)
    if states.bin_counts is not None:
        states.bin_counts.put(None, bin_counts)
    return states


cdef cnp.ndarray checked_bins(bins, int64_t count):
    """A private vector of the bins' numbers, which must be below `count`."""
    if bins is None:
        return None
    cdef cnp.ndarray copy = np.array(bins, np.int64)
    cdef const int64_t[::1] numbers = copy
    for k in range(numbers.shape[0]):
        if not 0 <= numbers[k] < count:
            raise IndexError(f"bin {numbers[k]} is out of bounds for {count} bins")
    return copy


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class States:
    """One dense table of states for each reducer of an Aggregation. For one thread at a time."""

    def __init__(self):
        raise TypeError("States come from states_for or empty_states")

    @property
    def shape(self):
        return as_tuple(self.layout.shape, self.layout.ndim)

    @property
    def before(self):
        return self.shape[: self.before_ndim]

    @property
    def sizes(self):
        return self.shape[self.before_ndim : self.layout.ndim - self.after_ndim]

    @property
    def after(self):
        return self.shape[self.layout.ndim - self.after_ndim :]

    @property
    def nbytes(self):
        counts = 0 if self.bin_counts is None else self.bin_counts.nbytes
        spilled = 0 if self.exact is None else self.exact.nbytes
        return self.cells * self.aggregation.cell_bytes + counts + spilled

    def __sizeof__(self):
        return object.__sizeof__(self) + self.nbytes

    def __reduce__(self):
        shapes = self.before, self.sizes, self.after
        digits = {
            (number, name): self.digits(number, name)
            for number in range(self.aggregation.table_count) for name in self.sums(number)
        }
        return restore_states, (
            self.aggregation, shapes, self.arrays(), self.bin_counts, self.overflowed, digits
        )

    cdef Storage storage(self, int number):
        return self.first_table if number == 0 else <Storage> self.other_tables[number - 1]

    cdef char* table(self, int number) except? NULL:
        if self.first_table is None:
            raise ValueError("these states have been finalized")
        if number == BIN_COUNTS:
            return self.bin_counts.table(0)
        return self.storage(number).data

    cdef int describe(self, Scatter* work) except -1:
        """Make the tables the target of a scatter. Its other fields are the caller's to set."""
        cdef int k
        work.skip_nan = self.aggregation.skip_nan
        work.reduction_count = self.aggregation.table_count
        work.fresh_cells = self.cells if self.is_fresh else 0
        for k in range(work.reduction_count):
            work.reductions[k] = self.aggregation.reductions[k]
            work.reductions[k].cells = self.table(k)
        if self.exact is not None:
            collect_garbage(self)
            work.spill = <Spill*> <uintptr_t> self.exact.start()
        return 0

    cdef int initialize(self) except -1:
        """Give the identity to tables that no kernel has filled."""
        cdef int k
        if self.is_fresh and self.cells:
            for k in range(self.aggregation.table_count):
                self.backend.reset(
                    self.aggregation.reductions[k].reducer, self.table(k), self.cells, NULL
                )
        self.is_fresh = False
        return 0 if self.bin_counts is None else self.bin_counts.initialize()

    def arrays(self):
        """A writable view of each table's bytes, in the shape (outer, bins, row, state)."""
        cdef cnp.npy_intp shape[4]
        cdef cnp.ndarray array
        require_host(self)
        self.initialize()
        shape[0], shape[1], shape[2] = self.outer, self.bins, self.row
        arrays = []
        for k in range(self.aggregation.table_count):
            shape[3] = state_size(self, k)
            array = cnp.PyArray_SimpleNewFromData(4, shape, cnp.NPY_UINT8, self.table(k))
            cnp.set_array_base(array, self.storage(k))
            arrays.append(array)
        return arrays

    def positions(self):
        """A writable view of the positions in each table that keeps them; -1 stands for none."""
        return [
            array.view(np.int64)[..., array.shape[3] // WORD - 1].reshape(self.shape)
            for reducer, array in zip(self.aggregation.reducers, self.arrays())
            if REDUCERS[<int> reducer.id].keeps_position
        ]

    def sums(self, int number):
        """The exact sums in a table's states, by name, and the words that hold each one's doubles.

        A sum is those doubles plus its `digits`. Word 0 counts the values. The word after each
        sum's doubles is an address, which must not be written or copied to other States.
        """
        return self.exact.columns(checked_storage(self, number)) if spills(self, number) else {}

    def digits(self, int number, name):
        """Rows of (cell, place, digit), each of which adds digit * 2^(52 place) to a sum."""
        return self.exact.digits(checked_storage(self, number), name)

    def add_digits(self, int number, name, rows):
        """Add such rows. Raises ValueError for one that is not valid."""
        self.exact.add_digits(checked_storage(self, number), name, rows)

    def canonicalize(self):
        """Give exact sums the doubles and digits that follow from their values alone.

        This is for a private copy, since a MemoryError leaves it spoiled.
        """
        if self.exact is not None:
            checked_storage(self, 0)
            self.exact.canonicalize()

    def occupied(self):
        """The bins, ascending, in which some state is not the identity."""
        cdef uint8_t[::1] marks = np.zeros(self.bins, np.uint8)
        mark_occupied(self, marks)
        return np.flatnonzero(marks).astype(np.int64, copy=False)

    cdef int require_like(self, States other, int64_t bins) except -1:
        """Raise unless `other` differs only in having so many `bins`."""
        if (
            other is None or other.aggregation.reducers != self.aggregation.reducers
            or (other.bin_counts is None) != (self.bin_counts is None)
            or (other.outer, other.bins, other.row) != (self.outer, bins, self.row)
            or other.backend is not self.backend
        ):
            raise ValueError("cannot merge states of other ops, another shape or another device")
        return 0

    cdef int copy_bins(self, const int64_t[::1] bins, States part, bint to_part) except -1:
        """Copy between these `bins`, or all if they are None, and all the bins of `part`."""
        cdef const int64_t* numbers = <const int64_t*> NULL if bins is None else &bins[0]
        cdef int64_t count = part.bins, size, block
        cdef char* mine
        cdef char* theirs
        for k in range(self.aggregation.table_count if part.cells else 0):
            size, mine, theirs = self.row * state_size(self, k), self.table(k), part.table(k)
            with nogil:
                for block in range(self.outer):
                    copy_runs(
                        mine + block * self.bins * size, numbers, theirs + block * count * size,
                        count, size, to_part,
                    )
        if self.bin_counts is not None:
            self.bin_counts.copy_bins(bins, part.bin_counts, to_part)
            part.bin_counts.is_fresh = False
        return 0

    cpdef States take(self, bins=None):
        """A copy of these bins as a part, which has one axis of them. None copies everything."""
        require_host(self)
        numbers = checked_bins(bins, self.bins)
        sizes = self.sizes if bins is None else (len(numbers),)
        cdef States part = empty_states(self.aggregation, self.before, sizes, self.after)
        self.initialize()
        self.copy_bins(numbers, part, True)
        if self.exact is not None and self.exact.nbytes:
            part.exact.adopt()
        part.is_fresh, part.overflowed = False, self.overflowed
        return part

    cpdef int put(self, bins, States part, bint consume=False) except -1:
        """Overwrite these bins, or all for None, with those of `part`. It never fails midway.

        With `consume`, the part may not be used again, and exact sums then need no new memory.
        """
        require_host(self)
        numbers = checked_bins(bins, self.bins)
        self.require_like(part, self.bins if bins is None else len(numbers))
        self.initialize()
        part.initialize()
        self.table(0)  # raises once they are finalized
        if self.exact is not None:
            if not consume or part is self or part.exact.is_shared:
                part = part.take()
            self.exact.absorb(part.exact)
        self.overflowed |= part.overflowed
        self.copy_bins(numbers, part, False)
        if self.exact is not None:
            part.first_table = part.other_tables = None
        return 0

    cpdef int merge(self, States later, at=None, bint by_position=False) except -1:
        """Take in States whose updates come after these, and which do not change.

        With `at`, `later` is a part that holds those bins, which are distinct. With `by_position`,
        the updates may interleave: of two states that keep a position, the earlier counts first.
        Without `at`, a MemoryError can leave exact sums half merged.
        """
        cdef States part
        cdef int k, reducer
        if self.exact is not None:
            collect_garbage(self)
        if at is not None:
            part = self.take(at)
            part.merge(later, None, by_position)
            return self.put(at, part, True)
        self.require_like(later, self.bins)
        self.initialize()
        later.initialize()
        if by_position and self.positions():
            later = later.take()
            put_earlier_first(self, later)
        elif self.exact is not None and later.exact is self.exact:
            later = later.take()
        for k in range(self.aggregation.table_count if self.cells else 0):
            reducer = self.aggregation.reductions[k].reducer
            if spills(self, k):
                self.exact.merge(checked_storage(self, k), later.exact, checked_storage(later, k))
                continue
            watch_overflow()
            self.backend.merge(reducer, self.table(k), self.cells, later.table(k))
            self.overflowed |= has_overflowed() and REDUCERS[reducer].reports_overflow
        self.overflowed |= later.overflowed
        return 0 if self.bin_counts is None else self.bin_counts.merge(later.bin_counts)

    def read_as(self, Aggregation aggregation not None):
        """These very tables, under an Aggregation that runs some of their reducers."""
        cdef States other = States.__new__(States)
        self.initialize()
        self.table(0)  # raises once they are finalized
        if aggregation.bin_counting is not None and self.bin_counts is None:
            raise ValueError("these states have no counts of their bins")
        numbers = [self.aggregation.reducers.index(each) for each in aggregation.reducers]
        other.first_table, *other.other_tables = [self.storage(k) for k in numbers]
        other.aggregation, other.backend, other.layout = aggregation, self.backend, self.layout
        other.before_ndim, other.after_ndim = self.before_ndim, self.after_ndim
        other.outer, other.bins, other.row = self.outer, self.bins, self.row
        other.cells = self.cells
        if aggregation.spills:
            other.exact, self.exact.is_shared = self.exact, True
        other.bin_counts = None if aggregation.bin_counting is None else self.bin_counts
        return other

    def to_host(self):
        """These States if they are on the CPU, and otherwise a copy there."""
        if self.backend.is_host:
            return self
        cdef States copy = empty_states(self.aggregation, self.before, self.sizes, self.after)
        self.initialize()
        for k in range(self.aggregation.table_count if self.cells else 0):
            self.backend.download(copy.table(k), self.table(k), self.cells * state_size(self, k))
        copy.is_fresh, copy.overflowed = False, self.overflowed
        if self.bin_counts is not None:
            copy.bin_counts = self.bin_counts.to_host()
        return copy

    cpdef list finalize(self, bint keep=False):
        """One tensor for each op. Unless `keep` is set, the results may take over the tables.

        An overflow is only noted in `overflowed`, for the caller to report once `out` is written.
        """
        self.initialize()
        cdef list outputs = self.aggregation.outputs, results = [None] * len(outputs)
        for k in range(len(outputs)):
            results[k] = self.read(<Output> outputs[k], keep)
        if not keep:
            self.first_table = self.other_tables = None
        return results

    cdef TensorBase finalize_one(self):
        """`finalize`, for an Aggregation of one op."""
        self.initialize()
        cdef TensorBase result = self.read(<Output> self.aggregation.outputs[0], False)
        self.first_table = self.other_tables = None
        return result

    cdef TensorBase read(self, Output output, bint keep):
        cdef Finalize work = output.work
        cdef TensorBase result
        work.cells, work.bins, work.row = self.cells, self.cells, 1
        if output.table != BIN_COUNTS:
            work.states = self.table(output.table)
        if output.counter != NO_TABLE:
            work.counts = <int64_t*> self.table(output.counter)
        if output.counter == BIN_COUNTS:
            work.bins, work.row = self.bin_counts.cells, self.row
        if output.checks_fit and self.cells:
            require_fit(self, output.statistic, work)

        self.layout.dtype = output.dtype
        if output.in_place and not keep:
            self.layout.data = <char*> work.states
            set_dense_strides(&self.layout, False)
            result = new_tensor(self.storage(output.table), &self.layout, False)
        else:
            result = allocate(self.backend, &self.layout, False, False)
        work.out = result.layout.data
        if not output.in_place:  # a result with its state's dtype cannot overflow
            watch_overflow()
        if self.cells and not self.backend.finalize(&work):
            raise ValueError(f"the weights of {output.statistic.op} cannot be negative")
        self.overflowed |= not output.in_place and has_overflowed() and self.backend.is_host
        for dtype in output.casts:
            with Deferred() as errors:
                result = duplicate(result, code_of(dtype), self.backend)
            self.overflowed |= <bint> errors.overflowed
        return result


cdef inline int64_t state_size(States states, int number) noexcept:
    return REDUCERS[states.aggregation.reductions[number].reducer].state_size


cdef inline bint spills(States states, int number) noexcept:
    cdef Aggregation aggregation = states.aggregation
    return 0 <= number < aggregation.table_count and (
        REDUCERS[aggregation.reductions[number].reducer].spills
    )


cdef Storage checked_storage(States states, int number):
    """That of a table that has been filled, and not finalized."""
    if not 0 <= number < states.aggregation.table_count:
        raise IndexError(f"these states have no table {number}")
    states.initialize()
    states.table(number)
    return states.storage(number)


cdef int collect_garbage(States states) except -1:
    if not states.is_fresh and states.first_table is not None:
        states.exact.collect_garbage()
    return 0


cdef int require_host(States states) except -1:
    if not states.backend.is_host:
        raise NotImplementedError("parts of states on a GPU cannot be taken or read")
    return 0


cdef void copy_runs(
    char* table, const int64_t* bins, char* part, int64_t count, int64_t size, bint to_part
) noexcept nogil:
    """Copy `count` bins of `size` bytes, each run of consecutive ones at once. NULL is all."""
    cdef int64_t first = 0, last
    cdef char* place
    while first < count:
        last = count if bins == NULL else first + 1
        while last < count and bins[last] == bins[last - 1] + 1:
            last += 1
        place = table if bins == NULL else table + bins[first] * size
        if to_part:
            memmove(part + first * size, place, (last - first) * size)
        else:
            memmove(place, part + first * size, (last - first) * size)
        first = last


cdef int mark_occupied(States states, uint8_t[::1] marks) except -1:
    cdef Storage identity
    cdef int64_t size, _block, bin, cell
    cdef const char* row
    require_host(states)
    for k in range(0 if states.is_fresh else states.aggregation.table_count):
        size, row = state_size(states, k), states.table(k)
        reducer = states.aggregation.reductions[k].reducer
        identity = new_table(states.backend, reducer, 1, UINT8)
        states.backend.reset(reducer, identity.data, 1, NULL)
        with nogil:
            for _block in range(states.outer):
                for bin in range(states.bins):
                    cell = 0
                    while cell < states.row and not marks[bin]:
                        marks[bin] = memcmp(row + cell * size, identity.data, size) != 0
                        cell += 1
                    row += states.row * size
    return 0 if states.bin_counts is None else mark_occupied(states.bin_counts, marks)


cdef int put_earlier_first(States first, States second) except -1:
    """Exchange the states for which that of `second` has the earlier position."""
    for reducer, ours, theirs in zip(first.aggregation.reducers, first.arrays(), second.arrays()):
        if REDUCERS[<int> reducer.id].keeps_position:
            ours, theirs = ours.view(np.int64), theirs.view(np.int64)
            last = ours.shape[3] - 1
            swapped = (theirs[..., last] >= 0) & (theirs[..., last] < ours[..., last])
            ours[swapped], theirs[swapped] = theirs[swapped], ours[swapped]
    return 0


cdef int require_fit(States states, statistic, Finalize work) except -1:
    """Raise unless the narrower dtypes hold the integer result of every bin that is not filled."""
    work.dtype = states.layout.dtype = work.result_dtype
    cdef TensorBase wide = allocate(states.backend, &states.layout, False, False)
    work.out = wide.layout.data
    memset(work.fill, 0, sizeof(work.fill))
    states.backend.finalize(&work)
    for value in (int(call(np.min, wide)), int(call(np.max, wide))):
        for dtype in statistic.must_fit:
            if not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
                raise OverflowError(
                    f"{statistic.op!r} gives {value}, which does not fit in {dtype}"
                )
    return 0


cdef Storage start_states(int reducer, TensorBase cells):
    """For a reducer that is not `in_cell`: a dense table whose states start from dense cells."""
    cdef Backend backend = cells.memory.backend
    cdef int64_t count = count_of(&cells.layout)
    cdef Storage states = new_table(backend, reducer, count, INT64)
    if cells.layout.dtype != REDUCERS[reducer].value_dtype:
        cells = duplicate(cells, REDUCERS[reducer].value_dtype, backend)
    if count:
        backend.reset(reducer, states.data, count, cells.layout.data)
    return states


cdef TensorBase finish_states(int reducer, int result, Storage states, const View* like):
    """A result of each state in such a table, with the shape and dtype of `like`.

    An overflow shows in the processor's flag.
    """
    cdef View layout = like[0]
    cdef TensorBase cells = allocate(states.backend, &layout, False, False)
    cdef Finalize work
    memset(&work, 0, sizeof(work))
    work.reducer, work.result, work.count_result = reducer, result, -1
    work.result_dtype = REDUCERS[reducer].result_dtypes[result]
    work.states, work.cells = states.data, count_of(like)
    work.out, work.dtype = cells.layout.data, like.dtype
    if work.cells:
        states.backend.finalize(&work)
    return cells
