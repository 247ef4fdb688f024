"""What each format calls each dtype."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from ctensor.io._errors import import_extra

MAX_AXES = 32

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


def swap_bytes(array: np.ndarray) -> None:
    """Reverse the bytes of each real number in a dense vector, in place."""
    width = array.itemsize // 2 if array.dtype.kind == "c" else array.itemsize
    array.view(f"u{width}").byteswap(inplace=True)


def from_order(array: np.ndarray, byteorder: str) -> np.ndarray:
    """Bring a vector read from a "little" or "big" endian file into this machine's order."""
    if byteorder != sys.byteorder:
        swap_bytes(array)
    return array
