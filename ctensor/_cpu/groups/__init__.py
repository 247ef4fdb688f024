"""Kernels for keys and for each group's members."""
