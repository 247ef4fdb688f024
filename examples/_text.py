"""Reading of text files, shared by the mesh and graph examples."""

import codecs
from collections.abc import Iterator
from pathlib import Path


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line that is left once `#` comments and blank lines are dropped, with its number."""
    data = path.read_bytes()
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Escaping keeps two names apart even if they differ only in bytes that are not UTF-8.
    text = data.decode("utf-16" if wide else "utf-8-sig", errors="backslashreplace")
    for number, line in enumerate(text.splitlines(), 1):
        if content := line.partition("#")[0].strip(" \t\x1a"):
            yield number, content
