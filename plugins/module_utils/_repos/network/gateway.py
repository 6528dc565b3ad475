"""Letting `host-gateway` reach the host's services.

To a repo's daemon that name is its own bridge, where the repo's published ports answer. So the name stays as it is, and
a table in the repo's namespace passes `gpugate_host_ports` on to the host.
"""

from __future__ import annotations

from pathlib import Path

from ..._common.commands import run
from ..._common.files import read_text, write_atomically
from ..._common.port_ranges import merged, spelt, without
from ..._system.host_config import HostConfig

_REMOVAL = "add table ip gpugate\ndelete table ip gpugate\n"


def table(repo: str, config: HostConfig) -> str:
    ports = without(merged(config.host_ports), config.repos[repo].ports)
    if not ports:
        return ""
    rule = (
        "ip daddr != 127.0.0.0/8 fib daddr type local "
        f"meta l4proto {{ tcp, udp }} th dport {{ {spelt(ports)} }} dnat to {config.link(repo).host_address}"
    )
    return f"""\
table ip gpugate {{
  chain from_bridges {{
    type nat hook prerouting priority -99; policy accept;
    iifname != "eth0" {rule}
  }}
  chain from_here {{
    type nat hook output priority -99; policy accept;
    {rule}
  }}
}}
"""


def is_loaded(text: str, view_pid: int) -> bool:
    """Only the daemon changes rules in that namespace, and only its own, so a note of what was loaded is enough."""
    return (read_text(_note(view_pid)) or "") == text


def load(text: str, view_pid: int) -> None:
    run("nsenter", f"--target={view_pid}", "--net", "nft", "-f", "-", stdin=_REMOVAL + text)
    write_atomically(_note(view_pid), text)


def _note(view_pid: int) -> Path:
    # The view's /run is its own, and ends with the namespace.
    return Path(f"/proc/{view_pid}/root/run/gateway.nft")
