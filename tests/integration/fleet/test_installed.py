"""The collection as its users have it: installed from git, and run from another folder."""

import json

import pytest
import yaml

from lab.playbook import BIN, play
from lab.process import PROJECT, execute
from support import packaging
from support.manual import Reader
from support.repos import GPU0, use

MODULES = sorted(path.stem for path in (PROJECT / "plugins/modules").glob("*.py"))
ROLES = sorted(path.name for path in (PROJECT / "roles").iterdir())
# Their examples need a registry, and run among the image tests.
IMAGE_MODULES = ("cuda_compat_info", "image_layers_info")
# Theirs need a repository of drivers. The test of driver.yml calls both.
DRIVER_PARTS = ("nvidia_driver", "driver")


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    folder = tmp_path_factory.mktemp("elsewhere")
    packaging.install(folder, packaging.git_url(folder))
    return {"cwd": folder, "env": packaging.environment(folder)}


@pytest.fixture(scope="module")
def host(boot):
    return boot("gpu01")


def documentation(kind, names, elsewhere):
    command = [str(BIN / "ansible-doc"), "--type", kind, *(f"gpugate.host.{name}" for name in names)]
    shown = execute(command, **elsewhere)
    assert "[WARNING]" not in shown.stderr
    assert all(f"gpugate.host.{name}" in shown.stdout for name in names)
    return json.loads(execute([*command, "--json"], **elsewhere).stdout)


def test_the_first_host_guide_runs_as_written(host, elsewhere, tmp_path):
    (tmp_path / "gpugate").symlink_to(elsewhere["cwd"] / "repository")
    Reader(tmp_path, host, packaging.environment(tmp_path)).follow(PROJECT / "docs/first-host.md")
    assert use(host, "vision", GPU0, "/dev/nvidia0") == "open"


def test_every_documented_example_runs(host, elsewhere):
    modules = documentation("module", MODULES, elsewhere)
    roles = documentation("role", ROLES, elsewhere)
    left_out = (*IMAGE_MODULES, *DRIVER_PARTS)
    examples = [modules[f"gpugate.host.{name}"]["examples"] for name in MODULES if name not in left_out]
    examples += [
        roles[f"gpugate.host.{name}"]["entry_points"]["main"]["examples"] for name in ROLES if name not in left_out
    ]
    examples.append(roles["gpugate.host.gate"]["entry_points"]["uninstall"]["examples"])
    tasks = [task for example in examples for task in yaml.safe_load(example)]

    assert play({host: {}}, tasks, **elsewhere).count("ok") >= len(tasks)


def test_the_tarball_holds_the_product_and_its_dependencies_alone(tmp_path):
    installed = packaging.install(tmp_path, packaging.tarball(tmp_path))
    assert {path.name for path in installed.iterdir() if path.is_dir()} == {
        "changelogs",
        "docs",
        "examples",
        "meta",
        "monitoring",
        "playbooks",
        "plugins",
        "roles",
        "starter",
    }
    declared = yaml.safe_load((installed / "meta/execution-environment.yml").read_text())["dependencies"]["python"]
    needed = [line for line in (installed / "requirements.txt").read_text().splitlines() if line[0] != "#"]
    assert ["ansible-core>=2.16", *(installed / declared).read_text().splitlines()] == needed
