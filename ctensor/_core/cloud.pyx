"""A deposit or an interpolation, described for the kernels of either device."""

cimport cython
from libc.stdint cimport uint8_t
from libc.string cimport memset

from ctensor._core.abi cimport BOOL, CLIP, DROP, FLOAT32, FLOAT64, STRICT, WRAP, View
from ctensor._core.layout cimport count_of, is_dense, ranges_meet
from ctensor._core.storage cimport Strided

MODES = {"raise": STRICT, "drop": DROP, "wrap": WRAP, "clip": CLIP}


cdef const View* reals(Strided tensor, int ndim) except NULL:
    if tensor.layout.ndim != ndim or tensor.layout.dtype not in (FLOAT32, FLOAT64):
        raise ValueError(f"expected {ndim} axes of float32 or float64")
    return &tensor.layout


@cython.final
cdef class GridCall:
    """The operands are private views on one device, and the last axis of two of them is channels.

    `axes` has each axis's positions, origin, spacing and mode.
    """

    def __cinit__(
        self, Strided grid not None, list axes not None, Strided values not None, Strided masked,
        int order,
    ):
        cdef Cloud* cloud = &self.cloud
        cdef int dims = len(axes), a
        if not (1 <= dims <= GRID_AXES and 0 <= order <= 3):
            raise ValueError("expected 1 to 3 axes, and an order from 0 to 3")
        cdef const View* nodes = reals(grid, dims + 1)
        cdef const View* rows = reals(values, 2)
        cdef const View* column
        cdef GridAxis* axis
        if rows.shape[1] != nodes.shape[dims]:
            raise ValueError("the grid and the values differ in their channels")
        memset(cloud, 0, sizeof(Cloud))
        cloud.dims, cloud.order, cloud.count = dims, order, rows.shape[0]
        cloud.grid, cloud.dtype = nodes.data, nodes.dtype
        cloud.channels, cloud.channel_stride = nodes.shape[dims], nodes.strides[dims]
        cloud.values, cloud.value_dtype = rows.data, rows.dtype
        cloud.value_stride, cloud.value_channel_stride = rows.strides[0], rows.strides[1]
        for a in range(GRID_AXES - dims):
            cloud.axes[a].size = cloud.axes[a].extent = 1
        for a, (positions, origin, spacing, mode) in enumerate(axes):
            axis, column = &cloud.axes[GRID_AXES - dims + a], reals(<Strided?> positions, 1)
            if column.shape[0] != cloud.count:
                raise ValueError("the positions and the values differ in length")
            axis.size, axis.stride, axis.mode = nodes.shape[a], nodes.strides[a], MODES[mode]
            if axis.size >= 2.0 ** 47:
                raise ValueError(f"axis {a} of the grid is too long, at {axis.size} nodes")
            axis.origin, axis.spacing = origin, spacing
            axis.positions, axis.position_dtype = column.data, column.dtype
            axis.position_stride = column.strides[0]
            prepare_axis(axis[0], order)
        if masked is not None:
            column = &masked.layout
            if column.dtype != BOOL or not is_dense(column, False):
                raise ValueError("expected dense flags")
            if count_of(column) != cloud.count:
                raise ValueError("the flags and the values differ in length")
            cloud.masked = <const uint8_t*> column.data
        self.operands = (grid, tuple(axes), values, masked)

    def accepted(self, int axis):
        """The least and the most that a coordinate may be along `axis`, in units of nodes."""
        if not 0 <= axis < self.cloud.dims:
            raise IndexError(f"there is no axis {axis}")
        cdef const GridAxis* found = &self.cloud.axes[GRID_AXES - self.cloud.dims + axis]
        return found.least_accepted, found.most_accepted


def may_overlap(Strided a not None, Strided b not None):
    return ranges_meet(&a.layout, &b.layout)
