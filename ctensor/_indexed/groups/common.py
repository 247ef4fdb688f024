"""Steps that `accumulate`, `group_softmax` and the order statistics share."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from ctensor._array.calling.types import DType
from ctensor._array.convert import as_tensor, copy_of
from ctensor._array.devices import unsupported
from ctensor._array.dispatch import call
from ctensor._array.tensor import host
from ctensor._core.device import CPU
from ctensor._indexed.groups.factorize import number_columns
from ctensor._indexed.indexer import shaped
from ctensor._indexed.ops import WIDE
from ctensor._indexed.plan import rank_on_gpu
from ctensor._indexed.request import Request

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

Grouping: TypeAlias = "tuple[Tensor, Tensor | None]"  # offsets and order, as a Plan has them

BINS_PER_UPDATE = 4  # with more, a table of every bin would dwarf the values


def require_numbers_on_cpu(name: str, request: Request) -> None:
    if request.device != CPU:
        raise unsupported(name)
    if request.values.dtype.kind not in WIDE:
        raise TypeError(
            f"{name} is not defined for {request.values.dtype}; convert it with astype()"
        )


def is_sparse(request: Request, cheap_cells: int) -> bool:
    """Whether most bins must be empty, and a table of them all has more than `cheap_cells`."""
    outer, count, inner = request.extents
    return request.bins > BINS_PER_UPDATE * count and outer * request.bins * inner > cheap_cells


def renumbered(labels: Tensor) -> tuple[Tensor, int]:
    """Labels for the same groups without empty bins between them, and the bins' count. -1 stays."""
    if labels.is_cuda:
        ranks, count = rank_on_gpu(shaped(labels, (-1, 1)))
        return call(np.where, call(np.less, labels, 0), -1, ranks), count
    given = host(labels)
    codes, (keys,) = number_columns([given], sort=None, dropna=False, dropped=given < 0)
    return as_tensor(codes), len(keys)


def converted(op: str, result: Tensor, dtype: DType) -> Tensor:
    """`result` as `dtype`. Raises if that is an integer type that cannot hold it."""
    if dtype.kind in "iu" and result.numel() and not np.can_cast(result.dtype, dtype):
        for value in (int(call(np.min, result)), int(call(np.max, result))):
            if not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
                raise OverflowError(f"{op!r} gives {value}, which does not fit in {dtype}")
    with np.errstate(invalid="ignore", under="ignore"):
        return result if result.dtype == dtype else copy_of(result, dtype)
