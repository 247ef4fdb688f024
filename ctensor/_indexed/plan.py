"""An index that is validated and sorted once, for many scatters."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from ctensor._array.alignment import Labels, index_labels, joined, labels_of
from ctensor._array.calling.types import Array, ArrayLike, Axis, Scalar, ShapeLike
from ctensor._array.convert import as_tensor, copy_of, is_plain, new, same_labels, unmask
from ctensor._array.dispatch import call
from ctensor._array.encodings import encoded
from ctensor._array.tensor import host
from ctensor._array.views import reinterpreted, reshaped, stretched
from ctensor._core.device import DeviceLike
from ctensor._core.device import device as Device
from ctensor._core.storage import backend_for
from ctensor._cpu.backend import HOST
from ctensor._indexed import excerpts
from ctensor._indexed.access import as_index
from ctensor._indexed.bounds import on_host, require_room
from ctensor._indexed.gather import gather, take
from ctensor._indexed.grid.bins import Bins
from ctensor._indexed.groups.factorize import number_keys, number_matrix
from ctensor._indexed.hints import as_labels
from ctensor._indexed.indexer import (
    PlanBase,
    frozen,
    modes_of,
    narrowest,
    read_sizes,
    shaped,
    sort_labels,
)
from ctensor._indexed.request import operand, parse_index
from ctensor._indexed.types import RAISE, Mode, Modes

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

PICKLE_VERSION = 1


class Plan(PlanBase):
    """Check and sort an index once, to reuse it in many calls of `scatter_into` or `aggregate`.

    >>> plan = ct.Plan([2, 0, 2], 3)
    >>> ct.aggregate(plan, [1, 10, 100]).tolist(), plan.counts.tolist()
    ([10, 0, 101], [1, 0, 2])

    index: an array of integer labels, a tuple with one such array for each axis, or Bins.
    size: the number of bins on each axis. By default it is the largest label plus one.
    source: makes update k read `values[source[k]]` in every call. A Plan without a source accepts
        one in the call, and then sorts it each time.
    mode: what to do with a label outside 0..size-1: "raise", "drop", "wrap" or "clip".

    A call raises ValueError if its `size`, `source` or `mode` conflicts with the Plan's. Unlike an
    index, a Plan does not broadcast its axes of length 1 to match the values. A Plan copies what it
    needs and never changes, so threads can share it. It can be pickled.
    """

    __slots__ = ("_axis_labels", "_identity", "_keys")
    __module__ = "ctensor"
    _axis_labels: Labels  # pandas' or xarray's labels of the index, which values must share
    _keys: Tensor | Array | None
    _identity: Tensor | None  # the order of labels that ascend, once it has been asked for

    def __new__(
        cls,
        index: ArrayLike | Bins,
        size: ShapeLike | None = None,
        *,
        source: ArrayLike | None = None,
        mode: Modes = RAISE,
    ) -> Self:
        if isinstance(index, Plan):
            raise TypeError("a Plan cannot be this index; it is one already")
        axis_labels: Labels = ()
        if not is_plain(index, source):
            axis_labels = joined(index_labels(index), labels_of(source))
        request, source = parse_index(index, size, source, mode)
        request.require_room(8)
        labels = shaped(request.labels(), request.index_shape)
        if request.where is not None:  # a masked update is dropped
            labels = copy_of(call(np.where, request.where, labels, -1))
            source = None if source is None else call(np.where, request.where, source, 0)
        modes = modes_of("drop" if isinstance(index, Bins) else mode, len(request.sizes))
        plan = cls._from_labels(labels, request.sizes, modes, source)
        return plan._labelled(axis_labels)

    def _labelled(self, labels: Labels) -> Self:
        object.__setattr__(self, "_axis_labels", labels)
        return self

    @classmethod
    def from_offsets(cls, indptr: ArrayLike) -> Self:
        """Make a Plan for values that are already in order of their bins.

        Bin `b` gets `values[indptr[b]:indptr[b + 1]]`, which may be empty. `indptr` starts at 0.

        >>> ct.aggregate(ct.Plan.from_offsets([0, 2, 2, 3]), [1, 10, 100]).tolist()
        [11, 0, 100]
        """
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
        # The labels are the rows of a sparse matrix, whose columns and values are not read.
        unread = np.broadcast_to(np.int16(0), updates)
        labels = HOST.csr_rows((starts, unread, unread, 0), np.dtype(narrowest(bins)))
        moved = [as_index(array, device=given.device) for array in (labels, starts)]
        return cls._assemble(moved[0], moved[1], None, (bins,), ("raise",), None)

    @classmethod
    def from_keys(cls, keys: ArrayLike) -> Self:
        """Make a Plan with one bin for each distinct key. Its `keys` lists them in sorted order.

        >>> plan = ct.Plan.from_keys([900, -5, 900])
        >>> plan.keys.tolist(), ct.aggregate(plan, [1, 10, 100]).tolist()
        ([-5, 900], [10, 101])

        `keys` is a vector of integers, or a matrix in which each row is one key. A column of
        pandas, Arrow or Polars may also hold categories, strings or dates, which are ordered as by
        `factorize`. A row whose key is masked or null is dropped.
        """
        if isinstance(keys, tuple) and keys and all(getattr(key, "ndim", 0) for key in keys):
            raise TypeError(
                "a tuple of arrays could be the rows of the keys or their columns; for rows pass "
                "stack(keys), and for columns stack(keys, axis=1) or use factorize(*keys)"
            )
        return cls._of_keys(keys)._labelled(same_labels(keys)[:1])

    @classmethod
    def _of_keys(cls, keys: ArrayLike) -> Self:
        if (coded := encoded(keys)) is not None:
            return cls._of_column(coded)
        is_column = hasattr(type(keys), "to_numpy")
        keys, visible = unmask(keys, nulls=True)
        if is_column and (array := np.asarray(keys)).ndim == 1 and array.dtype.kind in "mMO":
            return cls._of_column(keys)
        if visible is not None:
            return cls._of_visible_keys(np.asarray(keys), visible)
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
    def _of_column(cls, column: object) -> Self:
        codes, (keys,) = number_keys([column], sort=True, dropna=True)
        plan = cls._from_labels(as_tensor(codes), (len(keys),), ("raise",), None)
        object.__setattr__(plan, "_keys", as_tensor(keys) if keys.dtype.kind in "biuf" else keys)
        return plan

    @classmethod
    def _of_visible_keys(cls, keys: Array, visible: Array) -> Self:
        """`from_keys`, dropping the rows in which any key is masked."""
        if keys.ndim not in (1, 2):
            raise ValueError(f"keys must have shape (n,) or (n, d), not {keys.shape}")
        rows = visible if visible.ndim == 1 else visible.all(axis=1)
        compact = cls.from_keys(keys[rows])
        labels = np.full(len(keys), -1, compact._labels.dtype)
        labels[rows] = on_host(compact._labels)
        plan = cls._from_labels(as_tensor(labels), compact._sizes, compact._modes, None)
        object.__setattr__(plan, "_keys", compact._keys)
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
        span = None
        if source is not None:
            source, span = private_source(source, labels)
        return cls._holding(labels, offsets, order, source, span, sizes, modes)

    @classmethod
    def _holding(cls, *parts: Any) -> Self:
        plan = PlanBase.__new__(cls)
        plan._install(*parts)
        object.__setattr__(plan, "_keys", None)
        object.__setattr__(plan, "_identity", None)
        return plan._labelled(())

    def _without_source(self) -> Self:
        """A Plan that shares this one's labels and order, and has no source."""
        if self._source is None:
            return self
        plan = self._holding(
            self._labels, self._offsets, self._order, None, None, self._sizes, self._modes
        )
        return plan._labelled(self._axis_labels)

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
    def keys(self) -> Any:
        """Each bin's key, sorted and read-only, if the Plan came from `from_keys`; else None.

        Keys that no tensor can hold come as a new ndarray.
        """
        if isinstance(self._keys, np.ndarray):
            return self._keys.copy()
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
        keys = self._keys
        shown = None if isinstance(keys, np.ndarray) else keys, self._identity
        storages = {tensor.storage() for tensor in (*held, *shown) if tensor is not None}
        objects = keys.nbytes if isinstance(keys, np.ndarray) else 0
        return sum(storage.nbytes for storage in storages) + objects

    def gather(self, values: ArrayLike, axis: Axis = 0, fill_value: Scalar = 0) -> Tensor:
        """Give each entry of the index the value of its bin, such as the mean of its group.

        >>> ct.Plan([1, 0, 1]).gather([10, 20]).tolist()
        [20, 10, 20]

        `values` has one entry for each bin along `axis`. Entries of the index that the Plan
        dropped get `fill_value`.
        """
        table = operand(values, self.device)
        axis = np.lib.array_utils.normalize_axis_index(operator.index(axis), table.ndim)
        before, after = table.shape[:axis], table.shape[axis + len(self._sizes) :]
        if table.shape != (*before, *self._sizes, *after):
            raise ValueError(
                f"the Plan has size {self.size}, which conflicts with values of shape "
                f"{table.shape} at axis {axis}"
            )
        bins, count = math.prod(self._sizes), self._labels.numel()
        merged, elements = (*before, bins, *after), count * math.prod((*before, *after))
        index: tuple[Any, ...] = (self._labels,)
        if bins == 0:
            table = new((*before, 1, *after), table.dtype, self.device, zeroed=True)
        elif reshaped(table, merged) is None and excerpts.are_few(count, elements, table.numel()):
            index = np.unravel_index(np.maximum(on_host(self._labels), 0), self._sizes)
        else:
            table = shaped(table, merged)
        result = gather(table, index, axis, axis)
        if self._order is None or self._order.numel() == self._labels.numel():
            return result
        dropped = shaped(call(np.less, self._labels, 0), self.shape + (1,) * len(after))
        fill = copy_of(as_tensor(np.array(fill_value, table.dtype)), device=self.device)
        return call(np.where, dropped, fill, result)

    def to(self, device: DeviceLike) -> Self:
        """This Plan if it is on `device`, otherwise an equal one there."""
        if Device(device) == self.device:
            return self
        labels, source, keys = (copied(x, device) for x in (self._labels, self._source, self._keys))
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
        labels = stored_labels([labels], math.prod(sizes))
        plan = cls._from_labels(labels, sizes, tuple(modes), source)
        object.__setattr__(plan, "_keys", copied(keys))
        return plan

    def __reduce__(self) -> tuple[Any, ...]:
        # Copies, because out-of-band pickling hands the very memory to the caller.
        labels, source, keys = map(copied, (self._labels, self._source, self._keys))
        state = PICKLE_VERSION, labels, self._sizes, self._modes, source, keys
        # Given the class method itself, cloudpickle would store its code.
        return operator.methodcaller("_restore", *state), (type(self),)

    def __sizeof__(self) -> int:
        return object.__sizeof__(self) + self.nbytes

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("a Plan is immutable")

    def __delattr__(self, name: str) -> None:
        raise AttributeError("a Plan is immutable")

    def __repr__(self) -> str:
        described = f"shape={self.shape}, size={self.size}, mode={self.mode!r}"
        return f"Plan({described}, device='{self.device}')"


def copied(part: Any, device: DeviceLike | None = None) -> Any:
    """A copy of a tensor, or of an ndarray of keys, which stays on the CPU; or None."""
    if isinstance(part, np.ndarray):
        return part.copy()
    return None if part is None else copy_of(part, device=device)


def rank_on_gpu(rows: Tensor) -> tuple[Tensor, int]:
    """Each row's rank among the distinct rows of an integer matrix, and how many those are."""
    if rows.dtype == np.uint64:  # flipping the top bit makes signed order agree
        rows = reinterpreted(call(np.subtract, rows, 2**63), np.int64)
    if rows.dtype != np.int64 or not rows.is_contiguous():
        rows = copy_of(rows, np.int64)
    labels = new(len(rows), narrowest(len(rows)), rows.device)
    return labels, backend_for(labels.device).rank_keys(rows, labels) if len(rows) else 0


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


def stored_labels(indices: list[Any], bins: int, *_: object) -> Tensor:
    """A pickle's labels, with -1 for those outside the bins. The arguments are a stored format."""
    request, _source = parse_index(as_index(indices[0]), bins, None, "drop")
    return shaped(request.labels(), request.index_shape)
