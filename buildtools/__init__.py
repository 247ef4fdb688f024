"""Helpers for setup.py. They are not installed."""
