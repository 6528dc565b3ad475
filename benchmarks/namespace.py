"""What the user namespace costs, beside a root daemon: PYTHONPATH=molecule python -m benchmarks.namespace"""

from __future__ import annotations

import random
import statistics

from lab import Host
from lab.playbook import converge

# The machine's own Docker is the root daemon. Neither has a gate in front of it here.
SOCKETS = {"root": "/run/docker.sock", "repo": "/run/gpugate/engine/bench.sock"}
RUN = "run --rm --network none"
WRITE = "-v /srv/gpugate/bench/workspace:/w busybox sh -c 'dd if=/dev/zero of=/w/f bs=1M count=500 conv=fsync; rm /w/f'"
CASES = {"`docker run --rm`": (f"{RUN} busybox true", 40), "500 MB written to the workspace": (f"{RUN} {WRITE}", 15)}
TARGET = 1.1


def seconds(host: Host, socket: str, arguments: str) -> float:
    timed = f"start=$EPOCHREALTIME; docker -H unix://{socket} {arguments} && echo $start $EPOCHREALTIME"
    start, end = map(float, host.run(timed).stdout.split())
    return end - start


def medians(host: Host, arguments: str, rounds: int) -> dict[str, float]:
    """Every round takes both daemons, in a new order. The first warms up."""
    samples: dict[str, list[float]] = {name: [] for name in SOCKETS}
    order = random.Random(0)
    for _round in range(1 + rounds):
        for name in order.sample(list(SOCKETS), len(SOCKETS)):
            samples[name].append(seconds(host, SOCKETS[name], arguments))
    return {name: statistics.median(each[1:]) for name, each in samples.items()}


def main() -> None:
    host = Host("bench-namespace")
    try:
        converge(host.create(), {"gpugate_repos": [{"name": "bench"}]})
        host.load_busybox("bench")
        host.run("docker import /opt/lab/busybox.tar busybox")
        print("| Case | Rounds | Root daemon | Repo's daemon | Target |\n|---|---|---|---|---|")
        for name, (arguments, rounds) in CASES.items():
            root, repo = medians(host, arguments, rounds).values()
            print(f"| {name} | {rounds} | {root * 1000:.0f} ms | {repo / root:.2f} | {TARGET} |")
    finally:
        host.destroy()


if __name__ == "__main__":
    main()
