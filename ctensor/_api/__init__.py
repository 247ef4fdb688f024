"""The NumPy and PyTorch namespace, by topic."""
