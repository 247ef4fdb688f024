"""Other dtypes, devices and text forms."""
