"""Sparse tensors in PyTorch's format: in its own layouts, or as tagged dicts."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._array.convert import copy_of
from ctensor._array.tensor import TensorBase
from ctensor._array.views import permuted
from ctensor._core.sizes import Size
from ctensor.io._arrays import STORAGE_CLASSES
from ctensor.io._nesting import DICTS
from ctensor.io._pickles import Allowance, expect, integers
from ctensor.sparse import COOTensor, CSRTensor, RowTensor

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

TAG = "__ctensor_sparse__"
KINDS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "csr": (CSRTensor, ("indptr", "indices", "values")),
    "coo": (COOTensor, ("indices", "values")),
    "row": (RowTensor, ("indices", "values")),
}


def is_tagged(obj: Any) -> bool:
    return type(obj) in DICTS and TAG in obj


def to_tagged(sparse: Any) -> dict[str, Any]:
    kind = next(kind for kind, (cls, _) in KINDS.items() if isinstance(sparse, cls))
    parts = dict(zip(KINDS[kind][1], sparse.to_tuple()[:-1], strict=True))
    return {TAG: kind, **parts, "shape": tuple(map(int, sparse.shape))}


def from_tagged(tagged: dict[Any, Any], allowance: Allowance | None) -> Any:
    kind = expect(tagged[TAG], str, f"the value of {TAG}")
    if kind not in KINDS or set(tagged) != {TAG, *KINDS[kind][1], "shape"}:
        raise ValueError(f"a dict has the key {TAG} but does not describe a sparse tensor")
    cls, names = KINDS[kind]
    parts = _checked([tagged[name] for name in names], allowance)
    return cls(*parts, integers(tagged["shape"], "the shape of a sparse tensor"))


def to_torch(sparse: Any) -> tuple[str, tuple[Any, ...]] | None:
    """PyTorch's layout and parts, or None unless loading them would give this very tensor."""
    # Its index arrays may have been edited, and a file that cannot be loaded must not be written.
    sparse = from_tagged(to_tagged(sparse), None)
    indices, values, shape = sparse.indices, sparse.values, Size(sparse.shape)
    if math.prod(filter(None, shape)) >= 2**63 or values.dtype.name not in STORAGE_CLASSES:
        return None
    if isinstance(sparse, CSRTensor):
        same_width = sparse.indptr.dtype == indices.dtype and indices.dtype in (np.int32, np.int64)
        if not same_width or not _columns_increase(_on_host(sparse.indptr), _on_host(indices)):
            return None
        parts = sparse.indptr, indices, values
        return "csr", (*(part if part.is_contiguous() else copy_of(part) for part in parts), shape)
    if indices.dtype != np.int64 or (isinstance(sparse, RowTensor) and len(shape) == 1):
        return None
    by_axis = indices[None] if isinstance(sparse, RowTensor) else permuted(indices, (1, 0))
    return "coo", (by_axis, values, shape)


def from_torch(layout: str, parts: tuple[Any, ...], allowance: Allowance) -> Any:
    """A CSR matrix as a CSRTensor, a set of rows as a RowTensor, and all else as a COOTensor."""
    if layout not in ("coo", "csr", "csc", "bsr", "bsc"):
        raise ValueError(f"unknown sparse layout {layout!r:.40}")
    count = 2 if layout == "coo" else 3
    *indices, values = _checked(parts[:count], allowance)
    shape = integers(parts[count], "the shape of a sparse tensor")
    if layout == "coo":
        by_axis = indices[0]
        if by_axis.ndim != 2 or not shape:
            raise ValueError("a sparse tensor needs 2-D indices and at least one dimension")
        if values.ndim == 1:
            return COOTensor(permuted(by_axis, (1, 0)), values, shape)
        if len(by_axis) == 1:
            return RowTensor(by_axis[0], values, shape)
        entries = _on_host(by_axis).T, _on_host(values)
    elif layout == "csr" and len(shape) == 2:
        return CSRTensor(indices[0], indices[1], values, shape)
    else:
        entries = _decompress(layout, *map(_on_host, (indices[0], indices[1], values)))
    flat = _one_value_each(*entries, shape, allowance)
    return COOTensor(*flat, shape, device=values.device)


def _checked(parts: Any, allowance: Allowance | None) -> list[Tensor]:
    tensors = [expect(part, TensorBase, "a part of a sparse tensor") for part in parts]
    if allowance is not None:
        # Indices are read in full, and an expanded view can be of any length.
        allowance.spend(sum(max(part.numel(), *part.shape, 0) for part in tensors))
    return tensors


def _on_host(tensor: Tensor) -> np.ndarray:
    return np.asarray(copy_of(tensor, device="cpu") if tensor.is_cuda else tensor)


def _columns_increase(indptr: np.ndarray, indices: np.ndarray) -> bool:
    """PyTorch's CSR allows neither unsorted nor repeated columns in a row."""
    may_fall = np.zeros(len(indices) + 1, bool)
    may_fall[indptr] = True
    may_fall[1:-1] |= indices[1:] > indices[:-1]
    return bool(may_fall.all())


def _decompress(
    layout: str, pointers: np.ndarray, plain: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The coordinates and values of a tensor that may be batched, in blocks, or by columns."""
    batch, count = plain.shape[:-1], plain.shape[-1]
    if pointers.dtype.kind != "i" or plain.dtype.kind != "i":
        raise ValueError("the indices of a sparse tensor are not integers")
    if (
        pointers.shape[:-1] != batch
        or values.shape[: plain.ndim] != plain.shape
        or (pointers[..., 0] != 0).any()
        or (pointers[..., -1] != count).any()
        or (pointers[..., 1:] < pointers[..., :-1]).any()
    ):
        raise ValueError("the parts of a compressed sparse tensor do not agree")
    lengths = np.diff(pointers)
    *outer, compressed = np.unravel_index(
        np.repeat(np.arange(lengths.size), lengths.ravel()), lengths.shape
    )
    pair = [compressed, plain.ravel()] if layout[-1] == "r" else [plain.ravel(), compressed]
    coordinates = np.stack([*outer, *pair], axis=1, dtype=np.int64)
    values = values.reshape(plain.size, *values.shape[plain.ndim :])
    if layout[0] == "b":
        block = values.shape[1:3]
        if not 0 <= coordinates.min(initial=0) <= coordinates.max(initial=0) < 2**62 // max(block):
            raise ValueError("the index of a sparse block is out of bounds")
        coordinates = np.repeat(coordinates[:, None], math.prod(block), axis=1)
        coordinates[..., -2:] *= block
        coordinates[..., -2:] += _places_in(block) if len(values) else 0
        coordinates = coordinates.reshape(-1, coordinates.shape[-1])
        values = values.reshape(len(coordinates), *values.shape[3:])
    return coordinates, values


def _one_value_each(
    coordinates: np.ndarray, values: np.ndarray, shape: tuple[int, ...], allowance: Allowance
) -> tuple[np.ndarray, np.ndarray]:
    """Give coordinates to each element of entries that are dense arrays."""
    dense = values.shape[1:]
    if len(values) != len(coordinates) or shape[coordinates.shape[1] :] != dense:
        raise ValueError(f"values of shape {values.shape} do not fit a sparse tensor of {shape}")
    allowance.spend(values.size * len(shape))
    if not values.size:
        return np.empty((0, len(shape)), np.int64), values.ravel()
    if dense:
        inner = np.tile(_places_in(dense), (len(values), 1))
        coordinates = np.hstack([np.repeat(coordinates, math.prod(dense), axis=0), inner])
    return coordinates, values.ravel()


def _places_in(shape: tuple[int, ...]) -> np.ndarray:
    return np.indices(shape).reshape(len(shape), -1).T
