"""A repo's folder under the data root: its workspace and its daemon's data."""

from __future__ import annotations

import contextlib
import grp
import os
import stat
from collections.abc import Sequence
from pathlib import Path

from ..._common import paths
from ..._common.changes import Changes
from ..._common.commands import run
from ..._common.errors import GpugateError
from ..._common.files import make_directory, to_json, write_atomically
from ..._declaration.repos import Repo
from ..._system import unit_names
from ..._system.host_config import HostConfig
from ..._system.mounts import mounts_below, read_mounts
from ..groups import find_group, remove_group
from .home_marker import FORK_IN_PROGRESS, MARKER, OUR_ENTRIES, is_ours
from .team_files import share_workspace
from .tree_copy import copy_tree


def kept_repos(config: HostConfig) -> list[str]:
    return sorted(home.name for home in Path(config.data_root).glob("*") if is_ours(home))


def claim_home(repo: str, config: HostConfig, changes: Changes) -> None:
    """This comes before the group, so that a group with no marked folder is known to be someone else's."""
    if not is_ours(config.home(repo)):
        changes.do(f"create {config.home(repo)}", _mark, config.home(repo))


def ensure_workspaces(repos: Sequence[Repo], config: HostConfig, changes: Changes) -> None:
    by_name = {repo.name: repo for repo in repos}

    def ancestors(repo: Repo) -> int:
        return 1 + ancestors(by_name[repo.fork_of]) if repo.fork_of in by_name else 0

    for repo in sorted(repos, key=ancestors):
        workspace = config.workspace(repo.name)
        # The home keeps others out. Inside it, containers that run as any user can read the workspace.
        _ensure_folder(config.home(repo.name), 0o750, repo.name, changes)
        if repo.fork_of and not workspace.exists():
            source = config.workspace(repo.fork_of)
            changes.do(f"copy {source} to {workspace}", _fork, source, workspace, repo.name)
        _ensure_folder(workspace, 0o2775, repo.name, changes)
        share_workspace(workspace, changes)


def purge(repo: str, config: HostConfig, changes: Changes) -> None:
    home = config.home(repo)
    if is_ours(home):
        # `rm` cannot tell a bind mount from a folder, and would empty the dataset behind it.
        if mounted := list(mounts_below(os.path.realpath(home), read_mounts())):
            raise GpugateError(f"{home} was not purged: {mounted[0]} is a mount. Unmount it, and run again.")
        remove_group(repo, changes)
        changes.do(f"delete {home} and all its data", _delete_home, home)
        for file in paths.history_files(repo):
            changes.remove(file)
        if others := sorted(set(os.listdir(home) if home.exists() else ()) - OUR_ENTRIES):
            changes.warnings.append(f"{home} stays, since gpugate did not put {', '.join(others)} in it.")
    elif home.exists():
        changes.warnings.append(f"{home} was not purged: gpugate did not create it. Delete it by hand if you mean to.")


def _mark(home: Path) -> None:
    make_directory(home, 0o750)
    write_atomically(home / MARKER, to_json({"format": 1}))


def _ensure_folder(folder: Path, mode: int, repo: str, changes: Changes) -> None:
    group = find_group(repo)
    status = folder.stat() if folder.exists() else None
    if not (
        group and status and (status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)) == (0, group.gr_gid, mode)
    ):
        changes.do(f"give {folder} to {unit_names.group(repo)}", _own, folder, mode, repo)


def _gid(repo: str) -> int:
    return grp.getgrnam(unit_names.group(repo)).gr_gid


def _own(folder: Path, mode: int, repo: str) -> None:
    make_directory(folder, 0o700)
    os.chown(folder, 0, _gid(repo))
    folder.chmod(mode)


def _fork(source: Path, workspace: Path, repo: str) -> None:
    aside = workspace.with_name(FORK_IN_PROGRESS)
    _delete(aside)
    try:
        copy_tree(source, aside, regroup={source.stat().st_gid: _gid(repo)})
    except OSError as error:
        _delete(aside)
        raise GpugateError(
            f"Cannot fork {source}: {error}. Free space, or pause its writers, and run again."
        ) from error
    aside.rename(workspace)


def _delete_home(home: Path) -> None:
    # The marker goes last, so that an interrupted purge can be finished.
    _delete(*(home / name for name in sorted(OUR_ENTRIES - {MARKER, "lost+found"})))
    _delete(home / MARKER)
    with contextlib.suppress(OSError):
        home.rmdir()


def _delete(*trees: Path) -> None:
    run("rm", "-rf", "--one-file-system", "--", *map(str, trees), timeout=None)
