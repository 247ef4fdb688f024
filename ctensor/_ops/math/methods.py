"""The Tensor methods of this topic."""


class MathMethods:
    __slots__ = ()
