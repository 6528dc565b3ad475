"""Closing the records of jobs and use to every account but root and the repos' members."""

from __future__ import annotations

import contextlib

from .._access.members import members_file
from .._base import paths
from .._base.changes import Changes
from .._base.duty import Again
from .._base.errors import GpugateError
from .._cards.sample import sample_file
from .._declare.stored import read_host_config
from .._system.acl import read_acl, readable_by, write_acl
from .members import member_uids

_LOOK_SECONDS = 300.0


def align_readers(changes: Changes) -> Again:
    """A duty too. It goes by account and not by the repos' groups, which a login gains late and keeps too long."""
    repos, uids = read_host_config().repos, set()
    for repo in repos:
        # Its gate admits nobody either, and the duty that follows its members says so.
        with contextlib.suppress(GpugateError):
            uids |= member_uids(repo) - {0}
    folders = (paths.STATE_DIR, sample_file().parent)
    for folder in folders:
        with changes.warning_of(f"Accounts that are in no repo may be able to read {folder}."):
            # An operator may close it to the members too.
            if folder.is_dir() and folder.stat().st_mode & 0o077 and read_acl(str(folder)) != readable_by(uids):
                changes.do(f"open {folder} to the members alone", write_acl, str(folder), readable_by(uids))
    return Again(_LOOK_SECONDS, files=[*folders, paths.HOST_CONFIG, *map(members_file, repos)])
