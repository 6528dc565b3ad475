"""The Docker engine that runs the lab's hosts: the user's own where one answers, else a private one."""

from __future__ import annotations

import functools
import os
import shutil
import signal
import subprocess
from pathlib import Path

from lab.process import STATE, LabError, eventually, exclusively, execute

LABEL = "gpugate.lab"
_PRIVATE = ("docker", "-H", f"unix://{STATE}/docker.sock")
_PID_FILE = STATE / "docker.pid"


@functools.cache
def client() -> tuple[str, ...]:
    """Return the start of a `docker` command line, with the engine running."""
    with exclusively("engine"):
        if _answers(_PRIVATE):
            return _PRIVATE
        if _answers(("docker",)):
            return ("docker",)
        _start_private()
        return _PRIVATE


def stop_if_idle() -> None:
    """Stop the private engine once its last host has gone."""
    with exclusively("engine"):
        if not _answers(_PRIVATE) or execute([*_PRIVATE, "ps", "-q"]).stdout:
            return
        os.kill(int(_PID_FILE.read_text()), signal.SIGTERM)
        eventually(lambda: not _PID_FILE.exists(), "the lab's engine to stop")
        client.cache_clear()


def _answers(docker: tuple[str, ...]) -> bool:
    return bool(shutil.which("docker")) and execute([*docker, "version"], check=False).code == 0


def _start_private() -> None:
    if os.geteuid() or not shutil.which("dockerd"):
        raise LabError("No Docker engine answers. Start one, or run as root so that the lab can start its own.")
    (STATE / "daemon.json").write_text("{}")
    _PID_FILE.unlink(missing_ok=True)
    with open(STATE / "dockerd.log", "w") as log:
        subprocess.Popen(
            [
                # In the machine's network namespace, --bridge=none would delete its docker0.
                *("unshare", "--net", "--mount", "dockerd", *_PRIVATE[1:]),
                *("--bridge=none", "--iptables=false", "--ip-forward=false"),
                f"--config-file={STATE}/daemon.json",
                f"--data-root={STATE}/data",
                f"--exec-root={STATE}/exec",
                f"--pidfile={_PID_FILE}",
            ],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            cwd=Path("/"),
        )
    eventually(lambda: _answers(_PRIVATE), f"the lab's engine (see {log.name})")
