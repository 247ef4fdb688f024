"""Unpickling that builds only plain data and tensors, in time and memory linear in the pickle.

Nothing that a file names is imported or called. Each allowed global stands for a function here or
in `_torch_reader`, which checks its arguments.
"""

from __future__ import annotations

import io
import math
import pickletools
import re
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ctensor._array.tensor import TensorBase
from ctensor._core.device import device
from ctensor._core.sizes import Size
from ctensor.io._arrays import PLAIN_KINDS
from ctensor.io._errors import BadFileError
from ctensor.io._nesting import DICTS, MAX_NESTING, NestingError

LITERALS = frozenset(
    """INT BININT BININT1 BININT2 LONG LONG1 LONG4 FLOAT BINFLOAT UNICODE BINUNICODE BINUNICODE8
    SHORT_BINUNICODE BINBYTES BINBYTES8 SHORT_BINBYTES BYTEARRAY8""".split()  # noqa: SIM905
)
CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
TUPLE_LENGTHS = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}

EMPTY = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}
SIMPLE_KEYS = (type(None), float, complex, np.generic, np.dtype, device)
OLD_MODULES = {
    "__builtin__": "builtins",
    "numpy.core.multiarray": "numpy._core.multiarray",
    "numpy.core.numeric": "numpy._core.numeric",
}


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


@dataclass(frozen=True, slots=True, eq=False)
class Symbol:
    """An allowed global. Without a function it can only be passed to another."""

    name: str
    function: Callable[..., Any] | None = None

    def __call__(self, *arguments: Any) -> Any:
        if self.function is None:
            raise refusal(self.name)
        return self.function(*arguments)


@dataclass(slots=True, eq=False)
class Unfinished:
    """A NumPy dtype or array that is waiting for its state."""

    finish: Callable[..., Any]
    value: Any = None


class Allowance:
    """Work that a file may cause, so that it cannot multiply it by repeating references."""

    def __init__(self, byte_count: int) -> None:
        self._left = 1 << 16
        self.earn(byte_count)

    def earn(self, byte_count: int) -> None:
        self._left += 16 * byte_count

    def spend(self, amount: int) -> None:
        self._left -= amount
        if self._left < 0:
            raise BadFileError("the file describes far more data than it holds")


def refusal(name: str) -> BadFileError:
    return BadFileError(
        f"refusing to load the global {name}, which is not a tensor or plain data; if you trust "
        "the file, pass weights_only=False, which lets it run any code"
    )


def expect(value: Any, kind: type | tuple[type, ...], what: str) -> Any:
    """`value`, if it is of that kind. The error never prints it, since it may be enormous."""
    if not isinstance(value, kind):
        raise ValueError(f"{what} cannot be of type {type(value).__name__}")
    return value


def integer(value: Any, what: str) -> int:
    if not 0 <= expect(value, int, what) < 2**63:
        raise ValueError(f"{what} is negative or does not fit in 64 bits")
    return int(value)


def integers(values: Any, what: str) -> tuple[int, ...]:
    if len(expect(values, (tuple, list), what)) > 64:
        raise ValueError(f"{what} has {len(values)} dimensions")
    return tuple([integer(value, what) for value in values])


class RestrictedUnpickler(Machine):
    def __init__(
        self,
        data: bytes,
        find_tensor_global: Callable[[str, str], Any] = lambda module, name: None,
        load_storage: Callable[[Any], Any] | None = None,
    ) -> None:
        super().__init__()
        self._data = data
        self._find_tensor_global = find_tensor_global
        self._load_storage = load_storage or super().persistent_load
        self._allowance = Allowance(len(data))
        self._hashes: Counter[tuple[int, int]] = Counter()
        self.globals_used: set[tuple[str, str]] = set()

    def load(self) -> Any:
        try:
            return self.run(io.BytesIO(self._data))
        finally:
            self.memo.clear()

    def persistent_load(self, saved_id: Any) -> Any:
        return self._load_storage(saved_id)

    def recall(self, value: Any) -> Any:
        return value.value if type(value) is Unfinished and value.value is not None else value

    def find_global(self, module: str, name: str) -> Any:
        found = self._find_tensor_global(module, name)
        if found is None:
            full_name = f"{OLD_MODULES.get(module, module)}.{name}"
            if full_name in COLLECTIONS:
                found = Symbol(full_name, lambda *items: self._collect(full_name, *items))
            elif full_name in VALUES:
                found = Symbol(full_name, VALUES[full_name])
            else:
                raise refusal(full_name)
        self.globals_used.add((module, name))
        return found

    def execute(self, opcode: pickletools.OpcodeInfo) -> None:
        name = opcode.name
        if name == "REDUCE":
            function, arguments = self.pop(2)
            self._pay_for(expect(arguments, tuple, "the arguments of a call"))
            self.stack.append(expect(function, Symbol, "a function")(*arguments))
        elif name in EMPTY:
            self.stack.append(EMPTY[name]())
        elif name in ("APPEND", "APPENDS"):
            items = self.pop(1) if name == "APPEND" else self.pop_mark()
            expect(self.top(), list, "a list").extend(items)
        elif name in ("SETITEM", "SETITEMS", "DICT"):
            items = self.pop(2) if name == "SETITEM" else self.pop_mark()
            if name == "DICT":
                self.stack.append({})
            self._update(self.top(), zip(items[::2], items[1::2], strict=True))
        elif name == "ADDITEMS":
            items = self.pop_mark()
            self._add(expect(self.top(), set, "a set"), items)
        elif name in ("LIST", "FROZENSET"):
            items = self.pop_mark()
            self.stack.append(items if name == "LIST" else frozenset(self._add(set(), items)))
        elif name == "BUILD":
            self.stack.append(self._build(*self.pop(2)))
        else:
            raise BadFileError(
                f"refusing the pickle opcode {name}, which plain data does not need; if you trust "
                "the file, pass weights_only=False, which lets it run any code"
            )

    def _pay_for(self, arguments: Any) -> None:
        sized = (str, bytes, bytearray, list, tuple, dict)
        self._allowance.spend(len(arguments))
        self._allowance.spend(sum(len(item) for item in arguments if isinstance(item, sized)))

    def _build(self, target: Any, state: Any) -> Any:
        if type(target) is Unfinished and target.value is None:
            self._pay_for(expect(state, tuple, "the state of a NumPy object"))
            target.value = target.finish(*state)
            return target.value
        if type(target) is not OrderedDict:
            what = target.name if type(target) is Symbol else f"a {type(target).__name__}"
            raise BadFileError(f"refusing to set the attributes of {what}")
        self._allowance.spend(len(expect(state, dict, "the attributes of an OrderedDict")))
        for name, value in state.items():
            if expect(name, str, "an attribute's name")[:2] == "__" or hasattr(OrderedDict, name):
                raise BadFileError(f"refusing to replace the {name!r:.80} of an OrderedDict")
            setattr(target, name, value)
        return target

    def _collect(self, name: str, items: Any = ()) -> Any:
        kind = COLLECTIONS[name]
        expect(items, (list, tuple, dict), f"the contents of a {kind.__name__}")
        if kind not in DICTS:
            return kind(self._add(set(), items))
        if isinstance(items, dict):
            return self._update(kind(), items.items())
        if kind is Counter and items:
            raise ValueError("a Counter must be made from a dict")
        return self._update(kind(), (expect(pair, (list, tuple), "a pair") for pair in items))

    def _update(self, target: Any, pairs: Iterable[Any]) -> Any:
        expect(target, dict, "a dict")
        for key, value in pairs:
            self._admit(key, target)
            target[key] = value
        return target

    def _add(self, target: set[Any], items: Iterable[Any]) -> set[Any]:
        for item in items:
            self._admit(item, target)
            target.add(item)
        return target

    def _admit(self, key: Any, container: Any) -> None:
        """Pay for hashing `key`, and for comparing it with each earlier key of the same hash."""
        cost = self._weigh(key, 0)
        if type(key) is not str and not (type(key) is int and abs(key) < 2**31):
            slot = id(container), hash(key)
            self._allowance.spend(cost * self._hashes[slot])
            self._hashes[slot] += 1

    def _weigh(self, key: Any, depth: int) -> int:
        if type(key) in (tuple, frozenset, Size):
            if depth >= MAX_NESTING:
                raise NestingError
            self._allowance.spend(1)
            return 1 + sum(self._weigh(item, depth + 1) for item in key)
        if isinstance(key, TensorBase):
            raise BadFileError(
                "the file has tensors as keys of a dict or members of a set, and ctensor's tensors "
                "are unhashable; save it with names or numbers for keys"
            )
        if isinstance(key, str | bytes):
            cost = 1 + len(key) // 256
        elif isinstance(key, int):
            cost = 1 + key.bit_length() // 256
        else:
            cost = 1
            expect(key, SIMPLE_KEYS, "a key")
        self._allowance.spend(cost)
        return cost


def _encode(text: Any, encoding: Any) -> bytes:
    if expect(encoding, str, "an encoding") not in ("latin1", "latin-1"):
        raise refusal(f"_codecs.encode with the codec {encoding!r:.80}")
    return str.encode(expect(text, str, "encoded text"), "latin-1")


def _bytes(data: Any = b"", encoding: Any = None) -> bytes:
    # An integer would be a length to allocate.
    return expect(data, bytes, "a run of bytes") if encoding is None else _encode(data, encoding)


def _complex(real: Any, imaginary: Any) -> complex:
    return complex(
        expect(real, float, "a real part"), expect(imaginary, float, "an imaginary part")
    )


def _dtype(code: Any, *flags: Any) -> Unfinished:
    if not re.fullmatch(f"[{PLAIN_KINDS}][0-9]{{1,8}}", expect(code, str, "a dtype")):
        raise refusal(f"numpy.dtype({code!r:.80})")
    if integers(flags, "the flags of a dtype") != (0, 1):
        raise ValueError("a dtype has unexpected arguments")

    def finish(*state: Any) -> np.dtype[Any]:
        dtype = np.dtype(code + _time_unit(state[-1]) if code[0] in "mM" else code)
        dtype = dtype.newbyteorder(expect(state[1], str, "a byte order"))
        usual: Any = dtype.__reduce__()
        state = state[:-1] if code[0] in "mM" else state
        is_flat = all(type(part) in (int, str, type(None)) for part in state)
        if not is_flat or state != usual[2][:8]:
            raise ValueError(f"dtype {code} has an unexpected state")
        return dtype

    return Unfinished(finish)


def _time_unit(saved: Any) -> str:
    """The "[3ms]" of a date's or a duration's dtype."""
    name, count = expect(expect(saved, tuple, "a time unit")[1], tuple, "a time unit")[:2]
    if not re.fullmatch(b"[a-zA-Z]{1,7}", expect(name, bytes, "a time unit")):
        raise ValueError("a dtype has an unknown time unit")
    if not 0 < integer(count, "a time unit") < 2**31:
        raise ValueError("a dtype has an impossible time unit")
    return "" if name == b"generic" else f"[{count}{name.decode()}]"


def _array(data: Any, dtype: Any, shape: Any, order: Any) -> np.ndarray:
    shape = integers(shape, "the shape of an array")
    if isinstance(data, str):  # Python 2's bytes, which happened to be UTF-8.
        data = data.encode()
    declared = math.prod(shape) * expect(dtype, np.dtype, "a dtype").itemsize
    if len(expect(data, (bytes, bytearray), "the data of an array")) != declared:
        raise ValueError(f"an array declares {declared} bytes but holds {len(data)}")
    if dtype.kind == "U" and (np.frombuffer(data, dtype.byteorder + "u4") > 0x10FFFF).any():
        raise ValueError("a string is not Unicode")
    return np.ndarray(shape, dtype, bytearray(data), order=expect(order, str, "an order"))


def _reconstruct(kind: Any, shape: Any, code: Any) -> Unfinished:
    if expect(kind, Symbol, "a class").name != "numpy.ndarray" or integers(shape, "shape") != (0,):
        raise ValueError("an array has unexpected arguments")
    if expect(code, (str, bytes), "a dtype") not in ("b", b"b"):
        raise ValueError("an array has an unexpected dtype")

    def finish(version: Any, shape: Any, dtype: Any, fortran: Any, data: Any) -> np.ndarray:
        return _array(data, dtype, shape, "F" if expect(fortran, int, "an order") else "C")

    return Unfinished(finish)


def _reconstruct_masked(kind: Any, *plain: Any) -> Unfinished:
    if expect(kind, Symbol, "a class").name not in MASKED_CLASSES:
        raise ValueError("a masked array has unexpected arguments")
    finish_plain = _reconstruct(*plain).finish

    def finish(*state: Any) -> np.ndarray:
        version, shape, dtype, fortran, data, mask, fill_value = state
        values = finish_plain(version, shape, dtype, fortran, data)
        hidden = finish_plain(version, shape, np.dtype(np.uint8), fortran, mask) != 0
        if fill_value is not None and expect(fill_value, np.ndarray, "a fill value").ndim:
            raise ValueError("a fill value is not a scalar")
        # NumPy's defaults, such as 1e20 for float16, have other dtypes and may not convert.
        is_chosen = fill_value is not None and fill_value.dtype.name == values.dtype.name
        return np.ma.MaskedArray(values, hidden, fill_value=fill_value if is_chosen else None)

    return Unfinished(finish)


MASKED_CLASSES = ("numpy.ma.MaskedArray", "numpy.ma.core.MaskedArray")
COLLECTIONS: dict[str, Any] = {
    "collections.OrderedDict": OrderedDict,
    "collections.Counter": Counter,
    "builtins.set": set,
    "builtins.frozenset": frozenset,
}
VALUES: dict[str, Callable[..., Any] | None] = {
    "_codecs.encode": _encode,
    "builtins.bytes": _bytes,
    "builtins.bytearray": lambda *arguments: bytearray(_bytes(*arguments)),
    "builtins.complex": _complex,
    "numpy.dtype": _dtype,
    "numpy.ndarray": None,
    "numpy._core.multiarray._reconstruct": _reconstruct,
    "numpy._core.multiarray.scalar": lambda dtype, data: _array(data, dtype, (), "C")[()],
    "numpy._core.numeric._frombuffer": _array,
    "numpy.ma.core._mareconstruct": _reconstruct_masked,
    **dict.fromkeys(MASKED_CLASSES),
}
