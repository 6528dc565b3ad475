"""Giving a member what their containers' root has written in their home.

A mount gives each id on the disk to one id of the container, and the member's own is taken by `--user`. So root writes
under a spare id, and the warden passes those files on: when the container ends, and now and then while it runs.
"""

from __future__ import annotations

import contextlib
import os
import pwd
import time
from collections.abc import Callable
from pathlib import Path

from ..._base import paths
from ..._base.changes import Changes
from ..._base.duty import Again
from ..._declare.stored import read_host_config
from ..._gate.policy.folders import owner_of, root_of
from ..._system import cgroups
from ..._system.engine.files import containers_folder, read_container
from ..._system.ids import FIRST_SHIFTED, spare_root
from .trees import pinned_entries

# The kernel takes a map of one page.
_MOST_GROUPS = 50
_REST_SECONDS, _RUNNING_SECONDS = 300.0, 15.0
# While a container runs, looking through its folders takes at most this part of the time.
_BUSY_SHARE = 0.02

# A home, its owner, and the folder in it that a container binds.
Part = tuple[str, int, str]
# From a file's uid and gid to its new ones.
NewOwners = Callable[[os.stat_result], tuple[int, int]]


def groups_of(owner: int, home: str) -> list[int]:
    """Return those that a member's files may have. While the directory is down, that is the home's own."""
    try:
        account = pwd.getpwuid(owner)
    except KeyError:
        return [os.stat(home).st_gid]
    groups = {gid for gid in os.getgrouplist(account.pw_name, account.pw_gid) if gid < FIRST_SHIFTED}
    foremost = (os.stat(home).st_gid, account.pw_gid)
    return sorted(sorted(groups, key=lambda gid: (gid not in foremost, gid))[:_MOST_GROUPS])


def change_owners(home: str, folder: str, new_owners: NewOwners) -> None:
    for _name, status, pinned in pinned_entries(Path(home), folder):
        if (owners := new_owners(status)) != (status.st_uid, status.st_gid):
            # The member may be over their quota, or the file immutable.
            with contextlib.suppress(OSError):
                os.chown(pinned, *owners)


def hand_over(home: str, owner: int, folder: str) -> None:
    spare, group = spare_root(owner), os.stat(home).st_gid
    change_owners(
        home,
        folder,
        lambda file: (owner if file.st_uid == spare else file.st_uid, group if file.st_gid == spare else file.st_gid),
    )


class HomeKeeper:
    """One repo's duty. A container that lives for a moment is known from its creation, since `--rm` leaves no trace."""

    def __init__(self, repo: str) -> None:
        self._repo = repo
        # Each container's folders, and its latest start whose files have been handed over.
        self._known: dict[str, tuple[frozenset[Part], str]] = {}
        self._next_round = 0.0

    def take_turn(self, _changes: Changes) -> Again:
        config = read_host_config()
        if self._repo not in config.repos or config.repos[self._repo].homes != "rw":
            return Again(_REST_SECONDS, files=[paths.HOST_CONFIG])
        data, running = config.engine_data(self._repo), cgroups.containers(self._repo)
        stored = {folder.name for folder in containers_folder(data).glob("*")}
        due = {part for gone in self._known.keys() - stored for part in self._known.pop(gone)[0]}
        for each in stored:
            due |= self._look(data, each, each in running)
        busy = {part for each in running if each in self._known for part in self._known[each][0]}
        is_round, began = time.monotonic() >= self._next_round, time.monotonic()
        for part in sorted(due | busy if is_round else due):
            with contextlib.suppress(FileNotFoundError):
                hand_over(*part)
        if is_round:
            self._next_round = time.monotonic() + max(_RUNNING_SECONDS, (time.monotonic() - began) / _BUSY_SHARE)
        unread = [containers_folder(data) / each for each in stored - self._known.keys()]
        folders = [containers_folder(data), cgroups.jobs_cgroup(self._repo), *unread]
        seconds = max(0.0, self._next_round - time.monotonic()) if busy else _REST_SECONDS
        return Again(seconds, folders, [paths.HOST_CONFIG])

    def _look(self, data: Path, container_id: str, is_running: bool) -> frozenset[Part]:
        """Return its folders if it has run since they were last handed over."""
        parts, handed_over = self._known.get(container_id, (None, ""))
        if parts is not None and (is_running or not parts):
            return frozenset()
        container = read_container(data, container_id)
        if not container.created:
            return frozenset()
        homes = ((root_of(volume), owner_of(volume), folder) for volume, folder in container.written_volumes)
        parts = frozenset((home, owner, folder) for home, owner, folder in homes if owner is not None)
        has_ended = container.has_run and not is_running and container.started_at != handed_over
        self._known[container_id] = parts, container.started_at if has_ended else handed_over
        return parts if has_ended else frozenset()
