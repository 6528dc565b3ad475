"""When a daemon is restarted after an upgrade. Real processes stand in for Docker's programs and for apt."""

import contextlib
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._repos import upgrades
from ansible_collections.gpugate.host.plugins.module_utils._system import machine as packages
from ansible_collections.gpugate.host.plugins.module_utils._system.engine.programs import DAEMON_PROGRAMS

HOLD_LOCK = "import fcntl, sys; fcntl.lockf(f := open(sys.argv[1], 'w'), fcntl.LOCK_EX); print(flush=True); input()"


class Machine:
    """Its daemon is two copies of bash, which answers --version."""

    def __init__(self, folder, stack, monkeypatch):
        self.folder, self.stack, self.restarts = folder, stack, []
        pids = [self.start(shutil.copy(shutil.which("bash"), folder / n), "-c", "echo; read") for n in DAEMON_PROGRAMS]
        monkeypatch.setenv("PATH", str(folder), prepend=":")
        monkeypatch.setattr(paths, "RUN_DIR", folder)
        monkeypatch.setattr(packages, "_LOCKS", (str(folder / "lock"),))
        monkeypatch.setattr(upgrades, "processes", lambda *_: pids)
        monkeypatch.setattr(upgrades.systemd, "try_restart", self.restarts.append)
        self.warden = upgrades.UpgradeFollower("team")

    def start(self, *argv):
        process = self.stack.enter_context(subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        self.stack.callback(process.kill)
        process.stdout.readline()
        return process.pid

    def replace(self, name, script="exec bash --version"):
        (self.folder / name).unlink()
        (self.folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / name).chmod(0o755)

    def listen(self, with_client):
        listener, client = (self.stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in range(2))
        listener.bind(str(paths.gate_socket("team")))
        listener.listen()
        if with_client:
            client.connect(listener.getsockname())
            self.stack.enter_context(listener.accept()[0])

    def restarts_in(self, turns):
        for _ in range(turns):
            self.changes = Changes(check_mode=False)
            self.again = self.warden.take_turn(self.changes)
        return len(self.restarts)


@pytest.fixture
def machine(monkeypatch):
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        yield Machine(Path(folder), stack, monkeypatch)


@pytest.mark.parametrize("name", DAEMON_PROGRAMS)
def test_a_replaced_program_restarts_an_idle_daemon_once_the_files_are_at_rest(machine, name):
    machine.listen(with_client=False)
    assert machine.restarts_in(turns=3) == 0
    assert machine.folder / name in machine.again.files
    machine.replace(name)
    assert machine.restarts_in(turns=1) == 0
    # This daemon stays old whatever is done, which must not become a loop of restarts.
    assert machine.restarts_in(turns=5) == 1


@pytest.mark.parametrize(
    ("name", "script", "restarts"),
    [
        ("containerd", "exec bash --version", 0),
        ("dockerd", "echo Docker version 99.0.0", 0),
        ("containerd", "echo containerd github.com/containerd/containerd/v2 v99.1.0", 1),
    ],
)
def test_a_session_is_cut_only_where_no_container_could_start(machine, name, script, restarts):
    machine.listen(with_client=True)
    machine.replace(name, script)
    assert machine.restarts_in(turns=3) == restarts


def test_nothing_restarts_while_packages_are_installed(machine):
    machine.start(sys.executable, "-c", HOLD_LOCK, str(machine.folder / "lock"))
    machine.replace("containerd", "echo 99.1.0")
    assert machine.restarts_in(turns=4) == 0
    assert "once the package manager has finished" in machine.changes.warnings[0]


def test_a_working_daemon_is_not_restarted_into_a_broken_program(machine):
    machine.replace("dockerd", "exit 1")
    assert machine.restarts_in(turns=3) == 0
    assert "reinstall their packages" in machine.changes.warnings[0]
