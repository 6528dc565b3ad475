"""The gate's mark on containers and volumes, and its record of who does what to them."""

import copy
import json
import os

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._access.members import MEMBERS, Members, members_file
from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._gate.creation import PlainImages
from ansible_collections.gpugate.host.plugins.module_utils._gate.journal import taken_requests
from support.gate import http_response

MARK = {"gpugate.owner": "alice"}


@pytest.fixture(autouse=True)
def _as_alice(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "CONFIG_DIR", tmp_path)
    MEMBERS.write(members_file("alpha"), Members({"alice": os.getuid()}, (), {}, {}))


def create(rig, image_volumes=(), **document):
    image = {"Id": "sha256:1", "Config": {"Volumes": {path: {} for path in image_volumes}}}
    rig.engine.scripts["/train/json"] = http_response(image)
    assert rig.call("POST", "/containers/create", {"Image": "train", **document})[0] == 204
    return json.loads(rig.engine.seen[-1].body)


def anonymous(target):
    return {"Type": "volume", "Target": target, "VolumeOptions": {"Labels": MARK}}


@pytest.mark.parametrize("key", ["Labels", "labels"])
def test_a_mark_that_a_client_brings_is_overwritten(rig, key):
    labels = {key: {"gpugate.owner": "bob", "team": "x"}}
    assert create(rig, **labels)["Labels"] == {**MARK, "team": "x"}
    rig.call("POST", "/volumes/create", {"Name": "data", **labels})
    assert json.loads(rig.engine.seen[-1].body) == {"Name": "data", "Labels": {**MARK, "team": "x"}}


@pytest.mark.parametrize("document", [{"Labels": ["a=b"]}, {"Volumes": ["/a"]}])
def test_what_cannot_be_marked_is_refused(rig, document):
    status, error = rig.call("POST", "/containers/create", {"Image": "train", **document})
    assert (status, "has the wrong type" in error["message"]) == (400, True)


def test_a_named_volume_is_made_with_its_mark_before_the_container(rig):
    mount = {"Type": "volume", "Source": "other", "Target": "/o", "VolumeOptions": {"Labels": {"gpugate.owner": "x"}}}
    sent = create(rig, HostConfig={"Binds": ["data:/d:ro", f"{rig.workspace}:/w"], "Mounts": [mount]})
    made = rig.engine.seen[-2]
    assert (made.line, json.loads(made.body)) == ("POST /volumes/create", {"Name": "data", "Labels": MARK})
    assert [mount["VolumeOptions"].get("Labels") for mount in sent["HostConfig"]["Mounts"]] == [MARK, None]


def test_an_image_with_no_volumes_is_asked_about_again_only_once_it_may_have_changed(rig):
    for _run in range(3):
        create(rig)
    assert [seen.line for seen in rig.engine.seen].count("GET /images/train/json") == 1
    rig.call("POST", "/images/other/tag?repo=train")
    assert create(rig, ["/new"])["HostConfig"]["Mounts"] == [anonymous("/new")]


def test_nothing_is_remembered_while_a_build_is_under_way():
    images, answers = PlainImages(), iter([{"Id": "old"}, {"Id": "new"}, {"Id": "after"}])
    end_build = images.begin_change()
    assert [images.find("", "train", answers.__next__) for _run in range(2)] == [{"Id": "old"}, {"Id": "new"}]
    end_build()
    assert [images.find("", "train", answers.__next__) for _run in range(2)] == [{"Id": "after"}, {"Config": {}}]


def test_no_volume_is_left_behind_for_an_image_that_is_missing(rig):
    rig.call("POST", "/containers/create", {"Image": "missing", "HostConfig": {"Binds": ["data:/d"]}})
    assert [seen.line for seen in rig.engine.seen if "POST" in seen.line] == ["POST /containers/create"]


def test_anonymous_volumes_are_marked_unless_something_else_is_mounted_there(rig):
    rig.engine.scripts["/donor/json"] = http_response({"Mounts": [{"Destination": "/lent"}]})
    host_config = {"Binds": ["data:/named/", "/bare"], "Tmpfs": {"/tmp": ""}, "VolumesFrom": ["donor:ro"]}
    sent = create(rig, ["/image/", "/named", "/tmp", "/lent", "relative"], Volumes={"/own": {}}, HostConfig=host_config)
    assert sent["HostConfig"]["Mounts"] == list(map(anonymous, ["/bare", "/image", "/own"]))
    assert (sent["HostConfig"]["Binds"], set(sent["Volumes"])) == (["data:/named/"], {"/own", "/bare"})


@pytest.mark.parametrize(
    "mounts",
    [
        [],
        [{"Type": "volume", "Target": "/asked"}, {"Type": "tmpfs", "Target": "/t"}],
        [{"Type": "volume", "Source": "v", "Target": "/v", "VolumeOptions": {"Labels": {"a": "b"}}}],
    ],
)
def test_inspect_shows_the_mounts_that_were_asked_for(rig, mounts):
    sent = create(rig, ["/image"], HostConfig={"Mounts": copy.deepcopy(mounts)})
    stored = {"HostConfig": sent["HostConfig"], "Config": {"Volumes": {"/image": {}}}, "NetworkSettings": {}}
    rig.engine.scripts["/job/json"] = http_response(stored)
    assert rig.call("GET", "/containers/job/json")[1]["HostConfig"].get("Mounts", []) == mounts


@pytest.mark.parametrize(
    ("request_line", "is_running", "expected"),
    [
        ("POST /containers/job/start", False, ["start c1"]),
        ("POST /containers/job/start", True, []),
        ("POST /containers/job/restart", True, ["restart c1"]),
        ("POST /containers/job/stop", True, ["stop c1"]),
        ("POST /containers/job/stop", False, []),
        ("POST /containers/job/kill?signal=HUP", True, ["kill c1"]),
        ("POST /containers/missing/kill", True, []),
        ("DELETE /containers/job?force=False&force=1", True, []),
        ("DELETE /containers/job?force=1", True, ["remove c1"]),
        ("DELETE /containers/job?v=1", False, ["remove c1", f"remove {'a' * 64}"]),
        ("DELETE /volumes/data", False, ["remove data"]),
        ("POST /volumes/prune", False, ["prune volume"]),
        ("POST /containers/prune", False, ["prune container"]),
    ],
)
def test_who_asks_for_what_is_on_record(rig, request_line, is_running, expected):
    mounts = [{"Name": "a" * 64}, {"Name": "data"}, {}]
    stored = {"Id": "c1", "Name": "/job", "HostConfig": {}, "State": {"Running": is_running}, "Mounts": mounts}
    rig.engine.scripts["/job/json"] = http_response(stored)
    assert rig.call(*request_line.split())[0] == 204
    with taken_requests(rig.folder / "counters.json") as lines:
        requests = list(map(json.loads, lines.splitlines()))
    assert [f"{each['action']} {each.get('id', each['kind'])}" for each in requests] == expected
    journal = [(line["action"], line["account"]) for line in rig.journal()]
    assert journal == [(each["action"], "alice") for each in requests if each["action"] != "start"]


def test_a_record_that_cannot_be_written_holds_up_no_stop(rig):
    (rig.folder / "requests.log").mkdir()
    assert rig.call("DELETE", "/volumes/data")[0] == 204
    assert [line["event"] for line in rig.journal()] == ["asked", "error"]
