"""Plans over masked labels, keys or sources. A masked update is dropped, as by mode "drop"."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ctensor._array.convert import as_tensor, copy_of
from ctensor._array.foreign import Array, Mask
from ctensor._indexed.access import as_index
from ctensor._indexed.bounds import on_host
from ctensor._indexed.plan_base import locate
from ctensor._indexed.sizes import device_of, infer_sizes, modes_of, read_sizes, require_room
from ctensor._indexed.skipping import Updates, is_prepared

if TYPE_CHECKING:
    from ctensor._indexed.plan import Plan

Built = TypeVar("Built", bound="Plan")


def plan_of_visible(cls: type[Built], given: Updates, size: Any, mode: Any) -> Built:
    """The Plan of the updates that `given.where` leaves."""
    index, visible = given.labels, given.where
    if is_prepared(index):
        whole = cls(index, size, mode=mode)
        labels, sizes, modes = whole._labels, whole._sizes, whole._modes
    else:
        parts = [as_index(part) for part in (index if isinstance(index, tuple) else (index,))]
        device = device_of(*parts, given.source)
        inferred = size is None
        sizes = (
            infer_sizes(given.largest or parts, mode) if inferred else read_sizes(size, len(parts))
        )
        require_room(8 * math.prod(sizes), sizes, inferred, device)
        valid = [np.where(visible, on_host(part), 0) for part in parts]
        labels = locate(valid, sizes, mode if visible.any() else "drop", device)
        modes = modes_of(mode, len(sizes))
    source = None if given.source is None else np.where(visible, on_host(as_index(given.source)), 0)
    kept = copy_of(as_tensor(np.where(visible, on_host(labels), -1)), device=labels.device)
    return cls._from_labels(kept, sizes, modes, source)


def plan_of_visible_keys(cls: type[Built], keys: Array, visible: Mask) -> Built:
    """`from_keys`, without the rows in which any key is masked."""
    if keys.ndim not in (1, 2):
        raise ValueError(f"keys must have shape (n,) or (n, d), not {keys.shape}")
    rows = visible if visible.ndim == 1 else visible.all(axis=1)
    compact = cls.from_keys(keys[rows])
    labels = np.full(len(keys), -1, compact._labels.dtype)
    labels[rows] = on_host(compact._labels)
    plan = cls._from_labels(as_tensor(labels), compact._sizes, compact._modes, None)
    object.__setattr__(plan, "_keys", compact._keys)
    return plan
