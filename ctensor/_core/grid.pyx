"""A deposit or an interpolation, described for the kernels of either device."""

cimport cython
from libc.stdint cimport UINT64_MAX, int64_t, uint8_t
from libc.string cimport memset

from ctensor._core.abi cimport (
    BOOL, CLIP, DROP, FLOAT32, FLOAT64, INT64, STRICT, UINT64, WRAP, View, item_size,
)
from ctensor._core.layout cimport as_tuple, count_of, is_dense, ranges_meet
from ctensor._core.storage cimport Strided

import math

import numpy as np

MODES = {"raise": STRICT, "drop": DROP, "wrap": WRAP, "clip": CLIP}
cdef object float32 = np.float32


cdef const View* reals(Strided tensor, int ndim, bint any_dtype) except NULL:
    if tensor.layout.ndim != ndim or not (any_dtype or tensor.layout.dtype in (FLOAT32, FLOAT64)):
        raise ValueError(f"expected {ndim} axes of float32 or float64")
    return &tensor.layout


cdef int set_positions(Transfer* transfer, tuple positions) except -1:
    """Give the last `dims` axes their columns, from vectors and matrices."""
    cdef const View* view
    cdef GridAxis* axis
    cdef int a = GRID_AXES - transfer.dims
    cdef int64_t column
    for part in positions:
        view = &(<Strided?> part).layout
        if view.ndim not in (1, 2) or view.dtype not in (FLOAT32, FLOAT64, INT64, UINT64):
            raise ValueError("expected 1 or 2 axes of float32, float64, int64 or uint64")
        if view.shape[0] != transfer.count:
            raise ValueError("the positions and the values differ in length")
        for column in range(view.shape[1] if view.ndim == 2 else 1):
            if a < GRID_AXES:
                axis = &transfer.axes[a]
                axis.positions, axis.position_dtype = view.data, view.dtype
                axis.position_stride = view.strides[0]
                if column:
                    axis.positions += column * view.strides[1] * item_size(view.dtype)
            a += 1
    if a != GRID_AXES:
        raise ValueError("expected one column of positions for each axis")
    return 0


cdef int set_scale(GridAxis* axis, origin, spacing) except -1:
    axis.single = isinstance(origin, float32) or isinstance(spacing, float32)
    axis.origin, axis.spacing = origin, spacing
    if axis.position_dtype not in (INT64, UINT64):
        return 0
    is_integer = isinstance(origin, int)
    if not is_integer and abs(axis.origin) >= 2.0 ** 53:  # it has been rounded already
        return 0
    descends = spacing < 0
    base, step = math.floor(origin) if descends else math.ceil(origin), abs(int(spacing))
    lowest = 0 if axis.position_dtype == UINT64 else -(<object> 1 << 63)
    if (base - lowest) >> 64:  # no position could equal it
        return 0
    if step == abs(spacing) and not step >> 64:
        axis.step = step
    if is_integer or axis.step:
        axis.base = base % (<object> 1 << 64)
        axis.origin = 0 if is_integer else axis.origin - base
        if descends:
            axis.mirror, axis.base = UINT64_MAX, ~axis.base
            axis.origin, axis.spacing = 0 - axis.origin, -axis.spacing
    return 0


cdef int set_derivatives(Transfer* transfer, derivatives, spacings) except -1:
    cdef Derivative* derivative
    cdef int a
    transfer.derivatives[0].scale = 1
    for number, orders in enumerate(derivatives):
        derivative = &transfer.derivatives[<int> number]
        derivative.scale = 1
        if len(orders) != transfer.dims or min(orders) < 0:
            raise ValueError("a derivative needs an order of at least 0 for each axis")
        for a, (order, spacing) in enumerate(zip(orders, spacings), GRID_AXES - transfer.dims):
            derivative.orders[a] = min(order, transfer.order + 1)
            prepare_derivative(transfer.axes[a], derivative.orders[a])
            for _ in range(derivative.orders[a] if order <= transfer.order else 0):
                derivative.scale /= <double> spacing
            if math.isinf(derivative.scale):
                raise ValueError(f"spacing {spacing} is too small: the derivative would overflow")
        transfer.derived |= number > 0 or max(orders) > 0
    return 0


@cython.final
cdef class GridCall:
    """The operands are private views on one device, and the last axis of two of them is channels.

    `geometry` is the order, and the axes' origins, spacings and modes. If the grid's `sizes` are
    given, `grid` only stands in for it, with a patch for each point: see `Transfer.patch_stride`.
    Each of the `derivatives` is an order for each axis, and has a column for each channel.
    """

    def __cinit__(
        self, Strided grid not None, tuple positions not None, geometry, Strided values not None,
        Strided masked, tuple sizes=None, derivatives=(),
    ):
        cdef Transfer* transfer = &self.transfer
        cdef int order
        order, origins, spacings, modes = geometry
        cdef int dims = len(modes), a, patched = sizes is not None
        if not (1 <= dims <= GRID_AXES and 0 <= order <= 3):
            raise ValueError("expected 1 to 3 axes, and an order from 0 to 3")
        derivatives = tuple(derivatives)
        if len(derivatives) > GRID_AXES:
            raise ValueError("expected at most 3 derivatives")
        cdef int outputs = max(len(derivatives), 1)
        cdef const View* nodes = reals(grid, patched + dims + 1, not grid.memory.backend.is_host)
        cdef const View* rows = reals(values, 2, False)
        cdef GridAxis* axis
        cdef const int64_t* shape = &nodes.shape[patched]
        cdef const int64_t* strides = &nodes.strides[patched]
        if rows.shape[1] != shape[dims] * outputs:
            raise ValueError("the grid and the values differ in their channels")
        memset(transfer, 0, sizeof(Transfer))
        if patched:
            transfer.patch_stride = nodes.strides[0] if rows.shape[0] > 1 else 1
            if as_tuple(nodes.shape, dims + 1) != (rows.shape[0], *(order + 1,) * dims) or not (
                transfer.patch_stride and grid.memory.backend.is_host
            ):
                raise ValueError("expected a patch of its own for each point, on the host")
        transfer.dims, transfer.order, transfer.count = dims, order, rows.shape[0]
        transfer.outputs = outputs
        transfer.grid, transfer.dtype = nodes.data, nodes.dtype
        transfer.channels, transfer.channel_stride = shape[dims], strides[dims]
        transfer.values, transfer.value_dtype = rows.data, rows.dtype
        transfer.value_stride, transfer.value_channel_stride = rows.strides[0], rows.strides[1]
        for a in range(GRID_AXES - dims):
            transfer.axes[a].size = transfer.axes[a].extent = 1
        set_positions(transfer, positions)
        for a in range(dims):
            axis = &transfer.axes[GRID_AXES - dims + a]
            axis.size = sizes[a] if patched else shape[a]
            axis.stride, axis.mode = strides[a], MODES[modes[a]]
            if axis.size >= 2.0 ** 47:
                raise ValueError(f"axis {a} of the grid is too long, at {axis.size} nodes")
            set_scale(axis, origins[a], spacings[a])
            prepare_axis(axis[0], order)
        set_derivatives(transfer, derivatives, spacings)
        if masked is not None:
            if masked.layout.dtype != BOOL or not is_dense(&masked.layout, False):
                raise ValueError("expected dense flags")
            if count_of(&masked.layout) != transfer.count:
                raise ValueError("the flags and the values differ in length")
            transfer.masked = <const uint8_t*> masked.layout.data
        self.operands = (grid, positions, values, masked)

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


def needs_float64(int64_t refused):
    """Whether a deposit that returned this was not made, since float32 nodes are too coarse."""
    return refused == NEEDS_FLOAT64


def any_overlaps(written, *read):
    """Whether a private tensor may share memory with others. An ndarray is staged, so it cannot."""
    if isinstance(written, Strided):
        for each in read:
            if isinstance(each, Strided) and ranges_meet(
                &(<Strided> written).layout, &(<Strided> each).layout
            ):
                return True
    return False
