"""Element-wise math and reductions: NumPy's inner loops, on our threads."""
