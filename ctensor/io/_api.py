"""`save` and `load`: which format, and which file."""

from __future__ import annotations

import io
import os
import pickle
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import IO, Any, TypeAlias, overload

from numpy.lib.format import MAGIC_PREFIX

from ctensor._array.calling.arguments import one_of
from ctensor.io._errors import BadFileError, corrupt
from ctensor.io._files import MAP_ACCESS, MapMode, Source, open_source, replace_file
from ctensor.io._numpy import load_npy, load_npz, prepare_npy, prepare_npz
from ctensor.io._placement import MapLocation, Placement
from ctensor.io._safetensors import load_safetensors, prepare_safetensors
from ctensor.io._torch_reader import Options, is_legacy, load_legacy, load_zip, torch_folder
from ctensor.io._torch_writer import prepare_torch
from ctensor.io._zip import END_MAGIC, LOCAL_MAGIC, Archive

EXTENSIONS = (".pth", ".pt", ".npy", ".npz", ".safetensors")

File: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes] | IO[bytes] | io.IOBase
PickleModule: TypeAlias = ModuleType | type | SimpleNamespace | None


@overload
def save(obj: object, file: File, pickle_module: PickleModule = ...) -> None: ...
@overload
def save(obj: object, *, f: File, pickle_module: PickleModule = ...) -> None: ...
@overload
def save(obj: File, file: object, /, pickle_module: PickleModule = ...) -> None: ...
def save(
    obj: object,
    file: object = None,
    pickle_module: PickleModule = pickle,
    *,
    f: File | None = None,
) -> None:
    """Save tensors, alone or in dicts, lists and tuples, to a path or an open binary file.

    The extension picks the format: `.pth` or `.pt` (PyTorch's), `.npy`, `.npz` or `.safetensors`.
    With any other, PyTorch's is written. NumPy's order, `save(file, tensor)`, works too, and then
    any other extension gets `.npy` appended. `pickle_module` supplies the `Pickler` for PyTorch's
    format. An array that the default `load` could not give back is refused, and a path is replaced
    only once the new file is complete. The replacement keeps the old file's permissions, and
    follows symbolic links. The extension may be in any letter case.
    """
    file = one_of(file, f, "file and f")
    numpy_order = not _is_file(file) and _is_file(obj)
    if numpy_order:
        obj, file = file, obj
    elif not _is_file(file):
        raise TypeError(f"file must be a path or a binary file, not {type(file).__name__}")
    if isinstance(file, io.TextIOBase):
        raise TypeError("the file is open in text mode; open it with 'wb'")
    is_open = hasattr(file, "write")
    name = getattr(file, "name", "") if is_open else file
    name = os.fsdecode(name) if isinstance(name, str | bytes | os.PathLike) else ""
    extension = next((known for known in EXTENSIONS if name.lower().endswith(known)), None)
    if extension is None and numpy_order:
        name, extension = name + ".npy", ".npy"

    # Whatever is wrong with the object is found before the first byte is written.
    write: Callable[[Any], None]
    if extension == ".npy":
        write = prepare_npy(obj)
    elif extension == ".npz":
        write = prepare_npz(obj)
    elif extension == ".safetensors":
        write = prepare_safetensors(obj)
    else:
        write = prepare_torch(obj, _with_class(pickle_module, "Pickler"))
    if not is_open:
        replace_file(name, write)
        return
    write(file)
    if hasattr(file, "flush"):
        file.flush()


def load(
    file: File | None = None,
    map_location: MapLocation = None,
    pickle_module: PickleModule = pickle,
    weights_only: bool | None = True,
    mmap: bool = False,
    *,
    mmap_mode: MapMode | None = None,
    allow_pickle: bool | None = None,
    f: File | None = None,
) -> Any:
    """Load a PyTorch, `.npy`, `.npz` or `.safetensors` file, whatever its name.

    `file` is a path or an open binary file. `map_location` moves storages: a device, a dict from
    saved devices to new ones, or a function `(storage, location)` that returns a Storage or None.
    Only tensors and plain data are built, and no code in the file runs, unless `weights_only` is
    False. `pickle_module` supplies the `Unpickler`. With `mmap`, data is read only when used, and
    writes to the tensors do not reach the file.

    A `map_location` function gets each Storage once, on the CPU, with the name of its saved device.
    Returning None keeps that device. A `pickle_module` such as dill does not lift `weights_only`:
    its Unpickler sees a pickle only after the pickle has passed ctensor's checks.

    NumPy's `mmap_mode` ("r", "r+" or "c") and `allow_pickle` mean what they do there. An `.npz`
    loads as a dict, in which a member that may not be loaded raises only when it is read, and a
    member that is not an array is bytes. Except for `.npy`, every `mmap_mode` means `mmap=True`.

    A damaged or refused file raises a ValueError that is also a `pickle.UnpicklingError`.
    """
    if isinstance(map_location, str) and map_location in MAP_ACCESS:  # NumPy's second argument
        map_location, mmap_mode = None, one_of(map_location, mmap_mode, "mmap_mode and a mode")
    if mmap_mode is not None and mmap_mode not in MAP_ACCESS:
        raise ValueError(f"mmap_mode must be 'r', 'r+', 'c' or None, not {mmap_mode!r}")
    # None is PyTorch's default, and must not pass for an explicit False.
    restricted = weights_only is None or bool(weights_only)
    unpickles_arrays = not restricted if allow_pickle is None else bool(allow_pickle)
    restricted = restricted or not unpickles_arrays
    options = Options(Placement(map_location), _with_class(pickle_module, "Unpickler"), restricted)
    with open_source(one_of(file, f, "file and f"), writable=mmap_mode == "r+") as source:
        head = source.read(32)
        if head.startswith(MAGIC_PREFIX) and mmap_mode:
            source.map(mmap_mode)
        elif mmap or (mmap_mode and source.descriptor is not None):
            source.map("c")  # as in NumPy, an archive is never written through
        return _load_by_content(source, head, options, unpickles_arrays)


def _load_by_content(source: Source, head: bytes, options: Options, allow_pickle: bool) -> Any:
    if head.startswith((LOCAL_MAGIC, END_MAGIC)):
        archive = Archive(source)
        folder = torch_folder(archive)
        if folder is None:
            result = load_npz(archive, options.placement, allow_pickle)
        else:
            result = load_zip(archive, folder, options)
        source.seek(source.size)
        return result
    if head.startswith(MAGIC_PREFIX):
        return load_npy(source, options.placement, allow_pickle)
    if is_legacy(head):
        return load_legacy(source, options)
    if len(head) > 8 and head[4:8] == bytes(4) and head[8:].lstrip()[:1] in (b"{", b""):
        return load_safetensors(source, options.placement)
    if not head:
        raise corrupt("it is empty, or is open at its end")
    raise BadFileError(
        f"the file is corrupt, or is not a PyTorch, .npy, .npz or .safetensors file: "
        f"it begins with {head!r}"
    )


def _is_file(value: object) -> bool:
    return isinstance(value, str | bytes | os.PathLike) or hasattr(value, "write")


def _with_class(pickle_module: PickleModule, name: str) -> Any:
    if pickle_module is None:
        return pickle
    if not isinstance(getattr(pickle_module, name, None), type):
        raise TypeError(f"pickle_module must have a class {name}, as pickle does")
    return pickle_module
