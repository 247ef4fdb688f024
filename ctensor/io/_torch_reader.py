"""Reading PyTorch's files.

`TorchObjects` says what PyTorch's globals and persistent ids mean, in terms of ctensor's objects.
The rest reads the two containers: the zip archive, and the run of pickles that came before it.
"""

from __future__ import annotations

import io
import pickle
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ctensor._array.convert import as_tensor, copy_of
from ctensor._array.tensor import TensorBase
from ctensor._array.views import view_of_storage
from ctensor._core.sizes import Size
from ctensor._core.storage import Storage
from ctensor.io import _aggregators, _sparse
from ctensor.io._arrays import MAX_AXES, NAMES, STORAGE_CLASSES, dtype_named, from_order, is_sparse
from ctensor.io._errors import BadFileError, corrupt, parsing
from ctensor.io._files import Source
from ctensor.io._nesting import NestingError, replace_leaves
from ctensor.io._pickles import (
    Allowance,
    RestrictedUnpickler,
    Survey,
    Symbol,
    Unfinished,
    expect,
    integer,
    integers,
    refusal,
)
from ctensor.io._placement import Placement, device_or_name
from ctensor.io._zip import Archive

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

UNTYPED = "UntypedStorage"
DTYPE_OF_STORAGE = {storage: name for name, storage in STORAGE_CLASSES.items()} | {UNTYPED: "uint8"}
STORAGE_MODULES = ("torch", "torch.cuda", "torch.storage")
UNSUPPORTED = re.compile(
    r"torch\._utils\._rebuild_\w+|torch\.(\w+Storage|(float|complex|bits|q?u?int)[0-9]\w*)"
)

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
LEGACY_VERSION = 1001


class StorageId(NamedTuple):
    key: str
    dtype: np.dtype[Any]
    location: str
    byte_count: int


def storage_id(saved_id: tuple[Any, ...], class_name: str) -> StorageId:
    """Read ("storage", class, key, location, element count), given the name of the class."""
    if class_name not in DTYPE_OF_STORAGE:
        raise unsupported(f"torch.{class_name}")
    _, _, key, location, count = saved_id[:5]
    if max(len(expect(text, str, "a storage's key or location")) for text in (key, location)) > 200:
        raise ValueError("a storage's key or location is too long")
    dtype = dtype_named(DTYPE_OF_STORAGE[class_name])
    byte_count = integer(count, "the size of a storage") * dtype.itemsize
    # Our keys end in the dtype where PyTorch has no storage class for it.
    if class_name == UNTYPED and (hint := key.partition(".")[2]) in NAMES:
        dtype = dtype_named(hint)
    return StorageId(key, dtype, location, byte_count)


def unsupported(name: str) -> BadFileError:
    return BadFileError(f"the file uses {name}, a dtype or kind of tensor that ctensor lacks")


class TorchObjects:
    """Rebuilds the tensors of one file. `read` gives the bytes of a storage."""

    def __init__(
        self,
        read: Callable[[StorageId], np.ndarray],
        byteorder: str,
        placement: Placement,
        allowance: Allowance,
    ) -> None:
        self._read, self._byteorder = read, byteorder
        self._placement, self.allowance = placement, allowance
        self._storages: dict[Any, tuple[StorageId, Storage]] = {}
        self._resolved: dict[tuple[Storage, np.dtype[Any], bool, bool], Storage] = {}
        self._untyped: set[Storage] = set()

    def find_global(self, module: str, name: str) -> Any:
        """What one of PyTorch's globals stands for, or None for any other."""
        full_name = f"{module}.{name}"
        methods: dict[str, Callable[..., Any]] = {
            "torch._utils._rebuild_tensor": self._tensor,
            "torch._utils._rebuild_tensor_v2": self._tensor_v2,
            "torch._utils._rebuild_tensor_v3": self._tensor_v3,
            "torch._utils._rebuild_sparse_tensor": self._sparse_tensor,
            "torch._utils._rebuild_sparse_csr_tensor": self._sparse_tensor,
        }
        if full_name in methods or full_name in FUNCTIONS:
            return Symbol(full_name, methods.get(full_name) or FUNCTIONS[full_name])
        if module in STORAGE_MODULES and name in DTYPE_OF_STORAGE:
            return Symbol(f"torch.{name}")
        if module == "torch" and name in NAMES:
            return dtype_named(name)
        if UNSUPPORTED.fullmatch(full_name):
            raise unsupported(full_name)
        return None

    def persistent_load(self, saved_id: Any) -> Any:
        kind = expect(expect(saved_id, tuple, "a persistent id")[0], str, "a persistent id")
        if kind == "module":  # The older form wraps each nn.Module class, with its source.
            return saved_id[1]
        if kind != "storage" or len(saved_id) not in (5, 6):
            raise ValueError("a persistent id is not that of a storage")
        class_name = expect(saved_id[1], Symbol, "a storage's class").name.removeprefix("torch.")
        wanted = storage_id(saved_id, class_name)
        window = None
        if len(saved_id) == 6 and saved_id[5] is not None:
            window = integers(expect(saved_id[5], tuple, "a view")[1:], "a view of a storage")
        # PyTorch lets only an empty storage have several dtypes.
        slot = wanted.key if wanted.byte_count else (wanted.key, wanted.dtype)
        if slot not in self._storages:
            storage = self._placement.storage(lambda: self._values(wanted), wanted.location)
            self._storages[slot] = wanted, storage
            if class_name == UNTYPED and wanted.dtype == np.uint8:
                self._untyped.add(storage)
        known, storage = self._storages[slot]
        if known != wanted:
            raise ValueError(f"storage {wanted.key!r} is declared twice, differently")
        return storage if window is None else _part_of(storage, window, self.allowance)

    def _values(self, wanted: StorageId) -> np.ndarray:
        return from_order(self._read(wanted).view(wanted.dtype), self._byteorder)

    def _tensor(self, storage: Any, offset: Any, shape: Any, strides: Any) -> Tensor:
        return self._tensor_v2(storage, offset, shape, strides, False, None)

    def _tensor_v2(self, storage: Any, *rest: Any) -> Tensor:
        dtype = expect(storage, Storage, "a tensor's storage").dtype
        return self._tensor_v3(storage, *rest[:5], dtype, *rest[5:])

    def _tensor_v3(self, storage: Any, *arguments: Any) -> Tensor:
        offset, shape, strides, _requires_grad, _hooks, dtype, *optional = arguments
        expect(storage, Storage, "a tensor's storage")
        expect(dtype, np.dtype, "a tensor's dtype")
        flags = expect(optional[0], (dict, type(None)), "a tensor's flags") if optional else None
        conjugate, negate = (flags is not None and flags.get(x) is True for x in ("conj", "neg"))
        swap = self._byteorder != sys.byteorder and storage in self._untyped
        if conjugate or negate or swap:
            storage = self._resolve(storage, dtype, conjugate, negate, swap)
        if (axes := len(expect(shape, (tuple, list), "a tensor's shape"))) > MAX_AXES:
            raise BadFileError(f"the file has a tensor of {axes} axes; ctensor allows {MAX_AXES}")
        shape, strides = (
            integers(shape, "a tensor's shape"),
            integers(strides, "a tensor's strides"),
        )
        offset = integer(offset, "a tensor's offset")
        if 0 in shape:  # PyTorch lets an empty tensor begin anywhere.
            offset = min(offset, storage.nbytes // dtype.itemsize)
        return view_of_storage(storage, dtype, offset, shape, strides)

    def _resolve(
        self, storage: Storage, dtype: np.dtype[Any], conjugate: bool, negate: bool, swap: bool
    ) -> Storage:
        """Apply lazy flags to a copy of the storage, which unlike a view cannot be expanded."""
        slot = storage, dtype, conjugate, negate
        if slot not in self._resolved:
            self.allowance.spend(storage.nbytes)
            whole = view_of_storage(storage, dtype, 0, storage.nbytes // dtype.itemsize)
            copy = copy_of(whole, device="cpu")
            values = from_order(np.asarray(copy), self._byteorder if swap else sys.byteorder)
            if conjugate:
                np.conjugate(values, out=values)
            if negate:
                np.negative(values, out=values)
            self._resolved[slot] = copy.storage().to(storage.device)
        return self._resolved[slot]

    def _sparse_tensor(self, layout: Any, parts: Any) -> Any:
        layout = expect(layout, str, "a sparse layout").removeprefix("torch.sparse_")
        return _sparse.from_torch(layout, expect(parts, tuple, "a sparse tensor"), self.allowance)


def _part_of(storage: Storage, window: tuple[int, ...], allowance: Allowance) -> Storage:
    """A storage that is a slice of another, as PyTorch had before 0.4."""
    start, count = window
    part = view_of_storage(storage, storage.dtype, start, count)
    if storage.is_cuda:
        allowance.spend(part.nbytes)
        return copy_of(part).storage()
    # Through the array interface, or the array would lead back to the whole storage.
    shared = np.lib.stride_tricks.as_strided(np.asarray(part).view(np.uint8)).view(storage.dtype)
    return as_tensor(shared).storage()


def _parameter(data: Any, *training_state: Any) -> Any:
    return data if is_sparse(data) else expect(data, TensorBase, "a parameter")


def _with_attributes(function: Any, kind: Any, arguments: Any, attributes: Any) -> Any:
    if not expect(function, Symbol, "a function").name.startswith("torch._utils._rebuild"):
        raise ValueError(f"{function.name} does not make a tensor")
    if len(expect(arguments, tuple, "the arguments of a tensor")) > 8:
        raise ValueError("a tensor has too many arguments")
    return function(*arguments)


def _device(kind: Any, index: Any = None) -> Any:
    name = expect(kind, str, "a device")[:50]
    return device_or_name(name if index is None else f"{name}:{integer(index, 'a device index')}")


def _size(extents: Any = ()) -> Size:
    return Size(
        expect(extent, int, "an extent") for extent in expect(extents, (tuple, list), "Size")
    )


FUNCTIONS: dict[str, Callable[..., Any] | None] = {
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch._tensor._rebuild_from_type": _with_attributes,
    "torch._tensor._rebuild_from_type_v2": _with_attributes,
    "torch.serialization._get_layout": lambda name: expect(name, str, "a layout"),
    "torch.nn.parameter.Parameter": _parameter,
    "torch.Tensor": None,
    "torch.Size": _size,
    "torch.device": _device,
}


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
        if _aggregators.is_tagged(node):
            return _aggregators.from_tagged(node, objects.allowance)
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
