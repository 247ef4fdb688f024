"""Writing PyTorch's zip format, without PyTorch."""

from __future__ import annotations

import functools
import io
import os
import re
import sys
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._array import pytorch
from ctensor._array.tensor import TensorBase
from ctensor._array.views import same_view, view_of_storage
from ctensor._core.device import device
from ctensor._core.sizes import Count, Size
from ctensor._core.storage import Storage
from ctensor._indexed.streams.aggregator import Aggregator
from ctensor.io import _aggregators, _sparse
from ctensor.io._arrays import (
    NAMES,
    STORAGE_CLASSES,
    for_pytorchs_format,
    is_foreign_array,
    is_ours,
    is_sparse,
)
from ctensor.io._nesting import CONTAINERS, replace_leaves
from ctensor.io._numpy import Members
from ctensor.io._zip import write_archive

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

PROTOCOL = 2  # The only one that torch.load(weights_only=True) reads.

# A pickler writes a global only if it can import it. So each of PyTorch's is pickled as a stand-in
# in this module, under a name too random to occur in the data, and renamed afterwards.
PREFIX = f"_{os.urandom(16).hex()}_"
STAND_IN = re.compile(re.escape(f"c{__name__}\n{PREFIX}").encode() + rb"([0-9a-f]+)\n")


@dataclass(eq=False)
class StandIn:
    name: str

    def __reduce__(self) -> str:
        return self.name

    def __call__(self) -> None:
        raise TypeError("a stand-in is callable only because picklers insist on it")


@functools.cache
def foreign(module: str, name: str) -> StandIn:
    alias = PREFIX + f"{module}\n{name}\n".encode().hex()
    stand_in: StandIn = globals().setdefault(alias, StandIn(alias))
    return stand_in


@dataclass(eq=False)
class Call:
    """Pickles as a call."""

    function: StandIn
    arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[StandIn, tuple[Any, ...]]:
        return self.function, self.arguments


@dataclass(eq=False)
class Record:
    """A storage in the file: the elements of `content`, in C order."""

    key: str
    content: Tensor

    def saved_id(self) -> tuple[Any, ...]:
        storage_class = STORAGE_CLASSES.get(self.content.dtype.name)
        if storage_class is None:
            kind, count = foreign("torch.storage", "UntypedStorage"), int(self.content.nbytes)
        else:
            kind, count = foreign("torch", storage_class), self.content.numel()
        return "storage", kind, self.key, str(self.content.device), count


class Records:
    """The storages of one file, and how each object refers to them."""

    def __init__(self) -> None:
        self.all: list[Record] = []
        self._shared: dict[Storage, Record] = {}
        self._retyped: dict[Storage, Record] = {}

    def saved_id(self, obj: Any) -> tuple[Any, ...] | None:
        if type(obj) is Storage:
            record = self._whole(obj, obj.dtype, self._shared)
            obj = record or self._whole(obj, obj.dtype, self._retyped)
        return obj.saved_id() if type(obj) is Record else None

    def reduce(self, obj: Any) -> Any:
        if isinstance(obj, TensorBase):
            return self._reduce_tensor(same_view(obj))
        if type(obj) is Size:
            return foreign("torch", "Size"), (tuple(map(int, obj)),)
        if type(obj) is device:
            arguments = (obj.type,) if obj.index is None else (obj.type, obj.index)
            return foreign("torch", "device"), arguments
        return NotImplemented

    def _reduce_tensor(self, tensor: Tensor) -> tuple[StandIn, tuple[Any, ...]]:
        shape, strides, offset = tensor.shape, tensor.stride(), tensor.storage_offset()
        backwards = 0 not in shape and any(
            stride < 0 and extent > 1 for extent, stride in zip(shape, strides, strict=True)
        )
        record = None if backwards else self._whole(tensor.storage(), tensor.dtype, self._shared)
        if record is None:
            record, offset, strides = self._add(tensor), 0, _dense_strides(shape)
        hooks: OrderedDict[int, Any] = OrderedDict()
        arguments = record, offset, shape, tuple(map(abs, strides)), False, hooks
        if tensor.dtype.name in STORAGE_CLASSES:
            return foreign("torch._utils", "_rebuild_tensor_v2"), arguments
        dtype = foreign("torch", tensor.dtype.name)
        return foreign("torch._utils", "_rebuild_tensor_v3"), (*arguments, dtype)

    def _whole(
        self, storage: Storage, dtype: np.dtype[Any], known: dict[Storage, Record]
    ) -> Record | None:
        """The record of a whole storage, or None if it is already in the file as another dtype."""
        if storage not in known:
            count = storage.nbytes // dtype.itemsize
            known[storage] = self._add(view_of_storage(storage, dtype, 0, count))
        return known[storage] if known[storage].content.dtype == dtype else None

    def _add(self, content: Tensor) -> Record:
        hint = "" if content.dtype.name in STORAGE_CLASSES else f".{content.dtype.name}"
        self.all.append(Record(f"{len(self.all)}{hint}", content))
        return self.all[-1]


def _dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides = [1]
    for extent in reversed(shape):
        strides.append(strides[-1] * max(extent, 1))
    return tuple(reversed(strides[:-1]))


def _portable(node: Any) -> Any:
    """What to save in place of an item of a plain container, so that PyTorch can load it."""
    if isinstance(node, TensorBase):
        return node
    if type(node) is Members:
        return replace_leaves(dict(node), _portable)
    if _sparse.is_tagged(node):
        node = _sparse.from_tagged(replace_leaves(dict(node), _as_tensor_if_array), None)
    if _aggregators.is_tagged(node):
        node = _aggregators.from_tagged(node, None)
    if isinstance(node, Aggregator):
        return replace_leaves(Aggregator.__getstate__(node), _as_tensor_if_array)
    if is_sparse(node):
        native = _sparse.to_torch(node)
        if native is None:
            return _sparse.to_tagged(node)
        layout = Call(foreign("torch.serialization", "_get_layout"), (f"torch.sparse_{native[0]}",))
        return Call(foreign("torch._utils", "_rebuild_sparse_tensor"), (layout, native[1]))
    if type(node) in CONTAINERS:
        if not isinstance(node, list | tuple) and any(map(_holds_tensor, node)):
            raise TypeError(
                "a tensor that is a key of a dict or a member of a set could not be loaded; use "
                "its item(), or a name"
            )
        return node
    if isinstance(node, Count):
        return int(node)
    if isinstance(node, np.generic) and (node.dtype.name in NAMES or node.dtype.kind in "SU"):
        node = node.item()
    if type(node) is bytes and not node:
        return Call(foreign("_codecs", "encode"), ("", "latin1"))
    if isinstance(node, np.dtype) and node.isnative and node.name in NAMES:
        return foreign("torch", node.name)
    if isinstance(node, type) and issubclass(node, np.generic) and node.__name__ in NAMES:
        return foreign("torch", node.__name__)
    if isinstance(node, tuple) and hasattr(node, "_fields") and is_ours(type(node)):
        return replace_leaves(tuple(node), _portable)
    return _as_tensor_if_array(node)


def _as_tensor_if_array(node: Any) -> Any:
    return for_pytorchs_format(node) if is_foreign_array(node) else node


def _holds_tensor(key: object) -> bool:
    if isinstance(key, tuple | frozenset):
        return any(map(_holds_tensor, key))
    return isinstance(key, TensorBase) or pytorch.is_tensor(key)


def prepare_torch(obj: Any, pickle_module: Any) -> Callable[[Any], None]:
    class Pickler(pickle_module.Pickler):
        def persistent_id(self, obj: Any) -> Any:
            return self.records.saved_id(obj)

        def reducer_override(self, obj: Any) -> Any:
            reduced = self.records.reduce(obj)
            inherited = getattr(super(), "reducer_override", None)
            return inherited(obj) if reduced is NotImplemented and inherited else reduced

    stream = io.BytesIO()
    pickler = Pickler(stream, protocol=PROTOCOL)
    # Not by closure: a class lives until the next garbage collection, and the storages would too.
    pickler.records = records = Records()
    pickler.dump(replace_leaves(obj, _portable))
    data = STAND_IN.sub(lambda match: b"c" + bytes.fromhex(match[1].decode()), stream.getvalue())
    if not data.startswith(b"\x80\x02") or PREFIX.encode() in data:
        raise ValueError("pickle_module did not write pickle protocol 2, which the format needs")
    members: dict[str, list[Any]] = {
        "archive/data.pkl": [data],
        "archive/byteorder": [sys.byteorder.encode()],
        **{f"archive/data/{record.key}": [record.content] for record in records.all},
        "archive/version": [b"3\n"],
    }
    return functools.partial(write_archive, members)
