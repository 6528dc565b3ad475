"""The gate's mark on containers and volumes."""

import copy
import json
import os

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._common import paths
from support.gate import http_response

MARK = {"gpugate.owner": "alice"}


@pytest.fixture(autouse=True)
def _as_alice(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "CONFIG_DIR", tmp_path)
    paths.repo_config_dir("alpha").mkdir(parents=True)
    (paths.repo_config_dir("alpha") / "members.json").write_text(json.dumps({"uids": {"alice": os.getuid()}}))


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
