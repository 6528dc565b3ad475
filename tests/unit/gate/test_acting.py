"""An account that acts for others, and a start that holds its place only while somebody waits for it."""

import json
import os

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._access.grants import Grant
from ansible_collections.gpugate.host.plugins.module_utils._access.ledger import Ledger, write_ledger
from ansible_collections.gpugate.host.plugins.module_utils._access.members import MEMBERS, Members, members_file
from ansible_collections.gpugate.host.plugins.module_utils._access.pool.claims import RUNNING, Book, Claim, write_book
from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._declare.grants import POOL, Terms
from ansible_collections.gpugate.host.plugins.module_utils._gate.journal import taken_requests
from ansible_collections.gpugate.host.plugins.module_utils._gate.relay import client
from support.gate import http_response, read_to_end, until

ANY = "nvidia.com/gpu=any"
PLAIN = f"{ANY}:1:{'a' * 16}"
ATTENDED = f"{PLAIN}:queue:attended"
FOR_ADA = {"gpugate.for": "ada", "gpugate.owner": "ada", "gpugate.by": "hub"}


@pytest.fixture(autouse=True)
def _as_the_hub(rig, tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "CONFIG_DIR", tmp_path)
    MEMBERS.write(members_file("alpha"), Members({"hub": os.getuid()}, (), {}, {}))
    rig.configure(acts_for_others=["hub"])
    cards = [Grant(POOL, f"nvidia.com/gpu={n}", exclusive=True, cards=frozenset({f"GPU-{n}"})) for n in range(3)]
    write_ledger(rig.folder / "ledger.json", Ledger(tuple(cards), Terms({"alpha": 3}, per_person={"alpha": 2})))


def devices(name):
    return {"DeviceRequests": [{"Driver": "cdi", "DeviceIDs": [name]}]}


def create(rig, labels, **host_config):
    """Return the status, the gate's words, and what the engine got."""
    rig.engine.scripts["/containers/create"] = http_response({"Id": "c1", "Warnings": []}, 201)
    status, answer = rig.call("POST", "/containers/create", {"Image": "x", "Labels": labels, "HostConfig": host_config})
    sent = [json.loads(seen.body) for seen in rig.engine.seen if seen.line.endswith("/containers/create")]
    return status, answer.get("message") or " ".join(answer["Warnings"]), sent[-1] if sent else None


def store(rig, name, labels=None, started_at="0001-01-01T00:00:00Z"):
    state = {"Running": False, "StartedAt": started_at}
    described = {"Id": "c1", "Name": "/job", "State": state, "HostConfig": devices(name), "Config": {"Labels": labels}}
    rig.engine.scripts["/json"] = http_response(described)


@pytest.mark.parametrize("name", ["ada", "zoë@uni.example", "<b>Ada L</b> $(id)", "x" * 100])
def test_a_container_and_its_volumes_belong_to_the_person_named(rig, name):
    brought = {"gpugate.for": name, "gpugate.owner": "bob", "gpugate.by": "bob"}
    sent = create(rig, brought, Mounts=[{"Type": "volume", "Source": "work", "Target": "/w"}])[2]
    assert sent["Labels"] == {"gpugate.for": name, "gpugate.owner": name, "gpugate.by": "hub"}
    assert sent["HostConfig"]["Mounts"][0]["VolumeOptions"]["Labels"] == {"gpugate.owner": name}
    rig.call("POST", "/volumes/create", {"Name": "data", "Labels": {"gpugate.for": name}})
    assert json.loads(rig.engine.seen[-1].body)["Labels"]["gpugate.owner"] == name


def test_no_container_takes_its_maker_from_its_image_or_from_a_copy(rig):
    assert create(rig, None)[2]["Labels"] == {"gpugate.owner": "hub", "gpugate.by": "hub"}
    rig.configure()
    assert create(rig, {"gpugate.by": "bob"})[2]["Labels"] == {"gpugate.owner": "hub", "gpugate.by": "hub"}


@pytest.mark.parametrize("named", [[], ["other"]])
def test_anybody_else_is_refused_with_the_cure(rig, named):
    rig.configure(acts_for_others=named)
    status, words, sent = create(rig, {"gpugate.for": "ada"})
    assert (status, sent, "add hub to the repo's `acts_for_others`" in words) == (403, None, True)
    assert rig.call("POST", "/volumes/create", {"Labels": {"gpugate.for": "ada"}})[0] == 403


@pytest.mark.parametrize(
    "name", ["", " ada", "a\nb", "\x1b[2J", "\u202eada", "x" * 101, 7, "(unknown)", "gpugate-warden"]
)
def test_a_name_that_could_mislead_a_reader_is_refused(rig, name):
    status, words, sent = create(rig, {"gpugate.for": name})
    assert (status, sent, "gpugate.for" in words) == (400, None, True)


def test_what_a_create_promises_goes_by_the_persons_share(rig):
    held = {"devices": ("nvidia.com/gpu=0",), "cards": frozenset({"GPU-0"})}
    write_book(rig.folder / "claims.json", Book((Claim("alpha", "c0", "old", PLAIN, RUNNING, "ada", **held),)))
    rig.configure(acts_for_others=["hub"], translates=True)
    for student, cards in {"ada": 1, "grace": 2}.items():
        words = create(rig, {"gpugate.for": student, "gpugate.queue": ""}, **devices(f"{ANY}:2"))[1]
        assert ("will wait its turn" in words) == (student == "ada")
        sent = create(rig, {"gpugate.for": student}, DeviceRequests=[{"Count": -1, "Capabilities": [["gpu"]]}])[2]
        assert sent["HostConfig"]["DeviceRequests"][0]["DeviceIDs"][0].startswith(f"{ANY}:{cards}:")


@pytest.mark.parametrize(
    ("named", "labels", "person"),
    [
        (["hub"], FOR_ADA, "ada"),
        ([], FOR_ADA, None),
        (["hub"], {"gpugate.for": "ada", "gpugate.owner": "bob", "gpugate.by": "bob"}, None),
        (["hub"], {"gpugate.owner": "bob"}, None),
        (["hub"], None, None),
    ],
    ids=["the hub", "another member", "a label from an image", "an older container", "made past the gate"],
)
def test_a_start_is_the_persons_only_where_both_the_create_and_the_start_were_for_them(rig, named, labels, person):
    rig.configure(acts_for_others=named)
    store(rig, PLAIN, labels)
    told = []
    with rig.warden(start=lambda _repo, account, by="", **_rest: told.append((account, by)) or {"state": "started"}):
        assert rig.call("POST", "/containers/job/start")[0] == 204
    assert told == [(person, "hub") if person else ("hub", "")]
    with taken_requests(rig.folder / "counters.json") as line:
        assert (json.loads(line)["account"], json.loads(line).get("owner")) == ("hub", person)


def test_an_attended_container_queues_and_nothing_else_may_start_it(rig):
    label = {"gpugate.attended": "true"}
    assert create(rig, label, **devices(ANY))[2]["HostConfig"]["DeviceRequests"][0]["DeviceIDs"][0].endswith(
        ":queue:attended"
    )
    assert "Leave out --restart" in create(rig, label, RestartPolicy={"Name": "always"}, **devices(ANY))[1]
    assert "Leave gpugate.attended out" in create(rig, {**label, "gpugate.preemptible": "true"}, **devices(ANY))[1]


@pytest.fixture
def leavers(rig, monkeypatch):
    """An attended container is in the queue. This lists each time that the gate takes it out."""
    monkeypatch.setattr(client, "peer_uid", lambda _connection: 0)
    store(rig, ATTENDED)
    write_book(rig.folder / "claims.json", Book((Claim("alpha", "c1", "job", ATTENDED, queues=True),)))
    left = []
    with rig.warden(start=lambda _repo, **_rest: {"state": "queued"}, leave=lambda _repo, **asked: left.append(asked)):
        yield left


def begin_start(rig):
    waiters = rig.server._shared.queue._waiters
    before, connection = len(waiters), rig.connect(b"POST /containers/job/start HTTP/1.1\r\nHost: d\r\n\r\n")
    until(lambda: len(waiters) > before)
    return connection


def test_its_start_is_answered_in_its_turn(rig, leavers):
    starter = begin_start(rig)
    assert rig.call("POST", "/gpugate/may-start/c1?uid=0")[0] == 204
    store(rig, ATTENDED, started_at="2027-03-05T18:00:00Z")
    write_book(rig.folder / "claims.json", Book())
    assert (read_to_end(starter).split()[1], leavers) == (b"204", [])


def test_it_leaves_the_queue_when_the_last_who_waits_hangs_up(rig, leavers):
    first, second = begin_start(rig), begin_start(rig)
    first.close()
    until(lambda: len(rig.server._shared.queue._waiters) == 1)
    assert (rig.call("POST", "/gpugate/may-start/c1?uid=0")[0], leavers) == (204, [])
    second.close()
    until(lambda: leavers)
    assert leavers == [{"container": "c1", "account": ""}]


def test_after_a_crash_or_a_boot_it_leaves_the_queue_instead_of_taking_its_turn(rig, leavers):
    status, answer = rig.call("POST", "/gpugate/may-start/c1?uid=0")
    assert (status, answer["message"], len(leavers)) == (403, "whoever started it has stopped waiting.", 1)
