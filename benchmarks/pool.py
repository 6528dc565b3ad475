"""What the pool costs, at rest and under load: PYTHONPATH=molecule python -m benchmarks.pool [--help]"""

from __future__ import annotations

import argparse
import contextlib
import subprocess
from collections.abc import Iterator
from pathlib import Path

from lab import Host, snapshot
from lab.playbook import converge

PROBE = Path(__file__).with_name("pool_probe.py")
REPOS = [
    {"name": "bench", "grants": ["nvidia.com/gpu=0"], "pool": {"cards": 1}},
    {"name": "rival", "pool": {"cards": 1}},
    {"name": "frozen", "pool": {"cards": 1}},
]
PARTS = ("idle", "runs", "queues")


@contextlib.contextmanager
def host_with(repo_count: int) -> Iterator[Host]:
    others = [{"name": f"other{number}", "pool": {"cards": 1}} for number in range(len(REPOS), repo_count)]
    host = Host("bench-pool")
    try:
        variables = {"gpugate_pool": {"devices": ["nvidia.com/gpu=1"]}, "gpugate_repos": [*REPOS, *others]}
        converge(snapshot.restore(host), variables)
        yield host
    finally:
        host.destroy()


def probe(host: Host, *arguments: object) -> None:
    command = " ".join(map(str, ("python3 -u -", *arguments)))
    subprocess.run(host.argv(f"{command} && echo"), input=PROBE.read_bytes(), timeout=1800, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append", help="a part to measure; by default, all")
    parser.add_argument("--repos", type=int, default=30, help="on the idle host")
    parser.add_argument("--jobs", type=int, default=1000, help="in each of the three queues")
    parser.add_argument("--waiters", type=int, default=500, help="of the first queue's jobs, so fewer than those")
    parser.add_argument("--rounds", type=int, default=5, help="of the slow cases; the quick ones get three times that")
    options = parser.parse_args()
    parts = options.only or PARTS
    if "idle" in parts:
        with host_with(options.repos) as host:
            probe(host, "idle", options.repos)
    if "runs" in parts or "queues" in parts:
        with host_with(len(REPOS)) as host:
            for repo in REPOS:
                host.load_busybox(str(repo["name"]))
            if "runs" in parts:
                probe(host, "runs", options.rounds)
            if "queues" in parts:
                probe(host, "queues", options.rounds, options.jobs, options.waiters)


if __name__ == "__main__":
    main()
