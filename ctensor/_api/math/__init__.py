"""Element-wise math, reductions, sorting and products: NumPy's, on zero-copy views."""
