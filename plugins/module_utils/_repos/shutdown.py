"""Ending all of a repo's containers: each gets its own stop signal, once, and its own timeout.

The daemon is stopped first. It would take these for stops by hand, and `unless-stopped` would not survive a reboot.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .._access.containers import Container, FindCgroups, all_containers, stored_container
from .._access.enforce import put_on_record
from .._access.host import Host
from .._access.stops import KILL_SECONDS, Stop
from .._base.errors import GpugateError
from .._declare.stored import read_host_config
from .._system import cgroups
from .._system.engine.files import containers_folder
from .._system.engine.logs import LastWords
from .._system.engine.process import emptying_outputs

# No tenant holds up a reboot for longer. systemd gives up on a clean one after 30 minutes.
LONGEST_SHUTDOWN_SECONDS = 600

_POLL_SECONDS = 0.05
_LAST_ROUNDS = 20


def grace_seconds(own_timeout: int, longest: int) -> int:
    return longest if own_timeout < 0 else min(own_timeout, longest)


def plan_stops(
    repo: str, reason: str, longest_seconds: int, find: FindCgroups = cgroups.container_cgroups
) -> list[Stop]:
    return [
        Stop(holder, reason, grace_seconds(stored_container(repo, holder.id).stop_seconds, longest_seconds))
        for holder in all_containers(repo, find)
    ]


def record_end_of_containers(stops: Sequence[Stop], host: Host, lock_seconds: float = 180) -> list[Stop]:
    """Return the stops, each with what remains of an earlier one."""
    if not stops:
        return []
    with host.ledger.lock(lock_seconds):
        return put_on_record(host, stops)


def end_containers(repo: str, stops: Sequence[Stop], find: FindCgroups = cgroups.container_cgroups) -> None:
    found = find(repo)
    with ThreadPoolExecutor(max(1, len(stops))) as pool:
        list(pool.map(lambda stop: _end(repo, stop, found.get(stop.holder.id)), stops))


def kill_the_rest(repo: str) -> None:
    """Kill the shims, and any build step that the daemon left."""
    for cgroup in (cgroups.jobs_cgroup(repo), cgroups.engine_cgroup(repo)):
        _kill(cgroup)
    cgroups.withdraw_controllers(repo)


def _end(repo: str, stop: Stop, cgroup: Path | None) -> None:
    container = Container(stop.holder, cgroup)
    deadline = time.monotonic() + (stop.pending_seconds or stop.grace_seconds)
    words = LastWords()
    # The shims are what is left of the daemon's unit.
    shims = cgroups.processes(cgroups.engine_cgroup(repo))
    with emptying_outputs(shims, stop.holder.id, words.hear) as empty_outputs:
        if not stop.pending_seconds:
            container.send_stop_signal()
        while not container.ends_within(_POLL_SECONDS) and time.monotonic() < deadline:
            empty_outputs()
        container.kill()
        container.ends_within(KILL_SECONDS)
        # The shim is a little behind the job.
        for _round in range(_LAST_ROUNDS):
            time.sleep(_POLL_SECONDS)
            if not empty_outputs():
                break
    with contextlib.suppress(GpugateError):
        words.add_to_log(containers_folder(read_host_config().engine_data(repo)) / stop.holder.id)


def _kill(cgroup: Path) -> None:
    """It asks nothing of systemd, which is busy with the shutdown. A process on a lost card never dies."""
    cgroups.kill(cgroup)
    deadline = time.monotonic() + KILL_SECONDS
    while cgroups.start_of(cgroup) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
