import json
import shutil
from fnmatch import fnmatch

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._migrate import readiness, step
from ansible_collections.gpugate.host.plugins.module_utils._repos import rollout
from ansible_collections.gpugate.host.plugins.module_utils._system import cgroups, systemd
from support.folder_machine import FolderMachine
from support.former_hosts import CAPTURES


class FormerMachine(FolderMachine):
    """It has the files that a real release wrote in the lab. Its units and containers are only noted."""

    def __init__(self, root, monkeypatch):
        super().__init__(root, monkeypatch)
        self.units = set()
        monkeypatch.setattr(systemd, "running_units", self._running_units)
        monkeypatch.setattr(systemd, "act", self.act)
        monkeypatch.setattr(step, "end_containers", self.end_containers)
        monkeypatch.setattr(step, "release_harmful_holds", lambda _changes: None)
        monkeypatch.setattr(readiness, "guard_reload", lambda _allow: None)

    def install(self, version):
        for folder in set(self.root.iterdir()) - {self.path("/proc")}:
            shutil.rmtree(folder)
        for name, text in json.loads((CAPTURES / f"{version}.json").read_text()).items():
            self.put(name, text.replace('"/srv/gpugate', f'"{self.root}/srv/gpugate'))
        for file in (paths.AGENT_PROGRAM, paths.GATE_PROGRAM, rollout.BOOT_LINK):
            self.put(file.relative_to(self.root), "gpugate/_common/__init__.py")
        services = ("gate@alpha.socket", "gate@alpha.service", "engine@alpha.service", "view@alpha.service")
        self.units = {"gpugate.target", "gpugate-warden.service", *(f"gpugate-{name}" for name in services)}
        self.signalled = []
        return self

    def cgroup(self, repo, container_id):
        return cgroups.cgroup_of(repo) / f"docker-{container_id}.scope"

    def _running_units(self, *patterns):
        return {unit for unit in self.units if any(fnmatch(unit, pattern) for pattern in patterns)}

    def act(self, verb, units):
        self.units = self.units | set(units) if verb == "start" else self.units - set(units)

    def migrate(self, allow_stop=False, check_mode=False):
        changes = Changes(check_mode)
        step.migrate(allow_stop, False, changes)
        return changes

    def edit(self, name, **fields):
        self.put(name, json.dumps({**json.loads(self.path(name).read_text()), **fields}))

    def state(self):
        files = (name for name in self.files() if not name.endswith(".lock"))
        return {name: self.path(name).read_text() for name in files}, set(self.units)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return FormerMachine(tmp_path, monkeypatch)
