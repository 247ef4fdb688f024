"""NumPy's .npy and .npz."""

from __future__ import annotations

import functools
import io
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.lib import format as npy

from ctensor._base.tensor import TensorBase
from ctensor._base.views import same_view
from ctensor.io._dtypes import NAMES, swap_bytes
from ctensor.io._errors import BadFileError, corrupt, parsing
from ctensor.io._placement import Placement
from ctensor.io._source import Source
from ctensor.io._sparse import is_sparse
from ctensor.io._target import bytes_of, pieces_of, write_all
from ctensor.io._zip import Archive, write_archive

LONGEST_HEADER = 10_012  # NumPy's own limit, and what precedes the text.


def dense_array(value: Any, what: str, extension: str) -> Any:
    """A private tensor or an ndarray, for a format that holds nothing else."""
    if isinstance(value, TensorBase):
        return same_view(value)
    if not (is_sparse(value) or isinstance(value, Mapping | np.ma.MaskedArray)):
        array = np.asarray(value)
        if not array.dtype.hasobject:
            return array
    raise TypeError(
        f"a {extension} file holds only dense arrays, but {what} is a {type(value).__name__} "
        "that is not one; save it as .pth"
    )


def named_arrays(mapping: Mapping[Any, Any], extension: str) -> dict[str, Any]:
    for name in mapping:
        if not isinstance(name, str):
            raise TypeError(f"the keys of a {extension} file must be strings, not {name!r}")
    return {name: dense_array(value, repr(name), extension) for name, value in mapping.items()}


def prepare_npy(obj: Any) -> Callable[[Any], None]:
    parts = _header_and_data(dense_array(obj, "the object", ".npy"))

    def write(file: Any) -> None:
        for part in parts:
            for piece in pieces_of(part):
                write_all(file, bytes_of(piece))

    return write


def prepare_npz(obj: Any) -> Callable[[Any], None]:
    if not isinstance(obj, Mapping):
        items = obj if isinstance(obj, list | tuple) else [obj]
        obj = {f"arr_{position}": item for position, item in enumerate(items)}
    members = {}
    for name, array in named_arrays(obj, ".npz").items():
        if "\0" in name or len(name.encode()) > 0xFFFF - len(".npy"):
            raise ValueError(f"{name!r:.80} cannot name a member of a zip archive")
        members[f"{name}.npy"] = _header_and_data(array)
    return functools.partial(write_archive, members)


def _header_and_data(array: Any) -> tuple[bytes, Any]:
    user_defined = array.dtype.isbuiltin == 2
    if user_defined or (array.dtype.kind == "V" and array.dtype.names is None):
        raise TypeError(
            f"NumPy's formats cannot hold {array.dtype}; save it as .pth or .safetensors, "
            "or cast it to float32"
        )
    fortran = (
        isinstance(array, TensorBase) and array.is_contiguous("F") and not array.is_contiguous()
    )
    header = io.BytesIO()
    description = npy.dtype_to_descr(array.dtype)
    fields = {"descr": description, "fortran_order": fortran, "shape": tuple(array.shape)}
    npy.write_array_header_1_0(header, fields)
    return header.getvalue(), array.T if fortran else array


def load_npy(source: Source, placement: Placement, weights_only: bool) -> Any:
    def read(offset: int, count: int) -> np.ndarray:
        return source.array_at(offset, count, "the array")

    return _load_array(source, read, placement, weights_only)


def load_npz(archive: Archive, placement: Placement, weights_only: bool) -> dict[str, Any]:
    for name in archive.members:
        if not name.endswith(".npy"):
            raise BadFileError(
                f"the zip archive is neither PyTorch's nor NumPy's: it holds {name!r:.200} "
                "and no data.pkl"
            )

    def load_member(name: str) -> Any:
        data = archive.read(name)

        def read(offset: int, count: int) -> np.ndarray:
            if offset + count != len(data):
                raise corrupt(
                    f"{name!r:.200} declares {count} bytes of data but holds {len(data) - offset}"
                )
            return data[offset:]

        stream = io.BytesIO(data[: LONGEST_HEADER if weights_only else _pickle_extent(data)].data)
        return _load_array(stream, read, placement, weights_only)

    return {name.removesuffix(".npy"): load_member(name) for name in archive.members}


def _pickle_extent(data: np.ndarray) -> int:
    """How much of a member NumPy must see: all of it only if it may be an array of objects."""
    return len(data) if b"|O" in data[:LONGEST_HEADER].tobytes() else LONGEST_HEADER


def _load_array(
    stream: Any, read: Callable[[int, int], np.ndarray], placement: Placement, weights_only: bool
) -> Any:
    stream.seek(0)
    head = io.BytesIO(stream.read(LONGEST_HEADER))
    shape, fortran, dtype = _parse_header(head)
    if dtype.hasobject:
        if weights_only:
            raise BadFileError(
                "the array holds pickled Python objects; if you trust the file, pass "
                "weights_only=False, which lets it run any code"
            )
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=True)
    if dtype.kind == "V" and dtype.names is None:
        raise BadFileError(
            f"the array has the void dtype {dtype}, which is what NumPy writes for bfloat16 and "
            "other dtypes that it cannot name; read it with np.load and view it as the right one"
        )
    data = read(head.tell(), math.prod(shape) * dtype.itemsize)
    with parsing("the array"):
        if dtype.name in NAMES and not dtype.isnative:
            dtype = dtype.newbyteorder("=")
            swap_bytes(data.view(dtype))
        array = np.ndarray(shape, dtype, data, order="F" if fortran else "C")
        return placement.tensor(array) if dtype.name in NAMES else array


def _parse_header(head: io.BytesIO) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    with parsing("the .npy header"):
        version = npy.read_magic(head)
        if version not in ((1, 0), (2, 0), (3, 0)):
            raise ValueError(f"unknown version {version}")
        read = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
        try:
            shape, fortran, dtype = read(head)
        except MemoryError:  # How Python's parser reports deep nesting.
            raise ValueError("it is nested too deeply") from None
        # 3.0 differs from 2.0 only in allowing UTF-8, which only the names of fields use.
        if version == (3, 0) and dtype.names is not None:
            raise BadFileError("a structured array in .npy version 3.0 needs np.load")
        if not all(0 <= extent < 2**63 for extent in shape) or len(shape) > 64:
            raise ValueError("its shape is impossible")
    return shape, fortran, dtype
