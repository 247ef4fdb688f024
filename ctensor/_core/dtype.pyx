"""The mapping between NumPy's dtypes and the kernels' dtype codes, and the default float."""

cimport cython
cimport numpy as cnp

from ctensor._core.abi cimport BFLOAT16

import numpy as np

cnp.import_array()

# In the order of the codes. bfloat16 joins when a caller brings it from ml_dtypes.
cdef list DTYPES = [
    np.dtype(name)
    for name in "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()
] + [None]
cdef signed char CODE_OF_TYPE_NUMBER[32]
cdef object default_float = np.dtype(np.float64)


cdef void fill_codes():
    cdef cnp.dtype dtype
    names = [known.str for known in DTYPES[:BFLOAT16]]
    for number in range(32):
        CODE_OF_TYPE_NUMBER[number] = -1
    # C's long and long long, for one, are different type numbers of the same dtype. On Windows and
    # Apple's processors, so are double and long double.
    for letter in "?bhilqBHILQefdgFDG":
        dtype = np.dtype(letter)
        if dtype.str in names:
            CODE_OF_TYPE_NUMBER[dtype.type_num] = names.index(dtype.str)


fill_codes()


cdef int code_of(cnp.dtype dtype) except -1:
    """The code of `dtype`, whatever its byte order."""
    if 0 <= dtype.type_num < 32 and CODE_OF_TYPE_NUMBER[dtype.type_num] >= 0:
        return CODE_OF_TYPE_NUMBER[dtype.type_num]
    if dtype.name == "bfloat16" and dtype.itemsize == 2:
        if DTYPES[BFLOAT16] is None:
            # Threads that race here store the same object.
            DTYPES[BFLOAT16] = np.dtype((<object> dtype).type)
        return BFLOAT16
    raise TypeError(
        f"ctensor does not support dtype {dtype}; it has bool, int8 to int64, uint8 to uint64, "
        "float16 to float64, complex64 and complex128"
    )


cdef cnp.dtype dtype_of(int code):
    return <cnp.dtype> DTYPES[code]


def as_dtype(spec):
    """The supported, native dtype that `spec` names. None means the default float."""
    return default_float if spec is None else dtype_of(code_of(np.dtype(spec)))


def get_default_dtype():
    """The dtype that constructors give floats when none is named."""
    return default_float


def set_default_dtype(dtype):
    """Make `dtype` (float16, float32 or float64) the default float."""
    global default_float
    chosen = np.dtype(dtype)
    if chosen.kind != "f":
        raise TypeError(f"the default dtype must be float16, float32 or float64, not {chosen}")
    chosen = as_dtype(chosen)
    with cython.critical_section(DTYPES):  # which keeps each default alive, so readers need no lock
        default_float = chosen
