"""The measuring half of benchmarks/pool.py. It runs inside the lab host, with the standard library alone."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import random
import re
import resource
import select
import signal
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

POOLED, GRANTED = "nvidia.com/gpu=any", "nvidia.com/gpu=0"
QUEUED = f"--label gpugate.queue=true --network none --device {POOLED}"
REPOS = ("bench", "rival", "frozen")
HEADING = "| Case | Rounds | A granted `docker run --rm` | Ratio |\n|---|---|---|---|"
SETTLE_SECONDS, IDLE_SECONDS = 5, 30
# Longer than a sample of the cards counts as fresh.
PAUSE_SECONDS = 4


def docker(repo: str, arguments: str) -> str:
    environment = {**os.environ, "DOCKER_HOST": f"unix:///run/gpugate/{repo}.sock"}
    done = subprocess.run(
        f"docker {arguments}", shell=True, env=environment, text=True, capture_output=True, check=False
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout.strip()


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def run(device: str, pause: float = 0) -> float:
    time.sleep(pause)
    return timed(lambda: docker("bench", f"run --rm --network none --device {device} busybox true"))


def handover(seconds: float = 0) -> float:
    """From the last instant of one repo's job to the first of another's, by the clock that they share."""
    last = "sh -c 'trap \"cat /proc/uptime; exit\" TERM; sleep 999 & wait'"
    holder = docker("bench", f"run -d {QUEUED} busybox {last}")
    heir = docker("rival", f"run -d {QUEUED} busybox cat /proc/uptime")
    time.sleep(seconds)
    docker("bench", f"stop {holder}")
    docker("rival", f"wait {heir}")
    ended, began = (float(docker(repo, f"logs {job}").split()[0]) for repo, job in (("bench", holder), ("rival", heir)))
    docker("bench", f"rm {holder}")
    docker("rival", f"rm {heir}")
    return began - ended


def medians(cases: dict[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Every round takes each case once, in a new order, so that noise falls on all of them alike."""
    samples: dict[str, list[float]] = {name: [] for name in cases}
    order = random.Random(0)
    for _round in range(1 + rounds):
        for name in order.sample(list(cases), len(cases)):
            samples[name].append(cases[name]())
    # The first round warms up.
    return {name: statistics.median(seconds[1:]) for name, seconds in samples.items()}


def report(title: str, cases: dict[str, Callable[[], float]], rounds: int, pause: float = 0) -> None:
    seconds = medians({"granted": lambda: run(GRANTED, pause), **cases}, rounds)
    granted = seconds.pop("granted")
    for name, each in seconds.items():
        print(f"| {name}{title} | {rounds} | {granted * 1000:.0f} ms | {each / granted:.2f} |", flush=True)


def report_runs(rounds: int) -> None:
    print(HEADING)
    for title, pause, count in (("", 0, 3 * rounds), (", on a host at rest", PAUSE_SECONDS, rounds)):
        cases = {
            "A pooled `docker run --rm`": partial(run, POOLED, pause),
            "A freed card reaches the next job": partial(handover, pause),
        }
        report(title, cases, count, pause)


def connect(repo: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(f"/run/gpugate/{repo}.sock")
    return connection


def call(repo: str, method: str, target: str, document: object = None) -> Any:
    with contextlib.closing(http.client.HTTPConnection("docker")) as connection:
        connection.sock = connect(repo)
        body = json.dumps(document) if document else None
        connection.request(method, target, body, {"Content-Type": "application/json"} if body else {})
        response = connection.getresponse()
        answer = response.read()
    if response.status >= 300:
        raise RuntimeError(f"{response.status}: {answer!r}")
    return json.loads(answer or "{}")


def unit_fact(unit: str, name: str) -> str:
    return subprocess.check_output(["systemctl", "show", "-P", name, f"gpugate-{unit}"], text=True).strip()


def submit(repo: str) -> str:
    devices = [{"Driver": "cdi", "DeviceIDs": [POOLED]}]
    last = ["sh", "-c", 'trap "cat /proc/uptime; exit" TERM; cat /proc/uptime; sleep 999 & wait']
    job = {"Image": "busybox", "Cmd": last, "Labels": {"gpugate.queue": "true"}}
    host_config = {"NetworkMode": "none", "DeviceRequests": devices}
    made = call(repo, "POST", "/containers/create", {**job, "HostConfig": host_config})
    call(repo, "POST", f"/containers/{made['Id']}/start")
    return str(made["Id"])


def await_holder(repos: tuple[str, ...]) -> tuple[str, str, float]:
    """Return the repo and the job that has the pool's card, and when that began."""
    while True:
        for repo in repos:
            for job in call(repo, "GET", "/containers/json"):
                if began := docker(repo, f"logs {job['Id']}"):
                    return repo, job["Id"], float(began.split()[0])
        time.sleep(0.2)


def next_job(repos: tuple[str, ...] = REPOS) -> float:
    repo, holder, _began = await_holder(repos)
    docker(repo, f"stop {holder}")
    began = await_holder(repos)[2]
    return began - float(docker(repo, f"logs {holder}").splitlines()[1].split()[0])


def join() -> float:
    start = time.perf_counter()
    extra = docker("bench", f"run -d {QUEUED} busybox true")
    seconds = time.perf_counter() - start
    docker("bench", f"rm {extra}")
    return seconds


def show() -> float:
    return timed(lambda: subprocess.run(["gpugate", "queue"], stdout=subprocess.DEVNULL, check=True))


def open_waiter(number: int, job: str) -> list[socket.socket]:
    """Send what the CLI does for `docker wait`, `logs -f` or an attached run. 500 of it would fill the memory."""
    attach = f"POST /containers/{job}/attach?stream=1&stdout=1"
    attached_run = [attach, f"POST /containers/{job}/wait?condition=next-exit", f"POST /containers/{job}/start"]
    kinds = ([f"POST /containers/{job}/wait"], [f"GET /containers/{job}/logs?follow=1&stdout=1"], attached_run)
    connections = []
    for line in kinds[number % len(kinds)]:
        connections.append(connect("bench"))
        upgrade = "Connection: Upgrade\r\nUpgrade: tcp\r\n" * (line == attach)
        connections[-1].sendall(f"{line} HTTP/1.1\r\nHost: docker\r\n{upgrade}\r\n".encode())
        if line in attached_run[:2] and (answer := connections[-1].recv(4096)).split()[1] not in (b"101", b"200"):
            raise RuntimeError(answer)
    return connections


def report_waiters(jobs: list[str], rounds: int) -> None:
    def listing() -> float:
        return statistics.median(timed(lambda: docker("bench", "ps")) for _round in range(rounds))

    resource.setrlimit(resource.RLIMIT_NOFILE, (4 * len(jobs) + 100,) * 2)
    before = listing()
    connections = [connection for waiter in map(open_waiter, range(len(jobs)), jobs) for connection in waiter]
    # Each changes the book, and so has the gate read it again.
    for _change in range(3):
        join()
    crowded = listing()
    status = Path(f"/proc/{unit_fact('gate@bench', 'MainPID')}/status").read_text()
    if answered := [connection.recv(4096) for connection in connections if is_readable(connection)]:
        raise RuntimeError(f"{len(answered)} requests did not wait: {answered[0]!r}")
    for connection in connections:
        connection.close()
    time.sleep(1)
    usual = (before + listing()) / 2
    peak = int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) * 1024 / 1e6
    print(f"| `docker ps` beside {len(jobs)} waiters | {usual * 1000:.0f} ms | {crowded / usual:.2f} | 2 |")
    print(f"| Their gate's peak memory | | {peak:.0f} MB | 100 MB |")


def is_readable(connection: socket.socket) -> bool:
    events = select.poll()
    events.register(connection, select.POLLIN)
    return bool(events.poll(0))


def report_frozen_daemon(rounds: int) -> None:
    """The frozen repo uses no card meanwhile, so the turn soon is its own each time."""

    def handovers(repos: tuple[str, ...]) -> list[tuple[float, float]]:
        """A granted run beside each takes out what else has changed between the two series."""
        return [(next_job(repos), run(GRANTED)) for _round in range(rounds)]

    # The first after a pause waits for a sample of the cards.
    next_job()
    usual = handovers(REPOS)
    while await_holder(REPOS)[0] == "frozen":
        next_job()
    daemon = int(unit_fact("engine@frozen", "MainPID"))
    os.kill(daemon, signal.SIGSTOP)
    try:
        beside_frozen = [seconds / granted for seconds, granted in handovers(REPOS[:2])]
    finally:
        os.kill(daemon, signal.SIGCONT)
    seconds = statistics.median(seconds for seconds, _granted in usual)
    ratio = statistics.median(seconds / granted for seconds, granted in usual)
    for name, each in (("median", statistics.median(beside_frozen)), ("slowest", max(beside_frozen))):
        case = f"A freed card reaches the next job beside a frozen daemon, {name} of {rounds}"
        print(f"| {case} | {seconds * 1000:.0f} ms | {each / ratio:.2f} | 2 |")


def report_queues(rounds: int, job_count: int, waiter_count: int) -> None:
    began = time.perf_counter()
    # One place stays free in each queue, for the job that joins it.
    with ThreadPoolExecutor(4 * len(REPOS)) as submitters:
        jobs = list(submitters.map(submit, REPOS * (job_count - 1)))
    print(f"Three queues of {job_count} took {time.perf_counter() - began:.0f} s to fill.\n\n{HEADING}")
    cases = {"A freed card reaches the next job": next_job, "Joining the queue": join, "`gpugate queue`": show}
    report(f", with three queues of {job_count}", cases, rounds)
    print("\n| With those queues | Usual time | Measured | Target |\n|---|---|---|---|")
    report_waiters(jobs[:: len(REPOS)][-waiter_count:], 3 * rounds)
    report_frozen_daemon(rounds)


def report_idle_warden(repo_count: int) -> None:
    def seconds_used() -> float:
        """Those of the programs that it starts count too."""
        return int(re.findall(r"usage_usec (\d+)", counts.read_text())[0]) / 1e6

    counts = Path(f"/sys/fs/cgroup{unit_fact('warden', 'ControlGroup')}/cpu.stat")
    time.sleep(SETTLE_SECONDS)
    before = seconds_used()
    time.sleep(IDLE_SECONDS)
    share = (seconds_used() - before) / IDLE_SECONDS
    print(f"The idle warden takes {share:.1%} of a core with {repo_count} repos. The target is 1%.")


if __name__ == "__main__":
    PARTS: dict[str, Callable[..., None]] = {"idle": report_idle_warden, "runs": report_runs, "queues": report_queues}
    PARTS[sys.argv[1]](*map(int, sys.argv[2:]))
