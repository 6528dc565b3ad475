"""Card-hours: whose they are, how they are kept, and `gpugate usage`."""

import json
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.gpugate.host.plugins.module_utils._agent import main
from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._cards.sample import Load, Process
from ansible_collections.gpugate.host.plugins.module_utils._report import meter as days
from ansible_collections.gpugate.host.plugins.module_utils._report import usage
from ansible_collections.gpugate.host.plugins.module_utils._report.meter import (
    Meter,
    Use,
    idle_reservations,
    read_totals,
    shares,
    totals_file,
)
from support.load import IDLE, card, job, record_use, sample
from support.status import NOW, grant

ALICE, BOB = job("alpha", "alice"), job("beta", "bob", "serve")
AT_WORK, OUTSIDER = Process(1, repo="alpha", container_id=ALICE.id), Process(2, account="carol")
DISPLAY = Process(3, is_graphics=True, account="root")
HALF_BUSY = sample(card(0, Load(50), ALICE))


@pytest.fixture(autouse=True)
def _at_a_fixed_time(monkeypatch):
    monkeypatch.setattr(usage, "utc_now", lambda: NOW)


def held_seconds():
    return sum(use.held for _entry, use in days.read_use(0, NOW.timestamp() + 86400 * 999, []))


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        (card(0, Load(50), ALICE, job("alpha", "alice", "second")), {"alice": (1, 0.5, 0)}),
        (card(0, Load(40, processes=(AT_WORK,)), ALICE, BOB), {"alice": (0.5, 0.4, 0), "bob": (0.5, 0, 0)}),
        (card(0, Load(80, processes=(OUTSIDER,)), ALICE), {"alice": (1, 0, 0), "carol": (0, 0.8, 0)}),
        (card(0, Load(80, processes=(OUTSIDER, DISPLAY))), {"carol": (1, 0.8, 0)}),
        (card(0, Load(5, processes=(DISPLAY, AT_WORK))), {}),
        (card(0, Load(), job("alpha", "alice", parts=("GPU-0 MIG-a",)), mig_instances=4), {"alice": (0.25, 0, 0.25)}),
        (card(0, Load(9), jobs=None), {}),
    ],
)
def test_whose_a_second_is(shown, expected):
    assert {user.account: tuple(use) for user, use in shares(shown).items()} == expected


@settings(max_examples=50)
@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from(["GPU-0", "GPU-0 x", "GPU-0 y"])), max_size=5),
    st.none() | st.integers(0, 100),
    st.integers(0, 2),
)
def test_no_second_counts_twice(holders, percent, instances):
    jobs = [job(name, name, name, (part,)) for name, part in holders]
    load = Load(percent, processes=(OUTSIDER, Process(1, repo="a", container_id="id-a")))
    total = Use(*map(sum, zip(*shares(card(0, load, *jobs, mig_instances=instances)).values())))
    assert 0 < total.held <= 1.0001
    assert (total.busy, total.unknown) == pytest.approx((0, total.held) if percent is None else (percent / 100, 0))


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        (card(0), [False]),
        (card(0, Load(90, processes=(OUTSIDER,))), [False]),
        (card(0, IDLE, ALICE), [True]),
        (card(0, Load(1), ALICE), []),
        (card(0, Load(), ALICE), []),
        (card(0, jobs=None), []),
        (card(1), []),
    ],
)
def test_when_a_reservation_is_idle(shown, expected):
    grants = [grant("alpha", "0", "GPU-0", exclusive=True), grant("beta", "0", "GPU-0")]
    assert list(idle_reservations(grants, sample(shown), NOW).values()) == expected


def test_a_reservation_stays_idle_across_restarts_until_it_is_used(host):
    for hours, cards in ((0, [card(0)]), (1, []), (2, [card(0, IDLE, ALICE)])):
        Meter().save(sample(*cards), 0, NOW + timedelta(hours=hours))
        assert [idle.since for idle in read_totals().idle.values()] == [NOW.timestamp()]
    Meter().save(HALF_BUSY, 0, NOW)
    assert read_totals().idle == {}


@pytest.mark.parametrize("step", [25, -1])
def test_a_step_of_the_clock_changes_no_reservations_idle_time(host, step):
    meter, later = Meter(), NOW + timedelta(hours=step, seconds=30)
    meter.save(sample(card(0)), 100, NOW)
    meter.save(sample(card(0)), 130, later)
    assert [later.timestamp() - idle.since for idle in read_totals().idle.values()] == [30]


def test_a_new_warden_adds_to_the_record_and_counts_no_time_that_it_did_not_see(host):
    for boot in (5000, 20):
        meter = Meter()
        meter.count(HALF_BUSY, boot, NOW)
        meter.count(HALF_BUSY, boot + 30, NOW + timedelta(days=boot % 3))
        meter.save(HALF_BUSY, boot + 30, NOW)
    assert held_seconds() == 60
    assert read_totals().seconds == {("0000:00:00.0", "alpha"): Use(60, 30, 0)}


def test_what_a_full_disk_refuses_is_saved_later_and_once(host):
    meter = Meter()
    meter.count(HALF_BUSY, 0, NOW)
    meter.count(HALF_BUSY, 30, NOW)
    obstacle = totals_file().with_name(".totals.json.new")
    obstacle.mkdir(parents=True)
    with pytest.raises(GpugateError):
        meter.save(HALF_BUSY, 30, NOW)
    obstacle.rmdir()
    meter.save(HALF_BUSY, 40, NOW)
    assert (held_seconds(), read_totals().seconds["0000:00:00.0", "alpha"].held) == (30, 30)


def test_a_missing_state_folder_is_not_made(host, monkeypatch):
    monkeypatch.setattr(paths, "STATE_DIR", paths.STATE_DIR / "missing")
    assert not Meter().is_due(100)


def test_only_the_latest_days_are_kept_whatever_the_clock_says(host, monkeypatch):
    monkeypatch.setattr(days, "DAYS_KEPT", 3)
    for day in ("2027-01-01", "2027-01-02", "2027-01-03", "2099-01-01"):
        days.add_to_day(day, {})
    assert [file.stem for file in days.day_files()] == ["2027-01-02", "2027-01-03", "2099-01-01"]


@pytest.mark.parametrize("content", ["{", '{"format": 1, "rows": [[1]]}', '{"format": 2}'])
def test_a_day_that_cannot_be_read_is_named_and_hides_no_other(host, gpugate, caplog, content):
    record_use(HALF_BUSY, hours=1, end=NOW)
    (paths.usage_dir() / "2027-01-03.json").write_text(content)
    assert "alpha  1.00  0.50" in gpugate("usage")
    assert "2027-01-03.json" in caplog.text
    days.add_to_day("2027-01-03", {})
    assert (paths.usage_dir() / "2027-01-03.damaged").read_text() == content


@pytest.fixture
def used(host):
    cards = card(0, Load(50), ALICE), card(1, Load(), job("beta", "=bob")), card(2, Load(100, processes=(OUTSIDER,)))
    record_use(sample(*cards), hours=2, end=NOW)
    record_use(HALF_BUSY, hours=1, end=NOW - timedelta(days=10))


def test_the_table(used, gpugate):
    expected = """\
Card-hours from 2026-12-05T09:00:00Z to 2027-01-04T09:00:00Z

REPO                HELD     BUSY     LOAD  LOAD UNKNOWN
alpha               3.00     1.50      50%          0.00
(outside the gate)  2.00     2.00     100%          0.00
beta                2.00  unknown  unknown          2.00
Total               7.00     3.50      70%          2.00
"""
    assert gpugate("usage") == expected


def test_csv_and_json(used, gpugate):
    expected = "account,held_hours,busy_hours,unknown_hours\n'=bob,2.0,0.0,2.0\nalice,2.0,1.0,0.0\ncarol,2.0,2.0,0.0\n"
    assert gpugate("usage", "--since", "1w", "--by", "account", "-o", "CSV") == expected
    document = json.loads(gpugate("usage", "--by", "card", "-o", "json"))
    assert (document["format"], document["total"]["held_hours"]) == (1, 7)
    assert document["rows"][0] == {"card": "0000:00:00.0", "held_hours": 3, "busy_hours": 1.5, "unknown_hours": 0}


@pytest.mark.parametrize(
    ("arguments", "hours"),
    [
        (["--since", "1h"], 3),
        (["--since", " 2 Weeks ago"], 7),
        (["--since", "2027-01-04T09:30+01:00"], 3),
        (["--since", "0001-01-01", "--until", "2027-01-01"], 1),
        (["--since", "2027-01-04 09:00z"], 0),
    ],
)
def test_spans(used, gpugate, arguments, hours):
    assert json.loads(gpugate("usage", "-o", "json", *arguments))["total"]["held_hours"] == hours


@pytest.mark.parametrize("when", ["7", "soon", "2027-13-01", "99999y"])
def test_a_wrong_time_says_what_to_write(host, capfd, when):
    with pytest.raises(SystemExit, match="2"):
        main(["gpugate", "usage", "--since", when])
    assert "like 2027-01-04" in capfd.readouterr().err


def test_what_each_repo_has_lately_held(used, monkeypatch):
    monkeypatch.setattr(days.time, "time", NOW.timestamp)
    assert days.held_hours(NOW.timestamp() - 86400) == {"alpha": 2, "beta": 2}
