"""The updates of an op that needs each group's members, in the form that its kernel takes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._array.calling.types import Axis, DType
from ctensor._array.convert import as_tensor, copy_of
from ctensor._array.dispatch import call
from ctensor._array.tensor import host
from ctensor._array.views import reshaped, stretched
from ctensor._core.device import CPU
from ctensor._indexed import bounds
from ctensor._indexed.access import as_index
from ctensor._indexed.grid.bins import Bins
from ctensor._indexed.hints import broadcasts
from ctensor._indexed.lineup import bin_sizes, index_shape, line_up
from ctensor._indexed.ops import WIDE
from ctensor._indexed.plan import Plan, shaped, sort_labels
from ctensor._indexed.plan_base import locate
from ctensor._indexed.reduce import operand
from ctensor._indexed.scatter import RAISE
from ctensor._indexed.sizes import device_of, modes_of, require_room
from ctensor._indexed.skipping import Updates
from ctensor._indexed.types import Modes

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


class Groups:
    """Checked operands on the CPU. The index's values are checked when they are first read.

    values: (outer, updates, inner); with `source`, its middle axis is the one that that reads.
    mask: (outer, updates, inner), or None.
    source: each update's row of the values, valid and not negative, or None.
    """

    def __init__(
        self,
        name: str,
        given: Updates,
        size: object,
        axis: Axis,
        mode: Modes,
        targets: list[Tensor | None],
        sizing: Sequence[Tensor | None] = (),
    ) -> None:
        """`sizing` holds the targets whose shape may stand in for `size`."""
        index, source = given.labels, given.source
        parts = index if isinstance(index, tuple) else (index,)
        if device_of(given.values, source, given.where, *parts, *targets) != CPU:
            from ctensor._array.devices import unsupported

            raise unsupported(name)
        data = operand(given.values, CPU)
        if data.dtype.kind not in WIDE:
            raise TypeError(f"{name} is not defined for {data.dtype}; convert it with astype()")
        if data.ndim == 0 and isinstance(index, Plan) and index._source is not None:
            data = stretched(data, index._source_span)
        self.index, self.axis, self.before, self.after = line_up(index, data, axis, source)
        self.shape = index_shape(self.index)
        self.sizes = bin_sizes(given.largest or self.index, size, mode, [*sizing], self.axis)
        self.bins, self.count = math.prod(self.sizes), math.prod(self.shape)
        self.mode = mode
        require_room(8 * self.bins, self.sizes, size is None, CPU)
        source = own_source(self.index, mode, source)
        outer, inner = math.prod(self.before), math.prod(self.after)
        self.extents = outer, self.count, inner
        self.mask, self.wanted = self.read_mask(given.where)
        self.source = None
        if source is None:
            self.values = shaped(stretched(data, self.updates_shape), self.extents)
        else:
            self.values = shaped(data, (outer, data.shape[self.axis], inner))
            self.source = self.read_source(source)

    @property
    def updates_shape(self) -> tuple[int, ...]:
        return (*self.before, *self.shape, *self.after)

    def read_mask(self, where: object) -> tuple[Tensor | None, Tensor | None]:
        """The mask for the kernel, and the condition as it was given."""
        if where is None:
            return None, None
        given = operand(where, CPU)
        if given.dtype != bool and given.numel():
            raise TypeError(f"where must hold booleans, not {given.dtype}")
        is_per_element = given.ndim > len(self.shape)
        shape = self.updates_shape if is_per_element else self.shape
        if not broadcasts(given.shape, shape):
            whose = "updates'" if is_per_element else "index's"
            raise ValueError(
                f"where of shape {given.shape} does not broadcast to the {whose} shape {shape}"
            )
        mask = shaped(stretched(given, shape), self.extents if is_per_element else (self.count, 1))
        return stretched(mask, self.extents), given

    def require_in_bounds(self, index: Tensor, size: int, mode: object, what: str, at: str) -> None:
        """As in a scatter, an update that is not wanted may name any place."""
        wanted: Any = self.wanted
        if wanted is not None and wanted.ndim > len(self.shape):
            wanted = bounds.any_per_update(
                wanted, len(self.updates_shape), self.axis, len(self.shape)
            )
        bounds.require_in_bounds(index, self.shape, wanted, size, mode, what, at)

    def read_source(self, source: object) -> Tensor:
        given, rows = as_index(source, "source"), self.values.shape[1]
        if not broadcasts(given.shape, self.shape):
            raise ValueError(
                f"source of shape {given.shape} does not broadcast to the index's, {self.shape}"
            )
        given = stretched(given, self.shape)
        try:
            return shaped(locate([given], rows, "raise", CPU), -1)
        except IndexError:  # it may be negative, or not wanted
            self.require_in_bounds(given, rows, "raise", "source", "the values' axis")
        if rows == 0:
            self.values = stretched(as_tensor(np.zeros((), self.values.dtype)), self.extents)
        return shaped(locate([given], max(rows, 1), "wrap", CPU), -1)

    def labels(self) -> Tensor:
        """Each update's bin, or -1, as a private vector."""
        if isinstance(self.index, Plan):
            return shaped(self.index._labels, -1)
        if isinstance(self.index, Bins):
            return shaped(self.index._locate(), -1)
        try:
            return shaped(locate(self.index, self.sizes, self.mode, CPU), -1)
        except IndexError as error:
            failure = error
        modes = modes_of(self.mode, len(self.sizes))
        for at, (part, size, mode) in enumerate(zip(self.index, self.sizes, modes, strict=True)):
            checked = bounds.STRICT if mode == "raise" else mode
            self.require_in_bounds(part, size, checked, "index", f"axis {self.axis + at}")
        if self.wanted is None:
            raise failure
        lenient = ["drop" if mode == "raise" or not self.bins else mode for mode in modes]
        return shaped(locate(self.index, self.sizes, lenient, CPU), -1)

    def labels_in_place(self) -> tuple[Tensor, bool]:
        """For a kernel that drops labels outside the bins: a vector, and whether any may be bad.

        If the kernel then met one, `labels()` raises unless its update was not wanted.
        """
        if isinstance(self.index, tuple) and self.mode in ("raise", "drop"):
            flat = reshaped(self.index[0], -1) if len(self.index) == 1 else None
            if flat is not None and flat.dtype in (np.int32, np.int64):
                return flat, self.mode == "raise"
        return self.labels(), False

    def sorted(self) -> tuple[Tensor, Tensor | None]:
        """A Plan's offsets and order."""
        if isinstance(self.index, Plan):
            return self.index._offsets, self.index._order
        return sort_labels(self.labels(), self.bins)


def own_source(index: object, mode: Modes, source: object) -> object:
    """The call's source or the Plan's. Raises for what conflicts with a Plan or Bins."""
    if isinstance(index, Bins):
        index._require_mode(None if mode is RAISE else mode)
    if not isinstance(index, Plan):
        return source
    if mode is not RAISE and modes_of(mode, len(index._modes)) != index._modes:
        raise ValueError(f"mode {mode!r} conflicts with the Plan's own, {index.mode!r}")
    if index._source is None:
        return source
    if source is not None:
        given = stretched(as_index(source, "source"), index.shape)
        if not np.array_equal(host(given), host(index._source)):
            raise ValueError("source conflicts with the Plan's own")
    return index._source


def converted(op: str, result: Tensor, dtype: DType) -> Tensor:
    """`result` as `dtype`. Raises if that is an integer type that cannot hold it."""
    if dtype.kind in "iu" and result.numel() and not np.can_cast(result.dtype, dtype):
        for value in (int(call(np.min, result)), int(call(np.max, result))):
            if not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
                raise OverflowError(f"{op!r} gives {value}, which does not fit in {dtype}")
    with np.errstate(invalid="ignore", under="ignore"):
        return result if result.dtype == dtype else copy_of(result, dtype)
