"""A host's variables as a whole: every mistake once, and a warning for what is only doubtful."""

from datetime import datetime, timezone
from pathlib import Path

import pytest
import yaml
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpugate.host.plugins.module_utils._declare.repos import REPO_KEYS, as_declared, read_repos
from ansible_collections.gpugate.host.plugins.module_utils._declare.variables import VARIABLES
from ansible_collections.gpugate.host.plugins.plugin_utils.validation import validate

NOW = datetime(2027, 1, 1, tzinfo=timezone.utc)
ROLES = Path(__file__).resolve().parents[3] / "roles"
CONFLICT = "gpugate_repos: [{name: a, grants: [a.b/c=0]}, {name: b, grants: [{device: a.b/c=all, exclusive: true}]}]"


def check(typed, **options):
    variables = yaml.safe_load(typed) if isinstance(typed, str) else typed
    return validate({"gpugate_repos": [], **variables}, lambda value: value, NOW, **options)[1]


def places(lines):
    return [line.partition(": ")[0].removeprefix("gpugate_") for line in lines]


def test_every_mistake_is_reported_once():
    findings = check("""
        gpugate_on_revoked: kill
        gpugate_revoke_grace_seconds: soon
        gpugate_purge_repos: [b, ../x]
        gpugate_nvidia_toolkit_version: latest
        gpugate_repos:
          - just-a-name
          - name: A
            users: [alice, 7, "bob carol"]
            ports: 80-90
            limits: {memory: lots, cpus: many, gpus: 2}
            grants: [0, {device: a.b/c=0, exclusive: true}, {device: x, until: soon}]
          - {name: b, ports: 85, fork_of: c, read_only_paths: [data, /etc], grants: [{device: a.b/c=0, exclusive: y}]}
          - {name: c, fork_of: b}
          - {name: c, fork_of: b}
    """)
    first = ("limits", "name", "users[1]", "users[2]", "limits.memory", "limits.cpus", "grants[0]")
    assert places(findings.mistakes) == [
        *("on_revoked", "on_revoke", "revoke_grace_seconds", "purge_repos[1]", "nvidia_toolkit_version", "repos[0]"),
        *(f"repos[1] (A).{key}" for key in (*first, "grants[2].device", "grants[2].until")),
        *("repos[2] (b).read_only_paths[0]", "repos[4] (c)", "repos[2] (b).ports", "repos[2] (b).fork_of"),
        *("purge_repos", "repos[2] (b).read_only_paths", "repos"),
    ]


@pytest.mark.parametrize(
    "typed",
    [
        "{gpugate_data_root: data, gpugate_repos: [{name: a, read_only_paths: [/srv]}]}",
        CONFLICT.replace("true", "true, until: yesterday"),
        CONFLICT.replace("[a.b/c=0]", "[{device: a.b/c=0, exclusive: true}]"),
        "gpugate_repos: [{name: a, grants: [a.b/c=0, {device: a.b/c=0, exclusive: maybe}]}]",
        "{gpugate_dri_kind: 7, gpugate_amd_kind: rediacc.io/dri}",
        "{gpugate_images_driver: new, gpugate_images_brand: tesla}",
    ],
)
def test_one_mistake_brings_no_others(typed):
    findings = check(typed)
    assert (len(findings.mistakes), findings.warnings) == (1, [])


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("gpugate_repo", "Did you mean gpugate_repos?"),
        ("GPUGATE_REPOS", "Did you mean gpugate_repos?"),
        ("gpugate_teams", "Each team is an entry of gpugate_repos."),
        ("gpugate_nvidia_driver_version", "docs/reference/variables.md lists them all."),
        ("gpugate_images_tag", "docs/reference/variables.md lists them all."),
    ],
)
def test_an_unknown_variable_gets_advice_that_fits(name, advice):
    assert check({name: []}).mistakes == [f"{name}: there is no such variable. {advice}"]


@pytest.mark.parametrize("name", ["gpugate_install_nvidia_toolkit", "gpugate_install_docker", "gpugate_on_revoke"])
def test_a_choice_with_no_value_is_called_that(name):
    assert check(f"{name}:").mistakes == [f"{name}: has no value. Give it one, or remove the line."]


def test_the_repos_are_missed_unless_they_are_misspelt():
    assert places(validate({}, lambda value: value, NOW)[1].mistakes) == ["repos"]
    assert places(validate({"gpugate_repo": []}, lambda value: value, NOW)[1].mistakes) == ["repo"]


@pytest.mark.parametrize(
    ("typed", "fails_site"),
    [
        ("gpugate_nvidia_toolkit_version: 1.20", True),
        ("gpugate_nvidia_toolkit_mirror: mirror.test", True),
        ("gpugate_nvidia_toolkit_key_fingerprint: F796ECB0", True),
        ("gpugate_dri_kind: dri", True),
        ("gpugate_dri_kind: nvidia.com/gpu", True),
        ("gpugate_amd_kind: rediacc.io/dri", True),
        ("gpugate_inventory_path: here", True),
        ("gpugate_proxy: {http: p.test}", True),
        ("gpugate_mtu: 10", True),
        ("gpugate_mtuu: 1400", True),
        ("gpugate_colour: red", True),
        ("gpugate_network: 10.0.0.1/8", True),
        ("gpugate_address_pools: [10.210.0.0/20]", True),
        ("gpugate_install_docker: maybe", True),
        ("gpugate_purge: maybe", False),
        ("gpugate_driver_wait: 30", False),
        ("persistenced_directories: [/run]", True),
        ("persistenced_directories: /run/a", True),
        ("gpugate_report_json: true", False),
        ("gpugate_report_html: a\ngpugate_report_json: a", False),
        ("gpugate_images: {a: b}", False),
        ("gpugate_images_fail: maybe", False),
        ("gpugate_images_driver: 12.4", False),
        ("gpugate_images_cuda_version: 12", False),
        ("gpugate_images_brand: amd", False),
        ("gpugate_images_compute_capability: ampere", False),
        ("gpugate_images: 'ubuntu, Ubuntu'\ngpugate_images_fail: true", False),
        ("gpugate_images_platform: a b\ngpugate_images_fail: strict", False),
        ("gpugate_images_tls: maybe", False),
    ],
)
def test_a_variable_fails_validation_and_holds_up_only_the_playbooks_that_read_it(typed, fails_site):
    (mistake,) = check(typed).mistakes
    assert mistake.startswith(typed.partition(":")[0])
    site, grants = check(typed, playbook="site"), check(typed, playbook="grants")
    assert (site.mistakes, site.warnings) == (([mistake], []) if fails_site else ([], [mistake]))
    assert (grants.mistakes, grants.warnings) == ([], [mistake])
    assert check(typed, playbook="driver").mistakes == [mistake] * typed.startswith("gpugate_driver")


@pytest.mark.parametrize("typed", ["gpugate_on_revoked: stop", "gpugate_drain: 3", "gpugate_repos: [{name: A}]"])
def test_what_a_revocation_goes_by_holds_it_up(typed):
    assert len(check(typed, playbook="grants").mistakes) == len(check(typed, playbook="driver").warnings) == 1


def test_whatever_a_roles_argument_spec_refuses_fails_validation():
    enforced = (file for file in ROLES.glob("*/meta/argument_specs.yml") if not file.with_suffix("").exists())
    specs = [yaml.safe_load(file.read_text())["argument_specs"] for file in enforced]
    options = {name: terms for spec in specs for entry in spec.values() for name, terms in entry["options"].items()}
    del options["grants_repos_revision"]
    refused = [
        {name: value}
        for name, terms in options.items()
        for value in (None, "", " ", "x", " Yes", "1_400", 2, 1.5, True, [], ["x"], [None], {}, {"x": 1})
        if ArgumentSpecValidator({name: terms}).validate({name: value}).error_messages
    ]
    assert refused
    assert [variables for variables in refused if not check(variables).mistakes] == []


@pytest.mark.parametrize(
    ("typed", "warning"),
    [
        *(
            (f"gpugate_repos: [{{name: a, read_only_paths: [{path}]}}]", f"{path} is a system folder")
            for path in ("/root", "/root/.ssh", "/usr", "/var/log", "/home")
        ),
        ("gpugate_repos: [{name: a, read_only_paths: ['/scratch:rw']}]", "Write /scratch alone"),
        ("gpugate_repos: [{name: a, read_only_paths: '/a, /b'}]", "List several like"),
        ("gpugate_repos: [{name: a, read_only_paths: [/data/*]}]", "List several like"),
        (CONFLICT.replace("true", "true, until: 2026-12-31"), "a.b/c=all ended at 2026-12-31T00:00:00Z"),
        ("gpugate_images: [Ubuntu]", "is not an image reference"),
        ("gpugate_images_brand: tesla", "needs gpugate_images_driver too"),
    ],
)
def test_what_is_doubtful_passes_with_a_warning(typed, warning):
    findings = check(typed)
    assert findings.mistakes == []
    assert [warning in line for line in findings.warnings] == [True]


def test_good_variables_get_no_word():
    findings = check("""
        gpugate_repos:
          - name: a
            read_only_paths: [/usr/local/cuda, /home/data, /data/my sets]
            grants: [{device: a.b/c=0, until: 2027-01-02}]
        gpugate_nvidia_toolkit_version: ""
        gpugate_nvidia_toolkit_mirror: http://mirror.test/nvidia/
        gpugate_nvidia_toolkit_key_fingerprint: c95b 321b 61e8 8c18 09c4  f759 ddca e044 f796 ecb0
        gpugate_insecure_registries: r.test:5000
        gpugate_registry_mirrors: [https://m.test]
        gpugate_metrics_file: /var/lib/node/gpu.prom
        gpugate_data_root: /data/gpugate
        gpugate_proxy: {http: "http://p.test"}
        persistenced_directories: [/run/nvidia-persistenced]
        gpugate_report_json: report.json
        gpugate_images: ubuntu:24.04,busybox
        gpugate_images_fail: Strict
        gpugate_images_tls: "no"
        gpugate_images_platform: arm64
        gpugate_images_driver: 535
        gpugate_images_brand: tesla
        other_variable: 1
    """)
    assert (findings.mistakes, findings.warnings) == ([], [])


def test_a_conflict_is_left_to_the_host_only_where_the_run_will_get_there():
    assert check(CONFLICT, conflicts=False).mistakes == []
    assert places(check(f"{CONFLICT}\ngpugate_dns: x", conflicts=False).mistakes) == ["dns", "repos"]


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.just("a.b/c=0"),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["device", "until", "memory", 1]), inner)
    ),
    max_leaves=4,
)


@given(st.sampled_from(REPO_KEYS), st.sampled_from(sorted(VARIABLES)), ANYTHING)
def test_no_value_gives_a_traceback(key, name, value):
    for variables in ({"gpugate_repos": [{"name": "a", key: value}]}, {"gpugate_repos": [], f"gpugate_{name}": value}):
        repos, findings = validate(variables, lambda value: value, NOW)
        if not findings.mistakes:
            assert read_repos([as_declared(repo) for repo in repos]) == repos
