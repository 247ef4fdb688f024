"""The compiled Tensor, its views, other libraries' arrays, and how calls reach NumPy or a device."""
