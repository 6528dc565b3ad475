"""What the gate does for a container that asks for any free card."""

import json
import os
import pwd
import re

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._access.grants import Grant
from ansible_collections.gpugate.host.plugins.module_utils._access.ledger import Ledger, write_ledger
from ansible_collections.gpugate.host.plugins.module_utils._access.pool.claims import Book, Claim, write_book
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._declare.grants import POOL, Terms
from ansible_collections.gpugate.host.plugins.module_utils._gate.relay import client
from support.gate import http_response

ANY, OWN = "nvidia.com/gpu=any", f"nvidia.com/gpu=any:1:{'a' * 16}:queue"
QUEUE = {"gpugate.queue": "true"}


def give_pool(rig, *grants, share=2, size=3, **terms):
    pooled = [Grant(POOL, f"nvidia.com/gpu={n}", exclusive=True, cards=frozenset({f"GPU-{n}"})) for n in range(size)]
    write_ledger(
        rig.folder / "ledger.json",
        Ledger((*pooled, *(Grant("alpha", name) for name in grants)), Terms({"alpha": share}, **terms)),
    )


def devices(*names):
    return {"DeviceRequests": [{"Driver": "cdi", "DeviceIDs": list(names)}]}


def create(rig, host_config, labels=None):
    """Return the refusal, or what the engine got and the warnings."""
    rig.engine.scripts["/create"] = http_response({"Id": "c1", "Warnings": []}, 201)
    status, answer = rig.call("POST", "/containers/create", {"Image": "x", "HostConfig": host_config, "Labels": labels})
    return (
        (json.loads(rig.engine.seen[-1].body)["HostConfig"], answer["Warnings"]) if status == 201 else answer["message"]
    )


def store(rig, name=OWN, is_running=False, **host_config):
    container = {"Id": "c1", "Name": "/job", "State": {"Running": is_running}}
    rig.engine.scripts["/job/json"] = rig.engine.scripts["/c1/json"] = http_response(
        {**container, "HostConfig": {**devices(name), **host_config}, "NetworkSettings": {}}
    )


def enqueue(rig):
    store(rig)
    write_book(rig.folder / "claims.json", Book((Claim("alpha", "c1", "job", OWN, queues=True),)))


def changes(rig):
    return [seen.line for seen in rig.engine.seen if not seen.line.startswith("GET")]


def test_each_container_gets_a_name_of_its_own_that_no_client_can_send(rig):
    give_pool(rig, max_seconds=86400, idle_seconds=1800)
    split = {"Devices": [{"PathOnHost": ANY, "PathInContainer": "2"}]}
    made = [create(rig, each, {"gpugate.time": "90 min"}) for each in (devices(f"{ANY}:2"), split)]
    names = {name for host_config, _warnings in made for name in host_config["DeviceRequests"][0]["DeviceIDs"]}
    assert [bool(re.fullmatch(f"{ANY}:2:[0-9a-f]{{16}}:5400s", name)) for name in names] == [True, True]
    assert "stopped 1h30m after it gets its cards, or once it has left its cards idle for 30m" in made[0][1][0]
    assert "has no grant" in create(rig, devices(names.pop()))


@pytest.mark.parametrize(
    ("names", "labels", "words"),
    [
        ([f"{ANY}:3"], None, "may hold only 2 cards"),
        ([f"{ANY}:4"], None, "the pool has only 3 cards"),
        ([f"{ANY}:0"], None, "asks for no card"),
        (["amd.com/gpu=any"], None, f"Ask for {ANY}"),
        (["nvidia.com/gpu=0"], None, f"For a free card of the pool, ask for {ANY}"),
        ([ANY, f"{ANY}:2"], None, "only one device"),
        ([ANY], {"gpugate.time": "4"}, "Write it with a unit"),
        ([ANY], {"gpugate.time": "2d"}, "max_time, 1d"),
        ([ANY], {"gpugate.queue": "please"}, "neither true nor false"),
    ],
)
def test_what_could_never_be_met_is_refused_at_create(rig, names, labels, words):
    give_pool(rig, max_seconds=86400)
    assert words in create(rig, devices(*names), labels)


def test_with_no_pool_or_no_share_it_is_refused_and_a_granted_any_stays_a_grant(rig):
    assert "this host has no pool" in create(rig, devices(ANY))
    give_pool(rig, "a.b/c=any", share=0)
    assert "has no share" in create(rig, devices(ANY))
    host_config, warnings = create(rig, devices("a.b/c=any"), QUEUE)
    assert host_config["DeviceRequests"] == devices("a.b/c=any")["DeviceRequests"]
    assert "gpugate.queue does nothing" in warnings[0]


@pytest.mark.parametrize(("count", "becomes"), [(1, ANY), (2, f"{ANY}:2"), (-1, f"{ANY}:2")])
def test_a_count_is_translated_only_for_a_repo_with_no_grant_of_that_kind(rig, count, becomes):
    gpus = {"DeviceRequests": [{"Count": count, "Capabilities": [["gpu"]]}]}
    give_pool(rig)
    assert f"write `docker run --device {ANY}`" in create(rig, gpus)
    rig.configure(translates=True)
    assert create(rig, gpus)[1][0].endswith(f"became --device {becomes}.")
    assert "may hold only 2 cards" in create(rig, {"DeviceRequests": [{"Count": 3, "Capabilities": [["gpu"]]}]})
    give_pool(rig, "nvidia.com/gpu=7", "nvidia.com/gpu=8")
    assert "=7" in create(rig, gpus)[1][0]


def test_the_warden_removes_a_queued_container_that_has_rm_and_inspect_shows_what_was_asked(rig):
    give_pool(rig)
    assert create(rig, {**devices(ANY), "AutoRemove": True})[0]["AutoRemove"]
    made = create(rig, {**devices(ANY), "AutoRemove": True}, QUEUE)[0]
    assert not made["AutoRemove"]
    store(rig, made["DeviceRequests"][0]["DeviceIDs"][0], AutoRemove=False)
    assert rig.call("GET", "/containers/job/json")[1]["HostConfig"] == {**devices(ANY), "AutoRemove": True}


def test_a_container_that_will_have_to_wait_is_told_so(rig):
    give_pool(rig, size=1)
    assert create(rig, devices(ANY), QUEUE)[1] == []
    enqueue(rig)
    assert "will wait its turn, since it needs 1 card, with none free" in create(rig, devices(ANY), QUEUE)[1][0]


def test_only_the_warden_starts_it(rig):
    give_pool(rig)
    store(rig)
    asked, answers = [], iter([{"state": "started"}, {"state": "queued"}, {"state": "failed", "error": "no such file"}])
    assert rig.call("POST", "/containers/job/start")[0] == 503
    with rig.warden(start=lambda repo, **arguments: asked.append(arguments) or next(answers)):
        assert rig.call("POST", "/containers/job/restart?t=3")[0] == 204
        assert rig.call("POST", "/containers/job/start")[0] == 204
        assert rig.call("POST", "/containers/job/start") == (500, {"message": "no such file"})
    store(rig, is_running=True)
    assert rig.call("POST", "/containers/job/start")[0] == 304
    caller = {"container": "c1", "uid": os.getuid(), "account": pwd.getpwuid(os.getuid()).pw_name}
    assert asked[:2] == [{**caller, "restart": {"t": "3"}}, {**caller, "restart": None}]
    assert changes(rig) == []


def test_a_refused_start_removes_a_container_that_has_rm_since_the_cli_waits_for_that(rig):
    def refuse(_repo, **_arguments):
        raise GpugateError("no card")

    give_pool(rig)
    with rig.warden(start=refuse):
        store(rig, is_running=True, AutoRemove=True)
        assert rig.call("POST", "/containers/job/restart")[0] == 403
        assert changes(rig) == []
        store(rig, AutoRemove=True)
        assert rig.call("POST", "/containers/job/start")[0] == 403
    assert changes(rig) == ["DELETE /containers/c1?v=1&force=1"]


@pytest.mark.parametrize(("call", "leaves"), [("stop", True), ("kill?signal=SIGINT", True), ("kill?signal=28", False)])
def test_stop_and_a_signal_that_ends_a_job_leave_the_queue(rig, call, leaves):
    enqueue(rig)
    asked = []
    with rig.warden(leave=lambda _repo, container, account: asked.append(container) or True):
        assert rig.call("POST", f"/containers/job/{call}")[0] == 204
    assert (asked == ["c1"], changes(rig) == []) == (leaves, leaves)


def test_the_warden_is_told_whether_a_member_may_start_a_container_and_nothing_is_started(rig, monkeypatch):
    monkeypatch.setattr(client, "peer_uid", lambda _connection: 0)
    rig.configure(uids=[1001])
    give_pool(rig)
    store(rig, PortBindings={"80/tcp": [{"HostIp": "", "HostPort": "8000"}]})
    assert rig.call("POST", "/gpugate/may-start/c1?uid=1001") == (204, None)
    status, answer = rig.call("POST", "/gpugate/may-start/c1?uid=1002")
    assert (status, answer["message"][:24]) == (403, "uid 1002 is not a member")
    assert rig.call("POST", "/gpugate/may-start/job?uid=1001")[0] == 404
    mount = {"Name": "gpugate-bind.data.closed_v-w", "RW": True, "Destination": "/out"}
    rig.engine.scripts["/c1/json"] = http_response({"Id": "c1", "HostConfig": devices(OWN), "Mounts": [mount]})
    assert "may no longer bind" in rig.call("POST", "/gpugate/may-start/c1?uid=1001")[1]["message"]
    rig.engine.scripts["/c1/json"] = http_response({"message": "No such container"}, 404)
    assert rig.call("POST", "/gpugate/may-start/c1?uid=1001")[0] == 404
    assert (changes(rig), rig.journal(), list(rig.folder.glob("[cr]*.json"))) == ([], [], [])
    assert rig.call("POST", "/gpugate/may-start/c1")[0] == 400
    monkeypatch.setattr(client, "peer_uid", lambda _connection: 1001)
    assert "the warden's" in rig.call("POST", "/gpugate/may-start/c1?uid=1001")[1]["message"]


def test_the_warden_hears_of_a_rename_that_succeeds_and_need_not_answer(rig):
    enqueue(rig)
    assert rig.call("POST", "/containers/job/rename?name=a")[0] == 204
    told = []
    with rig.warden(renamed=lambda _repo, container: told.append(container)):
        assert rig.call("POST", "/containers/job/rename?name=b")[0] == 204
        rig.engine.scripts["/rename"] = http_response({"message": "in use"}, 409)
        assert rig.call("POST", "/containers/job/rename?name=c") == (409, {"message": "in use"})
    assert told == ["c1"]


def test_the_error_of_a_start_goes_on_record_whoever_gives_it(rig):
    give_pool(rig, "a.b/c=0")
    store(rig)
    rig.call("POST", "/containers/job/start")
    with rig.warden(start=lambda _repo, **_arguments: {"state": "failed", "error": "no such file"}):
        rig.call("POST", "/containers/job/start")
    store(rig, "a.b/c=0", AutoRemove=True)
    rig.engine.scripts["/start"] = http_response({"message": "x" * 600}, 400)
    rig.exchange(b"POST /containers/job/start HTTP/1.0\r\n\r\n")
    lines = map(json.loads, (rig.folder / "requests.log").read_text().splitlines())
    refused, *others = [(line["reason"], line["auto_remove"]) for line in lines if line["action"] == "fail"]
    assert ("warden, which does not answer" in refused[0], others) == (
        True,
        [("no such file", False), ("x" * 500, True)],
    )


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        ({"gpugate.min_memory": "40G"}, "Write gpugate.min-memory."),
        ({"gpugate.priority": "1"}, "There are: gpugate.queue"),
        ({"gpugate.min-memory": "40"}, "Write --label gpugate.min-memory=40G"),
        ({"gpugate.part": "10G"}, "ask the operator for `parts: true`"),
    ],
)
def test_a_label_that_cannot_be_met_or_read_is_refused_with_the_cure(rig, labels, words):
    give_pool(rig)
    assert words in create(rig, devices(ANY), labels)


def test_all_of_the_pool_is_what_is_free_and_never_nothing(rig):
    give_pool(rig, size=2)
    rig.configure(translates=True)
    for taken in (1, 2):
        held = {"devices": tuple(f"nvidia.com/gpu={n}" for n in range(taken)), "state": "running"}
        cards = frozenset(f"GPU-{n}" for n in range(taken))
        write_book(rig.folder / "claims.json", Book((Claim("beta", "c0", "other", OWN, cards=cards, **held),)))
        warnings = create(rig, {"DeviceRequests": [{"Count": -1, "Capabilities": [["gpu"]]}]})[1]
        assert warnings[0].endswith(f"became --device {ANY}.")


def test_a_count_prefers_a_granted_card_that_no_team_mate_is_using(rig):
    give_pool(rig, "nvidia.com/gpu=7", "nvidia.com/gpu=8")
    rig.configure(translates=True)
    store(rig, "nvidia.com/gpu=7", is_running=True)
    rig.engine.scripts["/containers/json"] = http_response([{"Id": "c1"}])
    assert "=8" in create(rig, {"DeviceRequests": [{"Count": 1, "Capabilities": [["gpu"]]}]})[1][0]


def test_a_repo_whose_own_card_is_suspended_falls_back_on_its_share(rig):
    pooled = Grant(POOL, "nvidia.com/gpu=0", exclusive=True, cards=frozenset({"GPU-0"}))
    own = Grant("alpha", "nvidia.com/gpu=1", cards=frozenset({"GPU-1"}), state="suspended", reason="it has moved")
    write_ledger(rig.folder / "ledger.json", Ledger((pooled, own), Terms({"alpha": 1})))
    rig.configure(translates=True)
    assert create(rig, {"DeviceRequests": [{"Count": 1, "Capabilities": [["gpu"]]}]})[1][0].endswith(f"{ANY}.")
