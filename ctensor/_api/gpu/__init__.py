"""NumPy's functions for tensors on a GPU. Imported when the first one is called."""
