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

from ..._base import paths
from ..._base.files import write_atomically

# As the daemon sees them. Its /run is private, so the machine's own Docker and trust store stay as they are.
_RUNC_FOLDER, _CA_FOLDER = f"{paths.VIEW_DIR}/bin", f"{paths.VIEW_DIR}/ca"
_BUNDLES = "/run/docker/containerd/daemon/io.containerd.runtime.v2.task/moby"
# Go's own list, which the variable replaces.
_SYSTEM_CA_FOLDERS = "/etc/ssl/certs:/etc/pki/tls/certs"
# The kernel gives every uid but root's 200 keys, and runc would take one for each container. containerd starts one
# with `create`, and BuildKit a step with `run`.
_RUNC = """#!/bin/sh
PATH={path}
verb=
for argument; do
  shift; set -- "$@" "$argument"
  case $verb$argument in create | run) verb=$argument; set -- "$@" --no-new-keyring ;; esac
done
[ "$verb" != run ] || {before_build_step} "$@"
exec runc "$@"
"""


def daemon_environment(
    root: Path, inherited: Mapping[str, str], certificates: str | None, before_build_step: Sequence[str]
) -> dict[str, str]:
    """Return what to start a daemon with whose root folder is `root`, and put there what that refers to."""
    script = _RUNC.format(path=shlex.quote(inherited["PATH"]), before_build_step=shlex.join(before_build_step) or ":")
    write_atomically(Path(f"{root}{_RUNC_FOLDER}/runc"), script, 0o755)
    environment = {**inherited, "PATH": f"{_RUNC_FOLDER}:{inherited['PATH']}"}
    if certificates:
        write_atomically(Path(f"{root}{_CA_FOLDER}/ca.pem"), certificates)
        environment["SSL_CERT_DIR"] = f"{_CA_FOLDER}:{_SYSTEM_CA_FOLDERS}"
    return environment


def device_numbers(pids: Iterable[int], container_id: str) -> frozenset[str] | None:
    """Return the nodes that a running container was given, as systemd spells them. It can make no others.

    Any process of the repo's view or daemon leads to the runtime's record, which the container cannot reach.
    """
    for pid in pids:
        with contextlib.suppress(OSError, ValueError):
            spec = json.loads(Path(f"/proc/{pid}/root{_BUNDLES}", container_id, "config.json").read_bytes())
            return frozenset(
                f"/dev/{'block' if node['type'] == 'b' else 'char'}/{node['major']}:{node['minor']}"
                for node in spec["linux"].get("devices") or ()
            )
    return None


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
