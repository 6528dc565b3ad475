"""What is added to a repo's daemon.json each time that its daemon starts.

These depend on the host's state or are mere defaults. In the file, a change of one would restart every daemon.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from ipaddress import IPv4Network
from pathlib import Path
from typing import Any

from .._common import paths
from .._common.commands import run
from .._common.files import make_directory, to_json, write_atomically
from .._system.docker.image_store import CONTAINERD, store_in_use
from .._system.host_config import HostConfig
from .claim_specs import CLAIM_SPECS
from .config_files import STORE_FEATURE
from .network.address_pools import host_networks, pools_that_avoid

# As the daemon sees it. Its /run is private.
_COMPLETE_FILE = "/run/daemon.json"
_LOG_ROTATION = {"max-size": "100m", "max-file": "5"}
_ETHERNET_MTU = 1500


def completed(declared: Mapping[str, Any], store: str | None, taken: Sequence[IPv4Network]) -> dict[str, Any]:
    pools = pools_that_avoid(taken)
    return {
        "log-opts": _LOG_ROTATION,
        **({"default-address-pools": pools} if pools else {}),
        **declared,
        "cdi-spec-dirs": [str(paths.CDI_DIR), CLAIM_SPECS],
        "features": {**declared["features"], **({STORE_FEATURE: store == CONTAINERD} if store else {})},
    }


def prepare_daemon(repo: str, config: HostConfig, view_pid: int) -> str:
    """Return the file to start the daemon with."""
    declared = json.loads((paths.repo_config_dir(repo) / "daemon.json").read_text())
    taken = [IPv4Network(config.network), *host_networks()]
    complete = completed(declared, store_in_use(config.engine_data(repo)), taken)
    write_atomically(Path(f"/proc/{view_pid}/root{_COMPLETE_FILE}"), to_json(complete), 0o600)
    make_directory(Path(f"/proc/{view_pid}/root{CLAIM_SPECS}"))
    # The daemon's own pulls go over the link, and through none of its bridges.
    mtu = ("mtu", str(declared.get("mtu", _ETHERNET_MTU)))
    run("ip", "link", "set", config.link(repo).interface, *mtu)
    run("nsenter", f"--target={view_pid}", "--net", "ip", "link", "set", "eth0", *mtu)
    return _COMPLETE_FILE
