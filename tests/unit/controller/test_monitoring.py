"""The alert rules and the dashboard, by the real promtool, on metrics that the product has written."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
import yaml

from ansible_collections.gpugate.host.plugins.module_utils._access.ledger import Ledger, write_ledger
from ansible_collections.gpugate.host.plugins.module_utils._access.pool.claims import (
    Book,
    Claim,
    claims_path,
    write_book,
)
from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._cards.sample import sample_file, write_sample
from ansible_collections.gpugate.host.plugins.module_utils._declare.grants import POOL, Terms
from ansible_collections.gpugate.host.plugins.module_utils._report.meter import Idle, Totals, Use, write_totals
from ansible_collections.gpugate.host.plugins.module_utils._report.metrics import metrics
from support.load import card, sample
from support.status import NOW, FolderHost, gpu, grant, inventory

PROJECT = Path(__file__).resolve().parents[3]
RULES = PROJECT / "monitoring/alerts.yml"
ALERTS = {rule["alert"] for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]}
MINUTES = 31


@pytest.fixture
def promtool():
    program = shutil.which("promtool") or shutil.which(PROJECT / ".cache/promtool/usr/bin/promtool")
    if not (program or os.environ.get("CI")):
        pytest.skip("`make promtool` fetches it")

    def run(*arguments, text=None):
        done = subprocess.run([program, *arguments], input=text, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


@pytest.fixture
def hosts(tmp_path, monkeypatch):
    """The metrics of a host that is well, of one that is not, and of one that cannot tell."""
    host, texts = FolderHost(tmp_path, monkeypatch), {}
    grants = grant("alpha", "0", "GPU-0", exclusive=True), grant(POOL, "1", "GPU-1", exclusive=True)
    waiting = Claim("beta", "1" * 64, "sweep", "nvidia.com/gpu=any:1:0123456789abcdef", asked_at=NOW, queues=True)
    write_sample(sample(card(0), card(1)))
    for name, hours in {"well": 3, "ill": 73}.items():
        since = NOW - timedelta(hours=hours)
        write_ledger(paths.LEDGER, Ledger(grants, Terms({"beta": 1})))
        write_book(claims_path(paths.LEDGER), Book((replace(waiting, asked_at=since),)))
        idle = {("alpha", "nvidia.com/gpu=0"): Idle(int(since.timestamp()), False)}
        write_totals(Totals({("0000:00:00.0", "alpha"): Use(60, 30)}, idle))
        texts[name] = metrics(host.status(detect=True))
        host.detected = inventory(gpu(0, state="lost"), gpu(1, state="driver_broken"))
        grants = grants[0], replace(grants[1], state="arriving", awaits=frozenset({"GPU-1"}))
    host.detected = inventory(gpu(0), gpu(1))
    paths.LEDGER.write_text("{")
    sample_file().unlink()
    return {**texts, "blind": metrics(host.status(detect=True))}


def series_of(host, text, is_stale=False):
    """Prometheus's test starts in 1970, so the times that the host wrote are moved there."""
    for name, labels, value in re.findall(r"^(\w+)(?:\{(.*)\})? (\S+)$", text, re.M):
        values = f"0+{0 if is_stale else 60}" if float(value) == NOW.timestamp() else f"{value}+0"
        yield {"series": f'{name}{{instance="{host}",{labels}}}', "values": f"{values}x{MINUTES}"}


def evaluate(promtool, folder, series, answers):
    checks = [{"expr": query, "eval_time": f"{MINUTES}m", "exp_samples": each} for query, each in answers.items()]
    test = {"interval": "1m", "input_series": series, "promql_expr_test": checks}
    (folder / "test.yml").write_text(yaml.safe_dump({"rule_files": [str(RULES)], "tests": [test]}))
    promtool("test", "rules", folder / "test.yml")


def test_each_alert_fires_where_it_should_and_none_on_a_host_that_is_well(promtool, hosts, tmp_path):
    promtool("check", "rules", "--lint-fatal", RULES)
    promtool("check", "metrics", text=hosts["ill"])
    expected = {
        "ill": ["CardUnhealthy", "CardUnreachable", "HandoverWaits", "LongWait", "IdleReservation", "Problems"],
        "blind": ["StateUnreadable", "WardenSilent", "Problems"],
        "stale": ["MetricsStale"],
    }
    firing = [(host, f"Gpugate{name}") for host, names in expected.items() for name in names]
    assert {name for _host, name in firing} == ALERTS
    series = [each for host, text in hosts.items() for each in series_of(host, text)]
    samples = [{"labels": f'{{instance="{host}",alertname="{name}"}}', "value": 1} for host, name in firing]
    query = 'group by (instance, alertname) (ALERTS{alertstate="firing"})'
    evaluate(promtool, tmp_path, [*series, *series_of("stale", hosts["well"], is_stale=True)], {query: samples})


def test_each_panel_of_the_dashboard_has_something_to_show(promtool, hosts, tmp_path):
    panels = json.loads((PROJECT / "monitoring/dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    filled = [query.replace("$host", "ill").replace("$__range", "1h") for query in queries]
    answers = {f"group({query})": [{"labels": "{}", "value": 1}] for query in filled}
    evaluate(promtool, tmp_path, list(series_of("ill", hosts["ill"])), answers)
