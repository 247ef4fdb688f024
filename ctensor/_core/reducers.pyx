"""Looks up the compiled reducers, which include/ctensor/reducer_list.h lists."""

from ctensor._core.abi cimport EXACT_SUMS, FASTEST, INT8, INT64, REPRODUCIBLE, SERIAL, UINT8
from ctensor._core.dtype cimport code_of

from collections import namedtuple

cdef dict PREFIXES = {REPRODUCIBLE: "reproducible ", SERIAL: "serial ", FASTEST: "fastest "}
cdef dict IDS = {
    (REDUCERS[k].op.decode(), REDUCERS[k].cell_dtype, REDUCERS[k].value_dtype): k
    for k in range(REDUCER_COUNT)
}
cdef set NAMES = {name for name, _, _ in IDS}

RESULTS = tuple([RESULT_NAMES[k].decode().lower() for k in range(RESULT_COUNT)])

EXACT_SUMMATION = <int> EXACT_SUMS

Reducer = namedtuple("Reducer", ["name", "id", "dtype", "weighted", "results"], module=__name__)


cdef inline int unsigned_twin(int dtype) noexcept:
    return dtype + (<int> UINT8 - <int> INT8) if INT8 <= dtype <= INT64 else dtype


cpdef int find_reducer(str op, int cell_dtype, int value_dtype, int summation) except -2:
    """The id of the reducer for these dtype codes, or -1. `summation` may be -1, for none."""
    for name in (PREFIXES.get(summation, "") + op, op):
        if name in NAMES:
            # A reducer to which the sign matters has signed entries of its own.
            shared = IDS.get((name, unsigned_twin(cell_dtype), unsigned_twin(value_dtype)), -1)
            found = IDS.get((name, cell_dtype, value_dtype), shared)
            if found >= 0:
                return found
    return -1


def reducer_of(str op not None, dtype not None, int summation=-1, bint weighted=False):
    """The reducer that fills a new table from values of `dtype`."""
    cdef int found = find_reducer(op, code_of(dtype), code_of(dtype), summation)
    if found < 0:
        raise TypeError(f"op {op!r} is not defined for {dtype}")
    results = [RESULTS[k] for k in range(RESULT_COUNT) if REDUCERS[found].result_dtypes[k] >= 0]
    return Reducer(REDUCERS[found].op.decode(), found, dtype, weighted, tuple(results))
