"""What is kept of one file's content. Nothing is executed: Python sources are read with patterns.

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
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ..._base.versions import Version, dotted
from .tar import Stream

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


# Paths are matched by their ends, since an installer's cache may hold the bytes and the environment only a link.
TORCH_VERSION = "torch/version.py"
TORCH_CONFIG = "torch/include/ATen/cuda/CUDAConfig.h"
TORCH_HIP = "torch/lib/libtorch_hip.so"
TENSORFLOW_INFO = "tensorflow/python/platform/build_info.py"
ONNX_INFO = "onnxruntime/capi/build_and_package_info.py"
LOADER_CONFIG = re.compile(r"etc/ld\.so\.conf(?:\.d/[^/]+\.conf)?")
# These choose their kernels for the card as they run, and every release of them serves all that its CUDA does.
NVIDIA_LIBRARY = re.compile(
    r"lib(?:cu(?:dart|da|blas|dnn|fft|file|pti|rand|solver|sparse|tensor|inj|dss)(?:Lt|Mg|Mp|w|64)?(?:_\w+)?"
    r"|nccl|npp\w*|nv[\w-]+)(?:-[0-9a-f]{8})?\.so"
)

_TEXTS = (TORCH_VERSION, TORCH_CONFIG, TENSORFLOW_INFO, ONNX_INFO)
_MAX_TEXT = 16_384
_KEYS = "__version__|cuda|hip|cuda_version|cudnn_version|is_cuda_build|is_rocm_build"
# As an assignment, or as an item of a dict or of a list of pairs.
_SETTING = re.compile(
    rf"""(?<![\w.])({_KEYS})['"]?(?:: [^=\n,]{{1,20}}(?= =))? ?[=:,] ?['"]?([0-9][\w.+-]{{0,60}}|True|False)"""
)
_TORCH_TARGET = re.compile(r"code=((?:sm|compute)_[0-9]{2,4}[af]?)\b")
_TENSORFLOW_TARGET = re.compile(r"""['"](sm|compute)_([0-9]{2,4}[af]?)['"]""")

Facts = dict[str, Any]


def is_worth_reading(path: str, head: bytes) -> bool:
    if head.startswith(ELF_MAGIC):
        return not NVIDIA_LIBRARY.match(path.rpartition("/")[2])
    return path.endswith(_TEXTS) or (path.startswith("etc/ld") and bool(LOADER_CONFIG.fullmatch(path)))


def read_facts(path: str, pieces: Iterable[bytes]) -> Facts:
    content = Stream(pieces)
    head = content.peek(_MAX_TEXT)
    if head.startswith(ELF_MAGIC):
        return _binary_facts(path, head, content)
    text = head.decode(errors="replace")
    if path.endswith(TORCH_CONFIG):
        return _targets(_TORCH_TARGET.findall(text))
    if not path.endswith(_TEXTS):
        return {"folders": [line.partition("#")[0].strip()[:256] for line in text.splitlines()[:64]]}
    # To TensorFlow, compute_90 means machine code as well as PTX.
    named = _TENSORFLOW_TARGET.findall(text)
    settings = dict(_SETTING.findall(text))
    return {**settings, **_targets([f"{each}_{number}" for kind, number in named for each in (kind, "sm")])}


def _targets(names: list[str]) -> Facts:
    return {"groups": [[sorted(set(names))[:64], 1]]} if names else {}


def _binary_facts(path: str, head: bytes, content: Stream) -> Facts:
    links = Links(head, amd=path.endswith(TORCH_HIP))
    watched = links.watch(content.rest())
    fatbins = read_fatbins(Stream(watched))
    for _piece in watched:
        pass
    facts = {
        "groups": [[list(targets), count] for targets, count in fatbins.groups.items()],
        "ptx_isa": dotted(fatbins.ptx_isa),
        "compiler": dotted(fatbins.cuda),
        "needed": links.needed()[:64],
        "amd_targets": sorted({name for name in links.names.values() if name.startswith("gfx")})[:64],
    }
    return {key: value for key, value in facts.items() if value}
