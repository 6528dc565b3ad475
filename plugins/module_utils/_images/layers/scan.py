"""One pass over one layer: its entries, the facts in its files, and its digest."""

from __future__ import annotations

import contextlib
import hashlib
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ..._base.text import human_size
from .compression import unpack
from .file_facts import Facts, is_worth_reading, read_facts
from .stream import LayerError, Stream
from .tar import FILE, Member, members

# The largest real images have about half a million files, and unpack to three or four times their size.
MAX_ENTRIES = 1_000_000
_MAX_NOTED = 150_000_000
_MAX_EXPANSION = 100
_EXPANSION_ALLOWANCE = 1_000_000_000
_MAX_UNPACKED = 500_000_000_000
# Smaller files are not worth comparing.
_COMPARED_FROM = 1_000_000
_ASK_WITHOUT = "Ask without reading layers, or split the step that made it"


class Entry(NamedTuple):
    """`stored` is about what the file takes of the layer as it is stored. `crc` is of a large file's content."""

    path: str
    kind: str
    size: int = 0
    stored: int = 0
    target: str = ""
    crc: int | None = None
    facts: Facts | None = None


@dataclass(frozen=True)
class Scan:
    digest: str
    size: int
    entries: list[Entry]


class _Meter:
    """Tells how many stored bytes lie behind a place in the unpacked ones."""

    def __init__(self, stored: Stream) -> None:
        self._stored = stored
        self._made = self._used = 0
        self._ratio = 1.0

    def watch(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in filter(None, chunks):
            used = self._stored.position
            self._ratio = (used - self._used) / len(chunk)
            self._made, self._used = self._made + len(chunk), used
            yield chunk

    def stored_before(self, position: int) -> int:
        return self._used - int((self._made - position) * self._ratio)


def scan_layer(chunks: Iterable[bytes], size: int, on_read: Callable[[int], None], algorithm: str = "sha256") -> Scan:
    """`size` is that of the layer as stored. `on_read` is told of each piece's length."""
    hasher = hashlib.new(algorithm)

    def checked() -> Iterator[bytes]:
        seen = 0
        for chunk in chunks:
            seen += len(chunk)
            if seen > size:
                raise LayerError(f"is longer than the {size} bytes that its manifest states. Push it again")
            hasher.update(chunk)
            on_read(len(chunk))
            yield chunk

    stored = Stream(checked())
    meter = _Meter(stored)
    limit = min(_EXPANSION_ALLOWANCE + _MAX_EXPANSION * size, _MAX_UNPACKED)
    with contextlib.closing(unpack(stored)) as unpacked:
        entries = list(_entries(Stream(meter.watch(unpacked)), meter, limit))
    stored.skip_to(size + 1)
    if stored.position < size:
        raise LayerError("is cut short. Save or push it again")
    return Scan(f"{algorithm}:{hasher.hexdigest()}", size, entries)


def _entries(stream: Stream, meter: _Meter, limit: int) -> Iterator[Entry]:
    noted = 0
    for count, member in enumerate(members(stream)):
        if stream.position + member.size > limit:
            raise LayerError(
                f"unpacks to more than {human_size(limit)}, over {_MAX_EXPANSION} times its size, "
                f"at /{member.path[:200]}. "
                "If that file is mostly zeros, as /var/log/lastlog is without `useradd -l`, leave it out of the image"
            )
        if member.kind == FILE and member.size:
            entry = _read_file(member, stream, meter)
        else:
            entry = Entry(member.path, member.kind, target=member.target)
        noted += len(entry.path) + len(entry.target) + (10 * len(str(entry.facts)) if entry.facts else 0)
        if count == MAX_ENTRIES or noted > _MAX_NOTED:
            raise LayerError(f"has more than {MAX_ENTRIES} entries, or names that fill as much memory. {_ASK_WITHOUT}")
        yield entry


def _read_file(member: Member, stream: Stream, meter: _Meter) -> Entry:
    start = stream.position
    stored_before = meter.stored_before(start)
    crc = 0 if member.size >= _COMPARED_FROM else None
    facts = None
    worth_reading = is_worth_reading(member.path, stream.peek(min(member.size, 6)))
    if worth_reading or crc is not None:

        def pieces() -> Iterator[bytes]:
            nonlocal crc
            for piece in stream.pieces(member.size):
                crc = None if crc is None else zlib.crc32(piece, crc)
                yield piece

        content = pieces()
        facts = read_facts(member.path, content) if worth_reading else None
        for _piece in content:
            pass
    stream.skip_to(start + member.size - 1)
    stored = max(meter.stored_before(start + member.size) - stored_before, 0)
    return Entry(member.path, FILE, member.size, stored, "", crc, facts or None)
