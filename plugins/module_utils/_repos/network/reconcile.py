"""Bringing the network in line with the host's config. Ansible, the warden and each daemon call this."""

from __future__ import annotations

from ..._common import paths
from ..._common.changes import Changes
from ..._common.files import locked_unless, make_directory, read_text
from ..._system.host_config import HostConfig, read_host_config
from ..storage.view import view_pid
from . import firewall, link
from .resolver import host_resolver


def align_network(changes: Changes, config: HostConfig | None = None) -> None:
    """Only a run that passes a config with no repos removes the firewall. Missing settings take no protection away."""
    with locked_unless(changes.check_mode, paths.PLUMBING_LOCK):
        if config and not config.repos and firewall.is_present():
            changes.do("remove the firewall rules", firewall.remove)
        # Read under the lock, so that a slow caller cannot bring back rules that a run has just replaced.
        config = config or read_host_config()
        if not config.repos:
            return
        resolver = host_resolver(config.dns)
        if not firewall.is_loaded(config, resolver):
            changes.do("load the firewall rules", firewall.load, config, resolver)
        for repo in config.repos:
            text = resolver.resolv_conf(config.link(repo).host_address)
            if read_text(paths.resolv_conf(repo)) != text:
                changes.do(f"write {paths.resolv_conf(repo)}", _write_in_place, repo, text)
            if (pid := view_pid(repo)) and not link.is_connected(config.link(repo), pid):
                with changes.warning_of(f"Repo {repo} has no network."):
                    changes.do(f"connect {repo} to the host", link.connect, config.link(repo), pid)


def _write_in_place(repo: str, text: str) -> None:
    """The view has the file itself mounted."""
    make_directory(paths.repo_config_dir(repo))
    paths.resolv_conf(repo).write_text(text)
    paths.resolv_conf(repo).chmod(0o644)
