"""Scatter, gather and group-by: reading a call, running it on a Backend, and its spellings."""
