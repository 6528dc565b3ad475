"""The measuring half of benchmarks/gate.py. It runs inside the lab host, with the standard library alone."""

from __future__ import annotations

import contextlib
import http.client
import json
import random
import re
import socket
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

SOCKETS = {
    "direct": "/run/gpugate/engine/bench.sock",
    "gate": "/run/gpugate/bench.sock",
    "HAProxy": "/run/haproxy-bench.sock",
}
GATE = "gpugate-gate@bench.service"
ARCHIVE = Path("/run/bench.tar")
MEMORY_TARGET_MB = 35

# As long as what `docker create` sends, which spells out every field that it leaves unset.
UNSET_HOST_FIELDS = """
    Binds ContainerIDFile PortBindings AutoRemove VolumeDriver VolumesFrom CapAdd CapDrop CgroupnsMode Dns DnsOptions
    DnsSearch ExtraHosts GroupAdd IpcMode Cgroup Links OomScoreAdj PidMode Privileged PublishAllPorts ReadonlyRootfs
    SecurityOpt UTSMode UsernsMode ShmSize Isolation CpuShares Memory NanoCpus CgroupParent BlkioWeight CpuPeriod
    BlkioWeightDevice BlkioDeviceReadBps BlkioDeviceWriteBps BlkioDeviceReadIOps BlkioDeviceWriteIOps CpuQuota
    CpuRealtimePeriod CpuRealtimeRuntime CpusetCpus CpusetMems Devices DeviceCgroupRules DeviceRequests PidsLimit
    MemoryReservation MemorySwap OomKillDisable Ulimits CpuCount CpuPercent IOMaximumIOps IOMaximumBandwidth
"""


class Way:
    """One socket, reached by a kept-alive connection or by the Docker CLI. Each case returns its seconds."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._connection = self.connect()

    def connect(self) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection("docker")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(self.path)
        return connection

    def list_containers(self) -> float:
        return self._call("GET", "/v1.45/containers/json")

    def create_container(self) -> float:
        seconds = self._call("POST", "/v1.45/containers/create?name=new", cli_create_body())
        self._call("DELETE", "/v1.45/containers/new")
        return seconds

    def run_container(self) -> float:
        return self.shell("docker run --rm --network none busybox true")

    def put_sized(self) -> float:
        with contextlib.closing(self.connect()) as connection, ARCHIVE.open("rb") as archive:
            connection.blocksize = 1024 * 1024
            headers = {"Content-Length": str(ARCHIVE.stat().st_size)}
            start = time.perf_counter()
            connection.request("PUT", "/v1.45/containers/box/archive?path=/memory", archive, headers)
            finish(connection)
            return time.perf_counter() - start

    def copy_in(self) -> float:
        return self.shell(f"docker cp - box:/memory < {ARCHIVE}")

    def copy_out(self) -> float:
        return self.shell("docker cp box:/memory/payload - > /dev/null")

    def pipe_in(self) -> float:
        return self.shell(f"docker exec -i box dd of=/dev/null bs=1M status=none < {ARCHIVE}")

    def shell(self, script: str) -> float:
        start = time.perf_counter()
        subprocess.run(["sh", "-c", f"export DOCKER_HOST=unix://{self.path}; {script}"], check=True)
        return time.perf_counter() - start

    def _call(self, method: str, target: str, body: bytes | None = None) -> float:
        start = time.perf_counter()
        self._connection.request(method, target, body, {"Content-Type": "application/json"} if body else {})
        finish(self._connection)
        return time.perf_counter() - start


# The name, the case, the rounds and the target.
CASES: list[tuple[str, Callable[[Way], float], int, str]] = [
    ("Container list, keep-alive", Way.list_containers, 3000, "1.5"),
    ("Container create", Way.create_container, 400, "1.10"),
    ("`docker run --rm`", Way.run_container, 15, ""),
    ("500 MB in, with Content-Length", Way.put_sized, 25, "1.15"),
    ("500 MB in, `docker cp` (chunked)", Way.copy_in, 75, "1.15"),
    ("500 MB out, `docker cp`", Way.copy_out, 25, "1.15"),
    ("500 MB in, `docker exec -i`", Way.pipe_in, 25, "1.15"),
]


def cli_create_body() -> bytes:
    host_config = {**dict.fromkeys(UNSET_HOST_FIELDS.split()), "NetworkMode": "none", "RestartPolicy": {"Name": "no"}}
    return json.dumps({"Image": "busybox", "Cmd": ["true"], "Env": ["A=1"], "HostConfig": host_config}).encode()


def finish(connection: http.client.HTTPConnection) -> None:
    response = connection.getresponse()
    body = response.read()
    if response.status >= 300:
        raise RuntimeError(f"{response.status}: {body!r}")


def medians(case: Callable[[Way], float], rounds: int) -> dict[str, float]:
    """Every round takes each socket once, in a new order, so that noise falls on all of them alike."""
    ways = {name: Way(path) for name, path in SOCKETS.items()}
    samples: dict[str, list[float]] = {name: [] for name in ways}
    order = random.Random(0)
    for _round in range(1 + rounds):
        for name in order.sample(list(ways), len(ways)):
            samples[name].append(case(ways[name]))
    # The first round warms up.
    return {name: statistics.median(seconds[1:]) for name, seconds in samples.items()}


def report_speed() -> None:
    make_archive = f"head -c 500MB /dev/urandom > payload && tar cf {ARCHIVE} payload && rm payload"
    subprocess.run(["sh", "-c", make_archive], cwd=ARCHIVE.parent, check=True)
    print("| Case | Rounds | Direct | Gate | HAProxy | Target |\n|---|---|---|---|---|---|")
    for name, case, rounds, target in CASES:
        seconds = medians(case, rounds)
        direct = seconds["direct"]
        gate, haproxy = seconds["gate"] / direct, seconds["HAProxy"] / direct
        print(f"| {name} | {rounds} | {direct * 1000:.4g} ms | {gate:.2f} | {haproxy:.2f} | {target} |", flush=True)


def peak_megabytes() -> float:
    pid = subprocess.check_output(["systemctl", "show", "-P", "MainPID", GATE], text=True).strip()
    (kibibytes,) = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kibibytes) * 1024 / 1e6


def report_memory() -> None:
    def report(state: str) -> None:
        print(f"| {state} | {peak_megabytes():.1f} MB | {MEMORY_TARGET_MB} MB |")

    print("\n| Gate | Peak RSS so far | Target |\n|---|---|---|")
    subprocess.run(["systemctl", "restart", GATE], check=True)
    way = Way(SOCKETS["gate"])
    way.list_containers()
    report("Just started")
    with contextlib.ExitStack() as held:
        for _stream in range(200):
            connection = held.enter_context(contextlib.closing(way.connect()))
            connection.request("GET", "/v1.45/events?filters=" + '{"type":["plugin"]}')
            held.enter_context(connection.getresponse())
        report("200 event streams open")
        way.shell("head -c 5GB /dev/zero | docker exec -i box dd of=/dev/null bs=1M status=none")
        way.copy_in()
        report("Those, and 5 GB to a container's input, and a 500 MB upload")


if __name__ == "__main__":
    report_speed()
    report_memory()
