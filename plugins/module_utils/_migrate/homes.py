"""What the containers of a root daemon left in members' homes. A container of today could not write there."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Collection
from functools import partial
from pathlib import Path

from .._base.changes import Changes
from .._gate.policy.folders import RESERVED_PREFIX, is_for_writing, owner_of
from .._repos.storage.homes import change_owners, groups_of
from .._system.engine.files import bind_volumes, read_containers
from .._system.ids import spare_root
from .._system.mounts import point_of, read_mounts
from .._system.namespaces import can_translate

_FIRST_PERSON = 1000


def adopt_leftovers(data: Path, changes: Changes) -> None:
    """A home that was never bound for writing has no such volume, and is left alone."""
    mounts = read_mounts()
    bound = {each for container in read_containers(data) for each in container.written_volumes}
    for volume in bind_volumes(data, RESERVED_PREFIX):
        home, owner, point = volume.source, owner_of(volume.name), point_of(volume.source, mounts)
        with changes.warning_of(f"Containers may be unable to write in parts of {home}."):
            is_home = owner and is_for_writing(volume.name) and can_translate(point, mounts[point])
            if is_home and os.stat(home).st_uid == owner:
                folders = sorted(folder for name, folder in bound if name == volume.name)
                changes.do(f"give what containers left in {home} to its owner", _adopt, home, owner, folders)


def _adopt(home: str, owner: int, bound: Collection[str]) -> None:
    rule = partial(new_owners, owner, os.stat(home).st_gid, groups_of(owner, home))
    change_owners(home, "", partial(rule, False))
    for folder in bound:
        with contextlib.suppress(FileNotFoundError):
            change_owners(home, folder, partial(rule, True))


def new_owners(
    owner: int, group: int, groups: Collection[int], is_bound: bool, file: os.stat_result
) -> tuple[int, int]:
    """Root's files become the member's. A service's get a spare id where a container binds them, and so keep their
    owner inside it; elsewhere they may be those of a service of the host. A file with two names may lie outside too.
    """

    def translated(number: int, own: int, is_kept: bool) -> int:
        if is_kept or number >= _FIRST_PERSON or (file.st_nlink > 1 and not stat.S_ISDIR(file.st_mode)):
            return number
        return own if number == 0 else spare_root(owner) + number if is_bound else number

    return translated(file.st_uid, owner, file.st_uid == owner), translated(file.st_gid, group, file.st_gid in groups)
