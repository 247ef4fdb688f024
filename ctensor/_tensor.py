"""The Tensor class: its attributes, and the list of its methods, whose code lives with each topic.

Methods are bound by a bare name or with an annotation: other forms leave type checkers to guess.
"""

# ruff: noqa: I001
# fmt: off

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Final, TypeAlias

from ctensor._array.convert import assign
from ctensor._array.exports import array_interface, as_array, dlpack, dlpack_device, numpy
from ctensor._indexed.keys import register_subscripts
from ctensor._array.operators import register_operators
from ctensor._array.tensor import TensorBase, become, register_tensor_class
from ctensor._array.views import reversed_axes
from ctensor._core.sizes import Size
from ctensor._core.storage import Storage
from ctensor._array.calling.arguments import integers, one_of
from ctensor._array.calling.types import ArrayLike, DTypeLike, DeviceLike, ShapeLike
from ctensor._api.convert.attributes import Flags, Flat
from ctensor._api.convert.casting import astype, clone, contiguous, cpu, cuda, detach, to, to_device
from ctensor._api.convert.methods import (
    asnumpy, copy, cuda_array_interface, deep_copy, detach_, element_size, exported, get_device,
    item, iterate, reduce, requires_grad_, set_state, shallow_copy, size_in_memory, to_bool,
    to_complex, to_float, to_index, to_int, tobytes, tofile, tolist, type_as, untyped_storage,
)
from ctensor._api.convert.printing import to_format, to_repr, to_str
from ctensor._api.creation.initial import initial_tensor
from ctensor._api.creation.methods import (
    apply_, copy_, fill, fill_, new, new_empty, new_full, new_ones, new_tensor, new_zeros, zero_,
)
from ctensor._api.creation.sampling import (
    bernoulli, bernoulli_, exponential_, multinomial, normal_, random_, uniform_,
)
from ctensor._api.creation.sources import from_numpy
from ctensor._api.creation.typed import cast_method, is_complex, is_floating_point, type_method
from ctensor._indexed.spellings import advanced
from ctensor._indexed.spellings.masks import argwhere, flatnonzero, nonzero
from ctensor._indexed.spellings.methods import compress, put, put_, take
from ctensor._indexed.spellings.numpy_style import bincount, put_along_axis, take_along_axis
from ctensor._indexed.spellings.torch_style import (
    gather, index_add, index_add_, index_copy, index_copy_, index_fill, index_fill_, index_put,
    index_put_, index_reduce, index_reduce_, index_select, masked_fill, masked_fill_,
    masked_scatter, masked_scatter_, masked_select, scatter, scatter_, scatter_add, scatter_add_,
    scatter_reduce, scatter_reduce_, take_along_dim,
)
from ctensor._api.interop.pytorch import torch_function
from ctensor._api.interop.protocols import array_function, array_namespace, array_ufunc
from ctensor._api.math import ufuncs
from ctensor._api.math.elementwise import (
    addcdiv, addcmul, clamp_max, clamp_min, clip, erf, frac, imag, lerp, logit, real, relu,
    rsqrt, sigmoid,
)
from ctensor._api.math.methods import (
    addcdiv_, addcmul_, addmm_, addmv_, amax, amin, baddbmm_, ceil_of_item, choose, clamp, clamp_,
    clamp_max_, clamp_min_, clip_, conj, contains, count_nonzero, cross, cumprod_, cumsum_, equal,
    erf_, floor_of_item, frac_, ger, isneginf, isposinf, ldexp_of_any, lerp_, logit_, median,
    nan_to_num, nan_to_num_, nanmean, nanmedian, nansum, norm, outer, partition, quantile,
    reciprocal_of_any, relu_, round_, rounded, rsqrt_, sigmoid_, sinc_, trunc_of_item, unique,
    where,
)
from ctensor._api.math.numerics import (
    allclose, angle, det, diff, dot, inner, isclose, isreal, kron, matrix_power, round, sinc,
    slogdet, trace, vdot,
)
from ctensor._api.math.products import addmm, addmv, baddbmm, bmm, dist, inverse, mm, mv, pinverse
from ctensor._api.math.reductions import (
    all, aminmax, any, argmax, argmin, cummax, cummin, cumprod, cumsum, log_softmax, logcumsumexp,
    logsumexp, max, mean, min, prod, ptp, softmax, std, sum, var,
)
from ctensor._api.math.sorting import (
    argpartition, argsort, kthvalue, mode, searchsorted, sort_in_place, topk, unique_consecutive,
)
from ctensor._api.math.ufunc_methods import (
    Binary, Method, Power, Quotient, Scaled, Unary, method_of,
)
from ctensor._api.shape.axes import (
    broadcast_to_method, expand, flip_method, matrix_transpose, moveaxis, narrow, permute,
    select_method, swapaxes, swapdims, t, transpose_method, unfold,
)
from ctensor._api.shape.joining import repeat_method, roll, tile_method
from ctensor._api.shape.matrices import diag_embed, diagflat, diagonal, tril, triu
from ctensor._api.shape.memory import as_strided, resize_, resize_method, set_
from ctensor._api.shape.methods import (
    as_strided_, diag, expand_as, fill_diagonal_, fliplr, flipud, is_set_to, ndimension, nelement,
    repeat_interleave, reshape_as, resize_as_, rot90, set_shape, setflags, squeeze_, swapaxes_,
    swapdims_, t_, transpose_, tril_, triu_, unbind, unsqueeze_, view_as,
)
from ctensor._api.shape.reshaping import (
    expand_dims, flatten_method, ravel, reshape_method, squeeze, unflatten, view,
)
from ctensor._api.shape.splitting import chunk, dsplit, hsplit, split_by_size, tensor_split, vsplit

if TYPE_CHECKING:
    from ctensor.sparse import COOTensor, CSRTensor

    Cast: TypeAlias = Callable[["Tensor"], "Tensor"]

# fmt: on


class Tensor(TensorBase):
    """A strided view of a Storage: an offset, a shape, strides and a dtype.

    `Tensor(data, dtype=None, device=None)` infers the dtype as NumPy does, and shares an array's
    memory when the dtype matches. `Tensor(3)` is the scalar 3, while `Tensor(2, 3)`,
    `Tensor(other.size())` and `Tensor(shape=(2, 3))` are zeros of that shape. `Tensor(storage)`
    views a whole Storage, and `Tensor()` is an empty vector.
    """

    __slots__ = ()

    def __init__(
        self,
        *args: ArrayLike | Storage | DTypeLike | None,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
        data: ArrayLike | Storage | None = None,
        shape: ShapeLike | None = None,
        input_data: ArrayLike | Storage | None = None,
    ) -> None:
        data = one_of(data, input_data, "data and input_data")
        if data is not None or shape is not None:
            if args or (data is not None and shape is not None):
                raise TypeError("Tensor() takes either data or a shape")
            args = (data if shape is None else Size(integers(shape)),)
        become(self, initial_tensor(args, dtype, device))

    grad: ClassVar[None] = None
    is_sparse: ClassVar[builtins.bool] = False

    if TYPE_CHECKING:

        @property
        def shape(self) -> tuple[builtins.int, ...]: ...
        @shape.setter
        def shape(self, shape: ShapeLike) -> None: ...
        @property
        def T(self) -> Tensor: ...
    else:  # reading these stays in compiled code
        T = property(reversed_axes, doc="A view with the axes in reverse order.")
        shape = property(
            TensorBase.shape.__get__,
            set_shape,
            doc="The extent of each axis. Assigning to it works where `view` does.",
        )

    @property
    def mT(self) -> Tensor:
        """A view with the last two axes swapped."""
        return matrix_transpose(self)

    @property
    def mH(self) -> Tensor:
        """The conjugate transpose of the last two axes: a view, unless the dtype is complex."""
        return self.mT.conj()

    @property
    def real(self) -> Tensor:
        """A view of the real parts."""
        return real(self)

    @real.setter
    def real(self, values: ArrayLike) -> None:
        assign(real(self), values)

    @property
    def imag(self) -> Tensor:
        """A view of the imaginary parts; for a real tensor, read-only zeros."""
        return imag(self)

    @imag.setter
    def imag(self, values: ArrayLike) -> None:
        if self.dtype.kind != "c":
            raise TypeError(f"a tensor of {self.dtype} has no imaginary part to set")
        assign(imag(self), values)

    @property
    def flat(self) -> Flat:
        """The elements in row-major order, to iterate over, index or assign."""
        return Flat(self)

    @flat.setter
    def flat(self, values: ArrayLike) -> None:
        Flat(self)[...] = values

    @property
    def flags(self) -> Flags:
        """The layout in NumPy's terms, as attributes or as keys. Only `writeable` can be set."""
        return Flags(self)

    @property
    def base(self) -> Storage:
        """The Storage, which owns the memory of this tensor and of all its views alike."""
        return self.storage()

    @property
    def data(self) -> memoryview:
        """The elements as a Python buffer, as in NumPy. PyTorch's `data` is `detach()`."""
        return exported(self, "buffer").data

    @property
    def ctypes(self) -> Any:
        """NumPy's helper for passing the memory to ctypes."""
        return exported(self, "ctypes").ctypes

    @property
    def is_cpu(self) -> builtins.bool:
        """Whether the memory is the host's."""
        return not self.is_cuda

    @property
    def requires_grad(self) -> builtins.bool:
        """Always False: there is no autograd."""
        return False

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return array_interface(self)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return cuda_array_interface(self)

    from_numpy: Final = staticmethod(from_numpy)

    def __format__(self, spec: str) -> str:
        return to_format(self, spec)

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce(self)

    def to_csr(self) -> CSRTensor:
        """The nonzero elements of this matrix as a CSRTensor."""
        from ctensor.sparse import CSRTensor

        return CSRTensor.from_dense(self)

    def to_coo(self) -> COOTensor:
        """The nonzero elements as a COOTensor."""
        from ctensor.sparse import COOTensor

        return COOTensor.from_dense(self)

    # Shapes and views
    flatten = flatten_method
    ravel = ravel
    reshape = reshape_method
    squeeze = squeeze
    unflatten = unflatten
    unsqueeze = expand_dims
    expand_dims = expand_dims
    view = view
    ndimension = ndimension
    nelement = nelement
    broadcast_to = broadcast_to_method
    expand = expand
    flip = flip_method
    moveaxis = moveaxis
    movedim = moveaxis
    narrow = narrow
    permute = permute
    select = select_method
    swapaxes = swapaxes
    swapdims = swapdims
    t = t
    transpose = transpose_method
    unfold = unfold
    as_strided = as_strided
    resize = resize_method
    resize_ = resize_
    set_ = set_
    chunk = chunk
    dsplit = dsplit
    hsplit = hsplit
    split = split_by_size
    tensor_split = tensor_split
    unbind = unbind
    vsplit = vsplit
    repeat_interleave = repeat_interleave
    repeat = repeat_method
    roll = roll
    tile = tile_method
    diag_embed = diag_embed
    diagflat = diagflat
    diagonal = diagonal
    tril = tril
    triu = triu
    diag = diag
    fliplr = fliplr
    flipud = flipud
    rot90 = rot90
    tril_ = tril_
    triu_ = triu_
    as_strided_ = as_strided_
    squeeze_ = squeeze_
    swapaxes_ = swapaxes_
    swapdims_ = swapdims_
    t_ = t_
    transpose_ = transpose_
    unsqueeze_ = unsqueeze_
    view_as = view_as
    reshape_as = reshape_as
    expand_as = expand_as
    resize_as_ = resize_as_
    is_set_to = is_set_to
    setflags = setflags
    fill_diagonal_ = fill_diagonal_

    # Filling, and new tensors like this one
    bernoulli = bernoulli
    bernoulli_ = bernoulli_
    exponential_ = exponential_
    multinomial = multinomial
    normal_ = normal_
    random_ = random_
    uniform_ = uniform_
    new_empty = new_empty
    new_full = new_full
    new_ones = new_ones
    new_tensor = new_tensor
    new_zeros = new_zeros
    new = new
    copy_ = copy_
    fill = fill
    fill_ = fill_
    zero_ = zero_
    apply_ = apply_

    # Indexing
    argwhere = argwhere
    flatnonzero = flatnonzero
    nonzero = nonzero
    bincount = bincount
    put_along_axis = put_along_axis
    take_along_axis = take_along_axis
    gather = gather
    index_add = index_add
    index_add_ = index_add_
    index_copy = index_copy
    index_copy_ = index_copy_
    index_fill = index_fill
    index_fill_ = index_fill_
    index_put = index_put
    index_put_ = index_put_
    index_reduce = index_reduce
    index_reduce_ = index_reduce_
    index_select = index_select
    masked_fill = masked_fill
    masked_fill_ = masked_fill_
    masked_scatter = masked_scatter
    masked_scatter_ = masked_scatter_
    masked_select = masked_select
    scatter = scatter
    scatter_ = scatter_
    scatter_add = scatter_add
    scatter_add_ = scatter_add_
    scatter_reduce = scatter_reduce
    scatter_reduce_ = scatter_reduce_
    take_along_dim = take_along_dim
    take = take
    put = put
    put_ = put_
    compress = compress

    # Ufuncs
    add: Method[Scaled] = method_of(ufuncs.add)
    add_: Method[Scaled] = method_of(ufuncs.add, in_place=True)
    sub: Method[Scaled] = method_of(ufuncs.sub)
    sub_: Method[Scaled] = method_of(ufuncs.sub, in_place=True)
    subtract: Method[Scaled] = method_of(ufuncs.subtract)
    subtract_: Method[Scaled] = method_of(ufuncs.subtract, in_place=True)
    mul: Method[Binary] = method_of(ufuncs.mul)
    mul_: Method[Binary] = method_of(ufuncs.mul, in_place=True)
    multiply: Method[Binary] = method_of(ufuncs.multiply)
    multiply_: Method[Binary] = method_of(ufuncs.multiply, in_place=True)
    div: Method[Quotient] = method_of(ufuncs.div)
    div_: Method[Quotient] = method_of(ufuncs.div, in_place=True)
    divide: Method[Quotient] = method_of(ufuncs.divide)
    divide_: Method[Quotient] = method_of(ufuncs.divide, in_place=True)
    true_divide: Method[Quotient] = method_of(ufuncs.true_divide)
    true_divide_: Method[Quotient] = method_of(ufuncs.true_divide, in_place=True)
    floor_divide: Method[Binary] = method_of(ufuncs.floor_divide)
    floor_divide_: Method[Binary] = method_of(ufuncs.floor_divide, in_place=True)
    remainder: Method[Binary] = method_of(ufuncs.remainder)
    remainder_: Method[Binary] = method_of(ufuncs.remainder, in_place=True)
    fmod: Method[Binary] = method_of(ufuncs.fmod)
    fmod_: Method[Binary] = method_of(ufuncs.fmod, in_place=True)
    pow: Method[Power] = method_of(ufuncs.pow)
    pow_: Method[Power] = method_of(ufuncs.pow, in_place=True)
    float_power: Method[Power] = method_of(ufuncs.float_power)
    float_power_: Method[Power] = method_of(ufuncs.float_power, in_place=True)
    neg: Method[Unary] = method_of(ufuncs.neg)
    neg_: Method[Unary] = method_of(ufuncs.neg, in_place=True)
    negative: Method[Unary] = method_of(ufuncs.negative)
    negative_: Method[Unary] = method_of(ufuncs.negative, in_place=True)
    positive: Method[Unary] = method_of(ufuncs.positive)
    abs: Method[Unary] = method_of(ufuncs.abs)
    abs_: Method[Unary] = method_of(ufuncs.abs, in_place=True)
    absolute: Method[Unary] = method_of(ufuncs.absolute)
    absolute_: Method[Unary] = method_of(ufuncs.absolute, in_place=True)
    sign: Method[Unary] = method_of(ufuncs.sign)
    sign_: Method[Unary] = method_of(ufuncs.sign, in_place=True)
    reciprocal: Method[Unary] = method_of(reciprocal_of_any)
    reciprocal_: Method[Unary] = method_of(reciprocal_of_any, in_place=True)
    square: Method[Unary] = method_of(ufuncs.square)
    square_: Method[Unary] = method_of(ufuncs.square, in_place=True)
    sqrt: Method[Unary] = method_of(ufuncs.sqrt)
    sqrt_: Method[Unary] = method_of(ufuncs.sqrt, in_place=True)
    gcd: Method[Binary] = method_of(ufuncs.gcd)
    gcd_: Method[Binary] = method_of(ufuncs.gcd, in_place=True)
    lcm: Method[Binary] = method_of(ufuncs.lcm)
    lcm_: Method[Binary] = method_of(ufuncs.lcm, in_place=True)
    maximum: Method[Binary] = method_of(ufuncs.maximum)
    minimum: Method[Binary] = method_of(ufuncs.minimum)
    fmax: Method[Binary] = method_of(ufuncs.fmax)
    fmin: Method[Binary] = method_of(ufuncs.fmin)
    exp: Method[Unary] = method_of(ufuncs.exp)
    exp_: Method[Unary] = method_of(ufuncs.exp, in_place=True)
    exp2: Method[Unary] = method_of(ufuncs.exp2)
    exp2_: Method[Unary] = method_of(ufuncs.exp2, in_place=True)
    expm1: Method[Unary] = method_of(ufuncs.expm1)
    expm1_: Method[Unary] = method_of(ufuncs.expm1, in_place=True)
    log: Method[Unary] = method_of(ufuncs.log)
    log_: Method[Unary] = method_of(ufuncs.log, in_place=True)
    log2: Method[Unary] = method_of(ufuncs.log2)
    log2_: Method[Unary] = method_of(ufuncs.log2, in_place=True)
    log10: Method[Unary] = method_of(ufuncs.log10)
    log10_: Method[Unary] = method_of(ufuncs.log10, in_place=True)
    log1p: Method[Unary] = method_of(ufuncs.log1p)
    log1p_: Method[Unary] = method_of(ufuncs.log1p, in_place=True)
    logaddexp: Method[Binary] = method_of(ufuncs.logaddexp)
    sin: Method[Unary] = method_of(ufuncs.sin)
    sin_: Method[Unary] = method_of(ufuncs.sin, in_place=True)
    cos: Method[Unary] = method_of(ufuncs.cos)
    cos_: Method[Unary] = method_of(ufuncs.cos, in_place=True)
    tan: Method[Unary] = method_of(ufuncs.tan)
    tan_: Method[Unary] = method_of(ufuncs.tan, in_place=True)
    asin: Method[Unary] = method_of(ufuncs.asin)
    asin_: Method[Unary] = method_of(ufuncs.asin, in_place=True)
    acos: Method[Unary] = method_of(ufuncs.acos)
    acos_: Method[Unary] = method_of(ufuncs.acos, in_place=True)
    atan: Method[Unary] = method_of(ufuncs.atan)
    atan_: Method[Unary] = method_of(ufuncs.atan, in_place=True)
    atan2: Method[Binary] = method_of(ufuncs.atan2)
    atan2_: Method[Binary] = method_of(ufuncs.atan2, in_place=True)
    hypot: Method[Binary] = method_of(ufuncs.hypot)
    hypot_: Method[Binary] = method_of(ufuncs.hypot, in_place=True)
    sinh: Method[Unary] = method_of(ufuncs.sinh)
    sinh_: Method[Unary] = method_of(ufuncs.sinh, in_place=True)
    cosh: Method[Unary] = method_of(ufuncs.cosh)
    cosh_: Method[Unary] = method_of(ufuncs.cosh, in_place=True)
    tanh: Method[Unary] = method_of(ufuncs.tanh)
    tanh_: Method[Unary] = method_of(ufuncs.tanh, in_place=True)
    asinh: Method[Unary] = method_of(ufuncs.asinh)
    asinh_: Method[Unary] = method_of(ufuncs.asinh, in_place=True)
    acosh: Method[Unary] = method_of(ufuncs.acosh)
    acosh_: Method[Unary] = method_of(ufuncs.acosh, in_place=True)
    atanh: Method[Unary] = method_of(ufuncs.atanh)
    atanh_: Method[Unary] = method_of(ufuncs.atanh, in_place=True)
    deg2rad: Method[Unary] = method_of(ufuncs.deg2rad)
    deg2rad_: Method[Unary] = method_of(ufuncs.deg2rad, in_place=True)
    rad2deg: Method[Unary] = method_of(ufuncs.rad2deg)
    rad2deg_: Method[Unary] = method_of(ufuncs.rad2deg, in_place=True)
    floor: Method[Unary] = method_of(ufuncs.floor)
    floor_: Method[Unary] = method_of(ufuncs.floor, in_place=True)
    ceil: Method[Unary] = method_of(ufuncs.ceil)
    ceil_: Method[Unary] = method_of(ufuncs.ceil, in_place=True)
    trunc: Method[Unary] = method_of(ufuncs.trunc)
    trunc_: Method[Unary] = method_of(ufuncs.trunc, in_place=True)
    isfinite: Method[Unary] = method_of(ufuncs.isfinite)
    isinf: Method[Unary] = method_of(ufuncs.isinf)
    isnan: Method[Unary] = method_of(ufuncs.isnan)
    signbit: Method[Unary] = method_of(ufuncs.signbit)
    copysign: Method[Binary] = method_of(ufuncs.copysign)
    copysign_: Method[Binary] = method_of(ufuncs.copysign, in_place=True)
    nextafter: Method[Binary] = method_of(ufuncs.nextafter)
    nextafter_: Method[Binary] = method_of(ufuncs.nextafter, in_place=True)
    eq: Method[Binary] = method_of(ufuncs.eq)
    eq_: Method[Binary] = method_of(ufuncs.eq, in_place=True)
    ne: Method[Binary] = method_of(ufuncs.ne)
    ne_: Method[Binary] = method_of(ufuncs.ne, in_place=True)
    not_equal: Method[Binary] = method_of(ufuncs.not_equal)
    not_equal_: Method[Binary] = method_of(ufuncs.not_equal, in_place=True)
    lt: Method[Binary] = method_of(ufuncs.lt)
    lt_: Method[Binary] = method_of(ufuncs.lt, in_place=True)
    less: Method[Binary] = method_of(ufuncs.less)
    less_: Method[Binary] = method_of(ufuncs.less, in_place=True)
    le: Method[Binary] = method_of(ufuncs.le)
    le_: Method[Binary] = method_of(ufuncs.le, in_place=True)
    less_equal: Method[Binary] = method_of(ufuncs.less_equal)
    less_equal_: Method[Binary] = method_of(ufuncs.less_equal, in_place=True)
    gt: Method[Binary] = method_of(ufuncs.gt)
    gt_: Method[Binary] = method_of(ufuncs.gt, in_place=True)
    greater: Method[Binary] = method_of(ufuncs.greater)
    greater_: Method[Binary] = method_of(ufuncs.greater, in_place=True)
    ge: Method[Binary] = method_of(ufuncs.ge)
    ge_: Method[Binary] = method_of(ufuncs.ge, in_place=True)
    greater_equal: Method[Binary] = method_of(ufuncs.greater_equal)
    greater_equal_: Method[Binary] = method_of(ufuncs.greater_equal, in_place=True)
    logical_and: Method[Binary] = method_of(ufuncs.logical_and)
    logical_and_: Method[Binary] = method_of(ufuncs.logical_and, in_place=True)
    logical_or: Method[Binary] = method_of(ufuncs.logical_or)
    logical_or_: Method[Binary] = method_of(ufuncs.logical_or, in_place=True)
    logical_xor: Method[Binary] = method_of(ufuncs.logical_xor)
    logical_xor_: Method[Binary] = method_of(ufuncs.logical_xor, in_place=True)
    logical_not: Method[Unary] = method_of(ufuncs.logical_not)
    logical_not_: Method[Unary] = method_of(ufuncs.logical_not, in_place=True)
    bitwise_and: Method[Binary] = method_of(ufuncs.bitwise_and)
    bitwise_and_: Method[Binary] = method_of(ufuncs.bitwise_and, in_place=True)
    bitwise_or: Method[Binary] = method_of(ufuncs.bitwise_or)
    bitwise_or_: Method[Binary] = method_of(ufuncs.bitwise_or, in_place=True)
    bitwise_xor: Method[Binary] = method_of(ufuncs.bitwise_xor)
    bitwise_xor_: Method[Binary] = method_of(ufuncs.bitwise_xor, in_place=True)
    bitwise_not: Method[Unary] = method_of(ufuncs.bitwise_not)
    bitwise_not_: Method[Unary] = method_of(ufuncs.bitwise_not, in_place=True)
    bitwise_left_shift: Method[Binary] = method_of(ufuncs.bitwise_left_shift)
    bitwise_left_shift_: Method[Binary] = method_of(ufuncs.bitwise_left_shift, in_place=True)
    bitwise_right_shift: Method[Binary] = method_of(ufuncs.bitwise_right_shift)
    bitwise_right_shift_: Method[Binary] = method_of(ufuncs.bitwise_right_shift, in_place=True)
    matmul: Method[Binary] = method_of(ufuncs.matmul)
    arcsin: Method[Unary] = method_of(ufuncs.arcsin)
    arcsin_: Method[Unary] = method_of(ufuncs.arcsin, in_place=True)
    arccos: Method[Unary] = method_of(ufuncs.arccos)
    arccos_: Method[Unary] = method_of(ufuncs.arccos, in_place=True)
    arctan: Method[Unary] = method_of(ufuncs.arctan)
    arctan_: Method[Unary] = method_of(ufuncs.arctan, in_place=True)
    arctan2: Method[Binary] = method_of(ufuncs.arctan2)
    arctan2_: Method[Binary] = method_of(ufuncs.arctan2, in_place=True)
    arcsinh: Method[Unary] = method_of(ufuncs.arcsinh)
    arcsinh_: Method[Unary] = method_of(ufuncs.arcsinh, in_place=True)
    arccosh: Method[Unary] = method_of(ufuncs.arccosh)
    arccosh_: Method[Unary] = method_of(ufuncs.arccosh, in_place=True)
    arctanh: Method[Unary] = method_of(ufuncs.arctanh)
    arctanh_: Method[Unary] = method_of(ufuncs.arctanh, in_place=True)
    fix: Method[Unary] = method_of(ufuncs.fix)
    fix_: Method[Unary] = method_of(ufuncs.fix, in_place=True)
    heaviside: Method[Binary] = method_of(ufuncs.heaviside)
    heaviside_: Method[Binary] = method_of(ufuncs.heaviside, in_place=True)
    ldexp: Method[Binary] = method_of(ldexp_of_any)
    ldexp_: Method[Binary] = method_of(ldexp_of_any, in_place=True)

    # Other element-wise math
    clip = clip
    clip_ = clip_
    clamp = clamp
    clamp_ = clamp_
    clamp_min = clamp_min
    clamp_min_ = clamp_min_
    clamp_max = clamp_max
    clamp_max_ = clamp_max_
    rsqrt = rsqrt
    rsqrt_ = rsqrt_
    frac = frac
    frac_ = frac_
    relu = relu
    relu_ = relu_
    sigmoid = sigmoid
    sigmoid_ = sigmoid_
    logit = logit
    logit_ = logit_
    erf = erf
    erf_ = erf_
    lerp = lerp
    lerp_ = lerp_
    addcmul = addcmul
    addcmul_ = addcmul_
    addcdiv = addcdiv
    addcdiv_ = addcdiv_
    conj = conj
    equal = equal
    where = where
    nan_to_num = nan_to_num
    nan_to_num_ = nan_to_num_
    sinc_ = sinc_
    __contains__ = contains
    __floor__ = floor_of_item
    __ceil__ = ceil_of_item
    __trunc__ = trunc_of_item
    __round__ = rounded
    conjugate = conj

    # Reductions
    round = round
    round_ = round_
    isposinf = isposinf
    isneginf = isneginf
    isreal = isreal
    sinc = sinc
    angle = angle
    isclose = isclose
    allclose = allclose
    choose = choose
    sum = sum
    prod = prod
    mean = mean
    all = all
    any = any
    argmax = argmax
    argmin = argmin
    max = max
    min = min
    amax = amax
    amin = amin
    aminmax = aminmax
    ptp = ptp
    std = std
    var = var
    count_nonzero = count_nonzero
    nansum = nansum
    nanmean = nanmean
    quantile = quantile
    cumsum = cumsum
    cumsum_ = cumsum_
    cumprod = cumprod
    cumprod_ = cumprod_
    cummax = cummax
    cummin = cummin
    logsumexp = logsumexp
    logcumsumexp = logcumsumexp
    softmax = softmax
    log_softmax = log_softmax
    dot = dot
    inner = inner
    outer = outer
    ger = ger
    cross = cross
    trace = trace
    det = det
    slogdet = slogdet
    kron = kron
    vdot = vdot
    matrix_power = matrix_power
    diff = diff

    # Sorting
    argsort = argsort
    argpartition = argpartition
    topk = topk
    kthvalue = kthvalue
    mode = mode
    searchsorted = searchsorted
    unique = unique
    unique_consecutive = unique_consecutive
    sort = sort_in_place
    partition = partition
    median = median
    nanmedian = nanmedian

    # Products
    mm = mm
    bmm = bmm
    mv = mv
    addmm = addmm
    addmm_ = addmm_
    addmv = addmv
    addmv_ = addmv_
    baddbmm = baddbmm
    baddbmm_ = baddbmm_
    inverse = inverse
    pinverse = pinverse
    norm = norm
    dist = dist

    # Conversion
    astype = astype
    clone = clone
    contiguous = contiguous
    cpu = cpu
    cuda = cuda
    detach = detach
    to = to
    to_device = to_device
    is_complex = is_complex
    is_floating_point = is_floating_point
    __repr__ = to_repr
    __str__ = to_str
    copy = copy
    type_as = type_as
    asnumpy = asnumpy
    tolist = tolist
    tobytes = tobytes
    tofile = tofile
    item = item
    detach_ = detach_
    requires_grad_ = requires_grad_
    element_size = element_size
    get_device = get_device
    untyped_storage = untyped_storage
    __bool__ = to_bool
    __int__ = to_int
    __float__ = to_float
    __complex__ = to_complex
    __index__ = to_index
    __iter__ = iterate
    __copy__ = shallow_copy
    __deepcopy__ = deep_copy
    __setstate__ = set_state
    __sizeof__ = size_in_memory

    # Other libraries' protocols
    __array_namespace__ = array_namespace
    __array_ufunc__ = array_ufunc
    __array_function__ = array_function
    __torch_function__: classmethod[Tensor, ..., Any] = classmethod(torch_function)
    numpy = numpy
    __array__ = as_array
    __dlpack__ = dlpack
    __dlpack_device__ = dlpack_device

    # Dtypes
    type = type_method
    bool: ClassVar[Cast] = cast_method("bool", "bool")
    byte: ClassVar[Cast] = cast_method("byte", "uint8")
    char: ClassVar[Cast] = cast_method("char", "int8")
    short: ClassVar[Cast] = cast_method("short", "int16")
    int: ClassVar[Cast] = cast_method("int", "int32")
    long: ClassVar[Cast] = cast_method("long", "int64")
    half: ClassVar[Cast] = cast_method("half", "float16")
    bfloat16: ClassVar[Cast] = cast_method("bfloat16", "bfloat16")
    float: ClassVar[Cast] = cast_method("float", "float32")
    double: ClassVar[Cast] = cast_method("double", "float64")
    cfloat: ClassVar[Cast] = cast_method("cfloat", "complex64")
    cdouble: ClassVar[Cast] = cast_method("cdouble", "complex128")


del Tensor.__annotations__  # `help` would list them
register_tensor_class(Tensor)
register_subscripts(advanced.read, advanced.write)
register_operators()
