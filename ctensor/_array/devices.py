"""Arguments and results of the GPU's functions."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._array.calling.out import deliver
from ctensor._array.convert import as_tensor, assign, copy_of, new
from ctensor._array.dispatch import as_scalar
from ctensor._array.tensor import TensorBase, require_writable
from ctensor._array.views import reshaped
from ctensor._core.device import device as Device
from ctensor._core.storage import backend_for

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

NUMBERS = (int, float, complex, np.number, np.bool_)


def unsupported(what: str) -> NotImplementedError:
    return NotImplementedError(
        f"{what} does not run on a GPU; move the tensor with .cpu(), or share it with PyTorch or "
        "CuPy through DLPack"
    )


def common_device(operands: Iterable[Any]) -> Device:
    """The one GPU that holds every operand other than the numbers and the Nones."""
    arrays = [each for each in operands if each is not None and not isinstance(each, NUMBERS)]
    devices = [each.device if isinstance(each, TensorBase) else Device("cpu") for each in arrays]
    for other in devices[1:]:
        if other is not devices[0]:
            raise ValueError(
                f"operands are on different devices, {devices[0]} and {other}; "
                "move one with .to(device)"
            )
    if not devices or devices[0].type != "cuda":
        raise ValueError("the data is on the CPU but an argument is on a GPU; move one with .to()")
    for tensor in arrays:
        if tensor.dtype.kind not in "biufc":
            raise unsupported(f"arithmetic on {tensor.dtype}")
    return devices[0]


def kernels(tensor: Tensor) -> Any:
    return backend_for(tensor.device)


def shape_of(operand: Any) -> tuple[int, ...]:
    return operand.shape if isinstance(operand, TensorBase) else ()


def promoted(*operands: Any) -> np.dtype[Any]:
    return np.result_type(*[x if isinstance(x, NUMBERS) else as_tensor(x).dtype for x in operands])


def on_device(operand: Any, device: Device, dtype: Any = None) -> Tensor:
    """A tensor as it is, or a number as a 0-d tensor."""
    if isinstance(operand, TensorBase):
        return operand  # type: ignore[return-value]
    tensor = new((), dtype or promoted(operand), device)
    assign(tensor, operand)
    return tensor


def typed(tensor: Tensor, dtype: Any) -> Tensor:
    return tensor if tensor.dtype == dtype else copy_of(tensor, dtype)


def shaped(tensor: Tensor, shape: Any) -> Tensor:
    """A view if there is one, otherwise a copy."""
    view = reshaped(tensor, shape)
    return shaped(copy_of(tensor), shape) if view is None else view


def dense_vector(tensor: Tensor, dtype: Any) -> Tensor:
    is_ready = tensor.dtype == dtype and tensor.is_contiguous()
    return shaped(tensor if is_ready else copy_of(tensor, dtype), -1)


def along(tensor: Tensor, axis: int, part: slice) -> Tensor:
    return tensor[(slice(None),) * axis + (part,)]


def single_out(out: Any) -> Tensor | None:
    (target,) = out if isinstance(out, tuple) else (out,)
    if isinstance(target, TensorBase):
        require_writable(target)
    return None if target is Ellipsis else target


def finish(result: Tensor, out: Any) -> Tensor:
    """`result` as NumPy would return it, or written into `out`."""
    target = single_out(out)
    if target is None:
        return result if result.ndim else as_scalar(result)
    common_device([result, target])
    return deliver(result, target, casting="unsafe")  # the caller has applied NumPy's own rule
