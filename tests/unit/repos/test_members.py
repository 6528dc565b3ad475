"""Members that come from groups, and the record of who comes and goes."""

import json
import os
import pwd

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._access.members import members_file
from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._declare.stored import read_host_config, repos_revision
from ansible_collections.gpugate.host.plugins.module_utils._declare.variables import Repo
from ansible_collections.gpugate.host.plugins.module_utils._repos import accounts
from ansible_collections.gpugate.host.plugins.module_utils._repos.damage import find_damage
from ansible_collections.gpugate.host.plugins.module_utils._repos.members import (
    follow_directory,
    member_uids,
    membership_problems,
)
from ansible_collections.gpugate.host.plugins.module_utils._system import cgroups

TEAM = Repo("a", groups=("ml",))


@pytest.fixture
def machine(machine):
    machine.groups["ml"], machine.gids["ml"] = ["alice", "long-gone"], 5000
    machine.converge(TEAM)
    machine.put("/run/gpugate/a.sock")
    return machine


def wardens_turn():
    changes = Changes(check_mode=False)
    follow_directory("a", changes)
    return changes


def logged():
    entries = map(json.loads, paths.LEDGER.with_name("audit.log").read_text().splitlines())
    return [(entry["event"], entry["member"], entry["reason"]) for entry in entries]


def test_the_warden_follows_the_group_and_a_run_then_has_nothing_to_add(machine):
    revision = repos_revision()
    assert wardens_turn().actions == []
    machine.groups["ml"] = ["bob"]
    wardens_turn()
    assert (member_uids("a"), machine.groups["gpugate-a"], repos_revision()) == ({1002}, ["bob"], revision)
    assert [each[:2] for each in logged()] == [("join", "alice"), ("join", "bob"), ("leave", "alice")]
    assert logged()[1][2] == "in the group ml"
    assert [action for action in machine.converge(TEAM).actions if ".json" in action or "log" in action] == []


def test_a_primary_group_counts(machine):
    machine.gids["bob"] = 5000
    wardens_turn()
    assert member_uids("a") == {1001, 1002}
    del machine.gids["bob"]
    wardens_turn()
    assert member_uids("a") == {1001}


@pytest.mark.parametrize("group_is_local", [False, True])
def test_an_outage_takes_nobodys_access_away(machine, group_is_local):
    machine.gids["bob"] = 5000
    wardens_turn()
    machine.accounts.clear()
    if not group_is_local:
        del machine.groups["ml"]
    for _turn in range(2):
        wardens_turn()
        warnings = machine.converge(TEAM).warnings
        assert (member_uids("a"), machine.groups["gpugate-a"]) == ({1001, 1002}, ["alice", "bob"])
        assert any("its last known members stay" in each for each in warnings) is not group_is_local
    assert {event for event, _member, _reason in logged()} == {"join"}


def test_an_account_that_is_deleted_from_the_directory_leaves(machine):
    del machine.accounts["alice"]
    machine.groups["ml"] = []
    wardens_turn()
    assert member_uids("a") == set()


def test_a_group_that_the_host_never_knew_is_a_mistake(machine):
    with pytest.raises(GpugateError, match="unknown group 'lm'"):
        machine.converge(Repo("a", groups=("lm",)))


def test_a_log_that_cannot_be_written_keeps_nobody_in(machine):
    paths.LEDGER.write_text("damaged")
    assert any("is not in the audit log" in each for each in machine.converge(Repo("a")).warnings)
    assert (member_uids("a"), machine.groups["gpugate-a"]) == (set(), [])


@pytest.mark.parametrize(
    ("repos", "words"),
    [
        ([Repo("a")], "alice leaves repo a, and these containers of theirs keep running: train."),
        ([Repo("a")], "Repo a loses alice. These have no owner label, and run on: old."),
        ([], "Repo a is removed, which stops its running containers: old, train of alice, web of bob."),
    ],
)
def test_a_run_names_what_is_running_even_in_check_mode(machine, monkeypatch, repos, words):
    owners = {"train": "alice", "web": "bob", "old": None}
    for name, owner in owners.items():
        config = {"Name": f"/{name}", "Config": {"Labels": {"gpugate.owner": owner}}}
        machine.put(f"/srv/gpugate/a/docker/containers/{name}/config.v2.json", json.dumps(config))
    monkeypatch.setattr(cgroups, "containers", lambda _repo: dict.fromkeys(owners, 1))
    assert any(words in each for each in machine.converge(*repos, check_mode=True, allow_stop=True).warnings)
    assert len(logged()) == 1


def test_the_warden_writes_no_file_of_the_declaration(machine):
    machine.groups["ml"] = ["bob"]
    assert [action for action in wardens_turn().actions if "write" in action] == [f"write {members_file('a')}"]


@pytest.mark.parametrize("damage", [None, "", '{"format": 1, "uids": {}}'])
def test_lost_members_are_unknown_and_not_none_until_the_directory_tells_them_again(machine, damage):
    members_file("a").unlink()
    if damage is not None:
        members_file("a").write_text(damage)
    accounts, machine.accounts = machine.accounts, {}
    with pytest.raises(GpugateError, match="Check the directory service"):
        wardens_turn()
    with pytest.raises(GpugateError, match=r"members\.json is"):
        member_uids("a")
    assert "The members of repo a are unknown" in next(membership_problems(read_host_config()))
    machine.accounts = accounts
    wardens_turn()
    assert (member_uids("a"), len(logged())) == ({1001}, 1)


def test_what_a_former_member_still_runs_is_a_problem(machine, monkeypatch):
    owners = {"a1": "alice", "b1": "bob", "b2": "1002", "c1": "root", "c2": None}
    for name, owner in owners.items():
        config = {"Name": f"/job-{name}", "Config": {"Labels": {"gpugate.owner": owner}}}
        machine.put(f"/srv/gpugate/a/docker/containers/{name}/config.v2.json", json.dumps(config))
    monkeypatch.setattr(cgroups, "containers", lambda _repo: dict.fromkeys(owners, 1))
    machine.groups["ml"] = ["bob"]
    wardens_turn()
    (problem,) = [each for each in find_damage(read_host_config()) if "no member any" in each]
    assert "job-a1" in problem
    assert f"`docker -H unix://{paths.gate_socket('a')} stop a1`" in problem


def test_a_student_needs_no_account_while_the_hub_that_acts_for_them_is_a_member(machine, monkeypatch):
    for maker in ("alice", "bob"):
        config = {"Name": f"/by-{maker}", "Config": {"Labels": {"gpugate.owner": "ada", "gpugate.by": maker}}}
        machine.put(f"/srv/gpugate/a/docker/containers/{maker}/config.v2.json", json.dumps(config))
    monkeypatch.setattr(cgroups, "containers", lambda _repo: {"alice": 1, "bob": 1})
    machine.converge(Repo("a", users=("alice", "bob"), acts_for_others=("alice",)))
    assert [problem.split()[1] for problem in membership_problems(read_host_config())] == ["by-bob"]
    warnings = machine.converge(Repo("a", users=("bob",), acts_for_others=("alice",))).warnings
    assert any("alice leaves repo a, and these containers of theirs keep running: by-alice." in w for w in warnings)
    assert [problem.split()[1] for problem in membership_problems(read_host_config())] == ["by-alice", "by-bob"]


def test_the_c_library_is_read_as_python_reads_it(monkeypatch):
    monkeypatch.setattr(accounts, "_USUAL_GROUPS", 0)
    everybody = pwd.getpwall()
    for each in everybody[:30]:
        assert accounts.groups_of(each.pw_name, each.pw_gid) == os.getgrouplist(each.pw_name, each.pw_gid)
        assert accounts.with_primary_group(each.pw_gid) == [a.pw_name for a in everybody if a.pw_gid == each.pw_gid]
