import json

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._declare.fleet import FLEET_FILE, Fleet, Peer
from ansible_collections.gpugate.host.plugins.module_utils._declare.receivers import Receiver
from ansible_collections.gpugate.host.plugins.module_utils._declare.stored import (
    HostConfig,
    read_host_config,
    repos_revision,
)
from ansible_collections.gpugate.host.plugins.module_utils._declare.variables import Repo
from ansible_collections.gpugate.host.plugins.module_utils._gate.policy.folders import reserved_volume
from ansible_collections.gpugate.host.plugins.module_utils._repos import preflight
from ansible_collections.gpugate.host.plugins.module_utils._repos.damage import find_damage
from ansible_collections.gpugate.host.plugins.module_utils._repos.members import member_uids
from ansible_collections.gpugate.host.plugins.module_utils._repos.network.align import align_network
from ansible_collections.gpugate.host.plugins.module_utils._system.mounts import Mount

TEAM = Repo("a", users=("alice", "bob"))


def uids(repo):
    return sorted(member_uids(repo))


def gate(repo="a"):
    return json.loads((paths.repo_config_dir(repo) / "gate.json").read_text())


def test_members_keep_their_access_while_the_host_cannot_find_their_accounts(machine):
    machine.converge(TEAM)
    del machine.accounts["alice"]

    for _run in range(2):
        (warning,) = [each for each in machine.converge(TEAM, Repo("b")).warnings if "account" in each]
        assert "does not find the account 'alice' at present, and it stays a member" in warning
        assert (uids("a"), machine.groups["gpugate-a"], uids("b")) == ([1001, 1002], ["alice", "bob"], [])

    machine.converge(Repo("a", users=("bob",)))
    assert (uids("a"), machine.groups["gpugate-a"]) == ([1002], ["bob"])


def test_a_member_can_be_removed_during_an_outage(machine):
    machine.converge(TEAM)
    machine.accounts.clear()
    machine.converge(Repo("a", users=("bob",)))
    assert (uids("a"), machine.groups["gpugate-a"]) == ([1002], ["bob"])


def test_a_deleted_accounts_number_admits_no_other_account(machine):
    machine.converge(TEAM)
    machine.accounts["carol"] = machine.accounts.pop("alice")
    # As userdel does.
    machine.groups["gpugate-a"].remove("alice")
    for _run in range(2):
        machine.converge(TEAM)
        assert uids("a") == [1002]


def test_a_name_that_the_host_never_knew_is_a_mistake(machine):
    with pytest.raises(GpugateError, match="unknown user 'alcie'"):
        machine.converge(Repo("a", users=("alcie",)))


def test_without_host_json_the_warden_removes_nothing_and_a_run_gives_each_repo_its_old_address(machine):
    machine.converge(Repo("a"), Repo("b", ports=((8000, 8009),)))
    before = paths.HOST_CONFIG.read_text()
    paths.HOST_CONFIG.unlink()
    machine.commands.clear()

    align_network(Changes(check_mode=False))
    assert machine.commands == []

    machine.converge(Repo("b", ports=((8000, 8009),)), Repo("a"))
    assert paths.HOST_CONFIG.read_text() == before


def test_binds_follow_a_data_root_that_has_moved(machine):
    machine.converge(TEAM)
    old, new = (str(machine.path(f"{root}/a/workspace")) for root in ("/srv/gpugate", "/srv/moved"))
    volumes = {old: "rbind,rprivate", "/data/sets": "rbind,rprivate,ro"}
    for root, options in volumes.items():
        text = json.dumps({"MountType": "none", "MountOpts": options, "MountDevice": root})
        machine.put(f"/srv/gpugate/a/docker/volumes/{reserved_volume(root)}/opts.json", text)
    machine.uninstall()
    machine.path("/srv/gpugate").rename(machine.path("/srv/moved"))

    for _run in range(2):
        machine.converge(TEAM, data_root="/srv/moved")
        files = [machine.path(f"/srv/moved/a/docker/volumes/{reserved_volume(root)}/opts.json") for root in volumes]
        assert [json.loads(file.read_text())["MountDevice"] for file in files] == [new, "/data/sets"]
        assert gate()["former_workspaces"] == [old]


@pytest.mark.parametrize("other", [Repo("a", users=("alice",)), Repo("a", users=TEAM.users, cpus=2), Repo("b")])
def test_the_revision_tells_one_declaration_from_another(machine, other):
    revisions = []
    for repo in (TEAM, TEAM, other):
        machine.converge(repo)
        revisions.append(repos_revision())
    assert revisions[0] == revisions[1] != revisions[2]


def test_what_has_gone_is_named_with_its_cure(machine):
    machine.converge(TEAM)
    before = find_damage(read_host_config())
    paths.AGENT_PROGRAM.unlink()
    machine.groups.clear()
    assert [each for each in find_damage(read_host_config()) if each not in before] == [
        f"{paths.AGENT_PROGRAM} is missing. Run site.yml.",
        "The group gpugate-a is missing. Run site.yml.",
    ]


@pytest.mark.parametrize(
    ("filesystem", "selinux", "cause"),
    [("nfs4", "0", "is on nfs4"), ("fuse.sshfs", "0", "is on fuse.sshfs"), ("xfs", "1", "SELinux is enforcing")],
)
def test_what_is_untested_stops_a_new_host_and_only_warns_an_old_one(machine, monkeypatch, filesystem, selinux, cause):
    monkeypatch.setattr(preflight, "read_mounts", lambda: {"/": Mount(filesystem, "0:1", "/")})
    machine.put("/sys/fs/selinux/enforce", selinux)
    allowed = machine.settings()
    strict = type(allowed)(**{**vars(allowed), "allow_untested": False})

    with pytest.raises(GpugateError, match=f"{cause}.*set gpugate_allow_untested: true"):
        preflight.check_host_fits([], strict, HostConfig())
    assert cause in preflight.check_host_fits([], strict, HostConfig(network=strict.network))[0]
    assert preflight.check_host_fits([], allowed, HostConfig()) == []


def test_a_webhooks_url_is_in_one_file_for_root_and_in_no_result(machine):
    for token in ("first-s3cr3t", "second-s3cr3t"):
        changes = machine.converge(TEAM, receivers=(Receiver(f"https://chat.test/{token}"),))
        assert f"write {paths.NOTIFY_CONFIG}" in changes.actions
        assert "s3cr3t" not in repr(changes)
        assert [file for file in machine.files() if token in machine.path(file).read_text()] == [
            "/etc/gpugate/notify.json"
        ]
    assert paths.NOTIFY_CONFIG.stat().st_mode & 0o777 == 0o600
    assert "s3cr3t" not in repr(machine.converge(TEAM))
    assert not paths.NOTIFY_CONFIG.exists()

    machine.converge(TEAM, receivers=(Receiver("https://chat.test/s3cr3t"),))
    paths.OUTBOX.write_text("{}")
    machine.uninstall()
    assert (paths.NOTIFY_CONFIG.exists(), paths.OUTBOX.exists()) == (False, False)


def test_the_list_of_other_hosts_follows_the_inventory_and_restarts_nothing(machine):
    fleet = Fleet("gpu01", (Peer("gpu02", "gpu02.test", {}),))
    machine.converge(TEAM)
    assert f"write {paths.FLEET}" in machine.converge(TEAM, fleet=fleet, check_mode=True).actions
    assert not paths.FLEET.exists()
    assert set(machine.converge(TEAM, fleet=fleet).actions) - set(machine.converge(TEAM, fleet=fleet).actions) == {
        f"write {paths.FLEET}"
    }
    assert FLEET_FILE.read(paths.FLEET) == fleet
    machine.converge(TEAM, fleet=Fleet("gpu01"))
    assert not paths.FLEET.exists()
    machine.converge(TEAM, fleet=fleet)
    machine.uninstall()
    assert not paths.FLEET.exists()
