"""A volume's files as a tar stream. They are read from the disk, since the engine would need a container for it."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import tarfile
from collections.abc import Iterator
from pathlib import Path

from ..._base.beneath import Entry, open_file, open_folder, walk
from ..._base.errors import GpugateError
from ..._base.text import excerpt
from ..._system.engine.transfer import CHUNK, VOLUME_TOP

_TYPES = {
    stat.S_IFREG: tarfile.REGTYPE,
    stat.S_IFDIR: tarfile.DIRTYPE,
    stat.S_IFLNK: tarfile.SYMTYPE,
    stat.S_IFIFO: tarfile.FIFOTYPE,
}
# The others belong to this machine's security modules, or cannot be set in a user namespace.
_ATTRIBUTES = ("user.", "security.capability", "system.posix_acl_")
_DISK_BLOCK = 4096


class VolumeArchive:
    def __init__(self, folder: Path, first_ids: tuple[int, int] = (0, 0)) -> None:
        self._folder, self._first_ids = folder, first_ids
        # Device nodes, which a repo's daemon cannot make, and sockets, which mean nothing without their server.
        self.left_out: list[str] = []

    def measure(self) -> tuple[int, int]:
        """Return the bytes of the stream, roughly, and those that the copy takes on a disk. Holes are filled."""
        stream, disk, seen = 0, 0, set()
        with self._reading(), open_folder(self._folder) as top:
            for status in (entry.status for entry in walk(top)):
                size = status.st_size if stat.S_ISREG(status.st_mode) and status.st_ino not in seen else 0
                if status.st_nlink > 1:
                    seen.add(status.st_ino)
                stream += size + 3 * tarfile.BLOCKSIZE
                disk += size + -size % _DISK_BLOCK + (_DISK_BLOCK if stat.S_ISDIR(status.st_mode) else 0)
        return stream, disk

    def chunks(self) -> Iterator[bytes]:
        """An engine reads a few large pieces far faster than many small ones."""
        gathered = bytearray()
        for piece in self._pieces():
            gathered += piece
            if len(gathered) >= CHUNK:
                yield bytes(gathered)
                gathered.clear()
        yield bytes(gathered) + bytes(2 * tarfile.BLOCKSIZE)

    def _pieces(self) -> Iterator[bytes]:
        first_names: dict[tuple[int, int], str] = {}
        with self._reading(), open_folder(self._folder) as top:
            yield _packed(self._header("", os.fstat(top)), top)
            for entry in walk(top):
                if stat.S_IFMT(entry.status.st_mode) in _TYPES:
                    yield from self._member(entry, first_names)
                else:
                    self.left_out.append(entry.path)

    def _member(self, entry: Entry, first_names: dict[tuple[int, int], str]) -> Iterator[bytes]:
        status, header = entry.status, self._header(entry.path, entry.status)
        if header.isdir():
            with open_folder(entry.folder, entry.name) as folder:
                yield _packed(header, folder)
        elif not header.isreg():
            header.linkname = os.readlink(entry.name, dir_fd=entry.folder) if header.issym() else ""
            yield _packed(header)
        else:
            identity = status.st_dev, status.st_ino
            first = first_names.setdefault(identity, header.name) if status.st_nlink > 1 else header.name
            if first == header.name:
                header.size = status.st_size
            else:
                header.type, header.linkname = tarfile.LNKTYPE, first
            with open_file(entry.folder, entry.name) as file:
                # A link has the attributes too: the engine sets the owner again, which clears a file's capabilities.
                yield _packed(header, file)
                yield from _content(file, header.size)
                now = os.fstat(file)
                if (now.st_size, now.st_mtime_ns) != (status.st_size, status.st_mtime_ns):
                    raise OSError(errno.EBUSY, "it changed while it was read", entry.path)

    def _header(self, path: str, status: os.stat_result) -> tarfile.TarInfo:
        header = tarfile.TarInfo(f"{VOLUME_TOP}/{path}")
        header.type, header.mode = _TYPES[stat.S_IFMT(status.st_mode)], stat.S_IMODE(status.st_mode)
        owners = zip((status.st_uid, status.st_gid), self._first_ids)
        header.uid, header.gid = (number - first if number >= first else number for number, first in owners)
        seconds, nanoseconds = divmod(status.st_mtime_ns, 10**9)
        header.pax_headers = {"mtime": f"{seconds}.{nanoseconds:09}"}
        return header

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            name = excerpt(str(error.filename or "a file"))
            raise GpugateError(
                f"Cannot copy {name} in {self._folder}: {error.strerror}. Stop whatever writes there, or repair that."
            ) from error


def _packed(header: tarfile.TarInfo, descriptor: int | None = None) -> bytes:
    attributes = {
        f"SCHILY.xattr.{name}": os.getxattr(descriptor, name).decode(errors="surrogateescape")
        for name in _attribute_names(descriptor)
        if descriptor is not None and name.startswith(_ATTRIBUTES)
    }
    header.pax_headers = {**header.pax_headers, **attributes}
    return header.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")


def _attribute_names(descriptor: int | None) -> list[str]:
    try:
        return [] if descriptor is None else os.listxattr(descriptor)
    except OSError as error:
        if error.errno == errno.ENOTSUP:
            return []
        raise


def _content(file: int, size: int) -> Iterator[bytes]:
    left = size
    while left and (chunk := os.read(file, min(left, CHUNK))):
        left -= len(chunk)
        yield chunk
    yield bytes(-size % tarfile.BLOCKSIZE)
