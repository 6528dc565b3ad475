"""The kernel's calls for namespaces and for mounts that translate owners. All of them are in Linux 5.15."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import struct
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from .._base.commands import find_program, within
from .._base.errors import GpugateError
from .ids import FIRST_SHIFTED, IdMap, RepoIds
from .mounts import Mount

T = TypeVar("T")

HOST_MOUNTS = "/proc/1/ns/mnt"

# These have the same number on every architecture.
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_AT_FDCWD, _AT_EMPTY_PATH, _TREE_CLONE, _FROM_EMPTY_PATH = -100, 0x1000, 1, 4
_READ_ONLY, _NOSUID, _NODEV, _NOEXEC, _IDMAP = 1, 2, 4, 8, 0x100000
_PRIVATE, _CLONE_FS = 1 << 18, 0x200
# A trial could hang on these, and none of them would pass it.
_SERVED = ("nfs", "cifs", "smb", "autofs", "lustre", "gpfs", "beegfs", "fuse", "9p")

_translating: dict[tuple[str, str], bool] = {}


def _call(function: str, *arguments: int | bytes) -> int:
    longs = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*longs)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def join(namespace: str) -> None:
    """Move the calling thread into a namespace."""
    with open(namespace, "rb", 0) as file:
        _call("setns", file.fileno(), 0)


def among_mounts(namespace: str, work: Callable[[], T], seconds: float = 60) -> T:
    """Do something in another mount namespace, where every path and symlink means what it does there."""

    def enter() -> T:
        # Threads share their root folder unless told otherwise.
        _call("unshare", _CLONE_FS)
        join(namespace)
        return work()

    return within(seconds, "A mount", enter)


@contextlib.contextmanager
def new_namespaces(program: str, *arguments: str) -> Iterator[int]:
    """Yield a process that waits in the namespaces that this command makes."""
    argv = [find_program(program) or program, *arguments, "/bin/sh", "-c", "echo; read _"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        said = process.stdout.readline() if process.stdout else b""
        if said != b"\n":
            raise GpugateError(
                f"The kernel makes no user namespace ({said.decode(errors='replace').strip()}). Check that "
                "`sysctl user.max_user_namespaces` is not 0, and that the host is not itself a container."
            )
        yield process.pid


def write_map(pid: int, id_map: IdMap) -> None:
    for name, spans in (("uid_map", id_map.uids), ("gid_map", id_map.gids)):
        Path(f"/proc/{pid}/{name}").write_text("".join("{} {} {}\n".format(*span) for span in spans))


@contextlib.contextmanager
def copy_of_mount(source: str) -> Iterator[int]:
    """Yield a bind of `source` that is attached nowhere yet, without the mounts below it."""
    tree = _call("syscall", _OPEN_TREE, _AT_FDCWD, os.fsencode(source), _TREE_CLONE | os.O_CLOEXEC)
    try:
        yield tree
    finally:
        os.close(tree)


def detach_from_source(tree: int, is_writable: bool) -> None:
    """A user namespace cannot drop an option that it was handed, and Docker drops these at each read-only bind.

    They protect nothing there: no id in it is the host's root, and the fence judges every device.
    """
    dropped = _NOSUID | _NODEV | (0 if is_writable else _NOEXEC)
    _set_attributes(tree, 0 if is_writable else _READ_ONLY, dropped, _PRIVATE, 0)


def translate_owners(tree: int, id_map: IdMap) -> bool:
    """Return whether the filesystem can."""
    with new_namespaces("unshare", "--user") as pid, open(f"/proc/{pid}/ns/user", "rb", 0) as namespace:
        write_map(pid, id_map)
        try:
            _set_attributes(tree, _IDMAP, 0, 0, namespace.fileno())
        except OSError as error:
            # The second is for a mount that translates already.
            if error.errno not in (errno.EINVAL, errno.EPERM):
                raise
            return False
    return True


def can_translate(point: str, mount: Mount) -> bool:
    """Tell whether the owners of the files under a mount point can be translated. This attaches nothing."""
    kind = mount.filesystem, mount.device
    if kind not in _translating and not mount.filesystem.startswith(_SERVED):
        with copy_of_mount(point) as tree:
            _translating[kind] = translate_owners(tree, RepoIds(FIRST_SHIFTED).id_map())
    return _translating.get(kind, False)


def attach(tree: int, target: str) -> None:
    _call("syscall", _MOVE_MOUNT, tree, b"", _AT_FDCWD, os.fsencode(target), _FROM_EMPTY_PATH)


def _set_attributes(tree: int, *fields: int) -> None:
    attributes = struct.pack("4Q", *fields)
    _call("syscall", _MOUNT_SETATTR, tree, b"", _AT_EMPTY_PATH, attributes, len(attributes))
