"""Rules for what other distributions and other people's tools do."""

import os
import threading

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base.commands import NoAnswerError, within
from ansible_collections.gpugate.host.plugins.module_utils._repos import requirements
from ansible_collections.gpugate.host.plugins.module_utils._repos.damage import describe_failing
from ansible_collections.gpugate.host.plugins.module_utils._repos.network.passes import misplaced_passes
from ansible_collections.gpugate.host.plugins.module_utils._system.machine import lasting_python
from ansible_collections.gpugate.host.plugins.module_utils._system.mounts import mount_of, mounts_below, parse_mounts

OUT, IN, TO_HOST = "FORWARD -i gpugate+ -j ACCEPT", "FORWARD -o gpugate+ -j ACCEPT", "INPUT -i gpugate+ -j ACCEPT"
MOUNTINFO = r"""22 30 0:5 / /proc rw - proc proc rw
30 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw
31 30 0:40 / /data/old rw - tmpfs none rw
32 30 0:41 / /data rw shared:2 master:7 - zfs tank rw
33 32 0:42 / /data/cats\040and\040dogs rw - autofs systemd-1 rw
34 33 0:43 /export /data/cats\040and\040dogs rw - nfs4 server:/ rw
35 30 0:44 / /database rw - xfs /dev/sdb rw
"""


def test_only_the_mounts_that_paths_lead_to_count():
    mounts = parse_mounts(MOUNTINFO)
    assert {point: (m.filesystem, m.root) for point, m in mounts_below("/data", mounts).items()} == {
        "/data/cats and dogs": ("nfs4", "/export")
    }
    assert [mount_of(path, mounts).filesystem for path in ("/data/old/x", "/data", "/dat")] == ["zfs", "zfs", "ext4"]


@pytest.mark.parametrize(
    ("rules", "misplaced"),
    [
        ([], [OUT, IN, TO_HOST]),
        ([IN, OUT, "FORWARD -j DOCKER-USER", "INPUT -j f2b-sshd", TO_HOST, "INPUT -j ufw-before-input"], []),
        (["FORWARD -j DOCKER-USER", IN, OUT, TO_HOST], [OUT, IN]),
        ([IN, OUT, "INPUT -j ufw-before-input", TO_HOST], [TO_HOST]),
    ],
)
def test_our_passes_go_ahead_of_dockers_and_ufws_chains_and_fight_no_other(rules, misplaced):
    assert misplaced_passes([f"-A {rule}" for rule in rules]) == misplaced


@pytest.mark.parametrize(
    ("system", "ansibles", "lasting", "packages"),
    [
        ("3.10", "/usr/bin/python3.10", "/usr/bin/python3", ["python3-yaml", "python3-pyyaml", "python3-PyYAML"]),
        ("3.9", "/usr/bin/python3.12", "/usr/bin/python3", ["python3-yaml", "python3.12-pyyaml", "python312-PyYAML"]),
        (
            "3.6",
            "/usr/bin/python3.11",
            "/usr/bin/python3.11",
            ["python3-yaml", "python3.11-pyyaml", "python311-PyYAML"],
        ),
        (
            "3.9",
            "/opt/py/bin/python3.12",
            "/opt/py/bin/python3.12",
            ["python3-yaml", "python3-pyyaml", "python3-PyYAML"],
        ),
    ],
)
def test_programs_run_on_a_python_that_outlasts_an_upgrade(monkeypatch, system, ansibles, lasting, packages):
    monkeypatch.setattr(os.path, "realpath", lambda path: f"{path}{system[1:]}" if path.endswith("python3") else path)
    assert lasting_python(ansibles) == lasting
    assert [requirements.yaml_package(manager, ansibles) for manager in requirements._MANAGERS] == packages


@pytest.mark.parametrize(
    ("state", "restarts", "is_failing"),
    [("running", "9", False), ("start", "0", False), ("start", "1", True), ("auto-restart", "1", True)],
)
def test_a_service_that_restarts_for_ever_is_named(state, restarts, is_failing):
    assert bool(list(describe_failing({"x.service": {"SubState": [state], "NRestarts": [restarts]}}))) == is_failing


@pytest.mark.parametrize(("result", "is_failing"), [("exit-code", True), ("success", False)])
def test_a_service_that_rests_after_a_failure_is_named_and_one_that_is_being_stopped_is_not(result, is_failing):
    properties = {"SubState": ["stop-post"], "Result": [result], "NRestarts": ["3"]}
    assert bool(list(describe_failing({"x.service": properties}))) == is_failing


def test_work_that_blocks_is_given_up_and_work_that_fails_says_why():
    released = threading.Event()
    with pytest.raises(NoAnswerError, match="/data gave no answer"):
        within(0.01, "/data", released.wait)
    released.set()
    with pytest.raises(FileNotFoundError):
        within(10, "/data", lambda: os.stat("/nonexistent"))
