"""Bringing the live plumbing in line with the host's config. Ansible, the warden and each daemon call this."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from contextlib import AbstractContextManager

from ..._common import paths
from ..._common.files import locked, read_text
from ..host_config import HostConfig, read_host_config
from . import data_root, firewall, link, view
from .resolver import host_resolver


def _lock(check_mode: bool = False) -> AbstractContextManager[None]:
    return contextlib.nullcontext() if check_mode else locked(paths.RUN_DIR / "plumbing.lock")


def align_network(config: HostConfig | None = None, check_mode: bool = False) -> bool:
    """Return whether the firewall or a resolv.conf was out of line."""
    with _lock(check_mode):
        # Read under the lock, so that a slow caller cannot bring back rules that a run has just replaced.
        config = config or read_host_config()
        resolver = host_resolver(config.dns)
        stale_rules = not firewall.is_loaded(config, resolver) if config.repos else firewall.is_present()
        wanted = {
            paths.repo_config_dir(repo) / "resolv.conf": resolver.resolv_conf(config.link(repo).host_address)
            for repo in config.repos
        }
        stale_files = {path: text for path, text in wanted.items() if read_text(path) != text}
        if not check_mode:
            for path, text in stale_files.items():
                # In place, since the view has the file itself mounted.
                path.write_text(text)
                path.chmod(0o644)
            if stale_rules and config.repos:
                firewall.load(config, resolver)
            elif stale_rules:
                firewall.remove()
    return stale_rules or bool(stale_files)


def align_view(repo: str, folders: Sequence[str], check_mode: bool = False) -> list[str]:
    """Show the folders to the repo's daemon, if it has namespaces yet. Return those that it did not see."""
    pid = view.view_pid(repo)
    missing = view.unseen(pid, folders) if pid else []
    if pid and missing and not check_mode:
        with _lock():
            for folder in view.unseen(pid, missing):
                view.show(repo, pid, folder)
    return missing


def align_data_root(config: HostConfig, check_mode: bool = False) -> bool:
    """Return whether the data root lacked its seal."""
    with _lock(check_mode):
        lacking = bool(config.repos) and data_root.lacks_seal(config.data_root)
        if lacking and not check_mode:
            data_root.seal(config.data_root)
    return lacking


def align_link(config: HostConfig, repo: str, pid: int) -> None:
    with _lock():
        link.connect(config.link(repo), pid)
