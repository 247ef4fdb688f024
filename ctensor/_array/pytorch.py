"""PyTorch's tensors, many of which refuse to become ndarrays. PyTorch is never imported here."""

from __future__ import annotations

import sys
from typing import Any

import numpy.typing as npt


def is_tensor(data: object) -> bool:
    return isinstance(data, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_recording(tensor: Any) -> bool:
    """Whether PyTorch would track a derivative through an operation on `tensor`."""
    torch = sys.modules["torch"]
    has_tangent = torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None
    return bool(tensor.requires_grad and torch.is_grad_enabled()) or has_tangent


def require_no_gradient(tensor: Any) -> None:
    if is_recording(tensor):
        raise TypeError(
            "this PyTorch tensor requires grad, and no gradient would flow through this call; "
            "pass its detach(), or use ctensor.torch, whose functions have gradients"
        )


def resolved(tensor: Any) -> Any:
    """A dense tensor with no gradient, and with any lazy conjugation or negation carried out."""
    if tensor.layout != sys.modules["torch"].strided:
        raise TypeError(f"a PyTorch tensor of layout {tensor.layout} needs to_dense() first")
    return tensor.detach().resolve_conj().resolve_neg()


def values_of(tensor: Any) -> npt.NDArray[Any]:
    """A CPU tensor's values, shared unless it is lazily conjugated or negated."""
    torch = sys.modules["torch"]
    if tensor.is_cuda:
        raise TypeError(f"share a PyTorch tensor on {tensor.device} with ct.from_dlpack() first")
    tensor = resolved(tensor)
    array: npt.NDArray[Any]
    if tensor.dtype == torch.bfloat16:
        import ml_dtypes

        array = tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    else:
        array = tensor.numpy()
    return array


def writable_values_of(tensor: Any) -> npt.NDArray[Any]:
    """The memory of a CPU tensor that is about to be written."""
    if tensor.requires_grad:
        raise ValueError("cannot write into a PyTorch tensor that requires grad; pass its detach()")
    if tensor.is_conj() or tensor.is_neg():
        raise ValueError("cannot write into a lazily conjugated or negated PyTorch tensor")
    array = values_of(tensor)
    # Autograd then refuses a backward pass that needed the old values.
    sys.modules["torch"].autograd.graph.increment_version(tensor)
    return array
