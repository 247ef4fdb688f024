"""Zip archives whose members can be mapped: stored as they are, and aligned.

`zipfile` reads the directory and inflates. It cannot checksum on other threads or read into an
array, so stored members bypass it in both directions.
"""

from __future__ import annotations

import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ctensor.io._errors import BadFileError, corrupt, parsing
from ctensor.io._source import Source
from ctensor.io._target import PIECE_BYTES, bytes_of, pieces_of, positioned_writer, write_all
from ctensor.io._workers import Workers, join_crcs

LOCAL_MAGIC, END_MAGIC = b"PK\3\4", b"PK\5\6"
LOCAL_HEADER = struct.Struct("<4s5H3I2H")
CENTRAL_HEADER = struct.Struct("<4s6H3I5H2I")
ALIGNMENT = 64
NEEDS_64_BITS = 0xFFFFFFFF
SEE_ZIP64 = 0xFFFFFFFF
VERSION = 45
ENCRYPTED, CRC_FOLLOWS_DATA, UTF8_NAME = 0x1, 0x8, 0x800
# The version needed, the flags, no compression, and midnight on 1980-01-01.
COMMON_FIELDS = (VERSION, CRC_FOLLOWS_DATA | UTF8_NAME, zipfile.ZIP_STORED, 0, 0x21)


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


class _Member:
    """Where the parts of a member go, which is known before any of them is written."""

    def __init__(self, name: str, parts: Sequence[Any], position: int) -> None:
        self.name, self.parts, self.position = name.encode(), parts, position
        self.size = sum(len(part) if isinstance(part, bytes) else part.nbytes for part in parts)
        self.header = _local_header(self.name, self.size, position)
        self.trailer = struct.Struct("<4sI2Q" if self.size >= NEEDS_64_BITS else "<4s3I")
        self.start = position + len(self.header)
        self.end = self.start + self.size

    def pieces(self) -> Iterator[tuple[int, np.ndarray]]:
        offset = self.start
        for part in self.parts:
            for piece in pieces_of(part):
                yield offset, piece
                offset += piece.nbytes


def write_archive(contents: Mapping[str, Sequence[Any]], file: Any) -> None:
    """Write members, each made of bytes, ndarrays and tensors. The file need not be seekable."""
    members, position = [], 0
    for name, parts in contents.items():
        members.append(_Member(name, parts, position))
        position = members[-1].end + members[-1].trailer.size
    write_at = positioned_writer(file)
    write = write_at or (lambda offset, data: write_all(file, data))

    def check(placed: tuple[int, np.ndarray]) -> tuple[int, int, memoryview | None]:
        # A copy keeps the checksum true even if another thread is writing to the tensor.
        offset, data = placed[0], bytes_of(placed[1].copy())
        checksum = zlib.crc32(data)
        if write_at:  # Now, while the copy is in this core's cache.
            write_at(offset, data)
        return len(data), checksum, None if write_at else data

    directory = []
    with Workers() as workers:
        pieces = (placed for member in members for placed in member.pieces())
        checked = workers.map(check, pieces, lambda placed: placed[1].nbytes)
        for member in members:
            write(member.position, member.header)
            crc, offset = 0, member.start
            while offset < member.end:
                length, checksum, unwritten = next(checked)
                if unwritten is not None:
                    write(offset, unwritten)
                crc, offset = join_crcs(crc, checksum, length), offset + length
            write(member.end, member.trailer.pack(b"PK\7\x08", crc, member.size, member.size))
            directory.append(_central_header(member.name, member.size, member.position, crc))
    listing = b"".join(directory)
    write(position, listing + _end_records(len(directory), len(listing), position))


def _zip64_field(*values: int) -> bytes:
    return struct.pack(f"<2H{len(values)}Q", 1, 8 * len(values), *values) if values else b""


def _narrow(value: int) -> int:
    return SEE_ZIP64 if value >= NEEDS_64_BITS else value


def _local_header(name: bytes, size: int, position: int) -> bytes:
    extra = _zip64_field(size, size) if size >= NEEDS_64_BITS else b""
    padding = -(position + LOCAL_HEADER.size + len(name) + len(extra) + 4) % ALIGNMENT
    extra += struct.pack("<2sH", b"FB", padding) + bytes(padding)
    sizes = _narrow(size), _narrow(size), len(name), len(extra)
    return LOCAL_HEADER.pack(LOCAL_MAGIC, *COMMON_FIELDS, 0, *sizes) + name + extra


def _central_header(name: bytes, size: int, position: int, crc: int) -> bytes:
    extra = _zip64_field(*[value for value in (size, size, position) if value >= NEEDS_64_BITS])
    sizes = _narrow(size), _narrow(size), len(name), len(extra)
    fields = VERSION, *COMMON_FIELDS, crc, *sizes, 0, 0, 0, 0, _narrow(position)
    return CENTRAL_HEADER.pack(b"PK\1\2", *fields) + name + extra


def _end_records(count: int, size: int, position: int) -> bytes:
    records = b""
    if count >= 0xFFFF or max(size, position) >= NEEDS_64_BITS:
        fields = 44, VERSION, VERSION, 0, 0, count, count, size, position
        records = struct.pack("<4sQ2H2I4Q", b"PK\6\6", *fields)
        records += struct.pack("<4sIQI", b"PK\6\7", 0, position + size, 1)
    count = min(count, 0xFFFF)
    return records + struct.pack(
        "<4s4H2IH", END_MAGIC, 0, 0, count, count, _narrow(size), _narrow(position), 0
    )
