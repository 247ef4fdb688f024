from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Never, Self, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from ctensor._core.device import DeviceLike
from ctensor._core.reducers import Reducer
from ctensor._indexed.ops import Statistic

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

_Words: TypeAlias = NDArray[np.int64]

@final
class Output: ...

@final
class Aggregation:
    def __new__(
        cls,
        statistics: Sequence[Statistic],
        values: np.dtype[Any],
        skipna: bool = False,
        ddof: float = 0,
        form: int = ...,
    ) -> Self: ...
    @property
    def ops(self) -> tuple[str, ...]: ...
    @property
    def dtypes(self) -> tuple[np.dtype[Any], ...]: ...
    @property
    def reducers(self) -> tuple[Reducer, ...]: ...
    @property
    def cell_bytes(self) -> int: ...
    @property
    def skip_nan(self) -> bool: ...
    @property
    def reports_overflow(self) -> bool: ...
    def for_rows(self, before: int, after: int, masked_by_element: bool) -> Aggregation: ...
    def for_any_order(self) -> Aggregation: ...
    def positions(self, arrays: Sequence[_Words]) -> list[_Words | None]: ...
    def from_arrays(self, arrays: Sequence[_Words], device: DeviceLike | None = None) -> States: ...

@final
class States:
    is_fresh: bool
    overflowed: bool
    def __init__(self, *args: Never) -> None: ...
    @property
    def aggregation(self) -> Aggregation: ...
    @property
    def bin_counts(self) -> States | None: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    def merge(self, later: States) -> int: ...
    def to_arrays(self) -> tuple[_Words, ...]: ...
    def finalize(self, keep: bool = False) -> list[Tensor]: ...

def aggregation_for(
    op: str | Sequence[str],
    values: int,
    weights: int,
    product: int,
    dtype: Any,
    fill_value: Any,
    skipna: bool,
    ddof: float,
    min_count: int,
    out_dtypes: Sequence[np.dtype[Any] | None] | None,
    summation: int,
) -> Aggregation: ...
