"""The owners of the files that a repo's daemon and containers write.

A daemon's data belongs to the repo's own ids outright, since Linux before 5.19 cannot translate an image's layers.
"""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import struct
from collections.abc import Callable, Iterator
from pathlib import Path

from ..._base.changes import Changes
from ..._base.errors import GpugateError
from ..._base.files import make_directory
from ..._system import acl
from ..._system.engine.files import layer_folders, stores_that_need_root, volumes_folder
from ..._system.ids import RepoIds, inside_id
from ..._system.mounts import mounts_below, read_mounts
from ..._system.view import IDS
from .trees import pinned_entries

# On the data's top folder, which only the host's root can set. A plain copy of the data loses it, and is gone through.
_STAMP = "trusted.gpugate.ids"
# A change of owner clears a file's set-id bits and capabilities. They wait here meanwhile, in case the run is killed.
_KEPT, _CAPABILITIES = "trusted.gpugate.kept", "security.capability"
# A root daemon's mark on a folder that hides those below it, and the one that is read in a user namespace.
_OPAQUE, _OPAQUE_INSIDE = "trusted.overlay.opaque", "user.overlay.opaque"
_UNREADABLE_MARKS = {"trusted.overlay.redirect", "trusted.overlay.metacopy"}
_SET_ID = stat.S_ISUID | stat.S_ISGID
_MODE = struct.Struct("<I")


def stamped_ids(data: Path) -> RepoIds | None:
    """Return the ids that own all of a daemon's data."""
    with contextlib.suppress(OSError, GpugateError):
        return IDS.parse(data, os.getxattr(data, _STAMP).decode())
    return None


def align_data(data: Path, ids: RepoIds, changes: Changes) -> None:
    """No daemon may be running on it. What was interrupted is finished by the next call."""
    if stamped_ids(data) != ids:
        changes.do(f"give {data} to the repo's own ids", _shift_data, data, ids)


def data_obstacle(data: Path) -> str | None:
    """Say why a daemon in a user namespace could not open what a root daemon has written here."""
    cure = "Save what is needed with `docker save` and `docker cp`, remove those images and containers, and run again."
    if stores := stores_that_need_root(data):
        return f"{data} keeps its images with the storage driver {stores[0]}, which needs a root daemon. {cure}"
    for folder in layer_folders(data):
        for name, _status, pinned in pinned_entries(folder):
            if _UNREADABLE_MARKS.intersection(_attributes(pinned)):
                return (
                    f"{name} was written with overlay's redirect_dir or metacopy on, which needs a root daemon. {cure}"
                )
    return None


def own_mounts(data: Path) -> list[str]:
    """Return the mounts that hold a part of the data. One in a volume may be anybody's files, and is left as it is."""
    below = mounts_below(os.path.realpath(data), read_mounts())
    return [point for point in below if not Path(point).is_relative_to(os.path.realpath(volumes_folder(data)))]


def _shift_data(data: Path, ids: RepoIds) -> None:
    make_directory(data, 0o710)
    if not data.is_dir():
        raise GpugateError(f"{data} is no folder, so the repo's daemon cannot keep its data there. Move it away.")
    if obstacle := data_obstacle(data):
        raise GpugateError(obstacle)
    try:
        with contextlib.suppress(OSError):
            os.removexattr(data, _STAMP)
        for top in (os.path.realpath(data), *own_mounts(data)):
            for name, status, pinned in pinned_entries(Path(top)):
                with _naming(name):
                    _shift(pinned, status, ids)
        os.setxattr(data, _STAMP, IDS.text(ids).encode())
    except OSError as error:
        raise GpugateError(
            f"Cannot give {data} to the repo's own ids: {error}. If that file is immutable, run `chattr -i` on it; if "
            "the disk is full, free some space. Then run again."
        ) from error


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, name) from None


def _shift(file: str, status: os.stat_result, ids: RepoIds) -> None:
    """Each step can be taken again."""
    attributes, owners = _attributes(file), (ids.uid(inside_id(status.st_uid)), ids.gid(inside_id(status.st_gid)))
    if _OPAQUE in attributes:
        os.setxattr(file, _OPAQUE_INSIDE, os.getxattr(file, _OPAQUE))
    for kind in attributes.intersection((acl.ACCESS, acl.DEFAULT)):
        translated = acl.renumbered(acl.read_acl(file, kind), _through(ids.uid), _through(ids.gid))
        acl.write_acl(file, translated, kind)
    is_special = stat.S_ISREG(status.st_mode) and (status.st_mode & _SET_ID or _CAPABILITIES in attributes)
    if is_special and _KEPT not in attributes:
        capabilities = os.getxattr(file, _CAPABILITIES) if _CAPABILITIES in attributes else b""
        os.setxattr(file, _KEPT, _MODE.pack(stat.S_IMODE(status.st_mode)) + capabilities)
    if owners != (status.st_uid, status.st_gid):
        os.chown(file, *owners)
    if is_special or _KEPT in attributes:
        kept = os.getxattr(file, _KEPT)
        os.chmod(file, *_MODE.unpack_from(kept))
        if capabilities := kept[_MODE.size :]:
            os.setxattr(file, _CAPABILITIES, for_root(capabilities, ids.root))
        os.removexattr(file, _KEPT)


def for_root(capabilities: bytes, root: int) -> bytes:
    """Return a file's capabilities in their third form, which names the root in whose namespace they count."""
    return capabilities[:3] + b"\x03" + capabilities[4:20].ljust(16, b"\0") + _MODE.pack(root)


def _through(outside: Callable[[int], int]) -> Callable[[int], int]:
    return lambda number: outside(inside_id(number))


def _attributes(file: str) -> set[str]:
    try:
        return set(os.listxattr(file))
    except OSError as error:
        if error.errno == errno.EOPNOTSUPP:
            return set()
        raise


def disarm(workspace: Path) -> None:
    """Clear the set-id bits and capabilities that containers left, before the mount that made them harmless goes."""
    for _name, status, pinned in pinned_entries(workspace):
        if stat.S_ISREG(status.st_mode) and (status.st_mode & _SET_ID or _CAPABILITIES in _attributes(pinned)):
            # An immutable file is root's own work.
            with contextlib.suppress(PermissionError):
                os.chown(pinned, -1, -1)
