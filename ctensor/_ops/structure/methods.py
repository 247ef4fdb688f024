"""The Tensor methods of this topic."""


class StructureMethods:
    __slots__ = ()
