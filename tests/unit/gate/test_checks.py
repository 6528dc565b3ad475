"""Verdicts that depend on the host: live settings and grants, stored containers, the workspace, and the record."""

import json
import os
import stat

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._gate import workspace
from ansible_collections.gpugate.host.plugins.module_utils._gate.policy.folders import Folder
from ansible_collections.gpugate.host.plugins.module_utils._gate.policy.mounts import Bind, reserved_volume
from ansible_collections.gpugate.host.plugins.module_utils._gate.policy.refusal import Refusal
from ansible_collections.gpugate.host.plugins.module_utils._gate.relay import client
from support.gate import http_response, read_to_end, read_until
from support.status import inventory

GPU = "nvidia.com/gpu=0"
WITH_GPU = {"DeviceRequests": [{"Driver": "cdi", "DeviceIDs": [GPU]}]}
PING = b"GET /_ping HTTP/1.1\r\nHost: d\r\n\r\n"


def create(rig, host_config, **config):
    rig.engine.scripts["/create"] = http_response({"Id": "c1", "Warnings": []}, 201)
    return rig.call("POST", "/v1.45/containers/create", {"Image": "train", "HostConfig": host_config, **config})


def store(rig, host_config, **more):
    container = {"Id": "c1", "Name": "/job", "HostConfig": host_config, "NetworkSettings": {}, **more}
    rig.engine.scripts["/job/json"] = http_response(container)


def test_grants_apply_to_the_next_request(rig):
    assert create(rig, WITH_GPU)[0] == 403
    rig.grant(GPU)
    assert create(rig, WITH_GPU)[0] == 201
    (rig.folder / "ledger.json").write_text("{")
    status, error = create(rig, WITH_GPU)
    assert status == 403
    assert "unreadable" in error["message"]
    assert create(rig, {})[0] == 201


@pytest.mark.parametrize("verb", ["start", "restart"])
def test_starting_is_checked_against_todays_grants_and_goes_by_id(rig, verb):
    store(rig, WITH_GPU)
    rig.grant(GPU)
    assert rig.call("POST", f"/containers/job/{verb}")[0] == 204
    rig.grant()
    status, error = rig.call("POST", f"/containers/job/{verb}")
    assert status == 403
    assert GPU in error["message"]
    assert [seen.line for seen in rig.engine.seen if seen.line.startswith("POST")] == [f"POST /containers/c1/{verb}"]


def test_results_can_be_copied_out_after_a_revocation(rig):
    store(rig, WITH_GPU)
    assert rig.call("GET", "/containers/job/archive?path=/out")[0] == 204


@pytest.mark.parametrize("status", [404, 500])
def test_a_container_that_cannot_be_inspected_is_not_started(rig, status):
    rig.engine.scripts["/json"] = http_response({"message": "the engine's words"}, status)
    assert rig.call("POST", "/containers/job/start") == (status, {"message": "the engine's words"})
    assert len(rig.engine.seen) == 1


@pytest.mark.parametrize("line", ["POST start", "POST restart", "GET archive", "HEAD archive", "PUT archive"])
def test_a_withdrawn_read_only_path_is_closed_to_old_containers(rig, line):
    method, verb = line.split()
    store(rig, {}, Mounts=[{"Name": reserved_volume("/data/sets"), "Destination": "/d"}])
    assert rig.call(method, f"/containers/job/{verb}")[0] == 204
    rig.configure(read_only_paths=[])
    assert rig.call(method, f"/containers/job/{verb}")[0] == 403


def test_reserved_volumes_are_out_of_sight_and_reach(rig):
    name = reserved_volume(str(rig.workspace))
    assert rig.call("POST", "/volumes/create", {"Name": name})[0] == 403
    assert rig.call("DELETE", f"/volumes/{name}")[0] == 403
    rig.engine.scripts["/volumes"] = http_response({"Volumes": [{"Name": name}, {"Name": "mine"}]})
    assert rig.call("GET", "/volumes") == (200, {"Volumes": [{"Name": "mine"}]})


@pytest.mark.parametrize("target", ["/w", "/w/", "/a/../w", "//w"])
def test_inspect_shows_what_was_asked_for(rig, target):
    bind = {"Type": "bind", "Source": f"{rig.workspace}/a", "Target": target, "ReadOnly": True}
    ports = {"80/tcp": [{"HostIp": "127.0.0.1", "HostPort": "8000"}]}
    (rig.workspace / "a").mkdir()
    create(rig, {"Mounts": [bind], "PortBindings": ports})
    stored = json.loads(rig.engine.seen[-1].body)["HostConfig"]
    point = {
        "Type": "volume",
        "Name": stored["Mounts"][0]["Source"],
        "Driver": "local",
        "Destination": "/w",
        "RW": False,
    }
    store(rig, stored, Mounts=[point], NetworkSettings={"Ports": {**stored["PortBindings"], "81/tcp": None}})

    shown = rig.call("GET", "/containers/job/json")[1]

    assert shown["HostConfig"]["Mounts"] == [bind]
    assert (shown["Mounts"][0]["Type"], shown["Mounts"][0]["Source"]) == ("bind", bind["Source"])
    assert (
        shown["HostConfig"]["PortBindings"]["80/tcp"] == shown["NetworkSettings"]["Ports"]["80/tcp"] == ports["80/tcp"]
    )


def test_a_missing_source_is_created_for_v_and_refused_for_mount(rig):
    status, error = create(rig, {"Mounts": [{"Type": "bind", "Source": f"{rig.workspace}/a/b", "Target": "/t"}]})
    assert status == 400
    assert "does not exist" in error["message"]

    assert create(rig, {"Binds": [f"{rig.workspace}/a/b:/t"]})[0] == 201
    assert {stat.S_IMODE((rig.workspace / name).stat().st_mode) for name in ("a", "a/b")} == {0o2775}


def test_a_refused_container_leaves_no_folder(rig):
    assert create(rig, {"Binds": [f"{rig.workspace}/a:/t"], **WITH_GPU})[0] == 403
    assert list(rig.workspace.iterdir()) == []


def test_no_folder_is_created_through_a_symlink_that_came_after_the_verdict(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "root").mkdir()
    (tmp_path / "root/a").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(Refusal):
        workspace.provide_source(
            Bind(Folder(str(tmp_path / "root"), True), "a/b", "/t", False, True), os.getuid(), str(tmp_path)
        )
    assert list((tmp_path / "elsewhere").iterdir()) == []


def test_a_removed_member_is_refused_on_a_connection_that_is_already_open(rig, monkeypatch):
    monkeypatch.setattr(client, "peer_uid", lambda _connection: 1234)
    rig.configure(uids=[1234])
    connection = rig.connect(PING)
    read_until(connection, b"204 No Content\r\n\r\n")
    rig.configure(uids=[4321])
    connection.sendall(PING)
    assert b"uid 1234 is not a member" in read_to_end(connection)


@pytest.mark.parametrize(
    "damage",
    [{"format": 3}, {"users": "0"}, {"workspace": "relative"}, {"ports": [1]}, {"cuda_check": False}, "", "[]", None],
)
def test_unreadable_settings_refuse_everything_until_they_are_mended(rig, damage):
    assert rig.call("GET", "/_ping")[0] == 204
    (rig.folder / "gate.json").unlink()
    if isinstance(damage, dict):
        rig.configure(**damage)
    elif damage is not None:
        (rig.folder / "gate.json").write_text(damage)
    status, error = rig.call("GET", "/_ping")
    assert status == 403
    assert "gate.json" in error["message"]
    rig.configure()
    assert rig.call("GET", "/_ping")[0] == 204


def test_each_refusal_and_admitted_device_is_one_line_with_no_secrets(rig):
    (rig.folder / "counters.json").write_text('{"format": 1, "refusals": 40, "admitted_devices": 6}')
    rig.grant(GPU)
    store(rig, WITH_GPU)
    create(rig, {"Runtime": 'x\n{"event": "admitted"}\x1b[2J'}, Env=["TOKEN=hunter2"])
    rig.exchange(
        b"POST /build?buildargs=hunter2&networkmode=host HTTP/1.1\r\nHost: d\r\nX-Registry-Auth: hunter2\r\n\r\n"
    )
    rig.call("POST", "/containers/job/start")

    first, second, third = lines = rig.journal()
    assert "hunter2" not in str(lines)
    assert first["message"].isprintable()
    assert (second["event"], second["path"], second["uid"]) == ("refused", "/build", os.getuid())
    assert (third["event"], third["repo"], third["device"], third["name"]) == ("admitted", "alpha", GPU, "job")
    assert rig.counters() == {"format": 1, "refusals": 42, "admitted_devices": 7}


def test_counters_that_cannot_be_written_stop_no_job(rig):
    rig.configure(counters_path=str(rig.folder / "gate.json/counters.json"))
    rig.grant(GPU)
    store(rig, WITH_GPU)
    assert rig.call("POST", "/containers/job/start")[0] == 204


@pytest.fixture
def old_driver(rig):
    """The granted card has a CUDA 12.2 driver, and the image is built on CUDA 13."""
    card = {"vendor": "nvidia", "name": "Tesla T4", "driver_version": "535.154.05", "cuda_version": "12.2"}
    gpus = [{**card, "brand": "GeForce", "compute_capability": "7.5", "cdi_names": [GPU]}]
    (rig.folder / "inventory.json").write_text(json.dumps(inventory(*gpus)))
    env = ["CUDA_VERSION=13.0.0", "NVIDIA_REQUIRE_CUDA=cuda>=13.0"]
    rig.engine.scripts["/train/json"] = http_response({"Id": "sha256:1", "Config": {"Env": env, "Labels": None}})
    rig.engine.scripts["/history"] = http_response([{"CreatedBy": "ENV CUDA_VERSION=13.0.0"}])
    rig.grant(GPU, "rediacc.io/amd=gpu0")
    return rig


def test_an_incompatible_image_is_warned_of_or_refused(old_driver):
    status, created = create(old_driver, WITH_GPU)
    assert (status, created["Id"]) == (201, "c1")
    (warning,) = created["Warnings"]
    assert warning.startswith("gpugate: ")
    assert "13.0" in warning

    old_driver.configure(cuda_check="refuse")
    assert create(old_driver, WITH_GPU)[0] == 403
    assert create(old_driver, WITH_GPU, Env=["NVIDIA_DISABLE_REQUIRE=1"]) == (201, {"Id": "c1", "Warnings": []})


@pytest.mark.parametrize(
    ("mode", "host_config"),
    [("off", WITH_GPU), ("refuse", {}), ("refuse", {"Devices": [{"PathOnHost": "rediacc.io/amd=gpu0"}]})],
)
def test_other_containers_pay_nothing_for_the_cuda_check(old_driver, mode, host_config):
    old_driver.configure(cuda_check=mode)
    assert create(old_driver, host_config) == (201, {"Id": "c1", "Warnings": []})
    assert [seen.line for seen in old_driver.engine.seen[:-1]] == ["GET /images/train/json"]
