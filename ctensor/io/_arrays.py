"""What each format can hold: its dtypes, and other libraries' arrays, whole or not at all."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from ctensor._array.calling.arguments import to_be_saved
from ctensor._array.convert import as_array, as_tensor, unmask
from ctensor._array.foreign import hidden_in
from ctensor._array.tensor import TensorBase
from ctensor._array.views import same_view
from ctensor.io._errors import import_extra
from ctensor.sparse import COOTensor, CSRTensor, RowTensor

MAX_AXES = 32
PLAIN_KINDS = "biufcSUmM"  # of the dtypes that hold neither objects nor other dtypes

# NumPy's and PyTorch's name: PyTorch's storage class, and safetensors' code.
NAMES = {
    "bool": ("BoolStorage", "BOOL"),
    "int8": ("CharStorage", "I8"),
    "int16": ("ShortStorage", "I16"),
    "int32": ("IntStorage", "I32"),
    "int64": ("LongStorage", "I64"),
    "uint8": ("ByteStorage", "U8"),
    "uint16": (None, "U16"),
    "uint32": (None, "U32"),
    "uint64": (None, "U64"),
    "bfloat16": ("BFloat16Storage", "BF16"),
    "float16": ("HalfStorage", "F16"),
    "float32": ("FloatStorage", "F32"),
    "float64": ("DoubleStorage", "F64"),
    "complex64": ("ComplexFloatStorage", "C64"),
    "complex128": ("ComplexDoubleStorage", None),
}
STORAGE_CLASSES = {name: storage for name, (storage, _) in NAMES.items() if storage}
SAFETENSORS_CODES = {name: code for name, (_, code) in NAMES.items() if code}


def dtype_named(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        return np.dtype(import_extra("ml_dtypes", "loading bfloat16").bfloat16)
    return np.dtype(name)


def can_rebuild(dtype: np.dtype[Any]) -> bool:
    """Whether the restricted unpickler builds arrays and scalars of `dtype`."""
    return dtype.kind in PLAIN_KINDS and dtype.isbuiltin != 2 and dtype.metadata is None


def swap_bytes(array: np.ndarray) -> None:
    """Reverse the bytes of each real number in a dense vector, in place."""
    width = array.itemsize // 2 if array.dtype.kind == "c" else array.itemsize
    array.view(f"u{width}").byteswap(inplace=True)


def from_order(array: np.ndarray, byteorder: str) -> np.ndarray:
    """Bring a vector read from a "little" or "big" endian file into this machine's order."""
    if byteorder != sys.byteorder:
        swap_bytes(array)
    return array


def is_sparse(obj: Any) -> bool:
    return isinstance(obj, CSRTensor | COOTensor | RowTensor)


def dense_array(value: Any, what: str, extension: str) -> Any:
    """A private tensor or an ndarray, for a format that holds nothing else."""
    if isinstance(value, TensorBase):
        return same_view(value)
    advice = "save it as .pth"
    if not (is_sparse(value) or isinstance(value, Mapping)):
        data, visible = unmask(to_be_saved(value, what))
        if visible is not None:
            if not (_is_plain_masked(value) and can_rebuild(value.dtype)):
                advice = "save its data and its mask as two arrays"
            raise TypeError(
                f"a {extension} file holds no mask, but {what} has masked elements; {advice}"
            )
        array = np.asarray(data)
        if not array.dtype.hasobject:
            return array
        if is_foreign_array(value):
            raise TypeError(
                f"a {extension} file cannot hold {what}, which NumPy reads as Python objects; "
                f"{_advice(value, array.dtype)}"
            )
    raise TypeError(
        f"a {extension} file holds only dense arrays, and cannot store {what}, of type "
        f"{type(value).__name__}; {advice}"
    )


def named_arrays(mapping: Mapping[Any, Any], extension: str) -> dict[str, Any]:
    for name in mapping:
        if not isinstance(name, str):
            raise TypeError(f"the keys of a {extension} file must be strings, not {name!r}")
    return {name: dense_array(value, repr(name), extension) for name, value in mapping.items()}


def is_foreign_array(value: object) -> bool:
    kind = type(value)
    has_protocol = any(hasattr(kind, name) for name in ("__array__", "__dlpack__", "tocsr"))
    return has_protocol and not is_ours(kind) and not isinstance(value, TensorBase)


def is_ours(kind: type) -> bool:
    return any(base.__module__.partition(".")[0] == "ctensor" for base in kind.__mro__)


def for_pytorchs_format(value: Any) -> Any:
    """A foreign array as a tensor, or as a NumPy object that the default `load` builds."""
    what = f"this {type(value).__name__}"
    value = to_be_saved(value, what)
    if isinstance(value, np.generic) or (_is_plain_masked(value) and hidden_in(value) is not None):
        array = value
    elif _is_plain_masked(value) or type(value) in (np.ndarray, np.memmap):
        array = np.asarray(value)
    elif hasattr(type(value), "__dlpack__") and not isinstance(value, np.ndarray):
        array = as_array(value)
    else:
        raise TypeError(f"a .pth file cannot hold {what} whole; {_advice(value, None)}")
    if type(array) is np.ndarray and array.dtype.name in NAMES and array.ndim <= MAX_AXES:
        # What lies between the elements of another library's array is none of our business.
        return as_tensor(array if array.flags.forc else array.copy())
    if not can_rebuild(array.dtype):
        raise TypeError(
            f"a .pth file cannot hold {what} of {array.dtype}; {_advice(value, array.dtype)}"
        )
    return array


def _is_plain_masked(value: Any) -> bool:
    return type(value) is np.ma.MaskedArray and value.baseclass is np.ndarray


def _advice(value: Any, dtype: np.dtype[Any] | None) -> str:
    """What can be saved in place of an array that a format refuses."""
    if hasattr(type(value), "tocsr"):
        return "save ct.from_scipy() of it, as .pth"
    if dtype is None or hidden_in(value) is not None:
        return "save its values as plain ndarrays, and any labels or mask beside them"
    if dtype.names is not None and not dtype.hasobject:
        return "save it as .npy or .npz"
    return "convert it to numbers, dates or strings of a fixed width"
