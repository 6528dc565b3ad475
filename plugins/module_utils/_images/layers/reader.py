"""Scanning an image's layers once each, with a cache by digest and reports of progress."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ..._base.codec import read_document
from ..._base.errors import GpugateError
from ..._base.files import locked, make_directory, write_atomically
from ..._base.text import excerpt, human_size
from ..registry.reference import DIGEST
from .scan import MAX_ENTRIES, Entry, Scan, scan_layer
from .stream import LayerError

DEFAULT_CACHE = "~/.cache/gpugate/layers"

# Raise it when a scan notes more, or otherwise. It is in the files' names, so releases can share a folder.
_CACHE_FORMAT = 1
_REPORT_EVERY = 5
_MAX_IMAGE_ENTRIES = 2 * MAX_ENTRIES


class Cache:
    """It only saves time, so what cannot be read from it is scanned again, and what cannot be written is a note."""

    def __init__(self, folder: Path | None, read_only: bool = False) -> None:
        self._folder = folder
        self._read_only = read_only
        self.problem = ""

    def _path(self, kind: str, digest: str) -> Path | None:
        if self._folder is None or not DIGEST.fullmatch(digest):
            return None
        return self._folder / f"{kind}-{digest.replace(':', '-')}.v{_CACHE_FORMAT}.json"

    def get(self, kind: str, digest: str) -> dict[str, Any]:
        path = self._path(kind, digest)
        with contextlib.suppress(GpugateError):
            return (path and read_document(path, _CACHE_FORMAT, "")) or {}
        return {}

    def put(self, kind: str, digest: str, **content: object) -> None:
        path = self._path(kind, digest)
        if path is None or self._read_only:
            return
        try:
            # An image's file names and history are as private as the image.
            make_directory(path.parent, 0o700)
            with locked(path.with_name("lock"), timeout=20):
                write_atomically(path, json.dumps({"format": _CACHE_FORMAT, **content}, separators=(",", ":")), 0o600)
        except (GpugateError, OSError) as error:
            self.problem = f"The layers will be read again next time, since their cache was not written: {error}"


class Reader:
    """`report` gets a line every few seconds of a long read."""

    def __init__(self, cache: Cache, report: Callable[[str], None] = lambda _line: None) -> None:
        self.cache = cache
        self._report = report
        self._name = ""
        self._expected = self._done = self._entries = 0
        self._reported_at = time.monotonic()

    def expect(self, name: str, size: int) -> None:
        self._name, self._expected, self._done = name, size, 0

    def cached(self, digest: str) -> Scan | None:
        document = self.cache.get("layer", digest)
        try:
            scan = Scan(digest, int(document["size"]), [Entry(*row) for row in document["entries"]])
        except (KeyError, TypeError, ValueError):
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
        self.cache.put("layer", scan.digest, size=size, entries=scan.entries)
        return self._counted(scan)

    def _counted(self, scan: Scan) -> Scan:
        self._entries += len(scan.entries)
        if self._entries > _MAX_IMAGE_ENTRIES:
            raise GpugateError(f"{self._name} has more than {_MAX_IMAGE_ENTRIES} files. Ask without reading layers.")
        return scan

    def _advance(self, size: int) -> None:
        self._done += size
        if time.monotonic() - self._reported_at >= _REPORT_EVERY:
            self._reported_at = time.monotonic()
            of = f" of {human_size(self._expected)}" if self._done <= self._expected else ""
            self._report(f"Reading {self._name}: {human_size(self._done)}{of}")
