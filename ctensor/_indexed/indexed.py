"""The two primitives that every indexed spelling is an adapter of."""

from ctensor._indexed.bounds import STRICT
from ctensor._indexed.gather import gather, take
from ctensor._indexed.scatter import scatter, scatter_into

__all__ = ["STRICT", "gather", "scatter", "scatter_into", "take"]
