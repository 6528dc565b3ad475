"""What the warden's duties for repos wait for, and what an idle turn spares."""

import os
import socket
from types import SimpleNamespace

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._declare.variables import Repo
from ansible_collections.gpugate.host.plugins.module_utils._repos import repair
from ansible_collections.gpugate.host.plugins.module_utils._repos.network import align, firewall
from ansible_collections.gpugate.host.plugins.module_utils._repos.storage import mounts
from ansible_collections.gpugate.host.plugins.module_utils._repos.storage.mounts import MountKeeper
from ansible_collections.gpugate.host.plugins.module_utils._system import cgroups, systemd


def turn(duty, *arguments):
    return duty(*arguments, Changes(check_mode=False))


@pytest.mark.parametrize("sign", ["the kernel's news", "a resolver", "the receipt", "a warning"])
def test_the_firewall_is_listed_only_after_a_sign(machine, monkeypatch, sign):
    def look(changes):
        looks.append(1)
        changes.warnings += warnings

    machine.converge(Repo("a"))
    looks, news, warnings = [], [], ["no link"] if sign == "a warning" else []
    kernel = SimpleNamespace(take=lambda: news and news.pop(), of_the_firewall=list)
    monkeypatch.setattr(align, "NetworkNews", lambda: kernel)
    monkeypatch.setattr(align, "align_network", look)
    keeper = align.NetworkKeeper()
    turn(keeper.take_turn)
    warnings.clear()
    signs = {"a resolver": paths.resolv_conf("a").unlink, "the receipt": firewall.receipt_file().unlink}
    {**signs, "the kernel's news": lambda: news.append(True), "a warning": list}[sign]()
    for _turn in range(3):
        assert turn(keeper.take_turn).seconds <= 5
    assert len(looks) == 2


def test_mounts_follow_the_mount_table_every_folder_on_the_way_and_a_new_gate(machine):
    machine.converge(Repo("a", read_only_paths=("/data/sets/a",)))
    keeper = MountKeeper("a")
    assert paths.gate_socket("a") in turn(keeper.take_turn).files
    machine.put("/run/gpugate/a.sock")
    again = turn(keeper.take_turn)
    assert {"/data", "/data/sets/a", "/etc/resolv.conf", str(cgroups.gate_cgroup("a"))} <= set(map(str, again.files))
    assert (len(again.readable), again.seconds > 10) == (1, True)
    cgroups.gate_cgroup("a").mkdir(parents=True)
    assert turn(keeper.take_turn).seconds < 1


@pytest.mark.parametrize("is_just_starting", [False, True])
def test_a_socket_with_no_file_is_restarted_and_no_other_repo_waits(machine, monkeypatch, is_just_starting):
    def listening(*units):
        if is_just_starting:
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(paths.gate_socket("a").name)
        return {units[0]}

    machine.converge(Repo("a"))
    paths.REPOS_LOCK.unlink()
    monkeypatch.chdir(paths.RUN_DIR)
    monkeypatch.setattr(systemd, "running_units", listening)
    machine.commands.clear()
    assert paths.gate_socket("a") in turn(repair.keep_sockets_and_modes, "a").files
    assert [command[-1] for command in machine.commands] == ([] if is_just_starting else ["gpugate-gate@a.socket"])
    assert not paths.REPOS_LOCK.exists()


def test_a_gate_is_told_that_it_has_its_folders_only_once_systemd_could_add_them(machine, monkeypatch):
    machine.converge(Repo("a"))
    machine.put("/run/gpugate/a.sock")
    cgroups.gate_cgroup("a").mkdir(parents=True)
    monkeypatch.setattr(mounts, "gate_processes", lambda _repo: [os.getpid()])
    monkeypatch.setattr(paths, "GATE_HAS_FOLDERS", str(machine.path("/has-folders")))
    for state, is_told in (("activating", False), ("active", True)):
        monkeypatch.setattr(systemd, "show", lambda units, _name, state=state: {units[0]: {"ActiveState": [state]}})
        looks_soon = turn(MountKeeper("a").take_turn).seconds < 1
        assert (machine.path("/has-folders").exists(), looks_soon) == (is_told, not is_told)
