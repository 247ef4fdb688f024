"""Kernels that bring equal keys together."""
