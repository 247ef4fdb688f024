"""ctensor's own spellings of scatter and gather."""

from ctensor._base.indexed import scatter_into, take
from ctensor._ops.scatter.aggregate import aggregate
from ctensor._ops.scatter.plan import Plan

__all__ = ["Plan", "aggregate", "scatter_into", "take"]
