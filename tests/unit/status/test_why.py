"""Who killed my job: the rules, the warden's history, and `gpugate why`."""

import json
import stat
from types import SimpleNamespace

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._access.audit import stop_entry
from ansible_collections.gpugate.host.plugins.module_utils._agent import main
from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._gate.journal import add_requests
from ansible_collections.gpugate.host.plugins.module_utils._report import history as log
from ansible_collections.gpugate.host.plugins.module_utils._report import history as sources
from ansible_collections.gpugate.host.plugins.module_utils._report import why
from ansible_collections.gpugate.host.plugins.module_utils._report.history import Event
from ansible_collections.gpugate.host.plugins.module_utils._report.why import steps_of
from ansible_collections.gpugate.host.plugins.module_utils._warden import history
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
        ([asked(9, "kill"), kill(10, 1), kill(700, 9), die(701, 137)], "root", "SIGKILL from past the gate"),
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
        ([asked(20, "prune", id=""), at(21, "prune", id="")], "past the gate"),
        ([asked(20, "prune", id="", kind="volume")], "past the gate"),
        ([asked(0.1, "start", auto_remove=True)], "as --rm asks"),
    ],
)
def test_who_removed_it(events, words):
    assert words in steps_of("container", ID, sorted([*START, die(9, 0), *events, at(30, "destroy")]))[-1].text


@pytest.fixture
def engine(host, monkeypatch):
    """Tests add to `messages`, and may set `description` or stop it."""
    fake = SimpleNamespace(messages=[], description=None, units={"gpugate-engine@alpha.service"}, asked=0)

    def events(_socket, _method, _target, _timeout):
        fake.asked += 1
        return "".join(json.dumps(message) + "\n" for message in fake.messages)

    monkeypatch.setattr(sources, "exchange", events)
    monkeypatch.setattr(why, "ask", lambda *_arguments: fake.description)
    monkeypatch.setattr(why, "_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(history.systemd, "running_units", lambda _pattern: fake.units)
    monkeypatch.setattr(history, "this_boot", lambda: at(-99, "boot", kind="host", id="first", name=""))
    monkeypatch.setattr(log, "find_group", lambda _repo: SimpleNamespace(gr_gid=-1))
    return fake


def message(seconds, action, subject=ID, **attributes):
    actor = {"ID": subject, "Attributes": {"name": "train", "gpugate.owner": "alice", **attributes}}
    return {"Type": "container", "Action": action, "Actor": actor, "timeNano": (T0 + seconds) * 10**9}


def take_turn(historian):
    changes = Changes(check_mode=False)
    historian.take_turn(changes)
    return changes.warnings


def ask_gate(seconds, action, account):
    request = {"ns": (T0 + seconds) * 10**9, "action": action, "id": ID, "name": "train", "account": account}
    add_requests([request], paths.gate_counters("alpha"))


def test_from_the_three_sources_to_the_answer_with_nothing_twice(engine, gpugate):
    historian = history.Historian()
    ask_gate(0, "start", "bob")
    assert log.started_by("alpha", ID) == "bob"
    engine.messages += [message(1, "start"), message(11, "kill", signal="15"), message(12, "die", exitCode="143")]
    entry = stop_entry(holder("alpha", "train").to_record(), "its time limit of 4h ran out", "gpugate-warden", NOW)
    paths.GRANTS.with_name("audit.log").write_text(json.dumps({**entry, "time": "2027-01-04T09:00:10Z"}) + "\n{")
    take_turn(historian)
    ask_gate(20, "remove", "carol")
    engine.messages += [message(21, "destroy"), message(30, "start", "1" * 64, exitCode=MARKUP)]
    for each in (historian, historian, history.Historian()):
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


def test_a_daemon_that_is_stopped_is_not_woken(engine):
    engine.units = set()
    ask_gate(0, "start", "bob")
    take_turn(history.Historian())
    assert (engine.asked, len(log.read_history("alpha"))) == (0, 1)


def test_requests_wait_while_the_history_cannot_be_written(engine):
    historian, folder = history.Historian(), paths.history_files("alpha")[0].parent
    take_turn(historian)
    ask_gate(0, "start", "bob")
    folder.write_text("in the way")
    assert "history of repo alpha is behind" in take_turn(historian)[0]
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
