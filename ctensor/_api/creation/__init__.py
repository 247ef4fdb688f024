"""New tensors: filled, spaced, random or from existing data."""
