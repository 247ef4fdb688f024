"""Advanced indexing and the NumPy and PyTorch spellings of scatter and gather."""
