"""The runc that a daemon finds on its path, run on the files that BuildKit would give it."""

import json
import os
import subprocess

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._system.engine.process import daemon_environment

SLICE = "gpugate-my.team.slice"


@pytest.fixture
def runc(tmp_path):
    """The program behind the wrapper prints its arguments."""
    (tmp_path / "runc").symlink_to("/bin/echo")
    path = daemon_environment(tmp_path, {"PATH": f"{tmp_path}:{os.defpath}"}, None, SLICE, [])["PATH"]
    wrapper = f"{tmp_path}{path.partition(':')[0]}/runc"
    return lambda *arguments: subprocess.run([wrapper, *arguments], capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    "asked",
    [f"{SLICE}:docker:1", "/system.slice/buildkit/1", f"{SLICE}:docker:/../../x.slice:1", '/a"b\\', "/é\n&", ""],
)
def test_a_step_gets_a_cgroup_of_the_repo_and_nothing_else_changes(tmp_path, runc, asked):
    process = {"args": ["echo", '"cgroupsPath":"/mine"'], "env": ["A=\\", "cgroupsPath"]}
    spec = {"process": process, "linux": {"cgroupsPath": asked, "mountLabel": "x"}}
    (tmp_path / "config.json").write_text(json.dumps(spec, separators=(",", ":"), ensure_ascii=False))

    assert runc("--log", "x", "run", "--bundle", str(tmp_path), "step").stdout.endswith(f"--bundle {tmp_path} step\n")

    given = json.loads((tmp_path / "config.json").read_text())
    parent, _, number = given["linux"].pop("cgroupsPath").rpartition(":")
    assert (parent, number.isdecimal()) == (f"{SLICE}:build", True)
    assert given == {"process": process, "linux": {"mountLabel": "x"}}


def test_a_step_whose_cgroup_cannot_be_set_does_not_run(tmp_path, runc):
    (tmp_path / "config.json").write_text("{}")
    result = runc("run", "--bundle", str(tmp_path), "step")
    assert (result.returncode, result.stdout, "DOCKER_BUILDKIT=0" in result.stderr) == (1, "", True)


def test_other_commands_pass(runc):
    assert runc("delete", "step").stdout == "delete step\n"
