"""Accounts' entries in the access lists of the cards' nodes, for which a plain file stands in."""

import os
import stat
import subprocess

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._access.members import members_file
from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._declare.settings import read_variable
from ansible_collections.gpugate.host.plugins.module_utils._declare.variables import Repo
from ansible_collections.gpugate.host.plugins.module_utils._repos import accounts, host_shells
from ansible_collections.gpugate.host.plugins.module_utils._system import acl

USER = 2
ALICE, BOB = 1001, 1002


@pytest.fixture
def node(machine):
    node = machine.put("/dev/nvidia0")
    node.chmod(0o666)
    try:
        acl.write_acl(node, acl.read_acl(node))
    except OSError:
        pytest.skip("this filesystem has no access lists")
    machine.nodes = [str(node), str(machine.path("/dev/gone"))]
    return node


def entries(node):
    return {uid: bits for (tag, uid), bits in acl.read_acl(node).items() if tag == USER}


def denied(node):
    """Let the warden take its turns first."""
    for duty in (host_shells.follow_accounts, host_shells.guard_nodes):
        duty(Changes(check_mode=False))
    return {uid for uid, bits in entries(node).items() if not bits}


def test_by_default_every_persons_account_is_kept_off_and_no_services(machine, node):
    machine.accounts |= {"postgres": 110, "runner": 998, "daemon": 1500, "nobody": 65534, "from-ad": 1_400_001_107}
    machine.shells["daemon"] = "/usr/sbin/nologin"
    machine.converge(Repo("a", users=("alice", "runner")), check_mode=True)
    assert entries(node) == {}

    machine.converge(Repo("a", users=("alice", "runner")))
    assert entries(node) == dict.fromkeys((998, ALICE, BOB, 1_400_001_107), 0)
    assert stat.S_IMODE(node.stat().st_mode) == 0o666
    machine.converge(Repo("a"))
    assert set(entries(node)) == {ALICE, BOB, 1_400_001_107}
    machine.put("/etc/login.defs", "# UID_MIN 1\nUID_MIN\t\t 500\n")
    assert 998 in denied(node)


@pytest.mark.parametrize("release", [lambda m: m.converge(host_shells="report"), lambda m: m.uninstall()])
def test_the_entries_go_without_a_trace(machine, node, release):
    machine.converge()
    release(machine)
    assert (denied(node), stat.S_IMODE(node.stat().st_mode)) == (set(), 0o666)
    assert "system.posix_acl_access" not in os.listxattr(node)
    assert [name for name in machine.files() if name.endswith(("shells.json", "access.json", ".sh"))] == []


def test_other_peoples_entries_stay(machine, node):
    acl.write_acl(node, {**acl.denying(acl.read_acl(node), [7], []), (USER, BOB): 6})
    machine.converge()
    assert entries(node) == {7: 0, ALICE: 0, BOB: 6}
    machine.uninstall()
    assert entries(node) == {7: 0, BOB: 6}


def test_exceptions_follow_their_groups_and_outlast_an_outage(machine, node):
    machine.accounts["carol"], machine.groups["video"] = 1003, []
    (warning,) = [w for w in machine.converge(shell_access=("alice", "@video", "alcie")).warnings if "shell" in w]
    assert "does not find 'alcie'" in warning
    assert denied(node) == {BOB, 1003}
    machine.groups["video"].append("bob")
    assert denied(node) == {1003}
    del machine.groups["video"], machine.accounts["carol"]
    assert (denied(node), host_shells.admitted_uids()) == ({1003}, {ALICE, BOB})


def test_an_account_that_is_not_listed_is_kept_off_from_its_first_login(machine, node, monkeypatch):
    monkeypatch.setattr(accounts, "list_accounts", list)
    machine.converge()
    (login := machine.path(f"/run/user/{BOB}")).mkdir(parents=True)
    assert denied(node) == {BOB}
    login.rmdir()
    assert denied(node) == {BOB}


def test_a_directory_too_large_for_an_access_list_goes_by_members_and_logins(machine, node):
    machine.accounts |= {f"student{number}": number for number in range(10_000, 19_000)}
    machine.path("/run/user/12345").mkdir(parents=True)
    machine.converge(Repo("a", users=("alice",)))
    assert set(entries(node)) == {ALICE, 12345}


def test_a_desktop_keeps_the_cards_while_its_account_is_at_the_screen(machine, node):
    machine.converge()
    machine.put("/run/systemd/seats/seat0", f"IS_SEAT0=1\nACTIVE=3\nACTIVE_UID={BOB}\nSESSIONS=3 c1\nUIDS={BOB} 120\n")
    assert denied(node) == {ALICE}
    machine.put("/run/systemd/seats/seat0", "IS_SEAT0=1\n")
    assert denied(node) == {ALICE, BOB}


def test_a_process_on_a_card_is_named_and_its_account_is_closed_behind_it(machine, node):
    uid = machine.accounts["dora"] = os.getuid() or 1004
    machine.put("/etc/login.defs", "UID_MIN 1\n")
    with open(node) as card:
        job = subprocess.Popen(["sleep", "60"], stdin=card, user=uid)
    try:
        for check_mode in (True, False, False):
            warnings = machine.converge(check_mode=check_mode).warnings
            assert any(f"dora uses a card outside the gate: sleep (pid {job.pid})" in each for each in warnings)
        assert uid not in denied(node)
    finally:
        job.kill()
        job.wait()
    assert uid in denied(node)


def test_a_new_node_is_guarded_with_no_question_to_a_directory(machine, node, monkeypatch):
    machine.converge()
    node.unlink()
    node.touch()
    monkeypatch.delattr(accounts, "list_accounts")
    host_shells.guard_nodes(Changes(check_mode=False))
    assert set(entries(node)) == {ALICE, BOB}


def test_a_repo_whose_members_are_unknown_releases_nobody(machine, node):
    machine.accounts["runner"] = 998
    machine.converge(Repo("a", users=("runner",)))
    members_file("a").unlink()
    machine.accounts["carol"] = 1003
    assert denied(node) == {998, ALICE, BOB, 1003}


def test_exceptions_as_people_type_them():
    assert read_variable("shell_access", "ops, @domain admins") == ("@domain admins", "ops")
    for slip in ("%video", "@", "ops dev"):
        with pytest.raises(GpugateError, match=r"^gpugate_shell_access.* is not one"):
            read_variable("shell_access", [slip])
