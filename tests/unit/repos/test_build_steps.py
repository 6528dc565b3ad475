"""The runc that a daemon finds on its path."""

import os
import subprocess

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._system.engine.process import daemon_environment


@pytest.mark.parametrize(
    ("asked", "lines"),
    [
        ("--root /r create --bundle b c", ["--root /r create --no-new-keyring --bundle b c"]),
        ("run --bundle b run", ["a step: run --no-new-keyring --bundle b run", "run --no-new-keyring --bundle b run"]),
        ("delete step", ["delete step"]),
    ],
)
def test_nothing_takes_a_key_and_only_a_build_step_is_prepared(tmp_path, asked, lines):
    (tmp_path / "runc").symlink_to("/bin/echo")
    path = daemon_environment(tmp_path, {"PATH": f"{tmp_path}:{os.defpath}"}, None, ["echo", "a step:"])["PATH"]
    wrapper = f"{tmp_path}{path.partition(':')[0]}/runc"
    assert subprocess.check_output([wrapper, *asked.split()], text=True).splitlines() == lines
