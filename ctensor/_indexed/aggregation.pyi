from collections.abc import Sequence
from typing import Any, Self, final

import numpy as np

from ctensor._core.reducers import Reducer
from ctensor._indexed.ops import Statistic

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
    @property
    def spills(self) -> bool: ...
    @property
    def statistics(self) -> list[Statistic]: ...
    def with_statistics(self, statistics: Sequence[Statistic]) -> Aggregation: ...
    def for_rows(self, before: int, after: int, masked_by_element: bool) -> Aggregation: ...
    def for_any_order(self) -> Aggregation: ...
    def for_parts(self) -> Aggregation: ...
    def for_one_call(self) -> Aggregation: ...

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
