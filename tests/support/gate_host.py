"""The lab host that the gate's integration tests share."""

import contextlib
import json

from lab.process import eventually

WORKSPACE = "/srv/gpugate/alpha/workspace"
SOCKET = "/run/gpugate/alpha.sock"
GATE = "gpugate-gate@alpha.service"
REGISTRY = "198.51.100.2:5000"
GPU = "nvidia.com/gpu=0"
# A simulated card has no driver behind it, so this error means that the kernel let the process through.
OPENED = "No such device or address"

VARIABLES = {
    "gpugate_insecure_registries": [REGISTRY],
    "gpugate_repos": [
        {
            "name": "alpha",
            "users": ["alice"],
            "ports": "8100-8109",
            "read_only_paths": ["/data/sets"],
            "grants": [GPU, "nvidia.com/gpu=all"],
        },
        {"name": "beta", "users": ["bob"]},
    ],
}


def shell(host, script, *, user="alice", socket=SOCKET, check=True):
    """Run a script as a member would: in the workspace, with DOCKER_HOST set. It stops at its first failure."""
    return host.run(f"set -e; export DOCKER_HOST=unix://{socket}; cd {WORKSPACE}\n{script}", user=user, check=check)


def in_background(host, name, script):
    """Start a script as root. Its output goes to /tmp/NAME.out, and ends with its exit code."""
    host.write(f"/tmp/{name}.sh", f'({script}\n) > /tmp/{name}.out 2>&1\necho "exit $?" >> /tmp/{name}.out\n')
    host.run(f": > /tmp/{name}.out; systemd-run -E HOME=/root -E DOCKER_HOST=unix://{SOCKET} bash /tmp/{name}.sh")


def await_output(host, name, words):
    eventually(lambda: words in host.read(f"/tmp/{name}.out"), f"{name} to print {words!r}")
    return host.read(f"/tmp/{name}.out")


def gate_pid(host):
    return int(host.run(f"systemctl show -P MainPID {GATE}").stdout)


@contextlib.contextmanager
def reconfigured(host, file="gate.json", **changes):
    """Change one of alpha's files as site.yml would, but in a moment."""
    path = f"/etc/gpugate/repos/alpha/{file}"
    before = host.read(path)
    host.write(path, json.dumps({**json.loads(before), **changes}))
    try:
        yield
    finally:
        host.write(path, before)
