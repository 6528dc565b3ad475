"""Where each image store keeps what never changes: its finished layers, and containerd's packed copies of them.

A container's own layer and the volumes are never among them. The daemon can write all that is read here, so what is
damaged or makes no sense counts as absent.
"""

from __future__ import annotations

import contextlib
import os
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from ..._base.beneath import open_file, open_folder, status_of, unless_absent

_CLASSIC_INDEX = "image/overlay2/layerdb/sha256"
_SNAPSHOTTER = "containerd/daemon/io.containerd.snapshotter.v1.overlayfs"
_SNAPSHOT_INDEX = f"{_SNAPSHOTTER}/metadata.db"
_BLOBS = "containerd/daemon/io.containerd.content.v1.content/blobs/sha256"
# One of these is modified whenever a layer comes or goes.
_INDEXES = (_CLASSIC_INDEX, _SNAPSHOT_INDEX, _BLOBS)

_DIGEST = re.compile(r"[0-9a-f]{64}")
_FOLDER_NAME = re.compile(rb"[0-9a-z]{1,64}")
_LAYERS_SNAPSHOT = re.compile(rb"[\w.-]{1,80}/[0-9]{1,20}/sha256:([0-9a-f]{64})")
_COMMITTED = b"\x03"
_LARGEST_INDEX = 256 * 2**20


class Stored(NamedTuple):
    # The same in every daemon that has it: a layer's chain ID, which both stores use, or a blob's digest.
    key: str
    # Below the daemon's data. A layer is a folder, and a blob is a file.
    path: str


def stored_layers(engine_data: int) -> list[Stored]:
    found: list[Stored] = []
    for look in (_classic_layers, _snapshots, _blobs):
        with unless_absent():
            found += look(engine_data)
    return found


def store_stamp(engine_data: int) -> list[tuple[int, int]]:
    """Return something that differs once the layers have changed, at the cost of three `stat`s."""
    stamps = []
    for index in _INDEXES:
        with unless_absent():
            status = status_of(engine_data, index)
            stamps.append((status.st_ino, status.st_mtime_ns))
    return stamps


def _digests_in(folder: int) -> list[str]:
    return sorted(filter(_DIGEST.fullmatch, os.listdir(folder)))


def _classic_layers(engine_data: int) -> Iterator[Stored]:
    """A layer enters the index by a rename, once it is whole."""
    with open_folder(engine_data, _CLASSIC_INDEX) as index:
        for chain_id in _digests_in(index):
            with unless_absent(), open_file(index, f"{chain_id}/cache-id") as file:
                if _FOLDER_NAME.fullmatch(name := os.read(file, 100)):
                    yield Stored(f"layer {chain_id}", f"overlay2/{name.decode()}/diff")


def _blobs(engine_data: int) -> Iterator[Stored]:
    with open_folder(engine_data, _BLOBS) as blobs:
        yield from (Stored(f"blob {digest}", f"{_BLOBS}/{digest}") for digest in _digests_in(blobs))


def _snapshots(engine_data: int) -> Iterator[Stored]:
    """The folders have only numbers. containerd locks the database that names them, and may not be running."""
    with open_file(engine_data, _SNAPSHOT_INDEX) as file:
        content = os.read(file, min(os.fstat(file).st_size, _LARGEST_INDEX))
        # After a write the stamp differs, so whoever asks will come again.
        if os.pread(file, _Bolt.HEADERS, 0) != content[: _Bolt.HEADERS]:
            return
    with contextlib.suppress(KeyError, ValueError, struct.error):
        database = _Bolt(content)
        for name, bucket in database.items(database.bucket(b"v1", b"snapshots")):
            if layer := _LAYERS_SNAPSHOT.fullmatch(name):
                facts = dict(database.items(bucket))
                if bytes(facts[b"kind"][:1]) == _COMMITTED:
                    number = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(facts[b"id"][:10]))
                    yield Stored(f"layer {layer[1].decode()}", f"{_SNAPSHOTTER}/snapshots/{number}/fs")


class _Bolt:
    """Reads a bbolt database: B+ trees of pages, in which a value may be the root of another tree, a bucket."""

    # Enough for the two pages that name the newest root, with the largest pages that there are.
    HEADERS = 2 * 65536
    _PAGE = struct.Struct("=8xHH4x")
    _META = struct.Struct("=16xI4xI4x16s16xQ")
    _BRANCH, _LEAF = struct.Struct("=8xQ"), struct.Struct("=4xIII")
    _MAGIC, _IS_BRANCH, _BUCKET_HEADER, _LONGEST_KEY = 0xED0CDAED, 1, 16, 256

    def __init__(self, content: bytes) -> None:
        self._content = memoryview(content)
        first = self._META.unpack_from(content)
        magic, self._page_size, root, _serial = max(
            first, self._META.unpack_from(content, first[1]), key=lambda meta: meta[3]
        )
        if magic != self._MAGIC:
            raise ValueError("it is no such database")
        self._root = memoryview(root)
        # No true file has more entries than fit in it, so pages that form a loop end here.
        self._entries_left = len(content) // self._LEAF.size

    def bucket(self, *names: bytes) -> memoryview:
        bucket = self._root
        for name in names:
            bucket = dict(self.items(bucket))[name]
        return bucket

    def items(self, bucket: memoryview) -> Iterator[tuple[bytes, memoryview]]:
        (root,) = struct.unpack_from("=Q", bucket)
        # A small bucket has its one page right behind its header.
        pages = [self._page(root) if root else bucket[self._BUCKET_HEADER :]]
        while pages:
            page = pages.pop()
            flags, count = self._PAGE.unpack_from(page)
            self._entries_left -= count
            if self._entries_left < 0:
                raise ValueError("its pages form a loop")
            for entry in range(self._PAGE.size, self._PAGE.size + count * self._LEAF.size, self._LEAF.size):
                if flags & self._IS_BRANCH:
                    pages.append(self._page(*self._BRANCH.unpack_from(page, entry)))
                else:
                    distance, key_size, value_size = self._LEAF.unpack_from(page, entry)
                    both = page[entry + distance :]
                    yield bytes(both[: min(key_size, self._LONGEST_KEY)]), both[key_size : key_size + value_size]

    def _page(self, number: int) -> memoryview:
        return self._content[number * self._page_size :]
