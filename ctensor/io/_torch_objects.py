"""What PyTorch's globals and persistent ids mean, in terms of ctensor's objects."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ctensor._array.convert import as_tensor, copy_of
from ctensor._array.tensor import TensorBase
from ctensor._array.views import view_of_storage
from ctensor._core.sizes import Size
from ctensor._core.storage import Storage
from ctensor.io import _sparse
from ctensor.io._dtypes import MAX_AXES, NAMES, STORAGE_CLASSES, dtype_named, from_order
from ctensor.io._errors import BadFileError
from ctensor.io._placement import Placement, device_or_name
from ctensor.io._restricted import Allowance, Symbol, expect, integer, integers

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

UNTYPED = "UntypedStorage"
DTYPE_OF_STORAGE = {storage: name for name, storage in STORAGE_CLASSES.items()} | {UNTYPED: "uint8"}
STORAGE_MODULES = ("torch", "torch.cuda", "torch.storage")
UNSUPPORTED = re.compile(
    r"torch\._utils\._rebuild_\w+|torch\.(\w+Storage|(float|complex|bits|q?u?int)[0-9]\w*)"
)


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
    return data if _sparse.is_sparse(data) else expect(data, TensorBase, "a parameter")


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
