"""Members' entries in the access lists of the cards' nodes, for which plain files stand in."""

import os
import stat
from types import SimpleNamespace

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._access.members import members_file
from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._repos import host_shells
from ansible_collections.gpugate.host.plugins.module_utils._repos.members import member_uids
from ansible_collections.gpugate.host.plugins.module_utils._system import acl

USER = 2


@pytest.fixture
def host(tmp_path, monkeypatch):
    node = tmp_path / "nvidia0"
    node.touch()
    node.chmod(0o666)
    try:
        acl.write_acl(node, acl.read_acl(node))
    except OSError:
        pytest.skip("this filesystem has no access lists")
    host = SimpleNamespace(node=node, members={1001, 1002})
    monkeypatch.setattr(paths, "CONFIG_DIR", tmp_path)
    monkeypatch.setattr(paths, "RUN_DIR", tmp_path)
    monkeypatch.setattr(host_shells, "_nodes", lambda: [str(node), str(tmp_path / "gone")])
    monkeypatch.setattr(host_shells, "_repos", lambda: ["a"])
    monkeypatch.setattr(host_shells, "member_uids", lambda repo: host.members if repo == "a" else member_uids(repo))
    return host


def align(deny=None, check_mode=False):
    changes = Changes(check_mode)
    host_shells.align_host_shells(changes, deny)
    return changes.actions


def entries(host):
    return {uid: bits for (tag, uid), bits in acl.read_acl(host.node).items() if tag == USER}


def test_the_entries_follow_the_members_and_go_without_a_trace(host):
    assert (align(), align(deny=False)) == ([], [])
    assert align(deny=True, check_mode=True)
    assert entries(host) == {}

    align(deny=True)
    assert (entries(host), align(deny=True)) == ({1001: 0, 1002: 0}, [])
    assert stat.S_IMODE(host.node.stat().st_mode) == 0o666
    host.members = {1002, 1003}
    align()
    assert entries(host) == {1002: 0, 1003: 0}

    align(deny=False)
    assert "system.posix_acl_access" not in os.listxattr(host.node)
    assert (stat.S_IMODE(host.node.stat().st_mode), host_shells.record_file().exists()) == (0o666, False)


def test_other_peoples_entries_stay(host):
    acl.write_acl(host.node, {**acl.denying(acl.read_acl(host.node), [7], []), (USER, 8): 6})
    align(deny=True)
    align(deny=False)
    assert entries(host) == {7: 0, 8: 6}


def test_a_repo_whose_members_are_unknown_releases_nobody_and_spares_no_newcomer(host, monkeypatch):
    align(deny=True)
    host.members = {1002, 1003}
    monkeypatch.setattr(host_shells, "_repos", lambda: ["damaged", "a"])
    again = host_shells.keep_shells_off_cards(changes := Changes(check_mode=False))
    assert entries(host) == {1001: 0, 1002: 0, 1003: 0}
    assert ("members.json is missing" in changes.warnings[0], members_file("damaged") in again.files) == (True, True)
