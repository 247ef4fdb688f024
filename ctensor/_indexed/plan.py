"""An index that is validated and sorted once, for many scatters."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from ctensor._array.alignment import Labels, index_labels, joined, labels_of
from ctensor._array.calling.types import ArrayLike, Axis, Scalar, ShapeLike
from ctensor._array.convert import as_tensor, copy_of, is_plain, new, same_labels, unmask
from ctensor._array.dispatch import call
from ctensor._array.tensor import host
from ctensor._array.views import reinterpreted, reshaped, stretched
from ctensor._core.device import DeviceLike
from ctensor._core.device import device as Device
from ctensor._indexed.access import as_index
from ctensor._indexed.bounds import on_host
from ctensor._indexed.grid.bins import Bins
from ctensor._indexed.groups.factorize import number_matrix
from ctensor._indexed.hints import as_labels
from ctensor._indexed.indexed import gather, take
from ctensor._indexed.masked_plans import plan_of_visible, plan_of_visible_keys
from ctensor._indexed.plan_base import PlanBase, backend_of, frozen, locate
from ctensor._indexed.reduce import operand
from ctensor._indexed.scatter import RAISE
from ctensor._indexed.sizes import device_of, infer_sizes, modes_of, read_sizes, require_room
from ctensor._indexed.skipping import skip_masked
from ctensor._indexed.types import Mode, Modes

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

PICKLE_VERSION = 1


def narrowest(largest: int) -> type[np.signedinteger[Any]]:
    return np.int32 if largest < 2**31 else np.int64


def shaped(tensor: Tensor, shape: int | tuple[int, ...]) -> Tensor:
    """A view with that shape if there is one, and otherwise a copy."""
    view = reshaped(tensor, shape)
    return shaped(copy_of(tensor), shape) if view is None else view


class Plan(PlanBase):
    """An index, checked and sorted once, that stands in for one in `scatter_into` and `aggregate`.

    `index` is integers of any shape, a tuple of them or Bins; `size` counts the bins on each axis.
    Under mode "raise", negative labels are errors. A Plan owns copies of its data, never changes,
    and can be pickled and shared between threads.
    """

    __slots__ = ("_axis_labels", "_identity", "_keys")
    __module__ = "ctensor"
    _axis_labels: Labels  # pandas' or xarray's labels of the index, which values must share
    _keys: Tensor | None
    _identity: Tensor | None  # the order of labels that ascend, once it has been asked for

    def __new__(
        cls,
        index: ArrayLike | Bins,
        size: ShapeLike | None = None,
        *,
        source: ArrayLike | None = None,
        mode: Modes = RAISE,
    ) -> Self:
        if is_plain(index, source):
            return cls._of_index(index, size, source, mode)
        given = skip_masked(index, None, source, None, None, trailing=0)
        if given.where is None:
            plan = cls._of_index(given.labels, size, given.source, mode)
        else:
            plan = plan_of_visible(cls, given, size, mode)
        return plan._labelled(joined(index_labels(index), labels_of(source)))

    def _labelled(self, labels: Labels) -> Self:
        object.__setattr__(self, "_axis_labels", labels)
        return self

    @classmethod
    def _of_index(cls, index: Any, size: ShapeLike | None, source: object, mode: Modes) -> Self:
        if isinstance(index, Bins):
            index._require_mode(None if mode is RAISE else mode)
            sizes = index._sizes
            if size is not None and read_sizes(size, len(sizes)) != sizes:
                raise ValueError(f"size {size} conflicts with the Bins' own, {index.size}")
            require_room(8 * math.prod(sizes), sizes, False, device_of(index))
            return cls._from_labels(index._locate(), sizes, modes_of("drop", len(sizes)), source)
        parts = index if isinstance(index, tuple) else (index,)
        device = device_of(*parts, source)
        indices = [as_labels(part) for part in parts]
        sizes = infer_sizes(indices, mode) if size is None else read_sizes(size, len(indices))
        require_room(8 * math.prod(sizes), sizes, size is None, device)
        labels = locate(indices, sizes, mode, device)
        return cls._from_labels(labels, sizes, modes_of(mode, len(sizes)), source)

    @classmethod
    def from_offsets(cls, indptr: ArrayLike) -> Self:
        """Contiguous segments: bin `b` takes the updates `indptr[b]` to `indptr[b + 1] - 1`."""
        given = as_index(indptr, "indptr")
        offsets = on_host(given).copy()
        if offsets.ndim != 1 or offsets.size == 0:
            raise ValueError(f"indptr must be a non-empty vector, but has shape {offsets.shape}")
        if offsets[0] != 0:
            raise ValueError(f"indptr must start at 0, not {offsets[0]}")
        for at in np.flatnonzero(offsets[1:] < offsets[:-1])[:1]:
            raise ValueError(
                f"indptr must not decrease, but falls from {offsets[at]} to {offsets[at + 1]} "
                f"at position {at + 1}"
            )
        bins, updates = offsets.size - 1, int(offsets[-1])
        require_room(4 * updates, (updates,), False, given.device)
        starts = offsets.astype(np.int64)
        labels = np.repeat(np.arange(bins, dtype=narrowest(bins)), np.diff(starts))
        moved = [as_index(array, device=given.device) for array in (labels, starts)]
        return cls._assemble(moved[0], moved[1], None, (bins,), ("raise",), None)

    @classmethod
    def from_keys(cls, keys: ArrayLike) -> Self:
        """One bin for each distinct key. `keys` is a vector of integers, or a matrix of rows."""
        if isinstance(keys, tuple) and keys and all(getattr(key, "ndim", 0) for key in keys):
            raise TypeError(
                "a tuple of arrays could be the rows of the keys or their columns; for rows pass "
                "stack(keys), and for columns stack(keys, axis=1) or use factorize(*keys)"
            )
        return cls._of_keys(keys)._labelled(same_labels(keys)[:1])

    @classmethod
    def _of_keys(cls, keys: ArrayLike) -> Self:
        keys, visible = unmask(keys)
        if visible is not None:
            return plan_of_visible_keys(cls, np.asarray(keys), visible)
        given = as_labels(keys, "keys")
        if given.ndim not in (1, 2) or given.shape[1:] == (0,):
            raise ValueError(f"keys must have shape (n,) or (n, d), not {given.shape}")
        rows = shaped(given, (len(given), math.prod(given.shape[1:])))
        if given.is_cuda:
            labels, bins = rank_on_gpu(rows)
            plan = cls._from_labels(labels, (bins,), ("raise",), None)
            starts = plan._offsets[:-1]
            distinct = take(given, starts if plan._order is None else take(plan._order, starts), 0)
        else:
            codes, found = number_matrix(host(rows))
            plan = cls._from_labels(as_tensor(codes), (len(found),), ("raise",), None)
            distinct = as_tensor(found.reshape(len(found), *given.shape[1:]))
        object.__setattr__(plan, "_keys", distinct)
        return plan

    @classmethod
    def _from_labels(
        cls, labels: Tensor, sizes: tuple[int, ...], modes: tuple[Mode, ...], source: object
    ) -> Self:
        offsets, order = sort_labels(shaped(labels, -1), math.prod(sizes))
        return cls._assemble(labels, offsets, order, sizes, modes, source)

    @classmethod
    def _assemble(
        cls,
        labels: Tensor,
        offsets: Tensor,
        order: Tensor | None,
        sizes: tuple[int, ...],
        modes: tuple[Mode, ...],
        source: object,
    ) -> Self:
        grouped_source, span, layout = None, 0, None
        if source is not None:
            source, span = private_source(source, labels)
            grouped_source = source if order is None else take(source, order)
        elif order is not None:
            layout = backend_of(labels).arrange(shaped(labels, -1), math.prod(sizes))
        plan = PlanBase.__new__(cls)
        plan._install(labels, offsets, order, source, grouped_source, span, layout, sizes, modes)
        object.__setattr__(plan, "_keys", None)
        object.__setattr__(plan, "_identity", None)
        return plan._labelled(())

    @property
    def size(self) -> int | tuple[int, ...]:
        """The number of bins; a tuple for a tuple of indices."""
        return self._sizes[0] if len(self._sizes) == 1 else self._sizes

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the index."""
        return self._labels.shape

    @property
    def mode(self) -> Mode | tuple[Mode, ...]:
        """The mode it was built with."""
        return self._modes[0] if len(set(self._modes)) == 1 else self._modes

    @property
    def device(self) -> Device:
        """Where its data is, and so where its targets must be."""
        return self._labels.device

    @property
    def counts(self) -> Tensor:
        """How many updates each bin receives, as a new int64 tensor."""
        return shaped(call(np.subtract, self._offsets[1:], self._offsets[:-1]), self._sizes)

    @property
    def keys(self) -> Tensor | None:
        """Each bin's key, sorted and read-only, if the Plan came from `from_keys`; else None."""
        return None if self._keys is None else frozen(self._keys)

    @property
    def order(self) -> Tensor:
        """The updates' flat positions, bin by bin and rising within each. Read-only."""
        if self._order is not None:
            return frozen(self._order)
        if self._identity is None:
            count = self._labels.numel()
            identity = as_index(np.arange(count, dtype=narrowest(count)), device=self.device)
            object.__setattr__(self, "_identity", identity)
        return frozen(cast("Tensor", self._identity))

    @property
    def offsets(self) -> Tensor:
        """Bin `b`, counted in C order, holds `order[offsets[b]:offsets[b + 1]]`. Read-only."""
        return frozen(self._offsets)

    @property
    def nbytes(self) -> int:
        """The memory that the Plan holds."""
        held = (self._labels, self._offsets, self._order, self._source, self._grouped_source)
        shown = self._keys, self._identity
        storages = {tensor.storage() for tensor in (*held, *shown) if tensor is not None}
        layout = 0 if self._layout is None else self._layout.nbytes
        return sum(storage.nbytes for storage in storages) + layout

    def gather(self, values: ArrayLike, axis: Axis = 0, fill_value: Scalar = 0) -> Tensor:
        """Send each bin's value back to its members. Dropped members get `fill_value`."""
        table = operand(values, self.device)
        axis = np.lib.array_utils.normalize_axis_index(operator.index(axis), table.ndim)
        before, after = table.shape[:axis], table.shape[axis + len(self._sizes) :]
        if table.shape != (*before, *self._sizes, *after):
            raise ValueError(
                f"the Plan has size {self.size}, which conflicts with values of shape "
                f"{table.shape} at axis {axis}"
            )
        bins = math.prod(self._sizes)
        table = shaped(table, (*before, bins, *after))
        if bins == 0:
            table = new((*before, 1, *after), table.dtype, self.device, zeroed=True)
        result = gather(table, (self._labels,), axis, axis)
        if self._order is None or self._order.numel() == self._labels.numel():
            return result
        dropped = shaped(call(np.less, self._labels, 0), self.shape + (1,) * len(after))
        fill = copy_of(as_tensor(np.array(fill_value, table.dtype)), device=self.device)
        return call(np.where, dropped, fill, result)

    def to(self, device: DeviceLike) -> Self:
        """This Plan if it is on `device`, otherwise an equal one there."""
        if Device(device) == self.device:
            return self
        labels, source, keys = (
            None if tensor is None else copy_of(tensor, device=device)
            for tensor in (self._labels, self._source, self._keys)
        )
        moved = self._restore(PICKLE_VERSION, labels, self._sizes, self._modes, source, keys)
        return moved._labelled(self._axis_labels)

    @classmethod
    def _restore(
        cls, version: int, labels: Any, sizes: Any, modes: Any, source: Any, keys: Any
    ) -> Self:
        """Pickles call this, so its name and arguments are a stored format. It trusts nothing."""
        if version != PICKLE_VERSION:
            raise ValueError(f"this Plan has format {version}; it needs a newer ctensor")
        sizes = read_sizes(sizes, len(modes))
        labels = locate([labels], math.prod(sizes), "drop", device_of(labels))
        plan = cls._from_labels(labels, sizes, tuple(modes), source)
        object.__setattr__(plan, "_keys", None if keys is None else copy_of(keys))
        return plan

    def __reduce__(self) -> tuple[Any, ...]:
        # Copies, because out-of-band pickling hands the very memory to the caller.
        labels, source, keys = (
            None if tensor is None else copy_of(tensor)
            for tensor in (self._labels, self._source, self._keys)
        )
        return self._restore, (PICKLE_VERSION, labels, self._sizes, self._modes, source, keys)

    def __sizeof__(self) -> int:
        return object.__sizeof__(self) + self.nbytes

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("a Plan is immutable")

    def __delattr__(self, name: str) -> None:
        raise AttributeError("a Plan is immutable")

    def __repr__(self) -> str:
        described = f"shape={self.shape}, size={self.size}, mode={self.mode!r}"
        return f"Plan({described}, device='{self.device}')"


def sort_labels(labels: Tensor, bins: int) -> tuple[Tensor, Tensor | None]:
    """The offsets and the order of a private vector of bins or -1. No order if they ascend."""
    count = labels.numel()
    offsets = new(bins + 1, np.int64, labels.device, zeroed=count == 0)
    if count == 0:
        return offsets, None
    order = new(count, narrowest(count), labels.device)
    ascends = backend_of(labels).group(labels, offsets, order)
    kept = int(offsets[-1])
    if ascends is None:
        ascends = kept == count and (count < 2 or is_identity(order))
    return offsets, None if ascends else order[:kept]


def rank_on_gpu(rows: Tensor) -> tuple[Tensor, int]:
    """Each row's rank among the distinct rows of an integer matrix, and how many those are."""
    if rows.dtype == np.uint64:  # flipping the top bit makes signed order agree
        rows = reinterpreted(call(np.subtract, rows, 2**63), np.int64)
    if rows.dtype != np.int64 or not rows.is_contiguous():
        rows = copy_of(rows, np.int64)
    labels = new(len(rows), narrowest(len(rows)), rows.device)
    return labels, backend_of(labels).rank_keys(rows, labels) if len(rows) else 0


def is_identity(order: Tensor) -> bool:
    """Whether a permutation ascends. Its ends usually settle that."""
    if int(order[0]) != 0 or int(order[-1]) != len(order) - 1:
        return False
    return not call(np.any, call(np.less, order[1:], order[:-1]))


def private_source(source: object, labels: Tensor) -> tuple[Tensor, int]:
    """A narrow copy of `source` in the labels' shape, and the shortest axis that it is valid on."""
    private = copy_of(stretched(as_index(source, "source", labels.device), labels.shape))
    if private.numel() == 0:
        return private, 0
    span = max(int(call(np.max, private)) + 1, -int(call(np.min, private)))
    if span > 2**63 - 1:
        raise IndexError(f"source reaches {span - 1}, which is out of bounds for any axis")
    return (
        private if private.dtype == narrowest(span) else copy_of(private, narrowest(span))
    ), span
