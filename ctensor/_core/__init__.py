"""Dtypes, stride algebra, storage and threads. Nothing here knows a Tensor."""
