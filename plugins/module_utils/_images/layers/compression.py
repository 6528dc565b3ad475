"""Unpacking gzip, zstd or nothing, by what the bytes are: media types and file names are often wrong."""

from __future__ import annotations

import contextlib
import subprocess
import zlib
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, cast

from ..._base.commands import find_program
from .stream import CHUNK, LayerError, Stream, chunks_of

_GZIP = b"\x1f\x8b"
_ZSTD = b"\x28\xb5\x2f\xfd"
# Small, so that the bytes used up say which file they were spent on, and little is copied between calls.
_GZIP_INPUT = 1 << 16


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
