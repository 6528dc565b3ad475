"""What a run costs as repos and hosts are added."""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Mapping, Sequence

from lab import Host
from lab.playbook import converge, play

ROUNDS = 5


def variables(count: int) -> dict[str, object]:
    repos = [
        {"name": f"team-{n}", "users": ["alice"], "ports": 8000 + n, "grants": [f"nvidia.com/gpu={n % 2}"]}
        for n in range(count)
    ]
    return {"gpugate_repos": repos}


def verdict(label: str, figure: float, target: float) -> bool:
    print(f"{label:<58}{figure:>7.3g}   target {target:g}   {'met' if figure <= target else 'MISSED'}", flush=True)
    return figure <= target


def cost_stays_flat(small: Host, large: Host) -> bool:
    sizes = {small: 1, large: 50}
    for host, count in sizes.items():
        converge(host, variables(count))
    seconds: Mapping[Host, list[float]] = {host: [] for host in sizes}
    for turn in range(ROUNDS):
        for host in (small, large) if turn % 2 else (large, small):
            start = time.perf_counter()
            if converge(host, variables(sizes[host])).changed:
                raise SystemExit(f"A repeated run changed {host.name}.")
            seconds[host].append(time.perf_counter() - start)
    few, many = (statistics.median(seconds[host]) for host in sizes)
    print(f"A no-change run takes {few:.1f} s for 1 repo and {many:.1f} s for 50 (median of {ROUNDS}, interleaved).")
    calls = {host: converge(host, variables(count), "-vvv").module_calls for host, count in sizes.items()}
    grant_calls = play({large: variables(50)}, "playbooks/grants.yml", "-vvv").module_calls
    daemons = int(large.run("pgrep -c dockerd", check=False).stdout)
    return all(
        [
            verdict("Time for 50 repos over time for 1", many / few, 1.25),
            verdict("Module calls for 1 repo", calls[small], 20),
            verdict("Module calls for 50 repos", calls[large], calls[small]),
            verdict("Module calls of playbooks/grants.yml", grant_calls, 3),
            verdict("Daemons running for 50 unused repos", daemons, 0),
        ]
    )


def one_failure_stays_alone(hosts: Sequence[Host]) -> bool:
    failing, *others = hosts
    fleet = {failing: {"gpugate_repos": [{"name": "team", "users": ["nobody-here"]}]}}
    start = time.perf_counter()
    run = play({**fleet, **{host: variables(2) for host in others}}, check=False)
    print(f"A first run over {len(hosts)} hosts, one with an unknown user, takes {time.perf_counter() - start:.0f} s.")
    serving = [host for host in others if host.docker("team-1", "version", user="alice", check=False).code == 0]
    return all(
        [
            verdict("Failed hosts", run.count("failed"), 1) and run.count("failed", failing.name) == 1,
            verdict("Other hosts whose repos do not answer", len(others) - len(serving), 0),
        ]
    )


def main() -> int:
    hosts = [Host(f"bench{number}") for number in range(5)]
    try:
        flat = cost_stays_flat(hosts[0].create(), hosts[1].create())
        alone = one_failure_stays_alone([host.create() for host in hosts])
    finally:
        for host in hosts:
            host.destroy()
    return 0 if flat and alone else 1


if __name__ == "__main__":
    sys.exit(main())
