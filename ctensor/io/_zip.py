"""Zip archives whose members can be mapped: stored as they are, and aligned.

`zipfile` writes, reads the directory and inflates. It cannot map a member or read one into an
array, so stored members are read without it.
"""

from __future__ import annotations

import io
import struct
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ctensor.io._errors import BadFileError, corrupt, parsing
from ctensor.io._files import PIECE_BYTES, Source, bytes_of, pieces_of, write_all

LOCAL_MAGIC, END_MAGIC = b"PK\3\4", b"PK\5\6"
LOCAL_HEADER = struct.Struct("<4s5H3I2H")
ALIGNMENT = 64
PADDING_FIELD = struct.Struct("<2sH")
ENCRYPTED, UTF8_NAME = 0x1, 0x800


class Archive:
    """The members of a zip file."""

    def __init__(self, source: Source) -> None:
        self._source = source
        with parsing("the zip directory"):
            self._zip = zipfile.ZipFile(source)
        entries = self._zip.infolist()
        self.members = {entry.filename: entry for entry in entries if entry.filename[-1:] != "/"}
        if len({entry.filename for entry in entries}) < len(entries):
            raise corrupt("two members of the archive have the same name")
        if sum(entry.compress_size for entry in entries) > source.size:
            raise corrupt("the members declare more data than the archive holds")
        if min((entry.header_offset for entry in entries), default=self._zip.start_dir) != 0:
            raise corrupt("the zip directory at its end belongs to another archive")
        if entries and not self.members:
            raise BadFileError("the zip archive holds only folders")

    def size_of(self, name: str) -> int:
        if name not in self.members:
            raise corrupt(f"the archive has no member {name!r:.200}")
        return self.members[name].file_size

    def read(self, name: str) -> np.ndarray:
        """The bytes of a member, mapped if the source is."""
        size, entry, what = self.size_of(name), self.members[name], f"member {name!r:.200}"
        if entry.flag_bits & ENCRYPTED or entry.compress_type not in (0, zipfile.ZIP_DEFLATED):
            raise BadFileError(f"{what} is encrypted, or compressed other than by deflate")
        header = self._source.bytes_at(entry.header_offset, LOCAL_HEADER.size, what)
        magic, *_, name_length, extra_length = LOCAL_HEADER.unpack(header)
        encoding = "utf-8" if entry.flag_bits & UTF8_NAME else "cp437"
        local_name = self._source.read(name_length).decode(encoding, "replace")
        if magic != LOCAL_MAGIC or local_name != entry.orig_filename:
            raise corrupt(f"{what} is not where the zip directory says")
        if entry.compress_type == zipfile.ZIP_DEFLATED:
            return self._inflate(entry, what)
        if size != entry.compress_size:
            raise corrupt(f"{what} declares {size} bytes but holds {entry.compress_size}")
        # PyTorch can be told to skip checksums, and then writes 0.
        start = self._source.tell() + extra_length
        return self._source.array_at(start, size, what, crc=entry.CRC or None)

    def read_metadata(self, name: str) -> bytes:
        """The bytes of a member that is to be parsed, and so is checked even when mapped."""
        size, entry = self.size_of(name), self.members[name]
        if size > 50 * entry.compress_size + (1 << 20):
            raise corrupt(f"member {name!r:.200} declares {size} bytes in {entry.compress_size}")
        data = self.read(name).tobytes()
        if entry.CRC not in (0, zlib.crc32(data)):
            raise corrupt(f"member {name!r:.200} does not match its checksum")
        return data

    def _inflate(self, entry: zipfile.ZipInfo, what: str) -> np.ndarray:
        # The buffer grows with the data, since the declared size cannot be checked beforehand.
        data = bytearray()
        with parsing(what), self._zip.open(entry) as member:
            while piece := member.read(PIECE_BYTES):
                data += piece
        if len(data) != entry.file_size:
            raise corrupt(f"{what} declares {entry.file_size} bytes but holds {len(data)}")
        return np.frombuffer(data, np.uint8)


class _Stream:
    """A file that only moves forward, counted from where it stands now.

    `zipfile` then writes the same bytes to every file, and never seeks back, which a gzip file
    refuses and a file that is open for appending ignores.
    """

    def __init__(self, file: Any) -> None:
        self.file, self._position = file, 0

    def write(self, data: bytes | memoryview) -> int:
        write_all(self.file, data)
        self._position += len(data)
        return len(data)

    def tell(self) -> int:
        return self._position

    def flush(self) -> None:
        """`save` flushes the file."""

    close = flush


def write_archive(contents: Mapping[str, Sequence[Any]], file: Any) -> None:
    """Write members, each made of bytes, ndarrays and tensors. The file need not be seekable."""
    stream = _Stream(file)
    with zipfile.ZipFile(stream, "w") as archive:
        try:
            for name, parts in contents.items():
                entry = _aligned_entry(name, stream.tell())
                with archive.open(entry, "w", force_zip64=True) as member:
                    for part in parts:
                        # A copy keeps the checksum true even if another thread writes meanwhile.
                        member.writelines(bytes_of(piece.copy()) for piece in pieces_of(part))
                entry.extra = b""  # The directory needs no padding.
        except BaseException:
            stream.file = io.BytesIO()  # With a directory, the fragment would pass for an archive.
            raise


def _aligned_entry(name: str, position: int) -> zipfile.ZipInfo:
    """An entry whose header, written at `position`, ends on a multiple of ALIGNMENT."""
    entry = zipfile.ZipInfo(name)
    entry.CRC, entry.flag_bits = 0, UTF8_NAME  # as it will be written, or a name may be shorter
    padding = -(position + len(entry.FileHeader(zip64=True)) + PADDING_FIELD.size) % ALIGNMENT
    entry.extra = PADDING_FIELD.pack(b"FB", padding) + bytes(padding)
    return entry
