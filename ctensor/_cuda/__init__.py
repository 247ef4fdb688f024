"""The GPU path: the kernels, and the one extension that links them."""
