"""The public functions, by topic."""
