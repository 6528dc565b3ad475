"""Adding to a container's log what it printed while its daemon was down, in the form of either log driver."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections import deque
from pathlib import Path
from typing import NamedTuple

# Nothing rotates the log meanwhile, and the disk is needed for what the job saves.
MOST_LINES = 2000
# The engine splits longer ones too.
_LINE_BYTES = 16384


class _Line(NamedTuple):
    stream: str
    nanoseconds: int
    text: bytes


class LastWords:
    def __init__(self) -> None:
        self._lines: deque[_Line] = deque(maxlen=MOST_LINES)
        self._unfinished: dict[str, bytes] = {}

    def hear(self, stream: str, data: bytes) -> None:
        *lines, rest = (self._unfinished.get(stream, b"") + data).split(b"\n")
        cut = len(rest) - len(rest) % _LINE_BYTES
        self._unfinished[stream] = rest[cut:]
        for text in (*(line + b"\n" for line in lines[-MOST_LINES:]), rest[:cut]):
            pieces = (text[start : start + _LINE_BYTES] for start in range(0, len(text), _LINE_BYTES))
            self._lines.extend(_Line(stream, time.time_ns(), piece) for piece in pieces)

    def add_to_log(self, container_folder: Path) -> None:
        """A container with the driver `none` has neither file. Half an entry would make the rest unreadable."""
        lines = [*self._lines, *(_Line(each, time.time_ns(), text) for each, text in self._unfinished.items() if text)]
        for name, entry in ((f"{container_folder.name}-json.log", _json), ("local-logs/container.log", _local)):
            with contextlib.suppress(OSError), open(container_folder / name, "r+b", 0) as log:
                # The daemon owns the folder, and could lead root from it to any file.
                if os.fstat(log.fileno()).st_uid != container_folder.parents[1].stat().st_uid:
                    continue
                size, entries = log.seek(0, os.SEEK_END), b"".join(map(entry, lines))
                if log.write(entries) != len(entries):
                    log.truncate(size)


def _json(line: _Line) -> bytes:
    seconds, fraction = divmod(line.nanoseconds, 10**9)
    moment = f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{fraction:09}Z"
    entry = {"log": line.text.decode(errors="replace"), "stream": line.stream, "time": moment}
    return json.dumps(entry, separators=(",", ":")).encode() + b"\n"


def _local(line: _Line) -> bytes:
    """A protocol buffer of the stream, the time, the text and whether more of the line follows, between its sizes."""
    text = line.text.removesuffix(b"\n")
    entry = b"\x0a%b%b\x10%b\x1a%b%b" % (
        _varint(len(line.stream)),
        line.stream.encode(),
        _varint(line.nanoseconds),
        _varint(len(text)),
        text,
    )
    entry += b"\x20\x01" if text == line.text else b""
    size = len(entry).to_bytes(4, "big")
    return size + entry + size


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
