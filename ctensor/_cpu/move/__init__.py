"""Kernels that only move items: copy, gather and masks."""
