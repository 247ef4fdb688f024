"""Strided tensors with fast, reproducible, all-or-nothing scatter and gather."""

from ctensor._base.indexed import scatter_into as scatter_into
from ctensor._base.indexed import take as take
from ctensor._core.device import device as device
from ctensor._core.dtype import get_default_dtype as get_default_dtype
from ctensor._core.dtype import set_default_dtype as set_default_dtype
from ctensor._core.sizes import Size as Size
from ctensor._core.storage import Storage as Storage
from ctensor._core.threads import get_num_threads as get_num_threads
from ctensor._core.threads import set_num_threads as set_num_threads
from ctensor._ops.indexing import *  # noqa: F403
from ctensor._ops.math import *  # noqa: F403
from ctensor._ops.structure import *  # noqa: F403
from ctensor._tensor import Tensor as Tensor
