"""What an idle warden takes of a core with 30 repos, its children included: python -m benchmarks.warden"""

from __future__ import annotations

import time

from lab import Host, snapshot
from lab.playbook import converge

REPOS, BUSY_REPOS, SECONDS = 30, 3, 120


def declared(number: int) -> dict[str, object]:
    """A third of the repos follow a group, and another third have a folder of the host's."""
    extras = ({"groups": ["users"]}, {"read_only_paths": ["/data/sets"]}, {})[number % 3]
    return {"name": f"team-{number}", "users": ["alice"], "grants": [f"nvidia.com/gpu={number % 2}"], **extras}


def prepare(host: Host) -> None:
    snapshot.restore(host).run("mkdir -p /data/sets")
    settings = {"gpugate_shared_ports": "8000-8999", "gpugate_host_shells": "deny"}
    converge(host, {"gpugate_repos": list(map(declared, range(REPOS))), **settings})
    for number in range(BUSY_REPOS):
        host.load_busybox(f"team-{number}")
        host.docker(f"team-{number}", f"run -d -p {8000 + number}:80 busybox sleep 9999")


def share_of_a_core(host: Host, unit: str, seconds: float) -> float:
    def used() -> float:
        return int(host.read(f"/sys/fs/cgroup/system.slice/{unit}/cpu.stat").split()[1]) / 1e6

    # It has just started, or has just had news.
    time.sleep(12)
    before, start = used(), time.monotonic()
    time.sleep(seconds)
    return (used() - before) / (time.monotonic() - start)


def main() -> None:
    host = Host("bench-warden")
    try:
        prepare(host)
        share = share_of_a_core(host, "gpugate-warden.service", SECONDS)
        print(f"idle warden with {REPOS} repos: {share:.2%} of a core (target 1%)")
    finally:
        host.destroy()


if __name__ == "__main__":
    main()
