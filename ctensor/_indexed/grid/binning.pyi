from collections.abc import Container, Iterable
from typing import TYPE_CHECKING

from ctensor._array.calling.types import Array
from ctensor._array.tensor import TensorBase
from ctensor._indexed.indexer import Indexer

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

class BinsBase(Indexer):
    @property
    def _coordinates(self) -> list[Tensor]: ...
    @property
    def _limits(self) -> list[Array]: ...
    def _install(
        self,
        columns: Iterable[TensorBase],
        limits: Iterable[Array],
        descending: Container[int] = (),
        keep_outsiders: bool = False,
    ) -> None: ...
    @staticmethod
    def _require_mode(mode: object) -> None: ...
    def _locate(self, wide: bool = False) -> Tensor: ...
