"""A deposit or an interpolation, described for the kernels of either device."""

cimport cython
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset

from ctensor._core.abi cimport (
    BOOL, CLIP, DROP, FLOAT32, FLOAT64, INT64, STRICT, UINT64, WRAP, View,
)
from ctensor._core.layout cimport as_tuple, count_of, is_dense, ranges_meet
from ctensor._core.storage cimport Strided

import math

import numpy as np

MODES = {"raise": STRICT, "drop": DROP, "wrap": WRAP, "clip": CLIP}


cdef const View* reals(Strided tensor, int ndim) except NULL:
    if tensor.layout.ndim != ndim or tensor.layout.dtype not in (FLOAT32, FLOAT64):
        raise ValueError(f"expected {ndim} axes of float32 or float64")
    return &tensor.layout


cdef int set_scale(GridAxis* axis, origin, spacing) except -1:
    axis.single = isinstance(origin, np.float32) or isinstance(spacing, np.float32)
    axis.origin, axis.spacing = origin, spacing
    if axis.position_dtype not in (INT64, UINT64):
        return 0
    is_integer = isinstance(origin, int)
    if not is_integer and abs(axis.origin) >= 2.0 ** 53:  # it has been rounded already
        return 0
    base, step = math.ceil(origin), int(spacing)
    lowest = 0 if axis.position_dtype == UINT64 else -(<object> 1 << 63)
    if (base - lowest) >> 64:  # no position could equal it
        return 0
    if step == spacing and not step >> 64:
        axis.step = step
    if is_integer or axis.step:
        axis.base = base % (<object> 1 << 64)
        axis.origin = 0 if is_integer else axis.origin - base
    return 0


@cython.final
cdef class GridCall:
    """The operands are private views on one device, and the last axis of two of them is channels.

    `axes` has each axis's positions, origin, spacing and mode. If the grid's `sizes` are given,
    `grid` only stands in for it, with a patch for each point: see `Transfer.patch_stride`.
    """

    def __cinit__(
        self, Strided grid not None, list axes not None, Strided values not None, Strided masked,
        int order, tuple sizes=None,
    ):
        cdef Transfer* transfer = &self.transfer
        cdef int dims = len(axes), a, patched = sizes is not None
        if not (1 <= dims <= GRID_AXES and 0 <= order <= 3):
            raise ValueError("expected 1 to 3 axes, and an order from 0 to 3")
        cdef const View* nodes = reals(grid, patched + dims + 1)
        cdef const View* rows = reals(values, 2)
        cdef const View* column
        cdef GridAxis* axis
        cdef const int64_t* shape = &nodes.shape[patched]
        cdef const int64_t* strides = &nodes.strides[patched]
        if rows.shape[1] != shape[dims]:
            raise ValueError("the grid and the values differ in their channels")
        memset(transfer, 0, sizeof(Transfer))
        if patched:
            transfer.patch_stride = nodes.strides[0] if rows.shape[0] > 1 else 1
            if as_tuple(nodes.shape, dims + 1) != (rows.shape[0], *(order + 1,) * dims) or not (
                transfer.patch_stride and grid.memory.backend.is_host
            ):
                raise ValueError("expected a patch of its own for each point, on the host")
        transfer.dims, transfer.order, transfer.count = dims, order, rows.shape[0]
        transfer.grid, transfer.dtype = nodes.data, nodes.dtype
        transfer.channels, transfer.channel_stride = shape[dims], strides[dims]
        transfer.values, transfer.value_dtype = rows.data, rows.dtype
        transfer.value_stride, transfer.value_channel_stride = rows.strides[0], rows.strides[1]
        for a in range(GRID_AXES - dims):
            transfer.axes[a].size = transfer.axes[a].extent = 1
        for a, (positions, origin, spacing, mode) in enumerate(axes):
            axis, column = &transfer.axes[GRID_AXES - dims + a], &(<Strided?> positions).layout
            if column.ndim != 1 or column.dtype not in (FLOAT32, FLOAT64, INT64, UINT64):
                raise ValueError("expected a vector of float32, float64, int64 or uint64")
            if column.shape[0] != transfer.count:
                raise ValueError("the positions and the values differ in length")
            axis.size = sizes[a] if patched else shape[a]
            axis.stride, axis.mode = strides[a], MODES[mode]
            if axis.size >= 2.0 ** 47:
                raise ValueError(f"axis {a} of the grid is too long, at {axis.size} nodes")
            axis.positions, axis.position_dtype = column.data, column.dtype
            axis.position_stride = column.strides[0]
            set_scale(axis, origin, spacing)
            prepare_axis(axis[0], order)
        if masked is not None:
            column = &masked.layout
            if column.dtype != BOOL or not is_dense(column, False):
                raise ValueError("expected dense flags")
            if count_of(column) != transfer.count:
                raise ValueError("the flags and the values differ in length")
            transfer.masked = <const uint8_t*> column.data
        self.operands = (grid, tuple(axes), values, masked)

    def stencils(self):
        """The node at each place of each point's stencil along each axis, or -1.

        The shape is (axes, points, order + 1). This runs on the host, on one thread.
        """
        cdef const Transfer* transfer = &self.transfer
        cdef const GridAxis* axis
        cdef int64_t anchor, point, a, k
        if not (<Strided> self.operands[0]).memory.backend.is_host:
            raise ValueError("expected a call on the host")
        result = np.full((transfer.dims, transfer.count, transfer.order + 1), -1, np.int64)
        cdef int64_t[:, :, ::1] nodes = result
        for a in range(transfer.dims):
            axis = axis_of(transfer, a)
            for point in range(transfer.count):
                anchor = <int64_t> locate(axis[0], position_at(axis[0], point)).anchor
                if anchor >= 0 and not (transfer.masked != NULL and transfer.masked[point]):
                    for k in range(transfer.order + 1):
                        nodes[a, point, k] = node_at(axis[0], anchor + k)
        return result

    def bounds(self, int axis):
        """The least and the most that a coordinate may be along `axis`, in units of nodes."""
        cdef const GridAxis* found = axis_of(&self.transfer, axis)
        if found.least_accepted > found.most_accepted:
            return 1.0, 0.0
        return found.least, found.most

    def refuses(self, int axis, Strided position not None):
        """Whether `axis` refuses a position: a copy of one of its own, on the host."""
        cdef GridAxis found = axis_of(&self.transfer, axis)[0]
        cdef const View* given = &position.layout
        if given.dtype != found.position_dtype or given.ndim or not position.memory.backend.is_host:
            raise ValueError("expected one position on the host")
        found.positions = given.data
        return locate(found, position_at(found, 0)).anchor == REFUSED


cdef const GridAxis* axis_of(const Transfer* transfer, int axis) except NULL:
    if not 0 <= axis < transfer.dims:
        raise IndexError(f"there is no axis {axis}")
    return &transfer.axes[GRID_AXES - transfer.dims + axis]


def may_overlap(Strided a not None, Strided b not None):
    return ranges_meet(&a.layout, &b.layout)
