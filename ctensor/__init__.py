"""Strided tensors with fast, reproducible, all-or-nothing scatter and gather."""

# Type checkers count a name as exported if it comes by `*` or is imported under its own name.
# ruff: noqa: F403, I001
# fmt: off

import importlib as _importlib
import sys as _sys
import typing as _typing
from math import e as e, inf as inf, nan as nan, pi as pi

from numpy import (
    errstate as errstate, euler_gamma as euler_gamma, geterr as geterr, index_exp as index_exp,
    iscomplexobj as iscomplexobj, isrealobj as isrealobj, iterable as iterable, ndindex as ndindex,
    promote_types as promote_types, s_ as s_, seterr as seterr,
)

from ctensor import _api, _array, _indexed, _names, cuda as cuda
from ctensor._config import get_include as get_include, show_config as show_config
from ctensor._core.device import device as device
from ctensor._core.dtype import (
    get_default_dtype as get_default_dtype, set_default_dtype as set_default_dtype,
)
from ctensor._core.sizes import Size as Size
from ctensor._core.storage import Storage as Storage
from ctensor._core.threads import (
    get_num_threads as get_num_threads, set_num_threads as set_num_threads,
)
from ctensor._tensor import Tensor as Tensor
from ctensor._version import __version__ as __version__

# Scatter, gather and what is built on them
from ctensor._indexed.aggregate import aggregate as aggregate
from ctensor._indexed.grid.bins import Bins as Bins
from ctensor._indexed.grid.histograms import (
    digitize as digitize, histogram as histogram, histogram2d as histogram2d,
    histogramdd as histogramdd,
)
from ctensor._indexed.grid.transfer import deposit as deposit, interpolate as interpolate
from ctensor._indexed.groups.accumulate import accumulate as accumulate
from ctensor._indexed.groups.edges import group_softmax as group_softmax, take_dot as take_dot
from ctensor._indexed.groups.factorize import factorize as factorize
from ctensor._indexed.gather import take as take
from ctensor._indexed.scatter import scatter_into as scatter_into
from ctensor._indexed.plan import Plan as Plan
from ctensor._indexed.streams.aggregator import Aggregator as Aggregator
from ctensor._indexed.spellings.masks import (
    argwhere as argwhere, compress as compress, flatnonzero as flatnonzero, nonzero as nonzero,
)
from ctensor._indexed.spellings.numpy_style import (
    bincount as bincount, put as put, put_along_axis as put_along_axis,
    take_along_axis as take_along_axis,
)
from ctensor._indexed.spellings.torch_style import (
    gather as gather, index_add as index_add, index_add_ as index_add_, index_copy as index_copy,
    index_copy_ as index_copy_, index_fill as index_fill, index_fill_ as index_fill_,
    index_put as index_put, index_put_ as index_put_, index_reduce as index_reduce,
    index_reduce_ as index_reduce_, index_select as index_select, masked_fill as masked_fill,
    masked_fill_ as masked_fill_, masked_scatter as masked_scatter,
    masked_scatter_ as masked_scatter_, masked_select as masked_select, scatter as scatter,
    scatter_ as scatter_, scatter_add as scatter_add, scatter_add_ as scatter_add_,
    scatter_reduce as scatter_reduce, scatter_reduce_ as scatter_reduce_,
    take_along_dim as take_along_dim,
)

# The rest of NumPy's and PyTorch's namespace
from ctensor._api.axes import *
from ctensor._api.conversion import *
from ctensor._api.creation import *
from ctensor._api.dtypes import *
from ctensor._api.elementwise import *
from ctensor._api.helpers import *
from ctensor._api.interop import *
from ctensor._api.introspection import *
from ctensor._api.joining import *
from ctensor._api.matrices import *
from ctensor._api.memory import *
from ctensor._api.numerics import *
from ctensor._api.printing import *
from ctensor._api.products import *
from ctensor._api.reductions import *
from ctensor._api.reshaping import *
from ctensor._api.sampling import *
from ctensor._api.sorting import *
from ctensor._api.tensor_types import *
from ctensor._api.ufuncs import *

# These are imported on first use, to keep `import ctensor` quick.
_SUBMODULES = ("dask", "fft", "io", "lib", "linalg", "random", "sparse")
_IN_SUBMODULES = {
    "load": "io", "save": "io", "COOTensor": "sparse", "CSRTensor": "sparse", "RowTensor": "sparse",
    "SparsePattern": "sparse", "from_scipy": "sparse",
}

if _typing.TYPE_CHECKING:
    import numpy as _np

    from ctensor import (
        dask as dask, fft as fft, io as io, lib as lib, linalg as linalg, random as random,
        sparse as sparse,
    )
    from ctensor.io import load as load, save as save
    from ctensor.sparse import (
        COOTensor as COOTensor, CSRTensor as CSRTensor, RowTensor as RowTensor,
        SparsePattern as SparsePattern, from_scipy as from_scipy,
    )

    bfloat16: _np.dtype[_typing.Any]
else:
    __all__ = sorted(name for name in (*globals(), *_IN_SUBMODULES) if name[0] != "_")

    def __getattr__(name):
        if name in _SUBMODULES:
            return _importlib.import_module(f"ctensor.{name}")
        if name == "bfloat16":
            return _api.tensor_types.bfloat16()
        if name not in _IN_SUBMODULES:
            raise AttributeError(f"module 'ctensor' has no attribute {name!r}")
        return globals().setdefault(name, getattr(__getattr__(_IN_SUBMODULES[name]), name))

    def __dir__():
        return sorted({*__all__, *_SUBMODULES, *(name for name in globals() if name[:2] == "__")})

    _api.interop.register_namespace(_sys.modules[__name__])
    _names.publish(
        globals(),
        Flags=_api.attributes.Flags,
        Flat=_api.attributes.Flat,
        MinAndMax=_api.reductions.MinAndMax,
        NegativeLabelError=_indexed.bounds.NegativeLabelError,
        TensorBase=_array.tensor.TensorBase,
        Ufunc=_api.ufunc.Ufunc,
        _Bracketed=_api.creation._Bracketed,
        _Default=_indexed.types._Default,
        _call=_array.dispatch.call,
        _named_results=_indexed.types.named_results,
    )
