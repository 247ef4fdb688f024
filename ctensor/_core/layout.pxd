from libc.stdint cimport int64_t

from ctensor._core.abi cimport View, product


cdef int read_extents(object sizes, int64_t* extents, str what) except -1
cdef tuple as_tuple(const int64_t* extents, int count)
cdef int normalize_axis(object axis, int ndim) except -1
cdef int64_t checked_count(const View* view) except -1
cdef void set_dense_strides(View* view, bint fortran) noexcept nogil
cdef bint is_dense(const View* view, bint fortran) noexcept nogil
cdef bint reach(const View* view, int64_t* low, int64_t* high) noexcept nogil
cdef bint ranges_meet(const View* a, const View* b) noexcept nogil
cdef bint strides_nest(const View* view) noexcept nogil
cdef bint reshape_strides(const View* old, View* new) noexcept nogil
cdef bint broadcast_strides(
    const View* view, int ndim, const int64_t* shape, int64_t* strides
) noexcept nogil


cdef inline int64_t count_of(const View* view) noexcept nogil:
    return product(view.shape, view.ndim)


cdef inline int64_t magnitude(int64_t stride) noexcept nogil:
    return -stride if stride < 0 else stride


cdef inline void copy_view(View* target, const View* source) noexcept nogil:
    cdef int d
    target.data = source.data
    target.dtype = source.dtype
    target.ndim = source.ndim
    for d in range(source.ndim):
        target.shape[d] = source.shape[d]
        target.strides[d] = source.strides[d]
