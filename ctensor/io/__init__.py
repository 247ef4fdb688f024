"""Reading and writing the files of PyTorch, NumPy and safetensors."""

from ctensor.io._api import load, save

__all__ = ["load", "save"]
