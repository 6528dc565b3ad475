"""Writable paths and homes, as the gate judges them."""

import os
import posixpath
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._gate.policy.folders import (
    ROOTS_FILE,
    BindRoots,
    RootFacts,
    owner_of,
    reserved_volume,
    root_of,
)
from ansible_collections.gpugate.host.plugins.module_utils._gate.policy.host_binds import (
    confine_neighbours,
    require_entry,
)
from ansible_collections.gpugate.host.plugins.module_utils._gate.policy.mounts import plan_mounts, require_current_roots
from ansible_collections.gpugate.host.plugins.module_utils._gate.policy.refusal import Refusal
from support.gate import WORKSPACE, gate_settings, http_response

ALICE, BOB = 1001, 1002
FACTS = {
    WORKSPACE: RootFacts("a", group=990),
    "/mnt/disk": RootFacts("b", listed_as="/scratch", is_writable=True),
    "/unsafe": RootFacts("c", listed_as="/unsafe", is_writable=True, obstacle="/unsafe is not mounted nosuid,nodev."),
    "/home/alice": RootFacts("d", listed_as="/home/alice", is_writable=True, owner=ALICE),
    "/home/bob": RootFacts("e", listed_as="/home/bob", is_writable=True, owner=BOB),
}
LINKS = {"/home/alice/big": "/scratch/big", "/home/alice/bob": "../bob", f"{WORKSPACE}/bob": "/home/bob"}


def settings(**changes):
    return gate_settings(**{"writable_paths": ["/scratch", "/unsafe"], "homes": "rw", **changes})


def plan(source, uid=ALICE, **changes):
    return plan_mounts({"Binds": [f"{source}:/d"]}, settings(**changes), LINKS.get, lambda: FACTS, uid)


def stored(source):
    return [{"Name": mount["Source"], "RW": not mount["ReadOnly"]} for mount in plan(source).mounts]


@pytest.mark.parametrize(
    ("source", "root", "subpath"),
    [
        ("/home/alice/.cache/hf", "/home/alice", ".cache/hf"),
        ("/scratch/a", "/mnt/disk", "a"),
        ("/mnt/disk", "/mnt/disk", ""),
        ("/home/alice/big/x", "/mnt/disk", "big/x"),
    ],
)
def test_a_listed_folder_is_bound_writable_by_either_spelling(source, root, subpath):
    (mount,) = plan(source).mounts
    assert (root_of(mount["Source"]), mount["VolumeOptions"]["Subpath"], mount["ReadOnly"]) == (root, subpath, False)


def test_a_home_that_is_only_readable_is_another_volume():
    (readable,), (writable,) = plan("/home/alice", homes="ro").mounts, plan("/home/alice").mounts
    assert (readable["ReadOnly"], owner_of(readable["Source"])) == (True, ALICE)
    assert readable["Source"] != writable["Source"]


@pytest.mark.parametrize(
    ("source", "changes", "words"),
    [
        ("/home/bob", {}, "/unsafe, your own home, or read-only from /data/sets.$"),
        ("/home/alice", {"homes": None}, 'add "~" to `writable_paths`'),
        ("/scratch", {"writable_paths": []}, "to `writable_paths` or `read_only_paths`"),
        ("/unsafe/x", {}, "Tell the operator: /unsafe is not mounted nosuid,nodev"),
    ],
)
def test_a_refusal_says_what_would_work(source, changes, words):
    with pytest.raises(Refusal, match=words):
        plan(source, **changes)


@given(
    st.sampled_from(["/home", "/home/alice", WORKSPACE, "/scratch"]),
    st.lists(st.sampled_from(["..", ".", "", "bob", "alice", "home", "big", "bob_v1-u1001"]), max_size=6),
    st.sampled_from([ALICE, 0, None]),
)
def test_no_source_leads_to_another_members_home(start, parts, uid):
    try:
        mounts = plan(posixpath.join(start, *parts), uid).mounts
    except Refusal:
        return
    devices = {mount["VolumeOptions"]["DriverConfig"]["Options"]["device"] for mount in mounts}
    assert devices <= {WORKSPACE, "/mnt/disk", *["/home/alice"] * (uid == ALICE)}
    assert all(".." not in mount["VolumeOptions"]["Subpath"].split("/") for mount in mounts)


def test_no_path_can_pass_for_a_home():
    assert owner_of(reserved_volume("/data/x_v1-u1001")) is owner_of("data_v1-u1001") is None


def test_only_a_bind_of_the_workspace_brings_the_repos_group():
    assert (plan(f"{WORKSPACE}/a").groups, plan("/scratch").groups) == (["990"], [])


@pytest.mark.parametrize(
    ("source", "changes", "facts"),
    [
        ("/scratch", {"writable_paths": [], "read_only_paths": ["/mnt/disk"]}, FACTS),
        ("/scratch", {}, {"/mnt/disk": replace(FACTS["/mnt/disk"], obstacle="it lost its options.")}),
        ("/home/alice", {"homes": "ro"}, FACTS),
        ("/home/alice", {}, {"/home/alice": FACTS["/home/bob"]}),
    ],
)
def test_a_container_starts_only_while_its_folder_is_open_on_the_same_terms(source, changes, facts):
    require_current_roots(stored(source), settings(), lambda: FACTS)
    with pytest.raises(Refusal, match=r"no longer bind|lost its options"):
        require_current_roots(stored(source), settings(**changes), lambda: facts)


def container(name, mounts=(), pid_mode=""):
    return {"Id": f"id-{name}", "Name": f"/{name}", "Mounts": mounts, "HostConfig": {"PidMode": pid_mode}}


CONTAINERS = {
    "hers": container("hers", stored("/home/alice")),
    "beside": container("beside", pid_mode="container:hers"),
    "runner": container("runner", [{"Type": "bind", "Source": str(paths.relay_socket("alpha", ALICE))}]),
    "open": container("open", stored("/scratch")),
}


@pytest.mark.parametrize("name", ["hers", "beside", "runner"])
def test_a_container_that_reaches_a_home_is_closed_to_the_other_members(name):
    for uid in (ALICE, 0):
        require_entry(CONTAINERS[name], uid, CONTAINERS.get)
    with pytest.raises(Refusal, match="closed to you"):
        require_entry(CONTAINERS[name], BOB, CONTAINERS.get)


def test_neighbours_are_forwarded_by_id():
    asked = {"VolumesFrom": ["hers:ro", "open"], "PidMode": "container:beside"}
    pinned = {"VolumesFrom": ["id-hers:ro", "id-open"], "PidMode": "container:id-beside"}
    assert confine_neighbours(asked, ALICE, False, CONTAINERS.get) == pinned


@pytest.mark.parametrize(
    ("asked", "uid", "binds_home"),
    [
        ({"VolumesFrom": ["hers"]}, BOB, False),
        ({"VolumesFrom": ["to-come"]}, BOB, False),
        ({"PidMode": "container:beside"}, BOB, False),
        ({"PidMode": "container:open"}, ALICE, True),
        ({"PidMode": "container:open", "VolumesFrom": ["hers"]}, ALICE, False),
    ],
)
def test_no_new_container_carries_a_home_to_the_others(asked, uid, binds_home):
    with pytest.raises(Refusal):
        confine_neighbours(asked, uid, binds_home, CONTAINERS.get)


@pytest.mark.parametrize(
    "line",
    [
        *(f"POST /containers/hers/{verb}" for verb in ("exec", "attach", "start", "restart")),
        *("GET /containers/hers/attach/ws", "GET /containers/hers/archive", "POST /exec/e1/start"),
    ],
)
def test_every_way_in_is_guarded(rig, monkeypatch, line):
    monkeypatch.setattr(
        "ansible_collections.gpugate.host.plugins.module_utils._gate.relay.client.peer_uid", lambda _connection: BOB
    )
    rig.configure(guards_homes=True, uids=[BOB])
    rig.engine.scripts["/hers/json"] = http_response(CONTAINERS["hers"])
    rig.engine.scripts["/e1/json"] = http_response({"ContainerID": "hers"})
    status, answer = rig.call(*line.split())
    assert (status, "closed to you" in answer["message"]) == (403, True)
    assert all(seen.line.endswith("/json") for seen in rig.engine.seen)


def test_a_missing_folder_in_a_home_is_its_owners_alone(rig):
    home, uid = rig.folder / "home", os.getuid()
    home.mkdir()
    facts = {str(home): RootFacts("1", listed_as=str(home), is_writable=True, owner=uid)}
    ROOTS_FILE.write(rig.folder / "bind-roots.json", BindRoots(facts))
    rig.configure(homes="rw", guards_homes=True)
    rig.call("POST", "/containers/create", {"HostConfig": {"Binds": [f"{home}/.cache/hf:/hf"]}})
    assert (home / ".cache/hf").stat().st_mode & 0o7777 == 0o755
