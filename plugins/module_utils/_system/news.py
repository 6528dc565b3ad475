"""Hearing from the kernel that the mounts, the routes or the firewall have changed, so that nobody need keep asking."""

from __future__ import annotations

import errno
import select
import socket
import weakref
from pathlib import Path

_NETLINK_NETFILTER, _NFTABLES = 12, 1 << 6
_LINKS_ADDRESSES_ROUTES_RULES_AND_SETTINGS = 0x1 | 0x10 | 0x40 | 0x80 | 1 << 23
_LEGACY_TABLES = Path("/proc/net/ip_tables_names")


class MountNews:
    """It is readable once after each change of the mount table, and needs no reading."""

    def __init__(self) -> None:
        # The table itself is always readable, and tells of a change by another flag.
        table, self._epoll = open("/proc/self/mountinfo", "rb", 0), select.epoll()  # noqa: SIM115
        self._epoll.register(table, select.EPOLLPRI)
        weakref.finalize(self, table.close)

    def fileno(self) -> int:
        return self._epoll.fileno()


class NetworkNews:
    def __init__(self) -> None:
        self._sockets: list[socket.socket] = []

    def take(self) -> bool:
        """Tell whether a link, a route or a rule may have changed since the last call. In doubt, one has."""
        if not self._sockets:
            self._subscribe()
            return True
        # The old iptables announces nothing.
        return any([*map(_drain, self._sockets), _LEGACY_TABLES.exists() and "filter" in _LEGACY_TABLES.read_text()])

    def of_the_firewall(self) -> list[socket.socket]:
        """Return what is readable from a change of nftables until the next `take`."""
        return [source for source in self._sockets if source.proto == _NETLINK_NETFILTER]

    def _subscribe(self) -> None:
        sources = {socket.NETLINK_ROUTE: _LINKS_ADDRESSES_ROUTES_RULES_AND_SETTINGS, _NETLINK_NETFILTER: _NFTABLES}
        try:
            for protocol, groups in sources.items():
                self._sockets.append(socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, protocol))
                self._sockets[-1].bind((0, groups))
        except OSError:
            while self._sockets:
                self._sockets.pop().close()


def _drain(source: socket.socket) -> bool:
    has_news = False
    while True:
        try:
            source.recv(1)
        except BlockingIOError:
            return has_news
        except OSError as error:
            # There was more than the socket holds.
            if error.errno != errno.ENOBUFS:
                raise
        has_news = True
