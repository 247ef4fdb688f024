"""The compiled part of Bins: the rule for each axis, and its place in an Access."""

cimport cython
from libc.math cimport INFINITY, NAN, ceil, isfinite
from libc.stdint cimport INT32_MAX, INT64_MAX, INT64_MIN, int32_t, int64_t, uint64_t

from ctensor._array.convert cimport duplicate, require_device, snapshot
from ctensor._array.tensor cimport TensorBase
from ctensor._core.abi cimport COMPLEX64, DROP, INT64, MAX_DIMS, SKIPPED, UINT64, Access, View
from ctensor._core.binning cimport (
    CELL_ZERO, CELL_ZERO_BITS, EVEN, INTEGRAL, LINEAR, LOGARITHMIC, MAX_CELLS, Binning,
    binning_bytes, cell_of, even_cell, even_point, integer_edges_of, magnitude_of, set_binning,
    starts_of, tops_of,
)
from ctensor._core.layout cimport count_of
from ctensor._core.storage cimport Backend, backend_for
from ctensor._indexed.access cimport Lowering
from ctensor._indexed.indexer cimport Indexer

import numpy as np

from ctensor._indexed.types import RAISE

# These affect only speed.
cdef enum:
    CELLS_PER_BIN = 16
    FEWEST_CELLS = 256
    BINS_PER_POINT = 4  # with more, a pass over the starts costs more than searching them
    CROWDED_SHARE = 8  # logarithmic cells are tried once one start in this many shares its cell

cdef enum:
    WIDEST_DOUBT = 1 << 30  # a quarter of a cell


cdef TensorBase blank_rule(int64_t count, int64_t cells):
    cdef TensorBase memory = snapshot(np.zeros((binning_bytes(count, cells) + 7) // 8, np.int64))
    rule_in(memory).count, rule_in(memory).cells = count, cells
    return memory


cdef inline Binning* rule_in(TensorBase memory) noexcept:
    return <Binning*> memory.layout.data


cdef bint span_cells(Binning* rule, double low, double high, int64_t cells) noexcept:
    """Spread `cells` from `low` to `high`, or else any cells at all and return False."""
    rule.origin, rule.scale, rule.offset = low, cells / (high - low), CELL_ZERO
    if isfinite(low) and 0 < rule.scale < INFINITY:
        return True
    rule.origin, rule.scale = 0, 1
    return False


cdef (int64_t, int64_t) drift(const Binning* rule, const double[::1] starts) noexcept:
    """The least and the most by which a start lies past its own cell's, in fixed point."""
    cdef int64_t least = INT64_MAX, most = INT64_MIN, past, k
    for k in range(starts.shape[0]):
        past = even_point(rule, starts[k]) - (<uint64_t> (CELL_ZERO_BITS + k) << 32)
        least, most = min(least, past), max(most, past)
    return least, most


cdef bint fit_evenly(Binning* rule, const double[::1] starts) noexcept:
    cdef int64_t least, most
    cdef double grain = 1 if rule.count <= MAX_CELLS else 1 << 11  # of `even_point`
    if not span_cells(rule, starts[0], starts[rule.count], rule.count):
        return False
    rule.offset += (grain - 1) * 2.0 ** 20
    least, most = drift(rule, starts)
    rule.offset += (grain - least) / 2.0 ** 32
    least, most = drift(rule, starts)
    rule.spacing, rule.doubt, rule.sure = EVEN, most, 0
    return least >= 0 and most < WIDEST_DOUBT


cdef int64_t fit_table(Binning* rule, const double[::1] starts, int spacing) noexcept:
    """Fill in the table, and return how many starts share their cell with the one before."""
    cdef double low = INFINITY, high = -INFINITY, x
    cdef int32_t* tops = tops_of(rule)
    cdef int64_t crowded = 0, cell, k
    for k in range(starts.shape[0]):
        if isfinite(starts[k]) and (spacing == LINEAR or starts[k] > 0):
            x = starts[k] if spacing == LINEAR else magnitude_of(starts[k])
            low, high = min(low, x), max(high, x)
    rule.spacing = spacing
    span_cells(rule, low, high, rule.cells - 1)
    for cell in range(-2, rule.cells + 1):
        tops[cell] = -1
    for k in range(starts.shape[0]):
        if starts[k] == starts[k]:
            cell = cell_of(rule, starts[k])
            crowded += tops[cell] >= 0
            tops[cell] = k
    for cell in range(rule.cells + 1):
        tops[cell] = max(tops[cell], tops[cell - 1])
    return crowded


cdef void fit_coarsely(Binning* rule, const double[::1] starts) noexcept:
    """Fill in a small LINEAR table by bisection, which reads only a few of the starts."""
    cdef int32_t* tops = tops_of(rule)
    cdef int64_t low = -1, high, middle, cell
    rule.spacing, (tops - 2)[0] = LINEAR, -1
    span_cells(rule, starts[1], starts[rule.count - 1], rule.cells - 1)
    for cell in range(-1, rule.cells + 1):
        high = rule.count
        while low < high:
            middle = (low + high + 1) // 2
            if starts[middle] == starts[middle] and cell_of(rule, starts[middle]) <= cell:
                low = middle
            else:
                high = middle - 1
        tops[cell] = low


cdef TensorBase real_rule(const double[::1] starts, int64_t points):
    cdef int64_t count = starts.shape[0] - 1, crowded, k
    cdef Binning even
    cdef TensorBase memory
    even.count, even.cells = count, 0
    if count // BINS_PER_POINT > max(points, <int64_t> FEWEST_CELLS):
        memory = blank_rule(count, FEWEST_CELLS)
        fit_coarsely(rule_in(memory), starts)
    elif fit_evenly(&even, starts):
        memory = blank_rule(count, 0)
        rule_in(memory)[0] = even
    else:
        memory = blank_rule(count, min(max(CELLS_PER_BIN * count, FEWEST_CELLS), MAX_CELLS))
        crowded = fit_table(rule_in(memory), starts, LINEAR)
        if crowded > count // CROWDED_SHARE:
            if fit_table(rule_in(memory), starts, LOGARITHMIC) >= crowded:
                fit_table(rule_in(memory), starts, LINEAR)
    cdef double* kept = starts_of(rule_in(memory)) - 1
    kept[0], kept[count + 2] = -INFINITY, NAN
    for k in range(count + 1):
        kept[k + 1] = starts[k]
    return memory


cdef TensorBase integer_rule(const int64_t[::1] edges, bint is_unsigned):
    cdef TensorBase memory = blank_rule(edges.shape[0] - 1, 0)
    cdef Binning* rule = rule_in(memory)
    cdef int64_t* kept = integer_edges_of(rule)
    cdef int64_t k
    rule.spacing, rule.cells = INTEGRAL, rule.count
    for k in range(edges.shape[0]):
        kept[k] = edges[k] ^ (INT64_MIN if is_unsigned else 0)
        if 0 < k < rule.cells and kept[k] < kept[k - 1]:
            rule.cells = k
    return memory


cdef TensorBase rule_for(TensorBase column, limits, bint keep_outsiders):
    cdef TensorBase memory
    if not 0 < len(limits) < INT32_MAX - 1:
        raise ValueError(f"an axis needs 1 to {INT32_MAX - 2} edges, not {len(limits)}")
    if column.layout.dtype >= COMPLEX64:
        raise TypeError(f"coordinates must be real numbers, not {column.dtype}")
    if limits.dtype.kind == "f":
        memory = real_rule(limits, count_of(&column.layout))
    else:
        memory = integer_rule(limits.view(np.int64), column.layout.dtype == UINT64)
    cdef Binning* rule = rule_in(memory)
    while rule.spacing == EVEN and column.layout.dtype <= UINT64 and rule.sure <= rule.count:
        if even_cell(even_point(rule, ceil(starts_of(rule)[rule.sure]) - 1)) >= rule.sure:
            break
        rule.sure += 1
    rule.outside = rule.count - 1 if keep_outsiders else SKIPPED
    return memory


cdef limits_in(TensorBase memory, TensorBase column):
    memory = duplicate(memory, INT64, backend_for(None))
    cdef Binning* rule = rule_in(memory)
    words = np.array(<int64_t[:rule.count + 1]> integer_edges_of(rule))
    if rule.spacing != INTEGRAL:
        return words.view(np.float64)
    return words ^ INT64_MIN if column.layout.dtype == UINT64 else words


cdef class BinsBase(Indexer):
    """Its arrays are the coordinates on each axis, and have one shape."""

    _name = "Bins"

    def _install(self, columns, limits, descending=(), bint keep_outsiders=False):
        """`limits` is what `limits_for` gives for each column. Outsiders may join the last bin.

        The axes that are listed as `descending` number their bins from the highest down.
        """
        cdef TensorBase column, rule
        if self.arrays is not None:
            raise TypeError("Bins are immutable")
        held = tuple([snapshot(given) for given in columns])
        if not 0 < len(held) <= (1 if keep_outsiders else MAX_DIMS):
            raise ValueError(f"a sample needs 1 to {MAX_DIMS} dimensions, not {len(held)}")
        rules, sizes = [], []
        for column, bounds in zip(held, limits, strict=True):
            require_device(column, (<TensorBase> held[0]).memory.backend)
            rule = rule_for(column, bounds, keep_outsiders)
            rule_in(rule).descends = len(rules) in descending
            sizes.append(rule_in(rule).count)
            if not column.memory.backend.is_host:
                rule = duplicate(rule, INT64, column.memory.backend)
            rules.append(rule)
        with cython.critical_section(self):
            if self.arrays is None:  # a call in another thread may be reading the rules by now
                for k in range(len(held)):
                    self.modes[k] = DROP
                self.rules, self._sizes, self.arrays = tuple(rules), tuple(sizes), held

    @property
    def _coordinates(self):
        """Views of the sample, one for each axis."""
        self.require_ready()
        return [snapshot(column) for column in self.arrays]

    @property
    def _limits(self):
        """What `_install` was given, with unsigned integers as their bits."""
        self.require_ready()
        return [limits_in(rule, column) for rule, column in zip(self.rules, self.arrays)]

    @staticmethod
    def _require_mode(mode):
        names = mode if isinstance(mode, (tuple, list)) else (mode,)
        if mode is not None and mode is not RAISE and any([name != "drop" for name in names]):
            raise ValueError(f"mode {mode!r} conflicts with Bins, which drop the points outside")

    def _locate(self, bint wide=False):
        """Each point's bin in C order, or -1, as a new tensor: int32 if that holds them."""
        self.require_ready()
        return self.locate(self._sizes, True, wide)

    cdef Indexer for_call(self, Backend backend, object mode, TensorBase source):
        require_device(self.arrays[0], backend)
        if mode is not RAISE:
            self._require_mode(mode)
        return self

    cdef Indexer with_arrays(self, tuple arrays):
        cdef BinsBase other = BinsBase.__new__(BinsBase)
        other.arrays, other.modes = arrays, self.modes
        other.rules, other._sizes = self.rules, self._sizes
        return other

    cdef int lower(
        self, Lowering* lowering, const View* table, object axes, int position, bint along
    ) except -1:
        cdef Access* access = &lowering.access
        Indexer.lower(self, lowering, table, axes, position, along)
        extents = tuple([access.indices[k].size for k in range(access.index_count)])
        if extents != self._sizes:
            raise ValueError(
                f"the Bins have size {self._sizes}, which conflicts with the target's lengths "
                f"{extents} from axis {lowering.axes[0]}; make the target with np.zeros(bins.size)"
            )
        for k in range(access.index_count):
            set_binning(&access.indices[k], rule_in(self.rules[k]))
        return 0
