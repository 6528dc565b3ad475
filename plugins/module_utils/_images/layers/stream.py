"""Bytes that pass once, in pieces, so that memory does not grow with them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from ..._base.errors import GpugateError

CHUNK = 1 << 18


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
