import json

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._declare.variables import Repo
from ansible_collections.gpugate.host.plugins.module_utils._repos import limits
from ansible_collections.gpugate.host.plugins.module_utils._repos.shutdown import grace_seconds
from ansible_collections.gpugate.host.plugins.module_utils._system import cgroups
from ansible_collections.gpugate.host.plugins.module_utils._system.engine.files import read_container

MIB = 2**20


@pytest.fixture
def cgroup(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "_SLICES", tmp_path)
    cgroups.cgroup_of("a-b").mkdir()
    return cgroups.cgroup_of("a-b")


@pytest.mark.parametrize(
    ("in_force", "held", "cache", "wanted", "expected"),
    [
        (None, 400, 0, 300, None),
        (500, 400, 0, 300, 500),
        (500, 290, 0, 300, 500),
        (None, 100, 5000, 300, 300),
        (300, 295, 0, 300, 300),
        (300, 295, 0, 310, 310),
        (300, 295, 0, None, None),
    ],
)
def test_only_a_lower_memory_limit_that_would_kill_waits(cgroup, in_force, held, cache, wanted, expected):
    (cgroup / "memory.max").write_text(f"{in_force * MIB if in_force else 'max'}\n")
    (cgroup / "memory.current").write_text(f"{(held + cache) * MIB}\n")
    # All that it holds is in /dev/shm, which the kernel counts under `file`.
    (cgroup / "memory.stat").write_text(f"anon 0\nfile {(held + cache) * MIB}\ninactive_file {cache * MIB}\n")
    changes = Changes(check_mode=False)

    repo = limits.spare_running_jobs(Repo("a-b", memory_bytes=wanted and wanted * MIB), changes)

    assert repo.memory_bytes == (expected and expected * MIB)
    assert len(changes.warnings) == (expected != wanted)


def test_a_repo_that_does_not_run_gets_its_limit(cgroup):
    repo = Repo("idle", memory_bytes=300 * MIB)
    assert limits.spare_running_jobs(repo, Changes(check_mode=False)) == repo


def test_containers_are_found_by_their_cgroups_and_builds_are_none(cgroup):
    running, ended = "a" * 64, "b" * 64
    for name, pids in ((running, "8\n"), (ended, ""), ("buildkit", "9\n")):
        folder = cgroups.container_cgroup("a-b", name)
        folder.mkdir(parents=True)
        (folder / "cgroup.events").write_text(f"populated {int(bool(pids))}\n")
        (folder / "cgroup.procs").write_text(pids)
    assert (cgroups.active_repos(), list(cgroups.containers("a-b"))) == (["a-b"], [running])
    assert cgroups.processes(cgroups.jobs_cgroup("a-b")) == [8, 9]


@pytest.mark.parametrize(("stored", "expected"), [(None, 10), (0, 0), (40, 40), (86400, 600), (-1, 600), ("x", 10)])
def test_a_container_has_its_own_timeout_but_cannot_hold_up_a_shutdown(tmp_path, stored, expected):
    (tmp_path / "containers/c").mkdir(parents=True)
    (tmp_path / "containers/c/config.v2.json").write_text(json.dumps({"Config": {"StopTimeout": stored}}))
    assert grace_seconds(read_container(tmp_path, "c").stop_seconds, 600) == expected
