"""The operands of an indexed reduction, read and checked once.

`for_target` serves the scatters. `for_groups`, which Python calls as `parse`, serves the calls
that make their own result: `aggregate`, `accumulate`, `group_softmax`, Dask's tasks and `Plan`.
Only the labels' values are checked later, by the kernel that reads them or by `labels()`.
"""

cimport cython
cimport numpy as cnp
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.stdint cimport INT64_MAX, int64_t, uint64_t
from libc.string cimport memcmp

from ctensor._array.convert cimport duplicate, require_device, snapshot
from ctensor._array.tensor cimport TensorBase, steady
from ctensor._core.abi cimport (
    BFLOAT16, BOOL, CLIP, DROP, FROM_END, INT32, INT64, MAX_DIMS, REPRODUCIBLE, SERIAL, STRICT,
    UINT16, WRAP, Access, Scatter, View,
)
from ctensor._core.dtype cimport code_of
from ctensor._core.layout cimport (
    as_tuple, checked_count, copy_view, count_of, is_dense, normalize_axis, set_dense_strides,
)
from ctensor._core.overflow cimport take_float_errors
from ctensor._core.storage cimport Backend, backend_for
from ctensor._cpu.backend cimport CpuBackend
from ctensor._indexed.access cimport (
    Lowering, attach_modifier, attach_source, attach_stream, broadcast_indices, finish,
    index_tensor, raise_if_out_of_bounds, reaches_nothing,
)
from ctensor._indexed.casting cimport (
    ScatterOp, assigned_values, operand_on, read_summation, strict_values,
)
from ctensor._indexed.indexer cimport Indexer, read_index, read_sizes

import math

import numpy as np

from ctensor._array.convert import is_plain, new
from ctensor._array.dispatch import call
from ctensor._array.views import reshaped, stretched
from ctensor._indexed import bounds, hints
from ctensor._indexed.types import RAISE
from ctensor._indexed.foreign_operands import ForeignOperands
from ctensor._indexed.indexer import shaped, sort_labels
from ctensor._indexed.ops import promoted

cnp.import_array()

cdef CpuBackend host_backend = backend_for(None)
cdef object NO_VALUES = float("nan")  # this very object says that only the index is read


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Request:
    """The updates of one call, and the shape of the table that they go to."""

    def __init__(self):
        raise TypeError("a Request comes from parse")

    cdef int read_updates(
        self, index, values, source, weights, where, mode, ScatterOp op, bint assigning, bint skips
    ) except -1:
        """Complete a request from `for_target`. Unless it `skips`, a masked operand is refused."""
        if not all_plain(index, values, source, weights, where):
            self.foreign = ForeignOperands(index, values, source, weights, where, skips)
            index, values, source, weights, where = self.foreign.data
        set_index(self, index, source, mode, True)
        set_where(
            self, where,
            0 if self.along else max(self.table.ndim - self.axis - self.index.axis_count(), 0),
        )
        if assigning:
            self.values = assigned_values(values, self.target)
        else:
            self.values = strict_values(values, self.target, op, "values")
        if weights is not None:
            if self.table.dtype == BFLOAT16:
                raise TypeError("weights are not defined for bfloat16")
            self.weights = strict_values(weights, self.target, op, "weights")
        return 0

    cdef Request over(self, const View* table):
        """A copy of this request, for another table."""
        cdef Request other = Request.__new__(Request)
        other.backend, other.index, other.summation = self.backend, self.index, self.summation
        other.values, other.weights = self.values, self.weights
        other.where, other.source = self.where, self.source
        other.axis, other.axes, other.along = self.axis, self.axes, self.along
        copy_view(&other.table, table)
        return other

    cdef int lower(self, Lowering* lowering) except -1:
        """Describe the whole call, short of `finish`. Raises if the shapes do not fit together."""
        self.index.lower(lowering, &self.table, self.axes, self.axis, self.along)
        if self.source is None:
            attach_stream(lowering, self.values)
        else:
            attach_source(lowering, self.values, self.source)
        if self.weights is not None:
            attach_modifier(lowering, &lowering.access.weights, self.weights, "weights")
        if self.where is not None:
            attach_modifier(lowering, &lowering.access.where, self.where, "where")
        return 0

    cdef int check_shapes(self) except -1:
        """For a call that does not `run`, which would check them."""
        cdef Lowering lowering
        return self.lower(&lowering)

    cdef bint run(self, Scatter* work) except -1:
        """Fold the updates into the cells of `work`. False if there was nothing to do."""
        cdef Lowering lowering
        cdef Access* access = &lowering.access
        self.lower(&lowering)
        if reaches_nothing(&lowering):
            self.require_valid()
            return False
        if access.stream.dtype == BFLOAT16:
            access.stream.dtype = UINT16
        for k in range(work.reduction_count):
            work.reductions[k].weighted &= self.weights is not None
        work.summation = self.summation
        # An expanded index and its contiguous copy lower differently, but must round alike.
        work.in_order = self.summation == SERIAL or (
            self.along and self.table.ndim > 1 and self.summation == REPRODUCIBLE
        )
        work.trusted = self.index.describe_order(access)
        finish(&lowering, False)
        if run_kernel(self, access, work):
            return True
        self.require_valid()
        if self.is_masked_by_element():
            # Kernels check every index under such a mask, even one whose elements it all skips.
            accept_any_index(access)
            if run_kernel(self, access, work):
                return True
        raise bounds.changed_index_error()

    cdef Request for_counting(self):
        """A request that brings a 1 for each wanted update, to a table of the bins alone."""
        cdef Request other = Request.__new__(Request)
        other.backend, other.index, other.summation = self.backend, self.index, self.summation
        other.values, other.where = operand_on(1, self.backend), self.where
        other.bin_ndim = self.bin_ndim
        lay_out_table(other, 0, self.table.shape + self.axis)
        return other

    cdef bint has_table(self, const View* shape) noexcept:
        return shape.ndim == self.table.ndim and not memcmp(
            shape.shape, self.table.shape, shape.ndim * sizeof(int64_t)
        )

    cdef bint is_masked_by_element(self) except -1:
        """Whether `where` has more axes than the index, and so may skip a part of an update."""
        return self.where is not None and self.where.layout.ndim > len(self.index._shape)

    cdef int product_dtype(self) except -2:
        """That of a value times its weight, in which Python's numbers are weak; or -1."""
        if self.weights is None:
            return -1
        return code_of(promoted(self.factors[0], self.values, self.factors[1], self.weights))

    cpdef int require_valid(self) except -1:
        """Raise IndexError for the first bad label or source that some wanted element uses."""
        cdef Lowering lowering
        cdef TensorBase where = self.where
        self.lower(&lowering)
        if self.is_masked_by_element():
            where = bounds.any_per_update(
                where, lowering.access.ndim, lowering.position, lowering.index_ndim
            )
        return raise_if_out_of_bounds(&lowering, self.index.arrays, where, self.source, False)

    cpdef int require_room(self, double cell_bytes) except -1:
        """Raise MemoryError if the machine cannot hold so many bytes for each cell of the table."""
        cdef double byte_count = count_of(&self.table) * cell_bytes
        if byte_count > 1 << 30:
            bounds.require_room(byte_count, self.sizes, self.is_inferred, self.backend.device)
        return 0

    # The rest serves kernels other than the scatter, which see the updates as three axes.

    @property
    def device(self):
        return self.backend.device

    @property
    def shape(self):
        """The table's: `before`, then `sizes`, then `after`."""
        return as_tuple(self.table.shape, self.table.ndim)

    @property
    def sizes(self):
        """The bins on each indexed axis; None over a target."""
        return as_tuple(self.table.shape + self.axis, self.bin_ndim) or None

    @property
    def before(self):
        return self.shape[: self.axis]

    @property
    def after(self):
        return self.shape[self.axis + self.bin_ndim :]

    @property
    def bins(self):
        return math.prod(self.sizes)

    @property
    def index_shape(self):
        return self.index._shape

    @property
    def updates_shape(self):
        return (*self.before, *self.index._shape, *self.after)

    @property
    def extents(self):
        """The updates' shape as (outer, updates, inner)."""
        return math.prod(self.before), math.prod(self.index._shape), math.prod(self.after)

    def flat_values(self):
        """The values in `extents`. With a source, the middle axis is the one that `rows` reads."""
        outer, count, inner = self.extents
        if self.source is None:
            return shaped(stretched(self.values, self.updates_shape), (outer, count, inner))
        rows = self.values.layout.shape[self.axis]
        if rows == 0:  # no update is wanted, but each needs a row that it may read
            zero = new((), self.values.dtype, self.device, zeroed=True)
            return stretched(zero, (outer, 1, inner))
        return shaped(self.values, (outer, rows, inner))

    def flat_where(self):
        """`where` in `extents`, or None."""
        if self.where is None:
            return None
        extents, index_shape = self.extents, self.index._shape
        if self.is_masked_by_element():
            return shaped(stretched(self.where, self.updates_shape), extents)
        return stretched(shaped(stretched(self.where, index_shape), (extents[1], 1)), extents)

    def rows(self):
        """Each update's row of `flat_values`, valid and not negative; None without a source."""
        if self.source is None:
            return None
        count = self.values.layout.shape[self.axis]
        rows = source_index(self).locate((count,), False, False)
        if rows is None:
            self.source = private_copy(self.source)
            self.require_valid()
            rows = source_index(self).locate((max(count, 1),), True, False)
        return shaped(rows, -1)

    def labels(self):
        """Each update's bin, as a vector that must not be written to.

        It is -1 where the label is dropped or masked, or is invalid and `where` skips its update.
        """
        labels = self.index.locate(self.sizes, False, False)
        if labels is None:
            self.index = self.index.with_arrays(tuple([private_copy(x) for x in self.index.arrays]))
            self.require_valid()
            labels = self.index.locate(self.sizes, True, False)
        if self.foreign is not None and self.foreign.labelled is not None:
            labels = call(np.where, mask_on(self.foreign.labelled, self.backend), labels, -1)
        return shaped(labels, -1)

    def labels_in_place(self):
        """For a kernel that drops labels outside the bins: a vector, and whether any may be bad.

        If the kernel then met one, `labels()` raises unless its update was not wanted.
        """
        cdef Indexer index = self.index
        cdef TensorBase flat
        if (
            index._sizes is None and len(index.arrays) == 1 and index.modes[0] in (STRICT, DROP)
            and (self.foreign is None or self.foreign.labelled is None)
        ):
            flat = reshaped(index.arrays[0], -1)
            if flat is not None and flat.layout.dtype in (INT32, INT64):
                return flat, index.modes[0] == STRICT
        return self.labels(), False

    def sorted(self):
        """The offsets of the bins and the order of the updates, which is None if they ascend."""
        return self.index._sorted() or sort_labels(self.labels(), self.bins)


cdef Request for_target(TensorBase table, tuple axes, int position, bint along, summation):
    """A request that still lacks its updates. The placement is as in `access.begin`."""
    cdef Request request = Request.__new__(Request)
    request.backend, request.summation = table.memory.backend, read_summation(summation)
    request.target, request.axes, request.axis, request.along = table, axes, position, along
    copy_view(&request.table, &table.layout)
    return request


cdef Request for_groups(
    index, values, size, axis, source, weights, where, mode, summation, targets
):
    """A request for a new table. `targets` is None, or the tensors or Nones that results go to."""
    cdef Request request = Request.__new__(Request)
    request.summation = read_summation(summation)
    if all_plain(index, values, source, weights, where):
        read_groups(request, index, values, size, axis, source, weights, where, mode, targets)
    else:
        request.foreign = ForeignOperands(index, values, source, weights, where, True)
        labels, data, rows, factors, wanted = request.foreign.data
        read_groups(request, labels, data, size, axis, rows, factors, wanted, mode, targets)
    return request


cdef int read_groups(
    Request request, index, values, size, axis, source, weights, where, mode, targets
) except -1:
    """The rest of `for_groups`, for operands that have no masks or labels left."""
    if targets is None and all_arrays(index, values, source, weights, where):
        request.backend = host_backend
    else:
        request.backend = backend_of((values, weights, source, where, index, targets), 2)
    set_index(request, index, source, mode, False)
    request.values = operand_on(values, request.backend)
    if weights is not None:
        request.weights, request.factors = operand_on(weights, request.backend), (values, weights)
    cdef View common
    broadcast_indices(request.index.arrays, &common)
    cdef int covered = 0 if values is NO_VALUES else find_axis(request, axis, common.ndim)
    set_where(request, where, request.values.layout.ndim - request.axis - covered)
    if covered and request.source is None:
        match_index(request, &common)
    cdef int64_t sizes[MAX_DIMS]
    find_sizes(request, size, targets, sizes)
    return lay_out_table(request, covered, sizes)


def parse(
    index, values, *, size=None, axis=0, source=None, weights=None, where=None, mode=RAISE,
    summation="reproducible", targets=None,
):
    """A Request from arguments like those of `aggregate`, with all their shapes checked.

    `targets` holds the tensors that results will go to, or Nones. They may settle `size`.
    """
    cdef Request request = for_groups(
        index, values, size, axis, source, weights, where, mode, summation,
        None if targets is None else tuple(targets),
    )
    request.check_shapes()
    return request


def parse_index(index, size, source, mode):
    """A Request without values, and its source, which is checked only when it meets some."""
    cdef Request request = for_groups(
        index, NO_VALUES, size, 0, source, None, None, mode, "serial", None
    )
    source, request.source = request.source, None
    return request, source


def device_of(*operands):
    """The GPU that some operand is on, or else the CPU."""
    return backend_of(operands, 1).device


def operand(data, device):
    """`data` as a private tensor on `device`; only Python's numbers and lists are moved there."""
    return operand_on(data, backend_for(device))


cdef Backend backend_of(tuple operands, int depth):
    """That of the first operand on a GPU, in tuples nested up to `depth` deep; or the CPU's."""
    cdef Backend backend = host_backend
    for operand in operands:
        if isinstance(operand, TensorBase):
            backend = steady(<TensorBase> operand).memory.backend
        elif isinstance(operand, Indexer):
            backend = backend_of((<Indexer> operand).arrays or (), 1)
        elif isinstance(operand, tuple) and depth > 1:
            backend = backend_of(tuple(operand), depth - 1)
        if not backend.is_host:
            break
    return backend


cdef inline bint is_array_or_none(object operand) noexcept:
    return operand is None or cnp.PyArray_CheckExact(operand)


cdef inline bint all_arrays(index, values, source, weights, where) noexcept:
    """Whether each is an ndarray or None, and so is on the CPU."""
    return (
        is_array_or_none(index) and is_array_or_none(values) and is_array_or_none(source)
        and is_array_or_none(weights) and is_array_or_none(where)
    )


cdef bint is_plain_object(object operand) except -1:
    if type(operand) is tuple and len(<tuple> operand) == 1:
        operand = (<tuple> operand)[0]
    # The labels of a Plan or Bins matter only beside those of another operand.
    return (
        cnp.PyArray_CheckExact(operand) or isinstance(operand, (TensorBase, float, int, Indexer))
        or is_plain(operand)
    )


cdef inline bint all_plain(index, values, source, weights, where) except -1:
    return (
        is_plain_operand(index) and is_plain_operand(values) and is_plain_operand(source)
        and is_plain_operand(weights) and is_plain_operand(where)
    )


cdef int set_index(Request request, index, source, mode, bint from_end) except -1:
    if source is not None:
        request.source = index_tensor(source, "source", request.backend)
    if not isinstance(index, Indexer):
        request.index = read_index(index, mode, request.backend, from_end)
        return 0
    (<Indexer> index).require_ready()
    request.index = (<Indexer> index).for_call(request.backend, mode, request.source)
    if request.index._source is not None:
        request.source = request.index._source
    return 0


cdef int set_where(Request request, where, int trailing) except -1:
    """Join the operands' masks to `where`. The updates have `trailing` axes after the index's."""
    if request.foreign is not None:
        where = request.foreign.line_up(len(request.index._shape), trailing, request.source)
    if where is not None:
        request.where = mask_on(where, request.backend)
    return 0


cdef TensorBase mask_on(object where, Backend backend):
    cdef TensorBase mask = snapshot(where)
    if mask.layout.dtype != BOOL and count_of(&mask.layout):
        raise TypeError(f"where must hold booleans, not {mask.dtype}")
    if not mask.memory.backend.is_host:
        require_device(mask, backend)
    return mask if mask.memory.backend is backend else duplicate(mask, BOOL, backend)


cdef int find_axis(Request request, axis, int index_ndim) except -1:
    """Set the first axis of the values that the index addresses, and return how many it does."""
    if request.values.layout.ndim == 0 and request.index._source_span is not None:
        # A scalar is the same, whichever row the Plan's source names.
        request.values = stretched(request.values, request.index._source_span)
    cdef int ndim = request.values.layout.ndim
    cdef int covered = 1 if request.source is not None else index_ndim if ndim else 0
    if type(axis) is tuple:
        raise TypeError(
            f"axis must be one integer, not {axis}: give the first of the axes, and an index with "
            "the shape of all of them"
        )
    request.axis = normalize_axis(axis, ndim + (covered == 0))
    if request.axis + covered > ndim:
        raise ValueError(
            f"values of shape {request.values.shape} needs {covered} axes from axis "
            f"{request.axis} to match an index of shape {request.index._shape}"
        )
    return covered


cdef int match_index(Request request, View* common) except -1:
    """Broadcast the index against the values. Labels stretch for that; a Plan or Bins do not."""
    cdef Indexer index = request.index
    cdef const int64_t* extents = request.values.layout.shape + request.axis
    cdef bint stretches = False
    for d in range(common.ndim):
        if common.shape[d] == 1 and extents[d] != 1 and index._sizes is None:
            common.shape[d], stretches = extents[d], True
        elif extents[d] != 1 and extents[d] != common.shape[d]:
            raise hints.mismatch(request.values.shape, index._shape, request.axis)
    if stretches:
        shape = as_tuple(common.shape, common.ndim)
        index.arrays = tuple([stretched(labels, shape) for labels in index.arrays])
    return 0


cdef int find_sizes(Request request, size, targets, int64_t* sizes) except -1:
    """Set `bin_ndim` and so many `sizes`: those stated, or else those that the labels imply."""
    cdef tuple stated = stated_sizes(request, size, targets), arrays = request.index.arrays
    cdef int is_huge, k
    request.is_inferred = stated is None
    request.bin_ndim = len(arrays if stated is None else stated)
    if request.bin_ndim > MAX_DIMS:
        raise ValueError(f"a tensor has at most {MAX_DIMS} dimensions; the result has more")
    if stated is None and request.foreign is not None:
        arrays = tuple(request.foreign.visible(arrays))
    for k in range(request.bin_ndim):
        extent = implied_size(<TensorBase> arrays[k]) if stated is None else stated[k]
        sizes[k] = PyLong_AsLongLongAndOverflow(extent, &is_huge)
        if is_huge:
            stated = stated or tuple([implied_size(labels) for labels in arrays])
            byte_count = 8 * min(math.prod(stated), 1e300)
            bounds.require_room(byte_count, stated, request.is_inferred, request.backend.device)
            raise ValueError(f"size holds {extent}, which does not fit in 64 bits")
    return 0


cdef tuple stated_sizes(Request request, size, targets):
    """The index's own sizes, or `size`, or those of a target. None if the labels may decide."""
    cdef Indexer index = request.index
    if index._sizes is not None:
        if size is not None and read_sizes(size, len(index._sizes)) != index._sizes:
            raise hints.size_conflict(size, index._name, index._sizes)
        return index._sizes
    cdef int count = len(index.arrays), k
    if size is not None:
        return read_sizes(size, count)
    for target in () if targets is None else <tuple> targets:
        if target is not None and target.ndim >= request.axis + count:
            return target.shape[request.axis : request.axis + count]
    for k in range(count):
        if index.modes[k] in (WRAP, CLIP):
            raise ValueError(f"mode {'wrap' if index.modes[k] == WRAP else 'clip'!r} needs size")
    return None


@cython.nonecheck(True)
cpdef object implied_size(TensorBase labels):
    """One more than the largest label of a private tensor, and at least 0."""
    if count_of(&labels.layout) == 0:
        return 0
    if labels.memory.backend.is_host and labels.layout.dtype in (INT32, INT64) and (
        is_dense(&labels.layout, False) or is_dense(&labels.layout, True)
    ):
        return <uint64_t> host_backend.largest_label(&labels.layout) + 1  # it may be 2**63
    return max(int(call(np.max, labels)) + 1, 0)


cdef int lay_out_table(Request request, int covered, const int64_t* sizes) except -1:
    """The table has the values' shape, with the bins in place of the `covered` axes."""
    cdef const View* values = &request.values.layout
    cdef View* table = &request.table
    cdef int count = request.bin_ndim, d
    cdef double cells = 1
    table.dtype, table.ndim = BOOL, values.ndim - covered + count
    if table.ndim > MAX_DIMS:
        raise ValueError(f"a tensor has at most {MAX_DIMS} dimensions; the result has more")
    for d in range(table.ndim):
        if d < request.axis:
            table.shape[d] = values.shape[d]
        elif d >= request.axis + count:
            table.shape[d] = values.shape[d - count + covered]
        else:
            table.shape[d] = sizes[d - request.axis]
        cells *= table.shape[d]
    if cells > <double> (INT64_MAX // 2):
        bounds.require_room(8 * cells, request.sizes, request.is_inferred, request.backend.device)
    checked_count(table)
    set_dense_strides(table, False)
    return 0


cdef Indexer source_index(Request request):
    return read_index(stretched(request.source, request.index._shape), RAISE, request.backend, True)


cdef TensorBase private_copy(TensorBase labels):
    """Labels that no other thread can rewrite between their check and their use."""
    return duplicate(labels, labels.layout.dtype, labels.memory.backend)


cdef inline bint run_kernel(Request request, const Access* access, const Scatter* work) except -1:
    take_float_errors()
    if not request.backend.scatter(access, work):
        return False
    if request.backend.is_host:
        request.errors |= take_float_errors()
    return True


cdef void accept_any_index(Access* access) noexcept:
    """Wrapping leaves every valid index as it is."""
    for k in range(access.index_count):
        if access.indices[k].mode in (FROM_END, STRICT):
            access.indices[k].mode = WRAP
    if access.source.operand.data != NULL:
        access.source.mode = WRAP
        # A Plan's sorted copy of the source would not be wrapped.
        access.grouping.offsets = NULL
        access.grouping.order = access.grouping.source = NULL
