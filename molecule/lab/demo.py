"""`make demo`: the example inventory on a lab host with two simulated cards."""

from __future__ import annotations

import sys

import yaml

from lab.host import Host
from lab.playbook import converge
from lab.process import PROJECT, LabError

# A simulated card has no driver behind it, so an open that the kernel permits ends in ENXIO.
_OPENED = "No such device or address"
_RUN = "run --rm --device nvidia.com/gpu=0 busybox cat /dev/nvidia0"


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
    _show(f"docker {_RUN}", host.docker("gpu-b", _RUN, direct=True, check=False).output, "Operation not permitted")

    _step("A second run changes nothing")
    _show("ansible-playbook site.yml", converge(host, variables).stdout.strip().splitlines()[-1], "changed=0")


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
