"""Tells when `a.T` is only the left operand of a product, so that it need not be made.

The transpose of a CSRTensor is a copy, and cannot be a lazy one: its source may share arrays with
the caller, who can write to them unseen. But in `a.T @ x` the copy never gets a name, and no call
comes between making it and using it. Like NumPy's elision of temporaries this only saves time, and
any code that is not recognised gets the copy.
"""

from __future__ import annotations

import dis
import functools
from types import CodeType

# Instructions that only read names, constants, attributes and items, or do arithmetic on them.
READING = ("LOAD_", "BINARY_", "UNARY_NEGATIVE", "BUILD_SLICE", "BUILD_TUPLE", "EXTENDED_ARG")


@functools.lru_cache(maxsize=256)
def feeds_product(code: CodeType, offset: int) -> bool:
    """Whether the instruction at `offset` reads the `T` of `a.T @ x` or of `a.T.dot(x)`."""
    steps = list(dis.get_instructions(code))
    # Some Python versions give an offset inside the instruction.
    del steps[: sum(step.offset <= offset for step in steps) - 1]
    if len(steps) < 2 or (steps[0].opname, steps[0].argval) != ("LOAD_ATTR", "T"):
        return False
    calls_dot = steps[1].opname in ("LOAD_ATTR", "LOAD_METHOD") and steps[1].argval == "dot"
    operands = 0  # on the stack, above the transpose or its method
    for step in steps[1 + calls_dot :]:
        if operands == 1 and calls_dot and step.opname in ("PRECALL", "CALL"):
            return step.arg == 1
        if operands == 1 and step.opname.startswith("BINARY_"):
            return step.argrepr == "@" and not calls_dot
        uses_transpose = operands == 0 and step.opname in ("LOAD_ATTR", "LOAD_METHOD")
        if uses_transpose or not step.opname.startswith(READING):
            return False
        operands += dis.stack_effect(step.opcode, step.arg)
        if operands < 1 and step.opname != "EXTENDED_ARG":
            return False
    return False
