"""Kernels on CSR matrices."""
