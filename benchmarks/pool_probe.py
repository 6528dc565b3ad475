"""The measuring half of benchmarks/pool.py. It runs inside the lab host, with the standard library alone."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import random
import socket
import statistics
import subprocess
import time
from collections.abc import Callable

POOLED, GRANTED = "nvidia.com/gpu=any", "nvidia.com/gpu=0"
QUEUED = f"--label gpugate.queue=true --network none --device {POOLED}"
ROUNDS, SLOW_ROUNDS, LONG_QUEUE = 15, 5, 1000
# Longer than a sample of the cards counts as fresh.
PAUSE_SECONDS = 4


def docker(repo: str, arguments: str) -> str:
    environment = {**os.environ, "DOCKER_HOST": f"unix:///run/gpugate/{repo}.sock"}
    return subprocess.check_output(f"docker {arguments}", shell=True, env=environment, text=True).strip()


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


def post(target: str, document: object = None) -> dict[str, str]:
    with contextlib.closing(http.client.HTTPConnection("docker")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect("/run/gpugate/bench.sock")
        body = json.dumps(document) if document else None
        connection.request("POST", target, body, {"Content-Type": "application/json"} if body else {})
        response = connection.getresponse()
        answer = response.read()
    if response.status >= 300:
        raise RuntimeError(f"{response.status}: {answer!r}")
    return dict(json.loads(answer or "{}"))


def submit() -> str:
    devices = [{"Driver": "cdi", "DeviceIDs": [POOLED]}]
    last = ["sh", "-c", 'cat /proc/uptime; trap "cat /proc/uptime; exit" TERM; sleep 999 & wait']
    job = {"Image": "busybox", "Cmd": last, "Labels": {"gpugate.queue": "true"}}
    made = post("/containers/create", {**job, "HostConfig": {"NetworkMode": "none", "DeviceRequests": devices}})
    post(f"/containers/{made['Id']}/start")
    return made["Id"]


def report_long_queue() -> None:
    jobs = [submit() for _job in range(LONG_QUEUE)]

    def next_job() -> float:
        holder = jobs.pop(0)
        docker("bench", f"stop {holder}")
        while not (began := docker("bench", f"logs {jobs[0]}")):
            time.sleep(0.3)
        return float(began.split()[0]) - float(docker("bench", f"logs {holder}").splitlines()[1].split()[0])

    def join() -> float:
        start = time.perf_counter()
        extra = docker("bench", f"run -d {QUEUED} busybox true")
        seconds = time.perf_counter() - start
        docker("bench", f"rm {extra}")
        return seconds

    def show() -> float:
        return timed(lambda: subprocess.run(["gpugate", "queue"], stdout=subprocess.DEVNULL, check=True))

    cases = {"A freed card reaches the next job": next_job, "Joining the queue": join, "`gpugate queue`": show}
    report(f", with {LONG_QUEUE} in the queue", cases, SLOW_ROUNDS)


if __name__ == "__main__":
    print("| Case | Rounds | A granted `docker run --rm` | Ratio |\n|---|---|---|---|")
    report(
        "", {"A pooled `docker run --rm`": lambda: run(POOLED), "A freed card reaches the next job": handover}, ROUNDS
    )
    stale = {
        "A pooled `docker run --rm`": lambda: run(POOLED, PAUSE_SECONDS),
        "A freed card reaches the next job": lambda: handover(PAUSE_SECONDS),
    }
    report(", on a host at rest", stale, SLOW_ROUNDS, PAUSE_SECONDS)
    report_long_queue()
