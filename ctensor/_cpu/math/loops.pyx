"""Finds the inner loop that NumPy would run for a ufunc and its operands' types."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy
from libcpp.atomic cimport atomic

from ctensor._core.abi cimport BOOL, FLOAT16, INT8, INT64, MAX_DIMS, View, item_size
from ctensor._core.dtype cimport code_of, dtype_of, is_complex

import functools

import numpy as np

cnp.import_array()
cnp.import_ufunc()


cdef extern from "numpy/ufuncobject.h":
    ctypedef struct PyUFuncObject:
        Function* functions
        void** data
        int ntypes
        const char* types


ctypedef fused Word:
    uint8_t
    uint16_t
    uint32_t
    uint64_t

cdef enum:
    COSTLY = 6  # how many times slower than its memory traffic a function like exp is

# These run at the speed of memory.
cdef frozenset CHEAP = frozenset("""
    absolute add bitwise_and bitwise_or bitwise_xor ceil clip conjugate equal floor fmax fmin
    greater greater_equal invert isfinite isinf isnan left_shift less less_equal logical_and
    logical_not logical_or logical_xor maximum minimum multiply negative not_equal positive
    right_shift rint signbit square subtract trunc
""".split())
cdef frozenset DIVISIONS = frozenset(["divide", "reciprocal", "sqrt"])
cdef tuple PYTHON_TYPES = (int, float, complex)


@cython.final
cdef class Loop:
    pass


cdef class LoopTable:
    """The loops of one function."""

    def __init__(self, ufunc, inputs, outputs):
        self.ufunc, self.inputs, self.outputs = ufunc, inputs, outputs
        self.held = [np.zeros((PYTHON_COMPLEX + 1,) * inputs, np.uintp)]
        self.known = <atomic[void*]*> cnp.PyArray_DATA(self.held[0])

    cdef Loop loop_for(self, const int* kinds):
        """The loop for inputs of these kinds, or None if only NumPy itself can do the call."""
        cdef int code = 0
        for k in range(self.inputs):
            code = code * (PYTHON_COMPLEX + 1) + kinds[k]
        if self.known[code].load() == NULL:
            found = self.search(tuple([
                dtype_of(kinds[k]) if kinds[k] < PYTHON_INT else PYTHON_TYPES[kinds[k] - PYTHON_INT]
                for k in range(self.inputs)
            ]))
            self.held.append(found)
            self.known[code].store(<void*> found)
        return <Loop> self.known[code].load()

    cdef Loop search(self, tuple types):
        cdef PyUFuncObject* table = <PyUFuncObject*> <void*> self.ufunc
        cdef int operands = self.inputs + self.outputs
        cdef Inner inner
        cdef int row
        try:
            resolved = self.ufunc.resolve_dtypes(types + (None,) * self.outputs)
        except TypeError:
            return None
        wanted = [builtin_code(dtype) for dtype in resolved]
        if None in wanted:
            return None
        for row in range(table.ntypes):
            if table.functions[row] != NULL and wanted == [
                builtin_code(cnp.PyArray_DescrFromType(table.types[row * operands + k]))
                for k in range(operands)
            ]:
                inner.function, inner.extra = table.functions[row], NULL
                if table.data != NULL:
                    inner.extra = table.data[row]
                return new_loop(self.ufunc.__name__, self.inputs, wanted, inner)
        return None


cdef class WhereLoops(LoopTable):
    """`numpy.where`, which is no ufunc, and so has no loops to borrow."""

    cdef Loop search(self, tuple types):
        dtype = np.result_type(*[kind() if type(kind) is type else kind for kind in types[1:]])
        cdef size_t size = dtype.itemsize
        if size > 8:
            return None
        cdef Inner inner = Inner(select, <void*> size)
        return new_loop("where", 3, [BOOL] + [builtin_code(dtype)] * 3, inner)


cdef void select(
    char** data, const cnp.npy_intp* count, const cnp.npy_intp* steps, void* item_bytes
) noexcept nogil:
    cdef size_t size = <size_t> item_bytes
    if size == 1:
        select_words(data, count[0], steps, <uint8_t> -1)
    elif size == 2:
        select_words(data, count[0], steps, <uint16_t> -1)
    elif size == 4:
        select_words(data, count[0], steps, <uint32_t> -1)
    else:
        select_words(data, count[0], steps, <uint64_t> -1)


cdef inline void select_words(
    char** data, cnp.npy_intp count, const cnp.npy_intp* steps, Word everything
) noexcept nogil:
    cdef char* conditions = data[0]
    cdef char* firsts = data[1]
    cdef char* seconds = data[2]
    cdef char* results = data[3]
    cdef cnp.npy_intp a = steps[0], b = steps[1], c = steps[2], d = steps[3], k
    cdef Word mask, first = 0, second = 0, result
    for k in range(count):
        # A complex64 is aligned only for its parts, hence the copies.
        memcpy(&first, firsts + k * b, sizeof(Word))
        memcpy(&second, seconds + k * c, sizeof(Word))
        mask = everything * (conditions[k * a] != 0)
        result = (first & mask) | (second & ~mask)
        memcpy(results + k * d, &result, sizeof(Word))


cdef object builtin_code(cnp.dtype dtype):
    return code_of(dtype) if is_builtin(dtype) else None


cdef Loop new_loop(str name, int inputs, list dtypes, Inner inner):
    cdef Loop loop = Loop.__new__(Loop)
    loop.inner, loop.name, loop.inputs, loop.operands = inner, name.encode(), inputs, len(dtypes)
    for k in range(loop.operands):
        loop.dtypes[k] = dtypes[k]
        loop.cost += item_size(loop.dtypes[k])
    cdef int64_t moved = loop.cost
    if loop.dtypes[0] == FLOAT16:  # converted one element at a time
        loop.cost *= 4 * COSTLY
    elif name in DIVISIONS and not is_complex(loop.dtypes[0]):
        loop.cost *= 2
    elif name not in CHEAP:
        loop.cost *= COSTLY
    loop.is_cheap = loop.cost <= 2 * moved
    loop.refuses_negatives = name == "power" and INT8 <= loop.dtypes[1] <= INT64
    return loop


cdef bint read_view(object array, View* view) except -1:
    """Describe a plain ndarray. False for any other object, or if no View can describe it."""
    if not cnp.PyArray_CheckExact(array):
        return False
    cdef cnp.ndarray plain = <cnp.ndarray> array
    if not (is_builtin(plain.descr) and cnp.PyArray_ISBEHAVED_RO(plain)) or plain.ndim > MAX_DIMS:
        return False
    view.data, view.dtype, view.ndim = cnp.PyArray_BYTES(plain), code_of(plain.descr), plain.ndim
    cdef int64_t size = item_size(view.dtype)
    for d in range(view.ndim):
        view.shape[d], view.strides[d] = plain.shape[d], plain.strides[d] // size
        if plain.strides[d] % size and plain.shape[d] > 1:
            return False
    return True


class _Probe(np.ndarray):
    """Asks NumPy which ufunc stands behind a method or an operator, since its versions differ."""

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return ufunc, inputs[0]


@functools.lru_cache(maxsize=256, typed=True)
def power_ufunc(dtype, exponent):
    """What `array ** exponent` calls, as `square` for 2. None if it first converts the array."""
    probe = np.ones(1, dtype).view(_Probe)
    ufunc, operand = probe ** exponent
    return ufunc if operand is probe else None


# Only NumPy's own ufuncs: another library's loops may need the GIL, or keep state.
LOOP_TABLES = {
    ufunc: LoopTable(ufunc, ufunc.nin, ufunc.nout)
    for ufunc in vars(np).values()
    if type(ufunc) is np.ufunc and ufunc.signature is None and ufunc.nargs <= MAX_OPERANDS
}
LOOP_TABLES[np.clip] = LoopTable(np.zeros(1).view(_Probe).clip(0, 1)[0], 3, 1)
LOOP_TABLES[np.where] = WhereLoops(None, 3, 1)
