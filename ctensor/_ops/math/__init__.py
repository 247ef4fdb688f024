"""Element-wise math, reductions and sorting."""

__all__: list[str] = []
