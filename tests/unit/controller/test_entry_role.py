"""The role `host` under the real ansible-playbook. What would reach a host is replaced, and only notes its call."""

import json
import re
import shutil

import pytest
import yaml
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from ansible_collections.gpugate.host.plugins.module_utils._declare.settings import read_variable
from ansible_collections.gpugate.host.plugins.module_utils._declare.variables import PLAYBOOKS, variables_of
from lab.playbook import BIN
from lab.process import PROJECT, execute

NOTING_ACTION = """
import json
from ansible.plugins.action import ActionBase

class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp=None, task_vars=None):
        with open(task_vars["inventory_hostname"] + ".calls", "a") as calls:
            print(json.dumps([self._task.action.rpartition(".")[2], self._task.args]), file=calls)
        release = {"other": task_vars.get("other"), "needs_migration": False, "repos": [], "files": {}}
        lacks = task_vars.get("lacks", [])
        return {"release": release, "packages": lacks, "nvidia_toolkit_settled": False, "package": None}
"""
NO_SHIPMENT = """
from ansible.plugins.lookup import LookupBase

class LookupModule(LookupBase):
    def run(self, terms, variables=None, **options):
        return []
"""
HOSTS = {"current": {}, "former": {"other": "2.0.0-rc1"}, "bare": {"lacks": ["nftables"]}}
CHANGES = ["cards", "repos", "grants"]
ROLE = "gpugate.host.host"


@pytest.fixture(scope="module")
def collections(tmp_path_factory):
    folder = tmp_path_factory.mktemp("collections")
    home = folder / "ansible_collections/gpugate/host"
    for name in ("meta", "playbooks", "plugins", "roles"):
        shutil.copytree(PROJECT / name, home / name)
    for name in ("preflight", "release", "reload_guard", "nvidia_toolkit_source", "converge", "repos"):
        (home / f"plugins/action/{name}.py").write_text(NOTING_ACTION)
    (home / "plugins/lookup/shipment.py").write_text(NO_SHIPMENT)
    return folder


@pytest.fixture
def run(collections, tmp_path):
    """Return the output, and for each host the modules that were called, with their arguments."""

    def run_playbook(*arguments, hosts=HOSTS, roles=None):
        usual = {"gpugate_repos": [], "ansible_connection": "local"}
        (tmp_path / "hosts.yml").write_text(json.dumps({"gpu_hosts": {"hosts": hosts, "vars": usual}}))
        (tmp_path / "own.yml").write_text(json.dumps([{"hosts": "all", "gather_facts": False, "roles": roles}]))
        command = [str(BIN / "ansible-playbook"), "--check", "-i", "hosts.yml", *arguments]
        env = {"ANSIBLE_COLLECTIONS_PATH": str(collections)}
        done = execute([*command, "own.yml" if roles else "gpugate.host.site"], cwd=tmp_path, env=env, check=False)
        calls = {file.stem: dict(map(json.loads, file.read_text().splitlines())) for file in tmp_path.glob("*.calls")}
        return " ".join(done.output.split()), calls

    return run_playbook


def steps_taken(calls):
    assert all(next(iter(called)) == "preflight" for called in calls.values())
    return {host: called["converge"]["steps"] for host, called in calls.items() if "converge" in called}


def test_the_tags_are_listed(run):
    assert "TASK TAGS: [always, cards, grants, packages, preflight, repos]" in run("--list-tags")[0]


def test_one_step_is_checked_first_and_refused_where_it_cannot_stand_alone(run):
    output, calls = run("--tags", "grants")
    assert steps_taken(calls) == {"current": ["grants"]}
    assert [list(calls[host]) for host in HOSTS] == [["preflight", "converge"], ["preflight"], ["preflight"]]
    assert "(2.0.0-rc1), and the tags leave out cards and repos. Nothing was changed." in output
    assert "lacks nftables, and the tags leave out packages" in output


def test_the_checks_cannot_be_skipped(run):
    calls = run("--skip-tags", "preflight,grants")[1]
    assert steps_taken(calls) == {"current": ["cards", "repos"], "bare": ["cards", "repos"]}
    assert {"reload_guard", "nvidia_toolkit_source"} <= set(calls["bare"])


def test_skipping_always_does_nothing_and_says_so(run):
    output, calls = run("--skip-tags", "always", hosts={"current": {}})
    assert (calls, "would skip the checks" in output, "failed=1" in output) == ({}, True, True)


def test_a_playbooks_own_tag_takes_all_steps_or_none(run):
    roles = [{"role": ROLE, "tags": "gpu"}, {"role": ROLE, "tags": "other", "gpugate_on_revoke": "stop"}]
    calls = run("--tags", "gpu", hosts={"former": HOSTS["former"]}, roles=roles)[1]
    assert steps_taken(calls) == {"former": CHANGES}
    assert calls["former"]["converge"]["variables"]["on_revoke"] == "report"


def test_another_roles_tag_asks_nothing_of_the_host(run):
    output, calls = run("--tags", "nginx", hosts={"wrong": {"gpugate_mtu": "big", "gpugate_repos": None}})
    assert (calls, "failed=0" in output) == ({}, True)


def test_in_any_playbook_the_role_takes_every_spelling_and_gives_its_own_messages(run):
    hosts = {"loose": {"gpugate_on_revoke": " Stop"}, "wrong": {"gpugate_mtu": "big"}}
    output, calls = run("-e", "gpugate_install_nvidia_toolkit=no", hosts=hosts, roles=[ROLE])
    given = calls["loose"]["converge"]["variables"]
    assert (list(calls), given["on_revoke"], given["install_nvidia_toolkit"]) == (["loose"], "stop", "false")
    assert "gpugate_mtu: 'big' must be a whole number from 576" in output


def test_its_defaults_do_not_outrank_those_of_a_role_that_uses_the_others(run, tmp_path):
    (tmp_path / "roles/ours/defaults").mkdir(parents=True)
    (tmp_path / "roles/ours/defaults/main.yml").write_text("gpugate_data_root: /data/gpus")
    calls = run(hosts={"former": HOSTS["former"]}, roles=["ours", "gpugate.host.gate"])[1]["former"]
    assert calls["converge"]["steps"] == CHANGES
    assert [calls[name]["variables"]["data_root"] for name in ("converge", "repos")] == ["/data/gpus"] * 2


def test_no_task_borrows_from_it_with_its_defaults():
    sources = "".join(file.read_text() for file in (*PROJECT.glob("roles/*/tasks/*"), *PROJECT.glob("playbooks/*.yml")))
    assert set(re.findall(rf"name: {ROLE}\n +tasks_from: .*\n *(.*)", sources)) == {"defaults_from: none"}


def test_its_defaults_mean_what_leaving_them_out_means():
    rows = {row.variable: row for row in variables_of(*PLAYBOOKS["site"]).values()}
    defaults = yaml.safe_load((PROJECT / "roles/host/defaults/main.yml").read_text())
    assert "gpugate_repos" not in defaults
    assert {name: read_variable(rows[name].name, value) for name, value in defaults.items()} == {
        name: rows[name].default for name in defaults
    }


@pytest.mark.parametrize("example", ["inventory/host_vars/gpu01.yml", "starter/inventory/host_vars/gpu01.yml"])
def test_its_spec_describes_the_examples(example):
    spec = yaml.safe_load((PROJECT / "roles/host/meta/argument_specs.yml").read_text())["argument_specs"]["main"]
    check, declared = ArgumentSpecValidator(spec["options"]).validate, yaml.safe_load((PROJECT / example).read_text())
    assert check(declared).error_messages == []
    assert check(declared | {"gpugate_on_revoke": "kill"}).error_messages
