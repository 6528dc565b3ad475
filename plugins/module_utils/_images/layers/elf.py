"""Which of CUDA's libraries a program or library is linked to, read as its bytes pass."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable, Iterator

ELF_MAGIC = b"\x7fELF\x02\x01"

_SEGMENT = struct.Struct("<I4xQQ8xQ16x")
_LOAD, _DYNAMIC = 1, 2
_NEEDED, _STRING_TABLE = 1, 5
_MAX_DYNAMIC = 1 << 16
_MAX_NAMES = 2_000
_LONGEST_NAME = 80
_LIBRARY = re.compile(rb"libcu(?:dart|blas|dnn|fft|rand|solver|sparse)[\w-]{0,40}\.so[0-9.]{0,16}(?=\0)")
_AMD_TARGET = re.compile(rb"amdgcn-amd-amdhsa--?(gfx[0-9a-f]{3,4})(?![0-9a-f])(?=.)", re.DOTALL)


class Links:
    """The string table may lie before or after the entries that point into it, so names are noted with their offsets.

    `head` is the file's start, with its program headers. With `amd`, the names noted are those of ROCm's targets.
    """

    def __init__(self, head: bytes, amd: bool = False) -> None:
        start, count = struct.unpack_from("<32xQ16xH", head.ljust(64, b"\0"))
        table = head[start : start + count * _SEGMENT.size]
        self._segments = list(_SEGMENT.iter_unpack(table[: len(table) - len(table) % _SEGMENT.size]))
        dynamic = (
            (at, at + min(size, _MAX_DYNAMIC)) for kind, at, _address, size in self._segments if kind == _DYNAMIC
        )
        self._dynamic_range = next(dynamic, (0, 0))
        self._dynamic = b""
        self._pattern, self._marker = (_AMD_TARGET, b"amdgcn-amd-") if amd else (_LIBRARY, b"libcu")
        self.names: dict[int, str] = {}

    def watch(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        position, tail = 0, b""
        first, last = self._dynamic_range
        for piece in pieces:
            if first < position + len(piece) and position < last:
                self._dynamic += piece[max(first - position, 0) : last - position]
            self._note(tail + piece[:_LONGEST_NAME], position - len(tail))
            self._note(piece, position)
            position, tail = position + len(piece), (tail + piece[-_LONGEST_NAME:])[-_LONGEST_NAME:]
            yield piece

    def _note(self, data: bytes, position: int) -> None:
        # find() passes over the bulk several times faster than a pattern does.
        start = data.find(self._marker)
        if start >= 0 and len(self.names) < _MAX_NAMES:
            for match in self._pattern.finditer(data, start):
                self.names[position + match.start()] = match[match.lastindex or 0].decode()

    def needed(self) -> list[str]:
        entries = list(struct.iter_unpack("<QQ", self._dynamic[: len(self._dynamic) // 16 * 16]))
        address = next((value for tag, value in entries if tag == _STRING_TABLE), 0)
        for kind, offset, start, size in self._segments:
            if kind == _LOAD and start <= address < start + size:
                found = (self.names.get(address - start + offset + value) for tag, value in entries if tag == _NEEDED)
                return sorted(set(filter(None, found)))
        return []
