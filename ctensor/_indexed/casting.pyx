"""A scatter's dtype rules: which values a target accepts, and which reducer combines them."""

cimport numpy as cnp
from cpython.long cimport PyLong_AsLongLongAndOverflow

from ctensor._array.convert cimport cast_for_assignment, duplicate, require_device, snapshot
from ctensor._array.tensor cimport TensorBase
from ctensor._core.abi cimport (
    BFLOAT16, BOOL, COMPLEX64, COMPLEX128, EXACT_SUMS, FASTEST, FLOAT16, FLOAT32, FLOAT64, INT64,
    REPRODUCIBLE, SERIAL, UINT8, UINT16, UINT64, item_size,
)
from ctensor._core.dtype cimport code_of, dtype_of, is_complex, is_integer
from ctensor._core.reducers cimport find_reducer
from ctensor._core.storage cimport Backend

import numpy as np

from ctensor._array.convert import as_array, is_plain
from ctensor._array.dispatch import call
from ctensor._array.views import stretched
from ctensor._indexed.hints import unknown_scatter_op

cnp.import_array()

cdef dict SUMMATION_CODES = {
    "reproducible": REPRODUCIBLE, "serial": SERIAL, "fastest": FASTEST, "exact": EXACT_SUMS
}
cdef object default_summation = "reproducible"


cdef class ScatterOp:
    def __cinit__(self, str name, Effect effect, str on_booleans):
        self.name, self.effect, self.on_booleans = name, effect, on_booleans

    cdef int reducer(self, int cell_dtype, int value_dtype, int summation) except -1:
        """The id of the reducer that combines such values into such cells."""
        cdef int found = self.reducers[summation][cell_dtype][value_dtype] - 1
        if found >= 0:
            return found
        if cell_dtype == BOOL:
            found = find_reducer(self.on_booleans, UINT8, UINT8, summation)
        elif cell_dtype == BFLOAT16 and self.name == "set":
            found = find_reducer(self.name, UINT16, UINT16, summation)
        else:
            found = find_reducer(self.name, cell_dtype, value_dtype, summation)
        if found < 0:
            dtype = dtype_of(cell_dtype)
            raise TypeError(f"op {self.name!r} is not defined for a target of {dtype}")
        self.reducers[summation][cell_dtype][value_dtype] = found + 1
        return found


# Any byte but 0 is true, so a bitwise "and" of two true ones could give false.
cdef dict SCATTER_OPS = {
    (<ScatterOp> op).name: op
    for op in [
        ScatterOp("set", SELECTS, on_booleans="set"),
        ScatterOp("sum", ARITHMETIC, on_booleans="or"),
        ScatterOp("prod", ARITHMETIC, on_booleans="min"),
        ScatterOp("min", SELECTS, on_booleans="min"),
        ScatterOp("max", SELECTS, on_booleans="or"),
        ScatterOp("and", BITWISE, on_booleans="min"),
        ScatterOp("or", BITWISE, on_booleans="or"),
    ]
}


cdef ScatterOp read_op(object op):
    found = SCATTER_OPS.get(op) if isinstance(op, str) else op
    if type(found) is not ScatterOp:
        raise unknown_scatter_op(op, SCATTER_OPS)
    return <ScatterOp> found


def op_of_reducer(str name not None):
    """For tests: an `op` with which `scatter_into` runs any reducer of reducer_list.h."""
    if name.startswith("exact"):
        raise ValueError("exact sums need a Spill, which only their summation provides")
    return ScatterOp(name, ARITHMETIC, on_booleans=name)


cdef int read_summation(object summation) except -1:
    if summation is default_summation:
        return REPRODUCIBLE
    code = SUMMATION_CODES.get(summation) if isinstance(summation, str) else None
    if code is None:
        known = ", ".join(SUMMATION_CODES)
        raise ValueError(f"unknown summation {summation!r}; expected one of {known}")
    return code


cdef TensorBase operand_on(object data, Backend backend):
    """A private tensor on the device. Only Python's own numbers and lists are moved there."""
    cdef TensorBase tensor = snapshot(data)
    if tensor.memory.backend is backend:
        return tensor
    if isinstance(data, TensorBase) or cnp.PyArray_Check(data):
        require_device(tensor, backend)
    return duplicate(tensor, tensor.layout.dtype, backend)


cdef inline int kind_of(int dtype) noexcept:
    """Values may go into a target of their own kind or a later one: integer, real, complex."""
    return 0 if dtype <= UINT64 else 2 if is_complex(dtype) else 1


cdef TensorBase strict_values(object data, TensorBase target, ScatterOp op, str what):
    """`data` on the target's device, in a dtype that kernels can convert without changing kind."""
    cdef int dtype = target.layout.dtype
    cdef Backend backend = target.memory.backend
    cdef TensorBase values
    if isinstance(data, (list, tuple)) or isinstance(data, int) and not fits_int64(data):
        staged = as_array(data)
        if staged.size == 0:
            staged = staged.astype(dtype_of(dtype))
        elif staged.dtype.kind in ("O" if kind_of(dtype) else "Of") and is_plain(data):
            staged = from_wide_integers(data, staged, dtype, op)
        values = snapshot(staged)
        if not backend.is_host:
            values = duplicate(values, values.layout.dtype, backend)
    else:
        values = operand_on(data, backend)
    if kind_of(values.layout.dtype) > kind_of(dtype):
        raise TypeError(
            f"cannot scatter {values.dtype} {what} into a target of {target.dtype} without loss; "
            "convert one of them with astype()"
        )
    if values.layout.dtype != dtype and BFLOAT16 in (values.layout.dtype, dtype):
        # float16 would round a term before it is weighted or summed.
        return converted(values, FLOAT32 if dtype == FLOAT16 and op.effect == ARITHMETIC else dtype)
    return values


cdef inline bint fits_int64(object number) except -1:
    cdef int overflows
    PyLong_AsLongLongAndOverflow(number, &overflows)
    return not overflows


cdef TensorBase assigned_values(object data, TensorBase target):
    """`data` cast as NumPy's assignment casts. What is broadcast is converted only once."""
    if not (cnp.PyArray_CheckExact(data) or isinstance(data, TensorBase)):
        return cast_for_assignment(data, target)
    if isinstance(data, TensorBase):
        data = snapshot(data)
    if data.dtype is dtype_of(target.layout.dtype) or 0 not in data.strides:
        return cast_for_assignment(data, target)
    return stretched(cast_for_assignment(distinct_part(data), target), data.shape)


cdef TensorBase converted(TensorBase tensor, int dtype):
    """A private tensor in `dtype`, or None for None. What is broadcast is converted only once."""
    if tensor is None or tensor.layout.dtype == dtype:
        return tensor
    return stretched(duplicate(distinct_part(tensor), dtype, tensor.memory.backend), tensor.shape)


cdef distinct_part(array):
    """A view of a tensor or an ndarray without the repeats along its broadcast axes."""
    return array[(*[slice(None if stride else 1) for stride in array.strides], ...)]


cdef from_wide_integers(data, staged, int dtype, ScatterOp op):
    """Python integers that no single NumPy integer dtype holds; anything else stays as staged."""
    items = np.asarray(data, dtype=object)
    if not all([isinstance(item, (int, np.integer)) for item in items.flat]):
        return staged
    if kind_of(dtype):
        return items.astype(np.float64)
    if op.effect == SELECTS:
        exact = [int(item) for item in items.flat]  # NumPy checks the range of Python's only
        return np.array(exact, dtype_of(UINT8 if dtype == BOOL else dtype)).reshape(items.shape)
    wrapped = [bool(item) if dtype == BOOL else int(item) % (1 << 64) for item in items.flat]
    return np.array(wrapped, dtype=np.uint64).reshape(items.shape)


cdef bint may_overflow(int source, int target) noexcept:
    """Whether some integer of dtype `source` lies outside the integer or bool dtype `target`."""
    if not is_integer(source) or target > UINT64 or source == target:
        return False
    if target == BOOL or (source <= INT64 < target):
        return True
    return item_size(source) > item_size(target) - (target <= INT64 < source)


cdef bint leaves_range(object data, int dtype) except -1:
    """Whether some number is too large for the float `dtype`, or so small as to lose digits."""
    cdef TensorBase numbers = snapshot(data)
    if numbers.layout.dtype == BFLOAT16 or np.can_cast(numbers.dtype, dtype_of(dtype)):
        return False
    if dtype != FLOAT16 and is_integer(numbers.layout.dtype):
        return False
    limits = np.finfo(dtype_of(dtype))
    sizes = call(np.absolute, numbers)
    is_tiny = call(np.logical_and, sizes, call(np.less, sizes, float(limits.tiny)))
    return call(np.any, is_tiny) or call(np.any, call(np.greater, sizes, float(limits.max)))


cdef int value_dtype_for(
    int target, int values, int weights, ScatterOp op, int summation
) except -1:
    """The dtype of each step: the target's, except that `serial` promotes as np.add.at does.

    So does a product by doubles, in which the cell can bring a factor back into range.
    """
    if op.effect != ARITHMETIC or not FLOAT16 <= target <= COMPLEX128:
        return target
    if summation != SERIAL and not (
        target in (FLOAT32, COMPLEX64) and op.name == "prod"
        and (values in (FLOAT64, COMPLEX128) or weights in (FLOAT64, COMPLEX128))
    ):
        return target
    if values != target or weights != target:
        promoted = np.promote_types(dtype_of(target), dtype_of(values))
        target = code_of(np.promote_types(promoted, dtype_of(weights)))
    return target
