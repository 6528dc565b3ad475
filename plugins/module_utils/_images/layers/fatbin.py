"""The targets of the CUDA code in a file, from its fatbin headers, which are never compressed.

NVIDIA does not document the layout. It is little-endian. A container has 16 bytes: the magic, version 1, its header's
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
from dataclasses import dataclass, field

from ..._base.versions import Version
from .stream import Stream

MAGIC = struct.pack("<IHH", 0xBA55ED50, 1, 16)

_ENTRY = struct.Struct("<HxxIQ8xHHI8xQ16x")
_PTX, _MACHINE_CODE = 1, 2
_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_COMPILER = re.compile(rb"Cuda compilation tools, release ([0-9]{1,2})\.([0-9]{1,2})")
# cuBLASLt, the largest known, has some 2,800 containers, and a few dozen sets of targets.
_MAX_HEADERS = 200_000
_MAX_GROUPS = 256
_MAX_TARGETS = 64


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
    while found.headers_read < _MAX_HEADERS and stream.find(MAGIC):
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
