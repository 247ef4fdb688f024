"""Strided tensors with fast, reproducible, all-or-nothing scatter and gather."""

import typing as _typing

from ctensor import _lazy
from ctensor import cuda as cuda
from ctensor._config import *  # noqa: F403
from ctensor._core.device import device as device
from ctensor._core.dtype import get_default_dtype as get_default_dtype
from ctensor._core.dtype import set_default_dtype as set_default_dtype
from ctensor._core.sizes import Size as Size
from ctensor._core.storage import Storage as Storage
from ctensor._core.threads import get_num_threads as get_num_threads
from ctensor._core.threads import set_num_threads as set_num_threads
from ctensor._include import get_include as get_include
from ctensor._ops.convert.casting import *  # noqa: F403
from ctensor._ops.convert.dtypes import *  # noqa: F403
from ctensor._ops.convert.printing import *  # noqa: F403
from ctensor._ops.creation.filled import *  # noqa: F403
from ctensor._ops.creation.grids import *  # noqa: F403
from ctensor._ops.creation.matrices import *  # noqa: F403
from ctensor._ops.creation.sampling import *  # noqa: F403
from ctensor._ops.creation.sources import *  # noqa: F403
from ctensor._ops.creation.spaced import *  # noqa: F403
from ctensor._ops.creation.typed import *  # noqa: F403
from ctensor._ops.indexing import *  # noqa: F403
from ctensor._ops.interop.einops_backend import *  # noqa: F403
from ctensor._ops.interop.introspection import *  # noqa: F403
from ctensor._ops.math import *  # noqa: F403
from ctensor._ops.scatter import *  # noqa: F403
from ctensor._ops.shape.axes import *  # noqa: F403
from ctensor._ops.shape.joining import *  # noqa: F403
from ctensor._ops.shape.matrices import *  # noqa: F403
from ctensor._ops.shape.memory import *  # noqa: F403
from ctensor._ops.shape.reshaping import *  # noqa: F403
from ctensor._ops.shape.splitting import *  # noqa: F403
from ctensor._tensor import Tensor as Tensor
from ctensor._version import __version__ as __version__

if _typing.TYPE_CHECKING:
    from ctensor import fft as fft
    from ctensor import lib as lib
    from ctensor import linalg as linalg
    from ctensor import random as random
    from ctensor import sparse as sparse
    from ctensor.io import load as load
    from ctensor.io import save as save
    from ctensor.sparse import COOTensor as COOTensor
    from ctensor.sparse import CSRTensor as CSRTensor
    from ctensor.sparse import RowTensor as RowTensor
    from ctensor.sparse import SparsePattern as SparsePattern
    from ctensor.sparse import from_scipy as from_scipy
else:
    __getattr__, __dir__ = _lazy.exports(globals())
