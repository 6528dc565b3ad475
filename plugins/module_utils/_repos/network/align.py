"""Bringing the network in line with the host's config. Ansible, the warden and each daemon call this."""

from __future__ import annotations

import time

from ..._base import paths
from ..._base.changes import Changes
from ..._base.duty import Again, fingerprint
from ..._base.files import locked, locked_unless, make_directory, read_text
from ..._declare.stored import HostConfig, read_host_config
from ..._system.news import NetworkNews
from ..._system.view import view_pid
from . import firewall, link
from .ports import Leases, read_leases, write_leases
from .resolver import RESOLVER_FILES, Resolver, host_resolver
from .screen import align_screen

_LOOK_SECONDS, _FULL_LOOK_SECONDS = 5.0, 120.0


def align_network(changes: Changes, config: HostConfig | None = None) -> None:
    """Only a run that passes a config with no repos removes the firewall. Missing settings take no protection away."""
    with locked_unless(changes.check_mode, paths.PLUMBING_LOCK):
        if config and not config.repos and firewall.is_present():
            changes.do("remove the firewall rules", firewall.remove)
        if config and not config.repos:
            align_screen(config, {}, changes)
        # Read under the lock, so that a slow caller cannot bring back rules that a run has just replaced.
        config = config or read_host_config()
        if not config.repos:
            return
        align_screen(config, read_leases(), changes)
        resolver = host_resolver(config.dns)
        if not firewall.is_loaded(config, resolver):
            changes.do("load the firewall rules", firewall.load, config, resolver)
        for repo in config.repos:
            text = resolver.resolv_conf(config.link(repo).host_address)
            if read_text(paths.resolv_conf(repo)) != text:
                changes.do(f"write {paths.resolv_conf(repo)}", _write_in_place, repo, text)
            if pid := view_pid(repo):
                _align_view(repo, config, resolver, pid, changes)


class NetworkKeeper:
    """The duty. Other tools flush every table, and DHCP changes resolvers.

    A full look starts a dozen programs, so it is taken after a sign of change, and otherwise seldom.
    """

    def __init__(self) -> None:
        self._news = NetworkNews()
        self._view_pids: list[int] = []
        self._signs: object = None
        self._due = 0.0

    def take_turn(self, changes: Changes) -> Again:
        config = read_host_config()
        files = [paths.HOST_CONFIG, firewall.receipt_file(), *RESOLVER_FILES, *map(paths.resolv_conf, config.repos)]
        signs = fingerprint(files), list(map(link.has_default_route, self._view_pids))
        if self._news.take() or signs != self._signs or time.monotonic() >= self._due:
            self._due = 0.0
            self._view_pids = list(filter(None, map(view_pid, config.repos)))
            align_network(changes)
            self._signs, self._due = signs, 0.0 if changes.warnings else time.monotonic() + _FULL_LOOK_SECONDS
        return Again(_LOOK_SECONDS, readable=self._news.of_the_firewall(), settle_seconds=0.5)


def publish_leases(leases: Leases) -> None:
    with locked(paths.PLUMBING_LOCK):
        write_leases(leases)
        if (config := read_host_config()).repos:
            # The duty is woken by the new rules, and says what there is to say.
            align_screen(config, leases, Changes(check_mode=False))
            firewall.load_tables(config, host_resolver(config.dns))


def _align_view(repo: str, config: HostConfig, resolver: Resolver, pid: int, changes: Changes) -> None:
    if not link.is_connected(config.link(repo), pid):
        with changes.warning_of(f"Repo {repo} has no network."):
            changes.do(f"connect {repo} to the host", link.connect, config.link(repo), pid)
    table = link.table(repo, config, resolver)
    with changes.warning_of(f"In repo {repo}, host-gateway does not reach gpugate_host_ports."):
        if not link.is_loaded(table, pid):
            changes.do(f"load the rules inside {repo}'s network", link.load, table, pid)


def _write_in_place(repo: str, text: str) -> None:
    """The view has the file itself mounted."""
    make_directory(paths.repo_config_dir(repo))
    paths.resolv_conf(repo).write_text(text)
    paths.resolv_conf(repo).chmod(0o644)
