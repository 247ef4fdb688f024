"""Element-wise math, reductions, sorting and products: NumPy's, on zero-copy views."""

from typing import TYPE_CHECKING

from ctensor._ops.calling.lifting import ValuesAndIndices as ValuesAndIndices
from ctensor._ops.math.elementwise import *  # noqa: F403
from ctensor._ops.math.everyday import *  # noqa: F403
from ctensor._ops.math.numerics import *  # noqa: F403
from ctensor._ops.math.products import *  # noqa: F403
from ctensor._ops.math.reductions import *  # noqa: F403
from ctensor._ops.math.sorting import *  # noqa: F403
from ctensor._ops.math.ufuncs import *  # noqa: F403

# Type checkers read the star imports above, and cannot follow a computed list.
if not TYPE_CHECKING:
    from ctensor._ops.math import (
        elementwise,
        everyday,
        numerics,
        products,
        reductions,
        sorting,
        ufuncs,
    )

    _TABLES = (
        elementwise,
        everyday,
        numerics,
        products,
        reductions,
        sorting,
        ufuncs,
    )
    __all__ = ["ValuesAndIndices", *(name for table in _TABLES for name in table.__all__)]
