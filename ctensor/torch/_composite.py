"""torch_scatter's softmaxes, `scatter_logsumexp` and `scatter_std`."""

from __future__ import annotations

import math

import torch

from ctensor.torch._bridge import cast, computed_as
from ctensor.torch._extremes import extreme
from ctensor.torch._groups import group_count, group_softmax, group_sum
from ctensor.torch._scatter import Index, Out, deliver, group


def scatter_softmax(
    src: torch.Tensor, index: Index, dim: int = -1, dim_size: int | None = None
) -> torch.Tensor:
    """Take a softmax over each group of values that have the same `index`.

    The arguments are those of `scatter`, but the result has the shape of `src`. A group that
    holds only -inf gives zeros.

    >>> ctt.scatter_softmax(torch.tensor([3.0, 3.0, 7.0]), torch.tensor([0, 0, 2]))
    tensor([0.5000, 0.5000, 1.0000])
    """
    groups = group(src, index, dim, None, dim_size)
    return cast(group_softmax(floats(src, "scatter_softmax"), *groups, False), src.dtype)


def scatter_log_softmax(
    src: torch.Tensor, index: Index, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> torch.Tensor:
    """Take the logarithm of a softmax over each group of values that have the same `index`.

    The arguments are those of `scatter_softmax`. `eps` is accepted, as in torch_scatter, and
    ignored. A group that holds only -inf gives -inf.

    >>> ctt.scatter_log_softmax(torch.tensor([3.0, 3.0, 7.0]), torch.tensor([0, 0, 2]))
    tensor([-0.6931, -0.6931,  0.0000])
    """
    groups = group(src, index, dim, None, dim_size)
    return cast(group_softmax(floats(src, "scatter_log_softmax"), *groups, True), src.dtype)


def scatter_logsumexp(
    src: torch.Tensor,
    index: Index,
    dim: int = -1,
    out: Out = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> torch.Tensor:
    """Compute `log(sum(exp(values)))` of the values that have the same `index`, without overflow.

    The arguments are those of `scatter`. An empty bin gives 0. A value in `out` counts as one
    more value of its bin. `eps` is accepted, as in torch_scatter, and ignored.

    >>> ctt.scatter_logsumexp(torch.tensor([500.0, 500.0, 7.0]), torch.tensor([0, 0, 2]))
    tensor([500.6931,   0.0000,   7.0000])
    """
    groups = group(src, index, dim, out, dim_size)
    members = floats(src, "scatter_logsumexp")
    is_empty = group_count(members, *groups) == 0
    peaks = extreme(members.detach(), *groups, None, "max")
    if out is not None:
        peaks = torch.maximum(peaks.masked_fill(is_empty, -math.inf), out.detach())
    peaks = peaks.masked_fill(~peaks.isfinite(), 0)
    shifted = members - groups.spread(peaks, src.size(groups.dim))
    totals = group_sum(groups.only_members(shifted).exp(), *groups)
    if out is not None:
        totals = totals + (out - peaks).exp()
    is_nothing = totals == 0  # its logarithm would make the gradient NaN
    found = (totals.masked_fill(is_nothing, 1).log() + peaks).masked_fill(is_nothing, -math.inf)
    return deliver(found.masked_fill(is_empty, 0) if out is None else found, src, out)


def scatter_std(
    src: torch.Tensor,
    index: Index,
    dim: int = -1,
    out: Out = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> torch.Tensor:
    """Compute the standard deviation of the values that have the same `index`.

    A bin with fewer than two values gives 0. The first arguments are those of `scatter`.

    out: its values are added to the sums of squared deviations, and it then receives the result.
    unbiased: divide by the count minus 1. If false, divide by the count.

    >>> ctt.scatter_std(torch.tensor([1.0, 2.0, 4.0]), torch.tensor([0, 0, 2]))
    tensor([0.7071, 0.0000, 0.0000])
    """
    groups = group(src, index, dim, out, dim_size)
    if out is None and not (src.is_floating_point() or src.is_complex()):
        src = src.to(torch.get_default_dtype())
    members = floats(src, "scatter_std")
    counts = group_count(members, *groups)
    means = group_sum(members, *groups) / counts.clamp(min=1)
    deviations = groups.only_members(members - groups.spread(means, src.size(groups.dim)))
    squares = group_sum(deviations * deviations, *groups)
    variances = (squares if out is None else squares + out) / (counts - int(unbiased)).clamp(min=1)
    is_zero = variances == 0  # as in torch.std, the gradient is 0 there
    return deliver(variances.masked_fill(is_zero, 1).sqrt().masked_fill(is_zero, 0), src, out)


def floats(src: torch.Tensor, name: str) -> torch.Tensor:
    if not src.is_floating_point():
        raise ValueError(f"{name} needs floating-point values, not {src.dtype}; use src.float()")
    return cast(src, computed_as(src.dtype))
