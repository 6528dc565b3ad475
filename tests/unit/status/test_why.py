"""Who killed my job: the rules, the warden's history, and `gpugate why`."""

import json
import select
import stat
from datetime import timedelta
from types import SimpleNamespace

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._access.audit import container_entry, stop_entry
from ansible_collections.gpugate.host.plugins.module_utils._access.pool.claims import Book, claims_path, write_book
from ansible_collections.gpugate.host.plugins.module_utils._access.pool.life import HAS_RUN
from ansible_collections.gpugate.host.plugins.module_utils._agent import main
from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._base.doorbell import ring
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._gate.journal import add_requests
from ansible_collections.gpugate.host.plugins.module_utils._report import history as log
from ansible_collections.gpugate.host.plugins.module_utils._report import why
from ansible_collections.gpugate.host.plugins.module_utils._report.history import Event, Historian
from ansible_collections.gpugate.host.plugins.module_utils._report.why import steps_of
from ansible_collections.gpugate.host.plugins.module_utils._system.engine import api
from support.status import MARKUP, NOW, holder

ID, T0 = "0" * 64, int(NOW.timestamp())
SHUTDOWN = "gpugate-view@alpha.service was stopped"


def at(seconds, event, **facts):
    return Event(int((T0 + seconds) * 10**9), event, **{"id": ID, "name": "train", **facts})


def asked(seconds, action, account="bob", **facts):
    return at(seconds, "asked", action=action, account=account, **facts)


def die(seconds, code):
    return at(seconds, "die", exit_code=code)


def kill(seconds, number):
    return at(seconds, "kill", signal=number)


def stopped(seconds, reason):
    return at(seconds, "stopped", reason=reason, account="gpugate-warden")


BOOT = at(900, "boot", kind="host", id="b", name="")
START = [asked(0, "start", "alice"), at(0.5, "start")]


@pytest.mark.parametrize(
    ("events", "cause", "words"),
    [
        ([asked(9, "stop"), kill(9.1, 15), die(800, 0)], "member", "stopped by bob with docker stop (exit code 0)"),
        ([asked(9, "stop"), kill(10, 15), asked(11, "kill", "eve"), kill(12, 9), die(13, 137)], "member", "by bob"),
        ([asked(9, "remove"), kill(10, 9), die(11, 137)], "member", "bob with docker rm --force"),
        ([asked(9, "kill"), kill(10, 2), die(11, 130)], "member", "killed by bob with SIGINT"),
        ([asked(9, "kill"), kill(10, 1), die(800, 0)], "exit", "exited by itself with code 0"),
        ([asked(9, "stop"), die(800, 1)], "exit", "with code 1"),
        ([asked(9, "kill"), kill(10, 1), kill(700, 9), die(701, 137)], "root", "SIGKILL by root"),
        ([die(9, 139)], "exit", "which means SIGSEGV"),
        ([stopped(0, "its repo's loan ended"), kill(1, 15), die(2, 143)], "gpugate", "because its repo's loan ended"),
        ([at(8, "oom"), die(9, 1)], "memory", "memory limit"),
        ([die(9, 137), at(10, "oom", id="", name="")], "memory", "memory limit"),
        ([die(9, 1), at(10, "oom", id="", name="")], "exit", "code 1"),
        ([at(8, "oom"), die(800, 1)], "exit", "code 1"),
        ([stopped(9, SHUTDOWN), BOOT, die(950, 255)], "reboot", "shutdown or reboot"),
        ([stopped(9, SHUTDOWN)], "gpugate", SHUTDOWN),
        ([BOOT, die(950, 255)], "reboot", "power cut"),
        ([die(9, 0), BOOT], "exit", "code 0"),
    ],
)
def test_what_ended_a_run(events, cause, words):
    started, ended = steps_of("container", ID, sorted([*START, *events]))[:2]
    assert (started.text, ended.step, ended.cause) == ("started by alice", "ended", cause)
    assert words in ended.text


def test_a_job_that_came_back_after_a_crash_tells_both_runs():
    steps = steps_of("container", ID, [*START, BOOT, at(910, "start")])
    assert [(step.step, step.cause) for step in steps[1:]] == [("ended", "reboot"), ("started", "unknown")]


@pytest.mark.parametrize(
    ("events", "words"),
    [
        ([asked(20, "remove")], "removed by bob"),
        ([asked(20, "prune", id="")], "removed by bob with docker container prune"),
        ([asked(20, "prune", id=""), at(21, "prune", id="")], "the daemon's own socket"),
        ([asked(20, "prune", id="", kind="volume")], "the daemon's own socket"),
        ([asked(0.1, "start", auto_remove=True)], "as --rm asks"),
    ],
)
def test_who_removed_it(events, words):
    assert words in steps_of("container", ID, sorted([*START, die(9, 0), *events, at(30, "destroy")]))[-1].text


@pytest.fixture
def engine(host, monkeypatch):
    """Tests add to `messages`, and may set `description` or stop it."""
    fake = SimpleNamespace(messages=[], description=None, units={"gpugate-engine@alpha.service"}, asked=0)
    fake.is_hung = False

    def events(_socket, _method, _target, _timeout):
        fake.asked += 1
        if fake.is_hung:
            raise GpugateError("It gave no answer.")
        return "".join(json.dumps(message) + "\n" for message in fake.messages)

    monkeypatch.setattr(api, "exchange", events)
    monkeypatch.setattr(why, "ask", lambda *_arguments: fake.description)
    monkeypatch.setattr(why, "_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(log.systemd, "running_units", lambda _pattern: fake.units)
    monkeypatch.setattr(log, "this_boot", lambda: at(-99, "boot", kind="host", id="first", name=""))
    monkeypatch.setattr(log, "find_group", lambda _repo: SimpleNamespace(gr_gid=-1))
    return fake


def message(seconds, action, subject=ID, **attributes):
    actor = {"ID": subject, "Attributes": {"name": "train", "gpugate.owner": "alice", **attributes}}
    return {"Type": "container", "Action": action, "Actor": actor, "timeNano": (T0 + seconds) * 10**9}


def take_turn(historian):
    changes = Changes(check_mode=False)
    historian.take_turn(changes)
    return changes.warnings


def ask_gate(seconds, action, account, **more):
    request = {"ns": (T0 + seconds) * 10**9, "action": action, "id": ID, "name": "train", "account": account}
    add_requests([{**request, "uid": 1000, **more}], paths.gate_counters("alpha"))


def test_from_the_three_sources_to_the_answer_with_nothing_twice(engine, gpugate):
    historian = Historian("alpha")
    ask_gate(0, "start", "bob")
    assert log.started_by("alpha", ID) == "bob"
    engine.messages += [message(1, "start"), message(11, "kill", signal="15"), message(12, "die", exitCode="143")]
    entry = stop_entry(holder("alpha", "train").to_record(), "its time limit of 4h ran out", "gpugate-warden", NOW)
    paths.LEDGER.with_name("audit.log").write_text(
        json.dumps({**entry, "time": "2027-01-04T09:00:10Z", "serial": 1}) + "\n{"
    )
    take_turn(historian)
    ask_gate(20, "remove", "carol")
    engine.messages += [message(21, "destroy"), message(30, "start", "1" * 64, exitCode=MARKUP)]
    for each in (historian, historian, Historian("alpha")):
        assert take_turn(each) == []
    expected = """\
The container train (111111111111, made by alice) is running.
  2027-01-04T09:00:30Z  started

An earlier container train (000000000000, made by alice):
  2027-01-04T09:00:01Z  started by bob
  2027-01-04T09:00:12Z  stopped by gpugate, because its time limit of 4h ran out (exit code 143)
  2027-01-04T09:00:21Z  removed by carol
"""
    assert gpugate("why", "train") == expected
    assert [each["id"] for each in json.loads(gpugate("why", "000000", "-o", "json"))["found"]] == [ID]
    file = paths.history_files("alpha")[0]
    assert (len(file.read_text().splitlines()), stat.S_IMODE(file.stat().st_mode)) == (9, 0o640)
    assert (log.started_by("alpha", ID), paths.history_files("beta")[0].exists()) == ("bob", False)


def test_a_start_for_another_person_counts_as_theirs(engine, gpugate):
    ask_gate(0, "start", "hub", owner="alice")
    engine.messages.append(message(1, "start"))
    take_turn(Historian("alpha"))
    assert log.started_by("alpha", ID) == "alice"
    assert "started by hub for alice" in gpugate("why", "train")


def entry(seconds, event, reason="", account="gpugate-warden", repo="alpha", container=ID):
    subject = {"repo": repo, "container": "train", "id": container, "cards": [], "devices": ["nvidia.com/gpu=any"]}
    return container_entry(event, subject, reason, account, NOW + timedelta(seconds=seconds))


def add_to_audit_log(*entries, first=1):
    with paths.LEDGER.with_name("audit.log").open("a") as stream:
        stream.writelines(json.dumps({**each, "serial": n}) + "\n" for n, each in enumerate(entries, first))


QUEUED = entry(0, "queue", "no card is free", "bob")
CLAIMED, FAILED = entry(9, "claim", account="bob"), entry(9, "release", "its start failed: no such file")


@pytest.mark.parametrize("logged", [0, 1, 9])
@pytest.mark.parametrize(
    ("entries", "last"),
    [
        (
            [entry(9, "dequeue", "eve stopped it before its turn")],
            "left the queue, because eve stopped it before its turn",
        ),
        ([CLAIMED, FAILED], "did not start: no such file"),
        ([CLAIMED, entry(9, "release", "its port is taken"), CLAIMED, FAILED], "did not start: no such file"),
    ],
)
def test_a_job_that_never_ran_and_has_gone_wherever_its_entries_are(engine, gpugate, entries, last, logged):
    ask_gate(0, "start", "bob", auto_remove=True)
    engine.messages += [message(9, "destroy")]
    # A warden that is killed between its two writes leaves them in both places.
    add_to_audit_log(*[QUEUED, *entries][:logged])
    write_book(claims_path(paths.LEDGER), Book(unlogged=(QUEUED, *entries)))
    take_turn(Historian("alpha"))
    assert gpugate("why", "train", "--repo", "alpha").splitlines()[1:] == [
        "  2027-01-04T09:00:00Z  queued by bob, because no card is free",
        f"  2027-01-04T09:00:09Z  {last}",
        "  2027-01-04T09:00:09Z  removed, as --rm asks",
    ]


def test_a_job_that_ran_in_the_second_of_its_claim_did_not_fail():
    pool = [at(0, "queue", serial=1), at(0, "claim", serial=2), at(0, "release", serial=3, reason="it ended")]
    steps = steps_of("container", ID, sorted([*pool, asked(0.1, "start"), at(0.5, "start"), die(0.7, 0)]))
    assert [step.step for step in steps] == ["queued", "started", "ended"]


def test_a_job_whose_start_the_history_missed_is_not_said_to_have_failed():
    assert steps_of("container", ID, [at(0, "claim", serial=1), at(9, "release", serial=2, reason=HAS_RUN)]) == []


def test_an_ordinary_container_whose_start_failed_and_that_has_gone(engine, gpugate):
    ask_gate(0, "start", "bob", auto_remove=True)
    ask_gate(2, "fail", "bob", reason='exec: "pyhton": not found')
    engine.messages += [message(1, "destroy")]
    take_turn(Historian("alpha"))
    (found,) = json.loads(gpugate("why", "train", "-o", "json"))["found"]
    assert [(step["step"], step["cause"], step["text"]) for step in found["steps"]] == [
        ("failed", "error", 'did not start: exec: "pyhton": not found'),
        ("removed", "engine", "removed, as --rm asks"),
    ]


def test_thousands_of_entries_reach_their_own_repo_once_across_a_rotation_and_a_restart(engine):
    def burst(first):
        jobs = [entry(0, "queue", "x" * 99, container=f"{n:064x}") for n in range(first, first + 1500)]
        add_to_audit_log(*jobs, entry(0, "queue", repo="beta", account="alpha"), first=first)

    historian, audit_log = Historian("alpha"), paths.LEDGER.with_name("audit.log")
    burst(1)
    take_turn(historian)
    burst(2000)
    audit_log.rename(audit_log.with_name("audit.log.1"))
    burst(4000)
    take_turn(historian)
    burst(6000)
    take_turn(Historian("alpha"))
    assert paths.history_files("alpha")[0].read_text().count('"queue"') == len(log.read_history("alpha")) - 1 == 6000


def test_an_engine_is_asked_while_things_happen_when_somebody_rings_and_until_it_answers(engine):
    clock = SimpleNamespace(now=0)
    historian = Historian("alpha", lambda: clock.now)
    log.doorbell_of("alpha").parent.mkdir(parents=True)

    def asked_within(seconds):
        before, end = engine.asked, clock.now + seconds
        while clock.now < end:
            clock.again = historian.take_turn(Changes(check_mode=False))
            clock.now += clock.again.seconds
        return engine.asked - before

    assert (asked_within(100), asked_within(1000)) == (5, 0)
    assert ring(log.doorbell_of("alpha"))
    assert select.select(clock.again.readable, [], [], 0)[0]
    assert (asked_within(100), select.select(clock.again.readable, [], [], 0)[0]) == (1, [])
    engine.is_hung, engine.messages = True, [message(1, "start")]
    ask_gate(0, "start", "bob")
    asked_within(100)
    assert [event.event for event in log.read_history("alpha")] == ["asked"]
    engine.is_hung = False
    asked_within(1)
    assert [event.event for event in log.read_history("alpha")] == ["asked", "start"]


def test_a_daemon_that_is_stopped_is_not_woken(engine):
    engine.units = set()
    ask_gate(0, "start", "bob")
    take_turn(Historian("alpha"))
    assert (engine.asked, len(log.read_history("alpha"))) == (0, 1)


def test_requests_wait_while_the_history_cannot_be_written(engine):
    historian, folder = Historian("alpha"), paths.history_files("alpha")[0].parent
    take_turn(historian)
    ask_gate(0, "start", "bob")
    folder.write_text("in the way")
    assert "history of repo alpha is not up to date" in take_turn(historian)[0]
    folder.unlink()
    ask_gate(1, "stop", "bob")
    assert take_turn(historian) == take_turn(historian) == []
    assert [event.action for event in log.read_history("alpha")] == ["start", "stop"]


def test_the_history_is_bounded_and_a_torn_line_costs_no_other(engine, monkeypatch):
    monkeypatch.setattr(log, "MOST_BYTES", 250)
    for seconds in range(6):
        log.append_events("alpha", [die(seconds, seconds)])
        with paths.history_files("alpha")[0].open("a") as stream:
            stream.write('{"form')
    assert [event.exit_code for event in log.read_history("alpha")] == [2, 3, 4, 5]


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({"OOMKilled": True}, "memory limit"),
        ({}, "ended while gpugate was not watching (exit code 137)"),
        ({"Running": True}, "is running"),
        ({"StartedAt": "0001-01-01T00:00:00Z", "Error": f"no such file {MARKUP}"}, "did not start: no such file"),
        ({"Error": "port is already allocated"}, "did not start: port is already allocated"),
        ({"StartedAt": "0001-01-01T00:00:00Z"}, "has never run"),
    ],
)
def test_a_container_from_before_the_history(engine, gpugate, state, words):
    times = {"StartedAt": "2027-01-04T09:00:00.123456789Z", "FinishedAt": "2027-01-04T10:00:00.5Z"}
    facts = {"Id": ID, "Name": "/train", "Created": "2027-01-04T08:00:00Z"}
    labels = {"Labels": {"gpugate.owner": MARKUP}}
    engine.description = {**facts, "Config": labels, "State": {"Running": False, "ExitCode": 137, **times, **state}}
    told = gpugate("why", "train", "--repo", "alpha")
    assert words in told
    assert told.replace("\n", "").isprintable()


@pytest.mark.parametrize("name", ["nosuch", "", "\x1b[2J"])
def test_an_unknown_name_says_where_to_look(engine, caplog, name):
    log.append_events("alpha", [*START, at(1, "prune", id="", name="")])
    assert main(["gpugate", "why", name, "--repo", "alpha"]) == 1
    assert "docker ps --all" in caplog.text
    assert "\x1b" not in caplog.text
