"""The quota's rules, against a stand-in for the kernel's calls. `make test-vm` has the real ones."""

import os
import platform
from dataclasses import replace
from pathlib import Path

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._repos.storage import quota, trees
from ansible_collections.gpugate.host.plugins.module_utils._system import machine
from ansible_collections.gpugate.host.plugins.module_utils._system.mounts import Mount

GIB = 2**30


class Kernel:
    def __init__(self):
        self.files, self.limits, self.mounts = {}, {}, {}
        self.calls_left = float("inf")

    def set_project(self, descriptor, project, inherit):
        self.calls_left -= 1
        if self.calls_left < 0:
            raise OSError(5, "Input/output error")
        path = Path(os.readlink(f"/proc/self/fd/{descriptor}"))
        self.files[path] = (self.project_of(path) if project is None else project, inherit)

    def project_of(self, path):
        return self.files.get(path, (0,))[0]

    def read_quota(self, _folder, project):
        files = [path for path in self.files if self.project_of(path) == project]
        used = sum(path.stat().st_size for path in files if path.is_file())
        return replace(self.limits.get(project, quota.Quota()), used_files=len(files), used_bytes=used)

    def set_limits(self, _folder, project, kib, files):
        self.limits[project] = quota.Quota(kib, files)

    def counted(self, home):
        return {str(path.relative_to(home)) for path in self.files if self.project_of(path) and home in path.parents}


@pytest.fixture
def kernel(monkeypatch):
    kernel = Kernel()
    for name in ("project_of", "read_quota", "set_limits"):
        monkeypatch.setattr(quota, name, getattr(kernel, name))
    monkeypatch.setattr(quota, "is_enforced", lambda _folder: True)
    monkeypatch.setattr(quota, "set_project", kernel.set_project)
    monkeypatch.setattr(platform, "release", lambda: "5.14.0-427.el9")
    for module in (quota, trees):
        monkeypatch.setattr(module, "read_mounts", lambda: kernel.mounts)
    return kernel


@pytest.fixture
def home(tmp_path):
    (tmp_path / "a/workspace").mkdir(parents=True)
    (tmp_path / "a/workspace/data").write_text("x")
    return tmp_path / "a"


def align(home, limit, check_mode=False):
    changes = Changes(check_mode)
    quota.align_quota(home.name, home, limit, changes)
    return changes


def test_a_limit_comes_changes_and_goes_as_previewed_and_only_once(kernel, home):
    for limit in (GIB, 2 * GIB, None, GIB + 1000):
        before = dict(kernel.files), dict(kernel.limits)
        preview = align(home, limit, check_mode=True).actions
        assert (kernel.files, kernel.limits) == before
        assert align(home, limit).actions == preview != []
        assert align(home, limit).actions == []
        assert kernel.counted(home) == ({"workspace", "workspace/data"} if limit else set())
        assert kernel.files[home / "workspace"][1] == bool(limit)
        assert sum(each.limit_kib for each in kernel.limits.values()) == (limit or 0) // 1024


@pytest.mark.parametrize("calls", range(6))
@pytest.mark.parametrize("interrupted", [GIB, None])
@pytest.mark.parametrize("final", [GIB, None])
def test_the_next_run_completes_an_interrupted_one(kernel, home, calls, interrupted, final):
    align(home, None if interrupted else GIB)
    kernel.calls_left = calls
    with pytest.raises(GpugateError, match="Cannot change the disk quota"):
        align(home, interrupted)
    kernel.calls_left = float("inf")

    align(home, final)

    assert kernel.counted(home) == ({"workspace", "workspace/data"} if final else set())
    assert any(inherit for _project, inherit in kernel.files.values()) == bool(final)


def test_links_pipes_and_mounts_lead_nowhere(kernel, home, tmp_path):
    for folder in (tmp_path / "other", home / "workspace/dataset"):
        folder.mkdir()
        (folder / "file").touch()
    (home / "workspace/to-folder").symlink_to(tmp_path / "other")
    (home / "workspace/to-file").symlink_to(tmp_path / "other/file")
    os.mkfifo(home / "workspace/pipe")
    kernel.mounts[f"{home}/workspace/dataset"] = Mount("xfs", "8:1", "/")
    align(home, GIB)
    assert set(kernel.files) == {home, home / "workspace", home / "workspace/data"}


def test_repos_projects_are_far_apart_even_from_a_retired_one(kernel, home, tmp_path):
    align(home, GIB)
    quota.lift_quota(home, Changes(check_mode=False))
    (tmp_path / "b").mkdir()
    align(tmp_path / "b", GIB)
    assert kernel.project_of(tmp_path / "b") - kernel.project_of(home) > 60000


def test_a_repo_that_is_over_its_limit_is_named(kernel, home):
    os.truncate(home / "workspace/data", 2 * GIB)
    assert "Repo a holds 2G, and its limits.disk is 1G" in align(home, GIB).warnings[0]


def test_an_operators_own_project_is_left_alone(kernel, home):
    kernel.files[home] = (42, True)
    assert align(home, None).actions == []
    assert "is in project 42, which gpugate did not set up" in next(quota.quota_problems(home))


def test_what_a_quota_would_miss_is_refused(kernel, home):
    assert list(quota.quota_problems(home)) == []
    kernel.mounts[f"{home}/docker"] = Mount("xfs", "8:1", "/")
    assert "docker is a mount" in next(quota.quota_problems(home))


@pytest.fixture
def kernels(tmp_path, monkeypatch):
    """Install a kernel, which has the module if one of its lists is named."""

    def install(release, listed_in=None):
        (tmp_path / release).mkdir()
        (tmp_path / f"vmlinuz-{release}").touch()
        (tmp_path / release / "modules.dep").write_text("kernel/fs/quota/quota_v1.ko.zst:\n")
        if listed_in:
            (tmp_path / release / listed_in).write_text(
                "kernel/a.ko:\nkernel/fs/quota/quota_v2.ko.zst: quota_tree.ko\n"
            )

    for name in ("_MODULES", "_LOADED_MODULES", "_BOOT"):
        monkeypatch.setattr(machine, name, tmp_path)
    monkeypatch.setattr(platform, "release", lambda: "6.8.0-9-aws")
    return install


@pytest.mark.parametrize(
    ("having", "lacking", "named"),
    [
        ([], ["6.8.0-9-aws"], "6.8.0-9-aws"),
        (["6.8.0-9-aws"], ["6.8.0-10-aws"], "6.8.0-10-aws"),
        (["6.8.0-9-aws", "6.8.0-10-aws"], ["6.5.0-99-aws"], None),
    ],
)
def test_ext4_gets_no_advice_that_would_keep_it_from_mounting(kernel, kernels, home, having, lacking, named):
    for release in (*having, *lacking):
        kernels(release, "modules.dep" if release in having else None)
    kernel.mounts["/"] = Mount("ext4", "8:1", "/")
    advice, dangers = quota.why_unenforced(home, kernel.mounts), list(quota.quota_dangers(home))
    assert ("tune2fs" in advice, len(dangers)) == ((False, 1) if named else (True, 0))
    assert not named or all(f"install linux-modules-extra-{named}," in text for text in (advice, *dangers))


@pytest.mark.parametrize(("kind", "cure"), [("xfs", "rootflags"), ("ext4", "tune2fs"), ("btrfs", "on XFS or ext4")])
def test_the_cure_suits_the_filesystem(kind, cure, kernels):
    kernels("6.8.0-9-aws", "modules.builtin")
    mounts = {
        "/": Mount("tmpfs", "0:1", "/"),
        "/srv": Mount(kind, "8:1", "/"),
        "/srv/gpugate2": Mount("tmpfs", "0:2", "/"),
    }
    assert cure in quota.why_unenforced(Path("/srv/gpugate"), mounts)
