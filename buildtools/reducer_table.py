"""Turns the list in reducer_list.h into a Cython fused type, so that the list exists once."""

import re
from pathlib import Path


def write_reducer_table(header: Path, output: Path) -> None:
    names = re.findall(r'^  X\((\w+), "', header.read_text(encoding="utf-8"), re.MULTILINE)
    lines = ['cdef extern from "ctensor/reducer_list.h" namespace "ct" nogil:']
    lines += [f"    cdef cppclass {name}:\n        pass" for name in names]
    lines += ["ctypedef fused reducer_t:"]
    lines += [f"    {name}" for name in names]
    lines += ["cdef void describe_reducers(Leaves* table) noexcept:"]
    lines += [f"    describe(<{name}*> NULL, table + {at})" for at, name in enumerate(names)]
    text = "\n".join(lines) + "\n"
    # An untouched file keeps its date, and so does not trigger a rebuild.
    if not output.exists() or output.read_text(encoding="utf-8") != text:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(text, encoding="utf-8")
