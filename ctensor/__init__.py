"""Strided tensors with fast, reproducible, all-or-nothing scatter and gather."""

# One name to a line would run to over a thousand lines.
# ruff: noqa: I001, RUF022
# fmt: off

import sys as _sys
import typing as _typing
from math import e, inf, nan, pi

from numpy import (
    errstate, euler_gamma, geterr, index_exp, iscomplexobj, isrealobj, iterable, ndindex,
    promote_types, s_, seterr,
)

from ctensor import _lazy, _names, cuda
from ctensor._indexed.bounds import NegativeLabelError
from ctensor._array.dispatch import call as _call
from ctensor._indexed.indexed import scatter_into, take
from ctensor._indexed.scatter import RAISE as _RAISE
from ctensor._config import show_config
from ctensor._core.device import device
from ctensor._core.dtype import get_default_dtype, set_default_dtype
from ctensor._core.sizes import Size
from ctensor._core.storage import Storage
from ctensor._core.threads import get_num_threads, set_num_threads
from ctensor._include import get_include
from ctensor._array.calling.lifting import MinAndMax, ValuesAndIndices
from ctensor._api.convert.attributes import Flags, Flat
from ctensor._api.convert.casting import astype, cast, clone, copy, detach, no_grad
from ctensor._api.convert.dtypes import (
    bool, bool_, byte, cdouble, cfloat, complex128, complex64, complexfloating, csingle, double,
    dtype, float, float16, float32, float64, floating, generic, half, inexact, int, int16, int32,
    int64, int8, int_, intc, integer, intp, long, number, short, signedinteger, single, ubyte, uint,
    uint16, uint32, uint64, uint8, uintp, unsignedinteger,
)
from ctensor._api.convert.printing import get_printoptions, printoptions, set_printoptions
from ctensor._api.creation.filled import (
    copyto, empty, empty_like, full, full_like, ones, ones_like, zeros, zeros_like,
)
from ctensor._api.creation.generators import Generator, initial_seed, manual_seed
from ctensor._api.creation.grids import c_, indices, meshgrid, mgrid, ogrid, r_
from ctensor._api.creation.matrices import (
    diag_indices, diag_indices_from, eye, identity, tri, tril_indices, tril_indices_from,
    triu_indices, triu_indices_from, vander,
)
from ctensor._api.creation.sampling import (
    bernoulli, multinomial, normal, rand, rand_like, randint, randint_like, randn, randn_like,
    randperm,
)
from ctensor._api.creation.sources import (
    array, as_tensor, asanyarray, asarray, ascontiguousarray, asfortranarray, from_dlpack,
    from_numpy, frombuffer, fromfunction, fromiter, is_tensor, tensor,
)
from ctensor._api.creation.spaced import arange, geomspace, linspace, logspace
from ctensor._api.creation.typed import (
    BoolTensor, ByteTensor, CharTensor, DoubleTensor, FloatTensor, HalfTensor, IntTensor,
    LongTensor, ShortTensor, is_complex, is_floating_point, is_storage, ndarray,
    set_default_tensor_type,
)
from ctensor._indexed.grid.bins import Bins
from ctensor._indexed.grid.histograms import digitize, histogram, histogram2d, histogramdd
from ctensor._indexed.grid.transfer import deposit, interpolate
from ctensor._indexed.spellings.masks import argwhere, compress, flatnonzero, nonzero
from ctensor._indexed.spellings.numpy_style import bincount, put, put_along_axis, take_along_axis
from ctensor._indexed.spellings.torch_style import (
    gather, index_add, index_add_, index_copy, index_copy_, index_fill, index_fill_, index_put,
    index_put_, index_reduce, index_reduce_, index_select, masked_fill, masked_fill_,
    masked_scatter, masked_scatter_, masked_select, scatter, scatter_, scatter_add, scatter_add_,
    scatter_reduce, scatter_reduce_, take_along_dim,
)
from ctensor._api.interop.einops_backend import register_einops
from ctensor._api.interop.introspection import (
    __array_api_version__ as __array_api_version__,
    __array_namespace_info__ as __array_namespace_info__, can_cast, finfo, iinfo, isdtype,
    issubdtype, newaxis, result_type,
)
from ctensor._api.interop.protocols import register_namespace as _register_namespace
from ctensor._api.math.elementwise import (
    addcdiv, addcmul, array_equal, clamp, clamp_max, clamp_min, clip, erf, frac, imag, lerp, logit,
    real, relu, rsqrt, sigmoid, where,
)
from ctensor._api.math.everyday import (
    apply_over_axes, array2string, extract, fromfile, genfromtxt, isfortran, isscalar, ix_, loadtxt,
    ndenumerate, nditer, place, putmask, ravel_multi_index, savetxt, savez, savez_compressed,
    unravel_index, vectorize,
)
from ctensor._api.math.numerics import (
    allclose, angle, apply_along_axis, around, array_equiv, bartlett, blackman, choose, convolve,
    corrcoef, correlate, cov, cross, det, diff, dot, ediff1d, ger, gradient, hamming, hanning,
    histogram_bin_edges, i0, inner, interp, isclose, iscomplex,
    isneginf, isposinf, isreal, kaiser, kron, matrix_power, nan_to_num, outer, packbits, piecewise,
    polyder, polyfit, polyint, polyval, real_if_close, roots, round, sinc, slogdet, tensordot,
    trace, trapezoid, unpackbits, unwrap, vdot,
)
from ctensor._api.math.products import (
    addmm, addmv, baddbmm, bmm, dist, einsum, inverse, mm, mv, norm, pinverse,
)
from ctensor._api.math.reductions import (
    all, amax, amin, aminmax, any, argmax, argmin, average, count_nonzero, cummax, cummin, cumprod,
    cumsum, cumulative_prod, cumulative_sum, log_softmax, logcumsumexp, logsumexp, max, mean,
    median, min, nanargmax, nanargmin, nancumprod, nancumsum, nanmax, nanmean, nanmedian, nanmin,
    nanpercentile, nanprod, nanquantile, nanstd, nansum, nanvar, percentile, prod, ptp, quantile,
    softmax, std, std_mean, sum, var, var_mean,
)
from ctensor._api.math.sorting import (
    argpartition, argsort, bucketize, intersect1d, isin, kthvalue, lexsort, mode,
    partition, searchsorted, setdiff1d, setxor1d, sort, topk, union1d, unique, unique_all,
    unique_consecutive, unique_counts, unique_inverse, unique_values,
)
from ctensor._api.math.ufuncs import (
    abs, absolute, acos, acosh, add, arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh,
    asin, asinh, atan, atan2, atanh, bitwise_and, bitwise_count, bitwise_invert, bitwise_left_shift,
    bitwise_not, bitwise_or, bitwise_right_shift, bitwise_xor, cbrt, ceil, conj, conjugate,
    copysign, cos, cosh, deg2rad, degrees, div, divide, divmod, eq, equal, exp, exp2, expm1, fabs,
    fix, float_power, floor, floor_divide, fmax, fmin, fmod, frexp, gcd, ge, greater, greater_equal,
    gt, heaviside, hypot, invert, isfinite, isinf, isnan, lcm, ldexp, le, left_shift, less,
    less_equal, log, log10, log1p, log2, logaddexp, logaddexp2, logical_and, logical_not,
    logical_or, logical_xor, lt, matmul, maximum, minimum, mod, modf, mul, multiply, ne, neg,
    negative, nextafter, not_equal, positive, pow, power, rad2deg, radians, reciprocal, remainder,
    right_shift, rint, sign, signbit, sin, sinh, spacing, sqrt, square, sub, subtract, tan, tanh,
    true_divide, trunc, vecdot,
)
from ctensor._indexed.groups.accumulate import accumulate
from ctensor._indexed.aggregate import aggregate, named_results as _named_results
from ctensor._indexed.groups.edges import group_softmax, take_dot
from ctensor._indexed.groups.factorize import factorize
from ctensor._indexed.plan import Plan
from ctensor._api.shape.axes import (
    broadcast_arrays, broadcast_shapes, broadcast_tensors, broadcast_to, flip, fliplr, flipud,
    matrix_transpose, moveaxis, movedim, narrow, permute, permute_dims, rollaxis, rot90, select,
    sliding_window_view, swapaxes, swapdims, t, transpose,
)
from ctensor._api.shape.joining import (
    append, block, cat, column_stack, concat, concatenate, delete, dstack, hstack, insert, pad,
    repeat, repeat_interleave, resize, roll, stack, tile, trim_zeros, vstack,
)
from ctensor._api.shape.matrices import (
    diag, diag_embed, diagflat, diagonal, fill_diagonal, tril, triu,
)
from ctensor._api.shape.memory import (
    as_strided, may_share_memory, shares_memory, view_as_complex, view_as_real,
)
from ctensor._api.shape.reshaping import (
    atleast_1d, atleast_2d, atleast_3d, expand_dims, flatten, ndim, numel, ravel, reshape, shape,
    size, squeeze, unflatten, unsqueeze,
)
from ctensor._api.shape.splitting import (
    array_split, chunk, dsplit, hsplit, split, tensor_split, unbind, unstack, vsplit,
)
from ctensor._tensor import Tensor
from ctensor._version import __version__ as __version__

if _typing.TYPE_CHECKING:
    from ctensor import (
        dask as dask, fft as fft, io as io, lib as lib, linalg as linalg, random as random,
        sparse as sparse,
    )
    from ctensor.io import load, save
    from ctensor.sparse import COOTensor, CSRTensor, RowTensor, SparsePattern, from_scipy

    bfloat16: dtype[_typing.Any]
else:
    __getattr__, __dir__ = _lazy.exports(globals())

__all__ = [
    "Bins", "BoolTensor", "ByteTensor", "COOTensor", "CSRTensor", "CharTensor", "DoubleTensor",
    "FloatTensor", "Generator", "HalfTensor", "IntTensor", "LongTensor", "Plan", "RowTensor",
    "ShortTensor", "Size", "SparsePattern", "Storage", "Tensor", "ValuesAndIndices", "abs",
    "absolute", "accumulate",
    "acos", "acosh", "add", "addcdiv", "addcmul", "addmm", "addmv", "aggregate", "all",
    "allclose", "amax", "amin", "aminmax", "angle", "any", "append", "apply_along_axis",
    "apply_over_axes", "arange", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2",
    "arctanh", "argmax", "argmin", "argpartition", "argsort", "argwhere", "around", "array",
    "array2string", "array_equal", "array_equiv", "array_split", "as_strided", "as_tensor",
    "asanyarray", "asarray", "ascontiguousarray", "asfortranarray", "asin", "asinh", "astype",
    "atan", "atan2", "atanh", "atleast_1d", "atleast_2d", "atleast_3d", "average", "baddbmm",
    "bartlett", "bernoulli", "bincount", "bitwise_and", "bitwise_count", "bitwise_invert",
    "bitwise_left_shift", "bitwise_not", "bitwise_or", "bitwise_right_shift", "bitwise_xor",
    "blackman", "block", "bmm", "bool", "bool_", "broadcast_arrays", "broadcast_shapes",
    "broadcast_tensors", "broadcast_to", "bucketize", "byte", "c_", "can_cast", "cast", "cat",
    "cbrt", "cdouble", "ceil", "cfloat", "choose", "chunk", "clamp", "clamp_max", "clamp_min",
    "clip", "clone", "column_stack", "complex128", "complex64", "complexfloating", "compress",
    "concat", "concatenate", "conj", "conjugate", "convolve", "copy", "copysign", "copyto",
    "corrcoef", "correlate", "cos", "cosh", "count_nonzero", "cov", "cross", "csingle", "cuda",
    "cummax", "cummin", "cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "deg2rad",
    "degrees", "delete", "deposit",
    "det", "detach", "device", "diag", "diag_embed", "diag_indices",
    "diag_indices_from", "diagflat", "diagonal", "diff", "digitize", "dist", "div", "divide",
    "divmod", "dot", "double", "dsplit", "dstack", "dtype", "e", "ediff1d", "einsum", "empty",
    "empty_like", "eq", "equal", "erf", "errstate", "euler_gamma", "exp", "exp2", "expand_dims",
    "expm1", "extract", "eye", "factorize",
    "fabs", "fill_diagonal", "finfo", "fix", "flatnonzero", "flatten",
    "flip", "fliplr", "flipud", "float", "float16", "float32", "float64", "float_power", "floating",
    "floor", "floor_divide", "fmax", "fmin", "fmod", "frac", "frexp", "from_dlpack", "from_numpy",
    "from_scipy", "frombuffer", "fromfile", "fromfunction", "fromiter", "full", "full_like",
    "gather", "gcd", "ge", "generic", "genfromtxt", "geomspace", "ger", "get_default_dtype",
    "get_include", "get_num_threads", "get_printoptions", "geterr", "gradient", "greater",
    "greater_equal", "group_softmax",
    "gt", "half", "hamming", "hanning", "heaviside", "histogram", "histogram2d",
    "histogram_bin_edges", "histogramdd", "hsplit", "hstack", "hypot", "i0", "identity", "iinfo",
    "imag", "index_add", "index_add_", "index_copy", "index_copy_", "index_exp", "index_fill",
    "index_fill_", "index_put", "index_put_", "index_reduce", "index_reduce_", "index_select",
    "indices", "inexact", "inf", "initial_seed", "inner", "insert", "int", "int16", "int32",
    "int64", "int8", "int_", "intc", "integer", "interp", "interpolate",
    "intersect1d", "intp", "inverse",
    "invert", "is_complex", "is_floating_point", "is_storage", "is_tensor", "isclose", "iscomplex",
    "iscomplexobj", "isdtype", "isfinite", "isfortran", "isin", "isinf", "isnan", "isneginf",
    "isposinf", "isreal", "isrealobj", "isscalar", "issubdtype", "iterable", "ix_", "kaiser",
    "kron", "kthvalue", "lcm", "ldexp", "le", "left_shift", "lerp", "less", "less_equal", "lexsort",
    "linspace", "load", "loadtxt", "log", "log10", "log1p", "log2", "log_softmax", "logaddexp",
    "logaddexp2", "logcumsumexp", "logical_and", "logical_not", "logical_or", "logical_xor",
    "logit", "logspace", "logsumexp", "long", "lt", "manual_seed", "masked_fill", "masked_fill_",
    "masked_scatter", "masked_scatter_", "masked_select", "matmul", "matrix_power",
    "matrix_transpose", "max", "maximum", "may_share_memory", "mean", "median", "meshgrid", "mgrid",
    "min", "minimum", "mm", "mod", "mode", "modf", "moveaxis", "movedim", "mul", "multinomial",
    "multiply", "mv", "nan", "nan_to_num", "nanargmax", "nanargmin", "nancumprod", "nancumsum",
    "nanmax", "nanmean", "nanmedian", "nanmin", "nanpercentile", "nanprod", "nanquantile", "nanstd",
    "nansum", "nanvar", "narrow", "ndarray", "ndenumerate", "ndim", "ndindex", "nditer", "ne",
    "neg", "negative", "newaxis", "nextafter", "no_grad", "nonzero", "norm", "normal", "not_equal",
    "number", "numel", "ogrid", "ones", "ones_like", "outer", "packbits", "pad", "partition",
    "percentile", "permute", "permute_dims", "pi", "piecewise", "pinverse", "place", "polyder",
    "polyfit", "polyint", "polyval", "positive", "pow", "power", "printoptions", "prod",
    "promote_types", "ptp", "put", "put_along_axis", "putmask", "quantile", "r_", "rad2deg",
    "radians", "rand", "rand_like", "randint", "randint_like", "randn", "randn_like", "randperm",
    "ravel", "ravel_multi_index", "real", "real_if_close", "reciprocal", "register_einops", "relu",
    "remainder", "repeat", "repeat_interleave", "reshape", "resize", "result_type", "right_shift",
    "rint", "roll", "rollaxis", "roots", "rot90", "round", "rsqrt", "s_", "save", "savetxt",
    "savez", "savez_compressed", "scatter", "scatter_", "scatter_add", "scatter_add_",
    "scatter_into", "scatter_reduce", "scatter_reduce_", "searchsorted", "select",
    "set_default_dtype", "set_default_tensor_type", "set_num_threads", "set_printoptions",
    "setdiff1d", "seterr", "setxor1d", "shape", "shares_memory", "short", "show_config", "sigmoid",
    "sign", "signbit", "signedinteger", "sin", "sinc", "single", "sinh", "size",
    "sliding_window_view", "slogdet", "softmax", "sort", "spacing", "split", "sqrt", "square",
    "squeeze", "stack", "std", "std_mean", "sub", "subtract", "sum", "swapaxes", "swapdims", "t",
    "take", "take_along_axis", "take_along_dim", "take_dot",
    "tan", "tanh", "tensor", "tensor_split",
    "tensordot", "tile", "topk", "trace", "transpose", "trapezoid", "tri", "tril", "tril_indices",
    "tril_indices_from", "trim_zeros", "triu", "triu_indices", "triu_indices_from", "true_divide",
    "trunc", "ubyte", "uint", "uint16", "uint32", "uint64", "uint8", "uintp", "unbind", "unflatten",
    "union1d", "unique", "unique_all", "unique_consecutive", "unique_counts", "unique_inverse",
    "unique_values", "unpackbits", "unravel_index", "unsignedinteger", "unsqueeze", "unstack",
    "unwrap", "vander", "var", "var_mean", "vdot", "vecdot", "vectorize", "view_as_complex",
    "view_as_real", "vsplit", "vstack", "where", "zeros", "zeros_like",
]

_register_namespace(_sys.modules[__name__])
_names.publish(
    globals(), Flags=Flags, Flat=Flat, MinAndMax=MinAndMax, TensorBase=Tensor.__base__,
    NegativeLabelError=NegativeLabelError, _Bracketed=type(mgrid),
    _Default=type(_RAISE), _call=_call, _named_results=_named_results,
)
