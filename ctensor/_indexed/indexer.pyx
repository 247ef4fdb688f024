"""The one interface of integer labels, Plans and Bins.

`Indexer` itself serves labels. `PlanBase` and `BinsBase` (grid/binning.pyx) override what differs.
Users see the subclasses, so the names that Python code needs begin with an underscore.
"""

cimport cython
from cpython.number cimport PyNumber_Index
from libc.stdint cimport INT32_MAX, int64_t

from ctensor._array.convert cimport assign, duplicate, require_device
from ctensor._array.tensor cimport TensorBase, alias, allocate
from ctensor._core.abi cimport BOOL, DROP, FROM_END, INT32, INT64, STRICT, WRAP, Access, View
from ctensor._core.layout cimport (
    as_tuple, checked_count, copy_view, read_extents, reshape_strides, set_dense_strides,
)
from ctensor._core.storage cimport Backend
from ctensor._indexed.access cimport (
    Lowering, attach_stream, begin, broadcast_indices, finish, index_tensor, index_tensors,
    reaches_nothing, read_modes,
)

import numpy as np

from ctensor._array.convert import copy_of, new
from ctensor._array.dispatch import call
from ctensor._array.views import reshaped, stretched
from ctensor._indexed import hints
from ctensor._indexed.types import RAISE
from ctensor._indexed.gather import take

export_to_torch = None  # ctensor.torch sets this


@cython.freelist(4)
cdef class Indexer:
    """Says which bin each update goes to."""

    _name = "index"

    cdef Indexer for_call(self, Backend backend, object mode, TensorBase source):
        """The indexer that serves a call with these options. Raises if they conflict with it."""
        raise NotImplementedError

    cdef Indexer with_arrays(self, tuple arrays):
        """This indexer over copies of its arrays. A Plan's are private, and never need that."""
        cdef Indexer other = Indexer.__new__(Indexer)
        other.arrays, other.modes = arrays, self.modes
        return other

    cdef Indexer with_source(self, TensorBase source):
        """This indexer, for a call whose updates read those rows. Only a Plan needs to know."""
        return self

    cdef bint can_address(self, const View* table, int axis) except -1:
        """Whether `lower` takes a table with these strides. It takes any dense one."""
        return True

    cdef int lower(
        self, Lowering* lowering, const View* table, object axes, int position, bint along
    ) except -1:
        """Begin an Access to `table`, as `access.begin` does."""
        return begin(lowering, table, self.arrays, self.modes, axes, position, along)

    cdef bint describe_order(self, Access* access) except -1:
        """Add any sorted order to `access`. True if its index and source are known to be valid."""
        return False

    cdef TensorBase locate(self, tuple sizes, bint lenient, bint wide):
        """Each update's bin in the C order of `sizes`, or -1, in the index's shape.

        The dtype is int64 if `wide` or if it must be, and otherwise int32. The result is None if
        some label may be invalid, unless `lenient`, which drops or wraps such labels.
        """
        cdef Backend backend = (<TensorBase> self.arrays[0]).memory.backend
        cdef Lowering lowering
        cdef View bins, layout
        bins.data = NULL
        bins.dtype, bins.ndim = BOOL, read_extents(sizes, bins.shape, "size")
        layout.dtype = INT64 if checked_count(&bins) > INT32_MAX or wide else INT32
        set_dense_strides(&bins, False)
        self.lower(&lowering, &bins, None, 0, False)
        for k in range(lowering.access.index_count if lenient else 0):
            if self.modes[k] in (FROM_END, STRICT):
                lowering.access.indices[k].mode = WRAP if self.modes[k] == FROM_END else DROP
        layout.ndim, layout.shape = lowering.access.ndim, lowering.access.shape
        cdef TensorBase labels = allocate(backend, &layout, False, False)
        if reaches_nothing(&lowering):
            assign(labels, -1)
            return labels if lenient else None
        attach_stream(&lowering, labels)
        finish(&lowering, True)
        return labels if backend.locate(&lowering.access) else None

    cdef int require_ready(self) except -1:
        if self.arrays is None:
            raise ValueError(f"this {self._name} object was never initialised")
        return 0

    cdef int axis_count(self) except -1:
        """How many of a table's axes it addresses."""
        return len(self.arrays if self._sizes is None else self._sizes)

    @property
    def _shape(self):
        """The shape of the index."""
        cdef View common
        self.require_ready()
        broadcast_indices(self.arrays, &common)
        return as_tuple(common.shape, common.ndim)

    def _sorted(self):
        """The offsets and the order of the updates, if they are at hand; otherwise None."""
        return None


cdef class PlanBase(Indexer):
    """The compiled part of a Plan. To a kernel, it is one index into all its bins in C order."""

    _name = "Plan"

    @cython.critical_section
    def _install(
        self, TensorBase labels not None, TensorBase offsets not None, TensorBase order,
        TensorBase source, source_span, tuple sizes, tuple modes,
    ):
        grouped_source = source if source is None or order is None else take(source, order)
        if self.arrays is not None:
            raise TypeError("a Plan is immutable")
        self._labels, self._offsets, self._order = labels, offsets, order
        self._source, self._grouped_source, self._source_span = source, grouped_source, source_span
        self._sizes, self._modes, self.modes[0] = sizes, modes, DROP
        self.arrays = (labels,)

    cdef Indexer for_call(self, Backend backend, object mode, TensorBase source):
        require_device(self._labels, backend)
        if mode is not RAISE and modes_of(mode, len(self._modes)) != self._modes:
            raise ValueError(f"mode {mode!r} conflicts with the Plan's own, {self.mode!r}")
        if source is None:
            return self
        if self._source is None:
            return self.with_source(source)
        if not call(np.array_equal, stretched(source, self._labels.shape), self._source):
            raise ValueError("source conflicts with the Plan's own")
        return self

    cdef Indexer with_source(self, TensorBase source):
        cdef PlanBase plan = PlanBase.__new__(PlanBase)
        # The source is checked in one order and read in the other, so both must be private.
        source = stretched(source, self._labels.shape)
        source = duplicate(source, source.layout.dtype, source.memory.backend)
        plan._install(
            self._labels, self._offsets, self._order, source, None, self._sizes, self._modes
        )
        return plan

    cdef bint can_address(self, const View* table, int axis) except -1:
        cdef View merged
        return merge_axes(self, table, axis, &merged)

    cdef int lower(
        self, Lowering* lowering, const View* table, object axes, int position, bint along
    ) except -1:
        cdef View merged
        merge_axes(self, table, position, &merged)  # its shape serves for checks in any case
        return begin(lowering, &merged, self.arrays, self.modes, None, position, False)

    cdef bint describe_order(self, Access* access) except -1:
        access.grouping.offsets = <const int64_t*> self._offsets.layout.data
        if self._order is not None:
            access.grouping.order = self._order.layout.data
            access.grouping.order_dtype = self._order.layout.dtype
        if access.source.operand.data == NULL:
            return True
        access.grouping.source = self._grouped_source.layout.data
        return self._source_span is not None and self._source_span <= access.source.size

    cdef TensorBase locate(self, tuple sizes, bint lenient, bint wide):
        if wide and self._labels.layout.dtype != INT64:
            return duplicate(self._labels, INT64, self._labels.memory.backend)
        return self._labels

    def _sorted(self):
        return self._offsets, self._order

    @property
    def _torch_tensors(self):
        """What stands for this Plan in PyTorch's graphs.

        torch.compile would trace Python code, but takes a compiled property's value as an input.
        """
        with cython.critical_section(self):
            tensors = self.torch_tensors
        if tensors is None and export_to_torch is not None:
            self.require_ready()
            tensors = export_to_torch(self)
            with cython.critical_section(self):
                self.torch_tensors = tensors
        return tensors


cdef bint merge_axes(PlanBase plan, const View* table, int axis, View* merged) except -1:
    """View `table` with the Plan's axes as one. False if its strides do not allow that."""
    cdef int count = len(plan._sizes), d
    if axis + count > table.ndim or as_tuple(table.shape + axis, count) != plan._sizes:
        raise ValueError(
            f"the Plan has size {plan._sizes[0] if count == 1 else plan._sizes}, which conflicts "
            f"with a target of shape {as_tuple(table.shape, table.ndim)} at axis {axis}"
        )
    copy_view(merged, table)
    if count == 1:
        return True
    merged.ndim -= count - 1
    merged.shape[axis] = plan._offsets.layout.shape[0] - 1
    for d in range(axis + 1, merged.ndim):
        merged.shape[d] = table.shape[d + count - 1]
    return reshape_strides(table, merged)


cdef Indexer read_index(object index, object mode, Backend backend, bint from_end):
    """Integers, or a tuple of them, on the device. With `from_end`, "raise" takes negatives."""
    cdef Indexer labels = Indexer.__new__(Indexer)
    try:
        if isinstance(index, tuple):
            labels.arrays = index_tensors(index, backend)
        else:
            labels.arrays = (index_tensor(index, "index", backend),)
    except TypeError:
        hints.refuse_keys(index)
        raise
    read_modes(mode, len(labels.arrays), labels.modes, from_end)
    return labels


cpdef tuple read_sizes(object size, int count):
    """The `size` argument, for `count` indexed axes."""
    cdef tuple sizes
    try:
        if isinstance(size, (tuple, list)):
            sizes = tuple([PyNumber_Index(extent) for extent in size])
        else:
            sizes = (PyNumber_Index(size),)
    except TypeError:
        raise TypeError(f"size must be an integer or a tuple of them, not {size!r}") from None
    if len(sizes) != count:
        raise ValueError(f"size {size} needs one entry for each of the {count} indices")
    for extent in sizes:
        if extent < 0:
            raise ValueError(f"size cannot be negative, but is {size}")
    return sizes


def modes_of(mode, count):
    """The name of the mode on each of `count` axes."""
    return tuple(mode) if isinstance(mode, (tuple, list)) else (str(mode),) * count


def narrowest(largest):
    return np.int32 if largest < 2**31 else np.int64


def shaped(tensor, shape):
    """A view with that shape if there is one, and otherwise a copy."""
    view = reshaped(tensor, shape)
    return reshaped(copy_of(tensor), shape) if view is None else view


def sort_labels(TensorBase labels not None, bins):
    """The offsets and the order of a private vector of bins or -1. No order if they ascend."""
    count = labels.numel()
    offsets = new(bins + 1, np.int64, labels.device, zeroed=count == 0)
    if count == 0:
        return offsets, None
    order = new(count, narrowest(count), labels.device)
    ascends = labels.memory.backend.group(labels, offsets, order)
    kept = int(offsets[bins])
    if ascends is None:
        ascends = kept == count and (count < 2 or is_identity(order))
    return offsets, None if ascends else order[:kept]


cdef bint is_identity(order) except -1:
    """Whether a permutation ascends. Its ends usually settle that."""
    last = len(order) - 1
    if int(order[0]) != 0 or int(order[last]) != last:
        return False
    return not call(np.any, call(np.less, order[1:], order[:last]))


def frozen(TensorBase tensor not None):
    """A read-only view of a private tensor, whose whole storage becomes read-only for good."""
    cdef TensorBase view = alias(tensor)
    tensor.readonly = view.readonly = tensor.memory.readonly = True
    tensor.host_array = view.host_array = None
    return view
