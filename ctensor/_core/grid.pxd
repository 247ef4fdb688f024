# Cython's view of include/ctensor/grid.h, where these names are documented.

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint64_t


cdef extern from "ctensor/grid.h" namespace "ct" nogil:
    enum:
        GRID_AXES
    enum:
        OUTSIDE, UNDEFINED, REFUSED
    const int64_t MOST_ROUNDINGS, NEEDS_FLOAT64

    cdef struct GridAxis:
        int64_t size, stride
        int mode
        double origin, spacing
        bint single
        const char* positions
        int position_dtype
        int64_t position_stride
        uint64_t base, step, mirror
        int order
        int64_t shift, extent
        double least_accepted, most_accepted, least, most
        double slack, inverse, lift

    cdef struct Derivative:
        int orders[GRID_AXES]
        double scale

    cdef struct Transfer:
        int dims, order
        GridAxis axes[GRID_AXES]
        int64_t count
        char* grid
        int dtype
        int64_t channels, channel_stride
        char* values
        int value_dtype
        int64_t value_stride, value_channel_stride
        const uint8_t* masked
        int64_t patch_stride
        Derivative derivatives[GRID_AXES]
        int outputs
        bint derived

    cdef struct Location:
        double anchor, fraction

    cdef struct Point:
        int64_t anchors[GRID_AXES]
        double fractions[GRID_AXES]

    int64_t stencil_nodes(const Transfer& transfer)
    void prepare_axis(GridAxis& axis, int order)
    void prepare_derivative(GridAxis& axis, int& order)
    Transfer part_of(Transfer, int64_t first, int64_t count, int64_t channel, int64_t channels)
    double lifted(float position, double lift)
    void integer_positions(GridAxis axis, int64_t first, int64_t count, double* positions)
    double position_at(const GridAxis& axis, int64_t at)
    Location split_coordinate(double coordinate, int order)
    double coordinate_of(const GridAxis& axis, double position)
    Location locate_bounded(const GridAxis& axis, double position)
    Location wrap_nearby(const GridAxis& axis, double coordinate)
    Location locate(const GridAxis& axis, double position)
    float pack_fraction "ct::pack_fraction<float>"(double fraction)
    double unpack_fraction(float packed)
    int64_t node_at(const GridAxis& axis, int64_t place)


@cython.final
cdef class GridCall:
    cdef Transfer transfer
    cdef tuple operands  # keep the transfer's pointers alive
