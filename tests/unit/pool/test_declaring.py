"""gpugate_pool and a repo's share as people type them, and the spec that a claim gets."""

import json

import pytest
import yaml

from ansible_collections.gpugate.host.plugins.module_utils._cards.catalog import alias_spec, devices_of, read_catalog
from ansible_collections.gpugate.host.plugins.module_utils._declare.grants import Terms
from ansible_collections.gpugate.host.plugins.module_utils._declare.repos import as_declared, read_pool, read_repos
from ansible_collections.gpugate.host.plugins.plugin_utils.validation import validate
from support.cards import NOW


def check(pool, repo="pool: {cards: 1}"):
    typed = yaml.safe_load(f"gpugate_pool: {pool}\ngpugate_repos: [{{name: a, {repo}}}]")
    return validate(typed, lambda value: value, NOW, conflicts=False)[1]


def test_a_pool_as_people_type_it():
    pool = read_pool({"Devices": [" a.b/c=0", "a.b/c=0"], "max-time": "24 h", "idle_time": None})
    repos = read_repos([{"name": "a", "pool": {"cards": "2"}}, {"name": "b", "pool": {"cards": 0}}, {"name": "c"}])
    assert (pool.devices, pool.terms(repos)) == (("a.b/c=0",), Terms({"a": 2}, 86400))
    assert read_repos([as_declared(repo) for repo in repos]) == repos
    assert read_pool(None).terms(repos) == read_pool({"devices": []}).terms(repos) == Terms()


@pytest.mark.parametrize(
    ("pool", "repo", "words"),
    [
        ("[a.b/c=0]", "", "expected `key: value` lines"),
        ("{max_time: 1h}", "", "has no devices"),
        ("{cards: [a.b/c=0]}", "", "under `devices`"),
        ("{devices: [2]}", "", "not a CDI device name"),
        ("{devices: [a.b/c=any]}", "", "what a member asks for"),
        ("{devices: a.b/c=0, max_time: 24}", "", "with a unit"),
        ("{devices: a.b/c=0}", "pool: true", "expected `key: value` lines (cards, cards_per_person)"),
        ("{devices: a.b/c=0}", "pool: {cards: many}", "whole number"),
        ("{devices: a.b/c=0}", "pool: {gpus: 1}", "with `cards`"),
        ("{devices: a.b/c=0}", "grants: [a.b/c=all]", "a.b/c=0 is in gpugate_pool"),
    ],
)
def test_each_mistake_is_named_once_with_its_cure(pool, repo, words):
    findings = check(pool, repo)
    assert ([words in mistake for mistake in findings.mistakes], findings.warnings) == ([True], [])


def test_half_a_pool_is_only_doubtful():
    assert "the share gives nothing" in check("").warnings[0]
    assert "no repo may take" in check("{devices: a.b/c=0}", "").warnings[0]
    assert vars(check("{devices: a.b/c=0}")) == {"mistakes": [], "warnings": []}


def test_a_claim_s_spec_gives_all_that_its_cards_own_names_would(tmp_path):
    common = {"deviceNodes": [{"path": "/dev/ctl"}], "env": ["A=1"], "hooks": [{"hookName": "prestart", "path": "/h"}]}
    cards = [
        {"name": str(n), "containerEdits": {"deviceNodes": [{"path": f"/dev/c{n}", "major": 9}]}} for n in range(3)
    ]
    spec = {"cdiVersion": "0.5.0", "kind": "a.b/c", "devices": cards, "containerEdits": common}
    (tmp_path / "a.yaml").write_text(yaml.safe_dump(spec))
    known = read_catalog(tmp_path).devices
    alias = json.loads(json.dumps(alias_spec("a.b/c=any:2:00", [known["a.b/c=0"], known["a.b/c=2"]])))
    (device,) = devices_of(alias, "", (25, 0))
    assert (device.name, device.hooks) == ("a.b/c=any:2:00", ("/h",))
    assert device.nodes == (*known["a.b/c=0"].shared_nodes, *known["a.b/c=0"].nodes, *known["a.b/c=2"].nodes)
    assert alias["devices"][0]["containerEdits"]["env"] == ["A=1"]
