"""A running daemon from the outside: the programs that it starts, the pipes of its containers, and what it watches."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from ..._base.files import write_atomically

# As the daemon sees them. Its /run is private, so the machine's own Docker and trust store stay as they are.
_CONTAINERD_FOLDER, _RUNC_FOLDER, _CA_FOLDER = "/run/gpugate-path", "/run/gpugate-build", "/run/gpugate-ca"
# Go's own list, which the variable replaces.
_SYSTEM_CA_FOLDERS = "/etc/ssl/certs:/etc/pki/tls/certs"
_BUS = "DBUS_SYSTEM_BUS_ADDRESS"
# A BuildKit client may name any cgroup for its steps, over a channel that the gate cannot read. So each step gets one
# spelt as the daemon's default is, which runc makes beside the daemon's own. This is no Python program, since that
# would slow every step, and the view may hide the interpreter.
_CONFINE_STEP = r"""
previous=
for argument; do [ "$previous" = --bundle ] && spec=$argument/config.json; previous=$argument; done
cgroup="\"cgroupsPath\":\"$slice:build:$$\""
LC_ALL=C sed -E -i 's/"cgroupsPath": *"([^"\\]|\\.)*"/'"$cgroup/g" "$spec" && grep -qF "$cgroup" "$spec" || {
  echo "gpugate: this step cannot be kept in its repo's cgroup. Build with DOCKER_BUILDKIT=0, and report this." >&2
  exit 1
}
"""


def daemon_environment(
    root: Path, inherited: Mapping[str, str], certificates: str | None, slice_: str, before_build_step: Sequence[str]
) -> dict[str, str]:
    """Return what to start a daemon with whose root folder is `root`, and put there what that refers to.

    A dockerd that finds firewalld on the bus hands it every iptables command, and firewalld runs them in the host's
    network namespace: the repo gets no NAT, and the machine's own Docker loses its rules. runc needs the bus to make a
    scope. So dockerd gets none, and finds on its path a `containerd` that gives it back.
    """
    environment = {**inherited, _BUS: "unix:path=/nonexistent"}
    _wrap(root, _CONTAINERD_FOLDER, "containerd", f"unset {_BUS}", environment)
    # BuildKit looks for runc on the daemon's path. Containers are started by containerd, which has its own.
    more = f'{shlex.join(before_build_step)} "$@"' if before_build_step else ""
    hook = f'case " $* " in *" --bundle "*)\nslice={shlex.quote(slice_)}{_CONFINE_STEP}{more}\nesac'
    _wrap(root, _RUNC_FOLDER, "runc", hook, environment)
    if certificates:
        write_atomically(Path(f"{root}{_CA_FOLDER}/ca.pem"), certificates)
        environment["SSL_CERT_DIR"] = f"{_CA_FOLDER}:{_SYSTEM_CA_FOLDERS}"
    return environment


def _wrap(root: Path, folder: str, program: str, first: str, environment: dict[str, str]) -> None:
    script = f'#!/bin/sh\n{first}\nPATH={shlex.quote(environment["PATH"])}\nexec {program} "$@"\n'
    write_atomically(Path(f"{root}{folder}", program), script, 0o755)
    environment["PATH"] = f"{folder}:{environment['PATH']}"


def add_to_build_step(runc_arguments: Sequence[str], variables: Callable[[Iterable[str]], Mapping[str, str]]) -> None:
    """`variables` is given the names of those that the step has, and returns more."""
    file = Path(runc_arguments[runc_arguments.index("--bundle") + 1], "config.json")
    spec = json.loads(file.read_bytes())
    environment = spec["process"].setdefault("env", [])
    added = variables([entry.partition("=")[0] for entry in environment])
    environment += [f"{name}={value}" for name, value in added.items()]
    file.write_text(json.dumps(spec))


@contextlib.contextmanager
def emptying_outputs(
    shim_pids: Iterable[int], container_id: str, hear: Callable[[str, bytes], None]
) -> Iterator[Callable[[], bool]]:
    """Yield a function that empties a container's pipes. With no daemon they fill, and a job that prints would hang.

    It tells whether the job had printed, and gives that to `hear`, with the stream's name. What an exec prints is lost.
    """

    def empty() -> bool:
        has_printed = False
        for output, (process, _, stream) in outputs.items():
            with contextlib.suppress(BlockingIOError):
                if (data := os.read(output, 2**20)) and process in ("init", container_id):
                    hear(stream, data)
                    has_printed = True
        return has_printed

    # The shims see the daemon's /run. A pipe's name starts with `init` or with an id, by the engine's version.
    listings = (glob.glob(f"/proc/{shim}/root/run/docker/containerd/{container_id}/*-std[oe]*") for shim in shim_pids)
    outputs: dict[int, tuple[str, str, str]] = {}
    with contextlib.ExitStack() as stack:
        for pipe in next(filter(None, listings), []):
            with contextlib.suppress(OSError):
                output = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
                stack.callback(os.close, output)
                outputs[output] = Path(pipe).name.rpartition("-")
        yield empty


def watches(daemon_pid: int, folder: Path) -> bool:
    """Tell whether a daemon hears of changes in one of its folders of specs. It asks for that once, as it starts."""
    mark = re.compile(rf"^inotify wd:\w+ ino:{os.stat(f'/proc/{daemon_pid}/root{folder}').st_ino:x} ", re.MULTILINE)
    for descriptor in os.listdir(f"/proc/{daemon_pid}/fdinfo"):
        with contextlib.suppress(FileNotFoundError):
            if mark.search(Path(f"/proc/{daemon_pid}/fdinfo", descriptor).read_text()):
                return True
    return False
