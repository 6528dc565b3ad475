"""One pass over each layer: its entries, the facts in its files and its digest, with a cache by that digest."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import json
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

from ..._base.codec import Codec
from ..._base.errors import GpugateError
from ..._base.files import locked, make_directory
from ..._base.text import excerpt, human_size
from ..image import DIGEST
from .file_facts import Facts, is_worth_reading, read_facts
from .tar import FILE, LayerError, Member, Stream, members, unpack

T = TypeVar("T")
DEFAULT_CACHE = "~/.cache/gpugate/layers"
WHITEOUT = ".wh."
TOO_MANY = (
    "has too many files to read: the limit is a little over a million, and fewer where their names are long. "
    "Ask without reading layers, or pack small files into an archive"
)

# The largest real images have about half a million files, and unpack to three or four times their size.
_MAX_ENTRIES = 1_200_000
_MAX_LISTED = 40_000_000
_MAX_NOTED = 300_000_000
_PAGE = 500_000
_MAX_EXPANSION = 100
_EXPANSION_ALLOWANCE = 1_000_000_000
_MAX_UNPACKED = 500_000_000_000
# Smaller files are not worth comparing.
_COMPARED_FROM = 1_000_000
# Raise it when a scan notes more, or otherwise. It is in the files' names, since projects share a controller's folder.
_CACHE_FORMAT = 3
_REPORT_EVERY = 5


class LayerEntry(NamedTuple):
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
    """A layer's entries are kept as pages of compressed JSON, in a thirtieth of the memory that objects would take."""

    digest: str
    size: int
    pages: tuple[str, ...]
    whiteout_pages: tuple[str, ...]
    checksum: int

    def __post_init__(self) -> None:
        if self.checksum != _checksum(self.pages + self.whiteout_pages):
            raise ValueError("its entries do not match their checksum")

    @property
    def memory(self) -> int:
        return sum(map(len, self.pages + self.whiteout_pages))

    def entries(self) -> Iterator[LayerEntry]:
        return _read_pages(self.pages)

    def whiteouts(self) -> Iterator[LayerEntry]:
        return _read_pages(self.whiteout_pages)


def _checksum(pages: Iterable[str]) -> int:
    return sum(zlib.crc32(page.encode()) for page in pages)


def _read_pages(pages: Iterable[str]) -> Iterator[LayerEntry]:
    for page in pages:
        yield from map(LayerEntry._make, json.loads(zlib.decompress(base64.b64decode(page))))


class _Pages:
    def __init__(self) -> None:
        self._pages: list[str] = []
        self._open: list[LayerEntry] = []
        self._open_size = self._noted = self._memory = 0

    def add(self, entry: LayerEntry) -> None:
        self._open.append(entry)
        self._open_size += 30 + len(entry.path) + len(entry.target) + (10 * len(str(entry.facts)) if entry.facts else 0)
        if self._open_size > _PAGE:
            self.close()

    def close(self) -> tuple[str, ...]:
        if self._open:
            self._pages.append(base64.b64encode(zlib.compress(json.dumps(self._open).encode(), 1)).decode())
            self._noted, self._memory = self._noted + self._open_size, self._memory + len(self._pages[-1])
            self._open, self._open_size = [], 0
        if self._noted > _MAX_NOTED or self._memory > _MAX_LISTED:
            raise LayerError(TOO_MANY)
        return tuple(self._pages)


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
    entries, whiteouts = _Pages(), _Pages()
    with contextlib.closing(unpack(stored)) as unpacked:
        for entry in _entries(Stream(meter.watch(unpacked)), meter, limit):
            (whiteouts if entry.path.rpartition("/")[2].startswith(WHITEOUT) else entries).add(entry)
    stored.skip_to(size + 1)
    if stored.position < size:
        raise LayerError("is cut short. Save or push it again")
    pages, whiteout_pages = entries.close(), whiteouts.close()
    return Scan(f"{algorithm}:{hasher.hexdigest()}", size, pages, whiteout_pages, _checksum(pages + whiteout_pages))


def _entries(stream: Stream, meter: _Meter, limit: int) -> Iterator[LayerEntry]:
    for count, member in enumerate(members(stream)):
        if count == _MAX_ENTRIES:
            raise LayerError(TOO_MANY)
        if stream.position + member.size > limit:
            raise LayerError(
                f"unpacks to more than {human_size(limit)}, over {_MAX_EXPANSION} times its size, "
                f"at /{member.path[:200]}. "
                "If that file is mostly zeros, as /var/log/lastlog is without `useradd -l`, leave it out of the image"
            )
        if member.kind == FILE and member.size:
            yield _read_file(member, stream, meter)
        else:
            yield LayerEntry(member.path, member.kind, target=member.target)


def _read_file(member: Member, stream: Stream, meter: _Meter) -> LayerEntry:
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
    return LayerEntry(member.path, FILE, member.size, stored, "", crc, facts or None)


class Cache:
    """It only saves time, so what cannot be read from it is scanned again, and what cannot be written is a note."""

    def __init__(self, folder: Path | None, read_only: bool = False) -> None:
        self._folder = folder
        self._read_only = read_only
        self.problem = ""

    def _path(self, kind: type, digest: str) -> Path | None:
        if self._folder is None or not DIGEST.fullmatch(digest):
            return None
        return self._folder / f"{kind.__name__.strip('_').lower()}-{digest.replace(':', '-')}.v{_CACHE_FORMAT}.json"

    def get(self, kind: type[T], digest: str) -> T | None:
        path = self._path(kind, digest)
        with contextlib.suppress(GpugateError):
            return Codec(kind, _CACHE_FORMAT, "").read(path) if path else None
        return None

    def put(self, digest: str, record: object) -> None:
        path = self._path(type(record), digest)
        if path is None or self._read_only:
            return
        try:
            # An image's file names and history are as private as the image.
            make_directory(path.parent, 0o700)
            with locked(path.with_name("lock"), timeout=20):
                Codec(type(record), _CACHE_FORMAT, "", 0o600, compact=True).write(path, record)
        except (GpugateError, OSError) as error:
            self.problem = f"The layers will be read again next time, since their cache was not written: {error}"


class Reader:
    """`report` gets a line every few seconds of a long read."""

    def __init__(self, cache: Cache, report: Callable[[str], None] = lambda _line: None) -> None:
        self.cache = cache
        self._report = report
        self._name = ""
        self._expected = self._done = self._memory = 0
        self._reported_at = time.monotonic()

    def expect(self, name: str, size: int) -> None:
        self._name, self._expected, self._done = name, size, 0

    def cached(self, digest: str) -> Scan | None:
        scan = self.cache.get(Scan, digest)
        if scan is None:
            return None
        self._done += scan.size
        return self._counted(scan)

    def scan(self, chunks: Iterable[bytes], size: int, digest: str = "") -> Scan:
        """A scan is kept under the digest that its bytes were found to have, never under one that was claimed."""
        try:
            scan = scan_layer(chunks, size, self._advance, digest.partition(":")[0] or "sha256")
            if digest and scan.digest != digest:
                raise LayerError("does not match its digest. Save or push the image again")
        except LayerError as error:
            layer = f"The layer {digest[:19]}" if digest else "A layer"
            raise GpugateError(f"{layer} of {self._name} {excerpt(str(error), 500)}.") from error
        self.cache.put(scan.digest, scan)
        return self._counted(scan)

    def _counted(self, scan: Scan) -> Scan:
        self._memory += scan.memory
        if self._memory > _MAX_LISTED:
            raise GpugateError(f"{self._name} {TOO_MANY}.")
        return scan

    def _advance(self, size: int) -> None:
        self._done += size
        if time.monotonic() - self._reported_at >= _REPORT_EVERY:
            self._reported_at = time.monotonic()
            of = f" of {human_size(self._expected)}" if self._done <= self._expected else ""
            self._report(f"Reading {self._name}: {human_size(self._done)}{of}")
