"""Creation, shapes, conversion and printing."""

from ctensor._ops.structure import (
    axes,
    casting,
    creation,
    dtypes,
    memory,
    printing,
    reshaping,
    sources,
)
from ctensor._ops.structure.axes import *  # noqa: F403
from ctensor._ops.structure.casting import *  # noqa: F403
from ctensor._ops.structure.creation import *  # noqa: F403
from ctensor._ops.structure.dtypes import *  # noqa: F403
from ctensor._ops.structure.memory import *  # noqa: F403
from ctensor._ops.structure.printing import *  # noqa: F403
from ctensor._ops.structure.reshaping import *  # noqa: F403
from ctensor._ops.structure.sources import *  # noqa: F403

__all__ = []
for _module in (axes, casting, creation, dtypes, memory, printing, reshaping, sources):
    __all__ += _module.__all__
