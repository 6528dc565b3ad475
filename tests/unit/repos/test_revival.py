"""Which jobs are started again once their card is there."""

import json
import time

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._access import revival
from ansible_collections.gpugate.host.plugins.module_utils._access.grants import Grant
from ansible_collections.gpugate.host.plugins.module_utils._access.ledger import Ledger, write_ledger
from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._declare.stored import HostConfig
from ansible_collections.gpugate.host.plugins.module_utils._system.engine import programs

NAME = "example.com/gpu=0"
NO_NODE = 'CDI device injection failed: failed to inject devices: failed to stat CDI host device "/dev/nvidia0"'


class Repo:
    def __init__(self, folder, monkeypatch):
        self.job, self.starts, self.refresh = folder / "team/docker/containers/1", [], {}
        self.job.mkdir(parents=True)
        monkeypatch.setattr(paths, "LEDGER", folder / "ledger.json")
        monkeypatch.setattr(paths, "CDI_DIR", folder / "cdi")
        monkeypatch.setattr(revival, "read_host_config", lambda: HostConfig(str(folder)))
        for module in (revival, programs):
            monkeypatch.setattr(module, "installed_engine_version", lambda: (28, 5))
        monkeypatch.setattr(revival, "ask", lambda *request: self.starts.append(request[2]))
        monkeypatch.setattr(revival.systemd, "show", lambda *_: self.refresh)
        self.reviver = revival.Reviver("team")
        self.said, self.closed = [], set()
        monkeypatch.setattr(revival.OwnSpecs, "closed", lambda _specs: self.closed)
        monkeypatch.setattr(revival.OwnSpecs, "of", lambda repo: revival.OwnSpecs(repo, folder))
        self.set_job()
        self.set_grant()
        self.set_spec()

    def set_job(self, error=NO_NODE, policy="unless-stopped", has_run=True):
        requests = [{"Driver": "cdi", "DeviceIDs": [NAME]}]
        files = {
            "config.v2.json": {"Name": "/job", "HasBeenStartedBefore": has_run, "State": {"Error": error}},
            "hostconfig.json": {"RestartPolicy": {"Name": policy}, "DeviceRequests": requests},
        }
        for name, content in files.items():
            (self.job / name).write_text(json.dumps(content))

    def set_grant(self, state="active"):
        write_ledger(paths.LEDGER, Ledger((Grant("team", NAME, state=state),)))

    def set_spec(self, major=1):
        device = {"name": "0", "containerEdits": {"deviceNodes": [{"path": "/dev/null", "major": major, "minor": 3}]}}
        paths.CDI_DIR.mkdir(exist_ok=True)
        spec = {"cdiVersion": "0.5.0", "kind": "example.com/gpu", "devices": [device]}
        (paths.CDI_DIR / "spec.json").write_text(json.dumps(spec))

    def set_refresh(self, seconds_ago):
        began = str(round((time.monotonic() - seconds_ago) * 1e6))
        self.refresh = {"unit": {"ActiveState": ["activating"], "InactiveExitTimestampMonotonic": [began]}}

    def is_started(self):
        self.reviver.revive(changes := Changes(check_mode=False))
        self.said += [*changes.warnings, *changes.actions]
        return self.starts == ["/containers/1/start"]


@pytest.fixture
def repo(tmp_path, monkeypatch):
    return Repo(tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("job", "is_started"),
    [
        ({}, True),
        ({"error": 'could not select device driver "cdi" with capabilities: []'}, True),
        ({"error": "bind mount source stat /run/nvidia-persistenced/socket: no such file or directory"}, True),
        ({"error": ""}, False),
        ({"error": "port is already allocated"}, False),
        ({"policy": "no"}, False),
        ({"has_run": False}, False),
    ],
)
def test_only_a_restart_that_failed_on_the_card_is_made_up_for(repo, job, is_started):
    repo.set_job(**job)
    assert repo.is_started() == is_started


def test_it_waits_for_the_grant_the_spec_the_refresh_and_the_name_and_says_why(repo):
    repo.set_grant("missing")
    repo.set_spec(major=2)
    repo.set_refresh(seconds_ago=1)
    repo.closed.add(NAME)
    for mend in (repo.set_grant, repo.set_spec, lambda: repo.set_refresh(seconds_ago=60), repo.closed.clear):
        assert not (repo.is_started() or repo.is_started())
        mend()
    assert repo.is_started()
    assert [words in said for words, said in zip(("is missing", "does not fit", "again"), repo.said[::2])] == [True] * 3


def test_a_start_that_fails_is_not_repeated_at_once(repo, monkeypatch):
    def refuse(*request):
        repo.starts.append(request[2])
        raise GpugateError("no")

    monkeypatch.setattr(revival, "ask", refuse)
    repo.is_started()
    repo.is_started()
    assert len(repo.starts) == 1


@pytest.mark.parametrize(("policy", "waits"), [("always", True), ("no", False)])
def test_only_a_daemon_with_a_job_to_start_waits_for_the_refresh(repo, monkeypatch, policy, waits):
    repo.set_job(policy=policy)
    repo.set_refresh(seconds_ago=1)
    monkeypatch.setattr(time, "sleep", lambda _seconds: repo.refresh.clear())
    revival.await_fresh_spec("team")
    assert (not repo.refresh) == waits
