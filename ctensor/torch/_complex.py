"""Arithmetic that takes complex tensors apart.

PyTorch rounds a complex product differently in its vector loop and in that loop's remainder, so the
bits would depend on where its threads cut the work. Real arithmetic rounds the same in both.
"""

from __future__ import annotations

import torch


def times(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """`a * b`, where `b` is complex only if `a` is."""
    if not a.is_complex():
        return a * b
    if not b.is_complex():
        return torch.complex(a.real * b, a.imag * b)
    return torch.complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def divided(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """`a / b`, where `b` is complex only if `a` is."""
    if not a.is_complex():
        return a / b
    if not b.is_complex():
        return torch.complex(a.real / b, a.imag / b)
    scale = magnitude(b)  # the squares of `b` itself could overflow
    real, imag = b.real / scale, b.imag / scale
    norm = real * real + imag * imag
    return divided(times(a, torch.complex(real / norm, -imag / norm)), scale)


def magnitude(a: torch.Tensor) -> torch.Tensor:
    """The size of the larger part, with no gradient."""
    a = a.detach()
    return torch.maximum(a.real.abs(), a.imag.abs()) if a.is_complex() else a.abs()
