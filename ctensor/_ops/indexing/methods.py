"""The Tensor methods of this topic."""


class IndexingMethods:
    __slots__ = ()
