"""The veth pair that joins a repo's network namespace to the host."""

from __future__ import annotations

from pathlib import Path

from ..._common.commands import run
from ..._common.files import read_text
from ..._system.host_config import Link


def is_connected(link: Link, view_pid: int) -> bool:
    """The kernel's files tell, so the warden can ask often. A link that loses its address loses its routes too."""
    host_routes, repo_routes = (read_text(Path(f"/proc/{pid}/net/route")) or "" for pid in ("self", view_pid))
    return (
        f"\n{link.interface}\t" in host_routes
        and "\neth0\t00000000\t" in repo_routes
        and read_text(_loopback_routing(link)) == "1\n"
    )


def connect(link: Link, view_pid: int) -> None:
    disconnect(link)
    run("ip", "link", "add", link.interface, "type", "veth", "peer", "name", "eth0", "netns", str(view_pid))
    _loopback_routing(link).write_text("1")
    run("ip", "address", "add", f"{link.host_address}/29", "dev", link.interface)
    run("ip", "link", "set", link.interface, "up")
    steps = (
        f"address add {link.repo_address}/29 dev eth0",
        f"address add {link.loopback_address}/29 dev eth0",
        "link set eth0 up",
        f"route add default via {link.host_address}",
    )
    run("nsenter", f"--target={view_pid}", "--net", "ip", "-batch", "-", stdin="\n".join(steps) + "\n")


def disconnect(link: Link) -> None:
    run("ip", "link", "delete", link.interface, check=False)


def _loopback_routing(link: Link) -> Path:
    """It lets ports answer on the host's 127.0.0.1."""
    return Path("/proc/sys/net/ipv4/conf", link.interface, "route_localnet")
