import itertools
import json
import os
import signal
import sys
from dataclasses import replace

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._access.admission import read_admission
from ansible_collections.gpugate.host.plugins.module_utils._access.audit import events_between
from ansible_collections.gpugate.host.plugins.module_utils._access.grants import Grant
from ansible_collections.gpugate.host.plugins.module_utils._access.ledger import (
    Ledger,
    LedgerFile,
    read_ledger,
    write_ledger,
)
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._declare.grants import POOL, Terms
from support.cards import NOW

OLD, NEW = (Grant("a", "nvidia.com/gpu=0"),), (Grant("b", "nvidia.com/gpu=0", True, NOW, cards=frozenset({"GPU-a"})),)
# Every later release must read this text, or migrate it.
FORMAT_2 = """{"format": 2, "grace_seconds": 5, "on_revoke": "stop", "on_unhealthy": "report", "platform": "native",
"drains": {"all": []}, "pool": {"shares": {"b": 1}, "max_seconds": 60, "idle_seconds": null,
"per_person": {}, "parts": false}, "last_entries": [],
"grants": [{"owner": "b", "device": "nvidia.com/gpu=0", "exclusive": true, "until": "2027-01-01T00:00:00Z",
"lent_by": "", "start": null, "cards": ["GPU-a"], "state": "active", "reason": "", "lent": [], "awaits": [],
"lend_idle": false, "shared_before": false, "is_called_back": false}]}"""


def record(ledger, grants):
    with ledger.lock():
        ledger.commit(replace(ledger.read(), grants=grants), "root", NOW)


def logged(ledger):
    return [
        (entry["serial"], entry["event"], entry["repo"])
        for entry in map(json.loads, ledger.log.read_text().splitlines())
    ]


def record_until_killed(ledger, lines):
    """Record NEW in a process that is killed after so many of the collection's lines. Return whether it was."""
    if pid := os.fork():
        return os.waitpid(pid, 0)[1] == signal.SIGKILL
    count = itertools.count()

    def trace(frame, event, _):
        if not frame.f_code.co_filename.endswith(("ledger.py", "files.py", "audit.py")):
            return None
        if event == "line" and next(count) == lines:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace

    try:
        sys.settrace(trace)
        record(ledger, NEW)
    finally:
        os._exit(0)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_writer_killed_at_any_line_leaves_the_old_ledger_or_the_new_and_a_whole_log(tmp_path):
    outcomes = set()
    for lines in itertools.count():
        ledger = LedgerFile(tmp_path / str(lines) / "ledger.json")
        record(ledger, OLD)
        if not record_until_killed(ledger, lines):
            break
        outcomes.add(ledger.read().grants)
        record(ledger, NEW)
        assert logged(ledger) == [(1, "grant", "a"), (2, "revoke", "a"), (3, "grant", "b")]
    assert outcomes == {OLD, NEW}


def test_a_torn_line_spoils_no_later_entry(tmp_path):
    ledger = LedgerFile(tmp_path / "ledger.json")
    record(ledger, OLD)
    ledger.log.write_text(ledger.log.read_text()[:30])
    record(ledger, ())
    assert [json.loads(line)["event"] for line in ledger.log.read_text().splitlines()[1:]] == ["grant", "revoke"]


def test_format_2_opens_whole(tmp_path):
    (tmp_path / "ledger.json").write_text(FORMAT_2)
    assert read_ledger(tmp_path / "ledger.json") == Ledger(
        NEW, Terms({"b": 1}, 60), {"all": frozenset()}, "stop", 5, on_unhealthy="report"
    )


def test_no_repo_can_pass_for_the_pool(tmp_path):
    grants = (Grant(POOL, "nvidia.com/gpu=0"), Grant("(pool)", "nvidia.com/gpu=1"))
    write_ledger(tmp_path / "ledger.json", Ledger(grants))
    assert [grant.owner == POOL for grant in read_ledger(tmp_path / "ledger.json").grants] == [True, False]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        FORMAT_2[:-9],
        FORMAT_2.replace('"format": 2', '"format": 3'),
        FORMAT_2.replace('"grants"', '"grnts"'),
        FORMAT_2.replace('"active"', '"fine"'),
        FORMAT_2.replace("true", '"no"'),
        FORMAT_2.replace("00Z", "00"),
        FORMAT_2.replace('"grants": [', '"grants": [7, '),
    ],
)
def test_a_damaged_or_newer_ledger_grants_nothing_and_is_not_overwritten(tmp_path, text):
    path = tmp_path / "ledger.json"
    path.write_text(text)
    assert str(path) in read_admission(path, "b", NOW.replace(year=2026)).refusal("nvidia.com/gpu=0")
    with pytest.raises(GpugateError):
        record(LedgerFile(path), OLD)
    assert path.read_text() == text


@pytest.mark.parametrize(
    ("before", "after", "events"),
    [
        ({}, {"state": "expired"}, ["expire"]),
        ({}, {"state": "suspended"}, ["suspend"]),
        ({}, {"state": "missing"}, ["vanish"]),
        ({"state": "suspended"}, {"cards": frozenset("x")}, ["move", "resume"]),
        ({"state": "expired"}, {}, ["grant"]),
        ({}, {"exclusive": True}, ["change"]),
        ({}, {}, []),
    ],
)
def test_each_change_has_its_event(before, after, events):
    assert [event for event, _ in events_between([replace(OLD[0], **before)], [replace(OLD[0], **after)])] == events
