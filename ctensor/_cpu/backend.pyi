from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, type_check_only

import numpy as np
from numpy.typing import NDArray

from ctensor._core.grid import GridCall
from ctensor._core.storage import Backend, Storage, Strided

_Csr: TypeAlias = tuple[np.ndarray, np.ndarray, np.ndarray, int]  # and the number of columns
_CsrArrays: TypeAlias = tuple[np.ndarray, np.ndarray, np.ndarray]  # indptr, indices and values

@type_check_only
class Multiplier:
    def times(
        self, dense: np.ndarray, transposed: bool, out: np.ndarray | None
    ) -> np.ndarray | None: ...

@type_check_only
class SlotMap:
    @property
    def entry_count(self) -> int: ...
    @property
    def slot_count(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    def sum(self, values: np.ndarray, sums: np.ndarray) -> None: ...
    def slots(self) -> np.ndarray: ...

@type_check_only
class PackedMask:
    @property
    def count(self) -> int: ...
    def locate(self, out: Strided) -> None: ...
    def select(self, source: Strided, out: Strided) -> None: ...
    def place(self, target: Strided, values: Strided) -> None: ...

@type_check_only
class ExactTables:
    @property
    def nbytes(self) -> int: ...

@type_check_only
class Slots:
    def find(self, bins: np.ndarray) -> NDArray[np.int64]: ...
    def used(self) -> NDArray[np.int64]: ...

class CpuBackend(Backend):
    exact_tables: Callable[[dict[Storage, int]], ExactTables]
    bin_slots: Callable[[int], Slots]
    loop_tables: dict[object, object]
    reductions: dict[object, Callable[[tuple[Any, ...], dict[str, Any]], Any]]
    power_ufunc: Callable[[np.dtype[Any], complex], np.ufunc | None]
    pack_mask: Callable[[Strided], PackedMask]

    in_bounds: Callable[[tuple[np.ndarray, ...], tuple[int, ...]], bool]
    csr_is_valid: Callable[[_Csr], bool]
    csr_is_canonical: Callable[[_Csr], bool]
    csr_rows: Callable[[_Csr, np.dtype], np.ndarray]
    csr_multiplier: Callable[[_Csr, bool], Multiplier]
    csr_times_csr: Callable[[_Csr, _Csr, np.dtype], _CsrArrays]
    csr_merge: Callable[[_Csr, _Csr, np.ufunc, np.dtype, np.dtype], _CsrArrays | None]
    csr_select: Callable[[_Csr, np.ndarray, np.ndarray | range, np.dtype], _CsrArrays]
    csr_locate: Callable[[_Csr, np.ndarray, np.ndarray, bool], np.ndarray]
    csr_clear: Callable[[_Csr, np.ndarray], None]
    csr_transpose: Callable[[_Csr, np.dtype], _CsrArrays]
    sort_pairs: Callable[[np.ndarray, np.ndarray, int, int], tuple[SlotMap, np.ndarray, np.ndarray]]
    sum_triplets: Callable[[np.ndarray, np.ndarray, np.ndarray, int, int], _CsrArrays]
    @staticmethod
    def number_rows(
        columns: list[NDArray[Any]],
        masked: NDArray[np.uint8] | None,
        sort: bool | None,
        dropna: bool,
        allocate: Callable[[int], Iterable[NDArray[Any]]],
        wide: bool,
    ) -> NDArray[np.signedinteger]: ...
    @staticmethod
    def select_by_labels(
        values: Strided,
        results: list[tuple[float, str, Strided]],
        distinct: Strided | None,
        counts: Strided | None,
        skipna: bool,
        labels: Strided,
        bins: int,
        strict: bool,
    ) -> bool: ...
    @staticmethod
    def select_in_order(
        values: Strided,
        results: list[tuple[float, str, Strided]],
        distinct: Strided | None,
        counts: Strided | None,
        skipna: bool,
        offsets: Strided,
        order: Strided | None,
        rows: Strided | None,
        mask: Strided | None,
    ) -> None: ...
    @staticmethod
    def scan_by_table(
        values: Strided,
        mask: Strided | None,
        out: Strided,
        op: str,
        skipna: bool,
        labels: Strided,
        bins: int,
        splits: bool,
    ) -> bool: ...
    @staticmethod
    def scan_in_order(
        values: Strided,
        mask: Strided | None,
        out: Strided,
        op: str,
        skipna: bool,
        offsets: Strided,
        order: Strided | None,
        splits: bool,
    ) -> None: ...
    @staticmethod
    def softmax_by_group(
        offsets: Strided, order: Strided | None, values: Strided, result: Strided, log: bool
    ) -> None: ...
    @staticmethod
    def take_logarithms(totals: NDArray[np.float64]) -> None: ...
    @staticmethod
    def winning_rows(
        offsets: Strided,
        rows: Strided | None,
        table: Strided,
        winners: Strided,
        highest: bool,
    ) -> None: ...
    @staticmethod
    def deposit_terms(call: GridCall) -> tuple[int, NDArray[np.int64], NDArray[np.float64]]: ...

HOST: CpuBackend
