"""Stride algebra. Nothing here touches the memory that a view describes."""

from cpython.number cimport PyNumber_Index
from cpython.object cimport PyObject
from libc.stdint cimport INT64_MAX, int64_t

from ctensor._core.abi cimport MAX_DIMS, View, item_size

from numpy.exceptions import AxisError


cdef extern from "Python.h":
    Py_ssize_t PyNumber_AsSsize_t(object number, PyObject* error) except? -1


cdef int read_extents(object sizes, int64_t* extents, str what) except -1:
    """Read an integer or a sequence of them into `extents`, and return how many there were."""
    cdef int count = 0
    if not isinstance(sizes, (tuple, list)):
        try:
            sizes = (PyNumber_Index(sizes),)
        except TypeError:
            if not hasattr(sizes, "__iter__"):
                raise TypeError(f"{what} must be integers, not {sizes!r}") from None
    for size in sizes:
        if count == MAX_DIMS:
            raise ValueError(f"a tensor has at most {MAX_DIMS} dimensions; {what} has more")
        size = PyNumber_Index(size)
        if not -INT64_MAX <= size <= INT64_MAX:
            raise ValueError(f"{what} holds {size}, which does not fit in 64 bits")
        extents[count] = size
        count += 1
    return count


cdef tuple as_tuple(const int64_t* extents, int count):
    if count == 1:  # the usual case needs no list
        return (extents[0],)
    return tuple([extents[d] for d in range(count)])


cdef int normalize_axis(object axis, int ndim) except -1:
    cdef Py_ssize_t number = PyNumber_AsSsize_t(axis, NULL)  # which clips huge ones
    if not -ndim <= number < ndim:
        raise AxisError(PyNumber_Index(axis), ndim)
    return number + ndim if number < 0 else number


cdef int64_t checked_count(const View* view) except -1:
    """The element count. Every shape passes through here, so later products cannot overflow."""
    cdef int64_t room = INT64_MAX // item_size(view.dtype)
    cdef int64_t count = 1
    cdef bint empty = False
    for d in range(view.ndim):
        if view.shape[d] < 0:
            raise ValueError(f"negative extent in shape {as_tuple(view.shape, view.ndim)}")
        if view.shape[d] == 0:
            empty = True
        elif (count | view.shape[d]) >> 29 and view.shape[d] > room // count:
            raise ValueError(
                f"shape {as_tuple(view.shape, view.ndim)} is too big: its bytes overflow 64 bits"
            )
        else:
            count *= view.shape[d]
    return 0 if empty else count


cdef void set_dense_strides(View* view, bint fortran) noexcept nogil:
    cdef int64_t step = 1
    cdef int k, d
    for k in range(view.ndim):
        d = k if fortran else view.ndim - 1 - k
        view.strides[d] = step
        step *= max(view.shape[d], 1)


cdef bint is_dense(const View* view, bint fortran) noexcept nogil:
    """NumPy's contiguity: axes of extent 1 are ignored, and an empty view is always dense."""
    cdef int64_t step = 1
    cdef bint dense = True
    cdef int k, d
    for k in range(view.ndim):
        d = k if fortran else view.ndim - 1 - k
        if view.shape[d] == 0:
            return True
        if view.shape[d] != 1 and view.strides[d] != step:
            dense = False
        step *= view.shape[d]
    return dense


cdef bint reach(const View* view, int64_t* low, int64_t* high) noexcept nogil:
    """The view lies in elements [low, high) around its first. False if its bytes overflow."""
    cdef int64_t room = INT64_MAX // 32
    cdef int64_t steps, stride
    cdef int d
    low[0] = high[0] = 0
    if count_of(view) == 0:
        return True
    high[0] = 1
    for d in range(view.ndim):
        steps = view.shape[d] - 1
        stride = magnitude(view.strides[d])
        if steps and (steps | stride) >> 26 and stride > (room - high[0] + low[0]) // steps:
            return False
        if view.strides[d] < 0:
            low[0] -= steps * stride
        else:
            high[0] += steps * stride
    return True


cdef bint ranges_meet(const View* a, const View* b) noexcept nogil:
    """Whether the address ranges intersect. Interleaved views count as meeting."""
    cdef int64_t a_low, a_high, b_low, b_high
    reach(a, &a_low, &a_high)
    reach(b, &b_low, &b_high)
    if a_high == 0 or b_high == 0:
        return False
    return (
        a.data + a_low * item_size(a.dtype) < b.data + b_high * item_size(b.dtype)
        and b.data + b_low * item_size(b.dtype) < a.data + a_high * item_size(a.dtype)
    )


cdef bint strides_nest(const View* view) noexcept nogil:
    """Whether each stride clears all the smaller ones, which proves the elements distinct."""
    cdef int64_t covered, stride, other
    cdef int d, e
    for d in range(view.ndim):
        if view.shape[d] < 2:
            continue
        stride = magnitude(view.strides[d])
        covered = 0
        for e in range(view.ndim):
            other = magnitude(view.strides[e])
            if e != d and other <= stride:
                covered += (view.shape[e] - 1) * other
        if stride <= covered:
            return count_of(view) == 0
    return True


cdef bint reshape_strides(const View* old, View* new) noexcept nogil:
    """Give `new`, which has the same count, strides that walk `old` in C order, if any exist."""
    cdef int axis = old.ndim
    cdef int64_t left = 1  # steps not yet handed out of the current evenly spaced run of `old`
    cdef int64_t step = 1
    cdef int d
    if count_of(old) == 0:
        set_dense_strides(new, False)
        return True
    for d in range(new.ndim - 1, -1, -1):
        while left % new.shape[d]:
            axis -= 1
            if old.shape[axis] == 1:
                continue
            if left == 1:
                step = old.strides[axis]
            elif old.strides[axis] != step * left:
                return False
            left *= old.shape[axis]
        new.strides[d] = step
        step *= new.shape[d]
        left //= new.shape[d]
    return True


cdef bint broadcast_strides(
    const View* view, int ndim, const int64_t* shape, int64_t* strides
) noexcept nogil:
    """Strides that stretch `view` to `shape`. As in assignment, surplus leading 1s are dropped."""
    cdef int missing = ndim - view.ndim
    cdef int d
    for d in range(-missing):
        if view.shape[d] != 1:
            return False
    for d in range(ndim):
        if d < missing or view.shape[d - missing] == 1:
            strides[d] = 0
        elif view.shape[d - missing] == shape[d]:
            strides[d] = view.strides[d - missing]
        else:
            return False
    return True
