"""Views between PyTorch's tensors and ours.

On a GPU they pass through DLPack, which orders ctensor's stream after PyTorch's current one on the
way in, and before it on the way out. That covers every access, since ctensor only reads PyTorch's
memory, and writes only results of its own.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, ParamSpec, TypeVar

import torch

from ctensor._api.conversion import from_dlpack
from ctensor._array.tensor import host

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

Options = ParamSpec("Options")
Result = TypeVar("Result")


def ours(tensor: torch.Tensor) -> Tensor:
    if not tensor.is_cuda:
        return from_dlpack(tensor)
    with torch.cuda.device(tensor.device):  # PyTorch exports only from its current device
        return from_dlpack(tensor)


def theirs(tensor: Tensor) -> torch.Tensor:
    return torch.from_dlpack(tensor) if tensor.is_cuda else torch.from_numpy(host(tensor))


def require_tensor(tensor: torch.Tensor, what: str, device: torch.device | None = None) -> None:
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"{what} must be a PyTorch tensor, not {type(tensor).__name__}")
    if tensor.device.type not in ("cpu", "cuda") or tensor.layout != torch.strided:
        raise TypeError(
            f"{what} must be dense, and on the CPU or a CUDA device, but has layout "
            f"{tensor.layout} on {tensor.device}"
        )
    if device is not None and tensor.device != device:
        raise ValueError(f"{what} is on {tensor.device}, but the values are on {device}")


def computed_as(dtype: torch.dtype, reduce: str = "sum") -> torch.dtype:
    """Sums in 16 bits would stall after a few hundred terms, and a mean's sum must not wrap."""
    if reduce == "mean" and dtype in (torch.uint8, torch.int8, torch.int16, torch.int32):
        return torch.int64
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def is_traced() -> bool:
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return bool(
        torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or (proxies is not None and proxies.get_proxy_mode() is not None)
    )


def untraced(function: Callable[Options, Result]) -> Callable[Options, Result]:
    """Keeps `torch.compile` out, and refuses tracers, which would record a constant result.

    Decorating with the compiler's own `disable` would import it.
    """

    def checked(*args: Options.args, **kwargs: Options.kwargs) -> Result:
        if is_traced():
            raise NotImplementedError(
                f"ctensor.torch.{function.__name__} cannot run under torch.jit.trace, make_fx or "
                "torch.func; call it eagerly, or under torch.compile"
            )
        return function(*args, **kwargs)

    @functools.wraps(function)
    def run(*args: Options.args, **kwargs: Options.kwargs) -> Result:
        eager = torch.compiler.disable(checked) if torch.compiler.is_compiling() else checked
        return eager(*args, **kwargs)

    return run
