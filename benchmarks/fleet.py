"""What a run costs beside the release's, and as repos are added."""

from __future__ import annotations

import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lab import Host, release
from lab.playbook import Run, play
from lab.process import PROJECT

ROUNDS = 5


def variables(count: int) -> dict[str, object]:
    repos = [
        {"name": f"team-{n}", "users": ["alice"], "ports": 8000 + n, "grants": [f"nvidia.com/gpu={n % 2}"]}
        for n in range(count)
    ]
    return {"gpugate_repos": repos}


@dataclass(frozen=True)
class Setup:
    host: Host
    repos: int
    tree: Path = PROJECT

    def run(self, *arguments: str) -> Run:
        # With an environment of its own, a run starts cold, as an operator's does.
        return play({self.host: variables(self.repos)}, "site.yml", *arguments, cwd=self.tree, env={})


def verdict(label: str, figure: float, target: float) -> bool:
    print(f"{label:<58}{figure:>7.3g}   target {target:g}   {'met' if figure <= target else 'MISSED'}", flush=True)
    return figure <= target


def idle_seconds(*setups: Setup) -> list[float]:
    """Converge each host, and return the median times of its runs with nothing to change, taken in turn."""
    seconds: dict[Setup, list[float]] = {setup: [] for setup in setups}
    for setup in setups:
        setup.run()
    for turn in range(ROUNDS):
        for setup in setups[:: 1 if turn % 2 else -1]:
            start = time.perf_counter()
            if setup.run().changed:
                raise SystemExit(f"A repeated run changed {setup.host.name}.")
            seconds[setup].append(time.perf_counter() - start)
    return [statistics.median(seconds[setup]) for setup in setups]


def no_slower_than_the_release(first: Host, second: Host) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        released = release.export(release.LATEST, Path(folder))
        setups = {"This tree": Setup(first, 1), release.LATEST: Setup(second, 1, released)}
        now, then = times = idle_seconds(*setups.values())
        runs = [setup.run("-vvv") for setup in setups.values()]
    for name, seconds, run in zip(setups, times, runs):
        commands = run.stdout.count("SSH: EXEC ")
        print(f"{name}: a no-change run takes {seconds:.1f} s, {run.module_calls} modules and {commands} SSH commands.")
    return all(
        [
            verdict(f"Time over that of {release.LATEST}", now / then, 1),
            verdict("Module calls", runs[0].module_calls, runs[1].module_calls),
        ]
    )


def cost_stays_flat(first: Host, second: Host) -> bool:
    small, large = Setup(first, 1), Setup(second, 50)
    few, many = idle_seconds(small, large)
    print(f"A no-change run takes {few:.1f} s for 1 repo and {many:.1f} s for 50.")
    grant_calls = play({second: variables(50)}, "playbooks/grants.yml", "-vvv").module_calls
    daemons = int(second.run("pgrep -c dockerd", check=False).stdout)
    return all(
        [
            verdict("Time for 50 repos over time for 1", many / few, 1.25),
            verdict("Module calls for 50 repos", large.run("-vvv").module_calls, small.run("-vvv").module_calls),
            verdict("Module calls of playbooks/grants.yml", grant_calls, 1),
            verdict("Daemons running for 50 unused repos", daemons, 0),
        ]
    )


def one_failure_stays_alone(hosts: Sequence[Host]) -> bool:
    failing, *others = hosts
    fleet = {failing: {"gpugate_repos": [{"name": "team", "users": ["nobody-here"]}]}}
    run = play({**fleet, **{host: variables(2) for host in others}}, check=False)
    serving = [host for host in others if host.docker("team-1", "version", user="alice", check=False).code == 0]
    return all(
        [
            verdict("Failed hosts", run.count("failed"), 1) and run.count("failed", failing.name) == 1,
            verdict("Other hosts whose repos do not answer", len(others) - len(serving), 0),
        ]
    )


def main() -> int:
    first, second = hosts = [Host("bench0"), Host("bench1")]
    try:
        quick = no_slower_than_the_release(first.create(), second.create())
        flat = cost_stays_flat(first, second.create())
        alone = one_failure_stays_alone([host.create() for host in hosts])
    finally:
        for host in hosts:
            host.destroy()
    return 0 if quick and flat and alone else 1


if __name__ == "__main__":
    sys.exit(main())
