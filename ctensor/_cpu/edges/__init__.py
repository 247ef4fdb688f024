"""Kernels for values that live on the edges of a graph."""
