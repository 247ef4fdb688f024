import numpy as np
from numpy.typing import NDArray

from ctensor._array.tensor import TensorBase

def extremes(columns: list[TensorBase]) -> NDArray[np.float64]: ...
