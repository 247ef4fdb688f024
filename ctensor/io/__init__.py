"""Reading and writing the files of PyTorch, NumPy and safetensors."""

from ctensor import _names
from ctensor.io._api import load, save
from ctensor.io._errors import BadFileError
from ctensor.io._nesting import NestingError
from ctensor.io._numpy import Members

__all__ = ["load", "save"]

_names.publish(globals(), BadFileError=BadFileError, Members=Members, NestingError=NestingError)
