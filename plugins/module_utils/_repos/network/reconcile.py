"""Bringing the network in line with the host's config. Ansible, the warden and each daemon call this."""

from __future__ import annotations

from ..._common import paths
from ..._common.files import locked, locked_unless, read_text
from ..._system.host_config import HostConfig, read_host_config
from . import firewall, link
from .resolver import host_resolver


def align_network(config: HostConfig | None = None, check_mode: bool = False) -> bool:
    """Return whether the firewall or a resolv.conf was out of line."""
    with locked_unless(check_mode, paths.PLUMBING_LOCK):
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


def align_link(config: HostConfig, repo: str, pid: int) -> None:
    with locked(paths.PLUMBING_LOCK):
        link.connect(config.link(repo), pid)
