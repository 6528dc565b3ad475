"""Giving `docker build --network host` a refusal with a cure. It is a courtesy: the daemon's own settings are the lock.

BuildKit's channel is HTTP/2, which the gate copies unread. It only watches for a build that asks for the host's
network, and answers that one before the daemon does.
"""

from __future__ import annotations

import socket
from collections.abc import Iterator
from urllib.parse import quote

from ..policy.draft import BUILD_ON_HOST_NETWORK
from .streams import READ_SIZE

_PREFACE_BYTES = 24
_HEADER_BYTES = 9
_DATA, _HEADERS = 0, 1
_END_STREAM_AND_HEADERS = 0x5
# In a SolveRequest: field 9, Entitlements, and a string of 12 bytes.
_HOST_NETWORK = b"\x4a\x0cnetwork.host"
_PERMISSION_DENIED = b"7"
_MOST_IN_A_PREFIX = 127


def copy_build(source: socket.socket, sink: socket.socket) -> None:
    """The daemon is quiet when a build begins, so an answer falls between its frames."""
    frames = FrameReader()
    while data := source.recv(READ_SIZE):
        for stream in frames.asking_for_host_network(data):
            source.sendall(refusal_frame(stream, f"gpugate: {BUILD_ON_HOST_NETWORK}"))
        sink.sendall(data)


class FrameReader:
    def __init__(self) -> None:
        self._pending = bytearray()
        self._to_skip = _PREFACE_BYTES

    def asking_for_host_network(self, data: bytes) -> Iterator[bytes]:
        """Yield the id of each stream that does so in the frames that `data` completes."""
        skipped = min(self._to_skip, len(data))
        self._to_skip -= skipped
        pending = self._pending
        pending += data[skipped:]
        while len(pending) >= _HEADER_BYTES:
            end = _HEADER_BYTES + int.from_bytes(pending[:3], "big")
            if end > READ_SIZE:
                # No client sends such frames, and none is worth holding.
                self._to_skip = max(0, end - len(pending))
            elif end > len(pending):
                return
            elif pending[3] == _DATA and _HOST_NETWORK in pending[_HEADER_BYTES:end]:
                yield bytes(pending[5:_HEADER_BYTES])
            del pending[:end]


def refusal_frame(stream: bytes, message: str) -> bytes:
    """A gRPC error. Its fields are literals that enter no table, so the daemon's own headers still decode."""
    fields = {
        b":status": b"200",
        b"content-type": b"application/grpc",
        b"grpc-status": _PERMISSION_DENIED,
        b"grpc-message": quote(message, safe=" :,`").encode(),
    }
    block = b"".join(b"\0" + _string(name) + _string(value) for name, value in fields.items())
    return len(block).to_bytes(3, "big") + bytes([_HEADERS, _END_STREAM_AND_HEADERS]) + stream + block


def _string(text: bytes) -> bytes:
    """HPACK's spelling, for fewer than 16 KiB."""
    if len(text) < _MOST_IN_A_PREFIX:
        return bytes([len(text)]) + text
    high, low = divmod(len(text) - _MOST_IN_A_PREFIX, 128)
    return bytes([_MOST_IN_A_PREFIX, low | 128, high] if high else [_MOST_IN_A_PREFIX, low]) + text
