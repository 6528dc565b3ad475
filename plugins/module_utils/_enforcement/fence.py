"""The fence: the device nodes that the kernel lets each repo's slice open.

The list is set at run time only. Numbers can change at boot, so each boot starts with every fence closed.
"""

from __future__ import annotations

from collections.abc import Sequence

from .._grants.grant import ACTIVE, Grant
from .._system import systemd, unit_names
from .live_devices import LiveDevices

# Making a node is harmless, and unpacking an image needs it.
CLOSED = ("char-* m", "block-* m")


def openings(repo: str, grants: Sequence[Grant], live: LiveDevices) -> set[str]:
    devices = [live.catalog.devices[g.device] for g in grants if g.repo == repo and g.state == ACTIVE]
    nodes = {node.path for device in devices for node in device.nodes + device.shared_nodes}
    return {f"{live.numbers[node]} rw" for node in nodes if node in live.numbers}


def standing_fences() -> dict[str, set[str]]:
    """Return the rules of each repo whose slice is up. The others get theirs when their daemon starts."""
    fences = {}
    for unit, properties in systemd.show(["gpugate-*.slice"], "ActiveState", "DevicePolicy", "DeviceAllow").items():
        repo = unit_names.repo_of_slice(unit)
        if repo and properties["ActiveState"] == ["active"]:
            enforced = properties["DevicePolicy"] == ["closed"]
            fences[repo] = set(properties.get("DeviceAllow", [])) if enforced else set()
    return fences


def set_fence(repo: str, opened: set[str]) -> None:
    # Editing a unit file and reloading changes what systemd shows, but not what the kernel enforces.
    rules = [f"DeviceAllow={rule}" for rule in ("", *CLOSED, *sorted(opened))]
    systemd.systemctl("set-property", "--runtime", unit_names.slice_of(repo), "DevicePolicy=closed", *rules)


def align_fences(grants: Sequence[Grant], live: LiveDevices, check_mode: bool = False) -> list[str]:
    """Make the fences match the grants, and return the repos whose fence did not."""
    standing = standing_fences()
    wanted = {repo: openings(repo, grants, live) for repo in standing}
    differing = [repo for repo in standing if standing[repo] != {*CLOSED, *wanted[repo]}]
    if not check_mode:
        # Close everywhere before opening anywhere, so that a card that changes hands is never open to both.
        for repo in differing:
            if standing[repo] - {*CLOSED, *wanted[repo]} and wanted[repo] - standing[repo]:
                set_fence(repo, wanted[repo] & standing[repo])
        for repo in sorted(differing, key=lambda repo: bool(wanted[repo] - standing[repo])):
            set_fence(repo, wanted[repo])
    return differing


def close_fences() -> None:
    for repo, rules in standing_fences().items():
        if rules != set(CLOSED):
            set_fence(repo, set())
