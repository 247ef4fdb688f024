"""Makes NumPy add long runs of float16, float32 and complex64 in double precision.

NumPy sums in pairs only along the innermost axis. Along any other, and in a running sum, it adds
one term after another, so that the mean of two million float32 tenths comes out 1.5% too small.
"""

cimport numpy as cnp
from libc.stdint cimport int64_t

from operator import index

import numpy as np

cnp.import_array()

cdef enum:
    SHORT_SUM = 128  # terms that single precision adds to within 1e-5
    # Older NumPy sums in pairs only within a buffer of 8,192 terms, and adds those sums in turn.
    LONGEST_PAIRWISE = SHORT_SUM * 8192
    SLAB = 1 << 16  # elements of a running sum that are widened at a time

cdef dict WIDE = {"e": np.dtype(float), "f": np.dtype(float), "F": np.dtype(complex)}
cdef tuple RUNNING = ("cumsum", "nancumsum", "cumulative_sum")
cdef tuple POSITIONAL = ("axis", "dtype", "out")


cdef dict summing_functions():
    """The functions for `run_sum`, and their names."""
    names = ("sum", "mean", "var", "std", "nansum", "nanmean", "nanvar", "nanstd", *RUNNING)
    return {getattr(np, name): name for name in names if hasattr(np, name)}


cdef object run_sum(object function, str name, tuple args, dict keywords):
    """`function(*args, **keywords)`, with NumPy's dtype and errors."""
    a = args[0] if args else keywords.get("a")
    if type(a) in (list, tuple) and args:
        a = np.asanyarray(a)
        args = (a, *args[1:])
    cdef int64_t fewest = LARGE_SUM
    if name.startswith("nan"):
        fewest = SHORT_SUM + 1
    if not cnp.PyArray_Check(a) or cnp.PyArray_SIZE(a) < fewest:
        return function(*args, **keywords)

    cdef tuple named = POSITIONAL[: len(args[1:])]
    cdef dict options = keywords.copy()
    for k in range(len(named)):
        options[named[k]] = args[k + 1]
    cdef bint is_running = name in RUNNING
    cdef bint is_valid = len(options) == len(named) + len(keywords) and not (
        named and name == "cumulative_sum"
    )
    dtype = narrow_dtype(a, options) if is_valid else None
    if dtype is None or not drifts(a, options, dtype, is_running):
        return function(*args, **keywords)
    if not args:
        del options["a"]
    out, wide = options.get("out"), WIDE[dtype.char]
    if is_running and out is None and type(a) is np.ndarray and options.keys() <= {*POSITIONAL}:
        return running_sum(function, name, a, options.get("axis"), dtype)

    if name.endswith(("var", "std")) and options.get("dtype") is None:
        dtype = np.finfo(dtype).dtype
    options["dtype"], options["out"] = wide, None if out is None else np.empty_like(out, wide)
    if name in ("nanvar", "nanstd") and a.dtype == np.float16:
        a = a.astype(np.float32)  # they square in the operand's dtype
    leading = [options.pop(key) for key in named]
    result = function(a, *leading, *args[1 + len(named) :], **options)
    if out is not None:
        out[...] = result
        return out
    if result is np.ma.masked:
        return result
    return (result if dtype.kind == "c" else result.real).astype(dtype)


cdef object narrow_dtype(object a, dict options):
    """The dtype that NumPy would add in, if that is narrow and the call is an ordinary one."""
    asked, out = options.get("dtype"), options.get("out")
    dtype = a.dtype if asked is None else np.dtype(asked)
    if dtype.char not in WIDE or asked is not None and not np.can_cast(a.dtype, dtype, "same_kind"):
        return None
    if out is not None and not (
        cnp.PyArray_Check(out) and out.dtype.kind == dtype.kind and out.flags.writeable
    ):
        return None
    return dtype if dtype.isnative else dtype.newbyteorder("=")


cdef bint drifts(cnp.ndarray a, dict options, object dtype, bint is_running) except -1:
    """Whether NumPy would add too many terms one after another. False for an invalid axis."""
    cdef int ndim = cnp.PyArray_NDIM(a), d
    cdef double count = 1, last = 0  # `last` is the offset of a sum's last term from its first
    axis = options.get("axis")
    for given in range(ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,):
        try:
            d = index(given)
        except (TypeError, OverflowError):
            return False
        if not -ndim <= d < ndim:
            return False
        d = (d + ndim) % ndim
        count *= cnp.PyArray_DIM(a, d)
        last += (cnp.PyArray_DIM(a, d) - 1) * cnp.PyArray_STRIDE(a, d)
    if count <= SHORT_SUM:
        return False
    cdef bint is_pairwise = (
        (cnp.PyArray_IS_C_CONTIGUOUS(a) or cnp.PyArray_IS_F_CONTIGUOUS(a))
        and last == (count - 1) * cnp.PyArray_ITEMSIZE(a) and count <= LONGEST_PAIRWISE
        and cnp.PyArray_ISALIGNED(a) and dtype == a.dtype and dtype.char != "e"
    )
    return is_running or "where" in options or not is_pairwise


cdef object running_sum(object function, str name, object a, object axis, object dtype):
    """A slab at a time, since NumPy would widen the whole operand and the whole result."""
    wide = WIDE[dtype.char]
    if a.size <= SLAB or isinstance(axis, tuple) or name == "cumulative_sum":
        return function(a, axis=axis, dtype=wide).astype(dtype)
    if axis is None:
        a, axis = a.reshape(-1), 0
    result = np.empty_like(a, dtype)
    terms, sums = np.moveaxis(a, axis, 0), np.moveaxis(result, axis, 0)
    cdef int64_t length = max(len(terms) // (a.size // SLAB), SHORT_SUM), first = 0
    before = None
    while first < len(terms):
        slab = function(terms[first : first + length], axis=0, dtype=wide)
        if before is not None:
            slab += before
        sums[first : first + length], before = slab, slab[len(slab) - 1]
        first += length
    return result
