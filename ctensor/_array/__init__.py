"""The compiled Tensor, its views, other libraries' arrays, and dispatch to NumPy or a device."""
