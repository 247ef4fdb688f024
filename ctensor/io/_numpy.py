"""NumPy's .npy and .npz."""

from __future__ import annotations

import functools
import io
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.lib import format as npy

from ctensor._array.tensor import TensorBase
from ctensor.io._arrays import NAMES, dense_array, named_arrays, swap_bytes
from ctensor.io._errors import BadFileError, corrupt, parsing
from ctensor.io._files import MapMode, Source, bytes_of, pieces_of, write_all
from ctensor.io._placement import Placement
from ctensor.io._zip import Archive, write_archive

LONGEST_HEADER = 10_012  # NumPy's own limit, and what precedes the text.


@dataclass(frozen=True)
class Unreadable:
    """Holds the place of a sound member that may not or cannot be loaded."""

    reason: str


def readable(value: Any) -> Any:
    if type(value) is Unreadable:
        raise BadFileError(value.reason)
    return value


class Members(dict[str, Any]):
    """A dict that also serves where NumPy's NpzFile did. An unreadable member raises when read."""

    @property
    def files(self) -> list[str]:
        """The names of the members."""
        return list(self)

    def close(self) -> None:
        """Does nothing: the file was closed when it had been loaded."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getitem__(self, name: str) -> Any:
        return readable(super().__getitem__(name))

    def __iter__(self) -> Iterator[str]:
        # With this overridden, dict(), | and ** read through __getitem__.
        return super().__iter__()

    def __reduce__(self) -> tuple[type[Self], tuple[dict[str, Any]]]:
        return type(self), (dict(self),)

    def copy(self) -> Self:
        return type(self)(self)

    def get(self, name: str, default: Any = None, /) -> Any:
        return readable(super().get(name, default))

    def setdefault(self, name: str, default: Any = None, /) -> Any:
        return readable(super().setdefault(name, default))

    def pop(self, name: str, /, *default: Any) -> Any:
        self.get(name)
        return super().pop(name, *default)

    def popitem(self) -> tuple[str, Any]:
        self.get(next(reversed(self), ""))
        return super().popitem()

    def values(self) -> Any:
        self._require_readable()
        return super().values()

    def items(self) -> Any:
        self._require_readable()
        return super().items()

    def _require_readable(self) -> None:
        for value in super().values():
            readable(value)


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


@dataclass
class _Ascii:
    """Prints with escapes, so that fields of any name fit the Latin-1 of version 1.0."""

    value: object

    def __repr__(self) -> str:
        return ascii(self.value)


def _header_and_data(array: Any) -> tuple[bytes, Any]:
    user_defined = array.dtype.isbuiltin == 2
    if user_defined or (array.dtype.kind == "V" and array.dtype.names is None):
        advice = "save it as .pth or .safetensors, or " * (array.dtype.name in NAMES)
        raise TypeError(
            f"NumPy's formats cannot hold {array.dtype}; {advice}convert it to numbers of NumPy's"
        )
    fortran = (
        isinstance(array, TensorBase) and array.is_contiguous("F") and not array.is_contiguous()
    )
    header = io.BytesIO()
    description = _Ascii(npy.dtype_to_descr(array.dtype))
    fields = {"descr": description, "fortran_order": fortran, "shape": tuple(array.shape)}
    npy.write_array_header_1_0(header, fields)
    if header.tell() > LONGEST_HEADER - 2:  # version 1.0 has two bytes less before its text
        raise ValueError("the dtype has too many fields to be loaded; save each as its own array")
    return header.getvalue(), array.T if fortran else array


def load_npy(source: Source, placement: Placement, allow_pickle: bool) -> Any:
    def read(offset: int, count: int) -> np.ndarray:
        return source.array_at(offset, count, "the array")

    return readable(_load_array(source, read, placement, allow_pickle, source.mode))


def load_npz(archive: Archive, placement: Placement, allow_pickle: bool) -> Members:
    if archive.members and not any(name.endswith(".npy") for name in archive.members):
        raise BadFileError(
            "the zip archive is neither PyTorch's nor NumPy's: it holds "
            f"{next(iter(archive.members))!r:.200} and no data.pkl"
        )

    def load_member(name: str) -> Any:
        data = archive.read(name)
        if data[: len(npy.MAGIC_PREFIX)].tobytes() != npy.MAGIC_PREFIX and not _is_array(name):
            return data.tobytes()

        def read(offset: int, count: int) -> np.ndarray:
            if offset + count != len(data):
                raise corrupt(
                    f"{name!r:.200} declares {count} bytes of data but holds {len(data) - offset}"
                )
            return data[offset:]

        stream = io.BytesIO(data[: _pickle_extent(data) if allow_pickle else LONGEST_HEADER].data)
        array = _load_array(stream, read, placement, allow_pickle)
        if type(array) is Unreadable:
            return Unreadable(f"cannot load member {name!r:.200}: {array.reason}")
        return array

    return Members((name.removesuffix(".npy"), load_member(name)) for name in archive.members)


def _is_array(name: str) -> bool:
    """Whether a member must be an array. macOS adds a "._x.npy" of attributes for each "x.npy"."""
    return name.endswith(".npy") and not name.rpartition("/")[2].startswith("._")


def _pickle_extent(data: np.ndarray) -> int:
    """How much of a member NumPy must see: all of it only if it may be an array of objects."""
    return len(data) if b"|O" in data[:LONGEST_HEADER].tobytes() else LONGEST_HEADER


def _load_array(
    stream: Any,
    read: Callable[[int, int], np.ndarray],
    placement: Placement,
    allow_pickle: bool,
    mapping: MapMode | None = None,
) -> Any:
    stream.seek(0)
    head = io.BytesIO(stream.read(LONGEST_HEADER))
    shape, fortran, dtype = _parse_header(head)
    if dtype.hasobject:
        if not allow_pickle:
            return Unreadable(
                "the array holds pickled Python objects; if you trust the file, pass "
                "allow_pickle=True or weights_only=False, which lets it run any code"
            )
        if mapping == "r+":
            raise ValueError("an array of Python objects cannot be mapped")
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=True)
    if dtype.kind == "V" and dtype.names is None:
        return Unreadable(
            f"the array has the void dtype {dtype}, which is what NumPy writes for bfloat16 and "
            "other dtypes that it cannot name; read it with np.load and view it as the right one"
        )
    swapped = dtype.name in NAMES and not dtype.isnative
    if mapping == "r+" and (swapped or (stream.start + head.tell()) % 8):
        raise ValueError("mmap_mode 'r+' needs data that is aligned and in this machine's order")
    data = read(head.tell(), math.prod(shape) * dtype.itemsize)
    with parsing("the array"):
        if swapped:
            dtype, data = dtype.newbyteorder("="), np.require(data, requirements="W")
            swap_bytes(data.view(dtype))
        array = np.ndarray(shape, dtype, data, order="F" if fortran else "C")
        if mapping == "r":
            array.flags.writeable = False
        return placement.tensor(array) if dtype.name in NAMES else array


def _parse_header(head: io.BytesIO) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    with parsing("the .npy header"):
        version = npy.read_magic(head)
        if version not in ((1, 0), (2, 0), (3, 0)):
            raise ValueError(f"unknown version {version}")
        read = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
        text = _escaped(head) if version == (3, 0) else head
        try:
            shape, fortran, dtype = read(text, max_header_size=len(text.getvalue()))
        except MemoryError:  # How Python's parser reports deep nesting.
            raise ValueError("it is nested too deeply") from None
        if not all(0 <= extent < 2**63 for extent in shape) or len(shape) > 64:
            raise ValueError("its shape is impossible")
    return shape, fortran, dtype


def _escaped(head: io.BytesIO) -> io.BytesIO:
    """A header of version 3.0 as one of 2.0, which differs only in that it has no UTF-8."""
    length = int.from_bytes(head.read(4), "little")
    utf8 = head.read(length)
    if len(utf8) != length:
        raise ValueError(f"it declares {length} bytes")
    text = utf8.decode().encode("ascii", "backslashreplace")
    return io.BytesIO(len(text).to_bytes(4, "little") + text)
