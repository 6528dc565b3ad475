"""Showing a repo's daemon and gate the host's folders as they are now."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ..._access.members import members_file
from ..._base import paths
from ..._base.changes import Changes
from ..._base.duty import Again
from ..._base.errors import GpugateError
from ..._base.files import locked, locked_unless, make_directory, read_text, write_atomically
from ..._cards.live import read_live_devices
from ..._declare.stored import HostConfig, read_host_config
from ..._gate.policy.folders import ROOTS_FILE, BindRoots, RootFacts, is_reserved, root_of
from ..._system import systemd, unit_names
from ..._system.cgroups import engine_cgroup, gate_cgroup, gate_processes, holder_cgroup, processes
from ..._system.mounts import Mounts, Namespace, identity, mounts_below, open_to_root, read_mounts
from ..._system.news import MountNews
from ..._system.view import View, shared_directories, show_folders, show_mounts_below, show_nodes, view_of
from ..members import recorded_homes
from .host_folders import HostFolder, host_folders
from .owners import align_data, own_mounts
from .seal import seal_mounts

# After this, a caller goes on without the repo's folders.
FOLDER_SECONDS = 10
_RESOLV_CONF = "/etc/resolv.conf"
# A daemon reads these, whose files may be for root alone.
_DAEMONS_FOLDERS = (str(paths.CDI_DIR), "/etc/docker/certs.d")
# Until the next turn, if no sign comes. A file server gives none of what is done on other machines.
_NEW_GATE_SECONDS, _RETRY_SECONDS, _OWN_FOLDERS_SECONDS, _REST_SECONDS = 0.25, 2.0, 30.0, 300.0


def holding_mounts(repo: str, changes: Changes) -> contextlib.AbstractContextManager[None]:
    """Each repo has a lock of its own, since a dead file server blocks whoever looks at it."""
    return locked_unless(changes.check_mode, paths.mounts_lock(repo), FOLDER_SECONDS)


def align_mounts(repo: str, config: HostConfig, changes: Changes) -> None:
    """Follow the folders that were mounted, remounted or replaced. One that cannot be shown is a warning."""
    workspace, folders = str(config.workspace(repo)), config.repos[repo].read_only_paths
    with holding_mounts(repo, changes):
        gates = _started_gates(repo)
        for gate in gates:
            _align_gate(gate, repo, config, changes)
        on_host, view = read_mounts(), view_of(repo)
        has_listed = config.repos[repo].writable_paths or config.repos[repo].homes
        listed = host_folders(repo, config, recorded_homes(), on_host) if has_listed else []
        changes.warnings += dict.fromkeys(
            f"Repo {repo} is kept out: {each.obstacle}" for each in listed if each.is_unsafe
        )
        shown = [each for each in listed if not each.obstacle]
        withdrawn = _shown_before(repo) - {(each.real, each.is_writable) for each in shown}
        for namespace in filter(None, (view, *gates)):
            for root, _is_writable in sorted(withdrawn):
                changes.do(f"hide {root} from {namespace.unit}", namespace.hide, root)
        reachable = open_to_root(on_host)
        if view:
            _align_view(view, repo, config, [each.real for each in shown], on_host, changes)
        for each in shown:
            for namespace in (*([_view_for(each, view)] if view else []), *gates):
                show_folders(namespace, [each.real], changes, each.is_writable)
                show_mounts_below(namespace, each.real, reachable, changes, each.is_writable)
        if not changes.check_mode:
            roots = {workspace: _facts(workspace, reachable), **{root: _facts(root, on_host) for root in folders}}
            roots |= {
                each.real: _listed_facts(each, reachable) for each in sorted(listed, key=lambda f: not f.obstacle)
            }
            if view:
                roots = with_outdated(roots, _recorded_roots(repo), _mounted_volumes(repo))
            _tell_gates(repo, workspace, roots, gates)


def _align_view(view: View, repo: str, config: HostConfig, spare: list[str], on_host: Mounts, changes: Changes) -> None:
    workspace, as_on_disk = str(config.workspace(repo)), view.translating()
    seal_mounts(config, repo, on_host, changes)
    show_folders(as_on_disk, [workspace], changes, writable=True)
    show_mounts_below(as_on_disk, workspace, open_to_root(on_host), changes, writable=True)
    # NetworkManager and others replace the host's file, which takes our mount off it.
    if view.lacks(str(paths.resolv_conf(repo)), _RESOLV_CONF):
        changes.do(f"give {repo} its resolv.conf", view.show, str(paths.resolv_conf(repo)), _RESOLV_CONF)
    folders = sorted(config.repos[repo].read_only_paths)
    show_folders(as_on_disk, folders, changes)
    for folder in folders:
        show_mounts_below(as_on_disk, folder, on_host, changes, spare=spare)


def _view_for(folder: HostFolder, view: View) -> View:
    if folder.owner is None or not folder.is_writable:
        return view.translating()
    return view.translating(view.ids().home_map(folder.owner, folder.groups))


def show_data(view: View, data: Path) -> None:
    """For a daemon that is about to start. Its data may have been replaced since the last one stopped."""
    real, changes = os.path.realpath(data), Changes(check_mode=False)
    align_data(data, view.ids(), changes)
    if view.lacks(real, str(data)):
        view.show(real, str(data), writable=True)
    own = own_mounts(data)
    for point in mounts_below(real, read_mounts()):
        shown, target = view if point in own else view.translating(), str(data / os.path.relpath(point, real))
        if shown.lacks(point, target):
            shown.show(point, target, writable=True)


def _mounted_volumes(repo: str) -> list[str]:
    """They are in the daemon's own mount namespace, as its shims are."""
    for pid in processes(engine_cgroup(repo)):
        with contextlib.suppress(OSError):
            if volumes := [each.parent.name for each in map(Path, read_mounts(pid)) if each.name == "_data"]:
                return volumes
            if Path(f"/proc/{pid}").stat().st_uid:
                break
    return []


def with_outdated(
    roots: Mapping[str, RootFacts], before: Mapping[str, RootFacts], mounted_volumes: Collection[str]
) -> dict[str, RootFacts]:
    """A volume that is mounted when its root is replaced stays on the old folder until it is unmounted.

    Asking the volume itself would hang where the old folder's server is gone, and its name tells nothing after a boot.
    """

    def outdated(root: str) -> dict[str, str]:
        last, now = before.get(root, RootFacts()), roots[root]
        own = (name for name in mounted_volumes if is_reserved(name) and root_of(name) == root)
        shown = {name: last.outdated.get(name, last.identity) for name in own}
        return {name: folder for name, folder in shown.items() if folder not in ("", now.identity)}

    return {root: replace(facts, outdated=outdated(root)) for root, facts in roots.items()}


class MountKeeper:
    """One repo's duty."""

    def __init__(self, repo: str) -> None:
        self._repo, self._news = repo, MountNews()

    def take_turn(self, changes: Changes) -> Again:
        repo, config = self._repo, read_host_config()
        files = [paths.HOST_CONFIG, paths.gate_socket(repo)]
        # A repo that is being removed loses its socket first.
        if not (repo in config.repos and paths.gate_socket(repo).exists()):
            return Again(_REST_SECONDS, files=files, settle_seconds=0.5)
        align_mounts(repo, config, changes)
        own = _own_folders(repo, config)
        seconds = _OWN_FOLDERS_SECONDS if own else _REST_SECONDS
        # No sign comes when the last container lets go of an outdated volume.
        if changes.actions or changes.warnings or any(each.outdated for each in _recorded_roots(repo).values()):
            seconds = _RETRY_SECONDS
        if gate_cgroup(repo).exists() and not any(_folders_note(pid).exists() for pid in gate_processes(repo)):
            seconds = _NEW_GATE_SECONDS
        files += [gate_cgroup(repo), paths.bind_roots(repo), Path(_RESOLV_CONF), paths.resolv_conf(repo)]
        # Any folder on the way to one can be replaced, or opened to others.
        files += {way for folder in (*own, *_gate_paths(repo, config)) for way in (folder, *folder.parents) if way.name}
        if config.repos[repo].writable_paths or config.repos[repo].homes:
            files += map(members_file, config.repos)
        return Again(seconds, files=files, readable=[self._news], settle_seconds=0.5)


def _own_folders(repo: str, config: HostConfig) -> set[Path]:
    declared = config.repos[repo]
    homes = recorded_homes(repo).get(repo, {}).values() if declared.homes else ()
    listed = (*declared.read_only_paths, *declared.writable_paths, *homes)
    return {Path(path) for each in listed for path in (each, os.path.realpath(each))}


def keep_shared(repo: str, changes: Changes) -> Again:
    """One repo's duty, for what every view needs. NVIDIA's nodes and the folders of its sockets are often made anew."""
    folders, nodes = [*_DAEMONS_FOLDERS, *shared_directories()], []
    if view := view_of(repo):
        hooks, nodes = paths.hook_socket(repo).parent, sorted(read_live_devices().numbers)
        with locked(paths.shared_lock(repo), FOLDER_SECONDS):
            make_directory(hooks)
            show_folders(view, [str(hooks)], changes)
            show_folders(view.translating(), folders, changes)
            show_nodes(view, nodes)
    files = [paths.SHARED_DIRECTORIES, holder_cgroup(repo), paths.hook_socket(repo).parent, *map(Path, folders + nodes)]
    seconds = _RETRY_SECONDS if changes.actions or changes.warnings else _REST_SECONDS
    # The holder makes its cgroup a moment before it enters.
    if not view and holder_cgroup(repo).exists():
        seconds = _NEW_GATE_SECONDS
    return Again(seconds, [paths.CDI_DIR, *{Path(node).parent for node in nodes}], files)


def _started_gates(repo: str) -> list[Namespace]:
    """systemd adds no mount to a unit that is still starting."""
    unit, pids = unit_names.gate(repo), gate_processes(repo)[:1]
    is_new = pids and not _folders_note(pids[0]).exists()
    if is_new and systemd.show([unit], "ActiveState")[unit]["ActiveState"] != ["active"]:
        return []
    return [Namespace(unit, pid) for pid in pids]


def _align_gate(gate: Namespace, repo: str, config: HostConfig, changes: Changes) -> None:
    """A gate's sandbox holds the folders themselves, and so would miss one that was restored from a copy."""
    for path, is_writable in _gate_paths(repo, config).items():
        with changes.warning_of(f"{gate.unit} cannot see {path}."):
            if gate.lacks(str(path)) and os.path.exists(f"/proc/{gate.pid}/root/"):
                changes.do(f"show {path} to {gate.unit}", gate.show, str(path), None, is_writable)


def _gate_paths(repo: str, config: HostConfig) -> dict[Path, bool]:
    """Return what a gate's sandbox holds, and whether for writing."""
    readable = (paths.STATE_DIR, paths.repo_config_dir(repo), paths.engine_socket(repo))
    return {**dict.fromkeys(readable, False), config.workspace(repo): True, paths.gate_counters(repo).parent: True}


def _shown_before(repo: str) -> set[tuple[str, bool]]:
    """Return the writable paths and homes that were open at the last turn, and whether each was for writing."""
    roots = _recorded_roots(repo)
    return {(root, each.is_writable) for root, each in roots.items() if each.listed_as and not each.obstacle}


def _recorded_roots(repo: str) -> Mapping[str, RootFacts]:
    try:
        return (ROOTS_FILE.read(paths.bind_roots(repo)) or BindRoots({})).roots
    except GpugateError:
        return {}


def _tell_gates(repo: str, workspace: str, roots: dict[str, RootFacts], gates: Sequence[Namespace]) -> None:
    with contextlib.suppress(OSError):
        roots[workspace] = replace(roots[workspace], group=os.stat(workspace).st_gid)
    facts = ROOTS_FILE.text(BindRoots(roots))
    if read_text(paths.bind_roots(repo)) != facts:
        write_atomically(paths.bind_roots(repo), facts)
    for gate in gates:
        with contextlib.suppress(OSError):
            _folders_note(gate.pid).touch()


def _folders_note(gate_pid: int) -> Path:
    return Path(f"/proc/{gate_pid}/root{paths.GATE_HAS_FOLDERS}")


def _listed_facts(folder: HostFolder, on_host: Mounts) -> RootFacts:
    return replace(
        _facts(folder.real, on_host),
        listed_as=folder.listed_as,
        is_writable=folder.is_writable,
        owner=folder.owner,
        obstacle=folder.obstacle,
    )


def _facts(root: str, on_host: Mounts) -> RootFacts:
    below, folder = mounts_below(root, on_host), identity(root)
    return RootFacts(
        edition=hashlib.sha256(repr((folder, below)).encode()).hexdigest()[:8],
        identity="{}:{}".format(*folder) if folder else "",
        mounts=tuple(os.path.relpath(point, root) for point in below if below[point].filesystem != "autofs"),
    )
