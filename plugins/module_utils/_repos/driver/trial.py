"""Starting a real container on each card.

It runs in a Docker daemon of its own, which lasts for seconds. The repos' daemons are drained and reach only granted
cards, and the machine's own is not ours to use. Its image is made of this host's files, so it needs no registry.
"""

from __future__ import annotations

import contextlib
import io
import json
import re
import shutil
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..._common import paths
from ..._common.commands import find_program, run
from ..._common.errors import GpugateError
from ..._common.files import make_directory, to_json, write_atomically
from ..._system import systemd
from ..._system.docker.api import ask, exchange

_UNIT = "gpugate-trial.service"
_IMAGE = "gpugate-trial"
_SECONDS = 120


@contextlib.contextmanager
def trial_engine(driver_files: Iterable[str]) -> Iterator[Path]:
    """`driver_files` are those that the spec will mount."""
    folder = paths.RUN_DIR / "trial"
    _clear(folder)
    make_directory(folder, 0o700)
    try:
        _start_daemon(folder)
        image = _root_filesystem([file for file in driver_files if re.search(r"/(nvidia-smi|libnvidia-ml\.)", file)])
        exchange(folder / "docker.sock", "POST", f"/images/create?fromSrc=-&repo={_IMAGE}", _SECONDS, image, "x-tar")
        yield folder / "docker.sock"
    finally:
        _clear(folder)


def try_card(engine: Path, name: str, uuid: str) -> str | None:
    """Say what went wrong, unless nvidia-smi sees that card from inside a container."""
    request = {
        "Image": _IMAGE,
        "Cmd": ["/bin/sh", "-c", "nvidia-smi -L"],
        "Tty": True,
        "HostConfig": {"NetworkMode": "none", "DeviceRequests": [{"Driver": "cdi", "DeviceIDs": [name]}]},
    }
    try:
        created = exchange(engine, "POST", "/containers/create", _SECONDS, json.dumps(request).encode())
        container = f"/containers/{json.loads(created)['Id']}"
        ask(engine, "POST", f"{container}/start", _SECONDS)
        code = ask(engine, "POST", f"{container}/wait", _SECONDS)["StatusCode"]
        said = exchange(engine, "GET", f"{container}/logs?stdout=1").strip()
    except GpugateError as error:
        return f"No container starts on {name}. {error}"
    return None if code == 0 and uuid in said else f"A container on {name} does not see {uuid}. It says: {said}"


def _start_daemon(folder: Path) -> None:
    daemon = {
        "cdi-spec-dirs": [str(paths.CDI_DIR)],
        "data-root": f"{folder}/data",
        "exec-opts": ["native.cgroupdriver=systemd"],
        "features": {"cdi": True, "containerd-snapshotter": False},
        "hosts": [f"unix://{folder}/docker.sock"],
        "pidfile": f"{folder}/docker.pid",
        "storage-driver": "vfs",
        **dict.fromkeys(("iptables", "ip6tables", "ip-forward"), False),
    }
    write_atomically(folder / "daemon.json", to_json(daemon))
    properties = (
        *("Type=notify", "Delegate=yes", "PrivateNetwork=yes", "RuntimeMaxSec=1h"),
        # Hiding the first two keeps it apart from the machine's own Docker.
        f"TemporaryFileSystem=/run/containerd /run/docker {folder}/data",
    )
    dockerd = (find_program("dockerd") or "dockerd", f"--config-file={folder}/daemon.json")
    settings = (f"--property={setting}" for setting in properties)
    if run("systemd-run", "--collect", f"--unit={_UNIT}", *settings, *dockerd, timeout=300, check=False).code:
        raise GpugateError(f"The Docker daemon for the trial did not start. `journalctl -u {_UNIT}` says why.")


def _root_filesystem(programs: list[str]) -> bytes:
    libraries = re.findall(r"(/\S+) \(0x", run("ldd", "/bin/sh", *programs, check=False).stdout)
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", dereference=True) as archive:
        for file in sorted({"/bin/sh", *libraries}):
            archive.add(file)
    return buffer.getvalue()


def _clear(folder: Path) -> None:
    systemd.systemctl("stop", _UNIT, check=False)
    shutil.rmtree(folder, ignore_errors=True)
