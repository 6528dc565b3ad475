"""The fleet's card-hours over a span: asking for one, adding it up, and the CSV."""

import csv
from datetime import date, timedelta

import pytest
from ansible.errors import AnsibleFilterError

from ansible_collections.gpugate.host.plugins.filter.gpu_report import gpu_report
from ansible_collections.gpugate.host.plugins.filter.report_request import report_request
from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._base.times import read_time
from ansible_collections.gpugate.host.plugins.module_utils._declare import readers
from ansible_collections.gpugate.host.plugins.module_utils._report import usage
from ansible_collections.gpugate.host.plugins.module_utils._report.meter import Entry, Use, add_to_day
from ansible_collections.gpugate.host.plugins.plugin_utils.report import request
from support.report import UNREACHABLE, words_on_page
from support.status import NOW


@pytest.fixture(autouse=True)
def _clock(monkeypatch):
    for module in (readers, request):
        monkeypatch.setattr(module, "utc_now", lambda: NOW)


def ask(**variables):
    return report_request({f"report_{name}": value for name, value in variables.items()})


def result(host, **variables):
    asked = ask(**variables)
    return host.result(span=usage.Span(read_time(asked["since"]), read_time(asked["until"])))


def use_an_hour(hour, repo="alpha", account="alice", card="0"):
    add_to_day(hour[:10], {Entry(int(read_time(f"{hour}:00Z").timestamp()), card, repo, account): Use(3600, 1800, 0)})


@pytest.mark.parametrize(
    ("variables", "since", "until"),
    [
        ({}, "2026-12-08T00", "2027-01-04T09"),
        ({"month": "last"}, "2026-12-01T00", "2027-01-01T00"),
        ({"month": " This month"}, "2027-01-01T00", "2027-01-04T09"),
        ({"month": "2024-02"}, "2024-02-01T00", "2024-03-01T00"),
        ({"month": "Nov 2026"}, "2026-11-01T00", "2026-12-01T00"),
        ({"since": "90min"}, "2027-01-04T07", "2027-01-04T09"),
        ({"since": date(2026, 10, 1), "until": "2026-11-01T00:00+01:00"}, "2026-10-01T00", "2026-10-31T23"),
        ({"until": "2026-03-01"}, "2026-02-01T00", "2026-03-01T00"),
    ],
)
def test_spans(variables, since, until):
    assert (ask(**variables)["since"], ask(**variables)["until"]) == (f"{since}:00:00Z", f"{until}:00:00Z")


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"month": "2026-13"}, "gpugate_report_month: '2026-13' is not a month. Write it like 2027-01"),
        ({"month": "9999-12"}, "is not a month"),
        ({"month": "2027-02"}, "which is not before now"),
        ({"month": "last", "until": "1d"}, "Give one or the other"),
        ({"since": 7}, "gpugate_report_since: .* like 2027-01-04"),
        ({"since": "1d", "until": "2d"}, "not before the span's end, 2027-01-02T09:00:00Z"),
        ({"html": "fleet", "csv": "./fleet "}, "gpugate_report_csv: is also gpugate_report_html"),
    ],
)
def test_a_mistake_says_what_to_write(variables, words):
    with pytest.raises(AnsibleFilterError, match=words):
        ask(**variables)


def test_a_month_by_repo_person_and_host(host):
    for hour in ("2026-11-30T23", "2026-12-01T00", "2026-12-31T23", "2027-01-01T00"):
        use_an_hour(hour)
    first = result(host, month="2026-12")
    use_an_hour("2026-12-15T12", "beta")
    use_an_hour("2026-12-15T12", None, None, card="1")
    report = gpu_report({"gpu01": first, "gpu02": result(host, month="2026-12"), "gpu03": UNREACHABLE})
    hours = report["document"]["card_hours"]
    assert hours["total"] == {"held_hours": 6, "busy_hours": 3, "unknown_hours": 0}
    assert {
        key: {row[key]: row["held_hours"] for row in hours[f"by_{key}"]} for key in ("repo", "account", "host")
    } == {
        "repo": {"alpha": 4, "beta": 1, None: 1},
        "account": {"alice": 5, None: 1},
        "host": {"gpu01": 2, "gpu02": 4},
    }
    span = "2026-12-01T00:00:00Z,2027-01-01T00:00:00Z"
    assert report["csv"].splitlines() == [
        "since,until,host,repo,account,held_hours,busy_hours,unknown_hours,gap",
        f"{span},gpu01,alpha,alice,2.0,1.0,0.0,",
        f"{span},gpu02,(outside the gate),(unknown),1.0,0.5,0.0,",
        f"{span},gpu02,alpha,alice,2.0,1.0,0.0,",
        f"{span},gpu02,beta,alice,1.0,0.5,0.0,",
        f"{span},gpu03,,,,,,its use could not be read",
    ]
    for view in (" ".join(report["text"].split()), words_on_page(report)):
        assert "person held busy alice 5.0 2.5 (unknown) 1.0 0.50 host held busy gpu02 4.0 2.0" in view.lower()
        assert "gpu03: its use could not be read" in view


def test_days_that_are_damaged_or_gone_are_named(host, monkeypatch):
    for day in (10, 11, 12):
        use_an_hour(f"2026-12-{day}T12")
    assert result(host, month="2026-12")["usage"]["gaps"] == []
    monkeypatch.setattr(usage, "DAYS_KEPT", 3)
    (paths.usage_dir() / "2026-12-11.json").write_text("{")
    assert result(host, since="2026-12-12")["usage"]["gaps"] == []
    assert [
        row["gap"] for row in csv.DictReader(gpu_report({"a": result(host, month="last")})["csv"].splitlines())
    ] == [
        "",
        "1 day of its record cannot be read",
        "it keeps no day before 2026-12-10",
    ]


def test_no_host_answers():
    report = gpu_report({"gpu01": UNREACHABLE})
    assert report["csv"].splitlines()[1:] == [",,gpu01,,,,,,its use could not be read"]
    assert "Card-hours" not in words_on_page(report)


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        *((name, f"'{name}") for name in ("=1+1", "+1", "-1", "@SUM(1)", "\uff1d1", "007", "1e5")),
        ("\t\r=1+1", "'=1+1"),
        ("a;=1+1", "a;'=1+1"),
        ("a\n=1+1", "a =1+1"),
        *((name, name) for name in ('a,"b"', "ann-marie", "ann@example.org", "1001")),
    ],
)
def test_a_name_stays_text_in_a_spreadsheet(host, name, cell):
    use_an_hour("2027-01-01T00", name, name)
    (row,) = csv.DictReader(gpu_report({name: host.result()})["csv"].splitlines())
    assert [row[key] for key in ("host", "repo", "account", "held_hours")] == [cell, cell, cell, "1.0"]


@pytest.mark.parametrize(
    ("since", "period", "bars"), [("8h", "day", 1), ("2026-11-04", "day", 62), ("1y", "week", 54), ("99y", "month", 25)]
)
def test_the_chart_fits_any_span_and_loses_no_hour(host, since, period, bars):
    for days in (0, 30, 730):
        use_an_hour(f"{NOW - timedelta(days=days):%F}T05")
    report = gpu_report({"gpu01": result(host, since=since)})
    chart = report["page"]["chart"]
    assert (chart["period"], len(chart["bars"])) == (period, bars)
    assert sum(float(bar["held"]) for bar in chart["bars"]) == report["document"]["card_hours"]["total"]["held_hours"]
