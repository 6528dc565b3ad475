"""Making a workspace's files the whole team's, whoever writes them and whatever their umask.

A default ACL does that for new files. Those that are there already are opened to the team once.
"""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from pathlib import Path

from ..._common.changes import Changes
from ..._common.errors import GpugateError
from ..._system import acl
from .tree_walk import visit

# What the usual umasks give. Any other mode was chosen: PostgreSQL and ssh refuse files that a group can write.
_USUAL_MODES = (0o644, 0o664, 0o755, 0o775)


def share_workspace(workspace: Path, changes: Changes) -> None:
    """A default ACL that the workspace has already, be it the operator's own, is left as it is."""
    with changes.warning_of(f"What containers write in {workspace} stays root's."):
        if not workspace.exists() or not _has_default_acl(workspace):
            changes.do(f"make the files of {workspace} the whole team's", _share, workspace)


def _has_default_acl(workspace: Path) -> bool:
    try:
        return bool(os.getxattr(workspace, acl.DEFAULT))
    except OSError as error:
        if error.errno != errno.ENODATA:
            raise GpugateError(
                f"Its filesystem keeps no ACLs ({error.strerror}). Mount it with `acl`, or on ZFS set acltype=posix."
            ) from None
        return False


def _share(workspace: Path) -> None:
    gid = workspace.stat().st_gid

    def is_ordinary(descriptor: int) -> bool:
        status = os.fstat(descriptor)
        mode = stat.S_IMODE(status.st_mode) & ~(stat.S_ISGID if stat.S_ISDIR(status.st_mode) else 0)
        return status.st_gid == gid and mode in _USUAL_MODES

    def open_up(descriptor: int, is_folder: bool) -> None:
        if is_ordinary(descriptor) and {acl.DEFAULT, acl.ACCESS}.isdisjoint(os.listxattr(descriptor)):
            # An immutable file stays as it is.
            with contextlib.suppress(PermissionError):
                os.fchmod(descriptor, os.fstat(descriptor).st_mode | stat.S_IWGRP)
                if is_folder:
                    acl.write_acl(descriptor, acl.open_to(gid), acl.DEFAULT)

    visit(workspace, open_up, with_top=False, enters=is_ordinary)
    # The top goes last, so that the next run finishes an interrupted one.
    acl.write_acl(str(workspace), acl.open_to(gid), acl.DEFAULT)
