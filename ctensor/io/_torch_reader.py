"""Reading PyTorch's two containers: the zip archive, and the run of pickles that came before."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ctensor.io import _sparse
from ctensor.io._errors import BadFileError, corrupt, parsing
from ctensor.io._nesting import NestingError, replace_leaves
from ctensor.io._opcodes import Survey
from ctensor.io._placement import Placement
from ctensor.io._restricted import (
    Allowance,
    RestrictedUnpickler,
    Symbol,
    Unfinished,
    expect,
    refusal,
)
from ctensor.io._source import Source
from ctensor.io._torch_objects import StorageId, TorchObjects, storage_id
from ctensor.io._zip import Archive

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
LEGACY_VERSION = 1001


@dataclass
class Options:
    placement: Placement
    pickle_module: Any
    weights_only: bool


def torch_folder(archive: Archive) -> str | None:
    """The folder that holds data.pkl, if the archive is PyTorch's."""
    folders = (name.partition("/") for name in archive.members)
    return next((folder for folder, _, rest in folders if rest == "data.pkl"), None)


def load_zip(archive: Archive, folder: str, options: Options) -> Any:
    if f"{folder}/constants.pkl" in archive.members:
        raise BadFileError("the file is a TorchScript program; save its state_dict() instead")
    byteorder = "little"
    if f"{folder}/byteorder" in archive.members:
        byteorder = archive.read_metadata(f"{folder}/byteorder").decode("latin-1")
        if byteorder not in ("little", "big"):
            raise corrupt(f"unknown byte order {byteorder!r:.40}")
    allowance = Allowance(0)

    def read(wanted: StorageId) -> np.ndarray:
        name = f"{folder}/data/{wanted.key}"
        held = archive.size_of(name)
        if held != wanted.byte_count:
            raise corrupt(
                f"storage {wanted.key!r} declares {wanted.byte_count} bytes but holds {held}"
            )
        data = archive.read(name)
        allowance.earn(held)
        return data

    objects = TorchObjects(read, byteorder, options.placement, allowance)
    return _unpickle(archive.read_metadata(f"{folder}/data.pkl"), objects, options)


def is_legacy(head: bytes) -> bool:
    """Whether a file begins with the magic number, pickled in binary or as text."""
    return LEGACY_MAGIC.to_bytes(10, "little") in head[:24] or head.startswith(
        b"L%d" % LEGACY_MAGIC
    )


def load_legacy(source: Source, options: Options) -> Any:
    """Three small pickles, the object's, one of storage keys, then each storage's size and data."""
    declared: dict[str, StorageId] = {}

    def note(saved_id: Any) -> None:
        if expect(saved_id, tuple, "a persistent id")[0] == "storage":
            _, class_name = expect(saved_id[1], tuple, "a storage's class")
            found = storage_id(saved_id, expect(class_name, str, "a storage's class"))
            declared.setdefault(found.key, found)

    source.seek(0)
    with parsing("the pickle"):
        magic, version, _platform = (_next_pickle(source) for _ in range(3))
        if [RestrictedUnpickler(part).load() for part in (magic, version)] != [
            LEGACY_MAGIC,
            LEGACY_VERSION,
        ]:
            raise ValueError("its magic number or version is not PyTorch's")
        data = _next_pickle(source, note)
        keys = expect(RestrictedUnpickler(_next_pickle(source)).load(), list, "the list of keys")
        keys = [expect(key, str, "a storage's key") for key in keys]
    if len(keys) != len(declared) or set(keys) != set(declared):
        raise corrupt("the storages that it lists are not those that it uses")
    starts = {}
    for key in keys:
        wanted, what = declared[key], f"storage {key!r}"
        count = int.from_bytes(source.bytes_at(source.tell(), 8, what), "little")
        if count * wanted.dtype.itemsize != wanted.byte_count:
            raise corrupt(f"{what} declares {wanted.byte_count} bytes but holds {count} elements")
        starts[key] = source.tell()
        source.require(starts[key], wanted.byte_count, what)
        source.seek(starts[key] + wanted.byte_count)
    end = source.tell()

    def read(wanted: StorageId) -> np.ndarray:
        if wanted.key not in declared or wanted.byte_count != declared[wanted.key].byte_count:
            raise corrupt(f"storage {wanted.key!r} is declared twice, differently")
        # A storage of bytes may turn out to be viewed as anything.
        alignment = wanted.dtype.alignment if wanted.dtype != np.uint8 else 8
        return source.array_at(starts[wanted.key], wanted.byte_count, "a storage", alignment)

    result = _unpickle(
        data, TorchObjects(read, "little", options.placement, Allowance(end)), options
    )
    source.seek(end)
    return result


def _next_pickle(source: Source, note: Callable[[Any], None] = lambda saved_id: None) -> bytes:
    start = source.tell()
    Survey(note).run(source)
    return source.bytes_at(start, source.tell() - start, "the pickle")


def _unpickle(data: bytes, objects: TorchObjects, options: Options) -> Any:
    def finish(node: Any) -> Any:
        if options.weights_only and type(node) is Symbol:
            raise refusal(node.name)
        if type(node) is Unfinished:
            raise ValueError("a NumPy object lacks its state")
        return _sparse.from_tagged(node, objects.allowance) if _sparse.is_tagged(node) else node

    def finish_all(root: Any) -> Any:
        try:
            return replace_leaves(root, finish, limited=options.weights_only)
        except NestingError as error:
            raise BadFileError(f"cannot load the file: {error}") from None

    if not options.weights_only:
        with parsing("the pickle"):
            Survey(lambda saved_id: None).run(io.BytesIO(data))
        root = _run_unpickler(data, objects, options.pickle_module, None)
        with parsing("the pickle"):
            return finish_all(root)
    with parsing("the pickle"):
        unpickler = RestrictedUnpickler(data, objects.find_global, objects.persistent_load)
        result = finish_all(unpickler.load())
        if options.pickle_module is pickle:
            return result
    # The pickle has proved harmless, so the caller's unpickler may run it too.
    return finish_all(_run_unpickler(data, objects, options.pickle_module, unpickler.globals_used))


def _run_unpickler(
    data: bytes, objects: TorchObjects, pickle_module: Any, allowed: set[tuple[str, str]] | None
) -> Any:
    class Unpickler(pickle_module.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if allowed is not None and (module, name) not in allowed:
                raise refusal(f"{module}.{name}")
            found = self.objects.find_global(module, name)
            return super().find_class(module, name) if found is None else found

        def persistent_load(self, saved_id: Any) -> Any:
            with parsing("a storage"):
                return self.objects.persistent_load(saved_id)

    unpickler = Unpickler(io.BytesIO(data), encoding="utf-8")
    # Not by closure: a class lives until the next garbage collection, and the storages would too.
    unpickler.objects = objects
    return unpickler.load()
