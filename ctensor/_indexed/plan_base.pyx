"""The compiled part of a Plan: its labels, and their stable sort."""

cimport cython
from libc.stdint cimport INT32_MAX, int64_t

from ctensor._indexed.access cimport (
    Draft, attach_stream, begin, finish, index_tensors, raise_if_out_of_bounds, reaches_nothing,
    read_modes,
)
from ctensor._array.convert cimport assign
from ctensor._array.tensor cimport TensorBase, alias, allocate
from ctensor._core.abi cimport INT32, INT64, MAX_DIMS, Grouping, View
from ctensor._core.layout cimport checked_count, read_extents, set_dense_strides
from ctensor._core.storage cimport Backend, backend_for


cdef class PlanBase:
    @cython.critical_section
    def _install(
        self, TensorBase labels not None, TensorBase offsets not None, TensorBase order,
        TensorBase source, TensorBase grouped_source, source_span, layout, tuple sizes, tuple modes,
    ):
        if self._labels is not None:
            raise TypeError("a Plan is immutable")
        self._offsets, self._order, self._layout = offsets, order, layout
        self._source, self._grouped_source, self._source_span = source, grouped_source, source_span
        self._sizes, self._modes = sizes, modes
        self._labels = labels

    cdef int describe(self, Grouping* grouping) except -1:
        grouping.offsets = <const int64_t*> self._offsets.layout.data
        if self._order is not None:
            grouping.order, grouping.order_dtype = self._order.layout.data, self._order.layout.dtype
        if self._layout is not None:
            grouping.layout = <const void*> <size_t> self._layout.address
        return 0


def locate(indices, sizes, mode, device):
    """Each update's bin in the C order of `sizes`, or -1, as a new tensor of the index's shape."""
    cdef Backend backend = backend_for(device)
    cdef list tensors = index_tensors(indices, backend)
    cdef int modes[MAX_DIMS]
    cdef Draft draft
    cdef View bins, layout
    bins.ndim = read_extents(sizes, bins.shape, "size")
    if bins.ndim != len(tensors):
        raise ValueError(f"size has {bins.ndim} entries for {len(tensors)} indices")
    bins.data = NULL
    bins.dtype = INT64
    layout.dtype = INT32 if checked_count(&bins) <= INT32_MAX else INT64
    set_dense_strides(&bins, False)
    read_modes(mode, bins.ndim, modes, False)
    begin(&draft, &bins, tensors, 0, 0, modes, False)
    layout.ndim = draft.access.ndim
    layout.shape = draft.access.shape
    cdef TensorBase labels = allocate(backend, &layout, False, False)
    if reaches_nothing(&draft):
        raise_if_out_of_bounds(&draft, tensors, None, None, False)
        assign(labels, -1)
        return labels
    attach_stream(&draft, labels)
    finish(&draft, True)
    if not backend.locate(&draft.access):
        raise_if_out_of_bounds(&draft, tensors, None, None, True)
    return labels


def backend_of(TensorBase tensor not None):
    return tensor.memory.backend


def frozen(TensorBase tensor not None):
    """A read-only view of a private tensor, whose whole storage becomes read-only for good."""
    cdef TensorBase view = alias(tensor)
    tensor.readonly = view.readonly = tensor.memory.readonly = True
    tensor.host_array = view.host_array = None
    return view
