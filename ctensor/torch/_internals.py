"""The private names of PyTorch that we need. No other module uses any.

PyTorch has two public ways to give an operator derivatives, and both can give wrong ones:

- `torch.library.register_autograd` drops forward-mode tangents, and `torch.func.grad` refuses it.
- An `autograd.Function` around the operator gives 0 for a `jvp` of a `jvp`, and leaves no rule in
  a traced graph. `functionalize` and `torch.compile(fullgraph=True)` refuse one that has a `jvp`.

So each operator has an autograd kernel that works as those of PyTorch's own operators do.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.autograd.forward_ad import unpack_dual
from torch.overrides import has_torch_function

OLDEST = (2, 7)  # the first whose compiler can read `Plan._torch_tensors`

if tuple(map(int, torch.__version__.split(".")[:2])) < OLDEST:
    raise ImportError(
        f"ctensor.torch needs PyTorch {OLDEST[0]}.{OLDEST[1]} or later, not {torch.__version__}"
    )


def key_bits(first: str, *others: str) -> int:
    keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, first))
    for name in others:
        keys = keys.add(getattr(torch._C.DispatchKey, name))
    return int(keys.raw_repr())


try:
    # An autograd kernel calls its operator again, for the layers beneath it.
    below_autograd = torch._C._AutoDispatchBelowAutograd

    # Nothing public says whether a tracer, a transform or a mode is watching a call.
    keys_of, active_keys = torch._C._dispatch_keys, torch._C._dispatch_tls_local_include_set

    # Under torch.func, the kernel runs once for each transform, and must record only for that one.
    at_one_level = torch._functorch.utils.enable_single_level_autograd_function

    # A rule for tangents runs with forward mode off, which an outer jvp would not notice.
    following_tangents = torch.autograd.forward_ad._set_fwd_grad_enabled

    # The keys of an idle thread and of an ordinary CPU tensor, outside inference mode and in it.
    # A call with any others goes through the dispatcher, so a new key can only cost time.
    IDLE_KEYS = key_bits("BackendSelect", "ADInplaceOrView"), key_bits("BackendSelect")
    PLAIN_KEYS = (
        key_bits("CPU", "AutocastCPU", "ADInplaceOrView", "AutogradCPU"),
        key_bits("CPU", "AutocastCPU"),
    )
except AttributeError as error:
    raise ImportError(
        f"ctensor.torch does not support PyTorch {torch.__version__}, whose internals have changed "
        f"({error}); upgrade ctensor, or install an earlier PyTorch"
    ) from error


def apply_at_one_level(function: Any) -> Any:
    """`function.apply` for use `at_one_level`. The public one starts at the outermost transform."""
    return super(torch.autograd.Function, function).apply


def are_plain(*tensors: torch.Tensor) -> bool:
    """Whether these are ordinary CPU tensors, and only a backward pass may be following them."""
    if active_keys().raw_repr() not in IDLE_KEYS or has_torch_function(tensors):
        return False
    for tensor in tensors:
        if keys_of(tensor).raw_repr() not in PLAIN_KEYS or unpack_dual(tensor).tangent is not None:
            return False
    return True
