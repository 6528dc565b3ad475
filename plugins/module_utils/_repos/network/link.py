"""The veth pair that joins a repo's network namespace to the host."""

from __future__ import annotations

from pathlib import Path

from ..._common.commands import run
from ..._system.host_config import Link


def connect(link: Link, view_pid: int) -> None:
    inside = ("nsenter", f"--target={view_pid}", "--net", "ip")
    # The default route comes last, so it stands for all the rest.
    if run(*inside, "route", "show", "default").stdout and Path("/sys/class/net", link.interface).exists():
        return
    disconnect(link)
    run("ip", "link", "add", link.interface, "type", "veth", "peer", "name", "eth0", "netns", str(view_pid))
    # Lets ports answer on the host's 127.0.0.1.
    Path("/proc/sys/net/ipv4/conf", link.interface, "route_localnet").write_text("1")
    run("ip", "address", "add", f"{link.host_address}/29", "dev", link.interface)
    run("ip", "link", "set", link.interface, "up")
    steps = (
        f"address add {link.repo_address}/29 dev eth0",
        f"address add {link.loopback_address}/29 dev eth0",
        "link set eth0 up",
        f"route add default via {link.host_address}",
    )
    run(*inside, "-batch", "-", stdin="\n".join(steps) + "\n")


def disconnect(link: Link) -> None:
    run("ip", "link", "delete", link.interface, check=False)
