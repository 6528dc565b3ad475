import html
import re
from dataclasses import replace
from pathlib import Path

import pytest
from ansible.errors import AnsibleFilterError

from ansible_collections.gpugate.host.plugins.filter.gpu_report import gpu_report
from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._cards.sample import Load, Process, write_sample
from ansible_collections.gpugate.host.plugins.plugin_utils.report.document import build_document
from ansible_collections.gpugate.host.plugins.plugin_utils.report.page import as_page
from support.load import IDLE, card, job, record_use, sample
from support.report import TEMPLATES, UNREACHABLE, render, words_on_page
from support.status import MARKUP, NOW, gpu, grant, holder, inventory


@pytest.fixture
def report(host):
    host.grant(
        grant("alpha", "0", "GPU-0", until=NOW.replace(year=2028)),
        grant("beta", "GPU-1ab00000-0000-4000-8000-000000000000", "GPU-0"),
        grant("beta", "7", "GPU-7", exclusive=True, state="missing", reason="it has gone."),
    )
    busy = host.result({"account": "alice", "through": ["uid 0", "the group sudo"]})
    return gpu_report({"gpu02": UNREACHABLE, "gpu01": busy, "gpu03": {"failed": True, "msg": "Missing sudo password"}})


def test_one_table_for_all_hosts(report):
    expected = """\
HOST   CARD          NAME           HEALTH   GRANTS                                                IN USE BY    LOAD
gpu01  0000:00:00.0  NVIDIA A100    ok       alpha: nvidia.com/gpu=0 (until 2028-01-04T09:00:00Z)  alpha/train  unknown
gpu01  0000:00:00.0                          beta: nvidia.com/gpu=GPU-1ab00000...
gpu01  0000:01:00.0  NVIDIA A100    ok       -                                                     -            unknown
gpu01  -             other devices  -        beta: nvidia.com/gpu=7 (missing, exclusive)           -            -
gpu02  unknown       unknown        unknown  unknown                                               unknown      unknown
gpu03  unknown       unknown        unknown  unknown                                               unknown      unknown

Card-hours from 2026-12-08T00:00:00Z to 2027-01-04T09:00:00Z: none

Left out of the card-hours:
  - gpu02: its use could not be read
  - gpu03: its use could not be read

Problems:
  - gpu01: The grant of nvidia.com/gpu=7 to repo beta is missing: it has gone.
  - gpu02: The host is unreachable (No route to host). Check that it is up, and its connection settings.
  - gpu03: The host could not be read (Missing sudo password). Run the playbook with -vvv for the details.

Accounts that can bypass the gate, besides root:
  - gpu01: alice, through uid 0; the group sudo
"""
    assert report["text"] == expected


def test_the_document_has_a_format_and_one_shape_for_every_host(report):
    answered, unreachable, failed = report["document"]["hosts"]
    assert report["document"]["format"] == 1
    assert [each["state"] for each in (answered, unreachable, failed)] == ["problems", "unknown", "unknown"]
    assert answered.keys() == unreachable.keys() == failed.keys()
    assert "changed" not in answered


def test_the_grid_puts_each_grant_under_its_repo_and_beside_its_card(report):
    section = report["page"]["hosts"][0]
    assert section["repos"] == ["alpha", "beta"]
    grid = {row["title"]: (len(row["holders"]), *map(len, row["cells"])) for row in section["rows"]}
    assert grid == {"0000:00:00.0": (1, 1, 1), "0000:01:00.0": (0, 0, 0), "Other devices": (0, 0, 1)}
    page = render(report)
    assert (page.count("<td"), page.count('class="grant '), page.count("<section")) == (15, 3, 4)


@pytest.mark.parametrize(
    ("terms", "free"),
    [
        ({}, 0),
        ({"until": NOW, "exclusive": True}, 1),
        ({"state": "suspended"}, 1),
        ({"state": "suspended", "exclusive": True}, 0),
    ],
)
def test_a_card_is_free_when_nothing_claims_it(host, terms, free):
    host.grant(grant("beta", "1", "GPU-1", **terms))
    assert gpu_report({"gpu01": host.result()})["page"]["totals"]["free_cards"] == free


def test_no_card_is_free_where_the_grants_are_unknown(host):
    paths.LEDGER.write_text("{")
    report = gpu_report({"gpu01": host.result()})
    assert report["page"]["totals"]["free_cards"] == 0
    assert report["text"].splitlines()[2].split()[-3:-1] == ["unknown", "-"]
    assert "The grants could not be read" in render(report)


def test_a_host_with_no_gpu_and_a_fleet_with_no_host(host):
    host.detected, host.holders = inventory(), []
    host.record(host.detected)
    host.grant()
    report = gpu_report({"cpu01": host.result()})
    assert report["text"].splitlines()[1].split() == ["cpu01", "-", "no", "GPU", "-", "-", "-", "-"]
    assert "This host has no GPU" in render(report)
    assert "There are no hosts in the group gpu_hosts" in gpu_report({})["text"]


def test_other_peoples_text_stays_text(host):
    host.detected = inventory(gpu(0, name=MARKUP, uuid=MARKUP, driver_version=MARKUP), problems=[MARKUP])
    host.grant(grant(MARKUP, MARKUP, MARKUP, state="missing", reason=MARKUP))
    host.holders = [holder(MARKUP, MARKUP, MARKUP)]
    result = host.result({"account": MARKUP, "through": [MARKUP]})
    report = gpu_report({MARKUP: result, "gone": {"unreachable": True, "msg": MARKUP}})
    assert report["text"].replace("\n", "").isprintable()
    page = render(report)
    assert "<img" not in page
    assert 'onerror="' not in page
    assert page.replace("\n", "").isprintable()
    assert r'<img src=x onerror="go()"> {{ 6 * 7 }} {% raw %} \ \x1b[2J\u202e end' in html.unescape(page)


def test_load_use_and_idle_reservations(host):
    host.grant(grant(MARKUP, "1", "GPU-1", exclusive=True))
    first = card(0, Load(50, 2048, processes=()), job("alpha", "alice"))
    second = card(1, Load(100, processes=(Process(7, account=MARKUP),)))
    record_use(sample(first, second), hours=2, end=NOW)
    write_sample(sample(first, second))
    report = gpu_report({"gpu01": host.result(), "gpu02": UNREACHABLE})
    words = " ".join(report["text"].split())
    assert "alpha/train (no grant) 50%" in words
    assert "(outside the gate) 2.0 2.0 alpha 2.0 1.0" in words
    assert "end, unused for 1 hour" in words
    assert [report["page"]["totals"][name] for name in ("load", "free_cards")] == ["75%", 0]
    assert "<img" not in render(report)


def test_the_page_names_who_started_a_container_on_a_grant(host):
    assert "unknown alpha/train" in words_on_page(gpu_report({"gpu01": host.result()}))
    write_sample(sample(card(0, IDLE, replace(job("alpha", "alice"), id=host.holders[0].id))))
    assert "alice alpha/train" in words_on_page(gpu_report({"gpu01": host.result()}))


def test_the_page_opens_with_a_word_for_each_card_and_calls_none_free_by_guess(host):
    def glance():
        return [card["text"] for card in gpu_report({"gpu01": host.result()})["page"]["hosts"][0]["glance"]]

    write_sample(sample(card(0, IDLE, replace(job("alpha", "alice"), id=host.holders[0].id)), card(1, IDLE)))
    assert glance() == ["alice", "free"]
    host.holders = []
    assert glance() == ["granted", "free"]
    host.holders = OSError("no such cgroup")
    assert glance() == ["unknown", "unknown"]


def test_the_chart_has_four_weeks_and_keeps_an_unknown_load_apart(host):
    record_use(sample(card(0, IDLE, job("alpha", "alice")), card(1, Load(), job("beta", "bob"))), hours=2, end=NOW)
    page = as_page(build_document({"gpu01": host.result(), "gpu02": host.result()}, NOW))
    assert (len(page["chart"]["bars"]), page["chart"]["ticks"]) == (28, ["8", "4", "0"])
    assert page["chart"]["bars"][-1]["bar"] == {"busy": 0, "unknown": 50, "idle": 50}
    by_repo = page["use_tables"][0]["rows"]
    assert [(row["name"], row["busy"]) for row in by_repo] == [("alpha", "0.0"), ("beta", "unknown")]
    assert render({"page": page}).count('class="period"') == 28


def test_the_template_escapes_every_value_itself():
    # Ansible accepts Jinja's autoescape and ignores it.
    expressions = re.findall(r"{{(.*?)}}", "".join(map(Path.read_text, TEMPLATES.glob("report*.j2"))), re.DOTALL)
    assert expressions
    assert [each for each in expressions if not each.endswith(" | escape ")] == []


def test_the_page_loads_nothing(report):
    page = render(report)
    assert [each for each in ("src=", "url(", "@import", "<link", "<script", "http:", "https:") if each in page] == []


@pytest.mark.parametrize("given", [[], {"gpu01": "ok"}])
def test_the_wrong_input_says_what_is_wanted(given):
    with pytest.raises(AnsibleFilterError, match="each host's name and its result of gpu_info"):
        gpu_report(given)
