# What the sparse kernels share.
#
# A caller can edit an index array at any time, even from another thread. So every index is read
# once, through `load` or `read_once`, and the copy that was checked is the one that is used.

cimport cython
cimport numpy as cnp
from cpython.ref cimport PyObject
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint64_t
from libc.string cimport memcpy
from libcpp.vector cimport vector

from ctensor._cpu.common.loop cimport STREAM_AHEAD, prefetch_at, unlikely
from ctensor._cpu.common.workers cimport Part, Workers, Workspace


cdef extern from "ctensor/number.h" namespace "ct" nogil:
    # Unlike Cython's complex types, these multiply without a call into the C library.
    ctypedef struct Complex64 "ct::Complex<float>":
        float real
        float imag
    ctypedef struct Complex128 "ct::Complex<double>":
        double real
        double imag
    T add[T](T a, T b)
    T multiply[T](T a, T b)
    T negate[T](T a)


cdef extern from "ctensor/host/loop.h" nogil:
    int64_t read_once "ct::read_once"(...)
    void* widest "(void*) CT_WIDEST"(...)


ctypedef fused value_t:
    int64_t
    float
    double
    Complex64
    Complex128

ctypedef fused index_t:
    int32_t
    int64_t


# An array to read and one to write, flattened and of one dtype. A class cannot have attributes of a
# fused type, so there is a subclass for each type, and a task casts to the one that `dtype` names.
# Unsigned integers count as signed ones, which wrap to the same bits.
cdef class Arrays:
    cdef int dtype

cdef class Int8Arrays(Arrays):
    cdef const int8_t[::1] source
    cdef int8_t[::1] result

cdef class Int16Arrays(Arrays):
    cdef const int16_t[::1] source
    cdef int16_t[::1] result

cdef class Int32Arrays(Arrays):
    cdef const int32_t[::1] source
    cdef int32_t[::1] result

cdef class Int64Arrays(Arrays):
    cdef const int64_t[::1] source
    cdef int64_t[::1] result

cdef class Float32Arrays(Arrays):
    cdef const float[::1] source
    cdef float[::1] result

cdef class Float64Arrays(Arrays):
    cdef const double[::1] source
    cdef double[::1] result

cdef class Complex64Arrays(Arrays):
    cdef const Complex64[::1] source
    cdef Complex64[::1] result

cdef class Complex128Arrays(Arrays):
    cdef const Complex128[::1] source
    cdef Complex128[::1] result

ctypedef fused values_t:
    Int64Arrays
    Float32Arrays
    Float64Arrays
    Complex64Arrays
    Complex128Arrays

ctypedef fused arrays_t:
    Int8Arrays
    Int16Arrays
    Int32Arrays
    Int64Arrays
    Float32Arrays
    Float64Arrays
    Complex64Arrays
    Complex128Arrays


# A 1-D array of any stride and item size, for where converting it would cost more than the work.
# It does not keep the array alive.
cdef struct Vector:
    char* data
    int64_t length
    int64_t stride  # in bytes
    int64_t size

cdef struct Matrix:
    Vector indptr, indices, values
    int64_t rows, cols, entries


# A method of a kernel's class, which returns False if it meets a bad index.
ctypedef bint (*RowTask)(object kernel, Part rows, Workspace space) noexcept nogil


@cython.final
@cython.no_gc
cdef class RowParts:
    cdef Workers workers
    cdef int64_t count
    cdef vector[int64_t] first  # each part's first row, and then the number of rows
    # For results of unknown size: a first pass leaves each part's size at `starts[number + 1]`,
    # and `accumulate` turns the sizes into starts.
    cdef vector[int64_t] starts
    cdef RowTask task
    cdef PyObject* kernel
    cdef bint failed

    cdef Part rows(self, int64_t number) noexcept nogil
    cdef bint attempt(self, RowTask task, object kernel) noexcept
    cdef int run(self, RowTask task, object kernel) except -1
    cdef int64_t accumulate(self) noexcept
    cdef void run_part(self, Part part, Workspace space) noexcept nogil


@cython.final
@cython.no_gc
cdef class Survey:
    cdef Matrix matrix
    cdef Arrays indices
    # The columns of each part's rows lie from `low` up to, but not including, `high`.
    cdef vector[int64_t] low, high


cdef cnp.ndarray new_array(object shape, cnp.dtype dtype)
cdef cnp.ndarray as_dense(cnp.ndarray array, cnp.dtype dtype, int64_t count)
cdef Arrays hold(cnp.dtype dtype, source, result)
cdef Vector as_vector(cnp.ndarray array) except *
cdef Vector as_integers(cnp.ndarray array) except *
cdef Matrix as_matrix(tuple arrays) except *
cdef cnp.dtype loop_index_dtype(int64_t size)
cdef bint is_value_dtype(cnp.dtype dtype) except -1
cdef RowParts split_evenly(int64_t rows, Workers workers, int64_t count=*)
cdef RowParts split_rows(const Matrix* matrix, Workers workers, int64_t count=*)
cdef Survey find_windows(const Matrix* matrix, Arrays indices, RowParts parts)
cdef int require_rows(const Matrix* matrix, Arrays indices) except -1
cdef int require_valid(tuple arrays) except -1
cdef int bad_index() except -1


cdef inline bint outside(int64_t index, int64_t extent) noexcept nogil:
    return unlikely(<uint64_t> index >= <uint64_t> extent)


cdef inline int64_t load(Vector array, int64_t position) noexcept nogil:
    cdef const char* at = array.data + position * array.stride
    if array.size == 8:
        return read_once(<const int64_t*> at)
    if array.size == 4:
        return read_once(<const int32_t*> at)
    return read_once(<const int16_t*> at)


cdef inline int64_t load_ahead(Vector array, int64_t position) noexcept nogil:
    """`load` for a loop that streams through the array."""
    prefetch_at(array.data + STREAM_AHEAD, position, array.stride)
    return load(array, position)


cdef inline void store(Vector array, int64_t position, int64_t value) noexcept nogil:
    cdef char* at = array.data + position * array.stride
    if array.size == 8:
        (<int64_t*> at)[0] = value
    elif array.size == 4:
        (<int32_t*> at)[0] = <int32_t> value
    else:
        (<int16_t*> at)[0] = <int16_t> value


cdef inline void copy_item(Vector target, int64_t to, Vector source, int64_t at) noexcept nogil:
    cdef char* place = target.data + to * target.stride
    cdef const char* item = source.data + at * source.stride
    # A constant size makes each of these one move.
    if target.size == 8:
        memcpy(place, item, 8)
    elif target.size == 4:
        memcpy(place, item, 4)
    else:
        memcpy(place, item, target.size)


cdef inline bint find_row(
    const Matrix* matrix, int64_t row, int64_t* start, int64_t* stop
) noexcept nogil:
    """Where the entries of a row start and stop. False if indptr is bad there."""
    start[0], stop[0] = load(matrix.indptr, row), load(matrix.indptr, row + 1)
    return not (outside(stop[0], matrix.entries + 1) or outside(start[0], stop[0] + 1))


cdef inline bint find_entries(
    const Matrix* matrix, Part rows, int64_t* start, int64_t* stop
) noexcept nogil:
    """`find_row` for several rows. It does not check the bounds between them."""
    start[0], stop[0] = load(matrix.indptr, rows.first), load(matrix.indptr, rows.last)
    return not (outside(stop[0], matrix.entries + 1) or outside(start[0], stop[0] + 1))
