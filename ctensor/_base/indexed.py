"""The two primitives that every indexed spelling is an adapter of."""

from ctensor._base.bounds import STRICT
from ctensor._base.gather import gather, take
from ctensor._base.scatter import scatter, scatter_into

__all__ = ["STRICT", "gather", "scatter", "scatter_into", "take"]
