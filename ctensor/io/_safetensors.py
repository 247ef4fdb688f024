"""The .safetensors format, through the package of that name."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._array.convert import as_tensor, copy_of
from ctensor.io._arrays import SAFETENSORS_CODES, dtype_named, from_order, named_arrays
from ctensor.io._errors import BadFileError, import_extra, parsing
from ctensor.io._files import Source, Temporary, write_all
from ctensor.io._placement import Placement

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

DTYPE_NAMES = {code: name for name, code in SAFETENSORS_CODES.items()}
PURPOSE = "the .safetensors format"


def prepare_safetensors(obj: Any) -> Callable[[Any], None]:
    package = import_extra("safetensors.numpy", PURPOSE)
    if not isinstance(obj, Mapping):
        raise TypeError(
            f"a .safetensors file holds a dict of tensors, not a {type(obj).__name__}; "
            "put it in one"
        )
    arrays = {}
    for name, array in named_arrays(obj, ".safetensors").items():
        if name == "__metadata__":
            raise ValueError("the .safetensors format reserves the key '__metadata__'")
        if array.dtype.name not in SAFETENSORS_CODES:
            raise TypeError(f"a .safetensors file cannot hold {name!r}, of dtype {array.dtype}")
        # The package writes from the first element on, whatever the strides.
        tensor = as_tensor(array)
        if tensor.is_cuda or not tensor.is_contiguous():
            tensor = copy_of(tensor, device="cpu")
        arrays[name] = np.asarray(tensor)

    def write(file: Any) -> None:
        if type(file) is not Temporary:
            write_all(file, package.save(arrays))
            return
        file.close()
        try:
            package.save_file(arrays, file.name)
        except import_extra("safetensors", PURPOSE).SafetensorError as error:
            raise OSError(f"cannot write the .safetensors file: {error}") from error

    return write


def load_safetensors(source: Source, placement: Placement) -> dict[str, Tensor | np.ndarray]:
    with parsing("the .safetensors file"):
        tensors = {
            name: placement.tensor(from_order(data.view(dtype), "little").reshape(shape))
            for name, dtype, shape, data in _entries(source)
        }
    return dict(sorted(tensors.items()))


def _entries(source: Source) -> Iterator[tuple[str, np.dtype[Any], list[int], np.ndarray]]:
    package = import_extra("safetensors", PURPOSE)
    offset = 8 + int.from_bytes(source.bytes_at(0, 8, "the header"), "little")
    source.require(8, offset - 8, "the header")
    if _is_named_by_path(source):
        with package.safe_open(source.file.name, "numpy") as index:
            slices = {name: index.get_slice(name) for name in index.offset_keys()}
            layouts = [(name, part.get_dtype(), part.get_shape()) for name, part in slices.items()]
        # Unless a save has just replaced the file, the package has checked that these tile it.
        if _is_named_by_path(source):
            for name, code, shape in layouts:
                dtype = _dtype_of(name, code)
                count = math.prod(shape) * dtype.itemsize
                data = source.array_at(offset, count, f"tensor {name!r:.200}", dtype.alignment)
                yield name, dtype, shape, data
                offset += count
            return
    for name, entry in package.deserialize(source.bytes_at(0, source.size, "the file")):
        data = np.require(np.frombuffer(entry["data"], np.uint8), requirements="W")
        yield name, _dtype_of(name, entry["dtype"]), entry["shape"], data


def _is_named_by_path(source: Source) -> bool:
    name = getattr(source.file, "name", None)
    if source.descriptor is None or source.start or not isinstance(name, str):
        return False
    return os.path.exists(name) and os.path.samestat(os.stat(name), os.fstat(source.descriptor))


def _dtype_of(name: str, code: str) -> np.dtype[Any]:
    if code not in DTYPE_NAMES:
        raise BadFileError(f"tensor {name!r:.200} has dtype {code}, which ctensor does not have")
    return dtype_named(DTYPE_NAMES[code])
