"""The Tensor class. Most of its methods are the functions of `_api`, bound here by topic."""

from __future__ import annotations

import builtins
import functools
import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Literal, overload

import numpy as np

from ctensor._api import (
    axes,
    conversion,
    creation,
    elementwise,
    exports,
    interop,
    joining,
    matrices,
    memory,
    numerics,
    printing,
    products,
    reductions,
    reshaping,
    sampling,
    sorting,
    tensor_types,
    ufuncs,
    values,
)
from ctensor._api.attributes import Flags, Flat
from ctensor._api.methods import as_method, copying, in_place, inheriting, overwriting, rebinding
from ctensor._api.ufunc import method_of, method_pair
from ctensor._api.wrapping import as_vector
from ctensor._array.calling.arguments import integers, one_of, refuse_autograd
from ctensor._array.calling.dialect import dialects
from ctensor._array.calling.out import deliver
from ctensor._array.calling.types import (
    Array,
    ArrayLike,
    DeviceLike,
    DTypeLike,
    Order,
    Real,
    Scalar,
    ShapeLike,
)
from ctensor._array.convert import assign
from ctensor._array.dispatch import call
from ctensor._array.tensor import TensorBase, become, numpy, register_tensor_class, require_writable
from ctensor._array.views import reversed_axes
from ctensor._core.sizes import Size
from ctensor._core.storage import Storage
from ctensor._indexed.keys import register_subscripts
from ctensor._indexed.spellings import advanced, masks, numpy_style, torch_style

if TYPE_CHECKING:
    from ctensor.sparse import COOTensor, CSRTensor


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
        become(self, tensor_types.initial_tensor(args, dtype, device))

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
            rebinding("view", functools.partial(reshaping.reshape, copy=False)),
            doc="The extent of each axis. Assigning to it works where `view` does.",
        )

    @property
    def mT(self) -> Tensor:
        """A view with the last two axes swapped."""
        return axes.matrix_transpose(self)

    @property
    def mH(self) -> Tensor:
        """The conjugate transpose of the last two axes: a view, unless the dtype is complex."""
        return self.mT.conj()

    @property
    def real(self) -> Tensor:
        """A view of the real parts."""
        return elementwise.real(self)

    @real.setter
    def real(self, new: ArrayLike) -> None:
        assign(elementwise.real(self), new)

    @property
    def imag(self) -> Tensor:
        """A view of the imaginary parts; for a real tensor, read-only zeros."""
        return elementwise.imag(self)

    @imag.setter
    def imag(self, new: ArrayLike) -> None:
        if self.dtype.kind != "c":
            raise TypeError(f"a tensor of {self.dtype} has no imaginary part to set")
        assign(elementwise.imag(self), new)

    @property
    def flat(self) -> Flat:
        """The elements in row-major order, to iterate over, index or assign."""
        return Flat(self)

    @flat.setter
    def flat(self, new: ArrayLike) -> None:
        Flat(self)[...] = new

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
        return exports.exported(self, "buffer").data

    @property
    def ctypes(self) -> Any:
        """NumPy's helper for passing the memory to ctypes."""
        return exports.exported(self, "ctypes").ctypes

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
        return exports.array_interface(self)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return exports.cuda_array_interface(self)

    from_numpy = staticmethod(conversion.from_numpy)

    def __format__(self, spec: str) -> str:
        return printing.to_format(self, spec)

    def __reduce__(self) -> tuple[Any, ...]:
        return values.reduce(self)

    def to_csr(self) -> CSRTensor:
        """The nonzero elements of this matrix as a CSRTensor."""
        from ctensor.sparse import CSRTensor

        return CSRTensor.from_dense(self)

    def to_coo(self) -> COOTensor:
        """The nonzero elements as a COOTensor."""
        from ctensor.sparse import COOTensor

        return COOTensor.from_dense(self)

    # Shapes and views
    flatten = reshaping.flatten_method
    ravel = reshaping.ravel
    reshape = reshaping.reshape_method
    squeeze = reshaping.squeeze
    unflatten = reshaping.unflatten
    expand_dims = unsqueeze = reshaping.expand_dims
    view = reshaping.view
    broadcast_to = axes.broadcast_to_method
    expand = axes.expand
    flip = axes.flip_method
    moveaxis = movedim = axes.moveaxis
    narrow = axes.narrow
    permute = axes.permute
    select = axes.select_method
    swapaxes = axes.swapaxes
    swapdims = axes.swapdims
    t = axes.t
    transpose = axes.transpose_method
    unfold = axes.unfold
    chunk = axes.chunk
    split = axes.split_by_size
    tensor_split = axes.tensor_split
    dsplit = axes.dsplit
    hsplit = axes.hsplit
    vsplit = axes.vsplit
    as_strided = memory.as_strided
    resize = memory.resize_method
    resize_ = memory.resize_
    set_ = memory.set_
    repeat = joining.repeat_method
    roll = joining.roll
    tile = joining.tile_method
    diag_embed = matrices.diag_embed
    diagflat = matrices.diagflat
    diagonal = matrices.diagonal
    tril, tril_ = matrices.tril, overwriting(matrices.tril)
    triu, triu_ = matrices.triu, overwriting(matrices.triu)
    diag = copying(matrices.diag)
    fliplr = copying(axes.fliplr)
    flipud = copying(axes.flipud)
    rot90 = copying(axes.rot90)
    as_strided_ = rebinding("as_strided", memory.as_strided)
    squeeze_ = rebinding("squeeze", dialects(reshaping.squeeze_where_possible))
    swapaxes_ = rebinding("swapaxes", axes.swapaxes_or_zero_d)
    swapdims_ = rebinding("swapdims", axes.swapdims)
    t_ = rebinding("t", axes.t)
    transpose_ = rebinding("transpose", axes.swapdims)
    unsqueeze_ = rebinding("unsqueeze", reshaping.expand_dims)
    # A bound method pickles by its function's name, which for these would be another.
    ndimension = as_method(reshaping.ndim, 0)
    nelement = as_method(reshaping.numel, 0)
    repeat_interleave = as_method(joining.repeat, 2)
    unbind = as_method(axes.unstack, 1)

    def view_as(self, other: ArrayLike) -> Tensor:
        """`view` with the shape of `other`."""
        return self.view(reshaping.shape(other))

    def reshape_as(self, other: ArrayLike) -> Tensor:
        """`reshape` to the shape of `other`."""
        return self.reshape(reshaping.shape(other))

    def expand_as(self, other: ArrayLike) -> Tensor:
        """`expand` to the shape of `other`."""
        return self.expand(reshaping.shape(other))

    def resize_as_(self, other: ArrayLike) -> Tensor:
        """`resize_` to the shape of `other`."""
        return self.resize_(reshaping.shape(other))

    def is_set_to(self, other: Tensor) -> builtins.bool:
        """Whether both have the same storage, offset, shape and strides."""
        if not isinstance(other, TensorBase):
            raise TypeError(f"is_set_to() takes a tensor, not {type(other).__name__}")
        place = operator.attrgetter("shape", "strides")
        same_start = self.storage() is other.storage() and self.data_ptr() == other.data_ptr()
        return same_start and place(self) == place(other)

    def setflags(self, write: builtins.bool | None = None) -> None:
        """Forbid writes through this tensor, or allow them again if its memory does."""
        if write is not None:
            memory.set_writable(self, write)

    def fill_diagonal_(self, fill_value: ArrayLike, wrap: builtins.bool = False) -> Tensor:
        """`fill_diagonal`, returning this tensor."""
        matrices.fill_diagonal(self, fill_value, wrap)
        return self

    # Filling, and new tensors like this one
    bernoulli = sampling.bernoulli
    bernoulli_ = sampling.bernoulli_
    exponential_ = sampling.exponential_
    multinomial = sampling.multinomial
    normal_ = sampling.normal_
    random_ = sampling.random_
    uniform_ = sampling.uniform_
    new_empty = inheriting(creation.empty)
    new_full = inheriting(creation.full)
    new_ones = inheriting(creation.ones)
    new_zeros = inheriting(creation.zeros)
    new_tensor = inheriting(conversion.tensor)

    def new(self, *args: ArrayLike | Storage) -> Tensor:
        """A tensor of this dtype on this device, from the arguments of a typed constructor."""
        return tensor_types.typed_tensor(args, self.dtype, self.device)

    def copy_(self, src: ArrayLike, non_blocking: builtins.bool = False) -> Tensor:
        """Overwrite the elements with `src`, which is broadcast and cast, from any device."""
        return creation.filled(self, src)

    def fill(self, value: Scalar) -> None:
        """Set every element to `value`."""
        if np.shape(value) != ():
            raise ValueError(f"the fill value must be a scalar, not of shape {np.shape(value)}")
        assign(self, value)

    def fill_(self, value: Scalar) -> Tensor:
        """Set every element to `value`, and return this tensor."""
        self.fill(value)
        return self

    def zero_(self) -> Tensor:
        """Set every element to zero, and return this tensor."""
        return self.fill_(0)

    def apply_(self, function: Callable[[Any], Scalar]) -> Tensor:
        """Replace each element with `function` of it, which is called with a Python number."""
        require_writable(self)
        results = [function(value) for value in self.ravel().tolist()]
        return self.copy_(np.array(results, self.dtype).reshape(self.shape))

    # Indexing
    argwhere = masks.argwhere
    flatnonzero = masks.flatnonzero
    nonzero = masks.nonzero
    bincount = numpy_style.bincount
    put_along_axis = numpy_style.put_along_axis
    take_along_axis = numpy_style.take_along_axis
    gather = torch_style.gather
    index_add = torch_style.index_add
    index_add_ = torch_style.index_add_
    index_copy = torch_style.index_copy
    index_copy_ = torch_style.index_copy_
    index_fill = torch_style.index_fill
    index_fill_ = torch_style.index_fill_
    index_put = torch_style.index_put
    index_put_ = torch_style.index_put_
    index_reduce = torch_style.index_reduce
    index_reduce_ = torch_style.index_reduce_
    index_select = torch_style.index_select
    masked_fill = torch_style.masked_fill
    masked_fill_ = torch_style.masked_fill_
    masked_scatter = torch_style.masked_scatter
    masked_scatter_ = torch_style.masked_scatter_
    masked_select = torch_style.masked_select
    scatter = torch_style.scatter
    scatter_ = torch_style.scatter_
    scatter_add = torch_style.scatter_add
    scatter_add_ = torch_style.scatter_add_
    scatter_reduce = torch_style.scatter_reduce
    scatter_reduce_ = torch_style.scatter_reduce_
    take_along_dim = torch_style.take_along_dim
    take = numpy_style.take_method
    put = numpy_style.put_method
    put_ = numpy_style.put_
    compress = numpy_style.compress_method

    # Ufuncs
    add, add_ = method_pair(ufuncs.add)
    sub, sub_ = method_pair(ufuncs.sub)
    subtract, subtract_ = method_pair(ufuncs.subtract)
    mul, mul_ = method_pair(ufuncs.mul)
    multiply, multiply_ = method_pair(ufuncs.multiply)
    div, div_ = method_pair(ufuncs.div)
    divide, divide_ = method_pair(ufuncs.divide)
    true_divide, true_divide_ = method_pair(ufuncs.true_divide)
    floor_divide, floor_divide_ = method_pair(ufuncs.floor_divide)
    remainder, remainder_ = method_pair(ufuncs.remainder)
    fmod, fmod_ = method_pair(ufuncs.fmod)
    pow, pow_ = method_pair(ufuncs.pow)
    float_power, float_power_ = method_pair(ufuncs.float_power)
    neg, neg_ = method_pair(ufuncs.neg)
    negative, negative_ = method_pair(ufuncs.negative)
    positive = method_of(ufuncs.positive)
    abs, abs_ = method_pair(ufuncs.abs)
    absolute, absolute_ = method_pair(ufuncs.absolute)
    sign, sign_ = method_pair(ufuncs.sign)
    reciprocal, reciprocal_ = method_pair(ufuncs.reciprocal, ufuncs.reciprocal_of_any)
    square, square_ = method_pair(ufuncs.square)
    sqrt, sqrt_ = method_pair(ufuncs.sqrt)
    gcd, gcd_ = method_pair(ufuncs.gcd)
    lcm, lcm_ = method_pair(ufuncs.lcm)
    maximum = method_of(ufuncs.maximum)
    minimum = method_of(ufuncs.minimum)
    fmax = method_of(ufuncs.fmax)
    fmin = method_of(ufuncs.fmin)
    exp, exp_ = method_pair(ufuncs.exp)
    exp2, exp2_ = method_pair(ufuncs.exp2)
    expm1, expm1_ = method_pair(ufuncs.expm1)
    log, log_ = method_pair(ufuncs.log)
    log2, log2_ = method_pair(ufuncs.log2)
    log10, log10_ = method_pair(ufuncs.log10)
    log1p, log1p_ = method_pair(ufuncs.log1p)
    logaddexp = method_of(ufuncs.logaddexp)
    sin, sin_ = method_pair(ufuncs.sin)
    cos, cos_ = method_pair(ufuncs.cos)
    tan, tan_ = method_pair(ufuncs.tan)
    asin, asin_ = method_pair(ufuncs.asin)
    acos, acos_ = method_pair(ufuncs.acos)
    atan, atan_ = method_pair(ufuncs.atan)
    atan2, atan2_ = method_pair(ufuncs.atan2)
    hypot, hypot_ = method_pair(ufuncs.hypot)
    sinh, sinh_ = method_pair(ufuncs.sinh)
    cosh, cosh_ = method_pair(ufuncs.cosh)
    tanh, tanh_ = method_pair(ufuncs.tanh)
    asinh, asinh_ = method_pair(ufuncs.asinh)
    acosh, acosh_ = method_pair(ufuncs.acosh)
    atanh, atanh_ = method_pair(ufuncs.atanh)
    deg2rad, deg2rad_ = method_pair(ufuncs.deg2rad)
    rad2deg, rad2deg_ = method_pair(ufuncs.rad2deg)
    floor, floor_ = method_pair(ufuncs.floor)
    ceil, ceil_ = method_pair(ufuncs.ceil)
    trunc, trunc_ = method_pair(ufuncs.trunc)
    isfinite = method_of(ufuncs.isfinite)
    isinf = method_of(ufuncs.isinf)
    isnan = method_of(ufuncs.isnan)
    signbit = method_of(ufuncs.signbit)
    copysign, copysign_ = method_pair(ufuncs.copysign)
    nextafter, nextafter_ = method_pair(ufuncs.nextafter)
    eq, eq_ = method_pair(ufuncs.eq)
    ne, ne_ = method_pair(ufuncs.ne)
    not_equal, not_equal_ = method_pair(ufuncs.not_equal)
    lt, lt_ = method_pair(ufuncs.lt)
    less, less_ = method_pair(ufuncs.less)
    le, le_ = method_pair(ufuncs.le)
    less_equal, less_equal_ = method_pair(ufuncs.less_equal)
    gt, gt_ = method_pair(ufuncs.gt)
    greater, greater_ = method_pair(ufuncs.greater)
    ge, ge_ = method_pair(ufuncs.ge)
    greater_equal, greater_equal_ = method_pair(ufuncs.greater_equal)
    logical_and, logical_and_ = method_pair(ufuncs.logical_and)
    logical_or, logical_or_ = method_pair(ufuncs.logical_or)
    logical_xor, logical_xor_ = method_pair(ufuncs.logical_xor)
    logical_not, logical_not_ = method_pair(ufuncs.logical_not)
    bitwise_and, bitwise_and_ = method_pair(ufuncs.bitwise_and)
    bitwise_or, bitwise_or_ = method_pair(ufuncs.bitwise_or)
    bitwise_xor, bitwise_xor_ = method_pair(ufuncs.bitwise_xor)
    bitwise_not, bitwise_not_ = method_pair(ufuncs.bitwise_not)
    bitwise_left_shift, bitwise_left_shift_ = method_pair(ufuncs.bitwise_left_shift)
    bitwise_right_shift, bitwise_right_shift_ = method_pair(ufuncs.bitwise_right_shift)
    matmul = method_of(ufuncs.matmul)
    arcsin, arcsin_ = method_pair(ufuncs.arcsin)
    arccos, arccos_ = method_pair(ufuncs.arccos)
    arctan, arctan_ = method_pair(ufuncs.arctan)
    arctan2, arctan2_ = method_pair(ufuncs.arctan2)
    arcsinh, arcsinh_ = method_pair(ufuncs.arcsinh)
    arccosh, arccosh_ = method_pair(ufuncs.arccosh)
    arctanh, arctanh_ = method_pair(ufuncs.arctanh)
    fix, fix_ = method_pair(ufuncs.fix)
    heaviside, heaviside_ = method_pair(ufuncs.heaviside)
    ldexp, ldexp_ = method_pair(ufuncs.ldexp, ufuncs.ldexp_of_any)

    # Other element-wise math
    clip, clip_ = elementwise.clip, in_place(elementwise.clip)
    clamp_min, clamp_min_ = elementwise.clamp_min, in_place(elementwise.clamp_min)
    clamp_max, clamp_max_ = elementwise.clamp_max, in_place(elementwise.clamp_max)
    rsqrt, rsqrt_ = elementwise.rsqrt, in_place(elementwise.rsqrt)
    frac, frac_ = elementwise.frac, in_place(elementwise.frac)
    relu, relu_ = elementwise.relu, in_place(elementwise.relu)
    sigmoid, sigmoid_ = elementwise.sigmoid, in_place(elementwise.sigmoid)
    logit, logit_ = elementwise.logit, in_place(elementwise.logit)
    erf, erf_ = elementwise.erf, in_place(elementwise.erf)
    lerp, lerp_ = elementwise.lerp, in_place(elementwise.lerp)
    addcmul, addcmul_ = elementwise.addcmul, in_place(elementwise.addcmul)
    addcdiv, addcdiv_ = elementwise.addcdiv, in_place(elementwise.addcdiv)
    round, round_ = elementwise.round, in_place(elementwise.round)
    clamp, clamp_ = as_method(elementwise.clamp, 2), in_place(elementwise.clamp)
    allclose = elementwise.allclose
    angle = elementwise.angle
    choose = elementwise.choose_method
    isclose = elementwise.isclose
    isreal = elementwise.isreal
    sinc = elementwise.sinc
    isneginf = as_method(elementwise.isneginf, 0)
    isposinf = as_method(elementwise.isposinf, 0)

    def conj(self) -> Tensor:
        """The complex conjugate. A real tensor returns itself."""
        return ufuncs.conj(self) if self.dtype.kind == "c" else self

    conjugate = conj

    def equal(self, other: ArrayLike) -> builtins.bool:
        """Whether the shapes and all elements are equal. `eq` compares element by element."""
        return elementwise.array_equal(self, other)

    def where(self, condition: ArrayLike, other: ArrayLike) -> Tensor:
        """This tensor where `condition` holds, and `other` elsewhere."""
        return elementwise.where(condition, self, other)

    def nan_to_num(
        self, nan: Real | None = 0.0, posinf: Real | None = None, neginf: Real | None = None
    ) -> Tensor:
        """A copy with NaN and the infinities replaced, by default with 0 and the finite limits."""
        return elementwise.nan_to_num(
            self, nan=0.0 if nan is None else nan, posinf=posinf, neginf=neginf
        )

    def nan_to_num_(
        self, nan: Real | None = 0.0, posinf: Real | None = None, neginf: Real | None = None
    ) -> Tensor:
        """`nan_to_num` in place; returns this tensor."""
        assign(self, self.nan_to_num(nan, posinf, neginf))
        return self

    def sinc_(self) -> Tensor:
        """`sinc` in place; returns this tensor."""
        return deliver(self.sinc(), self)

    def __contains__(self, value: object) -> builtins.bool:
        return bool(reductions.any(self == value))

    def __floor__(self) -> builtins.int:
        # Through a float, as `math` would otherwise go, large integers lose digits.
        return math.floor(self.item())

    def __ceil__(self) -> builtins.int:
        return math.ceil(self.item())

    def __trunc__(self) -> builtins.int:
        return math.trunc(self.item())

    @overload
    def __round__(self, ndigits: None = None) -> Any: ...
    @overload
    def __round__(self, ndigits: builtins.int) -> Tensor: ...
    def __round__(self, ndigits: builtins.int | None = None) -> Any:
        if ndigits is None and self.ndim == 0:
            return round(self.item())
        return elementwise.round(self, ndigits or 0)

    # Reductions and scans
    sum = reductions.sum
    prod = reductions.prod
    mean = reductions.mean
    std = reductions.std
    var = reductions.var
    all = reductions.all
    any = reductions.any
    max = reductions.max
    min = reductions.min
    argmax = reductions.argmax
    argmin = reductions.argmin
    aminmax = reductions.aminmax
    ptp = reductions.ptp
    cummax = reductions.cummax
    cummin = reductions.cummin
    logsumexp = reductions.logsumexp
    logcumsumexp = reductions.logcumsumexp
    softmax = reductions.softmax
    log_softmax = reductions.log_softmax
    amax = as_method(reductions.amax, 1)
    amin = as_method(reductions.amin, 1)
    count_nonzero = as_method(reductions.count_nonzero, 1)
    nanmean = as_method(reductions.nanmean, 1)
    nansum = as_method(reductions.nansum, 1)
    quantile = as_method(reductions.quantile, 2)
    cumsum, cumsum_ = reductions.cumsum, in_place(reductions.cumsum, as_vector)
    cumprod, cumprod_ = reductions.cumprod, in_place(reductions.cumprod, as_vector)
    diff = numerics.diff

    # Sorting
    sort = sorting.sort_in_place
    argsort = sorting.argsort
    argpartition = sorting.argpartition
    topk = sorting.topk
    kthvalue = sorting.kthvalue
    median = sorting.median_method
    nanmedian = sorting.nanmedian_method
    mode = sorting.mode
    searchsorted = sorting.searchsorted
    unique = sorting.unique_method
    unique_consecutive = sorting.unique_consecutive

    def partition(
        self, kth: ArrayLike, axis: builtins.int = -1, kind: Literal["introselect"] = "introselect"
    ) -> None:
        """Partition in place, as `ndarray.partition`."""
        require_writable(self)
        call(np.ndarray.partition, self, kth, axis, kind)

    # Products
    dot = products.dot
    vdot = products.vdot
    inner = products.inner
    kron = products.kron
    cross = products.cross_method
    mm = products.mm
    bmm = products.bmm
    mv = products.mv
    trace = products.trace
    det = products.det
    slogdet = products.slogdet
    matrix_power = products.matrix_power
    inverse = products.inverse
    pinverse = products.pinverse
    norm = products.norm_method
    dist = products.dist
    addmm, addmm_ = products.addmm, in_place(products.addmm)
    addmv, addmv_ = products.addmv, in_place(products.addmv)
    baddbmm, baddbmm_ = products.baddbmm, in_place(products.baddbmm)
    outer = as_method(products.outer, 1)
    ger = as_method(products.ger, 1)

    # Conversion
    astype = conversion.astype
    clone = conversion.clone
    contiguous = conversion.contiguous
    cpu = conversion.cpu
    cuda = conversion.cuda
    detach = conversion.detach
    to = conversion.to
    to_device = conversion.to_device
    is_complex = tensor_types.is_complex
    is_floating_point = tensor_types.is_floating_point
    __repr__ = printing.to_repr
    __str__ = printing.to_str
    item = values.item
    tolist = values.tolist
    tobytes = values.tobytes
    tofile = values.tofile
    __bool__ = values.to_bool
    __int__ = values.to_int
    __float__ = values.to_float
    __complex__ = values.to_complex
    __index__ = values.to_index
    __iter__ = values.iterate
    __copy__ = values.shallow_copy
    __deepcopy__ = values.deep_copy
    __setstate__ = values.set_state
    __sizeof__ = values.size_in_memory

    def copy(self, order: Order | None = "C") -> Tensor:
        """A copy in order C, F, A or K."""
        return conversion.copy(self, order or "C")

    def type_as(self, other: ArrayLike) -> Tensor:
        """This tensor with the dtype and device of `other`."""
        model = conversion.model_of(other)
        return conversion.converted(self, model.dtype, model.device)

    def asnumpy(self) -> Array:
        """An ndarray: over the same memory on the CPU, and a copy from a GPU."""
        return self.cpu().numpy()

    def detach_(self) -> Tensor:
        """This tensor, since there is no autograd to detach from."""
        return self

    def requires_grad_(self, requires_grad: builtins.bool = True) -> Tensor:
        """Accepts only False: there is no autograd."""
        refuse_autograd(requires_grad)
        return self

    def element_size(self) -> builtins.int:
        """Bytes per element."""
        return self.itemsize

    def get_device(self) -> builtins.int:
        """The number of the GPU, or -1 on the CPU."""
        return (self.device.index or 0) if self.is_cuda else -1

    def untyped_storage(self) -> Storage:
        """The same as `storage()`."""
        return self.storage()

    # Other libraries' protocols
    __array_namespace__ = interop.array_namespace
    __array_ufunc__ = interop.array_ufunc
    __array_function__ = interop.array_function
    __torch_function__: classmethod[Tensor, ..., Any] = classmethod(interop.torch_function)
    numpy = numpy
    __array__ = exports.as_array
    __arrow_array__ = exports.arrow_array
    __arrow_c_stream__ = property(exports.arrow_stream)
    __dlpack__ = exports.dlpack
    __dlpack_device__ = exports.dlpack_device

    # Dtypes. These come last, since they hide the builtins of the same names.
    type = tensor_types.type_method
    bool = tensor_types.cast_method("bool", "bool")
    byte = tensor_types.cast_method("byte", "uint8")
    char = tensor_types.cast_method("char", "int8")
    short = tensor_types.cast_method("short", "int16")
    int = tensor_types.cast_method("int", "int32")
    long = tensor_types.cast_method("long", "int64")
    half = tensor_types.cast_method("half", "float16")
    bfloat16 = tensor_types.cast_method("bfloat16", "bfloat16")
    float = tensor_types.cast_method("float", "float32")
    double = tensor_types.cast_method("double", "float64")
    cfloat = tensor_types.cast_method("cfloat", "complex64")
    cdouble = tensor_types.cast_method("cdouble", "complex128")


del Tensor.__annotations__  # `help` would list them
register_tensor_class(Tensor)
register_subscripts(advanced.read, advanced.write)
