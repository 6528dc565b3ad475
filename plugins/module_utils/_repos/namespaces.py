"""A repo's namespaces: which ids they get, and the process that makes and holds them."""

from __future__ import annotations

import contextlib
import os
import re
import socket
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NoReturn

from .._access.members import members_file
from .._base import paths
from .._base.changes import Changes
from .._base.commands import NoAnswerError, run, within
from .._base.duty import Again
from .._base.errors import GpugateError
from .._base.files import make_directory, read_text
from .._base.text import excerpt
from .._declare.stored import HostConfig, read_host_config
from .._system import cgroups, namespaces, systemd, unit_names
from .._system.engine import apparmor
from .._system.ids import FIRST_SHIFTED, RepoIds, ids_of
from .._system.mounts import Mounts, mounts_below, open_to_root, point_of, read_mounts
from .._system.view import IDS, IDS_FILE, MOUNT_DESCRIPTOR, NODES_FOLDER, USER_DESCRIPTOR, view_of
from .members import recorded_homes, recorded_uids
from .storage.owners import align_data, stamped_ids
from .upgrades import is_in_use

_LOOK_SECONDS, _SETTLE_SECONDS, _WAITING_SECONDS, _REST_SECONDS = 5, 2.0, 20.0, 300.0
_SUBORDINATE_IDS = (Path("/etc/subuid"), Path("/etc/subgid"))
# A user namespace may mount /proc only where a whole one is mounted, and a host may have covered parts of its own.
_WHOLE_PROC = paths.VIEW_DIR / "closed" / "proc"
_WITH_A_WHOLE_PROC = ("unshare", "--mount-proc")
_IN_A_NAMESPACE = ("unshare", "--map-root-user", "--mount-proc", "--pid", "--fork", "sh", "-ec")
_LAYERS = "mount -n -t tmpfs none /run; cd /run; mkdir a b; mount -n -t overlay -o userxattr,lowerdir=a:b none a"
# Data that a root daemon wrote gets new owners first, file by file.
_PREPARATION_SECONDS = 24 * 3600


def wanted_ids(repo: str, config: HostConfig) -> RepoIds:
    """A repo that has once had a share keeps the ids for it, so that a server that is down at boot changes nothing."""
    last = stamped_ids(config.engine_data(repo))
    try:
        look = partial(_has_shares, repo, config, recorded_homes(repo).get(repo, {}))
        serves_shares = bool(last and last.serves_shares) or within(_LOOK_SECONDS, "A folder", look)
    except NoAnswerError:
        serves_shares = True
    return ids_of(config.repos[repo].number, recorded_uids(repo), serves_shares)


def _has_shares(repo: str, config: HostConfig, homes: Mapping[int, str]) -> bool:
    declared, mounts = config.repos[repo], read_mounts()
    listed = [*declared.read_only_paths, *declared.writable_paths, *(homes.values() if declared.homes else ())]
    folders = [os.path.realpath(path) for path in (str(config.workspace(repo)), *listed)]
    points = {point_of(folder, mounts) for folder in folders}
    points |= {point for folder in folders for point in mounts_below(folder, open_to_root(mounts))}
    return not all(namespaces.can_translate(point, mounts[point]) for point in sorted(points))


def align_ids(repo: str, config: HostConfig, changes: Changes) -> None:
    """A namespace keeps its ids, so new ones wait until the repo has no container. Its next request starts it again."""
    view, wanted = view_of(repo), wanted_ids(repo, config)
    if view and view.ids() != wanted:
        if cgroups.start_of(cgroups.jobs_cgroup(repo)) or is_in_use(repo):
            changes.warnings.append(
                f"Repo {repo} has a new folder on a file server, or a new member for one. Its containers reach that as "
                "their --user only after a moment in which none runs and no client is connected."
            )
        else:
            changes.do(f"give repo {repo} new namespaces", systemd.try_restart, view.unit)
    elif not (view or systemd.running_units(unit_names.view(repo))):
        align_data(config.engine_data(repo), wanted, changes)


def follow_ids(repo: str, changes: Changes) -> Again:
    """One repo's duty."""
    config = read_host_config()
    if repo in config.repos and view_of(repo):
        align_ids(repo, config, changes)
    seconds, folders = (_WAITING_SECONDS, [cgroups.jobs_cgroup(repo)]) if changes.warnings else (_REST_SECONDS, [])
    return Again(seconds, folders, [paths.HOST_CONFIG, members_file(repo)], settle_seconds=_SETTLE_SECONDS)


def namespace_gaps(data_root: str, mounts: Mounts) -> Iterator[str]:
    """Try what a daemon in a user namespace needs of this host. Nothing stays of it."""
    nearest = next(str(each) for each in (Path(data_root), *Path(data_root).parents) if each.is_dir())
    point = point_of(nearest, mounts)
    try:
        can_translate = namespaces.can_translate(point, mounts[point])
        with namespaces.new_namespaces("unshare", "--user") as pid:
            namespaces.write_map(pid, ids_of(0, (), False).id_map())
    except (GpugateError, OSError) as error:
        yield f"A repo's daemon needs a user namespace with all ids, and Linux 5.15 or newer. {error}"
        return
    if (trial := run(*_WITH_A_WHOLE_PROC, *_IN_A_NAMESPACE, _LAYERS, check=False)).code:
        yield (
            f"A user namespace cannot mount what containers need ({' '.join(trial.stderr.split())[:200]}). "
            "Boot the distribution's standard kernel, 5.15 or newer, on a host that is not itself a container."
        )
    if not can_translate:
        yield (
            f"gpugate_data_root: {data_root} is on {mounts[point].filesystem}, which cannot translate owners for a "
            "user namespace. Name a folder on local ext4, XFS or Btrfs."
        )
    for file in _SUBORDINATE_IDS:
        for owner, first, count in re.findall(r"^([^:\n]+):(\d+):(\d+)$", read_text(file) or "", re.MULTILINE):
            if int(first) + int(count) > FIRST_SHIFTED:
                yield f"{file} gives {excerpt(owner)} ids from {FIRST_SHIFTED} up, which repos use. Give it lower ones."


def hold(repo: str) -> NoReturn:
    """The view's main process. systemd has given it the outer mount namespace, with the host's state hidden."""
    ids = namespaces.among_mounts(namespaces.HOST_MOUNTS, partial(_prepare, repo), _PREPARATION_SECONDS)
    with namespaces.new_namespaces("unshare", "--user", "--net", "--ipc") as first:
        namespaces.write_map(first, ids.id_map())
        _keep_open(f"/proc/{first}/ns/user", USER_DESCRIPTOR)
        namespaces.join(f"/proc/{first}/ns/net")
        namespaces.join(f"/proc/{first}/ns/ipc")
        _furnish(ids)
        inner = (f"--target={first}", "--user", "unshare", "--mount", "--propagation=shared")
        with namespaces.new_namespaces("nsenter", *inner) as second:
            _keep_open(f"/proc/{second}/ns/mnt", MOUNT_DESCRIPTOR)
    cgroups.delegate_jobs(repo, ids.root)
    cgroups.become_holder(repo)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.sendto(b"READY=1", os.environ["NOTIFY_SOCKET"].replace("@", "\0", 1))
    os.execv("/bin/sleep", ["sleep", "infinity"])


def _prepare(repo: str) -> RepoIds:
    config = read_host_config()
    if repo not in config.repos:
        raise GpugateError(f"Repo {repo} is not set up. Run site.yml.")
    ids = wanted_ids(repo, config)
    align_data(config.engine_data(repo), ids, Changes(check_mode=False))
    return ids


def _keep_open(namespace: str, number: int) -> None:
    with open(namespace, "rb", 0) as file:
        os.dup2(file.fileno(), number)


def _furnish(ids: RepoIds) -> None:
    run("ip", "link", "set", "lo", "up")
    has_apparmor = apparmor.is_in_use()
    # /sys shows the interfaces of the network in which it was mounted.
    with namespaces.copy_of_mount("/sys/fs/cgroup") as cgroup_tree:
        with contextlib.suppress(GpugateError):
            run("umount", "--no-mtab", "--lazy", "/sys")
        run("mount", "--no-mtab", "--types=sysfs", "--options=ro,nosuid,nodev,noexec", "sysfs", "/sys")
        namespaces.attach(cgroup_tree, "/sys/fs/cgroup")
    if has_apparmor:
        apparmor.list_profile()
    make_directory(_WHOLE_PROC.parent, 0o700)
    make_directory(_WHOLE_PROC)
    run("mount", "--no-mtab", "--types=proc", "--options=nosuid,nodev,noexec", "proc", str(_WHOLE_PROC))
    make_directory(NODES_FOLDER)
    run("mount", "--no-mtab", "--types=tmpfs", "--options=mode=700", "nodes", str(NODES_FOLDER))
    IDS.write(IDS_FILE, ids)
    # The daemon makes what it needs there, and cannot touch root's own folder in it.
    Path(paths.VIEW_DIR.parent).chmod(0o1777)
