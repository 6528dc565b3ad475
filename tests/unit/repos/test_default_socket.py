import subprocess

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._declare.variables import Repo
from ansible_collections.gpugate.host.plugins.module_utils._repos import default_socket


@pytest.fixture
def machine(machine, monkeypatch):
    config = machine.put("/etc/ssh/sshd_config", "Include /etc/ssh/sshd_config.d/*.conf\n")
    monkeypatch.setattr(default_socket, "_SSHD_CONFIGS", (config,))
    monkeypatch.setattr(default_socket.systemd, "running_units", lambda *units: set(units) & {"ssh.service"})
    return machine


def reloads(machine):
    return machine.commands.count(("systemctl", "reload", "--", "ssh.service"))


@pytest.mark.parametrize(
    ("before", "uid", "groups", "socket"),
    [
        ("", 1, "me gpugate-a-b", "unix:///run/gpugate/a-b.sock"),
        ("", 1, "gpugate-a gpugate-a-b", ""),
        ("", 1, "me gpugate-retired", ""),
        ("", 0, "gpugate-a", ""),
        ("own", 1, "gpugate-a", "own"),
    ],
)
def test_only_a_member_of_one_repo_gets_a_socket(before, uid, groups, socket):
    login = f'id() {{ [ "$1" = -u ] && echo {uid} || echo {groups}; }}\n{default_socket.profile_text(["a", "a-b"])}'
    script = f"set -eu; {login}printenv DOCKER_HOST"
    shell = subprocess.run(["/bin/sh", "-c", script], env={"DOCKER_HOST": before}, capture_output=True, check=True)
    assert shell.stdout.decode() == f"{socket}\n"


def test_the_files_come_and_go_and_sshd_reads_them_once_each_time(machine):
    files = (default_socket.PROFILE, default_socket.SSHD_DROP_IN)
    machine.converge(Repo("a"), default_socket=True, check_mode=True)
    assert not any(file.exists() for file in files)
    for _run in range(2):
        machine.converge(Repo("a"), default_socket=True)
    assert (all(file.exists() for file in files), reloads(machine)) == (True, 1)
    machine.uninstall()
    assert (any(file.exists() for file in files), reloads(machine)) == (False, 2)


def test_an_sshd_that_rejects_its_settings_is_not_reloaded(machine, monkeypatch):
    def reject(*_command):
        raise GpugateError("Bad configuration option")

    monkeypatch.setattr(default_socket, "run", reject)
    assert any("Bad configuration" in each for each in machine.converge(Repo("a"), default_socket=True).warnings)
    assert (default_socket.SSHD_DROP_IN.exists(), reloads(machine)) == (False, 0)


def test_an_sshd_that_reads_no_drop_ins_is_named_and_somebody_elses_file_is_left(machine):
    machine.put("/etc/ssh/sshd_config", "#Include /etc/ssh/sshd_config.d/*.conf\n")
    assert any("Put the line `Include" in each for each in machine.converge(Repo("a"), default_socket=True).warnings)
    theirs = machine.put("/etc/profile.d/gpugate.sh")
    machine.converge(Repo("a"))
    with pytest.raises(GpugateError, match="Move it away"):
        machine.converge(Repo("a"), default_socket=True)
    assert theirs.read_text() == "somebody's own\n"
