"""The Tensor methods for shapes, conversion, filling and printing."""

# These modules and Tensor annotate each other, so mypy may come here before the decorated names.
# mypy: disable-error-code="has-type"

from __future__ import annotations

import copy
import copyreg
import functools
import importlib
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._base.convert import as_tensor, assign, copy_of
from ctensor._base.dispatch import as_scalar
from ctensor._base.tensor import TensorBase, become, is_scalar, require_writable
from ctensor._base.views import reversed_axes, same_view
from ctensor._ops.calling.arguments import ArrayLike, is_sealed, on_host, refuse_autograd
from ctensor._ops.calling.dialect import any_dialect
from ctensor._ops.convert import casting, printing
from ctensor._ops.convert.attributes import Flags, Flat
from ctensor._ops.creation import filled, sampling, sources, typed
from ctensor._ops.shape import axes, joining, matrices, memory, reshaping, splitting

if TYPE_CHECKING:
    from ctensor._core.storage import Storage
    from ctensor._tensor import Tensor


def _rebinding(name: str, view: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def rebind(self: Tensor, *args: Any, **keywords: Any) -> Tensor:
        if is_sealed(self):
            require_writable(self)
        become(self, view(self, *args, **keywords))
        return self

    rebind.__name__ = rebind.__qualname__ = f"{name}_"
    rebind.__doc__ = f"Make this tensor the view that `{name}` gives. No data moves."
    return rebind


def _copying(view: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def copied(self: Tensor, *args: Any, **keywords: Any) -> Tensor:
        result = view(self, *args, **keywords)
        return copy_of(result) if result.storage() is self.storage() else result

    copied.__name__ = copied.__qualname__ = view.__name__
    copied.__doc__ = f"The function `{view.__name__}`, but always a copy, as in PyTorch."
    return copied


def _overwriting(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def overwrite(self: Tensor, *args: Any, **keywords: Any) -> Tensor:
        assign(self, function(self, *args, **keywords))
        return self

    overwrite.__name__ = overwrite.__qualname__ = f"{function.__name__}_"
    overwrite.__doc__ = f"`{function.__name__}` in place."
    return overwrite


def _inheriting(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def create(self: Tensor, *args: Any, dtype: Any = None, device: Any = None, **rest: Any) -> Any:
        dtype = self.dtype if dtype is None else dtype
        return function(
            *args, dtype=dtype, device=self.device if device is None else device, **rest
        )

    create.__name__ = create.__qualname__ = f"new_{function.__name__}"
    create.__doc__ = f"`{function.__name__}`, by default with this tensor's dtype and device."
    return create


def _only_element(tensor: Tensor, kind: str) -> Any:
    if tensor.numel() != 1:
        raise TypeError(
            f"only a tensor with one element converts to {kind}, but the shape is {tensor.shape}"
        )
    return on_host(tensor).item()


def _exported(tensor: Tensor, name: str) -> np.ndarray:
    if tensor.is_cuda:
        raise AttributeError(f"a tensor on {tensor.device} has no {name}; call .cpu() first")
    return tensor.numpy()


class ShapeMethods:
    __slots__ = ()

    flatten = reshaping.flatten_method
    ravel = reshaping.ravel
    reshape = reshaping.reshape_method
    squeeze = reshaping.squeeze
    unflatten = reshaping.unflatten
    unsqueeze = expand_dims = reshaping.expand_dims
    view = reshaping.view

    broadcast_to = axes.broadcast_to
    expand = axes.expand
    flip = axes.flip_method
    fliplr = _copying(axes.fliplr)
    flipud = _copying(axes.flipud)
    moveaxis = movedim = axes.moveaxis
    narrow = axes.narrow
    permute = axes.permute
    rot90 = _copying(axes.rot90)
    select = axes.select_method
    swapaxes = axes.swapaxes
    swapdims = axes.swapdims
    t = axes.t
    transpose = axes.transpose_method
    unfold = axes.unfold
    T = property(reversed_axes)
    mT = property(axes.matrix_transpose)

    as_strided = memory.as_strided
    resize = memory.resize_method
    resize_ = memory.resize_
    set_ = memory.set_

    chunk = splitting.chunk
    dsplit = splitting.dsplit
    hsplit = splitting.hsplit
    split = splitting.split_by_size
    tensor_split = splitting.tensor_split
    unbind = splitting.unstack
    vsplit = splitting.vsplit

    repeat = joining.repeat_method
    repeat_interleave = joining.repeat
    roll = joining.roll
    tile = joining.tile_method

    diag = _copying(matrices.diag)
    diag_embed = matrices.diag_embed
    diagflat = matrices.diagflat
    diagonal = matrices.diagonal
    tril = matrices.tril
    triu = matrices.triu

    as_strided_ = _rebinding("as_strided", memory.as_strided)
    squeeze_ = _rebinding("squeeze", any_dialect(reshaping.squeeze_where_possible))
    swapaxes_ = _rebinding("swapaxes", axes.swapaxes)
    swapdims_ = _rebinding("swapdims", axes.swapdims)
    t_ = _rebinding("t", axes.t)
    transpose_ = _rebinding("transpose", axes.swapdims)
    unsqueeze_ = _rebinding("unsqueeze", reshaping.expand_dims)

    if not TYPE_CHECKING:
        # ndarray's shape can be assigned; reading it stays in compiled code.
        shape = property(
            TensorBase.shape.__get__,
            _rebinding("view", functools.partial(reshaping.reshape, copy=False)),
            doc="The extent of each axis. Assigning to it works where `view` does.",
        )

    def view_as(self: Any, other: ArrayLike) -> Tensor:
        """`view` with the shape of `other`."""
        return self.view(reshaping.shape(other))

    def reshape_as(self: Any, other: ArrayLike) -> Tensor:
        """`reshape` to the shape of `other`."""
        return self.reshape(reshaping.shape(other))

    def expand_as(self: Any, other: ArrayLike) -> Tensor:
        """`expand` to the shape of `other`."""
        return self.expand(reshaping.shape(other))

    def resize_as_(self: Any, other: ArrayLike) -> Tensor:
        """`resize_` to the shape of `other`."""
        return self.resize_(reshaping.shape(other))


class FillingMethods:
    __slots__ = ()

    bernoulli = sampling.bernoulli
    bernoulli_ = sampling.bernoulli_
    exponential_ = sampling.exponential_
    multinomial = sampling.multinomial
    normal_ = sampling.normal_
    random_ = sampling.random_
    uniform_ = sampling.uniform_
    tril_ = _overwriting(matrices.tril)
    triu_ = _overwriting(matrices.triu)

    new_empty = _inheriting(filled.empty)
    new_full = _inheriting(filled.full)
    new_ones = _inheriting(filled.ones)
    new_tensor = _inheriting(sources.tensor)
    new_zeros = _inheriting(filled.zeros)
    from_numpy = staticmethod(sources.from_numpy)

    def new(self: Any, *args: Any) -> Tensor:
        """A tensor of this dtype on this device, from the arguments of a typed constructor."""
        return typed.typed_tensor(args, self.dtype, self.device)

    def copy_(self: Any, src: ArrayLike, non_blocking: bool = False) -> Tensor:
        """Overwrite the elements with `src`, which is broadcast and cast, from any device."""
        return filled.filled(self, src)

    def fill(self: Any, value: Any) -> None:
        """Set every element to `value`."""
        if np.shape(value) != ():
            raise ValueError(f"the fill value must be a scalar, not of shape {np.shape(value)}")
        assign(self, value)

    def fill_(self: Any, value: Any) -> Tensor:
        """Set every element to `value`, and return this tensor."""
        self.fill(value)
        return self

    def zero_(self: Any) -> Tensor:
        """Set every element to zero, and return this tensor."""
        return self.fill_(0)

    def apply_(self: Any, function: Callable[[Any], Any]) -> Tensor:
        """Replace each element with `function` of it, which is called with a Python number."""
        require_writable(self)
        results = [function(value) for value in self.ravel().tolist()]
        return self.copy_(np.array(results, self.dtype).reshape(self.shape))

    def fill_diagonal_(self: Any, fill_value: Any, wrap: bool = False) -> Tensor:
        """`fill_diagonal`, returning this tensor."""
        matrices.fill_diagonal(self, fill_value, wrap)
        return self


class Attributes:
    __slots__ = ()

    is_complex = typed.is_complex
    is_floating_point = typed.is_floating_point
    ndimension = reshaping.ndim
    nelement = reshaping.numel
    flags = property(Flags)
    grad = None
    is_sparse = False

    @property
    def flat(self: Any) -> Flat:
        """The elements in row-major order, to iterate over, index or assign."""
        return Flat(self)

    @flat.setter
    def flat(self: Any, values: ArrayLike) -> None:
        Flat(self)[...] = values

    @property
    def base(self: Any) -> Storage:
        """The Storage, which owns the memory of this tensor and of all its views alike."""
        return self.storage()

    @property
    def data(self: Any) -> memoryview:
        """The elements as a Python buffer, as in NumPy. PyTorch's `data` is `detach()`."""
        return _exported(self, "buffer").data

    @property
    def ctypes(self: Any) -> Any:
        """NumPy's helper for passing the memory to ctypes."""
        return _exported(self, "ctypes").ctypes

    @property
    def __cuda_array_interface__(self: Any) -> dict[str, Any]:
        if not self.is_cuda:
            raise AttributeError("a tensor on the CPU has no __cuda_array_interface__")
        from ctensor._ops.gpu.interop import cuda_array_interface

        self._lend_storage()
        return cuda_array_interface(self)

    @property
    def is_cpu(self: Any) -> bool:
        """Whether the memory is the host's."""
        return not self.is_cuda

    @property
    def requires_grad(self) -> bool:
        """Always False: there is no autograd."""
        return False

    def detach_(self: Any) -> Tensor:
        """This tensor, since there is no autograd to detach from."""
        return self

    def requires_grad_(self: Any, requires_grad: bool = True) -> Tensor:
        """Accepts only False: there is no autograd."""
        refuse_autograd(requires_grad)
        return self

    def element_size(self: Any) -> int:
        """Bytes per element."""
        return self.itemsize

    def get_device(self: Any) -> int:
        """The number of the GPU, or -1 on the CPU."""
        return self.device.index if self.is_cuda else -1

    def untyped_storage(self: Any) -> Storage:
        """The same as `storage()`."""
        return self.storage()

    def is_set_to(self: Any, other: Tensor) -> bool:
        """Whether both have the same storage, offset, shape and strides."""
        if not isinstance(other, TensorBase):
            raise TypeError(f"is_set_to() takes a tensor, not {type(other).__name__}")
        place = operator.attrgetter("shape", "strides")
        same_start = self.storage() is other.storage() and self.data_ptr() == other.data_ptr()
        return same_start and place(self) == place(other)

    def setflags(self: Any, write: bool | None = None) -> None:
        """Forbid writes through this tensor, or allow them again if its memory does."""
        if write is not None:
            memory.set_writable(self, write)


class ConversionMethods:
    __slots__ = ()

    astype = casting.astype
    clone = casting.clone
    contiguous = casting.contiguous
    cpu = casting.cpu
    cuda = casting.cuda
    detach = casting.detach
    to = casting.to
    to_device = casting.to_device

    __repr__ = printing.to_repr
    __str__ = printing.to_str
    __format__ = printing.to_format

    def copy(self: Any, order: str | None = "C") -> Tensor:
        """A copy in order C, F, A or K."""
        return casting.copy(self, order or "C")

    def type_as(self: Any, other: ArrayLike) -> Tensor:
        """This tensor with the dtype and device of `other`."""
        model = as_tensor(other)
        return casting.converted(self, model.dtype, model.device)

    def asnumpy(self: Any) -> np.ndarray:
        """An ndarray: over the same memory on the CPU, and a copy from a GPU."""
        return self.cpu().numpy()

    def tolist(self: Any) -> Any:
        """The elements as nested lists of Python numbers."""
        return on_host(self).tolist()

    def tobytes(self: Any, order: Any = "C") -> bytes:
        """The raw bytes of the elements, in order C, F or A."""
        return on_host(self).tobytes(order)

    def tofile(self: Any, fid: Any, sep: str = "", format: str = "%s") -> None:
        """Write the bare elements to a file: as bytes, or as text if `sep` is given."""
        on_host(self).tofile(fid, sep, format)

    def item(self: Any, *index: Any) -> Any:
        """The only element, or the one at a flat position or an index, as a Python number."""
        if not self.is_cuda:
            return on_host(self).item(*index)
        if not index and self.numel() != 1:
            raise ValueError(f"item() needs one element, but the shape is {self.shape}")
        index = index[0] if len(index) == 1 and isinstance(index[0], tuple) else index
        return on_host(self.flat[index[0]] if len(index) == 1 else self[index]).item()

    def to_csr(self: Any) -> Any:
        """The nonzero elements of this matrix as a CSRTensor."""
        return importlib.import_module("ctensor.sparse").CSRTensor.from_dense(self)

    def to_coo(self: Any) -> Any:
        """The nonzero elements as a COOTensor."""
        return importlib.import_module("ctensor.sparse").COOTensor.from_dense(self)

    def __bool__(self: Any) -> bool:
        if self.numel() != 1:
            raise ValueError(
                f"the truth value of a tensor of shape {self.shape} is ambiguous; "
                "use any(), all() or size"
            )
        return bool(on_host(self).item())

    def __int__(self: Any) -> int:
        return int(_only_element(self, "int"))

    def __float__(self: Any) -> float:
        return float(_only_element(self, "float"))

    def __complex__(self: Any) -> complex:
        return complex(_only_element(self, "complex"))

    def __index__(self: Any) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError("only a 0-d integer tensor can be used as an integer")
        return on_host(self).item()

    def __iter__(self: Any) -> Iterator[Tensor]:
        if self.ndim == 0:
            raise TypeError("iteration over a 0-d tensor")
        return map(same_view(self).__getitem__, range(len(self)))

    def __copy__(self: Any) -> Tensor:
        twin = self.__new__(type(self))
        become(twin, as_scalar(copy_of(self)) if is_scalar(self) else casting.clone(self))
        if hasattr(self, "__dict__"):
            twin.__dict__.update(self.__dict__)
        return twin

    def __deepcopy__(self: Any, memo: dict[int, Any]) -> Tensor:
        twin = memo[id(self)] = self.__copy__()
        if hasattr(self, "__dict__"):
            twin.__dict__.update(copy.deepcopy(self.__dict__, memo))
        return twin

    def __reduce__(self: Any) -> tuple[Any, ...]:
        # NumPy sends a contiguous array out of band under protocol 5.
        values = (self if self.flags.forc else casting.clone(self)).asnumpy()
        state = {"values": values, "device": str(self.device), "scalar": is_scalar(self)}
        if hasattr(self, "__dict__"):
            state["attributes"] = self.__dict__
        return copyreg.__newobj__, (type(self),), state  # type: ignore[attr-defined]

    def __setstate__(self: Any, state: dict[str, Any]) -> None:
        tensor = as_tensor(state["values"]).to(state["device"])
        become(self, as_scalar(copy_of(tensor)) if state["scalar"] else tensor)
        if "attributes" in state:
            self.__dict__.update(state["attributes"])


class StructureMethods(ShapeMethods, FillingMethods, Attributes, ConversionMethods):
    # These names hide Python's types, so they share their class body with nothing else.
    __slots__ = ()

    type = typed.type_method
    bool = typed.cast_method("bool", "bool")
    byte = typed.cast_method("byte", "uint8")
    char = typed.cast_method("char", "int8")
    short = typed.cast_method("short", "int16")
    int = typed.cast_method("int", "int32")
    long = typed.cast_method("long", "int64")
    half = typed.cast_method("half", "float16")
    bfloat16 = typed.cast_method("bfloat16", "bfloat16")
    float = typed.cast_method("float", "float32")
    double = typed.cast_method("double", "float64")
    cfloat = typed.cast_method("cfloat", "complex64")
    cdouble = typed.cast_method("cdouble", "complex128")
