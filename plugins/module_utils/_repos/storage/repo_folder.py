"""A repo's folder under the data root: making it, forking its workspace, following a move, and purging it."""

from __future__ import annotations

import contextlib
import grp
import os
import re
import stat
from collections.abc import Sequence
from pathlib import Path

from ..._base import paths
from ..._base.changes import Changes
from ..._base.commands import run
from ..._base.errors import GpugateError
from ..._base.files import make_directory, read_text, to_json, write_atomically
from ..._base.paths import MARKER
from ..._declare.stored import HostConfig
from ..._declare.variables import Repo
from ..._gate.policy.folders import RESERVED_PREFIX, is_for_writing, root_of
from ..._system import unit_names
from ..._system.engine.files import bind_volumes, repoint_volume
from ..._system.mounts import mounts_below, read_mounts
from ..._system.view import view_pid
from ..accounts import find_group, remove_group
from .trees import copy_tree, share_workspace

# Marks a folder as ours to delete.
_MARKER_TEXT = re.compile(r'\s*\{\s*"format": *\d+\s*\}\s*$')
FORK_IN_PROGRESS = ".workspace.new"
OUR_ENTRIES = {MARKER, f".{MARKER}.new", FORK_IN_PROGRESS, "workspace", "docker", "lost+found"}


def is_ours(folder: Path) -> bool:
    """Another file may have the marker's name, so its content counts too."""
    marker = folder / MARKER
    return not folder.is_symlink() and marker.is_file() and _MARKER_TEXT.match(read_text(marker) or "") is not None


def is_foreign(folder: Path) -> bool:
    """A folder that holds only what a repo would hold is adopted, so that data can be restored or moved in."""
    if folder.is_symlink() or (folder / "workspace").is_symlink() or folder.is_file():
        return True
    return folder.is_dir() and not is_ours(folder) and not set(os.listdir(folder)) <= OUR_ENTRIES


def kept_repos(config: HostConfig) -> list[str]:
    return sorted(folder.name for folder in Path(config.data_root).glob("*") if is_ours(folder))


def claim_folder(repo: str, config: HostConfig, changes: Changes) -> None:
    """This comes before the group, so that a group with no marked folder is known to be someone else's."""
    if not is_ours(config.folder(repo)):
        changes.do(f"create {config.folder(repo)}", _mark, config.folder(repo))


def ensure_workspaces(repos: Sequence[Repo], config: HostConfig, changes: Changes) -> None:
    by_name = {repo.name: repo for repo in repos}

    def ancestors(repo: Repo) -> int:
        return 1 + ancestors(by_name[repo.fork_of]) if repo.fork_of in by_name else 0

    for repo in sorted(repos, key=ancestors):
        workspace = config.workspace(repo.name)
        # The repo's folder keeps others out. Inside it, containers that run as any user can read the workspace.
        _ensure_folder(config.folder(repo.name), 0o750, repo.name, changes)
        if repo.fork_of and not workspace.exists():
            source = config.workspace(repo.fork_of)
            changes.do(f"copy {source} to {workspace}", _fork, source, workspace, repo.name)
        _ensure_folder(workspace, 0o2775, repo.name, changes)
        share_workspace(workspace, changes)


def purge(repo: str, config: HostConfig, changes: Changes) -> None:
    folder = config.folder(repo)
    if is_ours(folder):
        # `rm` cannot tell a bind mount from a folder, and would empty the dataset behind it.
        if mounted := list(mounts_below(os.path.realpath(folder), read_mounts())):
            raise GpugateError(f"{folder} was not purged: {mounted[0]} is a mount. Unmount it, and run again.")
        remove_group(repo, changes)
        changes.do(f"delete {folder} and all its data", _delete_folder, folder)
        for file in paths.history_files(repo):
            changes.remove(file)
        if others := sorted(set(os.listdir(folder) if folder.exists() else ()) - OUR_ENTRIES):
            changes.warnings.append(f"{folder} stays, since gpugate did not put {', '.join(others)} in it.")
    elif folder.exists():
        changes.warnings.append(
            f"{folder} was not purged: gpugate did not create it. Delete it by hand if you mean to."
        )


def _mark(folder: Path) -> None:
    make_directory(folder, 0o750)
    write_atomically(folder / MARKER, to_json({"format": 1}))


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


def _delete_folder(folder: Path) -> None:
    # The marker goes last, so that an interrupted purge can be finished.
    _delete(*(folder / name for name in sorted(OUR_ENTRIES - {MARKER, "lost+found"})))
    _delete(folder / MARKER)
    with contextlib.suppress(OSError):
        folder.rmdir()


def _delete(*trees: Path) -> None:
    run("rm", "-rf", "--one-file-system", "--", *map(str, trees), timeout=None)


def follow_workspace(repo: str, config: HostConfig, changes: Changes) -> list[str]:
    """A bind of the workspace is a volume that names its path. Point each at today's, and return the former ones."""
    workspace, data, former = str(config.workspace(repo)), config.engine_data(repo), set()
    for volume in bind_volumes(data, RESERVED_PREFIX):
        with contextlib.suppress(ValueError):
            root, is_moved = root_of(volume.name), volume.source != workspace
            # A running daemon has read the volume's path already.
            if volume.is_read_only or is_for_writing(volume.name) or (is_moved and view_pid(repo)):
                continue
            if is_moved:
                changes.do(f"point the binds of {root} at {workspace}", repoint_volume, data, volume.name, workspace)
            former.add(root)
    return sorted(former - {workspace})
