"""What a binary shows as its bytes pass: the CUDA libraries that it names, and the targets of its GPU code.

The targets are in fatbin headers, which are never compressed.
NVIDIA does not document their layout. It is little-endian. A container has 16 bytes: the magic, version 1, its header's
size and, as a u64, the size of its entries. Each entry is a header and a payload:

| Offset | Type     | Meaning                                    |
|--------|----------|--------------------------------------------|
| 0      | u16      | 1 PTX, 2 machine code, 8 link-time IR      |
| 4      | u32      | The header's size, 64 or more              |
| 8      | u64      | The payload's size                         |
| 24, 26 | u16, u16 | For PTX, the minor and major of its ISA    |
| 28     | u32      | The architecture, such as 75               |
| 40     | u64      | Flags, among them the suffixes `a` and `f` |

Containers are found by their magic and not by section: section headers come last in a stream, and TensorFlow keeps
most of its containers outside `.nv_fatbin`.
"""

from __future__ import annotations

import re
import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ..._base.versions import Version
from .tar import Stream

ELF_MAGIC = b"\x7fELF\x02\x01"

_SEGMENT = struct.Struct("<I4xQQ8xQ16x")
_LOAD, _DYNAMIC = 1, 2
_NEEDED, _STRING_TABLE = 1, 5
_MAX_DYNAMIC = 1 << 16
_MAX_NAMES = 2_000
_LONGEST_NAME = 200
# Each pattern comes with its start, since find() passes over the bulk several times faster than a pattern does.
_LIBRARY = (
    b"lib",
    re.compile(
        rb"(lib(?:(?:cu(?:dart|blas|dnn|dss|fft|file|pti|rand|solver|sparse|tensor)|nccl|npp"
        rb"|nv(?:rtc|JitLink|jpeg|shmem|infer|onnxparser|ToolsExt|vm))[\w-]{0,40}|cuda|c10|torch\w{0,12}|tensorflow_framework)"
        rb"\.so(?:\.[0-9]{1,4}){0,4})\.?(?=[\0%])"
    ),
)
_RPATH = b"ORIGIN", re.compile(rb"ORIGIN\}?(/[\w./+-]{0,180})(?=[:\0])")
_AMD_TARGET = b"amdgcn-amd-", re.compile(rb"amdgcn-amd-amdhsa--?(gfx[0-9a-f]{3,4})(?![0-9a-f])(?=.)", re.DOTALL)

_FATBIN_MAGIC = struct.pack("<IHH", 0xBA55ED50, 1, 16)
_ENTRY = struct.Struct("<HxxIQ8xHHI8xQ16x")
_PTX, _MACHINE_CODE = 1, 2
_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_COMPILER = re.compile(rb"Cuda compilation tools, release ([0-9]{1,2})\.([0-9]{1,2})")
# cuBLASLt, the largest known, has some 2,800 containers, and a few dozen sets of targets.
_MAX_HEADERS = 200_000
_MAX_GROUPS = 256
_MAX_TARGETS = 64


class Links:
    """The string table may lie before or after the entries that point into it, so names are noted with their offsets.

    `head` is the file's start, with its program headers. The names are those of libraries, and of folders relative to
    the binary's own, which start with a slash. With `amd`, they are those of ROCm's targets.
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
        self._patterns = [_AMD_TARGET] if amd else [_LIBRARY, _RPATH]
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
        for marker, pattern in self._patterns:
            start = data.find(marker)
            if start >= 0 and len(self.names) < _MAX_NAMES:
                for match in pattern.finditer(data, start):
                    self.names[position + match.start()] = match[1].decode()

    def needed(self) -> list[str]:
        entries = list(struct.iter_unpack("<QQ", self._dynamic[: len(self._dynamic) // 16 * 16]))
        address = next((value for tag, value in entries if tag == _STRING_TABLE), 0)
        for kind, offset, start, size in self._segments:
            if kind == _LOAD and start <= address < start + size:
                found = (self.names.get(address - start + offset + value) for tag, value in entries if tag == _NEEDED)
                return sorted(set(filter(None, found)))
        return []


@dataclass
class Fatbins:
    """`groups` counts the containers that have each set of targets. `cuda` is the compiler's, where it shows."""

    groups: Counter[tuple[str, ...]] = field(default_factory=Counter)
    ptx_isa: Version = ()
    cuda: Version = ()
    headers_read: int = 0


def read_fatbins(stream: Stream) -> Fatbins:
    """Whatever only looks like a container is passed over."""
    found = Fatbins()
    while found.headers_read < _MAX_HEADERS and stream.find(_FATBIN_MAGIC):
        found.headers_read += 1
        size = int.from_bytes(stream.read(16)[8:], "little")
        targets = _read_container(stream, stream.position + size, found)
        if targets and (targets in found.groups or len(found.groups) < _MAX_GROUPS):
            found.groups[targets] += 1
    return found


def _read_container(stream: Stream, end: int, found: Fatbins) -> tuple[str, ...]:
    targets: set[str] = set()
    isa: Version = ()
    while stream.position < end:
        found.headers_read += 1
        header = stream.peek(_ENTRY.size)
        if len(header) < _ENTRY.size or found.headers_read > _MAX_HEADERS or len(targets) > _MAX_TARGETS:
            return ()
        kind, header_size, payload_size, minor, major, architecture, flags = _ENTRY.unpack(header)
        following = stream.position + header_size + payload_size
        if header_size < _ENTRY.size or following > end or architecture > 999:
            return ()
        if kind in (_PTX, _MACHINE_CODE) and architecture >= 10:
            suffix = next((letter for flag, letter in _SUFFIXES.items() if flags & flag), "")
            targets.add(f"{'compute' if kind == _PTX else 'sm'}_{architecture}{suffix}")
            isa = max(isa, (major, minor)) if kind == _PTX else isa
        if not found.groups and (compiler := _COMPILER.search(stream.peek(min(header_size + payload_size, 8192)))):
            found.cuda = (int(compiler[1]), int(compiler[2]))
        stream.skip_to(following)
    found.ptx_isa = max(found.ptx_isa, isa)
    return tuple(sorted(targets))
