"""`make demo`: the example inventory on a lab host with two simulated cards."""

from __future__ import annotations

import sys
from typing import Any

import yaml

from lab.host import Host
from lab.playbook import converge, play
from lab.process import PROJECT, LabError, eventually

# A simulated card has no driver behind it, so an open that the kernel permits ends in ENXIO.
_OPENED = "No such device or address"
_RUN = "run --rm --device nvidia.com/gpu=0 busybox cat /dev/nvidia0"
_ANY = "--device nvidia.com/gpu=any"
_QUEUED = f"{_ANY} --label gpugate.queue=true"


def _step(title: str) -> None:
    print(f"\n== {title}", flush=True)


def _show(command: str, output: str, expected: str) -> None:
    print(f"$ {command}\n{output.strip()}", flush=True)
    if expected not in output:
        raise LabError(f"expected to see {expected!r}")


def demonstrate(host: Host) -> None:
    variables = yaml.safe_load((PROJECT / "inventory/host_vars/gpu01.yml").read_text())
    _step("Booting a host with real systemd, a real Docker engine and two simulated cards")
    host.create("nvidia")

    _step("Setting it up from inventory/host_vars/gpu01.yml")
    _show("ansible-playbook site.yml", converge(host, variables).stdout.strip().splitlines()[-1], "failed=0")
    _show("gpugate list", host.run("gpugate list").output, "nvidia.com/gpu=0")
    for repo in ("gpu-a", "gpu-b"):
        host.load_busybox(repo)

    _step("alice's repo, gpu-a, was granted card 0")
    _show(f"docker {_RUN}", host.docker("gpu-a", _RUN, user="alice", check=False).output, _OPENED)
    print("That is success: the kernel let the open through, and a simulated card has no driver to answer it.")

    _step("bob's repo, gpu-b, was not")
    _show(f"docker {_RUN}", host.docker("gpu-b", _RUN, user="bob", check=False).output, "has no grant")

    _step("Even past the gate, as root on gpu-b's own daemon, the kernel says no")
    by_node = _RUN.replace("nvidia.com/gpu=0", "/dev/nvidia0")
    _show(f"docker {by_node}", host.docker("gpu-b", by_node, direct=True, check=False).output, "not permitted")

    _step("A second run changes nothing")
    _show("ansible-playbook site.yml", converge(host, variables).stdout.strip().splitlines()[-1], "changed=0")

    _show_a_queue(host, variables)


def _show_a_queue(host: Host, variables: dict[str, Any]) -> None:
    _step("One edit puts card 1 in a pool, from which each repo may take one card")
    repos = [{**repo, "pool": {"cards": 1}} for repo in variables["gpugate_repos"]]
    repos[1]["grants"] = []
    pool = {"devices": ["nvidia.com/gpu=1"], "max_time": "8h", "parts": True}
    pooled = {**variables, "gpugate_repos": repos, "gpugate_pool": pool}
    recap = play({host: pooled}, "playbooks/grants.yml").stdout.strip().splitlines()[-1]
    _show("ansible-playbook playbooks/grants.yml", recap, "failed=0")

    def docker(user: str, arguments: str, expected: str = "") -> None:
        result = host.docker({"alice": "gpu-a", "bob": "gpu-b"}[user], arguments, user=user, check=False)
        _show(f"docker {arguments}", result.output, expected)

    _step("bob takes it, and queues a second job. alice is told who has the card, and queues too")
    docker("bob", f"run -d --name first {_ANY} --init busybox sleep 1h")
    docker("bob", f"run -d --name second {_QUEUED} busybox cat /dev/nvidia1")
    docker("alice", f"run --rm {_ANY} busybox true", "is held by container first")
    docker("alice", f"run -d --name third {_QUEUED} --init busybox sleep 1h")
    _show("gpugate queue", host.run("gpugate queue", user="alice").output, "third")

    _step("When bob's job ends, alice's is next, since her repo has used less. Then it is his turn again")
    docker("bob", "stop first")
    eventually(lambda: host.docker("gpu-a", "ps -q").stdout, "alice's turn")
    _show("gpugate queue", host.run("gpugate queue", user="alice").output, "second")
    docker("alice", "stop third")
    docker("bob", "logs -f second", _OPENED)

    _step("Each starts a notebook that needs only part of a card, and the two share it")
    for user, size in (("alice", "30G"), ("bob", "20G")):
        notebook = f"--name notebook --label gpugate.part={size} {_QUEUED} --init busybox sleep 1h"
        docker(user, f"run -d {notebook}", "shares its card")
    eventually(lambda: host.run("gpugate queue").stdout.count("running (") == 2, "both notebooks")
    _show("gpugate queue", host.run("gpugate queue", user="alice").output, "running (20G)")


def main() -> None:
    host = Host("demo")
    try:
        demonstrate(host)
    finally:
        host.destroy()
    _step("Done. The host is removed")


if __name__ == "__main__":
    try:
        main()
    except LabError as error:
        sys.exit(f"demo: {error}")
