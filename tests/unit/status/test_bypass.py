import grp
import os
import pwd

from ansible_collections.gpugate.host.plugins.module_utils._report.bypass import bypassers


def account(name, uid, gid=100):
    return pwd.struct_passwd((name, "x", uid, gid, "", "/", "/bin/sh"))


def group(name, gid, *members):
    return grp.struct_group((name, "x", gid, list(members)))


def node(mode, gid=0):
    return os.stat_result((mode, 0, 0, 1, 0, gid, 0, 0, 0, 0))


def ways(accounts=(), groups=(), nodes=None):
    return {entry["account"]: entry["through"] for entry in bypassers(accounts, groups, nodes or {})}


def test_other_roots_and_the_members_of_powerful_groups():
    accounts = [account("root", 0), account("toor", 0), account("ci", 900, gid=999), account("carol", 1003)]
    groups = [group("docker", 999, "alice", "root"), group("wheel", 10, "alice"), group("users", 100, "bob")]
    assert ways(accounts, groups) == {
        "alice": ["the group docker", "the group wheel"],
        "ci": ["the group docker"],
        "toor": ["uid 0"],
    }


def test_whoever_may_open_a_cards_node():
    groups = [group("render", 992, "alice"), group("video", 44, "bob")]
    nodes = {
        "/dev/nvidia0": node(0o666, 44),
        "/dev/nvidia1": node(0o666),
        "/dev/dri/renderD128": node(0o660, 992),
        "/dev/dri/card0": node(0o600, 44),
    }
    assert ways(groups=groups, nodes=nodes) == {
        "*": ["a shell on the host, which may open /dev/nvidia0 and 1 more"],
        "alice": ["the group render, which may open /dev/dri/renderD128"],
    }


def test_where_shells_are_denied_only_the_exceptions_are_named():
    found = bypassers([account("bob", 1002)], [], {"/dev/nvidia0": node(0o666)}, {1002}, ["ops"])
    assert found == [{"account": "ops", "through": ["a shell on the host, which may open /dev/nvidia0"]}]
