"""The part of pickle's stack machine that only moves plain values about."""

from __future__ import annotations

import pickletools
from collections.abc import Callable
from typing import Any

from ctensor.io._errors import BadFileError

LITERALS = frozenset(
    """INT BININT BININT1 BININT2 LONG LONG1 LONG4 FLOAT BINFLOAT UNICODE BINUNICODE BINUNICODE8
    SHORT_BINUNICODE BINBYTES BINBYTES8 SHORT_BINBYTES BYTEARRAY8""".split()  # noqa: SIM905
)
CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
TUPLE_LENGTHS = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


class Machine:
    """Runs a pickle. A subclass says what globals, persistent ids and all other opcodes do.

    Unlike pickle's own, it never allocates by a length or a memo index that the file declares.
    """

    def __init__(self) -> None:
        self.stack: list[Any] = []
        self.marks: list[list[Any]] = []
        self.memo: dict[int, Any] = {}

    def run(self, stream: Any) -> Any:
        """Run up to STOP. `stream.read` must not allocate more than it has."""
        for opcode, argument, _ in pickletools.genops(stream):
            name, stack = opcode.name, self.stack
            if name in LITERALS:
                stack.append(argument)
            elif name in ("BINPUT", "LONG_BINPUT", "PUT", "MEMOIZE"):
                self._remember(len(self.memo) if argument is None else argument)
            elif name in ("BINGET", "LONG_BINGET", "GET"):
                if argument not in self.memo:
                    raise ValueError("it refers to an object that it has not defined")
                stack.append(self.recall(self.memo[argument]))
            elif name in CONSTANTS:
                stack.append(CONSTANTS[name])
            elif name == "MARK":
                self.marks.append(stack)
                self.stack = []
            elif name == "TUPLE" or name in TUPLE_LENGTHS:
                items = self.pop_mark() if name == "TUPLE" else self.pop(TUPLE_LENGTHS[name])
                self.stack.append(tuple(items))
            elif name in ("STRING", "BINSTRING", "SHORT_BINSTRING"):
                stack.append(_python2_string(str(argument).encode("latin-1")))
            elif name in ("GLOBAL", "STACK_GLOBAL"):
                parts = self.pop(2) if argument is None else str(argument).split(" ", 1)
                if any(type(part) is not str or len(part) > 1000 for part in parts):
                    raise ValueError("the name of a global is not a short string")
                stack.append(self.find_global(*parts))
            elif name == "BINPERSID":
                stack.append(self.persistent_load(*self.pop(1)))
            elif name not in ("PROTO", "FRAME", "STOP"):
                self.execute(opcode)
        return self.pop(1)[0]

    def pop(self, count: int) -> list[Any]:
        if count > len(self.stack):
            raise ValueError("an opcode lacks its operands")
        return [self.stack.pop() for _ in range(count)][::-1]

    def pop_mark(self) -> list[Any]:
        if not self.marks:
            raise ValueError("an opcode lacks its mark")
        items, self.stack = self.stack, self.marks.pop()
        return items

    def top(self) -> Any:
        if not self.stack:
            raise ValueError("an opcode lacks its operands")
        return self.stack[-1]

    def _remember(self, index: int) -> None:
        # Picklers count up from 0 or 1, and pickle itself would allocate up to the index.
        if not 0 <= index <= len(self.memo) + 256:
            raise ValueError("a memo index is far past the objects defined so far")
        self.memo[index] = self.top()

    def recall(self, value: Any) -> Any:
        return value

    def find_global(self, module: str, name: str) -> Any:
        raise BadFileError(f"a global, {module}.{name}, stands where only plain data may")

    def persistent_load(self, saved_id: Any) -> Any:
        raise BadFileError("a storage stands where only plain data may")

    def execute(self, opcode: pickletools.OpcodeInfo) -> None:
        raise NotImplementedError


def _python2_string(data: bytes) -> str | bytes:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


class Survey(Machine):
    """Finds the end and the persistent ids of any pickle, and builds nothing but tuples."""

    def __init__(self, found: Callable[[Any], None]) -> None:
        super().__init__()
        self._found = found

    def find_global(self, module: str, name: str) -> tuple[str, str]:
        return module, name

    def persistent_load(self, saved_id: Any) -> None:
        self._found(saved_id)

    def execute(self, opcode: pickletools.OpcodeInfo) -> None:
        operands = opcode.stack_before
        if pickletools.markobject in operands:
            self.pop_mark()
            operands = operands[: operands.index(pickletools.markobject)]
        if opcode.name == "POP" and not self.stack:
            self.pop_mark()
        else:
            self.pop(len(operands))
        self.stack += [None] * len(opcode.stack_after)
