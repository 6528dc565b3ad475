"""The entries of a tar stream, plain or compressed. Its bytes pass once, in pieces, so memory does not grow with them.

Not `tarfile`, which keeps every entry, reads an extended header of any claimed size into memory, and on the Pythons of
older hosts can be made to spin on one (CVE-2024-6232, CVE-2025-8194).
"""

from __future__ import annotations

import contextlib
import subprocess
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, NamedTuple, cast

from ..._base.commands import find_program
from ..._base.errors import GpugateError

CHUNK = 1 << 18

_GZIP = b"\x1f\x8b"
_ZSTD = b"\x28\xb5\x2f\xfd"
# Small, so that the bytes used up say which file they were spent on, and little is copied between calls.
_GZIP_INPUT = 1 << 16

FILE, FOLDER, HARD_LINK, SYMLINK, OTHER = "f", "d", "h", "l", "o"

_BLOCK = 512
_KINDS = {b"0": FILE, b"\0": FILE, b"7": FILE, b"1": HARD_LINK, b"2": SYMLINK, b"5": FOLDER}
_EXTENSIONS = (b"x", b"g", b"L", b"K")
_MAX_EXTENSION = 1 << 20
_MAX_PATH = 4096


class LayerError(GpugateError):
    """Its text goes on from the name of what was read: `is cut short`."""


def chunks_of(read: Callable[[int], bytes]) -> Iterator[bytes]:
    return iter(lambda: read(CHUNK), b"")


class Stream:
    """`advance` moves the source on without reading it, where the source can."""

    def __init__(self, chunks: Iterable[bytes], advance: Callable[[int], object] | None = None) -> None:
        self._chunks = filter(None, chunks)
        self._advance = advance
        self._buffer = b""
        self._offset = 0
        self._buffer_start = 0

    @property
    def position(self) -> int:
        return self._buffer_start + self._offset

    def _extend(self) -> bool:
        chunk = next(self._chunks, b"")
        self._buffer_start += self._offset
        self._buffer, self._offset = self._buffer[self._offset :] + chunk, 0
        return bool(chunk)

    def peek(self, size: int) -> bytes:
        """Return the next `size` bytes, or fewer at the end."""
        while len(self._buffer) - self._offset < size and self._extend():
            pass
        return self._buffer[self._offset : self._offset + size]

    def read(self, size: int) -> bytes:
        data = self.peek(size)
        self._offset += len(data)
        return data

    def pieces(self, size: int) -> Iterator[bytes]:
        """Yield the next `size` bytes, or fewer at the end."""
        while size > 0 and (self._offset < len(self._buffer) or self._extend()):
            piece = self._buffer[self._offset : self._offset + size]
            self._offset += len(piece)
            size -= len(piece)
            yield piece

    def rest(self) -> Iterator[bytes]:
        return self.pieces(2**63)

    def skip_to(self, position: int) -> None:
        """Go forward to `position`, or to the end."""
        while (beyond := position - self._buffer_start - len(self._buffer)) > 0:
            self._offset = len(self._buffer)
            if self._advance:
                self._advance(beyond)
                self._buffer_start += beyond
            elif not self._extend():
                return
        self._offset = max(self._offset, position - self._buffer_start)

    def find(self, marker: bytes) -> bool:
        """Go forward to the next `marker`, and say whether there is one."""
        while (found := self._buffer.find(marker, self._offset)) < 0:
            self._offset = max(self._offset, len(self._buffer) - len(marker) + 1)
            if not self._extend():
                return False
        self._offset = found
        return True


def is_compressed(stored: Stream) -> bool:
    return stored.peek(4).startswith((_GZIP, _ZSTD))


def unpack(stored: Stream) -> Generator[bytes, None, None]:
    """Close the result before you use `stored` again."""
    if stored.peek(2) == _GZIP:
        yield from _gunzip(stored)
    elif stored.peek(4) == _ZSTD:
        yield from _unzstd(stored)
    else:
        yield from stored.rest()


def _gunzip(stored: Stream) -> Iterator[bytes]:
    # Lazily pulled layers are many gzip members in a row.
    while stored.peek(2) == _GZIP:
        member = zlib.decompressobj(zlib.MAX_WBITS | 16)
        while not member.eof:
            data = stored.peek(_GZIP_INPUT)
            try:
                unpacked = member.decompress(data, CHUNK)
            except zlib.error as error:
                raise LayerError(f"is not valid gzip ({error}). Build it again") from error
            if not data and not unpacked:
                return
            stored.skip_to(stored.position + len(data) - len(member.unused_data or member.unconsumed_tail))
            yield unpacked


def _unzstd(stored: Stream) -> Iterator[bytes]:
    """Python has no zstd before 3.14."""
    program = find_program("zstd")
    if program is None:
        raise LayerError("is compressed with zstd, and this machine lacks that program. Install the package zstd")
    pipe = subprocess.PIPE
    process = subprocess.Popen([program, "-dcq"], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
    source, sink = cast("IO[bytes]", process.stdout), cast("IO[bytes]", process.stdin)
    with process, ThreadPoolExecutor(1) as pool:
        feeding = pool.submit(_feed, stored, sink)
        try:
            yield from chunks_of(source.read)
            failed = process.wait()
        finally:
            process.kill()
            feeding.result()
    if failed:
        raise LayerError("is not valid zstd, or needs a window of over 128 MiB. Build it again")


def _feed(stored: Stream, pipe: IO[bytes]) -> None:
    with contextlib.suppress(BrokenPipeError), pipe:
        pipe.writelines(stored.rest())


class Member(NamedTuple):
    """A `path`, and a hard link's `target`, start at the root and have no dots or leading slash."""

    path: str
    kind: str
    size: int
    target: str


def members(stream: Stream) -> Iterator[Member]:
    """While a member is the current one, its content comes next in `stream`."""
    extended: dict[bytes, bytes] = {}
    extension_bytes = 0
    while (header := stream.read(_BLOCK)).strip(b"\0"):
        size, flag = _checked_size(header), header[156:157]
        if flag in _EXTENSIONS:
            extension_bytes += _BLOCK + size
            if extension_bytes > _MAX_EXTENSION:
                raise LayerError(f"has a tar header of over {_MAX_EXTENSION} bytes, which no builder writes")
            extended.update(_extension(flag, stream.read(size + -size % _BLOCK)[:size]))
            continue
        member = _member(header, size, extended)
        extended, extension_bytes = {}, 0
        end = stream.position + member.size
        yield member
        if stream.position < end:
            stream.skip_to(end - 1)
            if not stream.read(1):
                raise LayerError("is cut short. Save or push it again")
        stream.skip_to(end + -end % _BLOCK)


def clean_path(path: str) -> str:
    """Resolve dots as an engine does, which never lets them climb above the root."""
    if not path.startswith((".", "/")) and "/." not in path and "//" not in path:
        return path.rstrip("/")
    parts: list[str] = []
    for part in path.split("/"):
        if part == "..":
            del parts[-1:]
        elif part not in ("", "."):
            parts.append(part)
    return "/".join(parts)


def _checked_size(header: bytes) -> int:
    try:
        # Below 256 bytes at a time, Adler's low half is one more than their sum, and far quicker than sum().
        total = (zlib.adler32(header[:148] + b" " * 8 + header[156:256]) & 0xFFFF) + (
            zlib.adler32(header[256:]) & 0xFFFF
        )
        if len(header) == _BLOCK and total - 2 == _number(header[148:156]):
            return _number(header[124:136])
    except ValueError:
        pass
    raise LayerError("is damaged, or is not a tar archive, plain or in gzip or zstd")


def _number(field: bytes) -> int:
    if field[:1] == b"\x80":
        return int.from_bytes(field[1:], "big")
    number = int(field.strip(b"\0 ") or b"0", 8)
    if number < 0:
        raise ValueError(number)
    return number


def _extension(flag: bytes, body: bytes) -> dict[bytes, bytes]:
    if flag in (b"L", b"K"):
        return {b"path" if flag == b"L" else b"linkpath": body.partition(b"\0")[0]}
    found, start = {}, 0
    while flag == b"x" and start < len(body):
        length = body[start : start + 8].partition(b" ")[0]
        if not length.isdigit() or int(length) <= len(length) + 1:
            raise LayerError("has a damaged extended tar header. Build it again")
        key, _equals, value = body[start + len(length) + 1 : start + int(length) - 1].partition(b"=")
        found[key] = value
        start += int(length)
    return found


def _member(header: bytes, size: int, extended: dict[bytes, bytes]) -> Member:
    path, target = header[:100].partition(b"\0")[0], header[157:257].partition(b"\0")[0]
    if header[345] and header[257:263] == b"ustar\0":
        path = header[345:500].partition(b"\0")[0] + b"/" + path
    if extended:
        path, target = extended.get(b"path", path), extended.get(b"linkpath", target)
        stated = extended.get(b"size", b"%d" % size)
        if max(len(path), len(target)) > _MAX_PATH or not (stated.isdigit() and len(stated) < 20):
            raise LayerError("has a path or a size that no filesystem takes. Build it again")
        size = int(stated)
    flag = header[156:157]
    kind, link = _KINDS.get(flag, OTHER), target.decode(errors="replace")
    # Links, folders and devices have no content, whatever their size says.
    size = 0 if flag in b"123456" else size
    return Member(
        clean_path(path.decode(errors="replace")), kind, size, clean_path(link) if kind == HARD_LINK else link
    )
