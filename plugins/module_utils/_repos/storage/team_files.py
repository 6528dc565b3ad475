"""Making a workspace's files the whole team's, whoever writes them and whatever their umask.

A default ACL does that for new files. Those that are there already are opened to the team once.
"""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import struct
from pathlib import Path

from ..._common.changes import Changes
from ..._common.errors import GpugateError
from .tree_walk import visit

_DEFAULT_ACL, _ACCESS_ACL = "system.posix_acl_default", "system.posix_acl_access"
# The kernel's format, from linux/posix_acl_xattr.h.
_ACL_VERSION, _NOBODY = 2, 0xFFFFFFFF
_OWNER, _OWNING_GROUP, _NAMED_GROUP, _MASK, _OTHERS = 0x01, 0x04, 0x08, 0x10, 0x20
# What the usual umasks give. Any other mode was chosen: PostgreSQL and ssh refuse files that a group can write.
_USUAL_MODES = (0o644, 0o664, 0o755, 0o775)


def share_workspace(workspace: Path, changes: Changes) -> None:
    """A default ACL that the workspace has already, be it the operator's own, is left as it is."""
    with changes.warning_of(f"What containers write in {workspace} stays root's."):
        if workspace.exists() and not _has_default_acl(workspace):
            changes.do(f"make the files of {workspace} the whole team's", _share, workspace)


def _has_default_acl(workspace: Path) -> bool:
    try:
        return bool(os.getxattr(workspace, _DEFAULT_ACL))
    except OSError as error:
        if error.errno != errno.ENODATA:
            raise GpugateError(
                f"Its filesystem keeps no ACLs ({error.strerror}). Mount it with `acl`, or on ZFS set acltype=posix."
            ) from None
        return False


def _share(workspace: Path) -> None:
    gid = workspace.stat().st_gid
    entries = [(_OWNER, 7, _NOBODY), (_OWNING_GROUP, 7, _NOBODY), (_NAMED_GROUP, 7, gid)]
    entries += [(_MASK, 7, _NOBODY), (_OTHERS, 5, _NOBODY)]
    acl = struct.pack("<I", _ACL_VERSION) + b"".join(struct.pack("<HHI", *entry) for entry in entries)

    def is_ordinary(descriptor: int) -> bool:
        status = os.fstat(descriptor)
        mode = stat.S_IMODE(status.st_mode) & ~(stat.S_ISGID if stat.S_ISDIR(status.st_mode) else 0)
        return status.st_gid == gid and mode in _USUAL_MODES

    def open_up(descriptor: int, is_folder: bool) -> None:
        if is_ordinary(descriptor) and {_DEFAULT_ACL, _ACCESS_ACL}.isdisjoint(os.listxattr(descriptor)):
            # An immutable file stays as it is.
            with contextlib.suppress(PermissionError):
                os.fchmod(descriptor, os.fstat(descriptor).st_mode | stat.S_IWGRP)
                if is_folder:
                    os.setxattr(descriptor, _DEFAULT_ACL, acl)

    visit(workspace, open_up, with_top=False, enters=is_ordinary)
    # The top goes last, so that the next run finishes an interrupted one.
    os.setxattr(workspace, _DEFAULT_ACL, acl)
