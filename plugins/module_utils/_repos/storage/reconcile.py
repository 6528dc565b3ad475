"""Bringing the mounts in line with the host's config. Ansible, the warden and each daemon call this."""

from __future__ import annotations

import contextlib
import hashlib
import os

from ..._common import paths
from ..._common.changes import Changes
from ..._common.files import locked_unless, read_text, to_json, write_atomically
from ..._gate.policy.bind_roots import RootFacts, facts_document
from ..._system import unit_names
from ..._system.cgroups import gate_processes
from ..._system.host_config import HostConfig
from ..._system.mounts import Mounts, mounts_below, read_mounts
from ..._system.namespace import Namespace, identity
from . import data_root
from .view import show_folders, show_mounts_below, view_of

# After this, a caller goes on without the repo's folders.
FOLDER_SECONDS = 10


def holding_mounts(repo: str, changes: Changes) -> contextlib.AbstractContextManager[None]:
    """Each repo has a lock of its own, since a dead file server blocks whoever looks at it."""
    return locked_unless(changes.check_mode, paths.mounts_lock(repo), FOLDER_SECONDS)


def align_mounts(repo: str, config: HostConfig, changes: Changes) -> None:
    """Follow the folders that were mounted, remounted or replaced. One that cannot be shown is a warning."""
    workspace, folders = str(config.workspace(repo)), config.repos[repo].read_only_paths
    with holding_mounts(repo, changes):
        _align_gate(repo, config, changes)
        on_host = read_mounts()
        if view := view_of(repo):
            show_folders(view, [str(paths.repo_config_dir(repo)), *folders], changes)
            for folder in folders:
                show_mounts_below(view, folder, on_host, changes)
            # NetworkManager and others replace the host's file, which takes our mount off it.
            if view.lacks(str(paths.resolv_conf(repo)), "/etc/resolv.conf"):
                changes.do(f"give {repo} its resolv.conf", view.show, str(paths.resolv_conf(repo)), "/etc/resolv.conf")
        facts = to_json(facts_document({root: _facts(root, on_host) for root in (workspace, *folders)}))
        if not changes.check_mode and read_text(paths.bind_roots(repo)) != facts:
            write_atomically(paths.bind_roots(repo), facts)


def align_data_root(config: HostConfig, changes: Changes) -> None:
    with locked_unless(changes.check_mode, paths.PLUMBING_LOCK):
        if config.repos and data_root.lacks_seal(config.data_root):
            changes.do(f"mount {config.data_root} nosuid,nodev", data_root.seal, config.data_root)


def _align_gate(repo: str, config: HostConfig, changes: Changes) -> None:
    """A gate's sandbox holds the folders themselves, and so would miss one that was restored from a copy."""
    writable = {str(config.workspace(repo)), str(paths.gate_counters(repo).parent)}
    readable = {str(paths.STATE_DIR), str(paths.repo_config_dir(repo)), str(paths.engine_socket(repo))}
    for pid in gate_processes(repo)[:1]:
        gate = Namespace(unit_names.gate(repo), pid)
        for path in sorted(writable | readable):
            with changes.warning_of(f"{gate.unit} cannot see {path}."):
                if gate.lacks(path) and os.path.exists(f"/proc/{pid}/root/"):
                    changes.do(f"show {path} to {gate.unit}", gate.show, path, None, path in writable)


def _facts(root: str, on_host: Mounts) -> RootFacts:
    below = mounts_below(root, on_host)
    return RootFacts(
        edition=hashlib.sha256(repr((identity(root), below)).encode()).hexdigest()[:8],
        mounts=tuple(os.path.relpath(point, root) for point in below if below[point].filesystem != "autofs"),
    )
